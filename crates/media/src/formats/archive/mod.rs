//! Archives and compressed streams.

pub(super) mod ar;
pub(super) mod compressed;
pub(super) mod embedded;
pub(super) mod libarchive;
mod rar;
pub(super) mod tar;
pub(super) mod zip;

use crate::bytes::is_all_zero;
use crate::walk::{Outcome, Reach, Walker};

/// What follows an archive's end may be another one, which some tools go on to read.
fn read_trailing(walker: &mut Walker, rest: &[u8]) -> Outcome {
    if is_all_zero(rest) { Ok(()) } else { walker.member("trailing bytes", Reach::Hidden, rest) }
}
