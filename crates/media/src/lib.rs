//! Bytes in, pictures out.
//!
//! The server only [`sniff`]s. All parsing happens in the confined child processes of [`Decoders`], where a
//! walk through the file either reads each thing that it meets or reports a [`Gap`].

mod budget;
mod bytes;
mod clamav_cost;
mod feature;
mod file_type;
mod formats;
mod helpers;
mod part;
mod picture;
mod pixels;
mod pool;
mod protocol;
mod reading;
mod sandbox;
mod scratch;
mod sniff;
mod walk;
mod worker;

pub use budget::Budget;
pub use clamav_cost::ClamavCost;
pub use feature::{Feature, FeatureKind};
pub use file_type::FileType;
#[doc(hidden)]
pub use formats::fuzzing::fuzz;
pub use helpers::{MissingHelper, Proof, helpers_stamp, missing_helpers};
pub use part::{Divisible, Part, Scope};
pub use picture::{Doubt, Ordinals, Picture, PictureShape, Place, Resize, Search, Sighting};
pub use pool::{Caller, Decoders, WorkerCommand};
pub use reading::{DecodeError, Gap, GapReason, Reading, Source};
pub use sandbox::{Confinement, Sandbox, readable_paths};
pub use sniff::{SNIFF_BYTES, identify, sniff, sniff_source};
pub use worker::run_worker;
