//! Malware that is found in a file after its scan has ended. The verdict stays, and the answer changes.

use serde::{Deserialize, Serialize};

use crate::{Hash, Location, Scan, Threat, Timestamp, Track, Transfers};

/// A result keeps the hashes of the file, and of its parts until it has this many.
pub const MAX_HASHED_PARTS: usize = 24;

/// What hash signatures know a part by. It is stored by position, to keep a scan's record small.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(usize, u64, [u64; 3])", into = "(usize, u64, [u64; 3])")]
#[derive(derive_more::From, derive_more::Into)]
pub struct PartHashes {
    /// Its number in the walk.
    pub index: usize,
    pub size_bytes: u64,
    /// Its MD5, SHA-1 and SHA-256, each as [`short_hash`] gives it.
    pub hashes: [u64; 3],
}

/// A hash's first 8 bytes. Together with the size, they are too many to match by chance.
pub fn short_hash(hash: &[u8]) -> u64 {
    hash.first_chunk().copied().map_or(0, u64::from_be_bytes)
}

#[derive(Clone, Debug, PartialEq)]
pub struct LateThreat {
    pub threat: Threat,
    pub at: Timestamp,
}

impl Scan {
    /// The hashes of its file's parts. A scan that stored none still has the file's SHA-256.
    pub fn part_hashes(&self) -> Vec<PartHashes> {
        let results = self.tracks.values().filter_map(Track::result);
        let stored = Vec::from_iter(results.flat_map(|result| &result.hashes).copied());
        let own = |Hash(hash), size_bytes| PartHashes {
            index: 0,
            size_bytes,
            hashes: [short_hash(&hash); 3],
        };
        match &self.file {
            Some(file) if stored.is_empty() => vec![own(file.hash, file.size_bytes)],
            _ => stored,
        }
    }

    /// The place of the part with this number, if the scan lists it.
    pub fn location_of(&self, index: usize) -> Location {
        let results = self.tracks.values().filter_map(Track::result);
        let listed = results.flat_map(|result| &result.parts.listed).find(|row| row.index == index);
        Location { member: listed.and_then(|row| row.part.member.clone()), ..Location::default() }
    }

    /// Whether a finding would be news.
    pub fn may_get_late_threat(&self) -> bool {
        self.is_finished() && self.file.is_some() && !self.has_virus()
    }

    /// It ends the holding of the file and of its copy.
    pub fn add_late_threat(&mut self, threat: Threat, at: Timestamp) {
        self.late_threat = Some(LateThreat { threat, at });
        (self.held_until, self.copy_held_until, self.transfers) =
            (None, None, Transfers::default());
    }
}
