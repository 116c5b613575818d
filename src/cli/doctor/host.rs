//! Checks of the disk and the memory.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cordon_engines::Diagnosis;
use cordon_store::{ADMIN_TOKEN_FILE, KEY_FILE};
use indicatif::HumanBytes;
use rustix::fs::Access;

use crate::config::Config;

pub(super) fn check_data_dir(config: &Config) -> Vec<Diagnosis> {
    let subject = "data_dir";
    let dir = std::path::absolute(&config.data_dir).unwrap_or(config.data_dir.clone());
    let is_there = |path: &&Path| path.symlink_metadata().is_ok();
    let nearest = dir.ancestors().find(is_there).unwrap_or(&dir);
    if !nearest.is_dir() {
        let problem = format!("{} is not a folder", nearest.display());
        return vec![Diagnosis::fault(subject, problem, "move it away, or change data_dir")];
    }
    // Trying the server as root leaves files here that its own user cannot change.
    let inside = dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let inside =
        inside.filter(|path| !path.ends_with("lost+found") && !path.ends_with("config.toml"));
    for path in [nearest.to_owned()].into_iter().chain(inside) {
        if let Err(error) = rustix::fs::access(&path, Access::WRITE_OK)
            && error.kind() != ErrorKind::NotFound
        {
            let problem = format!("cannot write to {}: {error}", path.display());
            let fix = format!("run this as the server's user, or give it {}", dir.display());
            return vec![Diagnosis::fault(subject, problem, fix)];
        }
    }
    let state = if nearest == dir { "is writable" } else { "will be created" };
    let mut checks = vec![Diagnosis::ok(subject, format!("{} {state}", dir.display()))];
    checks.extend(
        [ADMIN_TOKEN_FILE, KEY_FILE].iter().filter_map(|name| check_secret(&dir.join(name))),
    );
    checks.push(check_space(config, nearest));
    checks
}

fn check_secret(path: &Path) -> Option<Diagnosis> {
    (path.metadata().ok()?.mode() & 0o007 != 0).then(|| {
        let problem = format!("{} is open to every user", path.display());
        Diagnosis::warning("data_dir", problem, "restrict it to its owner, with chmod 600")
    })
}

fn check_space(config: &Config, on_disk: &Path) -> Diagnosis {
    let (subject, fix) = ("disk", "free some space, or move data_dir to a larger disk");
    let free_bytes = match rustix::fs::statvfs(on_disk) {
        Ok(disk) => disk.f_bavail.saturating_mul(disk.f_frsize),
        Err(error) => return Diagnosis::fault(subject, error.to_string(), "check data_dir's disk"),
    };
    let free = format!("{} free", HumanBytes(free_bytes));
    match free_bytes.checked_sub(config.capacity.min_free_disk_bytes) {
        None => Diagnosis::fault(
            subject,
            format!("{free}, which is below capacity.min_free_disk_bytes: uploads get 503"),
            fix,
        ),
        Some(usable) if usable < config.upload.max_bytes => {
            Diagnosis::warning(subject, format!("{free}, too little for upload.max_bytes"), fix)
        }
        Some(_) => Diagnosis::ok(subject, free),
    }
}

pub(super) fn check_memory_limit(config: &Config) -> Option<Diagnosis> {
    let (budget, there) = (config.limits.memory_bytes, cordon_memory::machine_bytes());
    (budget > there).then(|| {
        let problem = format!(
            "it is {}, but this host or container has {}",
            HumanBytes(budget),
            HumanBytes(there)
        );
        Diagnosis::warning("limits.memory_bytes", problem, "lower it, or set it to 0")
    })
}
