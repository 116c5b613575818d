//! PNG, animated PNG, and the variant in Apple's apps.

use std::borrow::Cow;
use std::io::Cursor;
use std::iter;
use std::time::Duration;

use image::codecs::png::PngDecoder;
use image::metadata::Orientation;
use image::{DynamicImage, GrayAlphaImage, Limits, RgbaImage, imageops};
use png::{BlendOp, DisposeOp, Transformations};

use super::{check_animation, web};
use crate::bytes::{Fields, crc32};
use crate::sink::{Captured, Position, ReadError, ReadResult, Sink};

pub(crate) const END: &[u8] = b"\0\0\0\0IEND\xae\x42\x60\x82";

pub(crate) fn read(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let is_apples = bytes.has(12, b"CgBI");
    let bytes = &if is_apples { standard_form(bytes).into() } else { with_end(bytes) };
    if let (true, Some(width), Some(height)) =
        (bytes.has(12, b"IHDR"), bytes.be32(16), bytes.be32(20))
        && !sink.should_decode(width as u32, height as u32)?
    {
        return Ok(());
    }
    let mut decoder = open(bytes)?;
    if is_apples {
        let mut picture = DynamicImage::from_decoder(decoder)
            .map_err(ReadError::broken("PNG picture"))?
            .into_rgba8();
        picture.pixels_mut().for_each(|pixel| pixel.0.swap(0, 2));
        return sink.add_pixels(
            DynamicImage::from(picture).into(),
            Orientation::NoTransforms,
            Position::default(),
        );
    }
    if decoder.is_apng().map_err(ReadError::broken("PNG picture"))? {
        let orientation = web::orientation_of(&mut decoder);
        sink.catch_gap(|sink| read_frames(sink, bytes, orientation))?;
    }
    // Viewers that cannot animate show a picture that need not be one of the frames.
    web::still(sink, decoder, "PNG picture")
}

/// For a helper's output, which is upright but may still carry the original's EXIF orientation.
pub(super) fn read_upright(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    web::turned_still(sink, open(bytes)?, Orientation::NoTransforms, "converted picture")
}

fn open(bytes: &[u8]) -> ReadResult<PngDecoder<Cursor<&[u8]>>> {
    PngDecoder::with_limits(Cursor::new(bytes), Limits::no_limits())
        .map_err(ReadError::broken("PNG picture"))
}

/// Each whole chunk, with its length and checksum.
pub(crate) fn chunks(png: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = png.after(8);
    iter::from_fn(move || rest.split_off(..12 + rest.be32(0)?))
}

/// Some encoders leave the closing chunk out, and no viewer minds.
fn with_end(png: &[u8]) -> Cow<'_, [u8]> {
    let whole = 8 + chunks(png).map(<[u8]>::len).sum::<usize>();
    if png.after(whole).len() >= END.len() || chunks(png).any(|chunk| chunk.has(4, b"IEND")) {
        return png.into();
    }
    [png.up_to(whole), END].concat().into()
}

/// Apple's pixels lack zlib's header and checksum, which the decoder does not verify.
fn standard_form(png: &[u8]) -> Vec<u8> {
    let mut pixels = b"IDAT\x78\x9c".to_vec();
    let mut standard = png.up_to(8).to_vec();
    for chunk in chunks(png) {
        match chunk.span(4, 4) {
            Some(b"IDAT") => pixels.extend(chunk.up_to(chunk.len() - 4).after(8)),
            Some(b"IHDR" | b"PLTE" | b"tRNS") => standard.extend(chunk),
            _ => {}
        }
    }
    pixels.extend([0; 4]);
    let [length, checksum] =
        [pixels.len() - 4, crc32(&pixels)].map(|number| (number as u32).to_be_bytes());
    [&standard[..], &length, &pixels, &checksum, END].concat()
}

/// Composes the frames as a browser does. The `image` crate does so for 8-bit samples only.
fn read_frames(sink: &mut Sink, bytes: &[u8], orientation: Orientation) -> ReadResult {
    let broken = ReadError::broken("PNG animation");
    let mut decoder =
        png::Decoder::new_with_limits(Cursor::new(bytes), png::Limits { bytes: usize::MAX });
    decoder.set_transformations(Transformations::ALPHA | Transformations::STRIP_16);
    let mut reader = decoder.read_info().map_err(&broken)?;
    let (width, height) = reader.info().size();
    sink.check_memory(12 * u64::from(width) * u64::from(height))?;
    let mut canvas = RgbaImage::new(width, height);
    let mut samples: Vec<u8> = vec![0; reader.output_buffer_size().unwrap_or(0)];
    if reader.info().frame_control.is_none() {
        reader.next_frame(&mut samples).map_err(&broken)?;
    }
    let frames = reader.info().animation_control.map_or(0, |control| control.num_frames);
    for number in 1..=frames {
        check_animation(sink, width, height, number)?;
        let output = reader.next_frame(&mut samples).map_err(&broken)?;
        let control = reader.info().frame_control.unwrap_or_default();
        let own = samples.up_to(output.buffer_size()).to_vec();
        let frame = match output.color_type.samples() {
            2 => GrayAlphaImage::from_raw(output.width, output.height, own)
                .map(|pixels| DynamicImage::from(pixels).into_rgba8()),
            _ => RgbaImage::from_raw(output.width, output.height, own),
        };
        let frame = frame.ok_or(ReadError::undecodable("a frame has too few pixels"))?;
        let (x, y) = (control.x_offset, control.y_offset);
        let after = match control.dispose_op {
            DisposeOp::None => None,
            DisposeOp::Background => Some(RgbaImage::new(frame.width(), frame.height())),
            DisposeOp::Previous => {
                Some(imageops::crop_imm(&canvas, x, y, frame.width(), frame.height()).to_image())
            }
        };
        match control.blend_op {
            BlendOp::Source => imageops::replace(&mut canvas, &frame, x.into(), y.into()),
            BlendOp::Over => imageops::overlay(&mut canvas, &frame, x.into(), y.into()),
        }
        let per_second = if control.delay_den == 0 { 100 } else { control.delay_den.into() };
        let duration = Duration::from_secs(control.delay_num.into()) / per_second;
        let (pixels, position) =
            (DynamicImage::from(canvas.clone()).into(), Position::frame(number));
        sink.add_frame(Captured {
            pixels,
            orientation,
            position,
            duration,
            is_last: number == frames,
        })?;
        if let Some(after) = after {
            imageops::replace(&mut canvas, &after, x.into(), y.into());
        }
    }
    Ok(())
}
