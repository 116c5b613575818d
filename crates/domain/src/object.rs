//! What is remembered of a bucket's objects, so that each version is scanned and charged once.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{AccountId, Failure, Hash, Metadata, Move, Phase, Scan, ScanId, Timestamp, Verdict};

/// Scans of one version, when each fails in a way that may pass.
pub const MAX_OBJECT_SCANS: u32 = 10;

/// Names one version of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectVersion {
    pub account: AccountId,
    pub bucket: String,
    pub key: String,
    pub stamp: StampDigest,
}

/// What a listing and a download both say of an object. Tagging it changes none of this.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub modified_secs: i64,
    pub size_bytes: u64,
    /// Without its quotes.
    pub etag: String,
}

pub type StampDigest = [u8; 16];

impl Stamp {
    pub fn digest(&self) -> StampDigest {
        let text = format!("{} {} {}", self.modified_secs, self.size_bytes, self.etag);
        Hash::of(text.as_bytes()).0.as_chunks().0[0]
    }
}

/// The `metadata` of an object's scan, which leads from the scan back to the object.
#[derive(Serialize, Deserialize)]
pub struct ObjectMetadata {
    pub bucket: String,
    pub etag: String,
    pub key: String,
    pub version_id: Option<String>,
}

impl ObjectMetadata {
    /// A client can send the same fields, so only an object's record proves that a scan is its own.
    pub fn of(scan: &Scan) -> Option<Self> {
        serde_json::from_str(scan.metadata.as_json()).ok()
    }

    /// `None` for a key of control characters, which grows past the limit when it is escaped.
    pub fn encode(&self) -> Option<Metadata> {
        Metadata::parse(&serde_json::to_string(self).ok()?).ok()
    }
}

/// Where and when a version was found. Both are empty in the records of format 4.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ObjectOrigin {
    /// The name of its `[buckets.NAME]` section. Two stores may have buckets of the same name.
    pub section: String,
    /// By the store's clock. It tells which of a key's uploads is the newest.
    pub modified_secs: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ObjectRecord {
    /// It cannot be scanned, under these settings. Nothing was charged.
    Refused {
        max_bytes: u64,
        settings: Option<Hash>,
    },
    /// The bucket does not show its current answer yet.
    Open {
        scan: ScanId,
        scans: u32,
        origin: ObjectOrigin,
        progress: Move,
    },
    /// It has been tagged or moved, as the settings with this hash ask.
    Settled {
        scan: ScanId,
        scans: u32,
        origin: ObjectOrigin,
        settings: Hash,
    },
    Failed {
        scans: u32,
        retry_at: Timestamp,
    },
}

/// What a version still needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectNeed {
    FirstScan,
    /// It is free.
    AnotherScan,
    Move,
}

impl ObjectRecord {
    pub fn need(
        record: Option<&Self>,
        current_settings: Hash,
        current_max_bytes: u64,
        now: Timestamp,
    ) -> Option<ObjectNeed> {
        match record {
            None => Some(ObjectNeed::FirstScan),
            Some(Self::Refused { max_bytes, settings }) => {
                let may_pass =
                    *max_bytes < current_max_bytes || *settings != Some(current_settings);
                may_pass.then_some(ObjectNeed::FirstScan)
            }
            Some(Self::Open { .. }) => Some(ObjectNeed::Move),
            Some(Self::Settled { settings, .. }) => {
                (*settings != current_settings).then_some(ObjectNeed::Move)
            }
            Some(Self::Failed { scans, retry_at }) => {
                (*scans < MAX_OBJECT_SCANS && *retry_at <= now).then_some(ObjectNeed::AnotherScan)
            }
        }
    }

    pub fn scans(&self) -> u32 {
        match self {
            Self::Refused { .. } => 0,
            Self::Open { scans, .. } | Self::Settled { scans, .. } | Self::Failed { scans, .. } => {
                *scans
            }
        }
    }

    /// The scan that answers for this version.
    pub fn scan(&self) -> Option<(ScanId, &ObjectOrigin)> {
        match self {
            Self::Open { scan, origin, .. } | Self::Settled { scan, origin, .. } => {
                Some((*scan, origin))
            }
            Self::Refused { .. } | Self::Failed { .. } => None,
        }
    }

    /// The record with this move under way. `None` for one that has no scan.
    pub fn with_move(&self, progress: Move) -> Option<Self> {
        let (scan, origin) = self.scan()?;
        Some(Self::Open { scan, scans: self.scans(), origin: origin.clone(), progress })
    }

    /// The pause doubles with each failure.
    pub fn failed(scans: u32, first_pause: Duration, now: Timestamp) -> Self {
        let doublings = scans.clamp(1, MAX_OBJECT_SCANS) - 1;
        Self::Failed { scans, retry_at: now + first_pause * (1 << doublings) }
    }
}

impl Scan {
    /// Whether it failed by the service's fault, so that the same file may pass later.
    pub fn is_retryable(&self) -> bool {
        match self.phase {
            Phase::Complete { .. } if self.current_verdict() == Verdict::Failed => {
                self.may_pass_later()
            }
            Phase::Failed { failure, .. } => {
                matches!(failure, Failure::FileLost | Failure::KeptCrashing)
            }
            _ => false,
        }
    }
}
