//! Verifies what must hold between records.

use std::collections::BTreeMap;

use cordon_domain::{Account, AccountId, CacheEntry, Day, DayTally, Scan, ScanKey, Track};
use serde::{Deserialize, Serialize};
use sled::IVec;

use crate::commit::IdempotencyRecord;
use crate::database::Snapshot;
use crate::file_record::{FileRecord, listings};
use crate::keys::{self, Key};
use crate::view::decode;
use crate::{Store, StoreError, index};

const MAX_LISTED_PROBLEMS: usize = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CheckReport {
    pub accounts: u64,
    pub scans: u64,
    pub unfinished_scans: u64,
    pub pending_webhooks: u64,
    /// Scans ever charged, over all accounts and periods.
    pub charged: u64,
    pub problem_count: u64,
    /// The first problems found.
    pub problems: Vec<String>,
}

struct Checker<'a> {
    store: &'a Store,
    snapshot: &'a Snapshot<'a>,
    report: CheckReport,
    /// Stored scans minus those that the tallies expect; all zero in a sound store.
    balance: BTreeMap<(AccountId, Day), i128>,
}

impl Store {
    /// Reads every record as of one moment. Commits go on meanwhile.
    pub fn check(&self) -> Result<CheckReport, StoreError> {
        let _hold = self.spool.hold();
        let snapshot = self.database.snapshot();
        let report = CheckReport::default();
        let mut checker =
            Checker { store: self, snapshot: &snapshot, report, balance: BTreeMap::new() };
        snapshot.for_each(&[], |key, value| match checker.record(key, value) {
            Err(StoreError::Damaged(problem)) => {
                checker.problem(format!("record {}: {problem}", key.escape_ascii()));
                Ok(())
            }
            other => other,
        })?;
        for ((account, day), excess) in std::mem::take(&mut checker.balance) {
            checker.require(excess == 0, || {
                format!("{account} on {day}: stored scans differ from charges by {excess}")
            });
        }
        Ok(checker.report)
    }
}

