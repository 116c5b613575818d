//! Cordon's rules. Nothing here does I/O, reads a clock or draws a random number.

#[macro_use]
mod named;

mod result;

pub use result::*;
