//! Which frames of a long animation are judged: as in a video, one a second, and those that differ.

use std::time::Duration;

/// Frames whose samples differ by this much on average, of 255, are of different scenes.
pub(crate) const CUT: f32 = 16.0;
/// An animation is judged frame by frame until this many have differed.
const WHOLE_FRAMES: u32 = 24;
const INTERVAL: Duration = Duration::from_secs(1);
/// Steady motion, however fast, is looked at no more often than this.
const MOTION_INTERVAL: Duration = Duration::from_millis(250);
/// Browsers show a frame for at least this long.
const LEAST_DURATION: Duration = Duration::from_millis(20);
/// No motion changes a frame this much, so it is always judged.
const JUMP: f32 = 2.0 * CUT;
/// A smaller change stands out if it is this many times the one before,
const SUDDEN: f32 = 2.0;
/// and at least this large.
const LEAST_CHANGE: f32 = 0.5;

#[derive(Default)]
pub(crate) struct AnimationSampler {
    frames: u32,
    judged: Vec<u8>,
    previous: Vec<u8>,
    previous_change: f32,
    since_judged: Duration,
}

impl AnimationSampler {
    /// Call it for every frame, also for one that repeats the last.
    pub fn pass_time(&mut self, duration: Duration) {
        self.since_judged = self.since_judged.saturating_add(duration.max(LEAST_DURATION));
    }

    pub fn wants(&mut self, rgb: &[u8]) -> bool {
        self.frames += 1;
        let change = difference(&self.previous, rgb);
        let is_sudden = change >= (SUDDEN * self.previous_change).clamp(LEAST_CHANGE, JUMP);
        (self.previous, self.previous_change) = (rgb.to_vec(), change);
        // Comparing with the last frame that was judged means that a slow change counts too.
        let is_wanted = self.frames <= WHOLE_FRAMES
            || self.since_judged >= INTERVAL
            || is_sudden
            || (self.since_judged >= MOTION_INTERVAL && difference(&self.judged, rgb) >= CUT);
        if is_wanted {
            (self.judged, self.since_judged) = (rgb.to_vec(), Duration::ZERO);
        }
        is_wanted
    }
}

pub(crate) fn difference(a: &[u8], b: &[u8]) -> f32 {
    let sum: u64 = a.iter().zip(b).map(|(a, b)| u64::from(a.abs_diff(*b))).sum();
    sum as f32 / a.len().max(1) as f32
}
