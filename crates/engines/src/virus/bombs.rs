//! Bombs: small files that unpack to so much that clamd would spend minutes on them.

use cordon_media::{PartKind, Walk, WalkLimits};
use cordon_memory::MIB;
use memchr::memmem::find_iter;

use super::LARGEST_FILE_BYTES;

/// A larger file that unpacks past the limits may be an ordinary archive.
const MAX_BOMB_BYTES: u64 = 32 * MIB;
/// Under a lower `max_expanded_bytes`, what exceeds it is no burden to clamd.
const LEAST_BOMB_LIMIT_BYTES: u64 = 1024 * MIB;
/// The marks by which clamd finds an archive in the middle of a file.
const ARCHIVE_MARKS: [&[u8]; 6] =
    [b"PK\x03\x04", b"PK\x01\x02", b"7z\xbc\xaf", b"Rar!\x1a", b"MSCF\0", b"%PDF-"];

/// For each part, whether it is a bomb.
pub(super) fn find(walk: &Walk, limits: &WalkLimits) -> Vec<bool> {
    let mut is_bomb = vec![false; walk.parts.len()];
    for (index, part) in walk.parts.iter().enumerate() {
        let is_too_large = (part.exceeds_limit
            && limits.max_expanded_bytes >= LEAST_BOMB_LIMIT_BYTES)
            || (part.available_bytes() > LARGEST_FILE_BYTES && part.kind == PartKind::Other);
        for outer in walk.lineage(index).filter(|_| is_too_large) {
            is_bomb[outer] = walk.parts[outer].available_bytes() <= MAX_BOMB_BYTES;
        }
    }
    is_bomb
}

/// Changes one byte of each mark that would make clamd unpack the bomb. Every other byte stays
/// where it is, so signatures still match, except those of the whole file's hash.
pub(super) fn disarm(bytes: &mut [u8], kind: PartKind) {
    let marks = ARCHIVE_MARKS.iter().flat_map(|mark| find_iter(bytes, mark));
    let mut starts = Vec::from_iter(marks);
    starts.extend(
        matches!(kind, PartKind::Archive | PartKind::Document | PartKind::Tar).then_some(0),
    );
    for start in starts {
        bytes[start] = b'?';
    }
}
