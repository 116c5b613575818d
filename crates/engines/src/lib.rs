//! ClamAV and the picture classifier, behind one blocking interface.

mod background;
mod check;
mod context;
mod decoding;
mod engine;
mod fingerprint;
mod https;
mod nsfw;
mod virus;

pub use check::{Check, Outcome};
pub use context::{EngineContext, StartError};
pub use cordon_media::{
    Budget, Caller, Decoders, FileType, MissingHelper, Proof, SNIFF_BYTES, Sandbox, Source,
    WorkerCommand, identify, missing_helpers, readable_paths, run_worker, sniff,
};
pub use cordon_memory::{MemoryBudget, Reservation};
pub use engine::{
    Availability, CacheRule, Engine, EngineError, EngineStatus, Input, SignatureWarning,
};
pub use https::{CaError, HttpProxy, crypto_provider, https_agent};
pub use nsfw::{NsfwEngine, NsfwSettings};
pub use virus::{TestSignatures, VirusEngine, VirusSettings};
