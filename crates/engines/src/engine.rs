//! What every engine offers: its state, and a check for each file.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cordon_domain::{CheckOptions, Fingerprint};
use cordon_media::{Caller, DecodeError, PictureShape};

use crate::Check;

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
    pub warning: Option<SignatureWarning>,
    /// A copy of the signatures in use, if Cordon has them. Each change gives a new folder.
    pub signature_folder: Option<Arc<Path>>,
    /// How many files of signatures or rules are not in use as they stand. `reason` names them.
    pub rejected_files: usize,
}

/// Why an engine that works still lets most real malware pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignatureWarning {
    TestSignatures,
    NoOfficialSignatures,
}

impl SignatureWarning {
    pub fn message(self) -> &'static str {
        match self {
            Self::TestSignatures => "Running on test signatures: real malware is not detected",
            Self::NoOfficialSignatures => {
                "Running without the official signatures: most real malware is not detected"
            }
        }
    }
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
    /// The scan was cut short by something that is seldom the file's doing.
    #[error("{0}")]
    Interrupted(String),
    /// The engine's process ended or hung while it had the file, which is a suspect from now on.
    #[error("{0}")]
    Died(String),
    /// Other work has the memory. Try again with a reservation of this many bytes.
    #[error("the scan must wait for {0} bytes of memory")]
    NeedsMemory(u64),
    /// The memory budget could never hold it, so none of the file was read.
    #[error("{0}")]
    TooLarge(String),
    /// The temporary folder filled up, through this file, another or something else.
    #[error("The engine may have run out of temporary space for this file")]
    OutOfTempSpace,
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

impl EngineError {
    pub fn input_lost(error: std::io::Error) -> Self {
        Self::InputLost(format!("the upload could not be read: {error}"))
    }
}

impl From<DecodeError> for EngineError {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::Cancelled => Self::Cancelled,
            DecodeError::NeedsMemory(bytes) => Self::NeedsMemory(bytes),
            DecodeError::InputLost(cause) => Self::input_lost(cause),
            DecodeError::WorkerUnavailable(_) => Self::Interrupted(error.to_string()),
        }
    }
}

/// What outlasts a single file's check, such as signatures or a model.
pub trait Engine: Send + Sync + 'static {
    /// Never blocks on the engine. Like `status` and `cache_rule`, it runs on every submission.
    fn availability(&self) -> Availability;

    fn status(&self) -> EngineStatus;

    /// `None` while a change of signatures is under way. During an outage it keeps its last
    /// value, so that the cache still answers.
    fn cache_rule(&self) -> Option<CacheRule>;

    /// Set if its checks take pictures, in this shape. Otherwise they take the bytes of parts.
    fn picture_shape(&self) -> Option<PictureShape> {
        None
    }

    /// Begins the check of one file, before the file is walked.
    fn start_check<'a>(
        &'a self,
        options: &CheckOptions,
        caller: Caller<'a>,
    ) -> Result<Box<dyn Check + 'a>, EngineError>;

    /// Stops background threads and child processes.
    fn shut_down(&self) {}
}
