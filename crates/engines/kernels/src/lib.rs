//! Vectorised convolutions over matrices that have a row for each pixel and a column for each
//! channel.
//!
//! This is a crate of its own so that it is optimised even where the rest is built for tests, and
//! so that the classifier's unsafe code has one home, behind checked shapes.

// Other processors have no `InstructionSet`, and so no convolutions.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

mod convolution;
mod matrix;
#[cfg(target_arch = "x86_64")]
mod tiles;
#[cfg(target_arch = "x86_64")]
mod vector;
mod window;

pub use convolution::{Activation, Convolution, Filter, InstructionSet};
pub use matrix::{add_rows, multiply, sum_each_row};
pub use window::{Axis, Window};
