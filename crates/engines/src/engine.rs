//! The interface that both engines offer to the actors.

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use cordon_domain::{EngineResult, Fingerprint};

/// The bytes to scan. Small uploads arrive in memory.
#[derive(Clone, Copy, Debug)]
pub enum Input<'a> {
    Bytes(&'a [u8]),
    File(&'a Path),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Availability {
    Ready,
    /// Loading for the first time, reloading or restarting: scans should wait, however long.
    Starting,
    /// Broken, since this long ago. A loop of failed restarts is one outage.
    Down(Duration),
}

/// The state that an engine last published.
#[derive(Clone, Debug)]
pub struct EngineStatus {
    pub availability: Availability,
    /// Why it is not ready, with the remedy.
    pub reason: Option<String>,
    /// The signature or model version, for people.
    pub version: Option<String>,
    /// When the newest official signatures were built.
    pub signatures_built_at: Option<SystemTime>,
    /// Whether it runs on the built-in test signatures, which find no real malware.
    pub test_signatures: bool,
}

/// What a cached result must match to be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheRule {
    pub fingerprint: Fingerprint,
    /// Set where a change of signatures cannot be seen.
    pub max_age: Option<Duration>,
}

/// Why an engine gave no result. Unreadable content is not an error: it is a gap in a result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EngineError {
    /// The engine cannot take this file now, and its availability says so. No fault of the file.
    #[error("{0}")]
    Unavailable(String),
    /// The engine went away while it had the file. The file may or may not be the cause.
    #[error("{0}")]
    Interrupted(String),
    /// This file, another or something else used it up.
    #[error("The engine may have run out of temporary space for this file")]
    OutOfRoom,
    /// The engine stayed up, but answered with an error or with nonsense.
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    Timeout(String),
    /// The input could not be read from the spool.
    #[error("{0}")]
    InputLost(String),
    #[error("the scan was cancelled")]
    Cancelled,
}

pub trait Engine: Send + Sync + 'static {
    /// Never blocks on the engine. Like `status` and `cache_rule`, it runs on every submission.
    fn availability(&self) -> Availability;

    fn status(&self) -> EngineStatus;

    /// `None` while a change of signatures is under way. During an outage it keeps its last
    /// value, so that the cache still answers.
    fn cache_rule(&self) -> Option<CacheRule>;

    /// Blocks until the file is read, and returns soon after `cancel` is set. Many threads
    /// call it at once.
    fn scan(&self, input: Input<'_>, cancel: &AtomicBool) -> Result<EngineResult, EngineError>;

    /// Starts a scan without blocking, where the engine can. After `None`, call [`Self::scan`].
    fn begin(&self, _file: &[u8]) -> Option<Box<dyn Underway>> {
        None
    }

    /// Stops background threads and child processes.
    fn shut_down(&self);
}

/// A scan that has begun, and that no thread waits for. Its descriptor becomes readable when the
/// engine answers. Dropping it abandons the scan.
pub trait Underway: AsFd + Send {
    /// Never blocks. It hands itself back unless the result is ready.
    fn try_finish(self: Box<Self>) -> Result<EngineResult, Box<dyn Underway>>;

    /// Carries on as [`Engine::scan`] would. `input` is the file that the scan began with.
    fn finish(
        self: Box<Self>,
        input: Input<'_>,
        cancel: &AtomicBool,
    ) -> Result<EngineResult, EngineError>;
}
