//! What an account's people have decided about files, and what that asks of the engines.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    DecisionId, EngineKind, Fingerprint, Hash, Policy, Rule, Rules, Scan, Timestamp, Track,
    UnreadablePolicy,
};

const MAX_NOTE_CHARS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[derive(strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Ruling {
    Allow,
    Block,
}

/// A ruling, and who gave it.
#[derive(Clone, Debug, PartialEq)]
pub struct Review {
    pub ruling: Ruling,
    /// The rules that no longer count for these bytes. Only an `allow` has any.
    pub waive: Vec<Rule>,
    pub note: Option<String>,
    /// A login's e-mail address, or `api`.
    pub by: String,
    pub at: Timestamp,
}

impl Review {
    /// A note may speak of the uploader, so it stays with the scan that it was written on.
    pub fn without_note(&self) -> Self {
        Self { note: None, ..self.clone() }
    }
}

/// An entry of the allow or block list. It has at least one of its hashes.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub id: DecisionId,
    pub sha256: Option<Hash>,
    pub pdq: Option<Pdq>,
    pub review: Review,
}

impl Decision {
    /// The error begins with the field's name.
    pub fn validate(&self) -> Result<(), String> {
        let note_chars = self.review.note.as_ref().map_or(0, |note| note.chars().count());
        match (self.review.ruling, self.sha256, self.pdq) {
            (_, None, None) => Err("sha256 or pdq is required".into()),
            (Ruling::Allow, _, Some(_)) => Err("pdq can only block: allow takes sha256".into()),
            (Ruling::Block, ..) if !self.review.waive.is_empty() => {
                Err("waive goes only with allow".into())
            }
            _ if note_chars > MAX_NOTE_CHARS => {
                Err(format!("note must be at most {MAX_NOTE_CHARS} characters"))
            }
            _ => Ok(()),
        }
    }
}

/// A picture's perceptual hash, most significant word first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[display("{}", hex::encode(self.to_bytes()))]
pub struct Pdq(pub [u64; 4]);

impl Pdq {
    /// The most bits in which two copies of a picture differ.
    const MATCH_DISTANCE: u32 = 31;

    pub fn parse(text: &str) -> Option<Self> {
        hex::FromHex::from_hex(text).ok().map(Self::from_bytes)
    }

    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(std::array::from_fn(|word| u64::from_be_bytes(bytes.as_chunks().0[word])))
    }

    pub fn to_bytes(self) -> [u8; 32] {
        std::array::from_fn(|at| self.0[at / 8].to_be_bytes()[at % 8])
    }

    /// Whether any of a picture's hashes, one for each orientation, is near one in the list.
    pub fn any_match(hashes: &[Self], list: &[Self]) -> bool {
        let bits = |a: &Self, b: &Self, word: usize| (a.0[word] ^ b.0[word]).count_ones();
        // Half of the bits rule out nearly every pair.
        let is_near = |a: &Self, b: &Self| {
            let half = bits(a, b, 0) + bits(a, b, 1);
            half <= Self::MATCH_DISTANCE
                && half + bits(a, b, 2) + bits(a, b, 3) <= Self::MATCH_DISTANCE
        };
        list.iter().any(|listed| hashes.iter().any(|hash| is_near(hash, listed)))
    }
}

/// The account's decision on a file's bytes, as it was when the file arrived.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ArrivalDecision {
    pub ruling: Option<Ruling>,
    pub waived: Vec<Rule>,
}

/// The hashes of an account's blocked pictures.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BlockList {
    /// Identifies exactly these hashes. It is 0 for an empty list.
    pub revision: u64,
    pub hashes: Arc<[Pdq]>,
}

/// What one scan asks of an engine's checks. Scans share a result only if these are equal.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CheckOptions {
    /// Set if tiles are judged.
    pub tile_threshold: Option<f32>,
    /// Empty unless this engine is the one that matches pictures.
    pub block_list: BlockList,
    /// Whether a file with a gap can still be clean. Such results are not cached.
    pub allows_unreadable: bool,
}

impl CheckOptions {
    /// The fingerprint of a result that an engine gave under these options.
    pub fn fingerprint(&self, Fingerprint(engine): Fingerprint) -> Fingerprint {
        let tiles = self.tile_threshold.map_or(0, |score| u64::from(score.to_bits()) + 1);
        Fingerprint(engine ^ self.block_list.revision ^ tiles)
    }
}

impl Scan {
    /// The engine beside which the block list is matched. The classifier's walk decodes the
    /// pictures anyway. In a scan without it, the virus engine's walk decodes them.
    pub fn picture_matcher(&self) -> EngineKind {
        let has_classifier = *self.track(EngineKind::NSFW) != Track::Skipped;
        if has_classifier { EngineKind::NSFW } else { EngineKind::VIRUS }
    }

    pub fn check_options(
        &self,
        engine: EngineKind,
        server: &Rules,
        block_list: BlockList,
    ) -> CheckOptions {
        let tile_threshold = self.policy.as_ref().and_then(Policy::tile_threshold);
        CheckOptions {
            tile_threshold: tile_threshold.filter(|_| engine == EngineKind::NSFW),
            block_list: if engine == self.picture_matcher() {
                block_list
            } else {
                BlockList::default()
            },
            allows_unreadable: self.rules(server).unreadable == UnreadablePolicy::Allow,
        }
    }

    /// The perceptual hash of a file that is one picture.
    pub fn pdq(&self) -> Option<Pdq> {
        self.track(EngineKind::NSFW).result()?.pictures()?.pdq
    }
}
