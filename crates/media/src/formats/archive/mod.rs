//! Archives and compressed streams.

pub(crate) mod ar;
pub(crate) mod compressed;
pub(crate) mod embedded;
pub(crate) mod libarchive;
pub(crate) mod rar;
pub(crate) mod seven_zip;
pub(crate) mod tar;
pub(crate) mod warc;
pub(crate) mod zip;

use cordon_domain::GapReason;

use crate::bytes::is_all_zero;
use crate::format::Format;
use crate::sink::{Blob, ReadError, ReadResult, Sink};

/// 7-Zip and libarchive each know methods that the other lacks, so one stands in for the other.
pub(crate) fn read_with_helpers(sink: &mut Sink, format: Format, content: Blob<'_>) -> ReadResult {
    let [first, second] = match format {
        Format::SevenZip => [seven_zip::read, libarchive::read],
        // libarchive never ends on some links in a xar.
        Format::OtherArchive("application/x-xar") => {
            return seven_zip::read(sink, format, content);
        }
        Format::OtherArchive(_) => [libarchive::read, seven_zip::read],
        _ => return seven_zip::read(sink, format, content),
    };
    match first(sink, format, content) {
        Err(fault @ ReadError::Gap(GapReason::Undecodable | GapReason::EngineUnavailable, _)) => {
            match second(sink, format, content) {
                Err(ReadError::Gap(GapReason::Undecodable | GapReason::EngineUnavailable, _)) => {
                    Err(fault)
                }
                outcome => outcome,
            }
        }
        outcome => outcome,
    }
}

/// What follows an archive's end may be another one, which some tools go on to read.
fn read_trailing(sink: &mut Sink, rest: &[u8]) -> ReadResult {
    if is_all_zero(rest) { Ok(()) } else { sink.add_member("trailing bytes", rest) }
}
