//! One pool for each engine, and its workers. Nothing here knows which engine it runs.

mod client;
mod crash_history;
mod durations;
mod jobs;
mod pool;
mod queue;
mod scanner;
mod worker;

use std::sync::{Arc, Weak};

use actix::{Message, Recipient};
use cordon_domain::{CheckOptions, EngineFault, EngineKind, EngineResult, FileInfo, ScanKey};
use cordon_store::Content;
use tokio::sync::oneshot;

pub(crate) use self::client::{JobTicket, PoolClient};
pub(crate) use self::pool::{Pool, PoolPorts};
pub use self::scanner::{BlockingSanitizer, BlockingScanner};

/// A scan's request for one engine's result.
#[derive(Clone)]
pub(crate) struct JobRequest {
    pub(crate) ticket: u64,
    pub(crate) key: ScanKey,
    pub(crate) file: FileInfo,
    pub(crate) options: CheckOptions,
    pub(crate) content: Weak<Content>,
    /// Whether a request waits for the verdict.
    pub(crate) is_awaited: bool,
    pub(crate) scan: Recipient<JobStarted>,
}

/// A worker is about to take the file.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct JobStarted {
    pub(crate) engine: EngineKind,
    /// The worker starts once every copy of this has been dropped.
    pub(crate) gate: Option<Arc<oneshot::Sender<()>>>,
}

#[derive(Clone, Debug)]
pub(crate) enum JobOutcome {
    Result(EngineResult),
    Fault(EngineFault),
    InputLost(String),
}
