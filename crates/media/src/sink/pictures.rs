//! Passing decoded pictures on to the server.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use cordon_memory::MIB;
use image::metadata::Orientation;

use super::{LevelKind, Position, ReadError, ReadResult, Sink};
use crate::pixels::{
    self, AnimationSampler, Channels, PictureFilter, Pixels, Prepared, Raster, Scaler, View,
};
use crate::protocol::Event;
use crate::{PictureInfo, PictureOptions, PictureShape, Reliability, Resize};

/// An icon no larger than this shows too little to judge, and only invites false alarms.
const ICON_SIDE: u64 = 32;
/// Nor can a rule, border or gradient strip thinner than this.
const STRIP_SIDE: u64 = 12;

/// A picture no larger than this is so blurred, once enlarged, that it can pass for skin.
const THUMBNAIL_SIDE: u32 = 64;

/// The pictures that have been sent.
#[derive(Default)]
pub(super) struct SentPictures {
    scaler: Scaler,
    filter: PictureFilter,
    animation: Animation,
    /// By the hash of its pixels: each picture's number, and the member that last showed it.
    seen: HashMap<u64, (u32, u32)>,
    /// The member of the last picture, by its number among the members.
    member: u32,
    /// The number of the picture that was last sent or met again.
    last: Option<u32>,
    judged: u32,
    copies: u32,
    pub skipped: u32,
}

/// What has been seen of the animation that is being read.
#[derive(Default)]
struct Animation {
    sampler: AnimationSampler,
    is_sampled: bool,
    /// The hashes of the pictures pasted into its frames, most of which stay from frame to frame.
    pasted: HashSet<u64>,
}

/// A whole picture, for a sink that [captures](Sink::capturing) them.
pub(crate) struct Captured {
    pub pixels: Pixels,
    pub orientation: Orientation,
    pub position: Position,
    /// How long it shows, if it is a frame.
    pub duration: Duration,
    pub is_last: bool,
}

pub(super) type Capture<'a> = &'a mut dyn FnMut(Captured) -> ReadResult;

impl<'a> Sink<'a> {
    /// Gives every picture to `capture`, at its full size, and sends none to the server.
    pub fn capturing(self, capture: Capture<'a>) -> Self {
        let shape = PictureShape { width: 1 << 24, height: 1 << 24, resize: Resize::Stretch };
        Self { pictures: Some(shape.into()), capture: Some(capture), ..self }
    }

    pub fn is_capturing(&self) -> bool {
        self.capture.is_some()
    }

    pub fn add_pixels(
        &mut self,
        pixels: Pixels,
        orientation: Orientation,
        position: Position,
    ) -> ReadResult {
        self.add_frame(Captured {
            pixels,
            orientation,
            position,
            duration: Duration::ZERO,
            is_last: true,
        })
    }

    pub fn add_frame(&mut self, frame: Captured) -> ReadResult {
        if let Some(capture) = &mut self.capture {
            return capture(frame);
        }
        if frame.position.frame == Some(1) {
            self.sent.animation = Animation::default();
        }
        // Viewers may keep showing the last frame.
        self.sent.animation.sampler.pass_time(if frame.is_last {
            Duration::MAX
        } else {
            frame.duration
        });
        self.add_picture(&frame.pixels.into_raster()?, frame.orientation, frame.position)
    }

    pub fn wants_pictures(&self) -> bool {
        self.pictures.is_some()
    }

    /// Runs `read` only if pictures are wanted, and reports a gap in it. It must add no part.
    pub fn decode(&mut self, read: impl FnOnce(&mut Self) -> ReadResult) -> ReadResult {
        if self.wants_pictures() { self.catch_gap(read) } else { Ok(()) }
    }

