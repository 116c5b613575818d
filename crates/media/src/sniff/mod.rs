//! Telling a file's type from its content. This runs in the server, so it decodes nothing.

pub(crate) mod embedded;
mod magic;
pub(crate) mod text;

use std::fs::File;
use std::io::{self, Read};

pub(crate) use self::magic::gif_blocks_start;
use crate::bytes::Fields;
use crate::file_type::Format;
use crate::{FileType, Source};

/// How much of a file's beginning [`sniff`] needs.
pub const SNIFF_BYTES: usize = 4096;

const CHUNK_BYTES: usize = 128 << 10;

/// The type of the file that begins with `head`. It cannot know what lies further in: use
/// [`sniff_source`] to decide whether a file needs reading.
pub fn sniff(head: &[u8]) -> FileType {
    let (format, others) = formats(head);
    FileType { format, carries_container: !others.is_empty(), carries_pictures: false }
}

/// Like [`sniff`], and also finds archives behind or inside a file of another type, and pictures
/// written into HTML or XML. That takes one pass over the file, at the speed of memory.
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
    if file_type.format.is_markup() && !file_type.carries_pictures {
        file_type.carries_pictures = text::holds_pictures(file_type.format, window);
    }
}

/// The format that names the file, and the others that it is as well. Tar, ISO 9660 and PDF do
/// not claim a file's first bytes, so each can share a file with a format that does.
pub(crate) fn formats(bytes: &[u8]) -> (Format, Vec<Format>) {
    let head = bytes.up_to(SNIFF_BYTES);
    let leading = magic::format(head).or_else(|| text::format(bytes));
    let is_tar = magic::is_tar(head);
    // In an archive, the mark belongs to a member that was stored as it is.
    let is_archive = is_tar || leading.is_some_and(|it| it.is_container() && it != Format::Mail);
    let is_pdf = !is_archive && head.up_to(1029).holds(b"%PDF-");
    let mut found = [
        is_tar.then_some(Format::Tar),
        leading,
        is_pdf.then_some(Format::Pdf),
        bytes.has(32768, b"\x01CD001\x01").then_some(magic::ISO_9660),
    ]
    .into_iter()
    .flatten();
    let first = found.next().unwrap_or(Format::Opaque(match head {
        [] => "application/x-empty",
        _ if text::is_text(head) => "text/plain",
        _ => "application/octet-stream",
    }));
    (first, found.collect())
}
