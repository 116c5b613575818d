//! Drops pictures that would tell the classifier nothing, and brightens those that would fool it.

use std::hash::{BuildHasher, RandomState};

use crate::Reliability;

/// A picture is blank if no channel varies by more than this: the noise of a lossy encoder.
const BLANK_RANGE: usize = 6;
/// A frame repeats the one before if no sample differs by more than this.
const REPEAT_DIFFERENCE: u8 = 8;
/// A picture is dim if nearly all its samples are below this.
const DIM_LEVEL: usize = 128;
/// The level to which a dim picture's highlights are raised.
const BRIGHT_LEVEL: usize = 224;
/// More gain would only blow up noise.
const MAX_GAIN: usize = 24;
/// Past this gain, the steps between levels become edges that the picture never had.
const BANDING_GAIN: usize = 6;

/// Levels below this count as black.
const BLACK_LEVEL: usize = 48;

pub(crate) struct Prepared {
    pub hash: u64,
    pub reliability: Reliability,
}

#[derive(Default)]
pub(crate) struct PictureFilter {
    /// Keyed at random, so that no file can aim for a collision.
    hasher: RandomState,
    /// The last frame that was kept. Comparing with it, and not with the last one seen, means that
    /// a slow change still comes through.
    last_frame: Vec<u8>,
}

impl PictureFilter {
    /// `None` for a blank picture, and for a frame that repeats the one before.
    pub fn prepare(&mut self, rgb: &mut [u8], width: u32, is_frame: bool) -> Option<Prepared> {
        let (histogram, pixels) = (Histogram::of(rgb), rgb.len() / 3);
        // A speck or a timecode does not make a picture.
        if histogram.ranges(pixels / 2000).iter().all(|(low, high)| *high <= low + BLANK_RANGE) {
            return None;
        }
        // The brightest 0.5% is ignored, so that a caption or a lamp does not make it bright.
        let highlight = histogram.ranges(pixels / 200).into_iter().map(|(_, high)| high).max();
        let highlight = highlight.filter(|level| *level < DIM_LEVEL);
        if let Some(highlight) = highlight {
            brighten(rgb, highlight);
            if highlight * BANDING_GAIN < BRIGHT_LEVEL {
                smooth(rgb, width as usize);
            }
        }
        if is_frame {
            if self.repeats_last_frame(rgb) {
                return None;
            }
            self.last_frame = rgb.to_vec();
        }
        // This scales with the highlights, so that a darkened photo does not count as nearly black.
        let flat = highlight.unwrap_or(DIM_LEVEL) / 12;
        let is_black = |(low, high): &(usize, usize)| *high < BLACK_LEVEL && *high <= low + flat;
        let is_black_but_for = |outliers: usize| histogram.ranges(outliers).iter().all(is_black);
        let is_nearly_black = is_black_but_for(pixels / 8)
            || (is_black_but_for(pixels * 2 / 5) && histogram.is_of_flat_colours(pixels));
        // In a frame this dark, most of what has been brightened is the camera's or the codec's noise.
        let is_noise =
            is_frame && highlight.is_some_and(|level| level * BANDING_GAIN < BRIGHT_LEVEL);
        let reliability = if is_nearly_black || is_noise {
            Reliability::Unreliable
        } else {
            Reliability::Reliable
        };
        Some(Prepared { hash: self.hasher.hash_one(&*rgb), reliability })
    }

    pub fn forget_frames(&mut self) {
        self.last_frame.clear();
    }

    fn repeats_last_frame(&self, rgb: &[u8]) -> bool {
        self.last_frame.len() == rgb.len()
            && self.last_frame.iter().zip(rgb).all(|(a, b)| a.abs_diff(*b) <= REPEAT_DIFFERENCE)
    }
}

/// How often each level occurs in each channel.
struct Histogram([[usize; 256]; 3]);

impl Histogram {
    fn of(rgb: &[u8]) -> Self {
        let mut counts = [[0; 256]; 3];
        for &[red, green, blue] in rgb.as_chunks().0 {
            counts[0][usize::from(red)] += 1;
            counts[1][usize::from(green)] += 1;
            counts[2][usize::from(blue)] += 1;
        }
        Self(counts)
    }

    /// Whether four levels of each channel make up nine tenths of the picture, as in a diagram.
    fn is_of_flat_colours(&self, pixels: usize) -> bool {
        self.0.into_iter().all(|mut counts| {
            counts.sort_unstable();
            counts.iter().rev().take(4).sum::<usize>() >= pixels * 9 / 10
        })
    }

    /// Each channel's lowest and highest level, leaving out `outliers` pixels at either end.
    fn ranges(&self, outliers: usize) -> [(usize, usize); 3] {
        let past_outliers = || {
            let mut passed = 0;
            move |count: &usize| {
                passed += count;
                passed > outliers
            }
        };
        self.0.each_ref().map(|counts| {
            let low = counts.iter().position(past_outliers());
            (low.unwrap_or(0), counts.iter().rposition(past_outliers()).unwrap_or(0))
        })
    }
}

/// Classifiers guess on dim pictures, in both directions. Brightened, a fade-in raises no alarm,
/// and a picture that was darkened to slip through is seen for what it is.
fn brighten(rgb: &mut [u8], highlight: usize) {
    let highlight = highlight.max(BRIGHT_LEVEL / MAX_GAIN);
    for sample in rgb {
        *sample = (usize::from(*sample) * BRIGHT_LEVEL / highlight).min(255) as u8;
    }
}

/// Replaces each pixel with the mean of the 3 × 3 around it.
fn smooth(rgb: &mut [u8], width: usize) {
    let mean = |samples: [u8; 3]| ((samples.into_iter().map(u16::from).sum::<u16>() + 1) / 3) as u8;
    // First along each row, then down the columns.
    for (line, step) in [(3 * width, 3), (rgb.len(), 3 * width)] {
        for samples in rgb.chunks_mut(line) {
            let before = samples.to_vec();
            for (at, sample) in samples.iter_mut().enumerate() {
                let or_own =
                    |at: Option<usize>| *at.and_then(|at| before.get(at)).unwrap_or(sample);
                *sample = mean([or_own(at.checked_sub(step)), *sample, or_own(Some(at + step))]);
            }
        }
    }
}
