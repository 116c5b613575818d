//! sled, made durable and isolated.
//!
//! A write is synced to the journal first. Then it joins the `recent` overlay, which shows it to
//! readers all at once, and goes into sled. Now and then a checkpoint syncs sled, and empties both.
//! Whatever becomes of sled in between, applying them to it again makes it whole.

mod compaction;
mod damage;
mod journal;
mod sled_files;
mod sled_log;
mod snapshot;
mod watermark;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Mutex, RwLock, RwLockWriteGuard};

pub(crate) use self::compaction::remove_leftovers;
pub(crate) use self::damage::{WorkingCopy, catching, quietly};
pub(crate) use self::journal::Journal;
pub(crate) use self::sled_files::open_sled;
use self::sled_files::{SledFiles, forget_cached_pages};
use self::snapshot::PreservedValues;
pub(crate) use self::snapshot::Snapshot;
use self::watermark::Watermark;
use crate::files::{create_private_dir, sync_parent};
use crate::records::{self, Totals};
use crate::transaction::Transaction;
use crate::view::{Overlay, View};
use crate::{StoreError, keys};

pub(crate) const JOURNAL_FILE: &str = "journal";
/// sled takes what it has written for durable, and reuses the space of what that replaced about a
/// megabyte later. It writes a few bytes for each that it is given, so it is synced after this many.
const BYTES_PER_SYNC: usize = 256 << 10;
/// What a change counts for beside its value, since sled now and then rewrites its whole page.
const BYTES_PER_CHANGE: usize = 1024;

type Alarm = Box<dyn Fn(StoreError) + Send + Sync>;

/// One sled tree, with its journal.
pub(crate) struct Database {
    path: PathBuf,
    shared: RwLock<Shared>,
    writer: Mutex<Writer>,
    compacting: Mutex<()>,
    alarm: OnceLock<Alarm>,
}

struct Shared {
    /// `None` only after a reopening has failed.
    sled: Option<sled::Db>,
    /// The changes since the last checkpoint.
    recent: Overlay,
    snapshots: Vec<Weak<PreservedValues>>,
}

struct Writer {
    journal: Journal,
    sled_files: SledFiles,
    totals: Totals,
    watermark: Watermark,
    reach_file: File,
    bytes_since_checkpoint: usize,
    /// Set between writes, it means that the journal may hold more than `recent`, or sled less.
    needs_repair: bool,
}

impl Database {
    pub(crate) fn open(path: &Path) -> Result<Self, StoreError> {
        create_private_dir(path)?;
        let (recent, reported) = damage::require_whole(path)?;
        Self::open_unexamined(path, recent, reported)
    }

    fn open_unexamined(path: &Path, recent: Overlay, reported: u64) -> Result<Self, StoreError> {
        let sled = catching(|| open_sled(path, false))?;
        let mut sled_files = SledFiles::open(path)?;
        let view = View { tree: &sled, overlay: &recent };
        let totals = catching(|| damage::require_writes(view, reported))?;
        catching(|| apply(&sled, &mut sled_files, &recent))?;
        let writer = Writer {
            journal: Journal::open(&path.join(JOURNAL_FILE))?,
            sled_files,
            totals,
            watermark: Watermark::default(),
            reach_file: Watermark::open_file(path)?,
            bytes_since_checkpoint: 0,
            needs_repair: false,
        };
        let database = Self {
            path: path.to_owned(),
            shared: RwLock::new(Shared { sled: Some(sled), recent, snapshots: Vec::new() }),
            writer: Mutex::new(writer),
            compacting: Mutex::default(),
            alarm: OnceLock::new(),
        };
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
        let tree: &sled::Db = shared.sled.as_ref().ok_or(StoreError::Closed)?;
        self.watching(|| read(View { tree, overlay: &shared.recent }))
    }

    /// Raises the alarm if `read` meets damage.
    pub(crate) fn watching<T>(
        &self,
        read: impl FnOnce() -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        catching(read).inspect_err(|error| {
            if let StoreError::Damaged(problem) = error {
                self.report_damage(problem);
            }
        })
    }

    pub(crate) fn report_damage(&self, problem: &str) {
        if let Err(error) = damage::mark_for_verification(&self.path) {
            tracing::error!(%error, "could not note the damage for the next start");
        }
        self.alarm.get().inspect(|alarm| alarm(StoreError::Damaged(problem.to_owned())));
    }

    pub(crate) fn on_damage(&self, alarm: Alarm) {
        let _only_the_first_counts = self.alarm.set(alarm);
    }

