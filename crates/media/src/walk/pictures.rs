//! Passing decoded pictures on to the server.

use std::collections::HashMap;

use cordon_memory::MIB;
use image::metadata::Orientation;

use super::{Fault, Outcome, Spot, Walker};
use crate::pixels::{self, Channels, Fitter, Raster, Sieve, Sifted};
use crate::protocol::{Event, Goal};
use crate::{Doubt, PictureShape, Search, Sighting};

/// An icon no larger than this shows too little to judge, and only invites false alarms.
const ICON_SIDE: u64 = 32;
/// Nor can a rule, border or gradient strip thinner than this.
const STRIP_SIDE: u64 = 12;

/// A picture no larger than this is so blurred, once enlarged, that it can pass for skin.
const THUMBNAIL_SIDE: u32 = 64;

/// The pictures that have been sent.
#[derive(Default)]
pub(super) struct Delivery {
    fitter: Fitter,
    sieve: Sieve,
    /// By the hash of its pixels: each picture's number, and the member that last showed it.
    seen: HashMap<u64, (u32, u32)>,
    /// The member of the last picture, as counted by the walker.
    member: u32,
    /// The number of the picture that was last sent or met again.
    last: Option<u32>,
    judged: u32,
    copies: u32,
}

impl Walker<'_> {
    pub fn shape(&self) -> Outcome<PictureShape> {
        Ok(self.search()?.shape)
    }

    pub fn search(&self) -> Outcome<Search> {
        match self.goal {
            Goal::Pictures(search) => Ok(search),
            Goal::Parts(_) => Err(Fault::undecodable("internal error (no picture is wanted)")),
        }
    }

    pub fn check_pixels(&self, width: u64, height: u64) -> Outcome {
        let limit = self.budget.max_pixels;
        if width.saturating_mul(height) > limit {
            let cause = format!("{width} × {height} pixels are more than {limit} (max_pixels)");
            return Err(Fault::over_limit(cause));
        }
        Ok(())
    }

    /// Refuses pixels that could never fit, before any time goes into them.
    pub fn check_memory(&self, bytes: u64) -> Outcome {
        if bytes > self.memory_ceiling_bytes {
            let (needed, most) = (bytes / MIB, self.memory_ceiling_bytes / MIB);
            return Err(Fault::over_limit(format!(
                "its pixels take {needed} MiB, and one file may have {most} (memory_bytes)"
            )));
        }
        Ok(())
    }

    /// Whether to decode a picture of this stated size. A tiny one is counted as skipped.
    pub fn admits(&mut self, width: u32, height: u32) -> Outcome<bool> {
        let (width, height) = (u64::from(width), u64::from(height));
        self.check_pixels(width, height)?;
        let is_tiny = width.max(height) <= ICON_SIDE || width.min(height) < STRIP_SIDE;
        if is_tiny {
            self.skip();
        }
        Ok(!is_tiny)
    }

    pub fn skip(&mut self) {
        self.totals.skipped = self.totals.skipped.saturating_add(1);
    }

    /// Sends the picture, and then any closer looks that it needs.
    pub fn picture(&mut self, raster: &Raster, orientation: Orientation, spot: Spot) -> Outcome {
        let Search { shape, tiles, is_preview, .. } = self.search()?;
        let mut is_sent: bool = false;
        self.delivery.last = None;
        let tiles = if tiles && spot.frame.is_none() { pixels::tiles(raster) } else { Vec::new() };
        let views = pixels::views(raster).into_iter().map(|view| (view, false));
        for (view, is_tile) in views.chain(tiles.into_iter().map(|view| (view, true))) {
            if (is_sent && is_preview) || (!is_sent && is_tile) {
                break;
            }
            let mut rgb = self.delivery.fitter.fit(raster, view, orientation, &shape)?;
            let is_thumbnail: bool = view.width.max(view.height) <= THUMBNAIL_SIDE;
            let doubt = if is_thumbnail { Doubt::Always } else { Doubt::None };
            if !is_sent {
                let aspect: f32 = view.width as f32 / view.height as f32;
                let aspect = if pixels::swaps_sides(orientation) { 1.0 / aspect } else { aspect };
                let hashes = self.wants_hashes()?.then(|| pixels::pdq(raster));
                let sighting =
                    Sighting { doubt, aspect: Some(aspect), hashes, ..Sighting::default() };
                is_sent = self.deliver(rgb, spot, sighting)?;
                if !is_sent && (self.delivery.last.is_some() || spot.frame.is_some()) {
                    break;
                }
            } else if let Some(sifted) = self.delivery.sieve.sift(&mut rgb, shape.width, false) {
                let doubt: Doubt = doubt.max(sifted.doubt);
                let sighting = Sighting { doubt, is_detail: true, is_tile, ..Sighting::default() };
                self.send_pixels(&rgb, spot, sighting)?;
            }
        }
        Ok(())
    }

    /// Takes a picture that already has the shape asked for.
    pub fn fitted_picture(&mut self, rgb: Vec<u8>, spot: Spot, doubt: Doubt) -> Outcome {
        let PictureShape { width, height, .. } = self.shape()?;
        let raster = Raster::new(width, height, Channels::Rgb, rgb)?;
        let hashes = self.wants_hashes()?.then(|| pixels::pdq(&raster));
        self.deliver(raster.rgb, spot, Sighting { doubt, hashes, ..Sighting::default() }).map(drop)
    }

    fn wants_hashes(&self) -> Outcome<bool> {
        Ok(self.search()?.hashes || (self.path.is_empty() && self.delivery.judged == 0))
    }

    /// Tells whether its pixels were sent.
    fn deliver(&mut self, mut rgb: Vec<u8>, spot: Spot, sighting: Sighting) -> Outcome<bool> {
        let is_frame = spot.frame.is_some() || spot.second.is_some();
        let (width, member) = (self.shape()?.width, self.members);
        let delivery: &mut Delivery = &mut self.delivery;
        if std::mem::replace(&mut delivery.member, member) != member {
            delivery.sieve.forget_frames();
        }
        let Some(Sifted { hash, doubt: own }) = delivery.sieve.sift(&mut rgb, width, is_frame)
        else {
            self.skip();
            return Ok(false);
        };
        let new: u32 = delivery.seen.len() as u32;
        let (number, shown_by) = delivery.seen.entry(hash).or_insert((new, member));
        let (number, shown_by) = (*number, std::mem::replace(shown_by, member));
        delivery.last = Some(number);
        if number == new {
            self.send_pixels(&rgb, spot, Sighting { doubt: sighting.doubt.max(own), ..sighting })?;
        } else if is_frame && shown_by == member {
            self.skip();
        } else {
            self.copy(number, spot)?;
        }
        Ok(number == new)
    }

    /// The number under which the last picture can be [copied](Self::copy), if it was worth judging.
    pub fn take_last_picture(&mut self) -> Option<u32> {
        self.delivery.last.take()
    }

    /// Says that a picture appears here too.
    pub fn copy(&mut self, number: u32, spot: Spot) -> Outcome {
        self.skip();
        // The server keeps each one's place, and none can change the verdict.
        if self.delivery.copies == self.budget.max_members {
            return Ok(());
        }
        self.delivery.copies += 1;
        self.send(
            &Event::Copy(Sighting { place: self.place(spot), ..Sighting::default() }, number),
            &[],
        )
    }

    fn send_pixels(&mut self, rgb: &[u8], spot: Spot, sighting: Sighting) -> Outcome {
        let limit = self.budget.max_pictures;
        if self.delivery.judged == limit {
            return Err(Fault::Exhausted(format!("it has over {limit} pictures (max_pictures)")));
        }
        self.delivery.judged += 1;
        self.send(&Event::Picture(Sighting { place: self.place(spot), ..sighting }), rgb)
    }

    pub fn note_sampling(&mut self) -> Outcome {
        self.send(&Event::Sampled, &[])
    }
}
