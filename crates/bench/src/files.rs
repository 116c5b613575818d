//! What to upload.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::ensure;

use crate::Setup;

pub fn output_of(command: &mut Command) -> anyhow::Result<Vec<u8>> {
    let output = command.output()?;
    let (program, log) = (command.get_program().display(), String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{program}: {log}");
    Ok(output.stdout)
}

/// The files of a kind that `make_files.py` knows.
pub fn seeded(setup: &Setup, kind: &str) -> anyhow::Result<Vec<PathBuf>> {
    let inputs = ["crates/bench/make_files.py", "tests/fixtures/samples/benign.jpg"];
    let mut python = Command::new(&setup.python);
    output_of(python.args(inputs.map(in_repository)).arg(&setup.files).arg(kind))?;
    listed(&setup.files.join(kind))
}

pub fn listed(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let entries = folder.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut paths: Vec<PathBuf> = entries.collect::<anyhow::Result<_>>()?;
    paths.retain(|path| path.is_file());
    paths.sort();
    Ok(paths)
}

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
