//! Pictures and clips that lie whole among other bytes, found by their own marks. That spares
//! parsing each of the many structures that point at them.

use memchr::memmem;

use crate::bytes::Fields;
use crate::sink::{ReadResult, Sink};
use crate::sniff::marks::WMF_MARK;

/// What a camera adds to a photo for editors, and no viewer shows: gain and depth maps.
const MAP_SIGNS: [&[u8]; 4] =
    [b"hdrgm:GainMapMax", b"aux:hdrgainmap", b"HDRGainMapVersion", b"apdi:AuxiliaryImageType"];

/// Reads each JPEG, PNG and metafile. `number` counts them.
pub(crate) fn read_pictures(sink: &mut Sink, bytes: &[u8], number: &mut u32) -> ReadResult {
    let mut read_up_to: usize = 0;
    for at in memchr::memchr3_iter(0xd8, b'G', 0x09, bytes) {
        let (start, length) = match bytes.after(at) {
            [0xd8, 0xff, 0xc0..=0xff, ..] => {
                (at.wrapping_sub(1), jpeg_length as fn(&[u8]) -> Option<usize>)
            }
            [b'G', b'\r', b'\n', ..] => (at.wrapping_sub(3), png_length as _),
            [0x09, 0, 0, 3, ..] => (at.wrapping_sub(2), wmf_length as _),
            _ => continue,
        };
        let rest = if start < read_up_to { &[] } else { bytes.after(start) };
        let Some(picture) = length(rest).map(|length| rest.up_to(length)) else { continue };
        read_up_to = start + picture.len();
        if !MAP_SIGNS.iter().any(|sign| picture.up_to(4096).holds(sign)) {
            *number += 1;
            sink.enter_guessed(&format!("picture {number}"), |sink| sink.add_part(picture.into()))?;
        }
    }
    Ok(())
}

/// Reads a motion photo's clip, and returns what comes before it.
pub(super) fn read_clip<'a>(sink: &mut Sink, bytes: &'a [u8]) -> ReadResult<&'a [u8]> {
    let mut starts = memmem::find_iter(bytes, b"ftyp").filter_map(|at| at.checked_sub(4));
    let Some(start) = starts.find(|&at| matches!(bytes.be32(at), Some(16..256))) else {
        return Ok(bytes);
    };
    let clip = bytes.after(start);
    let read = |sink: &mut Sink| sink.add_part(clip.into());
    // Editors that rewrite the photo cut its clip short, and no viewer minds.
    let frames_end =
        memmem::find(clip, b"mdat").and_then(|at| Some(at + clip.be32(at.checked_sub(4)?)?));
    if clip.holds(b"moov") && frames_end.is_some_and(|end| end <= clip.len() + 4) {
        sink.enter("clip", read)?;
    } else {
        sink.enter_guessed("clip", read)?;
    }
    Ok(bytes.up_to(start))
}

/// `None` unless whole segments lead to a scan. A picture that is cut short takes all the rest.
pub(super) fn jpeg_length(jpeg: &[u8]) -> Option<usize> {
    const MAX_SEGMENTS: usize = 10_000;
    let (mut at, mut has_scan): (usize, bool) = (2, false);
    for _ in (0..MAX_SEGMENTS).take_while(|_| jpeg.starts_with(b"\xff\xd8")) {
        if has_scan {
            let is_marker =
                |at: &usize| matches!(jpeg.byte(at + 1), Some(0xc0..0xd0 | 0xd8..=0xfe));
            let next =
                memchr::memchr_iter(0xff, jpeg.after(at)).map(|offset| at + offset).find(is_marker);
            let Some(next) = next else { return Some(jpeg.len()) };
            at = next;
        }
        match jpeg.array(at)? {
            [0xff, 0xff] => at += 1,
            [0xff, 0xd8] => return has_scan.then_some(at),
            [0xff, 0xd9] => return has_scan.then_some(at + 2),
            [0xff, kind @ 0xc0..=0xfe] => {
                has_scan |= kind == 0xda;
                at += 2 + jpeg.be16(at + 2)?;
            }
            _ => return None,
        }
    }
    None
}

fn png_length(png: &[u8]) -> Option<usize> {
    let mut at = png.starts_with(b"\x89PNG\r\n\x1a\n").then_some(8)?;
    while png.span(at + 4, 4).is_some_and(|kind| kind.iter().all(u8::is_ascii_alphabetic)) {
        at += 12 + png.be32(at)?;
    }
    (at > 8).then_some(at)
}

fn wmf_length(wmf: &[u8]) -> Option<usize> {
    Some(2 * wmf.le32(6)?)
        .filter(|length| wmf.starts_with(WMF_MARK) && (24..=wmf.len()).contains(length))
}
