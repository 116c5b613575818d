//! Watches the free space in clamd's temporary folder.
//!
//! A clamd that cannot write what it unpacks often answers OK, at times without logging anything,
//! and the space is free again by then. So an OK counts only if there was room all along.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::StatVfsMountFlags;

use crate::background;

pub(super) const NO_ROOM: &str = "clamd's temporary folder (virus.temp_dir) is full or read-only";

/// The fastest that clamd is taken to use up a disk.
const BYTES_PER_MILLI: u64 = 1 << 20;
const FILES_PER_MILLI: u64 = 100;
/// 8 MiB, which is less than uploads leave free where they share the disk.
const LEAST_MARGIN: Duration = Duration::from_millis(8);
const LOOKS_PER_MARGIN: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// What an unprivileged user may still write on a disk.
#[derive(Clone, Copy)]
pub(super) struct Space {
    pub bytes: u64,
    files: u64,
}

impl Space {
    pub fn of(folder: &Path) -> io::Result<Self> {
        let disk = rustix::fs::statvfs(folder)?;
        if disk.f_flag.contains(StatVfsMountFlags::RDONLY) {
            return Ok(Self { bytes: 0, files: 0 });
        }
        // A total of zero means no limit.
        let free = |free: u64, total: u64| if total == 0 { u64::MAX } else { free };
        Ok(Self {
            bytes: free(disk.f_bavail.saturating_mul(disk.f_frsize), disk.f_blocks),
            files: free(disk.f_favail, disk.f_files),
        })
    }

    pub fn is_short(self) -> bool {
        self.margin() < LEAST_MARGIN
    }

    /// How soon it could be used up.
    fn margin(self) -> Duration {
        Duration::from_millis((self.bytes / BYTES_PER_MILLI).min(self.files / FILES_PER_MILLI))
    }
}

pub(super) struct TempSpace {
    folder: PathBuf,
    record: Mutex<Record>,
}

struct Record {
    sampled_at: Instant,
    /// Zero if the last look found too little.
    margin: Duration,
    /// The last moment at which the folder may have been full.
    unreliable_until: Instant,
    short_since: Option<Instant>,
}

impl TempSpace {
    /// A thread looks until the room is dropped, and more often the less is free.
    pub fn watch(folder: &Path) -> io::Result<Arc<Self>> {
        let record = Mutex::new(Record::new(Instant::now()));
        let room = Arc::new(Self { folder: folder.to_owned(), record });
        let (watched, mut pause) = (Arc::downgrade(&room), room.sample());
        background::spawn("clamd-room", move || {
            loop {
                std::thread::sleep(pause);
                let Some(room) = watched.upgrade() else { return };
                pause = room.sample();
            }
        })?;
        Ok(room)
    }

    pub fn short_since(&self) -> Option<Instant> {
        self.record.lock().short_since
    }

    pub fn has_lasted_since(&self, start: Instant) -> bool {
        self.sample();
        self.record.lock().unreliable_until < start
    }

    /// Returns the pause until the next sample.
    fn sample(&self) -> Duration {
        let mut record = self.record.lock();
        let was_short = record.short_since.is_some();
        let pause = record.note(Space::of(&self.folder).ok(), Instant::now());
        match (was_short, record.short_since) {
            (false, Some(_)) => tracing::error!("{NO_ROOM}"),
            (true, None) => tracing::info!("clamd's temporary folder has room again"),
            _ => {}
        }
        pause
    }
}

impl Record {
    fn new(now: Instant) -> Self {
        Self { sampled_at: now, margin: Duration::ZERO, unreliable_until: now, short_since: None }
    }

    /// `None` is a folder that has gone. That is no outage: its clamd is about to be replaced.
    fn note(&mut self, space: Option<Space>, now: Instant) -> Duration {
        let margin = space.filter(|space| !space.is_short()).map(Space::margin);
        if margin.is_none() || now - self.sampled_at >= self.margin {
            self.unreliable_until = now;
        }
        (self.sampled_at, self.margin) = (now, margin.unwrap_or_default());
        self.short_since =
            space.is_some_and(Space::is_short).then(|| self.short_since.unwrap_or(now));
        margin.map_or(LONGEST_PAUSE, |margin| LONGEST_PAUSE.min(margin / LOOKS_PER_MARGIN))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Samples are `(millisecond, free MiB)`. Returns the last millisecond of unreliable replies.
    fn unreliable_until(samples: &[(u64, Option<u64>)]) -> u128 {
        let start = Instant::now();
        let mut record = Record::new(start);
        for (millis, mebibytes) in samples {
            let space = mebibytes.map(|free| Space { bytes: free << 20, files: u64::MAX });
            record.note(space, start + Duration::from_millis(*millis));
        }
        (record.unreliable_until - start).as_millis()
    }

    #[test]
    fn replies_are_unreliable_until_a_sample_finds_room() {
        assert_eq!(unreliable_until(&[(0, Some(40)), (10, Some(30)), (17, Some(8))]), 0);
        assert_eq!(unreliable_until(&[(0, Some(40)), (10, Some(7))]), 10);
        assert_eq!(unreliable_until(&[(0, Some(40)), (10, None)]), 10);
        assert_eq!(unreliable_until(&[(0, Some(7)), (2, Some(40)), (12, Some(40))]), 2);
    }

    #[test]
    fn a_look_that_comes_late_may_have_missed_a_full_disk() {
        assert_eq!(unreliable_until(&[(0, Some(40)), (39, Some(40))]), 0);
        assert_eq!(unreliable_until(&[(0, Some(40)), (41, Some(40)), (51, Some(40))]), 41);
    }
}
