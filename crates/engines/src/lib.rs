//! ClamAV and the picture classifier, behind one blocking interface.

mod engine;

pub use engine::{Availability, CacheRule, Engine, EngineError, EngineStatus, Input};
