//! Turns scores into categories.

use cordon_domain::{Category, Finding, LabelScore, Location, MAX_LISTED, Pictures};

use super::manifest::Manifest;
use super::settings::NsfwSettings;

#[derive(Debug)]
struct UnsafeLabel {
    name: String,
    /// Its place among the model's scores.
    index: usize,
    thresholds: Vec<(Category, f32)>,
}

#[derive(Debug)]
pub(super) struct Policy {
    labels: Vec<UnsafeLabel>,
}

impl Policy {
    pub fn new(manifest: &Manifest, settings: &NsfwSettings) -> Self {
        let labels = manifest.output.labels.iter().enumerate().filter_map(|(index, name)| {
            let categories = manifest.categories.get(name)?.iter();
            let thresholds =
                categories.map(|&category| (category, settings.threshold(category))).collect();
            Some(UnsafeLabel { name: name.clone(), index, thresholds })
        });
        Self { labels: labels.collect() }
    }

    /// Each category that the scores reach, in order, with the highest score that reaches it.
    fn judge(&self, scores: &[f32]) -> Vec<(Category, f32)> {
        let highest_reaching = |category: Category| {
            let reaching = self.labels.iter().filter_map(|label| {
                let score = *scores.get(label.index)?;
                label
                    .thresholds
                    .iter()
                    .any(|&(given, least)| given == category && score >= least)
                    .then_some(score)
            });
            Some((category, reaching.reduce(f32::max)?))
        };
        let mut reached: Vec<_> = Category::ALL.into_iter().filter_map(highest_reaching).collect();
        if reached.iter().any(|(category, _)| *category == Category::ExplicitNudity) {
            reached.retain(|(category, _)| *category != Category::Suggestive);
        }
        reached
    }
}

/// What the pictures of one file add up to.
pub(super) struct Tally<'a> {
    policy: &'a Policy,
    highest: Vec<f32>,
    findings: Vec<Finding>,
    classified: u32,
}

impl<'a> Tally<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        Self { policy, highest: Vec::new(), findings: Vec::new(), classified: 0 }
    }

    pub fn add(&mut self, scores: &[f32], location: &Location) {
        self.classified += 1;
        self.highest.resize(scores.len(), 0.0);
        for (highest, score) in self.highest.iter_mut().zip(scores) {
            *highest = highest.max(*score);
        }
        for (category, score) in self.policy.judge(scores) {
            let rank = self.findings.partition_point(|finding| finding.score >= score);
            self.findings.insert(rank, Finding { category, score, location: location.clone() });
            self.drop_surplus_finding();
        }
    }

    /// Drops the lowest, but never a category's last: the report must say where each was found.
    fn drop_surplus_finding(&mut self) {
        if self.findings.len() > MAX_LISTED {
            let has_company = |finding: &Finding| {
                self.findings.iter().filter(|other| other.category == finding.category).count() > 1
            };
            if let Some(lowest) = self.findings.iter().rposition(has_company) {
                self.findings.remove(lowest);
            }
        }
    }

    pub fn finish(self) -> Pictures {
        let score_of = |label: &UnsafeLabel| {
            Some(LabelScore { label: label.name.clone(), score: *self.highest.get(label.index)? })
        };
        let scores: Vec<_> = self.policy.labels.iter().filter_map(score_of).collect();
        Pictures {
            categories: self
                .policy
                .judge(&self.highest)
                .into_iter()
                .map(|(category, _)| category)
                .collect(),
            confidence: scores.iter().map(|label| label.score).fold(0.0, f32::max),
            scores,
            findings: self.findings,
            classified: self.classified,
            ..Pictures::default()
        }
    }
}
