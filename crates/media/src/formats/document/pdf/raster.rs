//! Decoding one picture of a PDF.

use cordon_domain::GapReason;
use hayro_interpret::kurbo::Affine;
use hayro_interpret::{Image, ImageData, LumaData};
use hayro_syntax::Filter;
use hayro_syntax::object::{Array, Name, Stream};
use image::metadata::Orientation;

use crate::bytes::Fields;
use crate::formats::picture::jpeg;
use crate::pixels::{Channels, Raster};
use crate::sink::{ReadError, ReadResult, Sink, catch_panic};

/// A one-colour stencil smaller than this is a letter of a bitmap font, or a symbol.
const GLYPH_SIDE: u32 = 200;

/// `None` for a tiny picture.
pub(super) fn decode(sink: &mut Sink, image: &Image<'_, '_>) -> ReadResult<Option<Raster>> {
    let (width, height) = (image.width(), image.height());
    let mut raster = None;
    let stream = match image {
        Image::Stencil(_) if width.max(height) < GLYPH_SIDE => {
            sink.skip_picture();
            return Ok(None);
        }
        Image::Stencil(stencil) => {
            sink.check_pixels(width.into(), height.into())?;
            stencil.with_stencil(|ink, _| raster = Some(in_black(ink)), None);
            stencil.stream()
        }
        Image::Raster(picture) => {
            let stream = picture.stream();
            if is_plain_jpeg(stream) {
                match catch_panic(|| jpeg::decode(sink, &stream.raw_data())) {
                    Ok(None) => return Ok(None),
                    // PDF has its own rules for CMYK, and its decoder may forgive other damage.
                    Ok(Some(jpeg)) if !jpeg.is_cmyk => return Ok(Some(jpeg.raster)),
                    Err(fault @ ReadError::Gap(GapReason::LimitExceeded, _)) => return Err(fault),
                    _ => {}
                }
            }
            // Such data has a size of its own, and a mask may be sharper than its picture.
            let may_be_larger = has_mask(stream)
                || stream
                    .filters()
                    .iter()
                    .any(|filter| matches!(filter, Filter::DctDecode | Filter::JpxDecode));
            sink.check_pixels(width.into(), height.into())?;
            if !may_be_larger && !sink.should_decode(width, height)? {
                return Ok(None);
            }
            picture.with_rgba(|colour, alpha| raster = Some(with_alpha(colour, alpha)), None);
            stream
        }
    };
    let raster = raster.ok_or_else(|| undecodable(stream))??;
    Ok(sink.should_decode(raster.width, raster.height)?.then_some(raster))
}

pub(super) fn undecodable(picture: &Stream<'_>) -> ReadError {
    match picture.dict().obj_id() {
        Some(id) => ReadError::undecodable(format!(
            "the picture in object {} cannot be decoded",
            id.obj_number
        )),
        None => ReadError::undecodable("an inline picture cannot be decoded"),
    }
}

/// Whether the JPEG data alone says how it looks, which allows the fast, scaled decoder.
fn is_plain_jpeg(stream: &Stream<'_>) -> bool {
    let dict = stream.dict();
    let space = dict
        .get::<Name>("ColorSpace")
        .or_else(|| dict.get::<Array>("ColorSpace")?.iter::<Name>().next());
    stream.filters().as_slice() == [Filter::DctDecode]
        && space.is_some_and(|name| matches!(&*name, b"DeviceRGB" | b"DeviceGray" | b"ICCBased"))
        && !has_mask(stream)
        && !["Decode", "D", "DecodeParms", "DP"].iter().any(|key| dict.contains_key(key))
}

fn has_mask(stream: &Stream<'_>) -> bool {
    stream.dict().contains_key("SMask") || stream.dict().contains_key("Mask")
}

fn in_black(ink: LumaData) -> ReadResult<Raster> {
    Raster::new(ink.width, ink.height, Channels::Grey, ink.data.iter().map(|ink| !ink).collect())
}

fn with_alpha(colour: ImageData, alpha: Option<LumaData>) -> ReadResult<Raster> {
    let colour = match colour {
        ImageData::Rgb(pixels) => {
            Raster::new(pixels.width, pixels.height, Channels::Rgb, pixels.data)?
        }
        ImageData::Luma(pixels) => {
            Raster::new(pixels.width, pixels.height, Channels::Grey, pixels.data)?
        }
    };
    let Some(alpha) = alpha.filter(|alpha| alpha.width > 0 && alpha.height > 0) else {
        return Ok(colour);
    };
    // The two may differ in size. The finer one carries the detail.
    let area = |width, height| u64::from(width) * u64::from(height);
    let is_mask_finer = area(alpha.width, alpha.height) > area(colour.width, colour.height);
    let (width, height) =
        if is_mask_finer { (alpha.width, alpha.height) } else { (colour.width, colour.height) };
    let nearest = |x: u32, y: u32, own_width: u32, own_height: u32| {
        let (column, row) =
            (area(x, own_width) / u64::from(width), area(y, own_height) / u64::from(height));
        (row * u64::from(own_width) + column) as usize
    };
    let mut rgba = Vec::with_capacity(area(width, height) as usize * 4);
    for (x, y) in (0..height).flat_map(|y| (0..width).map(move |x| (x, y))) {
        let rgb = colour.rgb.array(3 * nearest(x, y, colour.width, colour.height));
        let [red, green, blue] = rgb.unwrap_or_default();
        let opacity = alpha.data.byte(nearest(x, y, alpha.width, alpha.height));
        rgba.extend([red, green, blue, opacity.unwrap_or(u8::MAX)]);
    }
    Raster::new(width, height, Channels::Rgba, rgba)
}

/// The quarter turn and mirroring nearest to how the picture lies on the page.
pub(super) fn orientation(transform: Affine) -> Orientation {
    let [x_by_column, y_by_column, x_by_row, y_by_row, ..] = transform.as_coeffs();
    if (x_by_column * y_by_row).abs() >= (y_by_column * x_by_row).abs() {
        match (x_by_column >= 0.0, y_by_row >= 0.0) {
            (true, true) => Orientation::NoTransforms,
            (false, true) => Orientation::FlipHorizontal,
            (true, false) => Orientation::FlipVertical,
            (false, false) => Orientation::Rotate180,
        }
    } else {
        match (x_by_row >= 0.0, y_by_column >= 0.0) {
            (false, true) => Orientation::Rotate90,
            (true, false) => Orientation::Rotate270,
            (true, true) => Orientation::Rotate90FlipH,
            (false, false) => Orientation::Rotate270FlipH,
        }
    }
}
