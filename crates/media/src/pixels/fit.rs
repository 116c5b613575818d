//! Scaling, turning and cropping a picture to the shape asked for.

use cordon_domain::Region;
use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use image::metadata::Orientation;
use image::{DynamicImage, RgbImage};

use super::{Raster, View};
use crate::read_error::{ReadError, ReadResult};
use crate::{PictureShape, Resize};

/// Keeps its working memory from one picture to the next.
#[derive(Default)]
pub(crate) struct Scaler(Resizer);

impl Scaler {
    pub fn fit(
        &mut self,
        raster: &Raster,
        view: View,
        turn: Orientation,
        shape: &PictureShape,
    ) -> ReadResult<Vec<u8>> {
        // Turning comes last, when there are few pixels left to move.
        let shape = if swaps_sides(turn) { shape.transposed() } else { *shape };
        let (left, width) = kept_span(view.width, shape.width, scaled_size(view, &shape).0);
        let (top, height) = kept_span(view.height, shape.height, scaled_size(view, &shape).1);
        let options = ResizeOptions::new()
            .resize_alg(ResizeAlg::Convolution(FilterType::Bilinear))
            .crop(left + f64::from(view.left), top + f64::from(view.top), width, height);

        let mut rgb = vec![0; shape.rgb_bytes()];
        let source = TypedImageRef::<U8x3>::from_buffer(raster.width, raster.height, &raster.rgb)
            .map_err(ReadError::broken("picture"))?;
        let mut target = TypedImage::<U8x3>::from_buffer(shape.width, shape.height, &mut rgb)
            .map_err(ReadError::broken("picture"))?;
        self.0
            .resize_typed(&source, &mut target, &options)
            .map_err(ReadError::broken("picture"))?;

        let fitted = RgbImage::from_raw(shape.width, shape.height, rgb);
        let mut fitted =
            DynamicImage::from(fitted.ok_or_else(|| ReadError::undecodable("no pixels"))?);
        fitted.apply_orientation(turn);
        Ok(fitted.into_bytes())
    }
}

/// Where a view lies in the picture as people see it: upright, and at its full size.
pub(crate) fn upright_region(raster: &Raster, mut view: View, turn: Orientation) -> Region {
    use Orientation::*;
    if matches!(turn, FlipHorizontal | Rotate180 | Rotate270 | Rotate270FlipH) {
        view.left = raster.width - view.left - view.width;
    }
    if matches!(turn, FlipVertical | Rotate180 | Rotate90 | Rotate270FlipH) {
        view.top = raster.height - view.top - view.height;
    }
    let View { left, top, width, height } =
        if swaps_sides(turn) { view.transposed() } else { view };
    let scale = f64::from(raster.full_size.0) / f64::from(raster.width);
    let [left, top, width, height] =
        [left, top, width, height].map(|length| (f64::from(length) * scale).round() as u32);
    Region { left, top, width, height }
}

fn swaps_sides(turn: Orientation) -> bool {
    use Orientation::*;
    matches!(turn, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH)
}

/// The size of the whole picture before cropping.
fn scaled_size(view: View, shape: &PictureShape) -> (f64, f64) {
    match shape.resize {
        Resize::Stretch => (shape.width.into(), shape.height.into()),
        Resize::StretchThenCentreCrop { width, height } => (width.into(), height.into()),
        Resize::ShortSideThenCentreCrop { short_side } => {
            let scale = f64::from(short_side) / f64::from(view.width.min(view.height));
            let scaled = |side: u32| (f64::from(side) * scale + 1e-6).floor();
            (scaled(view.width), scaled(view.height))
        }
    }
}

/// The start and length, in source pixels, of the middle `kept` out of `scaled` pixels.
fn kept_span(source: u32, kept: u32, scaled: f64) -> (f64, f64) {
    let (source, kept) = (f64::from(source), f64::from(kept).min(scaled));
    let start = ((scaled - kept) / 2.0).floor() * source / scaled;
    (start, (kept * source / scaled).min(source - start))
}
