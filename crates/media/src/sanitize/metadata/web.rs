//! JPEG, PNG, WebP and GIF. Each is a series of blocks, of which only listed kinds are kept.

use super::{APPENDED, COMMENTS, DESCRIPTIONS, OTHER, THUMBNAILS, orientation_only};
use crate::bytes::{Fields, crc32};
use crate::formats::picture::png::{END, chunks};
use crate::sanitize::Removed;
use crate::sniff::gif_blocks_start;

const START_OF_SCAN: u8 = 0xda;
const END_OF_IMAGE: u8 = 0xd9;
const PNG_CHUNKS: &str =
    "CgBI IHDR PLTE tRNS IDAT gAMA cHRM sRGB iCCP cICP mDCV cLLI sBIT bKGD pHYs acTL fcTL fdAT";
const GIF_APPLICATIONS: [&[u8]; 3] = [b"NETSCAPE2.0", b"ANIMEXTS1.0", b"ICCRGBG1012"];

/// Each segment's marker, its content, and the bytes up to the next marker. Those are pixels after
/// a scan's header, and the trailer after the end.
pub(in crate::sanitize) fn jpeg_segments(jpeg: &[u8]) -> impl Iterator<Item = (u8, &[u8], &[u8])> {
    let up_to_marker = |bytes: &[u8]| {
        let is_marker = |at: &usize| matches!(bytes.byte(at + 1), Some(0xc0..0xd0 | 0xd9..=0xfe));
        memchr::memchr_iter(0xff, bytes).find(is_marker).unwrap_or(bytes.len())
    };
    let mut rest = jpeg.after(up_to_marker(jpeg));
    std::iter::from_fn(move || {
        let marker = rest.split_off(..2)?[1];
        if marker == END_OF_IMAGE {
            return Some((marker, &[][..], std::mem::take(&mut rest)));
        }
        let content = rest.split_off(..rest.be16(0)?.max(2))?.after(2);
        Some((marker, content, rest.split_off(..up_to_marker(rest))?))
    })
}

pub(super) fn jpeg(bytes: &[u8], removed: &mut Removed) -> Option<Vec<u8>> {
    let (mut copy, mut has_exif) = (b"\xff\xd8".to_vec(), false);
    for (marker, content, following) in jpeg_segments(bytes) {
        let mut remove = |what| {
            removed.insert(what);
            None
        };
        let kept = match marker {
            END_OF_IMAGE => None,
            0xe0 if content.starts_with(b"JFIF\0") && content.len() > 14 => {
                remove(THUMBNAILS).or(Some([content.up_to(12), &[0, 0]].concat()))
            }
            0xe0 if content.starts_with(b"JFXX") => remove(THUMBNAILS),
            0xe0 if content.starts_with(b"JFIF\0") => Some(content.to_vec()),
            0xe1 if content.starts_with(b"Exif\0") && !std::mem::replace(&mut has_exif, true) => {
                orientation_only(content.after(6), removed)
                    .map(|exif| [b"Exif\0\0", &exif[..]].concat())
            }
            0xe2 if content.starts_with(b"ICC_PROFILE\0") => Some(content.to_vec()),
            // It says how the colours are stored.
            0xee if content.starts_with(b"Adobe") => Some(content.up_to(12).to_vec()),
            0xe1 | 0xed => remove(DESCRIPTIONS),
            0xe0..=0xef => remove(OTHER),
            0xfe => remove(COMMENTS),
            _ => Some(content.to_vec()),
        };
        if let Some(kept) = kept {
            copy.extend(
                [&[0xff, marker][..], &(kept.len() as u16 + 2).to_be_bytes(), &kept].concat(),
            );
        }
        match marker {
            START_OF_SCAN => copy.extend(following),
            _ if following.iter().any(|byte| !matches!(byte, 0 | 0xff)) => {
                _ = removed.insert(APPENDED)
            }
            _ => {}
        }
    }
    Some([&copy[..], &[0xff, END_OF_IMAGE]].concat())
}

