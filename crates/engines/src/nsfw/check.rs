//! The NSFW check of one file. The classifier scores each picture while the next is decoded.

use std::collections::VecDeque;

use cordon_domain::{CoverageTable, Evidence, LabelScore, Pictures, Reading};
use cordon_media::{Caller, PartKind, Picture, Walk};

use super::NsfwEngine;
use super::inference::PendingScores;
use super::scores::FileScores;
use crate::{Check, EngineError, Facts};

pub(super) struct NsfwCheck<'a> {
    pub engine: &'a NsfwEngine,
    pub caller: Caller<'a>,
    pub tile_threshold: Option<f32>,
    pub scores: FileScores,
    /// The pictures that the classifier has, the oldest first.
    pub pending: VecDeque<PendingScores>,
}

impl NsfwCheck<'_> {
    /// Waits for scores until no more than `most` pictures are pending.
    fn collect_scores(&mut self, most: usize) -> Result<(), EngineError> {
        let manifest = &self.engine.manifest;
        // Only the labels that stand for a category are kept.
        let unsafe_label = |(label, score): (&String, &f32)| {
            let categories = manifest.categories.get(label)?.clone();
            Some(LabelScore { label: label.clone(), categories, score: *score })
        };
        for ticket in self.pending.drain(..self.pending.len().saturating_sub(most)) {
            let scores = ticket.wait(self.caller.cancel)?;
            let labels = manifest.output.labels.iter().zip(scores.iter());
            self.scores.add_scores(labels.filter_map(unsafe_label).collect());
        }
        Ok(())
    }
}

impl Check for NsfwCheck<'_> {
    fn take_picture(&mut self, Picture { rgb, copy_of, info }: Picture) -> Result<(), EngineError> {
        if copy_of.is_none() {
            let inference = self.engine.inference()?;
            self.collect_scores(inference.tickets_per_scan() - 1)?;
            self.pending.push_back(inference.submit(self.caller.account, rgb));
        }
        self.scores.add_picture(info, copy_of);
        Ok(())
    }

    fn finish(
        mut self: Box<Self>,
        walk: &Walk,
        coverage: &mut CoverageTable,
    ) -> Result<Facts, EngineError> {
        self.collect_scores(0)?;
        for (index, part) in walk.parts.iter().enumerate() {
            let is_picture = part.kind == PartKind::Picture;
            coverage.mark(index, if is_picture { Reading::Read } else { Reading::NoPictures });
        }
        for index in self.scores.pictures().flat_map(|picture| walk.lineage(picture.part)) {
            coverage.mark(index, Reading::Read);
        }
        let pictures = self.scores.summary(self.tile_threshold);
        for highest in &pictures.highest {
            coverage.note_finding(self.scores.part_at(&highest.location));
        }
        let file = &walk.parts[0];
        let is_still =
            file.facts.media_type.as_ref().is_some_and(|mime| mime.starts_with("image/"));
        let pictures = Pictures {
            pdq: self.scores.only_hash().filter(|_| is_still),
            searched: file.kind != PartKind::Other || walk.parts.len() > 1,
            skipped: walk.skipped_pictures,
            sampled: walk.is_sampled,
            ..pictures
        };
        Ok(Facts {
            hashes: Vec::new(),
            evidence: Evidence::Nsfw(pictures),
            version: self.engine.version.clone(),
            fingerprint: Some(self.engine.fingerprint),
        })
    }
}
