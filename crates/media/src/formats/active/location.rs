//! Coordinates in the metadata of a picture or video.
//!
//! They are sought by their own marks, since each format has several places for them: second
//! pictures, thumbnails and trailers too.

use std::io::Read;

use flate2::read::ZlibDecoder;
use memchr::memmem::find_iter;

use crate::bytes::Fields;
use crate::format::Format;
use crate::formats::picture::ifd::Tiff;
use crate::formats::picture::{heif, png};

const GPS_DIRECTORY: usize = 0x8825;
const LATITUDE_AND_LONGITUDE: [usize; 2] = [2, 4];
/// Tags lie within this much of either end of a video that is not made of boxes.
const VIDEO_END_BYTES: usize = 1 << 20;
const MAX_TEXT_BYTES: u64 = 16 << 20;
/// A file with more marks of EXIF than this is made to be slow, and is searched no further.
const MAX_EXIF_BLOCKS: usize = 10_000;

pub(crate) fn is_in(format: Format, bytes: &[u8]) -> bool {
    match format {
        Format::Video(video) if video.demuxer == "mov" => heif::boxes(bytes)
            .any(|(kind, body)| kind != b"mdat" && (has_video_tag(body) || has_picture_tag(body))),
        Format::Video(_) => {
            [bytes.up_to(VIDEO_END_BYTES), bytes.after(bytes.len().saturating_sub(VIDEO_END_BYTES))]
                .into_iter()
                .any(has_video_tag)
        }
        Format::Png => {
            has_picture_tag(bytes)
                || png::chunks(bytes).filter_map(png_text).any(|text| has_picture_tag(&text))
        }
        // A PDF keeps its JPEGs as they are.
        _ => (format.is_picture_or_video() || format == Format::Pdf) && has_picture_tag(bytes),
    }
}

fn has_picture_tag(bytes: &[u8]) -> bool {
    let marks = [b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"IIRO", b"IIU\0"];
    let blocks = marks.iter().flat_map(|mark| find_iter(bytes, *mark).take(MAX_EXIF_BLOCKS));
    // XMP writes the value as an attribute or as an element's text.
    let has_value = |at: usize| {
        let value = bytes.after(at).up_to(32).trim_ascii_start();
        let mut digits = value.after(2).iter().take_while(|byte| !b"\"'<".contains(byte));
        matches!(value.first(), Some(b'=' | b'>'))
            && (value.byte(1).into_iter().any(|first| (b'1'..=b'9').contains(&first))
                || digits.any(|digit| (b'1'..=b'9').contains(digit)))
    };
    blocks
        .filter_map(|at| Tiff::new(bytes.after(at)))
        .any(|exif| has_coordinates(exif) == Some(true))
        || [b"GPSLatitude", b"GpsLatitude"]
            .iter()
            .any(|name| find_iter(bytes, *name).any(|at| has_value(at + name.len())))
}

/// Cameras without a fix write zeros.
fn has_coordinates(exif: Tiff<'_>) -> Option<bool> {
    let mut pointers = exif.directories().flatten().filter(|entry| entry.tag == GPS_DIRECTORY);
    let entries = exif.directory(exif.numbers(&pointers.next()?).next()?)?.0;
    let angles = entries.iter().filter(|entry| LATITUDE_AND_LONGITUDE.contains(&entry.tag));
    Some(angles.flat_map(|angle| angle.value.chunks(8)).any(|fraction| fraction.up_to(4) != [0; 4]))
}

fn has_video_tag(bytes: &[u8]) -> bool {
    // ISO 6709, as in +48.8584+002.2945/.
    let has_coordinates = |at: usize| {
        bytes
            .after(at)
            .up_to(40)
            .windows(4)
            .any(|text| matches!(text, [b'+' | b'-', b'0'..=b'9', b'0'..=b'9', b'.']))
    };
    let is_box = |at: usize| {
        at.checked_sub(4)
            .and_then(|start| bytes.be32(start))
            .is_some_and(|size| (20..1024).contains(&size))
    };
    bytes.holds(b"location.ISO6709")
        || find_iter(bytes, b"loci").any(is_box)
        || [&b"\xa9xyz"[..], b"LOCATION", b"location"]
            .iter()
            .any(|name| find_iter(bytes, name).any(has_coordinates))
}

/// The text of a chunk, inflated. ImageMagick and ExifTool write EXIF there in hexadecimal.
fn png_text(chunk: &[u8]) -> Option<Vec<u8>> {
    let (kind, body) = (chunk.span(4, 4)?, chunk.after(8));
    let after_keyword = body.after(memchr::memchr(0, body.up_to(80))? + 1);
    let mut text = Vec::new();
    let packed = match (kind, after_keyword.first()?) {
        (b"zTXt", _) => Some(after_keyword.after(1)),
        (b"iTXt", 1) => after_keyword.after(2).splitn(3, |byte| *byte == 0).nth(2),
        (b"iTXt" | b"tEXt", _) => None,
        _ => return None,
    };
    match packed {
        Some(packed) => drop(ZlibDecoder::new(packed).take(MAX_TEXT_BYTES).read_to_end(&mut text)),
        None => text.extend(after_keyword),
    }
    if !body.starts_with(b"Raw profile type") {
        return Some(text);
    }
    // The digits follow a name and a length, each on a line of its own.
    let digits = text
        .trim_ascii_start()
        .splitn(3, |byte| *byte == b'\n')
        .nth(2)?
        .iter()
        .copied()
        .filter(u8::is_ascii_hexdigit);
    let digits = Vec::from_iter(digits);
    hex::decode(digits.up_to(digits.len() & !1)).ok()
}
