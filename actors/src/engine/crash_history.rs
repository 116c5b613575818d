//! The files that an engine had when it died, by hash, whoever sent them.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use cordon_domain::Hash;
use tokio::time::Instant;

const LIFETIME: Duration = Duration::from_secs(24 * 3600);
const MAX_FILES: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Suspicion {
    /// The engine died once, perhaps of another file.
    Suspected,
    /// It died again when this file was tried apart from the other suspects.
    Confirmed,
}

#[derive(Default)]
pub(super) struct CrashHistory {
    files: HashMap<Hash, (Suspicion, Instant)>,
    oldest_first: VecDeque<Hash>,
}

impl CrashHistory {
    pub(super) fn suspicion(&self, file: &Hash) -> Option<Suspicion> {
        self.files
            .get(file)
            .filter(|(_, at)| at.elapsed() < LIFETIME)
            .map(|(standing, _)| *standing)
    }

    pub(super) fn record(&mut self, file: Hash, standing: Suspicion) {
        if self.suspicion(&file) != Some(Suspicion::Confirmed)
            && self.files.insert(file, (standing, Instant::now())).is_none()
        {
            self.oldest_first.push_back(file);
        }
        if self.oldest_first.len() > MAX_FILES {
            self.oldest_first.pop_front().and_then(|oldest| self.files.remove(&oldest));
        }
    }

    /// The engine has read the file to its end.
    pub(super) fn clear(&mut self, file: &Hash) {
        self.files.remove(file);
    }
}
