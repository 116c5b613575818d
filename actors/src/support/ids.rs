//! Randomness for secrets and identifiers.

use cordon_domain::Timestamp;
use parking_lot::Mutex;
use ulid::Ulid;

/// From the operating system's secure source.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0_u8; N];
    // Without this source no secret can be made safely, so there is nothing to fall back to.
    getrandom::fill(&mut bytes).expect("the operating system gave no random bytes");
    bytes
}

pub fn random_id_bits() -> u128 {
    u128::from_ne_bytes(random_bytes())
}

/// Makes ULIDs that rise strictly, so that ids sort by age even within a millisecond.
#[derive(Default)]
pub(crate) struct IdSource {
    last: Mutex<u128>,
}

impl IdSource {
    pub(crate) fn next(&self, now: Timestamp) -> u128 {
        let random = random_id_bits();
        // A step of one would tell an account how many ids went to others in between.
        let step: u128 = 1 + (random >> 80);
        let mut last = self.last.lock();
        *last = Ulid::from_parts(now.0, random).0.max(*last + step);
        *last
    }
}
