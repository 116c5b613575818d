//! Finding damage before sled is let at the files.
//!
//! Files that are sound by every checksum, and reach as far as they did, are opened as they are.
//! Any others are tried on a copy: they pass if it holds every record that was reported.

use std::fs;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use super::journal::Journal;
use super::sled_files::{SledFiles, open_sled};
use super::sled_log::{self, Survey, Tail};
use super::watermark::Watermark;
use super::{Database, JOURNAL_FILE, apply};
use crate::files::{create_private_dir, write_private};
use crate::records::{self, Totals};
use crate::view::{Overlay, View};
use crate::{StoreError, keys};

/// Left by a read that met damage, for the next start.
const VERIFY_MARKER_FILE: &str = "doubt";

/// Gives the journal's changes, and the least number of writes that the database must hold.
pub(super) fn require_whole(folder: &Path) -> Result<(Overlay, u64), StoreError> {
    let changes = Journal::read(&folder.join(JOURNAL_FILE))?;
    let (found, log) = (Watermark::read(folder), sled_log::survey(folder)?);
    let watermark = found.unwrap_or_default();
    let writes = match changes.get(keys::TOTALS) {
        Some(Some(totals)) => records::decode::<Totals>(keys::TOTALS, totals)?.writes,
        _ => log.checkpointed,
    };
    let marker_file = folder.join(VERIFY_MARKER_FILE);
    let needs_verification = log.has_flaw
        || log.checkpointed < watermark.checkpointed
        || log.log_bytes < watermark.log_bytes
        || writes < watermark.reported
        || (found.is_none() && writes > 0)
        || marker_file.exists();
    let is_older_format = found.is_none() && writes == 0;
    if is_older_format && (log.has_flaw || log.tail != Tail::Clean) {
        quietly(|| verify_older_format(&WorkingCopy::of(folder)?, &changes, &log))?;
    }
    if needs_verification {
        tracing::warn!("the database was not left in order; reading a copy of it in full");
        quietly(|| verify(&WorkingCopy::of(folder)?, &changes, watermark.reported))?;
        let _ = fs::remove_file(marker_file);
    }
    Ok((changes, watermark.reported))
}

pub(super) fn mark_for_verification(folder: &Path) -> io::Result<()> {
    write_private(&folder.join(VERIFY_MARKER_FILE), b"")
}

pub(super) fn require_writes(view: View<'_>, reported: u64) -> Result<Totals, StoreError> {
    let totals: Totals = view.get(keys::TOTALS)?.unwrap_or_default();
    if totals.writes < reported {
        let problem = format!("it holds {} of the {reported} writes that were made", totals.writes);
        return Err(StoreError::Damaged(problem));
    }
    Ok(totals)
}

fn verify(copy: &WorkingCopy, changes: &Overlay, reported: u64) -> Result<(), StoreError> {
    let sled = open_sled(&copy.0, false)?;
    apply(&sled, &mut SledFiles::open(&copy.0)?, changes)?;
    let totals = require_writes(View { tree: &sled, overlay: &Overlay::new() }, reported)?;
    let mut digest: u64 = 0;
    for record in sled.iter() {
        let (key, value) = record?;
        records::verify(&key, &value)?;
        digest = digest.wrapping_add(records::digest_term(&key, &value));
    }
    if digest != totals.digest {
        return Err(StoreError::Damaged("records are missing, or older than they were".to_owned()));
    }
    Ok(())
}

/// Formats 1 and 2 did not note how far they reached, so a loss shows only in what sled would
/// discard, and in records that no longer agree.
fn verify_older_format(
    copy: &WorkingCopy,
    changes: &Overlay,
    log: &Survey,
) -> Result<(), StoreError> {
    let database = Database::open_unexamined(&copy.0, changes.clone(), 0)?;
    if log.tail == Tail::Interrupted || sled_log::survey(&copy.0)?.newest < log.newest {
        return Err(StoreError::Damaged("its log is broken before its end".to_owned()));
    }
    database
        .check(None)?
        .problems
        .into_iter()
        .next()
        .map_or(Ok(()), |problem| Err(StoreError::Damaged(problem)))
}

/// sled panics over some damage.
pub(crate) fn catching<T>(read: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
    panic::catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| {
        Err(StoreError::Damaged("sled cannot make sense of its files".to_owned()))
    })
}

/// Like [`catching`], for the time before the server runs, when a panic need not be shown.
pub(crate) fn quietly<T>(read: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
    static ONE_AT_A_TIME: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let (_turn, hook) = (ONE_AT_A_TIME.lock(), panic::take_hook());
    panic::set_hook(Box::new(|_| {}));
    let result = catching(read);
    panic::set_hook(hook);
    result
}

/// A copy of the database's folder beside it, removed when dropped.
pub(crate) struct WorkingCopy(pub(crate) PathBuf);

impl WorkingCopy {
    pub(crate) fn of(folder: &Path) -> Result<Self, StoreError> {
        let copy = Self(folder.with_added_extension("copy"));
        let _ = fs::remove_dir_all(&copy.0);
        copy_folder(folder, &copy.0).map_err(|error| {
            let shown = copy.0.display();
            io::Error::other(format!("cannot copy the database to {shown} to examine it: {error}"))
        })?;
        Ok(copy)
    }
}

impl Drop for WorkingCopy {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    create_private_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy_folder(&from, &to) } else { fs::copy(from, to).map(drop) }?;
    }
    Ok(())
}
