use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

/// Assembled here, so that no antivirus quarantines a checkout.
pub fn eicar() -> Vec<u8> {
    [r"X5O!P%@AP[4\PZX54(P^)7CC)7}$", "EICAR-STANDARD", "-ANTIVIRUS-TEST-FILE!$H+H*"]
        .concat()
        .into()
}

/// Harmless, and different every time, so that no cache has seen it.
pub fn unique_file() -> Vec<u8> {
    format!("a harmless note, number {}\n", fastrand::u128(..)).into()
}

pub fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub fn sample(name: &str) -> Vec<u8> {
    std::fs::read(fixture_path("samples").join(name)).unwrap()
}

pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().fold("sha256:".into(), |hex, byte| format!("{hex}{byte:02x}"))
}

/// Where scripts/fetch-test-models puts the real weights.
pub fn model_dir() -> PathBuf {
    let home = || std::env::home_dir().unwrap().join(".cache");
    let dir = std::env::var_os("XDG_CACHE_HOME")
        .map_or_else(home, PathBuf::from)
        .join("cordon/test-models");
    assert!(dir.join("image-safety-classifier-s.onnx").exists(), "run scripts/fetch-test-models");
    dir
}

/// Python, with what scripts/fetch-test-clients installs, and no way to an AWS account or metadata address.
pub fn python() -> std::process::Command {
    let mut command = std::process::Command::new("python3");
    command.env("PYTHONPATH", model_dir().join("../test-clients/python"));
    command.env("PYTHONDONTWRITEBYTECODE", "1").env("AWS_EC2_METADATA_DISABLED", "true");
    command
}
