//! Rescans, each with how far it has come.

use cordon_domain::{AccountId, RescanId, ScanId, Timestamp};

use crate::commit::Refusal;
use crate::records::decode;
use crate::store::collect;
use crate::transaction::Transaction;
use crate::view::Order;
use crate::{ScanFilter, Store, StoreError, keys};

/// An account's older rescans are forgotten.
const KEPT_RESCANS: usize = 20;

#[derive(Clone, Debug)]
pub struct Rescan {
    pub account: AccountId,
    pub id: RescanId,
    /// It is emptied at the end, since it may name an uploader.
    pub filter: ScanFilter,
    /// It goes from the newest scan to the oldest, and has dealt with this one.
    pub cursor: ScanId,
    pub progress: RescanProgress,
    pub created_at: Timestamp,
    pub finished_at: Option<Timestamp>,
}

/// How many of the matching scans have had each outcome.
#[derive(Clone, Copy, Debug, Default)]
pub struct RescanProgress {
    pub scanned: u64,
    /// Those among them in which a threat was found.
    pub found: u64,
    /// Their files are out of reach, or were known to be infected.
    pub skipped: u64,
    /// Their files could not be fetched, or not read in full.
    pub failed: u64,
}

impl Store {
    /// Oldest first. `None` is for every account.
    pub fn rescans(&self, account: Option<AccountId>) -> Result<Vec<Rescan>, StoreError> {
        let prefix =
            account.map_or(vec![keys::RESCAN], |account| keys::of_account(keys::RESCAN, account));
        collect(&self.database.snapshot(), &prefix, decode)
    }
}

/// Begins a rescan or records its progress. An account has only one under way.
pub(crate) fn save(transaction: &mut Transaction<'_>, rescan: &Rescan) -> Result<(), Refusal> {
    let all = keys::under(&keys::of_account(keys::RESCAN, rescan.account));
    for (age, (key, value)) in
        transaction.view().range(all, Order::Descending, usize::MAX)?.iter().enumerate()
    {
        let other: Rescan = decode(key, value)?;
        if other.id != rescan.id && other.finished_at.is_none() {
            return Err(Refusal::Full("rescan under way", 1));
        }
        if age >= KEPT_RESCANS {
            transaction.set(key.to_vec(), None);
        }
    }
    Ok(transaction.put(keys::rescan(rescan.account, rescan.id), rescan)?)
}
