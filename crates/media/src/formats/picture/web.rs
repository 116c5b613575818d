//! GIF, WebP and BMP, and whatever else the `image` crate decodes.

use std::borrow::Cow;
use std::io::Cursor;

use image::codecs::{bmp::BmpDecoder, gif::GifDecoder, webp::WebPDecoder};
use image::metadata::Orientation;
use image::{AnimationDecoder, DynamicImage, Frames, ImageDecoder, ImageError};

use super::{check_animation, metafile, rare};
use crate::bytes::Fields;
use crate::pixels::{Channels, Pixels};
use crate::sink::{Captured, Position, ReadError, ReadResult, Sink};
use crate::sniff::gif_blocks_start;

const GIF_TRAILER: u8 = b';';

/// The file as browsers understand it.
pub(crate) fn mended_gif(bytes: &[u8]) -> Cow<'_, [u8]> {
    // Some encoders leave the trailer out, and no viewer minds.
    let mut bytes = Cow::Borrowed(bytes);
    if !bytes.ends_with(&[0, GIF_TRAILER]) {
        bytes.to_mut().push(GIF_TRAILER);
    }
    enlarge_gif_canvas(&mut bytes);
    bytes
}

pub(crate) fn read_gif(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let bytes = mended_gif(bytes);
    let stated = |at| bytes.le16(at).map(|side| side as u32);
    if let (Some(width), Some(height)) = (stated(6), stated(8))
        && !sink.should_decode(width, height)?
    {
        return Ok(());
    }
    let decoder =
        GifDecoder::new(Cursor::new(&*bytes)).map_err(ReadError::broken("GIF picture"))?;
    let size = decoder.dimensions();
    animation(sink, size, Orientation::NoTransforms, decoder.into_frames(), "GIF picture")
}

/// Browsers enlarge a canvas that is too small for the first frame, where the decoder would crop.
fn enlarge_gif_canvas(gif: &mut Cow<'_, [u8]>) -> Option<()> {
    let mut at = gif_blocks_start(gif)?;
    while gif.byte(at)? == b'!' {
        at += 2;
        while gif.byte(at)? != 0 {
            at += 1 + usize::from(gif.byte(at)?);
        }
        at += 1;
    }
    if !gif.has(at, b",") {
        return None;
    }
    for axis in [0, 2] {
        let needed = u16::try_from(gif.le16(at + 1 + axis)? + gif.le16(at + 5 + axis)?).ok()?;
        if usize::from(needed) > gif.le16(6 + axis)? {
            gif.to_mut().get_mut(6 + axis..8 + axis)?.copy_from_slice(&needed.to_le_bytes());
        }
    }
    Some(())
}

pub(crate) fn read_webp(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let mut decoder =
        WebPDecoder::new(Cursor::new(bytes)).map_err(ReadError::broken("WebP picture"))?;
    if !decoder.has_animation() {
        return still(sink, decoder, "WebP picture");
    }
    let (size, orientation) = (decoder.dimensions(), orientation_of(&mut decoder));
    // Browsers ignore the file's background colour.
    decoder.set_background_color([0; 4].into()).map_err(ReadError::broken("WebP animation"))?;
    animation(sink, size, orientation, decoder.into_frames(), "WebP animation")
}

pub(crate) fn read_bmp(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let header = bytes.after(14);
    if metafile::holds_file(header) {
        return metafile::read_bitmap(sink, header);
    }
    sink.decode(|sink| {
        let side =
            |at| header.array(at).map(|field| u64::from(i32::from_le_bytes(field).unsigned_abs()));
        if let (Some(40..), Some(width), Some(height)) = (header.le32(0), side(4), side(8)) {
            sink.check_pixels(width, height)?;
        }
        match BmpDecoder::new(Cursor::new(bytes)) {
            Ok(decoder) => still(sink, decoder, "BMP picture"),
            Err(_) => rare::read_with_ffmpeg(sink, bytes.into(), "bmp_pipe"),
        }
    })
}

pub(super) fn still(sink: &mut Sink, mut decoder: impl ImageDecoder, name: &str) -> ReadResult {
    let orientation = orientation_of(&mut decoder);
    turned_still(sink, decoder, orientation, name)
}

/// A viewer shows the rows before any damage, so those are judged even though there is a gap.
pub(super) fn turned_still(
    sink: &mut Sink,
    decoder: impl ImageDecoder,
    orientation: Orientation,
    name: &str,
) -> ReadResult {
    use image::ColorType::*;
    let (width, height) = decoder.dimensions();
    if !sink.should_decode(width, height)? {
        return Ok(());
    }
    sink.check_memory(decoder.total_bytes().max(3 * u64::from(width) * u64::from(height)))?;
    let channels = match decoder.color_type() {
        L8 => Channels::Grey,
        La8 => Channels::GreyAlpha,
        Rgb8 => Channels::Rgb,
        Rgba8 => Channels::Rgba,
        _ => {
            let deep = DynamicImage::from_decoder(decoder).map_err(ReadError::broken(name))?;
            return sink.add_pixels(deep.into(), orientation, Position::default());
        }
    };
    let mut samples = vec![0; decoder.total_bytes() as usize];
    let decoded = decoder.read_image(&mut samples);
    sink.add_pixels(Pixels { width, height, channels, samples }, orientation, Position::default())?;
    decoded.map_err(ReadError::broken(name))
}

fn animation(
    sink: &mut Sink,
    (width, height): (u32, u32),
    orientation: Orientation,
    frames: Frames<'_>,
    name: &str,
) -> ReadResult {
    if !sink.should_decode(width, height)? {
        return Ok(());
    }
    let mut frames = (1..).zip(frames).peekable();
    while let Some((number, frame)) = frames.next() {
        check_animation(sink, width, height, number)?;
        let canvas = frame.map_err(|error| match error {
            ImageError::Limits(_) => ReadError::over_limit(format!("frame {number} is too large")),
            _ => ReadError::broken(&format!("{name}'s frame {number}"))(error),
        })?;
        let (duration, position) = (canvas.delay().into(), Position::frame(number));
        let pixels = DynamicImage::from(canvas.into_buffer()).into();
        let is_last = !matches!(frames.peek(), Some((_, Ok(_))));
        sink.add_frame(Captured { pixels, orientation, position, duration, is_last })?;
    }
    Ok(())
}

pub(super) fn orientation_of(decoder: &mut impl ImageDecoder) -> Orientation {
    // Some programs begin a WebP's EXIF with the mark that it has in a JPEG.
    let exif = decoder.exif_metadata().ok().flatten().unwrap_or_default();
    let marked = exif.strip_prefix(b"Exif\0\0").and_then(Orientation::from_exif_chunk);
    marked.or(decoder.orientation().ok()).unwrap_or(Orientation::NoTransforms)
}