pub(super) fn png(bytes: &[u8], removed: &mut Removed) -> Option<Vec<u8>> {
    let (mut copy, mut read_bytes) = (bytes.up_to(8).to_vec(), 8);
    for chunk in chunks(bytes).take_while(|chunk| !chunk.has(4, b"IEND")) {
        read_bytes += chunk.len();
        match chunk.span(4, 4)? {
            kind if PNG_CHUNKS.split(' ').any(|kept| kept.as_bytes() == kind) => copy.extend(chunk),
            b"eXIf"
                if let Some(exif) = orientation_only(chunk.span(8, chunk.len() - 12)?, removed) =>
            {
                let named = [b"eXIf", &exif[..]].concat();
                copy.extend(
                    [
                        &(exif.len() as u32).to_be_bytes()[..],
                        &named,
                        &(crc32(&named) as u32).to_be_bytes(),
                    ]
                    .concat(),
                );
            }
            b"eXIf" => {}
            b"tEXt" | b"zTXt" | b"iTXt" => _ = removed.insert(DESCRIPTIONS),
            _ => _ = removed.insert(OTHER),
        }
    }
    removed.extend((bytes.len() > read_bytes + END.len()).then_some(APPENDED));
    Some([&copy, END].concat())
}

pub(super) fn webp(bytes: &[u8], removed: &mut Removed) -> Option<Vec<u8>> {
    const HAS_EXIF: u8 = 8;
    const HAS_XMP: u8 = 4;
    let end = 8 + bytes.le32(4)?;
    let (mut rest, mut copy, mut exif) =
        (bytes.up_to(end).after(12), bytes.up_to(12).to_vec(), None);
    while let Some(length) = rest.le32(4) {
        let chunk = rest.span(0, 8 + length)?;
        match chunk.up_to(4) {
            b"VP8X" | b"VP8 " | b"VP8L" | b"ALPH" | b"ANIM" | b"ANMF" | b"ICCP" => {
                copy.extend([chunk, &[0][..length % 2]].concat())
            }
            b"EXIF" => exif = orientation_only(chunk.after(8), removed),
            b"XMP " => _ = removed.insert(DESCRIPTIONS),
            _ => _ = removed.insert(OTHER),
        }
        rest = rest.after(chunk.len().next_multiple_of(2));
    }
    if copy.has(12, b"VP8X") {
        *copy.get_mut(20)? &= !(HAS_EXIF | HAS_XMP);
        if let Some(exif) = exif {
            copy[20] |= HAS_EXIF;
            copy.extend([b"EXIF", &(exif.len() as u32).to_le_bytes()[..], &exif].concat());
        }
    }
    removed.extend((bytes.len() > end + 1).then_some(APPENDED));
    let length = (copy.len() as u32 - 8).to_le_bytes();
    copy[4..8].copy_from_slice(&length);
    Some(copy)
}

pub(super) fn gif(bytes: &[u8], removed: &mut Removed) -> Option<Vec<u8>> {
    let (head, mut rest) = bytes.split_at_checked(gif_blocks_start(bytes)?)?;
    let mut copy = head.to_vec();
    while let Some(&kind @ (b'!' | b',')) = rest.first() {
        let palette_bytes = |flags: u8| if flags & 0x80 == 0 { 0 } else { 6 << (flags & 7) };
        let mut length = if kind == b',' { 11 + palette_bytes(rest.byte(9)?) } else { 2 };
        // The data comes in counted pieces, and an empty one ends it.
        while let Some(count @ 1..) = rest.byte(length) {
            length += 1 + usize::from(count);
        }
        let block = rest.up_to(length + 1);
        rest = rest.after(block.len());
        match (kind, block.byte(1)?) {
            (b',', _) | (_, 0xf9) => copy.extend(block),
            (_, 0xff) if GIF_APPLICATIONS.iter().any(|name| block.has(3, name)) => {
                copy.extend(block)
            }
            (_, 0xfe) => _ = removed.insert(COMMENTS),
            _ => _ = removed.insert(DESCRIPTIONS),
        }
    }
    removed.extend((rest.len() > 1).then_some(APPENDED));
    Some([&copy[..], b";"].concat())
}
