//! What goes into a reading, and what comes out beside the pictures.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{ClamavCost, Confinement, Feature};

/// The file to read.
#[derive(Debug, Clone, Copy)]
pub enum Source<'a> {
    Bytes(&'a [u8]),
    File(&'a Path),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum GapReason {
    Encrypted,
    LimitExceeded,
    Undecodable,
    HelperMissing,
}

/// A part of the file that was not read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub reason: GapReason,
    /// Names the place and the cause.
    pub message: String,
}

/// How completely a file was read.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reading {
    /// At most [`Reading::MAX_GAPS`], with at least one of each reason that occurred.
    pub gaps: Vec<Gap>,
    /// Those that `gaps` has no room for.
    pub unlisted_gaps: u32,
    /// Pictures whose pixels were not delivered: they are blank, tiny, or copies.
    pub skipped: u32,
    /// Whether the file holds video, of which only some frames were taken.
    pub sampled: bool,
    /// The unpacked size of the largest member that was left to ClamAV, and not handed over.
    pub largest_left_bytes: u64,
    /// At most [`Reading::MAX_FEATURES`] of each kind.
    pub features: Vec<Feature>,
    pub unlisted_features: u32,
    /// The first reason why there may be more features: a gap, or a search that broke off.
    pub unchecked: Option<Gap>,
    pub member_types: BTreeMap<String, u32>,
    pub clamav_cost: ClamavCost,
    pub confinement: Confinement,
}

impl Reading {
    pub const MAX_GAPS: usize = 20;

    pub const MAX_FEATURES: usize = 20;

    pub(crate) fn add_feature(&mut self, feature: Feature) {
        if self.features.iter().filter(|it| it.kind == feature.kind).count() < Self::MAX_FEATURES {
            self.features.push(feature);
        } else {
            self.unlisted_features = self.unlisted_features.saturating_add(1);
        }
    }

    pub(crate) fn add_gap(&mut self, gap: Gap) {
        self.unchecked.get_or_insert_with(|| gap.clone());
        // Each reason has a place kept for it.
        let has_room = self.gaps.len() < Self::MAX_GAPS - 3;
        if self.gaps.contains(&gap) {
            return;
        }
        if has_room || self.gaps.iter().all(|known| known.reason != gap.reason) {
            self.gaps.push(gap);
        } else {
            self.unlisted_gaps = self.unlisted_gaps.saturating_add(1);
        }
    }
}

/// A failure that says nothing about the file.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("decoding was cancelled")]
    Cancelled,
    #[error("the file could not be read: {0}")]
    InputLost(io::Error),
    /// No decoder could be started, the scratch disk is full, or the decoder was killed from
    /// outside. Worth retrying.
    #[error("no decoder is available: {0}")]
    WorkerUnavailable(String),
    /// Other work has the memory. Worth retrying with a reservation of this many bytes.
    #[error("decoding must wait for {0} bytes of memory")]
    NeedsMemory(u64),
}
