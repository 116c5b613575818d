//! JPEG, decoded at the smallest scale that still has the detail needed.

use image::metadata::Orientation;
use mozjpeg::{ColorSpace, Decompress, Marker};

use super::{carved, rare};
use crate::bytes::Fields;
use crate::pixels::{self, Channels, Pixels, Raster};
use crate::sink::{Blob, Position, ReadError, ReadResult, Sink, catch_panic};

pub(crate) fn read(sink: &mut Sink, content: Blob<'_>) -> ReadResult {
    sink.decode(|sink| match catch_panic(|| read_picture(sink, content.bytes, None)) {
        // With this word libjpeg refuses 12-bit files, lossless ones and JPEG-LS.
        Err(ReadError::Gap(_, cause)) if cause.contains("Unsupported") => {
            rare::read_with_ffmpeg(sink, content, "jpeg_pipe")
        }
        outcome => outcome,
    })?;
    // A motion photo's clip and an MPO's other pictures follow the first.
    let rest: &[u8] =
        carved::jpeg_length(content.bytes).map_or(&[], |length| content.bytes.after(length));
    let before_clip = carved::read_clip(sink, rest)?;
    carved::read_pictures(sink, before_clip, &mut 1)
}

/// `orientation` takes the place of the file's own.
pub(super) fn read_picture(
    sink: &mut Sink,
    bytes: &[u8],
    orientation: Option<Orientation>,
) -> ReadResult {
    if sink.is_capturing() {
        let Some((pixels, own, _)) = decode_pixels(sink, bytes, u32::MAX)? else { return Ok(()) };
        return sink.add_pixels(pixels, orientation.unwrap_or(own), Position::default());
    }
    let Some(jpeg) = decode(sink, bytes)? else { return Ok(()) };
    sink.add_picture(&jpeg.raster, orientation.unwrap_or(jpeg.orientation), Position::default())
}

pub(crate) struct Jpeg {
    pub raster: Raster,
    pub orientation: Orientation,
    pub is_cmyk: bool,
}

/// `None` for a tiny picture. A file that is cut short gives what a viewer shows of it.
pub(crate) fn decode(sink: &mut Sink, bytes: &[u8]) -> ReadResult<Option<Jpeg>> {
    // Half as many pixels again as needed leave the last step, and so the look, to the resizer.
    let (least_width, least_height) = sink.shape()?.least_source_size();
    let wanted_side =
        least_width.max(least_height) * if sink.picture_options()?.tiles { 4 } else { 3 } / 2;
    let Some(jpeg) = decode_scaled(sink, bytes, wanted_side)? else { return Ok(None) };
    let side = jpeg.raster.width.min(jpeg.raster.height);
    if jpeg.raster.width == jpeg.raster.full_size.0 {
        return Ok(Some(jpeg));
    }
    let views = [pixels::views(&jpeg.raster), pixels::pasted_pictures(&jpeg.raster)].concat();
    let inner = views.iter().map(|view| view.width.min(view.height)).min();
    match inner.filter(|inner| *inner < least_width.min(side)) {
        Some(inner) => decode_scaled(sink, bytes, side * least_width / inner),
        None => Ok(Some(jpeg)),
    }
}

fn decode_scaled(sink: &mut Sink, bytes: &[u8], wanted_side: u32) -> ReadResult<Option<Jpeg>> {
    let Some((pixels, orientation, full_size)) = decode_pixels(sink, bytes, wanted_side)? else {
        return Ok(None);
    };
    let is_cmyk = pixels.channels == Channels::InvertedCmyk;
    Ok(Some(Jpeg { raster: Raster { full_size, ..pixels.into_raster()? }, orientation, is_cmyk }))
}

/// The pixels, their orientation, and the picture's full width and height.
type Decoded = (Pixels, Orientation, (u32, u32));

fn decode_pixels(sink: &mut Sink, bytes: &[u8], wanted_side: u32) -> ReadResult<Option<Decoded>> {
    let broken = ReadError::broken("JPEG picture");
    let mut decoder =
        Decompress::with_markers(&[Marker::APP(1)]).from_mem(bytes).map_err(&broken)?;
    let (width, height) = (decoder.width() as u32, decoder.height() as u32);
    if !sink.should_decode(width, height)? {
        return Ok(None);
    }
    let orientation = decoder
        .markers()
        .find_map(|marker| Orientation::from_exif_chunk(marker.data.strip_prefix(b"Exif\0\0")?))
        .unwrap_or(Orientation::NoTransforms);

    let is_enough = |eighths: &u8| width.min(height) * u32::from(*eighths) / 8 >= wanted_side;
    decoder.scale([1, 2, 4].into_iter().find(is_enough).unwrap_or(8));

    let is_cmyk = matches!(decoder.color_space(), ColorSpace::JCS_CMYK | ColorSpace::JCS_YCCK);
    let (space, channels) = if is_cmyk {
        (ColorSpace::JCS_CMYK, Channels::InvertedCmyk)
    } else {
        (ColorSpace::JCS_RGB, Channels::Rgb)
    };
    let mut rows = decoder.to_colorspace(space).map_err(&broken)?;
    let samples = rows.read_scanlines::<u8>().map_err(&broken)?;
    let pixels =
        Pixels { width: rows.width() as u32, height: rows.height() as u32, channels, samples };
    Ok(Some((pixels, orientation, (width, height))))
}
