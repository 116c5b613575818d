//! What the actors need from the world, and the real implementations. A simulation replaces
//! these to inject time and faults; the actors themselves have no test hooks.

use std::sync::{Arc, Weak};
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use cordon_domain::{
    AccountId, CheckOptions, DestinationError, EngineResult, Hash, Location, PerEngine,
    RetrySchedule, SanitizeStep, Timestamp,
};
use cordon_engines::{Availability, CacheRule, EngineError, EngineStatus, SanitizeOutcome};
use cordon_memory::{MemoryBudget, Reservation};
use cordon_store::{Commit, CommitOutcome, Content, Store, StoreError};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::LocalBoxStream;
use url::Url;

use crate::BucketAddress;

pub struct Ports {
    pub store: Arc<Store>,
    pub clock: Arc<dyn Clock>,
    pub disk: Arc<dyn Disk>,
    pub engines: PerEngine<EnginePort>,
    pub sanitizer: Arc<dyn Sanitizer>,
    pub memory: Arc<MemoryBudget>,
    pub transport: Arc<dyn Transport>,
    pub transfer_client: Arc<dyn TransferClient>,
}

/// An engine, and the size of its pool.
#[derive(Clone)]
pub struct EnginePort {
    pub scanner: Arc<dyn Scanner>,
    pub workers: usize,
    /// How many short jobs keep the engine's processors full. More only slow each other down.
    pub saturating_jobs: usize,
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

    fn commit(&self, store: &Store, commits: &[Commit]) -> Result<Vec<CommitOutcome>, StoreError>;
}

pub struct RealDisk;

impl Disk for RealDisk {
    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }

    fn commit(&self, store: &Store, commits: &[Commit]) -> Result<Vec<CommitOutcome>, StoreError> {
        store.commit(commits)
    }
}

/// An [`Engine`](cordon_engines::Engine) that never blocks its caller.
pub trait Scanner: Send + Sync {
    fn availability(&self) -> Availability;

    fn status(&self) -> EngineStatus;

    fn cache_rule(&self) -> Option<CacheRule>;

    /// Whether a file of this type can have no result while the engine is down.
    fn is_needed_for(&self, media_type: &str) -> bool;

    /// The result for a file that needs no work of the engine's, and so need not wait for a worker.
    fn scan_if_trivial(
        &self,
        content: Weak<Content>,
        options: CheckOptions,
    ) -> LocalBoxFuture<'static, Option<EngineResult>>;

    /// Dropping the future cancels the scan.
    fn scan(
        &self,
        account: AccountId,
        content: Arc<Content>,
        options: CheckOptions,
        memory: Reservation,
    ) -> LocalBoxFuture<'static, Result<EngineResult, EngineError>>;

    fn preview(
        &self,
        _account: AccountId,
        _content: Arc<Content>,
        _at: Location,
        _memory: Reservation,
    ) -> LocalBoxFuture<'static, Result<Option<Vec<u8>>, EngineError>> {
        Box::pin(std::future::ready(Ok(None)))
    }
}

pub trait Sanitizer: Send + Sync {
    /// It must end in bounded time. Dropping the future cancels it.
    fn sanitize(
        &self,
        account: AccountId,
        content: Arc<Content>,
        step: SanitizeStep,
        memory: Reservation,
    ) -> LocalBoxFuture<'static, Result<SanitizeOutcome, EngineError>>;
}

pub struct WebhookRequest {
    pub url: String,
    pub id: String,
    pub unix_secs: u64,
    pub signature: String,
    pub body: String,
}

/// Why a receiver gave no status. No message holds the URL.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error(transparent)]
    Destination(#[from] DestinationError),
    #[error("the host name could not be resolved")]
    Unresolved,
    #[error("the host has no public address, and none in webhook.allow_networks")]
    NoPermittedAddress,
    #[error("could not connect: {0}")]
    Connect(std::io::Error),
    #[error("the URL cannot be sent in an HTTP request")]
    UnsendableUrl,
    /// awc's own error cannot leave its thread.
    #[error("the exchange failed: {0}")]
    Exchange(String),
    #[error("no answer within {0} s")]
    NoAnswer(u64),
    #[error("the sender crashed")]
    SenderCrashed,
}

pub trait Transport: Send + Sync {
    /// The status of the receiver's final reply. It must end in bounded time.
    fn post(&self, request: WebhookRequest) -> LocalBoxFuture<'static, Result<u16, SendError>>;
}

/// Why a fetch or a forwarding failed. The message holds no URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransferError {
    pub message: String,
    pub retry: Retry,
}

/// When another try could help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    Soon,
    /// Once someone has mended a setting or a right.
    Later,
    Never,
}

impl TransferError {
    pub fn transient(message: impl ToString) -> Self {
        Self { message: message.to_string(), retry: Retry::Soon }
    }

    pub fn misconfigured(message: impl ToString) -> Self {
        Self { message: message.to_string(), retry: Retry::Later }
    }

    pub(crate) fn permanent(message: impl ToString) -> Self {
        Self { message: message.to_string(), retry: Retry::Never }
    }

    /// The same error, made permanent if it names one of a store's codes.
    pub(crate) fn permanent_for(self, codes: &[&str]) -> Self {
        let is_named = codes.iter().any(|code| self.message.ends_with(&format!("({code})")));
        if is_named { Self { retry: Retry::Never, ..self } } else { self }
    }

    /// Takes what can never be had for nothing at all.
    pub(crate) fn unless_permanent<T: Default>(self) -> Result<T, Self> {
        if self.retry == Retry::Never { Ok(T::default()) } else { Err(self) }
    }

    /// Tries again on the schedule, for as long as another try could help.
    pub(crate) async fn retry<T>(
        schedule: &RetrySchedule,
        attempt: impl AsyncFn() -> Result<T, Self>,
    ) -> Result<T, Self> {
        let mut failures: u32 = 0;
        loop {
            match attempt().await {
                Err(error)
                    if error.retry == Retry::Soon
                        && let Some(pause) = schedule.delay_after(failures, fastrand::f64()) =>
                {
                    tokio::time::sleep(pause).await;
                }
                outcome => return outcome,
            }
            failures += 1;
        }
    }
}

/// A file's bytes. It ends without an error only after the last of them.
pub type Download = LocalBoxStream<'static, Result<Bytes, TransferError>>;

/// Moves files to and from URLs, in bounded time. Dropping a transfer cancels it.
pub trait TransferClient: Send + Sync {
    fn fetch(&self, url: &str, headers: &[(String, String)], max_bytes: u64) -> Download;

    /// Succeeds once the destination has taken all of the file.
    fn put(
        &self,
        url: &str,
        headers: &[(String, String)],
        content: Arc<Content>,
        media_type: &str,
    ) -> LocalBoxFuture<'static, Result<(), TransferError>>;
}

pub enum Payload<'a> {
    Text(&'a str),
    /// The store is asked to check its SHA-256.
    File(&'a Content, Hash),
}

pub type AwsReply = http::Response<Download>;

/// S3 or SQS at one endpoint. It stays on the thread that made it.
pub trait AwsEndpoint {
    /// The reply, whatever its status. `target` is an encoded path and query, and is sent as it is.
    fn send<'a>(
        &'a self,
        method: &'a str,
        target: &'a str,
        headers: &'a [(&'a str, &'a str)],
        payload: Payload<'a>,
    ) -> LocalBoxFuture<'a, Result<AwsReply, TransferError>>;
}

pub trait AwsConnector {
    fn connect(
        &self,
        service: &str,
        endpoint: &Url,
        address: &BucketAddress,
    ) -> Box<dyn AwsEndpoint>;
}