    /// Like [`Self::decode`], for one of a part's several pictures or streams, which `name` tells apart.
    pub fn decode_named(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut Self) -> ReadResult,
    ) -> ReadResult {
        if self.wants_pictures() {
            self.enter_level(name, LevelKind::Picture, read)
        } else {
            Ok(())
        }
    }

    pub fn shape(&self) -> ReadResult<PictureShape> {
        Ok(self.picture_options()?.shape)
    }

    pub fn picture_options(&self) -> ReadResult<PictureOptions> {
        self.pictures.ok_or_else(|| ReadError::undecodable("internal error (no picture is wanted)"))
    }

    pub fn check_pixels(&self, width: u64, height: u64) -> ReadResult {
        let limit = self.limits.max_pixels;
        if width.saturating_mul(height) > limit {
            let cause = format!("{width} × {height} pixels are more than {limit} (max_pixels)");
            return Err(ReadError::over_limit(cause));
        }
        Ok(())
    }

    /// Refuses pixels that could never fit, before any time goes into them.
    pub fn check_memory(&self, bytes: u64) -> ReadResult {
        if bytes > self.memory_ceiling_bytes {
            let (needed, most) = (bytes / MIB, self.memory_ceiling_bytes / MIB);
            return Err(ReadError::over_limit(format!(
                "its pixels take {needed} MiB, and one file may have {most} (memory_bytes)"
            )));
        }
        Ok(())
    }

    /// Whether to decode a picture of this stated size. A tiny one is counted as skipped.
    pub fn should_decode(&mut self, width: u32, height: u32) -> ReadResult<bool> {
        let (width, height) = (u64::from(width), u64::from(height));
        self.check_pixels(width, height)?;
        let is_tiny = (width.max(height) <= ICON_SIDE || width.min(height) < STRIP_SIDE)
            && !self.is_capturing();
        if is_tiny {
            self.skip_picture();
        }
        Ok(!is_tiny)
    }

    pub fn skip_picture(&mut self) {
        self.sent.skipped = self.sent.skipped.saturating_add(1);
    }

    /// Sends the picture, and then the crops of it that need a score of their own.
    pub fn add_picture(
        &mut self,
        raster: &Raster,
        orientation: Orientation,
        position: Position,
    ) -> ReadResult {
        if self.is_capturing() {
            return Err(ReadError::undecodable("its pixels cannot be had at their full size"));
        }
        let PictureOptions { shape, tiles, is_preview, .. } = self.picture_options()?;
        let (views, is_frame) = (pixels::views(raster), position.frame.is_some());
        let region = |view: View| Some(pixels::upright_region(raster, view, orientation));
        // A small picture in a wide border leaves the whole blank, so the first view that is not stands for it.
        let mut rest = views.iter().copied();
        loop {
            self.sent.last = None;
            let Some(view) = rest.next() else { return Ok(()) };
            let rgb = self.sent.scaler.fit(raster, view, orientation, &shape)?;
            let info = PictureInfo {
                reliability: reliability_of(view),
                shown: region(view),
                hashes: self.wants_hashes()?.then(|| pixels::pdq(raster)),
                ..PictureInfo::default()
            };
            match self.deliver(rgb, position, info, is_frame && !is_preview)? {
                true if !is_preview => break,
                false if self.sent.last.is_none() && !is_frame => {}
                _ => return Ok(()),
            }
        }

        let mut pasted = pixels::pasted_pictures(raster);
        let judged = &views[..views.len() - rest.len()];
        pasted.retain(|view| !judged.iter().any(|known| known.is_much_like(*view)));
        let rest = rest.filter(|view| !pasted.iter().any(|inset| inset.is_much_like(*view)));
        let tiles = if tiles && !is_frame { pixels::tiles(raster) } else { Vec::new() };
        let details = (rest.map(|view| (view, None, false)))
            .chain(pasted.iter().map(|view| (view.without_rim(), region(*view), false)))
            .chain(tiles.into_iter().map(|view| (view, None, true)));
        for (view, region, is_tile) in details {
            let mut rgb = self.sent.scaler.fit(raster, view, orientation, &shape)?;
            if let Some(prepared) = self.sent.filter.prepare(&mut rgb, shape.width, false)
                && (region.is_none()
                    || !is_frame
                    || self.sent.animation.pasted.insert(prepared.hash))
            {
                let reliability = reliability_of(view).max(prepared.reliability);
                let info =
                    PictureInfo { reliability, is_detail: true, is_tile, ..PictureInfo::default() };
                let mut info = self.locate(info, position);
                info.location.region = region;
                self.send_pixels(&rgb, info)?;
            }
        }
        Ok(())
    }

    /// Takes a frame that already has the shape asked for.
    pub fn add_video_frame(
        &mut self,
        rgb: Vec<u8>,
        position: Position,
        reliability: Reliability,
    ) -> ReadResult {
        let PictureShape { width, height, .. } = self.shape()?;
        let raster = Raster::new(width, height, Channels::Rgb, rgb)?;
        let hashes = self.wants_hashes()?.then(|| pixels::pdq(&raster));
        self.deliver(
            raster.rgb,
            position,
            PictureInfo { reliability, hashes, ..PictureInfo::default() },
            false,
        )
        .map(drop)
    }

    fn wants_hashes(&self) -> ReadResult<bool> {
        Ok(self.picture_options()?.hashes
            || (self.member_name().is_none() && self.sent.judged == 0))
    }

    /// Tells whether its pixels were sent.
    fn deliver(
        &mut self,
        mut rgb: Vec<u8>,
        position: Position,
        info: PictureInfo,
        may_sample: bool,
    ) -> ReadResult<bool> {
        let is_frame = position.frame.is_some() || position.second.is_some();
        let (width, member) = (self.shape()?.width, self.members);
        let sent = &mut self.sent;
        if std::mem::replace(&mut sent.member, member) != member {
            sent.filter.forget_frames();
        }
        let Some(Prepared { hash, reliability: own }) =
            sent.filter.prepare(&mut rgb, width, is_frame)
        else {
            self.skip_picture();
            return Ok(false);
        };
        if may_sample && !sent.animation.sampler.wants(&rgb) {
            // If it stays on the screen, it must come up again.
            sent.filter.forget_frames();
            if !std::mem::replace(&mut sent.animation.is_sampled, true) {
                self.note_sampling()?;
            }
            return Ok(false);
        }
        let new = sent.seen.len() as u32;
        let (number, shown_by) = sent.seen.entry(hash).or_insert((new, member));
        let (number, shown_by) = (*number, std::mem::replace(shown_by, member));
        sent.last = Some(number);
        if number == new {
            let info = PictureInfo { reliability: info.reliability.max(own), ..info };
            self.send_pixels(&rgb, self.locate(info, position))?;
        } else if is_frame && shown_by == member {
            self.skip_picture();
        } else {
            self.add_copy(number, position)?;
        }
        Ok(number == new)
    }

    /// The number under which the last picture can be [copied](Self::add_copy), if it was worth judging.
    pub fn take_last_picture(&mut self) -> Option<u32> {
        self.sent.last.take()
    }

    /// Says that a picture appears here too.
    pub fn add_copy(&mut self, number: u32, position: Position) -> ReadResult {
        self.skip_picture();
        // The server keeps each one's place, and none can change the verdict.
        if self.sent.copies == self.limits.max_members {
            return Ok(());
        }
        self.sent.copies += 1;
        self.send(&Event::Copy(self.locate(PictureInfo::default(), position), number))
    }

    fn send_pixels(&mut self, rgb: &[u8], info: PictureInfo) -> ReadResult {
        let limit = self.limits.max_pictures;
        if self.sent.judged == limit {
            return Err(ReadError::Exhausted(format!(
                "it has over {limit} pictures (max_pictures)"
            )));
        }
        self.sent.judged += 1;
        self.send(&Event::Picture(info))?;
        self.socket.write_all(rgb).map_err(|_| ReadError::Disconnected)
    }

    fn locate(&self, info: PictureInfo, position: Position) -> PictureInfo {
        PictureInfo { part: self.current_part(), location: self.location(position), ..info }
    }

    pub fn note_sampling(&mut self) -> ReadResult {
        self.send(&Event::Sampled)
    }
}

fn reliability_of(view: View) -> Reliability {
    let is_thumbnail = view.width.max(view.height) <= THUMBNAIL_SIDE;
    if is_thumbnail { Reliability::Unreliable } else { Reliability::Reliable }
}
