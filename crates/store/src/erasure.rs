//! Removing an erased account's records, and what deleted records leave in the files.

use std::fs;
use std::path::{Path, PathBuf};

use cordon_domain::{Account, AccountId, Decision, Scan};

use crate::database::Database;
use crate::files::{self, DATABASE_DIR};
use crate::keys::{self, Key};
use crate::records::{self, IdempotentScan, decode};
use crate::transaction::Transaction;
use crate::view::{Order, Record};
use crate::{Commit, Refusal, Store, StoreError, commit, decisions, index};

/// Few enough that the commits in the same group hardly wait.
const RECORDS_PER_PURGE: usize = 64;
const RECORDS_PER_WRITE: usize = 4096;
/// In this order, the records that are left agree with each other after every step.
const KINDS: [u8; 11] = [
    keys::SCAN,
    keys::DECISION,
    keys::IDEMPOTENCY,
    keys::CACHE,
    keys::FILE,
    keys::POLICY,
    keys::OBJECT,
    keys::AUDIT_NAMES,
    keys::BLOCK_LIST,
    keys::TALLY,
    keys::ACCOUNT,
];

/// Removes some of an erased account's records. `NotFound` means that none is left.
pub(crate) fn purge(transaction: &mut Transaction<'_>, id: AccountId) -> Result<(), Refusal> {
    let account: Option<Account> = transaction.view().get(&keys::of_account(keys::ACCOUNT, id))?;
    account.filter(|it| it.is_erased).ok_or(Refusal::NotFound)?;
    for kind in KINDS {
        let range = keys::under(&keys::of_account(kind, id));
        let records: Vec<Record> =
            transaction.view().range(range, Order::Ascending, RECORDS_PER_PURGE)?;
        for (key, value) in &records {
            match kind {
                keys::SCAN => commit::delete(transaction, index::scan_key(key)?)?,
                keys::DECISION => {
                    decisions::remove(transaction, id, decode::<Decision>(key, value)?.id)?
                }
                keys::IDEMPOTENCY => transaction.set(
                    keys::idempotency_age(decode::<IdempotentScan>(key, value)?.at, key),
                    None,
                ),
                _ => {}
            }
            transaction.set(key.to_vec(), None);
        }
        if !records.is_empty() {
            break;
        }
    }
    Ok(())
}

/// Rewrites the database with only its live records, and deletes uploads that no scan has.
pub fn compact(data_dir: &Path) -> Result<(), StoreError> {
    let store = Store::open_existing(data_dir)?;
    for account in store.accounts()?.iter().filter(|it| it.is_erased) {
        while store.commit(&[Commit::Purge(account.id)])?.iter().all(Result::is_ok) {}
    }
    let upload = |scan: Scan| Some(scan.file?.upload);
    let uploads =
        store.unfinished_scans()?.into_iter().map(upload).chain(store.held_scans(upload)?);
    store.spool.remove_all_except(&uploads.flatten().collect())?;

    let folder: PathBuf = data_dir.join(DATABASE_DIR);
    let other: PathBuf = folder.with_added_extension("compacting");
    // Either is left by a crash.
    for leftover in
        [&other, &folder.with_added_extension("copy")].into_iter().filter(|it| it.exists())
    {
        fs::remove_dir_all(leftover)?;
    }
    let copied = copy(&store.database, &Database::open(&other)?);
    let Store { database, _lock, .. } = store;
    drop(database);
    let swapped = copied.and_then(|()| Ok(files::exchange(&folder, &other)?));
    fs::remove_dir_all(&other)?;
    swapped
}

fn copy(old: &Database, new: &Database) -> Result<(), StoreError> {
    let mut batch: Vec<(Key, Vec<u8>)> = Vec::new();
    old.snapshot().for_each(&[], |key, value| {
        records::verify(key, value)?;
        if keys::is_portable(key) {
            batch.push((key.to_vec(), value.to_vec()));
        }
        if batch.len() == RECORDS_PER_WRITE { new.load(&mut batch) } else { Ok(()) }
    })?;
    new.load(&mut batch)?;
    new.checkpoint()
}