impl Checker<'_> {
    fn record(&mut self, key: &[u8], value: &[u8]) -> Result<(), StoreError> {
        let damaged = |problem: &str| StoreError::Damaged(problem.to_owned());
        match key.first().copied().unwrap_or_default() {
            keys::ACCOUNT => {
                let account: Account = decode(value)?;
                self.report.accounts += 1;
                self.require_stored(index::of_account(&account)?, &account.id.to_string())?;
            }
            keys::CREDENTIAL => {
                let owner: Option<Account> =
                    self.get(&keys::of_account(keys::ACCOUNT, decode(value)?))?;
                let expected = owner.as_ref().map(index::of_account).transpose()?;
                require_listed(expected, key, "a credential belongs to no account")?;
            }
            keys::SCAN => self.scan(key, &decode(value)?)?,
            keys::TALLY => {
                let tally: DayTally = decode(value)?;
                let day = keys::account_in(key).zip(keys::day_in(key));
                let expected = i128::from(tally.charged) - i128::from(tally.deleted);
                *self.balance.entry(day.ok_or_else(|| damaged("short key"))?).or_default() -=
                    expected;
                self.report.charged += tally.charged;
            }
            keys::FILE if keys::is_file_record(key) => {
                let record: FileRecord = decode(value)?;
                if let Some(scan) = record.scan {
                    self.require_scan_of_file(&keys::with_scan(key, scan))?;
                }
                let entry: CacheEntry = record.into_cache_entry();
                if entry.iter().flat_map(|(_, cached)| cached).any(|c| !c.result.is_cacheable()) {
                    return Err(damaged("the cache holds a result with a gap"));
                }
            }
            keys::FILE => self.require_scan_of_file(key)?,
            keys::FACET | keys::UNFINISHED | keys::OUTBOX => {
                let scan: Option<Scan> =
                    self.get(&keys::of_scan(keys::SCAN, index::scan_key(key)?))?;
                let expected = scan.as_ref().map(index::of_scan).transpose()?;
                require_listed(expected, key, "an index entry matches no scan")?;
            }
            keys::IDEMPOTENCY => {
                let record: IdempotencyRecord = decode(value)?;
                let age_entry = (keys::idempotency_age(record.at, key), IVec::default());
                self.require_stored(vec![age_entry], &record.scan.to_string())?;
            }
            keys::IDEMPOTENCY_AGE => {
                let record: Option<IdempotencyRecord> =
                    self.get(keys::aged_idempotency_key(key))?;
                record.ok_or_else(|| damaged("an expiry entry matches no idempotency key"))?;
            }
            _ if key == keys::FORMAT || key == keys::UPLOAD_KEY => {}
            _ => return Err(damaged("unknown kind of record")),
        }
        Ok(())
    }

    fn scan(&mut self, key: &[u8], scan: &Scan) -> Result<(), StoreError> {
        let id = scan.key.scan;
        self.report.scans += 1;
        self.report.unfinished_scans += u64::from(!scan.is_finished());
        self.report.pending_webhooks += u64::from(index::OutboxEntry::of(scan).is_some());
        *self.balance.entry((scan.key.account, scan.created_at.day())).or_default() += 1;
        self.require_stored(index::of_scan(scan)?, &id.to_string())?;
        if let Some(file) = &scan.file {
            let count: usize = self.snapshot.read(|view| listings(view, scan.key, &file.hash))?;
            self.require(count == 1, || format!("{id} is listed {count} times under its file"));
        }

        let owner_key: Key = keys::of_account(keys::ACCOUNT, scan.key.account);
        let has_owner: bool = self.snapshot.read(|view| view.raw(&owner_key))?.is_some();
        self.require(has_owner, || format!("{id} belongs to no account"));
        self.require(key == keys::of_scan(keys::SCAN, scan.key), || format!("{id} is misfiled"));
        let owes_webhook = scan.is_finished() && scan.file.is_some() && scan.webhook_url.is_some();
        self.require(owes_webhook == scan.delivery.is_some(), || {
            format!("{id} lacks its webhook, or has one that it should not")
        });
        let any_open: bool =
            scan.tracks.iter().any(|(_, track)| matches!(track, Track::Open { .. }));
        self.require(scan.verdict().is_none() || !any_open, || {
            format!("{id} has a verdict that one of its engines never gave")
        });
        if let Some(file) = scan.file.as_ref().filter(|_| !scan.is_finished()) {
            let intact: bool = self.store.spool.reopen(file).is_intact();
            self.require(intact, || format!("{id} is unfinished, but its upload is missing"));
        }
        Ok(())
    }

    /// `listing` is a file's key followed by a scan's id.
    fn require_scan_of_file(&self, listing: &[u8]) -> Result<(), StoreError> {
        let key: ScanKey = index::scan_key(listing)?;
        let scan: Option<Scan> = self.get(&keys::of_scan(keys::SCAN, key))?;
        match scan.and_then(|scan| scan.file) {
            Some(file) if listing.starts_with(&keys::file(key.account, &file.hash)) => Ok(()),
            _ => Err(StoreError::Damaged("a file lists a scan that is not of it".to_owned())),
        }
    }

    fn get<T: serde::de::DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>, StoreError> {
        self.snapshot.read(|view| view.get(key))
    }

    fn require_stored(&mut self, derived: Vec<(Key, IVec)>, owner: &str) -> Result<(), StoreError> {
        for (key, value) in derived {
            let stored: Option<IVec> = self.snapshot.read(|view| view.raw(&key))?;
            self.require(stored == Some(value), || {
                format!("{owner} has a missing or wrong index entry: {}", key.escape_ascii())
            });
        }
        Ok(())
    }

    fn require(&mut self, holds: bool, problem: impl FnOnce() -> String) {
        if !holds {
            self.problem(problem());
        }
    }

    fn problem(&mut self, problem: String) {
        self.report.problem_count += 1;
        if self.report.problems.len() < MAX_LISTED_PROBLEMS {
            self.report.problems.push(problem);
        }
    }
}

fn require_listed(
    derived: Option<Vec<(Key, IVec)>>,
    key: &[u8],
    problem: &str,
) -> Result<(), StoreError> {
    if derived.is_some_and(|derived| derived.iter().any(|(expected, _)| expected == key)) {
        Ok(())
    } else {
        Err(StoreError::Damaged(problem.to_owned()))
    }
}
