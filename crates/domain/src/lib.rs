//! Cordon's rules. Nothing here does I/O, reads a clock or draws a random number.
//!
//! The store keeps these types by position: add a field only at the end of its struct, with
//! `#[serde(default)]`, and never rename a variant.

#[macro_use]
mod named;

mod account;
mod billing;
mod delivery;
mod destination;
mod fair_queue;
mod ids;
mod lifecycle;
mod metadata;
mod payload;
mod result;
mod scan;
mod secrets;
mod time;
mod verdict;

pub use account::*;
pub use billing::*;
pub use delivery::*;
pub use destination::*;
pub use fair_queue::*;
pub use ids::*;
pub use lifecycle::*;
pub use metadata::*;
pub use payload::*;
pub use result::*;
pub use scan::*;
pub use secrets::*;
pub use time::*;
pub use verdict::*;
