//! Private folders for ClamAV's programs, and the user that they run as.
//!
//! The folders lie outside `data_dir`, which AppArmor keeps ClamAV out of and which may be too
//! long for a socket's path. Each is locked while in use, so an unlocked one is a leftover.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

const PREFIX: &str = "cordon-av-";
const NOBODY: User = User { uid: 65_534, gid: 65_534 };

#[derive(Clone, Copy, Debug)]
pub(super) struct User {
    pub uid: u32,
    pub gid: u32,
}

/// ClamAV parses hostile files, so it does not keep root's rights.
fn unprivileged_user() -> Option<User> {
    let clamav = || {
        let accounts = fs::read_to_string("/etc/passwd").ok()?;
        let mut fields =
            accounts.lines().find(|line| line.starts_with("clamav:"))?.split(':').skip(2);
        Some(User { uid: fields.next()?.parse().ok()?, gid: fields.next()?.parse().ok()? })
    };
    rustix::process::geteuid().is_root().then(|| clamav().unwrap_or(NOBODY))
}

/// Removed, with its content, when dropped.
pub(super) struct Scratch {
    path: PathBuf,
    /// Set if the folder was handed to another user.
    owner: Option<User>,
    /// The lock also keeps systemd-tmpfiles from ageing the content away.
    _lock: File,
}

impl Scratch {
    pub fn create(temp_dir: &Path) -> io::Result<Self> {
        Self::try_create(temp_dir).map_err(|error| {
            let message =
                format!("cannot make a folder in {} (virus.temp_dir): {error}", temp_dir.display());
            io::Error::new(error.kind(), message)
        })
    }

    fn try_create(temp_dir: &Path) -> io::Result<Self> {
        // It gets the name that sweeps look for only once it is locked.
        let folder = tempfile::Builder::new()
            .prefix(".")
            .rand_bytes(12)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(temp_dir)?;
        let lock = File::open(folder.path())?;
        lock.lock()?;
        let random = folder.path().file_name().unwrap_or_default().to_string_lossy();
        let path = temp_dir.join(format!("{PREFIX}{}", random.trim_start_matches('.')));
        fs::rename(folder.path(), &path)?;
        let _ = folder.keep();
        // In a container without the right to change owners, root stays root.
        let owner = unprivileged_user()
            .filter(|user| fchown(&lock, Some(user.uid), Some(user.gid)).is_ok());
        Ok(Self { path, owner, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn owner(&self) -> Option<User> {
        self.owner
    }

    /// Never follows a link, which the folder's less trusted owner could have laid.
    pub fn create_file(&self, name: impl AsRef<Path>) -> io::Result<File> {
        // freshclam refuses a proxy's password in a file that others could read.
        let file =
            File::options().write(true).create_new(true).mode(0o600).open(self.path.join(name))?;
        if let Some(user) = self.owner {
            fchown(&file, Some(user.uid), Some(user.gid))?;
        }
        Ok(file)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

/// Removes the folders of Cordons that were killed.
pub(super) fn sweep(temp_dir: &Path) {
    let ours =
        [Some(rustix::process::geteuid().as_raw()), unprivileged_user().map(|user| user.uid)];
    for entry in fs::read_dir(temp_dir).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry
                .metadata()
                .is_ok_and(|found| found.is_dir() && ours.contains(&Some(found.uid())));
        if is_ours && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
            remove(&entry.path());
        }
    }
}

fn remove(path: &Path) {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!(path = %path.display(), %error, "a temporary folder could not be removed");
        }
        _ => {}
    }
}
