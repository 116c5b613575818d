//! Content that is unpacked for the virus engine.

use serde::{Deserialize, Serialize};

use crate::Place;

/// Which of a file's content is handed over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    /// Nothing. The walk only works out the [`ClamavCost`](crate::ClamavCost).
    Survey,
    /// What ClamAV may not reach when it scans the file, or the part, around it.
    Hidden,
    /// Every member at every depth, for an archive that ClamAV cannot take in one scan.
    EveryMember,
    /// As much of a bomb as is cheap to scan: its ordinary members, and the start of the others.
    /// No container that holds one of the latter is handed over.
    Defused,
}

/// How much of a file [`Scope::EveryMember`] hands over in smaller parts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Divisible {
    /// It is no archive, so ClamAV may find things in it that no part holds.
    No,
    /// All its members, but not its own bytes.
    Members,
    /// All its members, and the bytes between them.
    Wholly,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub place: Place,
    pub bytes: u64,
    pub divisible: Divisible,
    /// Whether the walk looks inside it, and so reports what needs a password there.
    pub is_opened: bool,
}
