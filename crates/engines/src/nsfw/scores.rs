//! From the classifier's scores to one file's evidence. A picture has the highest scores of its
//! crops, its copies have the same, and an unreliable score counts for less. What was pasted into
//! it is listed apart, with its region.

use std::collections::HashMap;

use cordon_domain::{LabelScore, Location, Pdq, Pictures, Region};
use cordon_media::{Ordinals, PictureInfo, Reliability};

/// An unreliable picture keeps a score from here up. A lower one is halved, which puts it below
/// [`NOTABLE`] and keeps the order of scores.
const SURE: f32 = 0.85;
/// Two frames of a video that reach this confirm each other.
const NOTABLE: f32 = 0.5;

/// One picture's scores, and those of the pictures pasted into it.
struct Scored {
    labels: Vec<LabelScore>,
    pasted: Vec<(Region, Vec<LabelScore>)>,
}

#[derive(Default)]
pub(super) struct FileScores {
    /// In the file's order, each with the number of the picture that it copies.
    pictures: Vec<(PictureInfo, Option<u32>)>,
    /// One entry for each of those that is no copy.
    scores: Vec<Vec<LabelScore>>,
}

impl FileScores {
    pub fn add_picture(&mut self, info: PictureInfo, copy_of: Option<u32>) {
        self.pictures.push((info, copy_of));
    }

    pub fn add_scores(&mut self, labels: Vec<LabelScore>) {
        self.scores.push(labels);
    }

    pub fn pictures(&self) -> impl Iterator<Item = &PictureInfo> {
        self.pictures.iter().map(|(info, _)| info)
    }

    fn classified(&self) -> impl Iterator<Item = &PictureInfo> {
        self.pictures.iter().filter(|(_, copy_of)| copy_of.is_none()).map(|(info, _)| info)
    }

    /// The index of the part that shows the picture at this location.
    pub fn part_at(&self, location: &Location) -> usize {
        let found = self.pictures().find(|info| info.location.member == location.member);
        found.map_or(0, |info| info.part)
    }

    /// The hash of the file's own picture, if it has just one. What a camera appends does not count.
    pub fn only_hash(&self) -> Option<Pdq> {
        let mut own =
            self.classified().filter(|info| !info.is_detail && info.location.member.is_none());
        own.next().filter(|_| own.next().is_none())?.hashes.map(|[upright, ..]| Pdq(upright))
    }

    /// A tile counts only with a score of `tile_threshold`, since each is one more chance to err.
    pub fn summary(&self, tile_threshold: Option<f32>) -> Pictures {
        let mut notable_frames = HashMap::new();
        for (info, labels) in self.classified().zip(&self.scores) {
            let counts = !info.is_tile
                && info.reliability != Reliability::Unreliable
                && labels.iter().any(|label| label.score >= NOTABLE);
            *notable_frames.entry(&info.location.member).or_default() += u32::from(counts);
        }

        let mut summary = Pictures::default();
        let mut merged: Vec<Scored> = Vec::new();
        for (info, mut labels) in self.classified().zip(self.scores.iter().cloned()) {
            let is_unreliable = match info.reliability {
                Reliability::Reliable => false,
                Reliability::NeedsSecondFrame => {
                    notable_frames.get(&info.location.member) == Some(&1)
                }
                Reliability::Unreliable => true,
            };
            let mut is_discounted = false;
            for LabelScore { score, .. } in &mut labels {
                if info.is_tile && tile_threshold.is_some_and(|least| *score < least) {
                    *score = 0.0;
                } else if is_unreliable && *score < SURE {
                    is_discounted |= *score >= NOTABLE;
                    *score /= 2.0;
                }
            }
            summary.discounted += u32::from(is_discounted);
            match (merged.last_mut().filter(|_| info.is_detail), info.location.region) {
                (Some(whole), Some(region)) => whole.pasted.push((region, labels)),
                (Some(whole), None) => (whole.labels.iter_mut().zip(labels))
                    .for_each(|(whole, detail)| whole.score = whole.score.max(detail.score)),
                (None, _) => merged.push(Scored { labels, pasted: Vec::new() }),
            }
        }

        let (mut originals, mut ordinals) = (merged.iter(), Ordinals::default());
        for (info, copy_of) in self.pictures.iter().filter(|(info, _)| !info.is_detail) {
            let location = ordinals.number(&info.location);
            let scored = match copy_of {
                Some(number) => merged.get(*number as usize),
                None => originals.next(),
            };
            let Some(Scored { labels, pasted }) = scored else { continue };
            match copy_of {
                Some(_) => summary.list(location.clone(), labels.clone()),
                None => summary.add(location.clone(), labels.clone()),
            }
            for (region, own) in pasted {
                if own.iter().zip(labels).any(|(own, whole)| own.score > whole.score) {
                    summary
                        .list(Location { region: Some(*region), ..location.clone() }, own.clone());
                }
            }
        }
        summary
    }
}
