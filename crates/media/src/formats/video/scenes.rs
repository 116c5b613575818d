//! Which of a video's decoded frames are judged: the regular samples, and one frame of each scene
//! that begins and ends between two of them.

use crate::Reliability;
use crate::pixels::{CUT, difference};
use crate::sink::{Position, ReadResult, Sink};

/// Frames whose samples differ by less than this on average show the same still picture.
const STILL: f32 = 2.0;

pub(super) struct Frame {
    pub rgb: Vec<u8>,
    pub position: Position,
    pub is_sample: bool,
}

/// The frame that stands for what is on screen.
struct Scene {
    frame: Frame,
    is_still: bool,
    /// It, or the scene before it, was seen twice. In fast motion every frame looks like a cut.
    is_distinct: bool,
    has_lasted: bool,
}

pub(super) struct Scenes {
    /// It waits until the frames after it have shown whether it moves.
    current: Option<Scene>,
    /// For a sample that moves.
    reliability: Reliability,
    /// For those that move and those that do not, so that neither crowds the other out.
    extra_frames_left: [u32; 2],
}

impl Scenes {
    pub fn new(reliability: Reliability, max_extra_frames: u32) -> Self {
        Self { current: None, reliability, extra_frames_left: [max_extra_frames; 2] }
    }

    pub fn add(&mut self, sink: &mut Sink, frame: Frame) -> ReadResult {
        let change =
            self.current.as_ref().map_or(CUT, |scene| difference(&scene.frame.rgb, &frame.rgb));
        let (is_still, has_lasted) = (change < STILL, change < CUT);
        if let Some(scene) = self.current.as_mut().filter(|_| has_lasted) {
            (scene.is_distinct, scene.has_lasted) = (true, true);
            scene.is_still |= is_still;
            if !frame.is_sample {
                return Ok(());
            }
        }
        let is_distinct: bool = self.current.as_ref().is_some_and(|scene| scene.has_lasted);
        // A sample of the same scene takes a glimpse's place.
        self.current.take_if(|scene| has_lasted && !scene.frame.is_sample);
        self.finish(sink)?;
        self.current = Some(Scene { frame, is_still, is_distinct, has_lasted });
        Ok(())
    }

    /// Sends the frame that waits.
    pub fn finish(&mut self, sink: &mut Sink) -> ReadResult {
        let Some(Scene { frame, is_still, is_distinct, .. }) = self.current.take() else {
            return Ok(());
        };
        if !frame.is_sample {
            match &mut self.extra_frames_left[usize::from(is_still)] {
                left @ 1.. if is_distinct => *left -= 1,
                _ => return Ok(()),
            }
        }
        let reliability = match (is_still, frame.is_sample) {
            (true, _) => Reliability::Reliable,
            (false, true) => self.reliability,
            (false, false) => Reliability::Unreliable,
        };
        sink.add_video_frame(frame.rgb, frame.position, reliability)
    }
}
