//! What one engine reports about one file: facts, which no setting of a threshold changes.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Contents, PartHashes, PartList, Pdq};

/// The most findings, and the most gaps, that a result keeps. It bounds a stored scan.
pub const MAX_LISTED: usize = 20;

/// A kind of NSFW content, in the order that the API lists them.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Category {
    ExplicitNudity,
    Suggestive,
    GraphicViolence,
}

/// Why part of a file was not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum GapReason {
    Encrypted,
    LimitExceeded,
    Undecodable,
    EngineUnavailable,
    Timeout,
}

impl GapReason {
    /// Whether the fault lies with the service, so that the same file may pass later.
    pub fn is_retryable(self) -> bool {
        matches!(self, Self::EngineUnavailable | Self::Timeout)
    }
}

/// A place in the file. An empty object means the file itself.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Location {
    /// The path through archives, documents and attachments, joined with `/`.
    pub member: Option<String>,
    /// Counted from 1.
    pub page: Option<u32>,
    /// Counted from 1.
    pub frame: Option<u32>,
    pub second: Option<f64>,
    /// Set if the place is a picture that was pasted into a screenshot or a collage.
    pub region: Option<Region>,
    /// How many pictures come before this one in the same place, such as a page.
    #[serde(skip)]
    pub ordinal: u32,
}

/// A rectangle in a picture, in pixels from its top left corner once it is turned upright.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Region {
    pub left: u32,
    pub top: u32,
    pub width: u32,
    pub height: u32,
}

impl fmt::Display for Region {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { left, top, width, height } = self;
        write!(out, "{width} × {height} pixels, {left} from the left and {top} from the top")
    }
}

/// As a gap's message begins.
impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.member {
            Some(member) => write!(out, "\"{member}\"")?,
            None => out.write_str("the file")?,
        }
        self.page.map_or(Ok(()), |page| write!(out, ", page {page}"))?;
        self.frame.map_or(Ok(()), |frame| write!(out, ", frame {frame}"))?;
        self.second.map_or(Ok(()), |second| write!(out, ", at {second:.1} s"))
    }
}

/// Content that an engine did not read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub reason: GapReason,
    /// A sentence for the uploader that names the cause and, where known, the place.
    pub message: String,
}

/// Adds to a list of at most [`MAX_LISTED`] gaps. A full list still takes a new reason, in place of
/// a repeated one, because the verdict depends on which reasons occurred. Tells whether one was
/// left out.
pub(crate) fn add_gap(gaps: &mut Vec<Gap>, gap: Gap) -> bool {
    if gaps.contains(&gap) {
        return false;
    }
    let is_full = gaps.len() >= MAX_LISTED;
    if is_full {
        let count = |reason: GapReason| gaps.iter().filter(|known| known.reason == reason).count();
        match gaps.iter().rposition(|known| count(known.reason) > 1) {
            Some(repeated) if count(gap.reason) == 0 => drop(gaps.remove(repeated)),
            _ => return true,
        }
    }
    gaps.push(gap);
    is_full
}

/// Identifies the signatures, model, limits and code behind a result. A cached result is
/// valid only while its engine still has the same fingerprint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint(pub u64);

/// A signature that matched.
#[derive(Clone, Debug, PartialEq)]
pub struct Threat {
    pub signature: String,
    pub location: Location,
    /// Set if the signature is a YARA rule.
    pub rule: Option<Box<YaraRule>>,
}

