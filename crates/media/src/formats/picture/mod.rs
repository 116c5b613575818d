//! Stills and animations.

pub(crate) mod camera;
pub(crate) mod carved;
pub(crate) mod heif;
pub(crate) mod icon;
pub(crate) mod ifd;
pub(crate) mod jpeg;
pub(crate) mod jpeg_2000;
pub(crate) mod jpeg_xl;
pub(crate) mod metafile;
pub(crate) mod photoshop;
pub(crate) mod png;
pub(crate) mod rare;
pub(crate) mod svg;
pub(crate) mod tiff;
pub(crate) mod web;

use crate::sink::{ReadError, ReadResult, Sink};

/// Every frame is composed on the whole canvas, however few bytes it takes in the file.
fn check_animation(sink: &Sink, width: u32, height: u32, frames: u32) -> ReadResult {
    let limit = sink.limits.max_animation_pixels;
    if (u64::from(width) * u64::from(height)).saturating_mul(frames.into()) > limit {
        let cause = format!("the frames have over {limit} pixels in all (max_animation_pixels)");
        return Err(ReadError::over_limit(cause));
    }
    Ok(())
}
