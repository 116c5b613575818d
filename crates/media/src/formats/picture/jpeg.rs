//! JPEG, decoded at the smallest scale that still has the detail needed.

use image::metadata::Orientation;
use mozjpeg::{ColorSpace, Decompress, Marker};

use crate::formats::video;
use crate::pixels::{Channels, Raster};
use crate::walk::{Blob, Fault, Outcome, Spot, Walker, catching};

pub(in crate::formats) fn read(walker: &mut Walker, content: Blob<'_>) -> Outcome {
    match catching(|| decode(walker, content.bytes)) {
        Ok(Some(jpeg)) => walker.picture(&jpeg.raster, jpeg.orientation, Spot::default()),
        Ok(None) => Ok(()),
        // libjpeg refuses 12-bit and lossless files with these words.
        Err(Fault::Gap(_, cause)) if cause.contains("Unsupported JPEG") => {
            let file = content.to_file(walker.scratch_dir)?;
            video::read_still(walker, file, "jpeg_pipe", Spot::default())
        }
        Err(fault) => Err(fault),
    }
}

pub(in crate::formats) struct Jpeg {
    pub raster: Raster,
    pub orientation: Orientation,
    pub is_cmyk: bool,
}

/// `None` for a tiny picture. A file that is cut short gives what a viewer shows of it.
pub(in crate::formats) fn decode(walker: &mut Walker, bytes: &[u8]) -> Outcome<Option<Jpeg>> {
    let broken = Fault::broken("JPEG picture");
    let mut decoder =
        Decompress::with_markers(&[Marker::APP(1)]).from_mem(bytes).map_err(&broken)?;
    let (width, height) = (decoder.width() as u32, decoder.height() as u32);
    if !walker.admits(width, height)? {
        return Ok(None);
    }
    let orientation = decoder
        .markers()
        .find_map(|marker| Orientation::from_exif_chunk(marker.data.strip_prefix(b"Exif\0\0")?))
        .unwrap_or(Orientation::NoTransforms);

    // Half as many pixels again as needed leave the last step, and so the look, to the resizer.
    let (least_width, least_height) = walker.shape()?.least_source_size();
    let wanted_side = least_width.max(least_height) * 3 / 2;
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
    let raster = Raster::new(rows.width() as u32, rows.height() as u32, channels, samples)?;
    Ok(Some(Jpeg { raster, orientation, is_cmyk }))
}
