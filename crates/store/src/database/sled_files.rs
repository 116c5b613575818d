//! Opening sled, and getting its files onto the disk, which its own `flush` does not do.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::Advice;

use crate::StoreError;
use crate::files::{free_bytes, sync_dir, wait_for_lock};

/// sled counts a page by its size on disk; in memory it takes several times that.
const CACHE_BYTES: u64 = 24 << 20;
/// Below this, writes are refused before sled can meet a full disk and need reopening.
const MIN_FREE_BYTES: u64 = 2 << 20;
const SLED_CLOSING_TIME: Duration = Duration::from_secs(5);

pub(crate) fn open_sled(path: &Path, after_failure: bool) -> Result<sled::Db, StoreError> {
    if let Ok(log_file) = File::open(path.join("db")) {
        // sled's own threads keep its file locked for a moment after the last handle is dropped.
        wait_for_lock(&log_file, SLED_CLOSING_TIME)?;
        // Opening writes an index of the log, which must not be more durable than the log.
        let synced = log_file.sync_data();
        if after_failure || synced.is_err() {
            forget_cached_pages(path)?;
        }
        synced?;
    }
    // No background flusher: a flush is of no use without a sync of our own.
    Ok(sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?)
}

/// After a failed sync, Linux may go on showing pages that never reached the disk. sled must not
/// recover from those, or it would find nothing to write again, and the journal would be emptied.
pub(super) fn forget_cached_pages(path: &Path) -> io::Result<()> {
    let blobs = fs::read_dir(path.join("blobs"))?.map(|entry| File::open(entry?.path()));
    for file in std::iter::once(File::open(path.join("db"))).chain(blobs) {
        let file = file?;
        // Whether or not this works, it leaves no page dirty, and only clean ones can be dropped.
        let _ = file.sync_data();
        rustix::fs::fadvise(&file, 0, None, Advice::DontNeed)?;
    }
    Ok(())
}

pub(super) struct SledFiles {
    log_file: File,
    blob_dir: PathBuf,
    synced_blobs: HashSet<OsString>,
}

impl SledFiles {
    /// sled must have been opened, which makes them.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        File::open(path.join("conf"))?.sync_all()?;
        sync_dir(path)?;
        let (blob_dir, synced_blobs) = (path.join("blobs"), HashSet::new());
        Ok(Self { log_file: File::open(path.join("db"))?, blob_dir, synced_blobs })
    }

    pub(super) fn log_bytes(&self) -> io::Result<u64> {
        Ok(self.log_file.metadata()?.len())
    }

    pub(super) fn require_space(&self) -> Result<(), StoreError> {
        self.require_free(MIN_FREE_BYTES)
    }

    pub(super) fn require_space_for_copy(&self) -> Result<(), StoreError> {
        self.require_free(MIN_FREE_BYTES + self.log_bytes()?)
    }

    fn require_free(&self, bytes: u64) -> Result<(), StoreError> {
        if free_bytes(&self.log_file)? < bytes { Err(StoreError::DiskFull) } else { Ok(()) }
    }

    pub(super) fn sync(&mut self, sled: &sled::Db) -> Result<(), StoreError> {
        sled.flush()?;
        self.sync_new_blobs()?;
        Ok(self.log_file.sync_data()?)
    }

    /// sled puts a page of over 128 KiB in a file of its own, which it never syncs. Records are
    /// small enough that this is rare.
    pub(super) fn sync_new_blobs(&mut self) -> io::Result<()> {
        let names = fs::read_dir(&self.blob_dir)?.map(|entry| Ok(entry?.file_name()));
        let blobs: HashSet<OsString> = names.collect::<io::Result<_>>()?;
        let mut any_new = false;
        for name in blobs.difference(&self.synced_blobs) {
            match File::open(self.blob_dir.join(name)) {
                Ok(blob) => blob.sync_data()?,
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
            any_new = true;
        }
        if any_new {
            sync_dir(&self.blob_dir)?;
        }
        self.synced_blobs = blobs;
        Ok(())
    }
}
