//! HEIC and AVIF: each still through libheif, and image sequences through ffmpeg.

use std::fs::{self, File};
use std::iter;
use std::os::unix::fs::FileExt;

use image::metadata::Orientation;
use memchr::memmem::find_iter;

use super::{jpeg, web};
use crate::bytes::Fields;
use crate::formats::video;
use crate::helpers::Helper;
use crate::scratch::Folder;
use crate::walk::{Blob, Content, Fault, INPUT_PATH, Outcome, Spot, Walker};

/// Above this, writing a PNG takes the helper far longer than decoding the picture.
const LARGE_PIXELS: usize = 1_000_000;

pub(in crate::formats) fn read(walker: &mut Walker, content: Blob<'_>) -> Outcome {
    let find = |wanted: &[u8]| boxes(content.bytes).find(|(kind, _)| *kind == wanted);
    let (stills, sequence) = (find(b"meta"), find(b"moov"));
    if let Some((_, description)) = stills {
        walker.attempt(|walker| read_stills(walker, content, description))?;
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
    let as_jpeg = most_pixels > LARGE_PIXELS && survives_jpeg(description);
    let folder = Folder::create(walker.scratch_dir).map_err(Fault::scratch)?;
    let input = with_known_brand(walker, content)?.into();
    let converted = walker
        .run_with(Helper::HeifConvert, input, |command| {
            let output = if as_jpeg { "picture.jpg" } else { "picture.png" };
            command.current_dir(folder.path()).args(["--quiet", "-q", "95", INPUT_PATH, output])
        })?
        .finish();

    // Opened and unlinked at once, the outputs cannot be left behind.
    let outputs = open_in_order(&folder).map_err(Fault::scratch)?;
    drop(folder);
    let count = outputs.len();
    for (number, output) in (1..).zip(outputs) {
        let bytes = output.blob().bytes;
        walker.spend_expanded(bytes.len() as u64)?;
        let read = |walker: &mut Walker| {
            if !as_jpeg {
                return web::read_upright_png(walker, bytes);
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

/// The helper refuses a file whose main brand is a sequence's, even though it has stills too.
fn with_known_brand(walker: &Walker, content: Blob<'_>) -> Outcome<File> {
    if matches!(content.bytes.span(8, 4), Some(b"heic" | b"heix" | b"avif" | b"mif1")) {
        return content.to_file(walker.scratch_dir);
    }
    let copy = Blob::from(content.bytes).to_file(walker.scratch_dir)?;
    copy.write_all_at(b"mif1", 8).map_err(Fault::scratch)?;
    Ok(copy)
}

/// The helper copies YCbCr samples into a JPEG as they are, and drops transparency.
fn survives_jpeg(description: &[u8]) -> bool {
    let has_alpha = description.holds(b"auxid:1") || description.holds(b"auxiliary:alpha");
    let is_jpegs_colour = |at: usize| matches!(description.array(at + 12), Some([0, 2 | 5 | 6, full_range]) if full_range >= 0x80);
    !has_alpha && find_iter(description, b"colrnclx").all(is_jpegs_colour)
}

fn open_in_order(folder: &Folder) -> std::io::Result<Vec<Content>> {
    let entries = fs::read_dir(folder.path())?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<std::io::Result<Vec<_>>>()?;
    paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    paths.iter().map(|path| Content::map_only(&File::open(path)?)).collect()
}
