//! Scratch space. Files have no name, so they vanish however their process ends. Only a helper
//! that insists on naming its output gets a folder, which is called after the decoder's process.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

const FOLDER_PREFIX: &str = "decoder-";

pub(crate) fn unnamed_file(scratch_dir: &Path) -> io::Result<File> {
    tempfile::tempfile_in(scratch_dir).or_else(|_| {
        create_private(scratch_dir)?;
        tempfile::tempfile_in(scratch_dir)
    })
}

/// This process's folder, removed when dropped.
pub(crate) struct Folder(PathBuf);

impl Folder {
    pub fn create(scratch_dir: &Path) -> io::Result<Self> {
        remove_folder(scratch_dir, std::process::id());
        let path = folder_of(scratch_dir, std::process::id());
        create_private(&path)?;
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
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

/// Removes what decoders left when they died together with their server, as in a power cut.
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

fn create_private(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}
