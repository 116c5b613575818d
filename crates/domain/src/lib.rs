//! Cordon's rules. Nothing here does I/O, reads a clock or draws a random number.
//!
//! Only single values, such as ids and the enums with public names, and policies are stored as they serialise
//! here. The store has records of its own for the rest.

mod account;
mod answer;
mod api_key;
mod audit;
mod billing;
mod content_type;
mod contents;
mod coverage;
mod decision;
mod delivery;
mod destination;
mod engine;
mod extensions;
mod fair_queue;
mod ids;
mod lifecycle;
mod metadata;
mod moves;
mod notification;
mod object;
mod payload;
mod policy;
mod result;
mod scan;
mod secrets;
mod time;
mod transfer;
mod verdict;
mod violation;

pub use account::*;
pub use answer::*;
pub use api_key::*;
pub use audit::*;
pub use billing::*;
pub use content_type::*;
pub use contents::*;
pub use coverage::*;
pub use decision::*;
pub use delivery::*;
pub use destination::*;
pub use engine::*;
pub use extensions::*;
pub use fair_queue::*;
pub use ids::*;
pub use lifecycle::*;
pub use metadata::*;
pub use moves::*;
pub use notification::*;
pub use object::*;
pub use payload::*;
pub use policy::*;
pub use result::*;
pub use scan::*;
pub use secrets::*;
pub use time::*;
pub use transfer::*;
pub use verdict::*;
pub use violation::*;
