//! Bytes in, pictures out.
//!
//! The server only [`sniff`]s. All parsing happens in the child processes of [`Decoders`], where a
//! walk through the file either reads each thing that it meets or reports a [`Gap`].

mod budget;
mod bytes;
mod clamav_cost;
mod file_type;
mod formats;
mod helpers;
mod part;
mod picture;
mod pixels;
mod pool;
mod protocol;
mod reading;
mod scratch;
mod sniff;
mod walk;
mod worker;

pub use budget::Budget;
pub use clamav_cost::ClamavCost;
pub use file_type::FileType;
pub use helpers::{MissingHelper, helpers_stamp, missing_helpers};
pub use part::{Divisible, Part, Scope};
pub use picture::{Picture, PictureShape, Place, Resize};
pub use pool::{Decoders, WorkerCommand};
pub use reading::{DecodeError, Gap, GapReason, Reading, Source};
pub use sniff::{SNIFF_BYTES, sniff, sniff_source};
pub use worker::run_worker;
