//! What to upload.

use std::path::{Path, PathBuf};

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Assembled here, so that no antivirus quarantines a checkout.
pub fn eicar() -> Vec<u8> {
    [r"X5O!P%@AP[4\PZX54(P^)7CC)7}$", "EICAR-STANDARD", "-ANTIVIRUS-TEST-FILE!$H+H*"]
        .concat()
        .into()
}

/// A file that is made unique by a stamp at its end. Cordon caches by hash.
pub struct Template(pub Vec<u8>);

impl Template {
    /// With its stamp, it has `size` bytes.
    pub fn random(size: usize) -> Self {
        let mut bytes: Vec<u8> = vec![0; size - stamp().len()];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        Self(bytes)
    }
}

pub fn stamp() -> [u8; 16] {
    fastrand::u128(..).to_be_bytes()
}
