//! The JSON bodies of the `/v1` routes. Outside programs depend on every name here.

mod report;
mod scan;

pub use self::report::*;
pub use self::scan::*;
