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
use crate::walk::{Blob, Content, Fault, INPUT_PATH, Outcome, Spot, Walker};

/// Above this, writing a PNG takes the helper far longer than decoding the picture.
const LARGE_PIXELS: usize = 1_000_000;

pub(in crate::formats) fn read(walker: &mut Walker, content: Blob<'_>) -> Outcome {
    let find = |wanted: &[u8]| boxes(content.bytes).find(|(kind, _)| *kind == wanted);
    let (stills, sequence) = (find(b"meta"), find(b"moov"));
    if let Some((_, description)) = stills {
        walker.attempt(|walker| read_stills(walker, content, description))?;
    }
    if let Some((_, motion)) = find(b"mpvd").or(find(b"sefd")) {
        carved::read_clip(walker, motion)?;
    }
    match (stills, sequence) {
        (_, Some(_)) => video::read_animation(walker, content),
        (Some(_), None) => Ok(()),
        (None, None) => Err(Fault::undecodable("the HEIF file is cut short, or holds no picture")),
    }
}

/// The type and content of each top-level box.
fn boxes(mut rest: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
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

fn read_stills(walker: &mut Walker, content: Blob<'_>, description: &[u8]) -> Outcome {
    let mut most_pixels = 0;
    for at in find_iter(description, b"\0\0\0\x14ispe") {
        let side = |offset| description.be32(at + offset).unwrap_or(0);
        walker.check_pixels(side(12) as u64, side(16) as u64)?;
        most_pixels = most_pixels.max(side(12) * side(16));
    }
    let input: File = for_old_helpers(content)?;
    let mut as_jpeg: bool = most_pixels > LARGE_PIXELS && survives_jpeg(description);
    let (mut outputs, mut converted) = convert(walker, &input, as_jpeg)?;
    // It writes an empty PNG if libpng dislikes the colour profile.
    if !as_jpeg && outputs.iter().any(|(_, output)| output.as_ref().is_empty()) {
        as_jpeg = true;
        (outputs, converted) = convert(walker, &input, as_jpeg)?;
    }
    let count = outputs.len();
    for (number, (_, output)) in (1..).zip(outputs) {
        let bytes = output.blob().bytes;
        let read = |walker: &mut Walker| {
            if !as_jpeg {
                return png::read_upright(walker, bytes);
            }
            jpeg::decode(walker, bytes)?.map_or(Ok(()), |it| {
                walker.picture(&it.raster, Orientation::NoTransforms, Spot::default())
            })
        };
        if count > 1 {
            walker.enter(&format!("picture {number}"), read)?;
        } else {
            walker.attempt(read)?;
        }
    }
    converted?;
    if count == 0 {
        return Err(Fault::undecodable("heif-convert found no picture in it"));
    }
    Ok(())
}

fn convert(
    walker: &mut Walker,
    input: &File,
    as_jpeg: bool,
) -> Outcome<(Vec<(String, Content)>, Outcome)> {
    let output: String =
        format!("{}/picture.{}", Outputs::PATH, if as_jpeg { "jpg" } else { "png" });
    let input: File = input.try_clone().map_err(Fault::scratch)?;
    walker.run_for_files(Helper::HeifConvert, &["-q", "95", INPUT_PATH, &output], input)
}

/// The file, without what libheif before 1.18 refuses: a sequence's brand on a file that has stills
/// too, and iOS 18's gain maps and metadata that each belong to two pictures.
fn for_old_helpers(content: Blob<'_>) -> Outcome<File> {
    let bytes: &[u8] = content.bytes;
    let mut patches: Vec<(usize, &[u8])> = Vec::new();
    if !matches!(bytes.span(8, 4), Some(b"heic" | b"heix" | b"avif" | b"mif1")) {
        patches.push((8, b"mif1"));
    }
    let position = |part: &[u8]| part.as_ptr().addr() - bytes.as_ptr().addr();
    // Only with 16-bit item numbers, as phones write them.
    let inside = |wanted: &'static [u8], header_bytes: usize| {
        let description =
            boxes(bytes).filter(|(kind, _)| kind == b"meta").flat_map(|(_, it)| boxes(it.after(4)));
        description
            .filter(move |(kind, it)| *kind == wanted && it.starts_with(&[0]))
            .flat_map(move |(_, it)| boxes(it.after(header_bytes)))
    };
    let mut shared: HashSet<usize> = HashSet::new();
    for (kind, reference) in inside(b"iref", 4) {
        if matches!(kind, b"auxl" | b"cdsc" | b"thmb") && reference.be16(2) > Some(1) {
            patches.push((position(kind), b"free"));
            shared.extend(reference.be16(0));
        }
    }
    // Without its reference, a map would pass for a picture of its own, unless it is hidden.
    for (_, item) in
        inside(b"iinf", 6).filter(|(_, it)| it.be16(4).is_some_and(|id| shared.contains(&id)))
    {
        patches.push((position(item) + 3, &[1]));
    }
    let file: File = if patches.is_empty() { content } else { bytes.into() }.to_file()?;
    for (at, patch) in patches {
        file.write_all_at(patch, at as u64).map_err(Fault::scratch)?;
    }
    Ok(file)
}

/// The helper copies YCbCr samples into a JPEG as they are, and drops transparency.
fn survives_jpeg(description: &[u8]) -> bool {
    let has_alpha = description.holds(b"auxid:1") || description.holds(b"auxiliary:alpha");
    let is_jpegs_colour = |at: usize| matches!(description.array(at + 12), Some([0, 2 | 5 | 6, full_range]) if full_range >= 0x80);
    !has_alpha && find_iter(description, b"colrnclx").all(is_jpegs_colour)
}
