//! Archives inside or behind a file of another type: self-extractors and polyglots.
//!
//! Unknown wrappers leave scraps of archives visible too, broken up by their own framing. Those
//! must cause no gap, so an archive counts only if its two ends agree.

use memchr::memmem::find_iter;

use super::{rar, read_trailing, read_with_helpers, zip};
use crate::bytes::{Fields, crc32};
use crate::format::{Compression, Format};
use crate::sink::{ReadResult, Sink};
use crate::sniff::embedded::{NSIS_MARK, cabinets, rars, seven_zips};
use crate::sniff::marks::CAB;

const RAR_ENDS: [&[u8]; 2] = [b"\xc4\x3d\x7b\0\x40\x07\0", b"\x1d\x77\x56\x51\x03\x05\x04\0"];

pub(crate) fn read(sink: &mut Sink, host: Format, bytes: &[u8]) -> ReadResult {
    match host {
        // Their readers account for every byte.
        Format::Zip | Format::Tar | Format::Ar => return Ok(()),
        Format::Compressed(method) if !method.needs_helper() && method != Compression::Zlib => {
            return Ok(());
        }
        Format::SevenZip if let Some(archive) = whole_seven_zip(bytes) => {
            return sink.catch_gap(|sink| read_trailing(sink, bytes.after(archive.len())));
        }
        // Their members may be stored as they are, and have been read as members.
        _ if host.stores_members() && host != Format::Pdf => {
            return sink.catch_gap(|sink| zip::read_appended(sink, bytes));
        }
        _ => sink.catch_gap(|sink| zip::read_embedded(sink, bytes))?,
    }
    read_others(sink, host, bytes)
}

/// Reads 7z and RAR archives, and an installer's content.
pub(super) fn read_others(sink: &mut Sink, host: Format, bytes: &[u8]) -> ReadResult {
    let mut read_up_to = 0;
    for start in seven_zips(bytes) {
        if let Some(archive) = whole_seven_zip(bytes.after(start)).filter(|_| start >= read_up_to) {
            read_up_to = start + archive.len();
            sink.enter("", |sink| read_with_helpers(sink, Format::SevenZip, archive.into()))?;
        }
    }
    // A signed program has its certificate after the archive.
    if (host == Format::WindowsProgram || RAR_ENDS.iter().any(|end| bytes.ends_with(end)))
        && let Some(start) = rars(bytes).next()
    {
        let archive = bytes.after(start).into();
        sink.enter("", |sink| rar::read(sink, archive))?;
    }
    if host != Format::WindowsProgram {
        return Ok(());
    }
    let mut read_up_to = 0;
    for start in cabinets(bytes) {
        let cabinet = bytes.le32(start + 8).and_then(|size| bytes.span(start, size));
        if let Some(cabinet) = cabinet.filter(|_| start >= read_up_to) {
            read_up_to = start + cabinet.len();
            sink.enter_guessed("", |sink| read_with_helpers(sink, CAB, cabinet.into()))?;
        }
    }
    if find_iter(bytes, NSIS_MARK).any(|at| at % 512 == 4) {
        sink.enter("", |sink| read_with_helpers(sink, host, bytes.into()))?;
    }
    Ok(())
}

fn whole_seven_zip(bytes: &[u8]) -> Option<&[u8]> {
    let index_start = bytes.le64(12)?.checked_add(32)?;
    let index = bytes.span(index_start, bytes.le64(20)?)?;
    (bytes.le32(28)? == crc32(index)).then(|| bytes.up_to(index_start + index.len()))
}
