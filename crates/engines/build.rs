//! Digests the code that reads files, so that cached results lapse when it changes.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};

const READERS: [&str; 4] = ["src", "kernels/src", "../media/src", "../../Cargo.lock"];

fn main() -> io::Result<()> {
    let mut hasher = Sha256::new();
    for path in READERS {
        println!("cargo::rerun-if-changed={path}");
        add(Path::new(path), &mut hasher)?;
    }
    println!("cargo::rustc-env=READER_DIGEST={:?}", hasher.finalize().as_slice());
    Ok(())
}

fn add(path: &Path, hasher: &mut Sha256) -> io::Result<()> {
    if !path.is_dir() {
        return fs::read(path).map(|content| hasher.update(Sha256::digest(content)));
    }
    let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut paths: Vec<PathBuf> = entries.collect::<io::Result<_>>()?;
    paths.sort();
    paths.iter().try_for_each(|path| add(path, hasher))
}
