//! JPEG XL, still or animated.

use std::time::Duration;

use image::metadata::Orientation;
use jxl_oxide::{EnumColourEncoding, JxlImage, PixelFormat, Render, RenderingIntent};

use super::check_animation;
use crate::pixels::{Channels, Pixels};
use crate::sink::{Captured, Position, ReadError, ReadResult, Sink, catch_panic};

pub(crate) fn read(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let broken = ReadError::broken("JPEG XL picture");
    let opened = catch_panic(|| JxlImage::builder().read(bytes).map_err(&broken));
    // The bare form's mark has two bytes, so one file of random data in 65,536 begins with it.
    // It counts as a picture only if it also has the header of a frame.
    let is_bare = bytes.starts_with(b"\xff");
    if is_bare && !opened.as_ref().is_ok_and(|image| image.frame(0).is_some()) {
        return Ok(());
    }
    let mut image = opened?;
    let (width, height) = (image.width(), image.height());
    if !sink.should_decode(width, height)? {
        return Ok(());
    }
    // Otherwise the samples are those of the original, and need no conversion.
    if image.image_header().metadata.xyb_encoded {
        image.request_color_encoding(EnumColourEncoding::srgb(RenderingIntent::Relative));
    }
    let format = image.pixel_format();
    let rate = image.image_header().metadata.animation.as_ref();
    let tick = rate
        .and_then(|rate| {
            Duration::from_secs(rate.tps_denominator.into()).checked_div(rate.tps_numerator)
        })
        .unwrap_or_default();
    let frames = image.num_loaded_keyframes();
    for (number, index) in (1..).zip(0..frames) {
        check_animation(sink, width, height, number)?;
        let frame = image.render_frame(index).map_err(&broken)?;
        let position = if frames > 1 { Position::frame(number) } else { Position::default() };
        let (pixels, orientation) = (to_pixels(&frame, format)?, Orientation::NoTransforms);
        sink.add_frame(Captured {
            pixels,
            orientation,
            position,
            duration: tick.saturating_mul(frame.duration()),
            is_last: index + 1 == frames,
        })?;
    }
    if image.is_loading_done() {
        return Ok(());
    }
    if let Ok(partial) = image.render_loading_frame() {
        sink.add_pixels(
            to_pixels(&partial, format)?,
            Orientation::NoTransforms,
            Position::default(),
        )?;
    }
    Err(ReadError::undecodable("the JPEG XL picture is cut short"))
}

/// The stream is upright already.
fn to_pixels(frame: &Render, format: PixelFormat) -> ReadResult<Pixels> {
    let mut stream = if format.has_black() { frame.stream_no_alpha() } else { frame.stream() };
    let channels = match stream.channels() {
        1 => Channels::Grey,
        2 => Channels::GreyAlpha,
        3 => Channels::Rgb,
        4 if format.has_black() => Channels::InvertedCmyk,
        4 => Channels::Rgba,
        other => return Err(ReadError::undecodable(format!("JPEG XL with {other} channels"))),
    };
    let (width, height) = (stream.width(), stream.height());
    let mut samples = vec![0_u8; width as usize * height as usize * channels.count()];
    stream.write_to_buffer(&mut samples);
    Ok(Pixels { width, height, channels, samples })
}
