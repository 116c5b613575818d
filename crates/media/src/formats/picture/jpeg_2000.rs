//! JPEG 2000, decoded at the smallest resolution that still has the detail needed.

use hayro_jpeg2000::{ColorSpace, DecodeSettings, DecoderContext, Image};
use image::metadata::Orientation;

use super::rare;
use crate::pixels::{Channels, Raster};
use crate::walk::{Blob, Fault, Outcome, Spot, Walker, catching};

pub(in crate::formats) fn read(walker: &mut Walker, content: Blob<'_>) -> Outcome {
    match catching(|| decode(walker, content.bytes)) {
        Err(fault) if fault.is_undecodable() => rare::read_with_ffmpeg(walker, content, "j2k_pipe"),
        outcome => outcome,
    }
}

fn decode(walker: &mut Walker, bytes: &[u8]) -> Outcome {
    let broken = Fault::broken("JPEG 2000 picture");
    let full = Image::new(bytes, &DecodeSettings::default()).map_err(&broken)?;
    if !walker.admits(full.width(), full.height())? {
        return Ok(());
    }
    // Enough for a picture that takes a quarter of the width, inside a border.
    let side: u32 = 4 * walker.shape()?.least_source_size().0;
    let settings =
        DecodeSettings { target_resolution: Some((side, side)), ..DecodeSettings::default() };
    let image = Image::new(bytes, &settings).map_err(&broken)?;
    let mut context = DecoderContext::default();
    let decoded = image.decode(&mut context).map_err(&broken)?;
    let channels: Channels = match (decoded.components().len(), image.color_space()) {
        (1, _) => Channels::Grey,
        (2, _) => Channels::GreyAlpha,
        (3, _) => Channels::Rgb,
        (4, ColorSpace::CMYK) => Channels::Cmyk,
        (4, _) => Channels::Rgba,
        (count, _) => return Err(Fault::unsupported(&format!("JPEG 2000 with {count} channels"))),
    };
    let raster = Raster::new(image.width(), image.height(), channels, decoded.data_u8())?;
    walker.picture(&raster, Orientation::NoTransforms, Spot::default())
}
