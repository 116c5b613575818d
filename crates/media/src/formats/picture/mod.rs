//! Stills and animations.

pub(super) mod camera;
pub(super) mod carved;
pub(super) mod heif;
pub(super) mod icon;
pub(super) mod jpeg;
pub(super) mod jpeg_2000;
pub(super) mod jpeg_xl;
pub(super) mod metafile;
pub(super) mod photoshop;
pub(super) mod png;
pub(super) mod rare;
pub(super) mod svg;
pub(super) mod tiff;
pub(super) mod web;

use crate::walk::{Fault, Outcome, Walker};

/// Every frame is composed on the whole canvas, however few bytes it takes in the file.
fn check_animation(walker: &Walker, width: u32, height: u32, frames: u32) -> Outcome {
    let limit = walker.budget.max_animation_pixels;
    if (u64::from(width) * u64::from(height)).saturating_mul(frames.into()) > limit {
        let cause = format!("the frames have over {limit} pixels in all (max_animation_pixels)");
        return Err(Fault::over_limit(cause));
    }
    Ok(())
}
