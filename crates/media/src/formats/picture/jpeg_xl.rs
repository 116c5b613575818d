//! JPEG XL, still or animated.

use image::metadata::Orientation;
use jxl_oxide::{EnumColourEncoding, JxlImage, PixelFormat, Render, RenderingIntent};

use super::check_animation;
use crate::pixels::{Channels, Raster};
use crate::sink::{Position, ReadError, ReadResult, Sink, catch_panic};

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
    let frames = image.num_loaded_keyframes();
    for (number, index) in (1..).zip(0..frames) {
        check_animation(sink, width, height, number)?;
        let raster = to_raster(&image.render_frame(index).map_err(&broken)?, format)?;
        let position = if frames > 1 { Position::frame(number) } else { Position::default() };
        sink.add_picture(&raster, Orientation::NoTransforms, position)?;
    }
    if image.is_loading_done() {
        return Ok(());
    }
    if let Ok(partial) = image.render_loading_frame() {
        sink.add_picture(
            &to_raster(&partial, format)?,
            Orientation::NoTransforms,
            Position::default(),
        )?;
    }
    Err(ReadError::undecodable("the JPEG XL picture is cut short"))
}

/// The stream is upright already.
fn to_raster(frame: &Render, format: PixelFormat) -> ReadResult<Raster> {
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
    Raster::new(width, height, channels, samples)
}
