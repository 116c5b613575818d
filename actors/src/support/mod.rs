//! What the actors are built with. Nothing here knows any one actor.

pub(crate) mod capacity;
pub(crate) mod ids;
pub(crate) mod metrics;
pub(crate) mod status;
pub(crate) mod storage;
pub(crate) mod supervision;
pub(crate) mod turns;
pub(crate) mod watched;
