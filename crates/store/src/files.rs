//! The data directory's plain files, and how to write them durably.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{CWD, RenameFlags};

use crate::StoreError;

pub const ADMIN_TOKEN_FILE: &str = "admin-token";
pub const CERT_FILE: &str = "tls/cert.pem";
pub const KEY_FILE: &str = "tls/key.pem";
pub(crate) const DATABASE_DIR: &str = "db";
pub(crate) const SPOOL_DIR: &str = "spool";

/// Creates a folder for its owner alone. Missing parents get ordinary permissions.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    fs::create_dir_all(parent_of(path))?;
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    sync_parent(path)
}

/// Writes a file for its owner alone. After a crash it is either whole or as it was.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(parent_of(path))?;
    let partial = path.with_added_extension("partial");
    let mut file = create_private(&partial)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(&partial, path)?;
    sync_parent(path)
}

pub(crate) fn create_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)
}

pub(crate) fn sync_dir(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Swaps two folders in one step: a start that found no database would make an empty one.
/// It lasts once their parent has been synced.
pub(crate) fn exchange(one: &Path, other: &Path) -> io::Result<()> {
    rustix::fs::renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE).map_err(Into::into)
}

pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    sync_dir(parent_of(path))
}

pub(crate) fn free_bytes(on_same_disk: &File) -> io::Result<u64> {
    let disk = rustix::fs::fstatvfs(on_same_disk)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Takes the data directory for this process. The kernel releases it however the process ends.
pub(crate) fn lock(data_dir: &Path) -> Result<File, StoreError> {
    fs::create_dir_all(data_dir)?;
    let file = create_private(&data_dir.join("lock"))?;
    // A process that was just killed may hold the lock for a moment longer.
    if wait_for_lock(&file, Duration::from_millis(500))? {
        Ok(file)
    } else {
        Err(StoreError::InUse(data_dir.to_owned()))
    }
}

/// False if the file is still locked by another after `timeout`.
pub(crate) fn wait_for_lock(file: &File, timeout: Duration) -> io::Result<bool> {
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::WouldBlock) if started.elapsed() >= timeout => return Ok(false),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
