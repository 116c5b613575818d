//! How long an engine has lately taken over each kind of file.

use std::collections::BTreeMap;
use std::time::Duration;

use cordon_domain::FileInfo;

const LONG_FILE_BYTES: u64 = 32 << 20;
/// Guesses for a kind that has not been timed yet.
const FIRST_GUESS: Duration = Duration::from_millis(100);
const FIRST_VIDEO_GUESS: Duration = Duration::from_secs(10);
const GUESSED_BYTES_PER_SEC: f64 = 10e6;

/// Files of one media type, whose sizes are within a factor of four.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FileKind {
    media_type: String,
    least_bytes: u64,
}

impl FileKind {
    pub(super) fn of(file: &FileInfo) -> Self {
        // Odd powers of two, so that `LONG_FILE_BYTES` begins a kind.
        let least_bytes: u64 = 1 << ((file.size_bytes.max(2).ilog2() - 1) | 1);
        Self { media_type: file.media_type.clone(), least_bytes }
    }

    /// Whether to treat it as long work from the start.
    pub(super) fn looks_long(&self) -> bool {
        self.least_bytes >= LONG_FILE_BYTES || self.is_video()
    }

    fn is_video(&self) -> bool {
        self.media_type.starts_with("video/")
    }
}

/// A moving average for each kind that the pool has been given. `None` until one has finished.
#[derive(Default)]
pub(super) struct DurationEstimates(BTreeMap<FileKind, Option<Duration>>);

impl DurationEstimates {
    pub(super) fn note(&mut self, kind: &FileKind) {
        self.0.entry(kind.clone()).or_default();
    }

    /// If not, the engine may well answer such files without the pool.
    pub(super) fn has_seen_type_of(&self, kind: &FileKind) -> bool {
        self.0.keys().any(|seen| seen.media_type == kind.media_type)
    }

    pub(super) fn observe(&mut self, kind: &FileKind, taken: Duration) {
        let mean = self.0.entry(kind.clone()).or_default();
        *mean = Some(mean.map_or(taken, |mean| (mean * 3 + taken) / 4));
    }

    pub(super) fn expected(&self, kind: &FileKind) -> Duration {
        self.0.get(kind).copied().flatten().unwrap_or_else(|| {
            let reading =
                Duration::from_secs_f64(2.0 * kind.least_bytes as f64 / GUESSED_BYTES_PER_SEC);
            reading + if kind.is_video() { FIRST_VIDEO_GUESS } else { FIRST_GUESS }
        })
    }
}
