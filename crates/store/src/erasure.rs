//! Removing an erased account's records, and what deleted records leave in the files.

use std::path::Path;

use cordon_domain::{Account, AccountId, Decision, Scan};

use crate::keys;
use crate::records::{IdempotentScan, decode};
use crate::transaction::Transaction;
use crate::view::Order;
use crate::{Commit, Refusal, Store, StoreError, commit, decisions, index};

/// Few enough that the commits in the same group hardly wait.
const RECORDS_PER_PURGE: usize = 64;
/// In this order, the records that are left agree with each other after every step.
const KINDS: [u8; 14] = [
    keys::SCAN,
    keys::DECISION,
    keys::IDEMPOTENCY,
    keys::CACHE,
    keys::FILE,
    keys::POLICY,
    keys::ENDPOINT,
    keys::RESCAN,
    keys::OBJECT,
    keys::PROPAGATION,
    keys::AUDIT_NAMES,
    keys::BLOCK_LIST,
    keys::TALLY,
    keys::ACCOUNT,
];

/// Removes some of an erased account's records. `NotFound` means that none is left.
pub(crate) fn purge(transaction: &mut Transaction<'_>, id: AccountId) -> Result<(), Refusal> {
    let account: Option<Account> = transaction.view().get(&keys::of_account(keys::ACCOUNT, id))?;
    account.filter(|account| account.is_erased).ok_or(Refusal::NotFound)?;
    note_erasure(transaction)?;
    for kind in KINDS {
        let range = keys::under(&keys::of_account(kind, id));
        let records = transaction.view().range(range, Order::Ascending, RECORDS_PER_PURGE)?;
        for (key, value) in &records {
            match kind {
                keys::SCAN => commit::delete(transaction, index::scan_key(key)?)?,
                keys::DECISION => {
                    decisions::remove(transaction, id, decode::<Decision>(key, value)?.id)?;
                }
                keys::OBJECT => transaction.set(keys::with_kind(keys::OPEN_OBJECT, key), None),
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

/// sled keeps what was deleted in its files, until a compaction.
pub(crate) fn note_erasure(transaction: &mut Transaction<'_>) -> Result<(), StoreError> {
    let count = transaction.view().get(keys::ERASURES)?.unwrap_or(0);
    transaction.put(keys::ERASURES.to_vec(), &(count + 1))
}

impl Store {
    /// Whether something has been erased since the last compaction began.
    pub fn needs_compaction(&self) -> Result<bool, StoreError> {
        self.database.read(|view| Ok(view.raw(keys::ERASURES)?.is_some()))
    }

    /// Rewrites the database with only its live records. Commits go on meanwhile.
    pub fn compact(&self) -> Result<(), StoreError> {
        self.database.compact()
    }
}

/// For data that no server has open: finishes erasures, deletes uploads that no scan has, and compacts.
pub fn compact(data_dir: &Path) -> Result<(), StoreError> {
    let store = Store::open_existing(data_dir)?.migrated()?;
    for account in store.accounts()?.iter().filter(|account| account.is_erased) {
        while store.commit(&[Commit::Purge(account.id)])?.iter().all(Result::is_ok) {}
    }
    let upload = |scan: Scan| Vec::from_iter(scan.spooled_files().iter().map(|file| file.upload));
    let uploads =
        store.unfinished_scans()?.into_iter().map(upload).chain(store.held_scans(upload)?);
    store.spool.remove_all_except(&uploads.flatten().collect())?;
    store.compact()
}
