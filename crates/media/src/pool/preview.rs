//! One of a file's pictures, for a person to look at.

use std::io::Cursor;
use std::ops::ControlFlow;

use cordon_domain::{Location, Region};
use image::imageops::{self, FilterType};
use image::{ImageFormat, Rgb, RgbImage};

use super::{Caller, Decoders};
use crate::{
    DecodeError, Ordinals, Picture, PictureOptions, PictureShape, Resize, Source, WalkOptions,
};

const SIDE: u32 = 768;
/// A pasted picture is a small part of the whole.
const SIDE_WITH_REGION: u32 = 1536;
const OUTLINE: Rgb<u8> = Rgb([0, 255, 64]);
const OUTLINE_WIDTH: u32 = 6;

impl Decoders {
    /// The picture at this location, as a PNG, with a line round its region. Only its pixels leave
    /// the sandbox, so nothing of the file itself can reach a browser.
    pub fn preview(
        &self,
        source: Source<'_>,
        wanted: &Location,
        caller: Caller<'_>,
    ) -> Result<Option<Vec<u8>>, DecodeError> {
        let (region, wanted) = (wanted.region, &Location { region: None, ..wanted.clone() });
        let side = if region.is_some() { SIDE_WITH_REGION } else { SIDE };
        // At this size, a frame that only just differed from the last may count as a repeat of it.
        let (mut ordinals, mut earlier_frame) = (Ordinals::default(), None);
        let mut found = self.find(source, side, caller, |picture| {
            let here = ordinals.number(&picture.info.location);
            if here.member != wanted.member || here.page != wanted.page {
                return None;
            }
            let (time, wanted_time) = ((here.frame, here.second), (wanted.frame, wanted.second));
            if time < wanted_time {
                earlier_frame = Some(picture);
                return None;
            }
            if time == wanted_time {
                (here == *wanted).then_some(picture)
            } else {
                earlier_frame.take()
            }
        })?;
        found = found.or(earlier_frame);
        if let Some(number) = found.as_ref().and_then(|picture| picture.copy_of) {
            let mut numbers = 0..;
            found = self.find(source, side, caller, |picture| {
                (picture.copy_of.is_none() && numbers.next() == Some(number)).then_some(picture)
            })?;
        }
        Ok(found.and_then(|picture| as_png(picture, side, region)))
    }

    fn find(
        &self,
        source: Source<'_>,
        side: u32,
        caller: Caller<'_>,
        mut choose: impl FnMut(Picture) -> Option<Picture>,
    ) -> Result<Option<Picture>, DecodeError> {
        let shape = PictureShape { width: side, height: side, resize: Resize::Stretch };
        let pictures = Some(PictureOptions { is_preview: true, ..shape.into() });
        let mut found = None;
        self.walk(source, WalkOptions { pictures, keeps_parts: false }, caller, &mut |picture| {
            found = choose(picture);
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(found)
    }
}

fn as_png(
    Picture { rgb, info, .. }: Picture,
    side: u32,
    region: Option<Region>,
) -> Option<Vec<u8>> {
    let aspect = info.shown.map_or(1.0, |shown| shown.width as f32 / shown.height as f32);
    let scaled = |ratio: f32| ((side as f32 * ratio) as u32).clamp(side / 16, side);
    let square = RgbImage::from_raw(side, side, rgb)?;
    let mut picture =
        imageops::resize(&square, scaled(aspect), scaled(1.0 / aspect), FilterType::Triangle);
    if let Some((region, shown)) = region.zip(info.shown) {
        outline(&mut picture, region, shown);
    }
    let mut png = Cursor::new(Vec::new());
    picture.write_to(&mut png, ImageFormat::Png).ok().map(|()| png.into_inner())
}

/// `picture` shows the part `shown` of the original, in which `region` lies.
fn outline(picture: &mut RgbImage, region: Region, shown: Region) {
    let (width, height) = picture.dimensions();
    let x =
        |x: u32| (x.saturating_sub(shown.left) as f32 * width as f32 / shown.width as f32) as u32;
    let y =
        |y: u32| (y.saturating_sub(shown.top) as f32 * height as f32 / shown.height as f32) as u32;
    let columns = x(region.left)..x(region.left.saturating_add(region.width)).min(width);
    let rows = y(region.top)..y(region.top.saturating_add(region.height)).min(height);
    for y in rows.clone() {
        for x in columns.clone() {
            let across = (x - columns.start).min(columns.end - 1 - x);
            if across.min(y - rows.start).min(rows.end - 1 - y) < OUTLINE_WIDTH {
                picture.put_pixel(x, y, OUTLINE);
            }
        }
    }
}
