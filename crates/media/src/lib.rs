//! Opens a file, and finds its parts, pictures, features and gaps.
//!
//! The server only tells a file's type. All parsing happens in the confined child processes of
//! [`Decoders`]. There `walk` gives each part to the reader of its format, and the readers in
//! `formats` put what they find into a `sink`, which sends it to the server.

mod bytes;
mod format;
mod formats;
mod fuzzing;
mod helpers;
mod limits;
mod memory_cost;
mod part;
mod picture;
mod pixels;
mod pool;
mod protocol;
mod read_error;
mod sandbox;
mod sanitize;
mod scratch;
mod sink;
mod sniff;
mod walk;
mod worker;
pub mod yara;

#[doc(hidden)]
pub use fuzzing::fuzz;
pub use helpers::{HelperTest, MissingHelper, helpers_stamp, missing_helpers};
pub use limits::WalkLimits;
pub use part::{Packing, PartKind, WalkedPart};
pub use picture::{
    Ordinals, Picture, PictureInfo, PictureOptions, PictureShape, Reliability, Resize,
};
pub use pool::{
    Caller, DecodeError, Decoders, Matchers, RuleMatches, SanitizeOutcome, Source, Walk,
    WalkOptions, WorkerCommand,
};
pub use sandbox::{Confinement, Sandbox, readable_paths};
pub use sniff::identify;
pub use worker::run_worker;
