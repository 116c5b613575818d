//! Drops pictures that would tell the classifier nothing, and brightens those that would fool it.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

/// A picture is blank if no channel varies by more than this: the noise of a lossy encoder.
const BLANK_RANGE: u8 = 6;
/// A frame repeats the one before if no sample differs by more than this.
const REPEAT_DIFFERENCE: u8 = 8;
/// A picture is dim if nearly all its samples are below this.
const DIM_LEVEL: usize = 96;
/// The level to which a dim picture's highlights are raised.
const BRIGHT_LEVEL: usize = 224;
/// More gain would only blow up noise.
const MAX_GAIN: usize = 24;

#[derive(Default)]
pub(crate) struct Sieve {
    /// Keyed at random, so that no file can aim for a collision.
    hasher: RandomState,
    seen: HashSet<u64>,
    /// The last frame that was kept. Comparing with it, and not with the last one seen, means that
    /// a slow change still comes through.
    last_frame: Vec<u8>,
}

impl Sieve {
    pub fn keeps(&mut self, rgb: &mut [u8], is_frame: bool) -> bool {
        if is_blank(rgb) {
            return false;
        }
        brighten_if_dim(rgb);
        if is_frame && self.repeats_last_frame(rgb) {
            return false;
        }
        let is_new = self.seen.insert(self.hasher.hash_one(&*rgb));
        if is_frame && is_new {
            self.last_frame = rgb.to_vec();
        }
        is_new
    }

    fn repeats_last_frame(&self, rgb: &[u8]) -> bool {
        self.last_frame.len() == rgb.len()
            && self.last_frame.iter().zip(rgb).all(|(a, b)| a.abs_diff(*b) <= REPEAT_DIFFERENCE)
    }
}

fn is_blank(rgb: &[u8]) -> bool {
    let (mut least, mut most) = ([u8::MAX; 3], [0; 3]);
    rgb.as_chunks::<3>().0.iter().all(|pixel| {
        pixel.iter().zip(&mut least).zip(&mut most).all(|((&sample, least), most)| {
            (*least, *most) = (sample.min(*least), sample.max(*most));
            *most - *least <= BLANK_RANGE
        })
    })
}

/// Classifiers guess on dim pictures, in both directions. Brightened, a fade-in raises no alarm,
/// and a picture that was darkened to slip through is seen for what it is.
fn brighten_if_dim(rgb: &mut [u8]) {
    // A few bright samples, such as a caption or a lamp, do not make a picture bright.
    let ignored = rgb.len() / 200;
    if rgb.iter().filter(|&&sample| usize::from(sample) >= DIM_LEVEL).nth(ignored).is_some() {
        return;
    }
    let mut counts = [0; 256];
    rgb.iter().for_each(|&sample| counts[usize::from(sample)] += 1);
    let mut brighter = 0;
    let highlight = counts.iter().rposition(|count| {
        brighter += count;
        brighter > ignored
    });
    let highlight = highlight.unwrap_or(0).max(BRIGHT_LEVEL / MAX_GAIN);
    for sample in rgb {
        *sample = (usize::from(*sample) * BRIGHT_LEVEL / highlight).min(255) as u8;
    }
}
