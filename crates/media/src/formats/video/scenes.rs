//! Which of a video's decoded frames are judged: the regular samples, and one frame of each scene
//! that begins and ends between two of them.

use crate::Doubt;
use crate::walk::{Outcome, Spot, Walker};

/// Frames whose samples differ by this much on average, of 255, are of different scenes.
const CUT: usize = 16;
/// Frames that differ by less show the same still picture.
const STILL: usize = 2;

pub(super) struct Frame {
    pub rgb: Vec<u8>,
    pub spot: Spot,
    pub is_sample: bool,
}

pub(super) struct Scenes {
    /// The frame that stands for what is on screen. It waits until it is known whether that moves.
    current: Option<Frame>,
    is_still: bool,
    /// For a sample that moves.
    doubt: Doubt,
    glimpses_left: u32,
}

impl Scenes {
    pub fn new(doubt: Doubt, max_glimpses: u32) -> Self {
        Self { current: None, is_still: false, doubt, glimpses_left: max_glimpses }
    }

    pub fn add(&mut self, walker: &mut Walker, frame: Frame) -> Outcome {
        let change: usize = self.current.as_ref().map_or(CUT, |it| difference(&it.rgb, &frame.rgb));
        self.is_still |= change < STILL;
        if change < CUT && !frame.is_sample {
            return Ok(());
        }
        // A sample of the same scene takes a glimpse's place.
        self.current.take_if(|it| change < CUT && !it.is_sample);
        self.finish(walker)?;
        (self.current, self.is_still) = (Some(frame), change < STILL);
        Ok(())
    }

    /// Sends the frame that waits.
    pub fn finish(&mut self, walker: &mut Walker) -> Outcome {
        let Some(Frame { rgb, spot, is_sample }) = self.current.take() else { return Ok(()) };
        let doubt: Doubt = match (is_sample, self.is_still) {
            (false, _) if self.glimpses_left == 0 => return Ok(()),
            (_, true) => Doubt::None,
            (true, false) => self.doubt,
            (false, false) => Doubt::Always,
        };
        self.glimpses_left -= u32::from(!is_sample);
        walker.fitted_picture(rgb, spot, doubt).map(drop)
    }
}

fn difference(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).map(|(a, b)| usize::from(a.abs_diff(*b))).sum::<usize>() / a.len().max(1)
}
