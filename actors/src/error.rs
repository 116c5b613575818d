use cordon_domain::{ForwardRefused, Obstacle};
use cordon_store::{Refusal, StoreError};

/// Why a request was not carried out. The messages are fit to show to a client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("Scan not found")]
    ScanNotFound,
    #[error("Account not found")]
    AccountNotFound,
    #[error("Key not found")]
    KeyNotFound,
    #[error("That key has been replaced or revoked meanwhile, so nothing was changed")]
    KeyChanged,
    #[error("This account is disabled")]
    AccountDisabled,
    #[error("Actor not found")]
    ActorNotFound,
    #[error("Policy not found")]
    PolicyNotFound,
    #[error("Decision not found")]
    DecisionNotFound,
    #[error("This scan's file is not held")]
    NotHeld,
    #[error("This scan has no sanitized copy, since its policy has no steps in sanitize")]
    NotSanitizing,
    #[error("Endpoint not found")]
    EndpointNotFound,
    #[error("Rescan not found")]
    RescanNotFound,
    #[error(
        "This scan's sanitized copy is not kept: it was forwarded, its time is up, or the file was not held"
    )]
    CopyNotKept,
    #[error("This picture cannot be shown")]
    NoPreview,
    /// The message begins with the field's name.
    #[error("{0}")]
    Invalid(String),
    #[error("This scan cannot be reviewed: it is unfinished, or has no file")]
    NotReviewable,
    #[error("This scan has no review")]
    NotReviewed,
    #[error("Allowing this file would not make it publishable: {}. {}", Obstacle::describe(.0), waiver_advice(.0))]
    Unpublishable(Vec<Obstacle>),
    #[error(transparent)]
    Forward(ForwardRefused),
    #[error("An account may have at most {1} {0}")]
    Full(&'static str, u64),
    #[error("Quota exceeded")]
    QuotaExceeded,
    #[error("Scan engine unavailable")]
    EngineUnavailable,
    #[error("File is too large: the limit is {0} bytes")]
    TooLarge(u64),
    #[error("Too many {0}; try again shortly")]
    Overloaded(&'static str),
    #[error("The server's disk is full; try again shortly")]
    DiskFull,
    /// The cause is for the log, not the client.
    #[error("The server could not use its storage; try again shortly")]
    Storage(String),
    #[error("This Idempotency-Key was already used for a different request")]
    IdempotencyConflict,
    #[error("The upload URL is not valid")]
    UploadUrlInvalid,
    #[error("The upload URL has expired")]
    UploadUrlExpired,
    #[error("A file was already uploaded for this scan")]
    AlreadyUploaded,
    #[error("This scan has no webhook to send: it is unfinished, or has no file or webhook_url")]
    NoWebhook,
    #[error("This link has expired or was already used")]
    InvitationInvalid,
    #[error("Someone else already signs in with this e-mail address")]
    EmailTaken,
}

fn waiver_advice(obstacles: &[Obstacle]) -> &'static str {
    match obstacles.iter().all(|obstacle| obstacle.rule().is_some()) {
        true => "A rule can be named in waive",
        false => "That cannot be waived",
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::DiskFull => Self::DiskFull,
            other => Self::Storage(other.to_string()),
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        StoreError::from(error).into()
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NotFound => Self::ScanNotFound,
            Refusal::QuotaExceeded => Self::QuotaExceeded,
            Refusal::IdempotencyConflict | Refusal::Replay(_) => Self::IdempotencyConflict,
            Refusal::NotReviewed => Self::NotReviewed,
            Refusal::Unpublishable(obstacles) => Self::Unpublishable(obstacles),
            Refusal::Forward(refused) => Self::Forward(refused),
            Refusal::NoWebhook => Self::NoWebhook,
            Refusal::InvitationInvalid => Self::InvitationInvalid,
            Refusal::NoSuchKey => Self::KeyNotFound,
            Refusal::EmailTaken => Self::EmailTaken,
            Refusal::Full(things, most) => Self::Full(things, most),
            Refusal::Stale => Self::Storage("a stale snapshot was refused".to_owned()),
            Refusal::Unreadable(cause) | Refusal::Damaged(cause) => Self::Storage(cause),
        }
    }
}
