//! sled, made durable and isolated.
//!
//! sled shows a write to readers at once, and its `flush` does not reach the disk's own cache.
//! So a write first saves the old values in an undo mask, through which everyone reads until
//! the sync has succeeded. If it fails, the same mask rolls the write back.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use crate::StoreError;
use crate::files::{create_private_dir, free_bytes, sync_dir, wait_for_lock};
use crate::keys::{self, Key};
use crate::transaction::Transaction;
use crate::view::{Mask, Order, Record, View};

/// sled counts a page by its size on disk; in memory it takes several times that.
const CACHE_BYTES: u64 = 24 << 20;
/// Below this, writes are refused before sled can meet a full disk and need reopening.
const MIN_FREE_BYTES: u64 = 2 << 20;
const SLED_CLOSING_TIME: Duration = Duration::from_secs(5);
/// Long reads take this many records at a time, and let the writer in between.
const RECORDS_PER_READ: usize = 256;

pub(crate) struct Database {
    path: PathBuf,
    shared: RwLock<Shared>,
    writer: Mutex<Syncer>,
}

struct Shared {
    /// `None` only after a reopening has failed.
    sled: Option<sled::Db>,
    /// Not empty between writes means that the last write did not finish.
    undo: Mask,
    snapshots: Vec<Weak<Mutex<Mask>>>,
}

struct Syncer {
    log_file: File,
    blob_dir: PathBuf,
    synced_blobs: HashSet<OsString>,
}

/// The records as they stood at one moment, while writes go on.
pub(crate) struct Snapshot<'a> {
    database: &'a Database,
    frozen: Arc<Mutex<Mask>>,
}

impl Database {
    pub(crate) fn open(path: &Path) -> Result<Self, StoreError> {
        create_private_dir(path)?;
        let sled: sled::Db = open_sled(path)?;
        let mut syncer = Syncer {
            log_file: File::open(path.join("db"))?,
            blob_dir: path.join("blobs"),
            synced_blobs: HashSet::new(),
        };
        // After a kill, sled recovers writes that were never synced; they are about to be shown.
        syncer.sync(&sled)?;
        File::open(path.join("conf"))?.sync_all()?;
        sync_dir(path)?;
        let shared = Shared { sled: Some(sled), undo: Mask::new(), snapshots: Vec::new() };
        Ok(Self { path: path.to_owned(), shared: RwLock::new(shared), writer: Mutex::new(syncer) })
    }

    /// `read` sees only synced records, and all of them as of one moment. It must be brief,
    /// and must not call back into the database.
    pub(crate) fn read<T>(
        &self,
        read: impl FnOnce(View<'_>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let shared = self.shared.read();
        read(View { tree: shared.sled.as_ref().ok_or(StoreError::Closed)?, mask: &shared.undo })
    }

    pub(crate) fn snapshot(&self) -> Snapshot<'_> {
        let mut shared = self.shared.write();
        let frozen = Arc::new(Mutex::new(shared.undo.clone()));
        shared.snapshots.push(Arc::downgrade(&frozen));
        Snapshot { database: self, frozen }
    }

