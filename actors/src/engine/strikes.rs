//! The files that an engine had when it died, by hash, whoever sent them.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use cordon_domain::Hash;
use tokio::time::Instant;

const LIFETIME: Duration = Duration::from_secs(24 * 3600);
const MAX_FILES: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// The engine died once, perhaps of another file.
    Suspect,
    /// It died again when this file was tried apart from the other suspects.
    Killer,
}

#[derive(Default)]
pub(super) struct Strikes {
    files: HashMap<Hash, (Standing, Instant)>,
    oldest_first: VecDeque<Hash>,
}

impl Strikes {
    pub(super) fn standing(&self, file: &Hash) -> Option<Standing> {
        self.files
            .get(file)
            .filter(|(_, at)| at.elapsed() < LIFETIME)
            .map(|(standing, _)| *standing)
    }

    pub(super) fn record(&mut self, file: Hash, standing: Standing) {
        if self.standing(&file) != Some(Standing::Killer)
            && self.files.insert(file, (standing, Instant::now())).is_none()
        {
            self.oldest_first.push_back(file);
        }
        if self.oldest_first.len() > MAX_FILES {
            self.oldest_first.pop_front().and_then(|oldest| self.files.remove(&oldest));
        }
    }

    /// The engine has read the file to its end.
    pub(super) fn acquit(&mut self, file: &Hash) {
        self.files.remove(file);
    }
}
