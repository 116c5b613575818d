//! JPEG 2000, decoded at the smallest resolution that still has the detail needed.

use hayro_jpeg2000::{ColorSpace, DecodeSettings, DecoderContext, Image};
use image::metadata::Orientation;

use super::{heif, rare};
use crate::pixels::{Channels, Pixels};
use crate::sink::{Blob, Position, ReadError, ReadResult, Sink, catch_panic};

pub(crate) fn read(sink: &mut Sink, content: Blob<'_>) -> ReadResult {
    // A JPX file can hold several pictures, each in a box of its own.
    let pictures = heif::boxes(content.bytes).filter(|(kind, _)| kind == b"jp2c");
    for (number, (_, codestream)) in (1..).zip(pictures).skip(1) {
        sink.decode_named(&format!("picture {number}"), |sink| {
            read_first(sink, codestream.into())
        })?;
    }
    read_first(sink, content)
}

fn read_first(sink: &mut Sink, content: Blob<'_>) -> ReadResult {
    match catch_panic(|| decode(sink, content.bytes)) {
        Err(error) if error.is_undecodable() => rare::read_with_ffmpeg(sink, content, "j2k_pipe"),
        outcome => outcome,
    }
}

fn decode(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let broken = ReadError::broken("JPEG 2000 picture");
    let full = Image::new(bytes, &DecodeSettings::default()).map_err(&broken)?;
    if !sink.should_decode(full.width(), full.height())? {
        return Ok(());
    }
    // Enough for a picture that takes a quarter of the width, inside a border.
    let side = 4 * sink.shape()?.least_source_size().0;
    let settings =
        DecodeSettings { target_resolution: Some((side, side)), ..DecodeSettings::default() };
    let image = Image::new(bytes, &settings).map_err(&broken)?;
    let mut context = DecoderContext::default();
    let decoded = image.decode(&mut context).map_err(&broken)?;
    let channels = match (decoded.components().len(), image.color_space()) {
        (1, _) => Channels::Grey,
        (2, _) => Channels::GreyAlpha,
        (3, _) => Channels::Rgb,
        (4, ColorSpace::CMYK) => Channels::Cmyk,
        (4, _) => Channels::Rgba,
        (count, _) => {
            return Err(ReadError::unsupported(&format!("JPEG 2000 with {count} channels")));
        }
    };
    let pixels = Pixels {
        width: image.width(),
        height: image.height(),
        channels,
        samples: decoded.data_u8(),
    };
    sink.add_pixels(pixels, Orientation::NoTransforms, Position::default())
}
