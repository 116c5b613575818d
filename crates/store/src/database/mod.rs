//! sled, made durable and isolated.
//!
//! A write is synced to the journal first. Then it joins the `recent` mask, which shows it to
//! readers all at once, and it is reported. It goes into sled before the next write. Now and then
//! a checkpoint syncs sled, and empties both. Whatever becomes of sled in between, applying them
//! to it again makes it whole.

mod journal;
mod sled_files;
mod snapshot;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use self::journal::Journal;
use self::sled_files::{SledFiles, forget_cached_pages, open_sled};
use self::snapshot::Frozen;
pub(crate) use self::snapshot::Snapshot;
use crate::StoreError;
use crate::files::create_private_dir;
use crate::transaction::Transaction;
use crate::view::{Mask, View};

/// sled takes what it has written for durable, and reuses the space of what that replaced about a
/// megabyte later. It writes a few bytes for each that it is given, so it is synced after this many.
const BYTES_PER_SYNC: usize = 256 << 10;
/// What a change counts for beside its value, since sled now and then rewrites its whole page.
const BYTES_PER_CHANGE: usize = 1024;

pub(crate) struct Database {
    path: PathBuf,
    shared: RwLock<Shared>,
    writer: Mutex<Writer>,
}

struct Shared {
    /// `None` only after a reopening has failed.
    sled: Option<sled::Db>,
    /// The changes since the last checkpoint.
    recent: Mask,
    snapshots: Vec<Weak<Frozen>>,
}

struct Writer {
    journal: Journal,
    sled_files: SledFiles,
    /// The last write, until sled has it.
    unapplied: Mask,
    bytes_since_checkpoint: usize,
    /// Set between writes, it means that the journal may hold more than `recent`, or sled less.
    needs_repair: bool,
}

impl Database {
    pub(crate) fn open(path: &Path) -> Result<Self, StoreError> {
        create_private_dir(path)?;
        let sled: sled::Db = open_sled(path, false)?;
        let mut sled_files = SledFiles::open(path)?;
        let (journal, recent) = Journal::open(&path.join("journal"))?;
        apply(&sled, &mut sled_files, &recent)?;
        let writer = Writer {
            journal,
            sled_files,
            unapplied: Mask::new(),
            bytes_since_checkpoint: 0,
            needs_repair: false,
        };
        let shared = Shared { sled: Some(sled), recent, snapshots: Vec::new() };
        let database =
            Self { path: path.to_owned(), shared: RwLock::new(shared), writer: Mutex::new(writer) };
        database.checkpoint()?;
        Ok(database)
    }

    /// `read` sees only synced records, and all of them as of one moment. It must be brief,
    /// and must not call back into the database.
    pub(crate) fn read<T>(
        &self,
        read: impl FnOnce(View<'_>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let shared = self.shared.read();
        read(View { tree: shared.sled.as_ref().ok_or(StoreError::Closed)?, mask: &shared.recent })
    }

    pub(crate) fn snapshot(&self) -> Snapshot<'_> {
        let mut shared = self.shared.write();
        let frozen = Arc::new(Frozen(Mutex::new(Some(shared.recent.clone()))));
        shared.snapshots.push(Arc::downgrade(&frozen));
        Snapshot { database: self, frozen }
    }

