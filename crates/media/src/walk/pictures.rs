//! Passing decoded pictures on to the server.

use std::collections::HashMap;

use cordon_memory::MIB;
use image::metadata::Orientation;

use super::{Fault, Outcome, Spot, Walker};
use crate::pixels::{self, Fitter, Raster, Sieve, Sifted};
use crate::protocol::{Event, Goal};
use crate::{Doubt, PictureShape, Sighting};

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
        match self.goal {
            Goal::Pictures(shape) => Ok(shape),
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
        let shape = self.shape()?;
        let mut is_sent: bool = false;
        self.delivery.last = None;
        for view in pixels::views(raster) {
            let mut rgb = self.delivery.fitter.fit(raster, view, orientation, &shape)?;
            let is_thumbnail: bool = view.width.max(view.height) <= THUMBNAIL_SIDE;
            let doubt = if is_thumbnail { Doubt::Always } else { Doubt::None };
            if !is_sent {
                is_sent = self.fitted_picture(rgb, spot, doubt)?;
                if !is_sent && (self.delivery.last.is_some() || spot.frame.is_some()) {
                    break;
                }
            } else if let Some(sifted) = self.delivery.sieve.sift(&mut rgb, shape.width, false) {
                self.send_pixels(&rgb, spot, doubt.max(sifted.doubt), true)?;
            }
        }
        Ok(())
    }

    /// Takes a picture that already has the shape asked for. Tells whether its pixels were sent.
    pub fn fitted_picture(&mut self, mut rgb: Vec<u8>, spot: Spot, doubt: Doubt) -> Outcome<bool> {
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
            self.send_pixels(&rgb, spot, doubt.max(own), false)?;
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

    fn send_pixels(&mut self, rgb: &[u8], spot: Spot, doubt: Doubt, is_detail: bool) -> Outcome {
        let limit = self.budget.max_pictures;
        if self.delivery.judged == limit {
            return Err(Fault::Exhausted(format!("it has over {limit} pictures (max_pictures)")));
        }
        self.delivery.judged += 1;
        self.send(&Event::Picture(Sighting { place: self.place(spot), doubt, is_detail }), rgb)
    }

    pub fn note_sampling(&mut self) -> Outcome {
        self.send(&Event::Sampled, &[])
    }
}