    /// Applies all of `stage`'s changes and syncs them, or none of them.
    pub(crate) fn write<T>(
        &self,
        stage: impl FnOnce(&mut Transaction<'_>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut syncer = self.writer.lock();
        if !self.shared.read().undo.is_empty() {
            syncer.require_space()?;
            self.roll_back(&mut syncer)?;
        }
        let sled: sled::Db = self.shared.read().sled.clone().ok_or(StoreError::Closed)?;
        let mut transaction = Transaction::new(&sled);
        let staged: T = stage(&mut transaction)?;
        let changes: Mask = transaction.into_changes();
        if changes.is_empty() {
            return Ok(staged);
        }
        syncer.require_space()?;
        let undo = changes.keys().map(|key| Ok((key.clone(), sled.get(key)?)));
        self.mask(undo.collect::<Result<Mask, StoreError>>()?);
        let applied = sled.apply_batch(batch(changes)).map_err(StoreError::from);
        if let Err(error) = applied.and_then(|()| syncer.sync(&sled)) {
            drop(sled);
            // Before anyone hears of the failure, if it can be done. If not, the next write tries.
            let _ = syncer.require_space().and_then(|()| self.roll_back(&mut syncer));
            return Err(error);
        }
        let _synced: Mask = std::mem::take(&mut self.shared.write().undo);
        Ok(staged)
    }

    fn mask(&self, undo: Mask) {
        let mut shared = self.shared.write();
        shared.snapshots.retain(|snapshot| {
            let Some(frozen) = snapshot.upgrade() else { return false };
            let mut frozen = frozen.lock();
            for (key, old) in &undo {
                frozen.entry(key.clone()).or_insert_with(|| old.clone());
            }
            true
        });
        shared.undo = undo;
    }

    /// sled refuses all writes after one has failed, until it is reopened. The failed write
    /// may or may not have reached the log, so its old values are written back either way.
    fn roll_back(&self, syncer: &mut Syncer) -> Result<(), StoreError> {
        tracing::warn!("reopening the database after a failed write");
        let mut shared = self.shared.write();
        shared.sled = None;
        let sled: sled::Db = open_sled(&self.path)?;
        shared.sled = Some(sled.clone());
        sled.apply_batch(batch(shared.undo.clone()))?;
        syncer.sync(&sled)?;
        shared.undo.clear();
        Ok(())
    }
}

impl Syncer {
    fn require_space(&self) -> Result<(), StoreError> {
        if free_bytes(&self.log_file)? < MIN_FREE_BYTES {
            Err(StoreError::DiskFull)
        } else {
            Ok(())
        }
    }

    fn sync(&mut self, sled: &sled::Db) -> Result<(), StoreError> {
        sled.flush()?;
        self.sync_new_blobs()?;
        Ok(self.log_file.sync_data()?)
    }

    /// sled puts an oversized page in a file of its own, which it never syncs.
    fn sync_new_blobs(&mut self) -> std::io::Result<()> {
        let names = fs::read_dir(&self.blob_dir)?.map(|entry| Ok(entry?.file_name()));
        let blobs: HashSet<OsString> = names.collect::<std::io::Result<_>>()?;
        let mut any_new = false;
        for name in blobs.difference(&self.synced_blobs) {
            match File::open(self.blob_dir.join(name)) {
                Ok(blob) => blob.sync_data()?,
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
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

impl Snapshot<'_> {
    pub(crate) fn read<T>(
        &self,
        read: impl FnOnce(View<'_>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.database.read(|view| read(View { tree: view.tree, mask: &self.frozen.lock() }))
    }

    /// Visits, in order, every record whose key starts with `prefix`.
    pub(crate) fn for_each(
        &self,
        prefix: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut rest: Range<Key> = prefix.to_vec()..keys::after(prefix);
        loop {
            let records: Vec<Record> =
                self.read(|view| view.range(rest.clone(), Order::Ascending, RECORDS_PER_READ))?;
            records.iter().try_for_each(|(key, value)| visit(key, value))?;
            let Some((last, _)) = records.last() else { return Ok(()) };
            rest.start = [last, &[0][..]].concat();
        }
    }
}

fn open_sled(path: &Path) -> Result<sled::Db, StoreError> {
    // sled's own threads keep its file locked for a moment after the last handle is dropped.
    if let Ok(log_file) = File::open(path.join("db")) {
        wait_for_lock(&log_file, SLED_CLOSING_TIME)?;
        // Opening writes an index of the log, which must not be more durable than the log.
        log_file.sync_data()?;
    }
    // No background flusher: every write is followed by a flush of our own.
    Ok(sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?)
}

fn batch(changes: Mask) -> sled::Batch {
    let mut batch = sled::Batch::default();
    for (key, value) in changes {
        match value {
            Some(value) => batch.insert(key, value),
            None => batch.remove(key),
        }
    }
    batch
}
