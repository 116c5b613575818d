//! Rewriting the database with only its live records, while it serves.
//!
//! A copy is made beside it, and catches up with what is written meanwhile. Readers and writers
//! wait only while the last few changes are copied and the two folders are swapped.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::{Database, Snapshot};
use crate::keys::{self};
use crate::{StoreError, files, records};

const RECORDS_PER_WRITE: usize = 4096;
/// The copy has caught up once a round leaves this few changes, or after this many rounds.
const FEW_CHANGES: usize = 512;
const MAX_ROUNDS: usize = 8;

/// It holds the copy, and after the swap the old database.
fn other_folder(folder: &Path) -> PathBuf {
    folder.with_added_extension("compacting")
}

/// A crash can leave either, and they may hold erased records.
pub(crate) fn remove_leftovers(folder: &Path) -> io::Result<()> {
    let leftovers = [other_folder(folder), folder.with_added_extension("copy")];
    leftovers.into_iter().filter(|path| path.exists()).try_for_each(fs::remove_dir_all)
}

impl Database {
    pub(crate) fn compact(&self) -> Result<(), StoreError> {
        let _only_one = self.compacting.lock();
        remove_leftovers(&self.path)?;
        self.writer.lock().sled_files.require_space_for_copy()?;
        let swapped = self.copy_and_swap();
        remove_leftovers(&self.path)?;
        swapped
    }

    fn copy_and_swap(&self) -> Result<(), StoreError> {
        let (other, mut snapshot) = (other_folder(&self.path), self.snapshot());
        let erasures = snapshot.read(|view| view.raw(keys::ERASURES))?;
        self.watching(|| copy_all(&snapshot, &Self::open(&other)?))?;
        // Opening makes sled index its log, which it then need not do during the swap.
        let mut copy = Self::open(&other)?;
        for _ in 0..MAX_ROUNDS {
            let next = self.snapshot();
            let changes = copy_changes(&std::mem::replace(&mut snapshot, next), &snapshot, &copy)?;
            if changes < FEW_CHANGES {
                break;
            }
        }

        let mut writer = self.writer.lock();
        self.repair(&mut writer)?;
        let last = self.snapshot();
        copy_changes(&snapshot, &last, &copy)?;
        // What was erased during the copying is in the copy's files, so that stays due.
        if last.read(|view| view.raw(keys::ERASURES))? == erasures {
            copy.write(|transaction| {
                transaction.set(keys::ERASURES.to_vec(), None);
                Ok(())
            })?;
        }
        copy.checkpoint()?;
        copy.shared.get_mut().sled = None;

        let mut shared = self.shared.write();
        // From here on, the next write reopens whichever database is in the folder.
        (writer.needs_repair, shared.sled) = (true, None);
        files::exchange(&self.path, &other)?;
        std::mem::swap(&mut *writer, copy.writer.get_mut());
        (writer.needs_repair, copy.writer.get_mut().needs_repair) = (true, false);
        shared.recent.clear();
        self.reopen(&mut writer, shared, false)
    }
}

fn copy_all(snapshot: &Snapshot<'_>, copy: &Database) -> Result<(), StoreError> {
    let mut batch = Vec::new();
    snapshot.for_each(&[], |key, value| {
        records::verify(key, value)?;
        if keys::is_portable(key) {
            batch.push((key.to_vec(), value.to_vec()));
        }
        if batch.len() == RECORDS_PER_WRITE { copy.load(&mut batch) } else { Ok(()) }
    })?;
    copy.load(&mut batch)?;
    copy.checkpoint()
}

/// Brings a copy of `old` up to `new`, and gives the number of records that this took.
fn copy_changes(
    old: &Snapshot<'_>,
    new: &Snapshot<'_>,
    copy: &Database,
) -> Result<usize, StoreError> {
    let changed = old.changed_keys()?;
    for batch in changed.chunks(RECORDS_PER_WRITE) {
        copy.write(|transaction| {
            for key in batch.iter().filter(|key| keys::is_portable(key)) {
                transaction.set(key.clone(), new.read(|view| view.raw(key))?);
            }
            Ok(())
        })?;
    }
    Ok(changed.len())
}
