//! Archives and compressed streams.

pub(super) mod ar;
pub(super) mod compressed;
pub(super) mod embedded;
pub(super) mod libarchive;
pub(super) mod rar;
pub(super) mod seven_zip;
pub(super) mod tar;
pub(super) mod zip;

use crate::GapReason;
use crate::bytes::is_all_zero;
use crate::file_type::Format;
use crate::walk::{Blob, Fault, Outcome, Reach, Walker};

/// 7-Zip and libarchive each know methods that the other lacks, so one stands in for the other.
pub(super) fn read_with_helpers(walker: &mut Walker, format: Format, content: Blob<'_>) -> Outcome {
    let [first, second] = match format {
        Format::SevenZip => [seven_zip::read, libarchive::read],
        // libarchive never ends on some links in a xar.
        Format::OtherArchive("application/x-xar") => {
            return seven_zip::read(walker, format, content);
        }
        Format::OtherArchive(_) => [libarchive::read, seven_zip::read],
        _ => return seven_zip::read(walker, format, content),
    };
    match first(walker, format, content) {
        Err(fault @ Fault::Gap(GapReason::Undecodable | GapReason::HelperMissing, _)) => {
            match second(walker, format, content) {
                Err(Fault::Gap(GapReason::Undecodable | GapReason::HelperMissing, _)) => Err(fault),
                outcome => outcome,
            }
        }
        outcome => outcome,
    }
}

/// What follows an archive's end may be another one, which some tools go on to read.
fn read_trailing(walker: &mut Walker, rest: &[u8]) -> Outcome {
    if is_all_zero(rest) { Ok(()) } else { walker.member("trailing bytes", Reach::Hidden, rest) }
}