    pub(crate) fn snapshot(&self) -> Snapshot<'_> {
        let mut shared = self.shared.write();
        let frozen = Arc::new(PreservedValues(Mutex::new(Some(shared.recent.clone()))));
        shared.snapshots.push(Arc::downgrade(&frozen));
        Snapshot { database: self, frozen }
    }

    /// Applies all of `stage`'s changes and syncs them, or none of them.
    pub(crate) fn write<T>(
        &self,
        stage: impl FnOnce(&mut Transaction<'_>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut writer = self.writer.lock();
        self.repair(&mut writer)?;
        let sled = self.sled()?;
        let mut transaction = Transaction::new(&sled);
        let staged = self.watching(|| stage(&mut transaction))?;
        let mut changes = transaction.into_changes();
        if changes.is_empty() {
            return Ok(staged);
        }
        let totals = self.watching(|| totals_after(writer.totals, &sled, &changes))?;
        changes.insert(keys::TOTALS.to_vec(), Some(records::encode(keys::TOTALS, &totals)?));
        writer.sled_files.require_space()?;
        writer.needs_repair = true;
        if let Err(error) = writer.journal.append(&changes) {
            drop(sled);
            // Before anyone hears of the failure, if it can be done. If not, the next write tries.
            let _ = self.repair(&mut writer);
            return Err(error.into());
        }
        // From here on the write stands, whatever else fails.
        (writer.totals, writer.watermark.reported) = (totals, totals.writes);
        if let Err(error) = writer.watermark.write(&writer.reach_file) {
            tracing::warn!(%error, "could not note how far the data has reached");
        }
        self.publish(&sled, &changes);
        match catching(|| self.hand_over(&mut writer, &sled, &changes)) {
            Ok(()) => writer.needs_repair = false,
            Err(error) => tracing::error!(%error, "a synced write did not reach sled"),
        }
        Ok(staged)
    }

    /// Moves another database's records into this one, as they are.
    pub(crate) fn load(&self, records: &mut Vec<(keys::Key, Vec<u8>)>) -> Result<(), StoreError> {
        self.write(|transaction| {
            records.drain(..).for_each(|(key, value)| transaction.set(key, Some(value.into())));
            Ok(())
        })
    }

    /// Whether a fault is left over, for the next write to mend.
    pub(crate) fn needs_repair(&self) -> bool {
        self.writer.lock().needs_repair
    }

    /// Afterwards sled's own files hold everything.
    pub(crate) fn checkpoint(&self) -> Result<(), StoreError> {
        let mut writer = self.writer.lock();
        self.repair(&mut writer)?;
        writer.needs_repair = true;
        self.sync_sled(&mut writer, &self.sled()?)?;
        writer.needs_repair = false;
        Ok(())
    }

    fn sled(&self) -> Result<sled::Db, StoreError> {
        self.shared.read().sled.clone().ok_or(StoreError::Closed)
    }

    fn publish(&self, sled: &sled::Db, changes: &Overlay) {
        let Shared { recent, snapshots, .. } = &mut *self.shared.write();
        snapshots.retain(|snapshot| {
            let current = View { tree: sled, overlay: recent };
            snapshot.upgrade().inspect(|frozen| frozen.preserve(current, changes)).is_some()
        });
        recent.extend(changes.iter().map(|(key, value)| (key.clone(), value.clone())));
    }

    fn hand_over(
        &self,
        writer: &mut Writer,
        sled: &sled::Db,
        changes: &Overlay,
    ) -> Result<(), StoreError> {
        writer.bytes_since_checkpoint += apply(sled, &mut writer.sled_files, changes)?;
        if writer.bytes_since_checkpoint >= BYTES_PER_SYNC {
            return self.sync_sled(writer, sled);
        }
        // sled writes its log whenever a buffer fills, so a file that it names cannot wait.
        Ok(writer.sled_files.sync_new_blobs()?)
    }

    fn sync_sled(&self, writer: &mut Writer, sled: &sled::Db) -> Result<(), StoreError> {
        let writes = writer.totals.writes;
        // Without a write of this format, the database may not even be Cordon's.
        if writes > 0 {
            sled.insert(keys::CHECKPOINT, sled_log::checkpoint_value(writes))?;
        }
        writer.sled_files.sync(sled)?;
        let log_bytes = writer.sled_files.log_bytes()?;
        writer.watermark = Watermark { reported: writes, checkpointed: writes, log_bytes };
        writer.watermark.write(&writer.reach_file)?;
        writer.reach_file.sync_data()?;
        writer.journal.clear()?;
        writer.bytes_since_checkpoint = 0;
        let _freed_outside_the_lock = std::mem::take(&mut self.shared.write().recent);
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
        self.reopen(writer, self.shared.write(), true)
    }

    fn reopen(
        &self,
        writer: &mut Writer,
        mut shared: RwLockWriteGuard<'_, Shared>,
        after_failure: bool,
    ) -> Result<(), StoreError> {
        shared.sled = None;
        // A compaction may just have swapped the folder.
        sync_parent(&self.path)?;
        let sled = open_sled(&self.path, after_failure)?;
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
        let is_synced = self.shared.get_mut().recent.is_empty();
        if (!is_synced || self.writer.get_mut().needs_repair) && !std::thread::panicking() {
            let _ = self.checkpoint();
        }
    }
}

/// The totals after `changes`, which sled does not have yet.
fn totals_after(before: Totals, sled: &sled::Db, changes: &Overlay) -> Result<Totals, StoreError> {
    let mut digest = before.digest;
    for (key, new) in changes {
        let digest_term =
            |value: Option<&[u8]>| value.map_or(0, |bytes| records::digest_term(key, bytes));
        digest = digest
            .wrapping_sub(digest_term(sled.get(key)?.as_deref()))
            .wrapping_add(digest_term(new.as_deref()));
    }
    Ok(Totals { writes: before.writes + 1, digest })
}

/// One by one, since a batch would stop sled's readers and cost two writes to its log. Returns
/// what the changes count for.
fn apply(sled: &sled::Db, files: &mut SledFiles, changes: &Overlay) -> Result<usize, StoreError> {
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
