//! Telling a file's type from its content. This runs in the server, so it parses next to nothing.

pub(crate) mod embedded;
mod envelopes;
mod identity;
mod magic;
pub(crate) mod marks;
pub(crate) mod programs;
pub(crate) mod text;

use std::fs::File;
use std::io::{self, Read};

pub use self::identity::identify;
pub(crate) use self::magic::{gif_blocks_start, is_tar};
use crate::bytes::Fields;
use crate::file_type::Format;
use crate::{FileType, Source};

/// How much of a file's beginning [`sniff`] needs.
pub const SNIFF_BYTES: usize = 4096;

const CHUNK_BYTES: usize = 128 << 10;
pub(crate) const UNKNOWN: Format = Format::Opaque("application/octet-stream");
const DMG: Format = Format::Volume("application/x-apple-diskimage");

/// The type of the file that begins with `head`. It cannot know what lies further in: use
/// [`sniff_source`] to decide whether a file needs reading.
pub fn sniff(head: &[u8]) -> FileType {
    let (format, others) = formats(head);
    let looks_active: bool = programs::describe(format, head).is_some()
        || [b"ID;P".as_slice(), b"ActiveMime"].iter().any(|mark| head.starts_with(mark));
    FileType { format, carries_container: !others.is_empty(), carries_inline: false, looks_active }
}

/// Like [`sniff`], and also finds archives behind or inside a file of another type, and files
/// written into text. That takes one pass over the file, at the speed of memory.
pub fn sniff_source(source: Source<'_>) -> io::Result<FileType> {
    let mut file = match source {
        Source::Bytes(bytes) => {
            let mut file_type = sniff(bytes);
            note_contents(&mut file_type, bytes);
            return Ok(file_type);
        }
        Source::File(path) => File::open(path)?,
    };
    let mut window = Vec::with_capacity(CHUNK_BYTES + embedded::OVERLAP_BYTES);
    let mut read_more = |window: &mut Vec<u8>| {
        window.drain(..window.len().saturating_sub(embedded::OVERLAP_BYTES));
        file.by_ref().take(CHUNK_BYTES as u64).read_to_end(window)
    };
    read_more(&mut window)?;
    let mut file_type = sniff(&window);
    loop {
        note_contents(&mut file_type, &window);
        if file_type.may_hide_from_clamav() || read_more(&mut window)? == 0 {
            return Ok(file_type);
        }
    }
}

fn note_contents(file_type: &mut FileType, window: &[u8]) {
    if !file_type.may_hide_from_clamav() {
        file_type.carries_container = embedded::holds_archive(window);
    }
    file_type.looks_active |= file_type.format.is_text() && memchr::memchr(b'<', window).is_some();
    if file_type.format.is_text() && !file_type.carries_inline {
        file_type.carries_inline = text::holds_inline(file_type.format, window);
    }
}

/// The format that names the file, and the others that it is as well. Tar, PDF and the images of
/// discs do not claim a file's first bytes, so each can share a file with a format that does.
pub(crate) fn formats(bytes: &[u8]) -> (Format, Vec<Format>) {
    let head = bytes.up_to(SNIFF_BYTES);
    let (is_tar, is_dmg) = (magic::is_tar(head), embedded::ends_as_dmg(bytes));
    let is_iso = bytes.has(32768, b"\x01CD001\x01");
    let is_udf = (17..32).any(|sector| bytes.has(2048 * sector, b"\0NSR0"));
    let leading = magic::format(head).or_else(|| text::format(bytes)).filter(|it| match it {
        // An image's first block, or the table that lets a disc boot from a memory stick.
        Format::Compressed(_) | Format::UnreadContainer(_) => !is_dmg,
        _ => *it != marks::DISK || !(is_dmg || is_iso || is_udf || is_tar),
    });
    // In an archive, the marks belong to a member that was stored as it is.
    let is_archive = is_tar || leading.is_some_and(Format::stores_members);
    let is_pdf = !is_archive && head.up_to(1029).holds(b"%PDF-");
    let mut found = [
        is_tar.then_some(Format::Tar),
        leading,
        is_pdf.then_some(Format::Pdf),
        is_iso.then_some(Format::OtherArchive("application/x-iso9660-image")),
        is_udf.then_some(Format::Udf),
        (is_dmg && !is_archive).then_some(DMG),
    ]
    .into_iter()
    .flatten();
    let first = found.next().unwrap_or(match head {
        [] => Format::Opaque("application/x-empty"),
        _ if text::is_nearly_text(head) => Format::Text,
        _ => UNKNOWN,
    });
    (first, found.collect())
}
