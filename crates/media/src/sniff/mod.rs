//! Telling a file's type from its content. This runs in the server, so it parses next to nothing.

mod audio;
pub(crate) mod embedded;
mod envelopes;
mod identity;
mod magic;
pub(crate) mod marks;
pub(crate) mod programs;
pub(crate) mod tables;
pub(crate) mod text;

use std::io::{self, Read};

pub use self::identity::identify;
pub(crate) use self::identity::media_type;
pub(crate) use self::magic::{gif_blocks_start, is_tar};
use crate::PartKind;
use crate::bytes::Fields;
use crate::format::Format;

/// How much of a file's beginning most formats are told by.
pub(crate) const SNIFF_BYTES: usize = 4096;

const CHUNK_BYTES: usize = 128 << 10;
pub(crate) const UNKNOWN: Format = Format::Opaque("application/octet-stream");
const DMG: Format = Format::Volume("application/x-apple-diskimage");

/// A file's format and kind, and whether it is plain: a walk would find no part, picture or
/// feature in it. To be sure of that takes one pass over the file, at the speed of memory.
pub(crate) fn classify(mut file: impl Read) -> io::Result<(Format, PartKind, bool)> {
    let mut window = Vec::with_capacity(CHUNK_BYTES + embedded::OVERLAP_BYTES);
    let mut read_more = |window: &mut Vec<u8>| {
        window.drain(..window.len().saturating_sub(embedded::OVERLAP_BYTES));
        file.by_ref().take(CHUNK_BYTES as u64).read_to_end(window)
    };
    read_more(&mut window)?;
    let (format, others) = formats(&window);
    let kind = format.kind(&others);
    // The two marks begin a SYLK sheet and Word's packed macros.
    let mut is_plain = kind == PartKind::Other
        && programs::describe(format, &window).is_none()
        && !text::is_utf16(window.up_to(SNIFF_BYTES))
        && !(window.starts_with(b"ID;P") || window.starts_with(b"ActiveMime"));
    while is_plain {
        let has_markup = || {
            window.contains(&b'<')
                || text::holds_inline(format, &window)
                || tables::may_hold_formula(&window)
        };
        is_plain = !(embedded::holds_archive(&window) || format.is_text() && has_markup());
        if read_more(&mut window)? == 0 {
            break;
        }
    }
    Ok((format, kind, is_plain))
}

/// The format that names the file, and the others that it is as well. Tar, PDF and the images of
/// discs do not claim a file's first bytes, so each can share a file with a format that does.
pub(crate) fn formats(bytes: &[u8]) -> (Format, Vec<Format>) {
    let head = bytes.up_to(SNIFF_BYTES);
    let (is_tar, is_dmg) = (magic::is_tar(head), embedded::ends_as_dmg(bytes));
    let is_iso = bytes.has(32768, b"\x01CD001\x01");
    let is_udf = (17..32).any(|sector| bytes.has(2048 * sector, b"\0NSR0"));
    let leading =
        magic::format(bytes).or_else(|| text::format(bytes)).filter(|format| match format {
            // An image's first block, or the table that lets a disc boot from a memory stick.
            Format::Compressed(_) | Format::UnreadContainer(_) => !is_dmg,
            _ => *format != marks::DISK || !(is_dmg || is_iso || is_udf || is_tar),
        });
    // In an archive, the marks belong to a member that was stored as it is.
    let is_archive = is_tar || leading.is_some_and(Format::stores_members);
    // A text that has none of a PDF's objects only mentions the mark.
    let is_pdf = !is_archive
        && head.up_to(1029).holds(b"%PDF-")
        && (!text::is_text(head) || text::holds_pdf_object(bytes));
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
