//! What is remembered of a bucket's objects, so that each version is scanned and charged once.

use std::time::Duration;

use crate::{AccountId, Failure, Hash, Phase, Scan, ScanId, Timestamp, Verdict};

/// Scans of one version, when each fails in a way that may pass.
pub const MAX_OBJECT_SCANS: u32 = 10;

/// Names one version of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectVersion {
    pub account: AccountId,
    pub bucket: String,
    pub key: String,
    pub stamp: Stamp,
}

/// What a listing and a download both say of an object. Tagging it changes none of this.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub modified_secs: i64,
    pub size_bytes: u64,
    /// Without its quotes.
    pub etag: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectRecord {
    /// It cannot be scanned, under this limit on size. Nothing was charged.
    Refused {
        max_bytes: u64,
    },
    /// Its result is not in the bucket yet.
    Open {
        scan: ScanId,
        scans: u32,
    },
    /// It has been tagged or moved, as the settings with this hash ask.
    Settled {
        scan: ScanId,
        scans: u32,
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
    Settling(ScanId),
}

impl ObjectRecord {
    pub fn need(
        record: Option<Self>,
        current_settings: Hash,
        current_max_bytes: u64,
        now: Timestamp,
    ) -> Option<ObjectNeed> {
        match record {
            None => Some(ObjectNeed::FirstScan),
            Some(Self::Refused { max_bytes }) => {
                (max_bytes < current_max_bytes).then_some(ObjectNeed::FirstScan)
            }
            Some(Self::Open { scan, .. }) => Some(ObjectNeed::Settling(scan)),
            Some(Self::Settled { scan, settings, .. }) => {
                (settings != current_settings).then_some(ObjectNeed::Settling(scan))
            }
            Some(Self::Failed { scans, retry_at }) => {
                (scans < MAX_OBJECT_SCANS && retry_at <= now).then_some(ObjectNeed::AnotherScan)
            }
        }
    }

    pub fn scans(self) -> u32 {
        match self {
            Self::Refused { .. } => 0,
            Self::Open { scans, .. } | Self::Settled { scans, .. } | Self::Failed { scans, .. } => {
                scans
            }
        }
    }

    /// The pause doubles with each failure.
    pub fn failed(scans: u32, first_pause: Duration, now: Timestamp) -> Self {
        let doublings: u32 = scans.clamp(1, MAX_OBJECT_SCANS) - 1;
        Self::Failed { scans, retry_at: now + first_pause * (1 << doublings) }
    }
}

impl Scan {
    /// Whether it failed by the service's fault, so that the same file may pass later.
    pub fn is_retryable(&self) -> bool {
        match self.phase {
            Phase::Complete { verdict: Verdict::Failed, .. } => {
                self.gaps().any(|(_, gap)| gap.reason.is_retryable())
            }
            Phase::Failed { failure, .. } => {
                matches!(failure, Failure::FileLost | Failure::KeptCrashing)
            }
            _ => false,
        }
    }
}
