//! The actor system, behind one facade: [`Cordon`]. No address leaves this crate.
//!
//! ```text
//! writer                 commits in groups
//! registry               one child for each unfinished scan
//! virus_pool, nsfw_pool  each with its engine workers
//! webhook                delivers the outbox
//! ```

mod capacity;
mod error;
mod facade;
mod ids;
mod live;
mod metrics;
mod observe;
mod pool;
mod ports;
mod registry;
mod scan;
mod scanner;
mod settings;
mod supervision;
mod system;
mod watched;
mod webhook;
mod writer;

pub use capacity::{Limits, Permit};
pub use cordon_engines::crypto_provider;
pub use error::Error;
pub use facade::{
    ActorFilter, ActorPage, Cordon, NewAccount, Submission, Submitted, Upload, UploadSink,
};
pub use ids::{random_bytes, random_id_bits};
pub use metrics::Metrics;
pub use observe::{ActorKind, ActorView, Moment};
pub use ports::{Clock, Disk, Ports, RealDisk, Scanner, SystemClock, Transport, WebhookRequest};
pub use scanner::BlockingScanner;
pub use settings::Settings;
pub use webhook::HttpsTransport;
