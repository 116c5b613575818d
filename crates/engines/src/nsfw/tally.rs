//! From the classifier's scores to one file's evidence: a picture has the highest scores of its
//! views, its copies have the same, and a guess counts for less.

use std::collections::HashMap;

use cordon_domain::{LabelScore, Location, Pdq, Pictures};
use cordon_media::{Doubt, Ordinals, Sighting};

use crate::decoding;

/// A doubtful picture keeps a score from here up. A lower one is halved, which puts it below
/// [`NOTABLE`] and keeps the order of scores.
const SURE: f32 = 0.85;
/// Two frames of a video that reach this bear each other out.
const NOTABLE: f32 = 0.5;

#[derive(Default)]
pub(super) struct Tally {
    /// In the file's order, each with the picture that it copies.
    sightings: Vec<(Sighting, Option<u32>)>,
    /// For each of those that is no copy.
    scores: Vec<Vec<LabelScore>>,
}

impl Tally {
    pub fn note(&mut self, sighting: Sighting, copy_of: Option<u32>) {
        self.sightings.push((sighting, copy_of));
    }

    pub fn score(&mut self, labels: Vec<LabelScore>) {
        self.scores.push(labels);
    }

    /// The hash of the file's own picture, if it has just one. What a camera appends does not count.
    pub fn only_hash(&self) -> Option<Pdq> {
        let originals = self.sightings.iter().filter(|(_, copy_of)| copy_of.is_none());
        let mut own =
            originals.map(|it| &it.0).filter(|it| !it.is_detail && it.place.member.is_none());
        own.next().filter(|_| own.next().is_none())?.hashes.map(|[upright, ..]| Pdq(upright))
    }

    /// A tile counts only with a score of `tile_threshold`, since each is one more chance to err.
    pub fn finish(self, tile_threshold: Option<f32>) -> Pictures {
        let classified =
            self.sightings.iter().filter(|(_, copy_of)| copy_of.is_none()).map(|it| &it.0);
        let is_notable = |labels: &[LabelScore]| labels.iter().any(|it| it.score >= NOTABLE);
        let mut notable_frames: HashMap<&Option<String>, u32> = HashMap::new();
        for (sighting, labels) in classified.clone().zip(&self.scores) {
            let counts: bool =
                !sighting.is_tile && sighting.doubt != Doubt::Always && is_notable(labels);
            *notable_frames.entry(&sighting.place.member).or_default() += u32::from(counts);
        }

        let mut pictures = Pictures::default();
        let mut merged: Vec<Vec<LabelScore>> = Vec::new();
        for (sighting, mut labels) in classified.zip(self.scores) {
            if let Some(least) = tile_threshold.filter(|_| sighting.is_tile) {
                labels.iter_mut().filter(|it| it.score < least).for_each(|it| it.score = 0.0);
            }
            let is_alone: bool = notable_frames.get(&sighting.place.member) == Some(&1);
            if sighting.doubt == Doubt::Always || (sighting.doubt == Doubt::Alone && is_alone) {
                pictures.discounted +=
                    u32::from(labels.iter().any(|it| (NOTABLE..SURE).contains(&it.score)));
                labels.iter_mut().filter(|it| it.score < SURE).for_each(|it| it.score /= 2.0);
            }
            match merged.last_mut().filter(|_| sighting.is_detail) {
                Some(whole) => {
                    whole.iter_mut().zip(labels).for_each(|(a, b)| a.score = a.score.max(b.score))
                }
                None => merged.push(labels),
            }
        }

        let (mut originals, mut ordinals) = (merged.iter(), Ordinals::default());
        for (sighting, copy_of) in self.sightings.into_iter().filter(|it| !it.0.is_detail) {
            let ordinal: u32 = ordinals.next(&sighting.place);
            let location = Location { ordinal, ..decoding::location(sighting.place) };
            match copy_of.map(|number| merged.get(number as usize)) {
                Some(Some(labels)) => pictures.add_copy(location, labels.clone()),
                None if let Some(labels) = originals.next() => {
                    pictures.add(location, labels.clone())
                }
                _ => {}
            }
        }
        pictures
    }
}
