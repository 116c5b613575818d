//! One pool for each engine, and its workers. Nothing here knows which engine it runs.

mod client;
mod jobs;
mod pace;
mod pool;
mod queue;
mod scanner;
mod strikes;
mod worker;

use std::sync::{Arc, Weak};

use actix::{Message, Recipient};
use cordon_domain::{CheckOptions, EngineFault, EngineKind, EngineResult, FileInfo, ScanKey};
use cordon_store::Content;
use tokio::sync::oneshot;

pub(crate) use self::client::{PoolClient, Ticket};
pub(crate) use self::pool::{Pool, PoolPorts};
pub use self::scanner::BlockingScanner;

/// A scan's request for one engine's result.
#[derive(Clone)]
pub(crate) struct Order {
    pub(crate) ticket: u64,
    pub(crate) key: ScanKey,
    pub(crate) file: FileInfo,
    pub(crate) options: CheckOptions,
    pub(crate) content: Weak<Content>,
    /// Whether a request waits for the verdict.
    pub(crate) is_awaited: bool,
    pub(crate) scan: Recipient<Started>,
}

/// A worker is about to take the file.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Started {
    pub(crate) engine: EngineKind,
    /// The worker starts once every copy of this has been dropped.
    pub(crate) gate: Option<Arc<oneshot::Sender<()>>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Answer {
    Result(EngineResult),
    Fault(EngineFault),
    InputLost(String),
}
