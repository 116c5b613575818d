//! The checks that a file's parts and pictures go through, and the engines behind them.

mod background;
mod block_list;
mod check;
mod combined;
mod context;
mod diagnosis;
mod engine;
mod fingerprint;
mod https;
mod nsfw;
mod signatures;
mod virus;
mod yara;

pub use check::{Check, CheckRunner, Facts};
pub use combined::Combined;
pub use context::{EngineContext, StartError};
pub use cordon_media::{
    Caller, Decoders, HelperTest, MissingHelper, Sandbox, SanitizeOutcome, Source, Walk,
    WalkLimits, WorkerCommand, identify, missing_helpers, readable_paths, run_worker,
};
pub use cordon_memory::{MemoryBudget, Reservation};
pub use diagnosis::{Condition, Diagnosis};
pub use engine::{Availability, CacheRule, Engine, EngineError, EngineStatus, SignatureWarning};
pub use https::{HttpProxy, crypto_provider, https_agent};
pub use nsfw::{NsfwEngine, NsfwSettings};
pub use signatures::{HashSignatures, Trial, install_feed};
pub use virus::{TestSignatures, UNPACKED_BY_CLAMAV, VirusEngine, VirusSettings};
pub use yara::YaraEngine;
