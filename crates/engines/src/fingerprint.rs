//! Digests that stay the same from one run to the next.

use cordon_domain::Fingerprint;
use sha2::{Digest, Sha256};

/// Covers the code and the helper programs that read files too, since others may read more.
pub(crate) fn fingerprint(parts: &[&str]) -> Fingerprint {
    let mut hasher = Sha256::new_with_prefix(env!("READER_DIGEST"));
    hasher.update(cordon_media::helpers_stamp());
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    let digest = hasher.finalize();
    Fingerprint(digest.iter().take(8).fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

pub(crate) fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
