//! HEIC and AVIF: each still through libheif, and image sequences through ffmpeg.

use std::collections::HashSet;
use std::fs::File;
use std::iter;
use std::os::unix::fs::FileExt;

use image::metadata::Orientation;
use memchr::memmem::find_iter;

use super::{carved, jpeg, png};
use crate::bytes::Fields;
use crate::formats::video;
use crate::helpers::Helper;
use crate::scratch::Outputs;
use crate::sink::{Blob, Content, INPUT_PATH, ReadError, ReadResult, Sink};

/// Above this, writing a PNG takes the helper far longer than decoding the picture.
const LARGE_PIXELS: usize = 1_000_000;

pub(crate) fn read(sink: &mut Sink, content: Blob<'_>) -> ReadResult {
    // A second `ftyp` box begins an appended clip, whose `moov` box is not this file's.
    let own = || boxes(content.bytes).skip(1).take_while(|(kind, _)| *kind != b"ftyp");
    let find = |wanted: &[u8]| own().find(|(kind, _)| *kind == wanted);
    let (stills, sequence) = (find(b"meta"), find(b"moov"));
    if let Some((_, description)) = stills {
        sink.decode(|sink| read_stills(sink, content, description))?;
    }
    sink.decode(|sink| match (stills, sequence) {
        (Some(_), Some(_)) if sink.is_capturing() => Ok(()),
        (_, Some(_)) => video::read_animation(sink, content),
        (Some(_), None) => Ok(()),
        (None, None) => {
            Err(ReadError::undecodable("the HEIF file is cut short, or holds no picture"))
        }
    })?;
    // Phones put a motion photo's clip in a box of their own, or in a trailer that is no box.
    let is_own = |kind: &[u8]| matches!(kind, b"meta" | b"moov" | b"mdat" | b"free");
    let own_boxes = boxes(content.bytes).take(1).chain(own().take_while(|(kind, _)| is_own(kind)));
    let own_bytes = own_boxes.map(|(_, body)| 8 + body.len()).sum();
    carved::read_clip(sink, content.bytes.after(own_bytes)).map(drop)
}

/// The type and content of each top-level box.
pub(crate) fn boxes(mut rest: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    iter::from_fn(move || {
        let size = match rest.be32(0)? {
            0 => rest.len(),
            1 => u64::from_be_bytes(rest.array(8)?) as usize,
            size => size,
        };
        let found = (rest.span(4, 4)?, rest.up_to(size).get(8..)?);
        rest = rest.after(size);
        Some(found)
    })
}

fn read_stills(sink: &mut Sink, content: Blob<'_>, description: &[u8]) -> ReadResult {
    let mut most_pixels = 0;
    for at in find_iter(description, b"\0\0\0\x14ispe") {
        let side = |offset| description.be32(at + offset).unwrap_or(0);
        sink.check_pixels(side(12) as u64, side(16) as u64)?;
        most_pixels = most_pixels.max(side(12) * side(16));
    }
    let input = for_old_helpers(content)?;
    let mut as_jpeg = most_pixels > LARGE_PIXELS && survives_jpeg(description);
    let (mut outputs, mut converted) = convert(sink, &input, as_jpeg)?;
    // It writes an empty PNG if libpng dislikes the colour profile.
    if !as_jpeg && outputs.iter().any(|(_, output)| output.as_ref().is_empty()) {
        as_jpeg = true;
        (outputs, converted) = convert(sink, &input, as_jpeg)?;
    }
    let count = outputs.len();
    for (number, (_, output)) in (1..).zip(outputs) {
        let bytes = output.blob().bytes;
        let read = |sink: &mut Sink| {
            if !as_jpeg {
                return png::read_upright(sink, bytes);
            }
            jpeg::read_picture(sink, bytes, Some(Orientation::NoTransforms))
        };
        if count > 1 {
            sink.decode_named(&format!("picture {number}"), read)?;
        } else {
            sink.catch_gap(read)?;
        }
    }
    converted?;
    if count == 0 {
        return Err(ReadError::undecodable("heif-convert found no picture in it"));
    }
    Ok(())
}

fn convert(
    sink: &mut Sink,
    input: &File,
    as_jpeg: bool,
) -> ReadResult<(Vec<(String, Content)>, ReadResult)> {
    let output = format!("{}/picture.{}", Outputs::PATH, if as_jpeg { "jpg" } else { "png" });
    let input = input.try_clone().map_err(ReadError::scratch)?;
    sink.run_for_files(Helper::HeifConvert, &["-q", "95", INPUT_PATH, &output], input)
}

/// The file, without what libheif before 1.18 refuses: a sequence's brand on a file that has stills
/// too, and iOS 18's gain maps and metadata that each belong to two pictures.
fn for_old_helpers(content: Blob<'_>) -> ReadResult<File> {
    let bytes = content.bytes;
    let mut patches = Vec::new();
    if !matches!(bytes.span(8, 4), Some(b"heic" | b"heix" | b"avif" | b"mif1")) {
        // That is the main brand, and then the first of the compatible ones.
        patches.extend([8, 16].map(|at| (at, b"mif1".as_slice())));
    }
    let position = |part: &[u8]| part.as_ptr().addr() - bytes.as_ptr().addr();
    // libheif would take an appended clip's brands for the file's.
    let later_brands = boxes(bytes).skip(1).filter(|(kind, _)| kind == b"ftyp");
    patches.extend(later_brands.map(|(kind, _)| (position(kind), b"free".as_slice())));
    // Only with 16-bit item numbers, as phones write them.
    let inside = |wanted: &'static [u8], header_bytes: usize| {
        let description = boxes(bytes)
            .filter(|(kind, _)| kind == b"meta")
            .flat_map(|(_, body)| boxes(body.after(4)));
        description
            .filter(move |(kind, body)| *kind == wanted && body.starts_with(&[0]))
            .flat_map(move |(_, body)| boxes(body.after(header_bytes)))
    };
    let mut shared = HashSet::new();
    for (kind, reference) in inside(b"iref", 4) {
        if matches!(kind, b"auxl" | b"cdsc" | b"thmb") && reference.be16(2) > Some(1) {
            patches.push((position(kind), b"free"));
            shared.extend(reference.be16(0));
        }
    }
    // Without its reference, a map would pass for a picture of its own, unless it is hidden.
    for (_, item) in
        inside(b"iinf", 6).filter(|(_, entry)| entry.be16(4).is_some_and(|id| shared.contains(&id)))
    {
        patches.push((position(item) + 3, &[1]));
    }
    let file: File = if patches.is_empty() { content } else { bytes.into() }.to_file()?;
    for (at, patch) in patches {
        file.write_all_at(patch, at as u64).map_err(ReadError::scratch)?;
    }
    Ok(file)
}

/// The helper copies YCbCr samples into a JPEG as they are, and drops transparency.
fn survives_jpeg(description: &[u8]) -> bool {
    let has_alpha = description.holds(b"auxid:1") || description.holds(b"auxiliary:alpha");
    let is_jpegs_colour = |at: usize| matches!(description.array(at + 12), Some([0, 2 | 5 | 6, full_range]) if full_range >= 0x80);
    !has_alpha && find_iter(description, b"colrnclx").all(is_jpegs_colour)
}
