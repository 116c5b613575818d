//! The actor system, behind one facade: [`Cordon`]. No address leaves this crate.
//!
//! | Module | Actor | Its job |
//! |---|---|---|
//! | `registry` | one | supervises the scans |
//! | `scan` | one for each unfinished scan | drives the state machine |
//! | `engine` | a pool and its workers, for each engine | runs files through the engine |
//! | `webhook` | one | delivers notifications, and times their retries |
//! | `bucket` | one for each bucket | submits its objects, and tags or moves them |
//! | `feed` | one for each feed | keeps its signatures up to date |
//! | `lookout` | one | looks back when signatures change, and runs rescans |
//! | `janitor` | one | erases what is due |
//! | `writer` | one | commits snapshots to sled, in groups |
//!
//! `facade` starts them and is the way in. `ports` and `https` are the ways out.

mod bucket;
mod engine;
mod feed;
mod janitor;
mod lookout;
mod registry;
mod scan;
mod webhook;
mod writer;

mod error;
mod facade;
mod https;
mod intake;
mod ports;
mod settings;
mod support;

pub use bucket::{BucketAddress, BucketSettings, Folder, OBJECTS_AT_ONCE, probe_bucket};
pub use cordon_engines::crypto_provider;
pub use engine::{BlockingSanitizer, BlockingScanner};
pub use error::Error;
pub use facade::{
    ActorFilter, ActorPage, AuditedCordon, Cordon, DecidedFile, KeptFile, NewAccount,
    SubmitOptions, Submitted,
};
pub use feed::{FeedSettings, FeedState, Feeds};
pub use https::{AwsNetwork, Credentials, GuardedConnector, HttpsTransferClient, HttpsTransport};
pub use intake::{Upload, UploadSink};
pub use ports::{
    AwsConnector, AwsEndpoint, AwsReply, Clock, Disk, Download, EnginePort, Payload, Ports,
    RealDisk, Retry, Sanitizer, Scanner, SendError, SystemClock, TransferClient, TransferError,
    Transport, WebhookRequest,
};
pub use settings::Settings;
pub use support::capacity::Limits;
pub use support::ids::{random_bytes, random_id_bits};
pub use support::metrics::Metrics;
pub use support::status::{ActorKind, ActorView, Moment};
