//! Bytes in, pictures out.

mod budget;
mod file_type;
mod helpers;
mod picture;
mod pool;
mod reading;
mod sniff;
mod worker;

pub use budget::Budget;
pub use file_type::FileType;
pub use helpers::{MissingHelper, missing_helpers};
pub use picture::{Picture, PictureShape, Place, Resize};
pub use pool::{Decoders, WorkerCommand};
pub use reading::{DecodeError, Gap, GapReason, Reading, Source};
pub use sniff::{SNIFF_BYTES, sniff, sniff_source};
pub use worker::run_worker;