impl Threat {
    pub fn engine(&self) -> &'static str {
        if self.rule.is_some() { "yara" } else { "clamav" }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct YaraRule {
    pub name: String,
    /// The path of its file, within the folder of signatures.
    pub namespace: String,
    pub author: Option<String>,
    pub description: Option<String>,
}

/// One of the model's unsafe labels, with its highest score over a file's pictures.
#[derive(Clone, Debug, PartialEq)]
pub struct LabelScore {
    pub label: String,
    /// What the label stands for, once it passes that category's threshold.
    pub categories: Vec<Category>,
    pub score: f32,
}

/// One picture's scores, in the order of [`Pictures::labels`].
#[derive(Clone, Debug, PartialEq)]
pub struct ScoredPicture {
    pub location: Location,
    pub scores: Vec<f32>,
}

/// The classifier's view of a file's pictures.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pictures {
    /// Empty if no picture was classified.
    pub labels: Vec<LabelScore>,
    /// The [`MAX_LISTED`] highest-scoring pictures of each label, in the file's order.
    pub highest: Vec<ScoredPicture>,
    /// For each label, how many of the other pictures have each score, in whole hundredths.
    pub unlisted: Vec<BTreeMap<u8, u32>>,
    pub classified: u32,
    /// Those among them whose scores were lowered, because the classifier guesses on their kind.
    pub discounted: u32,
    /// Blank, tiny or repeated pictures, which the classifier did not need to see.
    pub skipped: u32,
    /// Whether a video or a long animation was sampled rather than read frame by frame.
    pub sampled: bool,
    /// Whether the file is of a type in which pictures are sought.
    pub searched: bool,
    /// Set if the file is one picture.
    pub pdq: Option<Pdq>,
}

impl Pictures {
    /// Counts one picture, given its score for each of the model's unsafe labels.
    pub fn add(&mut self, location: Location, labels: Vec<LabelScore>) {
        self.classified += 1;
        self.list(location, labels);
    }

    /// Lists scores without counting a picture, as for a copy or a region.
    pub fn list(&mut self, location: Location, labels: Vec<LabelScore>) {
        let scores: Vec<f32> = labels.iter().map(|label| label.score).collect();
        if self.labels.is_empty() {
            self.labels = labels;
        }
        for (label, score) in self.labels.iter_mut().zip(&scores) {
            label.score = label.score.max(*score);
        }
        self.highest.push(ScoredPicture { location, scores });
        let mut is_wanted = vec![false; self.highest.len()];
        for label in 0..self.labels.len() {
            let score = |picture: &usize| self.highest[*picture].scores[label];
            let mut ranking: Vec<usize> = (0..self.highest.len()).collect();
            ranking.sort_by(|a, b| score(b).total_cmp(&score(a)));
            ranking.into_iter().take(MAX_LISTED).for_each(|picture| is_wanted[picture] = true);
        }
        let mut is_wanted = is_wanted.into_iter();
        for dropped in self.highest.extract_if(.., |_| is_wanted.next() == Some(false)) {
            self.unlisted.resize(dropped.scores.len(), BTreeMap::new());
            for (counts, score) in self.unlisted.iter_mut().zip(dropped.scores) {
                *counts.entry((score * 100.0) as u8).or_default() += 1;
            }
        }
    }

    /// The highest unsafe score; 0 without pictures.
    pub fn confidence(&self) -> f32 {
        self.labels.iter().map(|label| label.score).fold(0.0, f32::max)
    }
}

/// What an engine saw in a file. [`Rules::judge`](crate::Rules::judge) says what it amounts to.
#[derive(Clone, Debug, PartialEq)]
pub enum Evidence {
    Virus(Option<Threat>),
    Nsfw(Pictures),
}

/// The outcome of an engine that ran to its end.
#[derive(Clone, Debug, PartialEq)]
pub struct EngineResult {
    pub evidence: Evidence,
    pub contents: Contents,
    pub parts: PartList,
    /// For a look-back. Only the virus check has any.
    pub hashes: Vec<PartHashes>,
    /// At most [`MAX_LISTED`].
    pub gaps: Vec<Gap>,
    /// Those that `gaps` has no room for.
    pub unlisted_gaps: u32,
    /// The signature or model version, for people. Short, since every scan stores it.
    pub version: String,
    /// `None` if the signatures may have changed during the scan; such a result is not cached.
    pub fingerprint: Option<Fingerprint>,
}

impl EngineResult {
    pub fn threat(&self) -> Option<&Threat> {
        match &self.evidence {
            Evidence::Virus(threat) => threat.as_ref(),
            Evidence::Nsfw(_) => None,
        }
    }

    pub fn pictures(&self) -> Option<&Pictures> {
        match &self.evidence {
            Evidence::Nsfw(pictures) => Some(pictures),
            Evidence::Virus(_) => None,
        }
    }

    pub fn is_cacheable(&self) -> bool {
        self.gaps.is_empty() && self.contents.unchecked.is_none() && self.fingerprint.is_some()
    }
}
