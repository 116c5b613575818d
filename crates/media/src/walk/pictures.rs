//! Passing decoded pictures on to the server.

use cordon_memory::MIB;
use image::metadata::Orientation;

use super::{Fault, Outcome, Spot, Walker};
use crate::PictureShape;
use crate::pixels::Raster;
use crate::protocol::{Event, Goal};

/// An icon no larger than this shows too little to judge, and only invites false alarms.
const ICON_SIDE: u64 = 32;
/// Nor can a rule, border or gradient strip thinner than this.
const STRIP_SIDE: u64 = 12;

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

    pub fn picture(&mut self, raster: &Raster, orientation: Orientation, spot: Spot) -> Outcome {
        let shape = self.shape()?;
        let rgb = self.fitter.fit(raster, orientation, &shape)?;
        self.fitted_picture(rgb, spot)
    }

    /// Takes a picture that already has the shape asked for.
    pub fn fitted_picture(&mut self, mut rgb: Vec<u8>, spot: Spot) -> Outcome {
        let is_frame = spot.frame.is_some() || spot.second.is_some();
        let width = self.shape()?.width as usize;
        if !self.sieve.keeps(&mut rgb, width, is_frame) {
            self.skip();
            return Ok(());
        }
        let limit = self.budget.max_pictures;
        if self.delivered == limit {
            return Err(Fault::Exhausted(format!("it has over {limit} pictures (max_pictures)")));
        }
        self.delivered += 1;
        self.send(&Event::Picture(self.place(spot)), &rgb)
    }

    pub fn note_sampling(&mut self) -> Outcome {
        self.send(&Event::Sampled, &[])
    }
}
