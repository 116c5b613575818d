//! What the actors need from the world, and the real implementations. A simulation replaces
//! these to inject time and faults; the actors themselves have no test hooks.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{SystemTime, UNIX_EPOCH};

use cordon_domain::{EngineResult, PerEngine, Timestamp};
use cordon_engines::{Availability, CacheRule, EngineError, EngineStatus};
use cordon_store::{Commit, Content, Outcome, Store, StoreError};
use futures_util::future::LocalBoxFuture;

pub struct Ports {
    pub store: Arc<Store>,
    pub clock: Arc<dyn Clock>,
    pub disk: Arc<dyn Disk>,
    pub scanners: PerEngine<Arc<dyn Scanner>>,
    pub transport: Arc<dyn Transport>,
}

/// The time of day. Timers are the runtime's own, which a test can pause and advance.
pub trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

pub trait Disk: Send + Sync {
    /// Runs work that blocks. Once handed over, it runs even if the caller is gone.
    fn offload(&self, work: Box<dyn FnOnce() + Send>);

    fn commit(&self, store: &Store, commits: &[Commit]) -> Result<Vec<Outcome>, StoreError>;
}

pub struct RealDisk;

impl Disk for RealDisk {
    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }

    fn commit(&self, store: &Store, commits: &[Commit]) -> Result<Vec<Outcome>, StoreError> {
        store.commit(commits)
    }
}

/// An [`Engine`] whose `scan` does not block.
pub trait Scanner: Send + Sync {
    fn availability(&self) -> Availability;

    fn status(&self) -> EngineStatus;

    fn cache_rule(&self) -> Option<CacheRule>;

    fn scan(
        &self,
        content: Arc<Content>,
        cancel: Arc<AtomicBool>,
    ) -> LocalBoxFuture<'static, Result<EngineResult, EngineError>>;
}

pub struct WebhookRequest {
    pub url: String,
    pub id: String,
    pub unix_secs: u64,
    pub signature: String,
    pub body: String,
}

pub trait Transport: Send + Sync {
    /// The receiver's status, or why there was none. It must end in bounded time, and its
    /// message must not hold the URL.
    fn post(&self, request: WebhookRequest) -> LocalBoxFuture<'static, Result<u16, String>>;
}
