//! What one engine reports about one file.

use serde::{Deserialize, Serialize};

/// The most findings, and the most gaps, that a result keeps. It bounds a stored scan.
pub const MAX_LISTED: usize = 20;

named_enum! {
    /// A kind of scan, and the engine that performs it.
    pub enum EngineKind { Virus = "virus", Nsfw = "nsfw" }
}

named_enum! {
    /// A kind of NSFW content, in the order that the API lists them.
    pub enum Category {
        ExplicitNudity = "explicit_nudity",
        Suggestive = "suggestive",
        GraphicViolence = "graphic_violence",
    }
}

named_enum! {
    /// Why part of a file was not read.
    pub enum GapReason {
        Encrypted = "encrypted",
        LimitExceeded = "limit_exceeded",
        Undecodable = "undecodable",
        EngineUnavailable = "engine_unavailable",
        Timeout = "timeout",
    }
}

impl GapReason {
    /// Whether the fault lies with the service, so that the same file may pass later.
    pub fn is_retryable(self) -> bool {
        matches!(self, Self::EngineUnavailable | Self::Timeout)
    }
}

/// A place inside a file. All fields empty means the file itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Location {
    /// The path through archives, documents and attachments, joined with `/`.
    pub member: Option<String>,
    /// Counted from 1.
    pub page: Option<u32>,
    /// Counted from 1.
    pub frame: Option<u32>,
    pub second: Option<f64>,
}

/// Content that an engine did not read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub reason: GapReason,
    /// A sentence for the uploader that names the cause and, where known, the place.
    pub message: String,
}

/// Adds to a list of at most [`MAX_LISTED`] gaps. A full list still takes a new reason, in place of
/// a repeated one, because the verdict depends on which reasons occurred.
pub fn add_gap(gaps: &mut Vec<Gap>, gap: Gap) {
    if gaps.len() >= MAX_LISTED {
        let count = |reason: GapReason| gaps.iter().filter(|known| known.reason == reason).count();
        match gaps.iter().rposition(|known| count(known.reason) > 1) {
            Some(repeated) if count(gap.reason) == 0 => drop(gaps.remove(repeated)),
            _ => return,
        }
    }
    if !gaps.contains(&gap) {
        gaps.push(gap);
    }
}

/// Identifies the signatures, model, policy and limits behind a result. A cached result is
/// valid only while its engine still has the same fingerprint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Threat {
    pub signature: String,
    pub location: Location,
}

/// One picture that crossed a threshold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub category: Category,
    pub score: f32,
    pub location: Location,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LabelScore {
    pub label: String,
    pub score: f32,
}

/// The classifier's view of a file's pictures.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pictures {
    /// The policy applied to each label's highest score, sorted.
    pub categories: Vec<Category>,
    /// The highest unsafe score; 0 without pictures.
    pub confidence: f32,
    /// Each unsafe label's highest score.
    pub scores: Vec<LabelScore>,
    /// The highest-scoring findings, at most [`MAX_LISTED`].
    pub findings: Vec<Finding>,
    pub classified: u32,
    /// Blank, tiny or repeated pictures, which the classifier did not need to see.
    pub skipped: u32,
    /// Whether a video was sampled rather than read frame by frame.
    pub sampled: bool,
    /// Whether the file is of a type in which pictures are sought.
    pub searched: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Evidence {
    Virus(Option<Threat>),
    Nsfw(Pictures),
}

/// The outcome of an engine that ran to its end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EngineResult {
    pub evidence: Evidence,
    /// At most [`MAX_LISTED`].
    pub gaps: Vec<Gap>,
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

    pub fn found_something(&self) -> bool {
        match &self.evidence {
            Evidence::Virus(threat) => threat.is_some(),
            Evidence::Nsfw(pictures) => !pictures.categories.is_empty(),
        }
    }

    pub fn is_cacheable(&self) -> bool {
        self.gaps.is_empty() && self.fingerprint.is_some()
    }
}
