//! Scratch space. Each decoder works in a folder of its own, which is called after its process.
//! Its files have no name, so they vanish however it ends, unless a helper insists on naming them.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{env, io, process};

const FOLDER_PREFIX: &str = "decoder-";

/// Makes this process's folder its working folder. It needs no right to the path from then on.
pub(crate) fn enter_own_folder(scratch_dir: &Path) -> io::Result<()> {
    remove_folder(scratch_dir, process::id());
    let folder = folder_of(scratch_dir, process::id());
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    env::set_current_dir(folder)
}

pub(crate) fn unnamed_file() -> io::Result<File> {
    tempfile::tempfile_in(".")
}

/// For the server, which has no folder of its own there.
pub(crate) fn unnamed_file_in(scratch_dir: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(scratch_dir)?;
    tempfile::tempfile_in(scratch_dir)
}

pub(crate) fn unusable(error: io::Error) -> String {
    format!("scratch space cannot be used: {error}")
}

/// A folder for the files that one run of a helper names. Removed when dropped.
pub(crate) struct Outputs;

impl Outputs {
    pub const PATH: &str = "outputs";

    pub fn create() -> io::Result<Self> {
        fs::create_dir(Self::PATH).map(|()| Self)
    }

    /// Shorter names first, so that numbers come in order.
    pub fn paths(&self) -> io::Result<Vec<PathBuf>> {
        let entries = fs::read_dir(Self::PATH)?.map(|entry| Ok(entry?.path()));
        let mut paths: Vec<PathBuf> = entries.collect::<io::Result<_>>()?;
        paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
        Ok(paths)
    }
}

impl Drop for Outputs {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(Self::PATH);
    }
}

pub(crate) fn remove_folder(scratch_dir: &Path, pid: u32) {
    // A helper that is being killed may add one last file.
    for _ in 0..3 {
        match fs::remove_dir_all(folder_of(scratch_dir, pid)) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
            _ => return,
        }
    }
}

/// Removes the folders of decoders that ended after their server.
pub(crate) fn remove_abandoned_folders(scratch_dir: &Path) {
    for entry in fs::read_dir(scratch_dir).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let pid = name.to_str().and_then(|name| name.strip_prefix(FOLDER_PREFIX)?.parse().ok());
        if let Some(pid) = pid.filter(|pid| !Path::new(&format!("/proc/{pid}")).exists()) {
            remove_folder(scratch_dir, pid);
        }
    }
}

fn folder_of(scratch_dir: &Path, pid: u32) -> PathBuf {
    scratch_dir.join(format!("{FOLDER_PREFIX}{pid}"))
}
