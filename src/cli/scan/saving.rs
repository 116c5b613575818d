//! `--save-to`: writing each file's sanitized copy into a folder.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use cordon_domain::Hash;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::session::Session;

pub struct Destination {
    pub folder: PathBuf,
    /// The paths that were named. A copy lies as far below `folder` as its file does below these.
    pub roots: Vec<PathBuf>,
}

impl Destination {
    /// Gives the copy's path. It replaces nothing, and leaves no partial file.
    pub fn save(
        &self,
        session: &Session,
        original: &Path,
        report: &Value,
    ) -> anyhow::Result<PathBuf> {
        let mut download = session.sanitized(report["scan_id"].as_str().unwrap_or_default())?;
        let below_root =
            self.roots.iter().find_map(|root| original.strip_prefix(root).ok()?.parent());
        let folder = self.folder.join(below_root.unwrap_or(Path::new("")));
        let mut path = folder.join(original.file_name().unwrap_or_default());
        // The server's word is taken for the extension alone.
        let extension =
            report["sanitized"]["file_name"].as_str().and_then(|name| Path::new(name).extension());
        if extension.and_then(OsStr::to_str) != path.extension().and_then(OsStr::to_str) {
            path.set_extension(extension.unwrap_or_default());
        }

        fs::create_dir_all(&folder)?;
        let mut copy = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(&folder)?;
        io::copy(&mut download, &mut copy)?;
        let is_copy = |path: &Path| {
            hash_of(path).is_ok_and(|hash| report["sanitized"]["file_hash"] == hash.to_string())
        };
        ensure!(is_copy(copy.path()), "the download does not have the copy's hash");
        if !is_copy(&path) {
            ensure!(!path.exists(), "another file has the name {}", path.display());
            copy.persist_noclobber(&path)
                .map_err(|failed| failed.error)
                .with_context(|| path.display().to_string())?;
        }
        Ok(path)
    }
}

fn hash_of(path: &Path) -> io::Result<Hash> {
    let (mut file, mut hasher, mut chunk) = (File::open(path)?, Sha256::new(), vec![0; 1 << 16]);
    while let length @ 1.. = file.read(&mut chunk)? {
        hasher.update(&chunk[..length]);
    }
    Ok(Hash(hasher.finalize().into()))
}
