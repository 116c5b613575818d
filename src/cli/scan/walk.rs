//! Finding the files under the paths that were named.

use std::collections::HashSet;
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use walkdir::WalkDir;

use super::Outcome;

pub struct Entry {
    pub path: PathBuf,
    pub size_bytes: u64,
    /// For what will not be sent.
    pub known_outcome: Option<Outcome>,
}

impl Entry {
    fn with_outcome(path: &Path, outcome: Outcome) -> Self {
        Self { path: path.to_owned(), size_bytes: 0, known_outcome: Some(outcome) }
    }
}

/// In the order given, and by name within a folder. Nothing is left out without an entry, and
/// only what holds no bytes of its own is skipped: whatever cannot be read is an error.
pub fn entries(paths: &[PathBuf], follow_links: bool) -> Vec<Entry> {
    let mut found = Vec::new();
    // Without this, links that join up again would multiply the work at each level.
    let mut folders = HashSet::new();
    for root in paths {
        let mut walk =
            WalkDir::new(root).follow_links(follow_links).sort_by_file_name().into_iter();
        while let Some(step) = walk.next() {
            let entry = match step {
                Ok(entry) => entry,
                Err(error) => {
                    found.push(Entry::with_outcome(
                        error.path().unwrap_or(root),
                        unwalkable(&error),
                    ));
                    continue;
                }
            };
            let (path, is_named) = (entry.path(), entry.depth() == 0);
            let follows = is_named || follow_links;
            let outcome = match if follows { path.metadata() } else { path.symlink_metadata() } {
                Err(error) => Outcome::Error(error.to_string()),
                Ok(file) if file.is_file() => {
                    found.push(Entry {
                        path: path.into(),
                        size_bytes: file.len(),
                        known_outcome: None,
                    });
                    continue;
                }
                Ok(folder) if folder.is_dir() => {
                    if folders.insert((folder.dev(), folder.ino())) {
                        continue;
                    }
                    walk.skip_current_dir();
                    Outcome::Skipped("a folder that is already listed")
                }
                Ok(other) if is_named => Outcome::Error(format!("{}, not a file", kind(&other))),
                Ok(other) => Outcome::Skipped(kind(&other)),
            };
            found.push(Entry::with_outcome(path, outcome));
        }
    }
    found
}

fn unwalkable(error: &walkdir::Error) -> Outcome {
    let Some(cause) = error.io_error() else {
        return Outcome::Skipped("a link to a folder that holds it");
    };
    let leads_nowhere =
        cause.kind() == ErrorKind::NotFound || Errno::from_io_error(cause) == Some(Errno::LOOP);
    if leads_nowhere && error.depth() > 0 && error.path().is_some_and(Path::is_symlink) {
        return Outcome::Skipped("a link that leads nowhere");
    }
    Outcome::Error(cause.to_string())
}

fn kind(special: &Metadata) -> &'static str {
    match special.file_type() {
        kind if kind.is_symlink() => "a link",
        kind if kind.is_fifo() => "a pipe",
        kind if kind.is_socket() => "a socket",
        _ => "a device",
    }
}