    /// Applies all of `stage`'s changes and syncs them, or none of them.
    pub(crate) fn write<T>(
        &self,
        stage: impl FnOnce(&mut Transaction<'_>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut writer = self.writer.lock();
        self.make_sled_whole(&mut writer)?;
        let sled: sled::Db = self.sled()?;
        let mut transaction = Transaction::new(&sled);
        let staged: T = stage(&mut transaction)?;
        let changes: Mask = transaction.into_changes();
        if changes.is_empty() {
            return Ok(staged);
        }
        writer.sled_files.require_space()?;
        writer.needs_repair = true;
        if let Err(error) = writer.journal.append(&changes) {
            drop(sled);
            // Before anyone hears of the failure, if it can be done. If not, the next write tries.
            let _ = self.repair(&mut writer);
            return Err(error.into());
        }
        self.publish(&sled, &changes);
        (writer.unapplied, writer.needs_repair) = (changes, false);
        Ok(staged)
    }

    /// Does now what the next write would have to do first.
    pub(crate) fn catch_up(&self) {
        let _tried_again_by_the_next_write = self.make_sled_whole(&mut self.writer.lock());
    }

    /// Whether a fault is left over, for the next write to mend.
    pub(crate) fn needs_repair(&self) -> bool {
        self.writer.lock().needs_repair
    }

    /// Afterwards sled's own files hold everything.
    pub(crate) fn checkpoint(&self) -> Result<(), StoreError> {
        let mut writer = self.writer.lock();
        self.make_sled_whole(&mut writer)?;
        writer.needs_repair = true;
        self.sync_sled(&mut writer, &self.sled()?)?;
        writer.needs_repair = false;
        Ok(())
    }

    fn sled(&self) -> Result<sled::Db, StoreError> {
        self.shared.read().sled.clone().ok_or(StoreError::Closed)
    }

    fn publish(&self, sled: &sled::Db, changes: &Mask) {
        let Shared { recent, snapshots, .. } = &mut *self.shared.write();
        snapshots.retain(|snapshot| {
            let current = View { tree: sled, mask: recent };
            snapshot.upgrade().inspect(|frozen| frozen.preserve(current, changes)).is_some()
        });
        recent.extend(changes.iter().map(|(key, value)| (key.clone(), value.clone())));
    }

    fn make_sled_whole(&self, writer: &mut Writer) -> Result<(), StoreError> {
        let changes: Mask = std::mem::take(&mut writer.unapplied);
        if !changes.is_empty() {
            writer.needs_repair = true;
            // The write stands, whatever sled does.
            match catch_unwind(AssertUnwindSafe(|| self.hand_over(writer, &changes))) {
                Ok(Ok(())) => writer.needs_repair = false,
                Ok(Err(error)) => tracing::error!(%error, "a synced write did not reach sled"),
                Err(_already_logged) => {}
            }
        }
        self.repair(writer)
    }

    fn hand_over(&self, writer: &mut Writer, changes: &Mask) -> Result<(), StoreError> {
        let sled: &sled::Db = &self.sled()?;
        writer.bytes_since_checkpoint += apply(sled, &mut writer.sled_files, changes)?;
        if writer.bytes_since_checkpoint >= BYTES_PER_SYNC {
            return self.sync_sled(writer, sled);
        }
        // sled writes its log whenever a buffer fills, so a file that it names cannot wait.
        Ok(writer.sled_files.sync_new_blobs()?)
    }

    fn sync_sled(&self, writer: &mut Writer, sled: &sled::Db) -> Result<(), StoreError> {
        writer.sled_files.sync(sled)?;
        writer.journal.clear()?;
        writer.bytes_since_checkpoint = 0;
        let _freed_outside_the_lock: Mask = std::mem::take(&mut self.shared.write().recent);
        Ok(())
    }

    /// sled refuses all writes after one has failed, until it is reopened. The checkpoint that
    /// follows also rids the journal of a write that was refused.
    fn repair(&self, writer: &mut Writer) -> Result<(), StoreError> {
        if !writer.needs_repair {
            return Ok(());
        }
        if let Err(full) = writer.sled_files.require_space() {
            // The process may end before there is space, and the next knows of no failure.
            forget_cached_pages(&self.path)?;
            return Err(full);
        }
        tracing::warn!("reopening the database after a failed write");
        let mut shared = self.shared.write();
        shared.sled = None;
        let sled: sled::Db = open_sled(&self.path, true)?;
        shared.sled = Some(sled.clone());
        // Reopening deletes the blobs of lost writes, and their names come round again.
        writer.sled_files = SledFiles::open(&self.path)?;
        apply(&sled, &mut writer.sled_files, &shared.recent)?;
        drop(shared);
        self.sync_sled(writer, &sled)?;
        writer.needs_repair = false;
        Ok(())
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // It spares the next start some work, and is a last try at removing a refused write.
        let is_synced: bool = self.shared.get_mut().recent.is_empty();
        if (!is_synced || self.writer.get_mut().needs_repair) && !std::thread::panicking() {
            let _ = self.checkpoint();
        }
    }
}

/// One by one, since a batch would stop sled's readers and cost two writes to its log. Returns
/// what the changes count for.
fn apply(sled: &sled::Db, files: &mut SledFiles, changes: &Mask) -> Result<usize, StoreError> {
    let (mut bytes, mut synced_bytes): (usize, usize) = (0, 0);
    for (key, value) in changes {
        if bytes - synced_bytes >= BYTES_PER_SYNC {
            files.sync(sled)?;
            synced_bytes = bytes;
        }
        bytes += BYTES_PER_CHANGE + value.as_deref().map_or(0, <[u8]>::len);
        match value {
            Some(value) => sled.insert(key, value.clone())?,
            None => sled.remove(key)?,
        };
    }
    Ok(bytes)
}
