//! One of a file's pictures, for a person to look at.

use std::io::Cursor;
use std::ops::ControlFlow;

use cordon_domain::Location;
use image::imageops::{self, FilterType};
use image::{ImageFormat, RgbImage};

use super::{Caller, Decoders};
use crate::{
    DecodeError, Ordinals, Picture, PictureOptions, PictureShape, Resize, Source, WalkOptions,
};

const SIDE: u32 = 768;

impl Decoders {
    /// The picture at this location, as a PNG. Only its pixels leave the sandbox, so nothing of the
    /// file itself can reach a browser.
    pub fn preview(
        &self,
        source: Source<'_>,
        wanted: &Location,
        caller: Caller<'_>,
    ) -> Result<Option<Vec<u8>>, DecodeError> {
        // At this size, a frame that only just differed from the last may count as a repeat of it.
        let (mut ordinals, mut earlier_frame) = (Ordinals::default(), None);
        let mut found = self.find(source, caller, |picture| {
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
            found = self.find(source, caller, |picture| {
                (picture.copy_of.is_none() && numbers.next() == Some(number)).then_some(picture)
            })?;
        }
        Ok(found.and_then(as_png))
    }

    fn find(
        &self,
        source: Source<'_>,
        caller: Caller<'_>,
        mut choose: impl FnMut(Picture) -> Option<Picture>,
    ) -> Result<Option<Picture>, DecodeError> {
        let shape = PictureShape { width: SIDE, height: SIDE, resize: Resize::Stretch };
        let pictures = Some(PictureOptions { is_preview: true, ..shape.into() });
        let mut found = None;
        self.walk(source, WalkOptions { pictures, keeps_parts: false }, caller, &mut |picture| {
            found = choose(picture);
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(found)
    }
}

fn as_png(Picture { rgb, info, .. }: Picture) -> Option<Vec<u8>> {
    let aspect = info.aspect.unwrap_or(1.0);
    let side = |ratio: f32| ((SIDE as f32 * ratio) as u32).clamp(SIDE / 16, SIDE);
    let square = RgbImage::from_raw(SIDE, SIDE, rgb)?;
    let picture = imageops::resize(&square, side(aspect), side(1.0 / aspect), FilterType::Triangle);
    let mut png = Cursor::new(Vec::new());
    picture.write_to(&mut png, ImageFormat::Png).ok().map(|()| png.into_inner())
}
