//! Verifies what must hold between records.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use cordon_domain::{
    AccountId, CachedResult, Day, DayTally, Decision, Notification, NotificationKey, Policy, Scan,
    ScanKey, Track,
};
use serde::{Deserialize, Serialize};

use crate::database::{Database, Snapshot};
use crate::error::describe_key;
use crate::keys::{self, Key};
use crate::records::{self, BlockListState, IdempotentScan, Stored, Totals, decode};
use crate::{Spool, Store, StoreError, cache, decisions, index, notifications};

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
    /// `None` leaves uploads unchecked.
    spool: Option<&'a Arc<Spool>>,
    snapshot: &'a Snapshot<'a>,
    report: CheckReport,
    /// Stored scans minus those that the tallies expect; all zero in a sound store.
    balance: BTreeMap<(AccountId, Day), i128>,
    /// Each block list's revision, with its decisions taken out again; all zero likewise.
    revisions: BTreeMap<AccountId, u64>,
}

impl Store {
    /// Reads every record as of one moment. Commits go on meanwhile.
    pub fn check(&self) -> Result<CheckReport, StoreError> {
        let _hold = self.spool.hold();
        self.database.check(Some(&self.spool))
    }
}

impl Database {
    pub(crate) fn check(&self, spool: Option<&Arc<Spool>>) -> Result<CheckReport, StoreError> {
        let snapshot = self.snapshot();
        let (report, balance, revisions) = Default::default();
        let mut checker = Checker { spool, snapshot: &snapshot, report, balance, revisions };
        let mut digest: u64 = 0;
        snapshot.for_each(&[], |key, value| {
            digest = digest.wrapping_add(records::digest_term(key, value));
            match records::verify(key, value).and_then(|()| checker.record(key, value)) {
                Err(StoreError::Damaged(problem)) => checker.problem(problem),
                other => other?,
            }
            Ok(())
        })?;
        let totals: Totals = checker.get(keys::TOTALS)?.unwrap_or_default();
        checker.require(digest == totals.digest, || {
            "the records do not add up to what was written".to_owned()
        });
        for ((account, day), excess) in std::mem::take(&mut checker.balance) {
            checker.require(excess == 0, || {
                format!("{account} on {day}: stored scans differ from charges by {excess}")
            });
        }
        for (account, rest) in std::mem::take(&mut checker.revisions) {
            checker
                .require(rest == 0, || format!("{account}: its block list is not its decisions"));
        }
        Ok(checker.report)
    }
}

impl Checker<'_> {
    fn record(&mut self, key: &[u8], value: &[u8]) -> Result<(), StoreError> {
        let damaged = |problem: &str| StoreError::damaged_record(key, problem);
        let require_among = |derived: Vec<Key>, problem: &str| {
            derived
                .iter()
                .any(|expected| expected == key)
                .then_some(())
                .ok_or_else(|| damaged(problem))
        };
        let owner = || keys::account_in(key).ok_or_else(|| damaged("has too short a key"));
        match keys::kind(key) {
            keys::ACCOUNT => {
                let account = decode(key, value)?;
                self.report.accounts += 1;
                self.require_stored(index::of_account(&account), &account.id)?;
            }
            keys::CREDENTIAL => {
                let owner = self.get(&keys::of_account(keys::ACCOUNT, decode(key, value)?))?;
                let derived = owner.as_ref().map(index::of_account).unwrap_or_default();
                require_among(derived, "is a credential of no account")?;
            }
            keys::SCAN => self.scan(key, &decode(key, value)?)?,
            keys::TALLY => {
                let tally: DayTally = decode(key, value)?;
                let day = keys::account_in(key).zip(keys::day_in(key));
                let expected = i128::from(tally.charged + tally.free) - i128::from(tally.deleted);
                *self
                    .balance
                    .entry(day.ok_or_else(|| damaged("has too short a key"))?)
                    .or_default() -= expected;
                self.report.charged += tally.charged;
            }
            keys::NOTIFICATION => {
                let notification: Notification = decode(key, value)?;
                let scan = notification.key.scan;
                self.load_scan(scan)?.ok_or_else(|| damaged("is a webhook of no scan"))?;
                self.require_stored(index::of_notification(&notification), &scan.scan)?;
            }
            keys::OUTBOX => {
                let due = keys::notification_in(key).map(|key| self.derived_from_notification(key));
                require_among(due.transpose()?.unwrap_or_default(), "names no pending webhook")?;
                self.report.pending_webhooks += 1;
            }
            keys::CACHE => {
                if decode(key, value)
                    .is_ok_and(|cached: CachedResult| !cached.result.is_cacheable())
                {
                    return Err(damaged("caches a result with a gap"));
                }
            }
            keys::FILE if keys::is_file_record(key) => {}
            keys::FILE | keys::SUBJECT | keys::FACET | keys::UNFINISHED | keys::HELD => {
                let scan = index::scan_key(key)?;
                let mut derived =
                    self.derived_from_notification(NotificationKey::completion(scan))?;
                derived.extend(self.load_scan(scan)?.iter().flat_map(index::of_scan));
                require_among(derived, "is an index entry of no scan")?;
            }
            keys::IDEMPOTENCY => {
                let record: IdempotentScan = decode(key, value)?;
                self.require_stored(vec![keys::idempotency_age(record.at, key)], &record.scan)?;
            }
            keys::IDEMPOTENCY_AGE => {
                let record: Option<IdempotentScan> = self.get(keys::aged_idempotency_key(key))?;
                record.ok_or_else(|| damaged("is the expiry of no idempotency key"))?;
            }
            keys::POLICY => {
                let policy: Policy = decode(key, value)?;
                require_among(vec![keys::policy(owner()?, &policy.name)], "is misfiled")?;
                self.require_stored(vec![keys::of_account(keys::ACCOUNT, owner()?)], &policy.name)?;
            }
            keys::DECISION => {
                let decision: Decision = decode(key, value)?;
                *self.revisions.entry(owner()?).or_default() ^=
                    decision.pdq.map_or(0, |_| decisions::revision_bits(decision.id));
                self.require_stored(index::of_decision(owner()?, &decision), &decision.id)?;
            }
            keys::DECIDED => {
                let (account, named) = (owner()?, keys::decided_in(key));
                let found = named.map(|(_, id)| self.get(&keys::decision(account, id)));
                let derived = found
                    .transpose()?
                    .flatten()
                    .map(|decision| index::of_decision(account, &decision));
                require_among(derived.unwrap_or_default(), "is an index entry of no decision")?;
            }
            keys::BLOCK_LIST => {
                *self.revisions.entry(owner()?).or_default() ^=
                    decode::<BlockListState>(key, value)?.revision;
            }
            keys::OBJECT => {
                let mut derived = index::of_object(key, &decode(key, value)?);
                derived.push(keys::of_account(keys::ACCOUNT, owner()?));
                self.require_stored(derived, &describe_key(key))?;
            }
            keys::OPEN_OBJECT => {
                let record = self.get(&keys::with_kind(keys::OBJECT, key))?;
                let derived = record.map(|record| index::of_object(key, &record));
                require_among(derived.unwrap_or_default(), "is an index entry of no object")?;
            }
            keys::PROPAGATION | keys::AUDIT_NAMES | keys::ENDPOINT | keys::RESCAN => {
                self.require_stored(
                    vec![keys::of_account(keys::ACCOUNT, owner()?)],
                    &describe_key(key),
                )?;
            }
            keys::META | keys::AUDIT => {}
            _ => return Err(damaged("is of an unknown kind")),
        }
        Ok(())
    }

    fn scan(&mut self, key: &[u8], scan: &Scan) -> Result<(), StoreError> {
        let id = scan.key.scan;
        self.report.scans += 1;
        self.report.unfinished_scans += u64::from(!scan.is_finished());
        *self.balance.entry((scan.key.account, scan.created_at.day())).or_default() += 1;
        let completion = (self.snapshot)
            .read(|view| notifications::load(view, NotificationKey::completion(scan.key)))?;
        let mut derived = index::of_scan(scan);
        derived.extend(completion.iter().flat_map(index::of_notification));
        if let Some(file) = &scan.file {
            let record = keys::file(scan.key.account, &file.hash);
            if self.snapshot.read(|view| cache::scan_in_file_record(view, &record))? == Some(id) {
                derived.retain(|key| !key.starts_with(&record));
            }
        }
        self.require_stored(derived, &id)?;

        let owner_key = keys::of_account(keys::ACCOUNT, scan.key.account);
        let has_owner = self.snapshot.read(|view| view.raw(&owner_key))?.is_some();
        self.require(has_owner, || format!("{id} belongs to no account"));
        self.require(key == keys::of_scan(keys::SCAN, scan.key), || format!("{id} is misfiled"));
        self.require(scan.owes_webhook() == completion.is_some(), || {
            format!("{id} lacks its webhook, or has one that it should not")
        });
        let any_open = scan.tracks.values().any(Track::is_open);
        self.require(scan.verdict().is_none() || !any_open, || {
            format!("{id} has a verdict that one of its engines never gave")
        });
        if let Some(file) = scan.file.as_ref().filter(|_| scan.is_finished()) {
            let decision = self.snapshot.read(|view| decisions::on_scan(view, scan))?;
            let cursor = self.get(&keys::propagation(scan.key.account, &file.hash))?;
            let is_current = scan.ruling == decision.map(|decision| decision.review.ruling);
            self.require(is_current || cursor > Some(id), || {
                format!("{id} lags behind its decision")
            });
        }
        for file in scan.spooled_files() {
            let intact = self.spool.is_none_or(|spool| spool.reopen(file).is_intact());
            let state = if scan.is_finished() { "held" } else { "unfinished" };
            self.require(intact, || format!("{id} is {state}, but its upload is missing"));
        }
        Ok(())
    }

    fn load_scan(&self, key: ScanKey) -> Result<Option<Scan>, StoreError> {
        self.get(&keys::of_scan(keys::SCAN, key))
    }

    fn derived_from_notification(&self, key: NotificationKey) -> Result<Vec<Key>, StoreError> {
        let notification = self.snapshot.read(|view| notifications::load(view, key))?;
        Ok(notification.as_ref().map(index::of_notification).unwrap_or_default())
    }

    fn get<T: Stored>(&self, key: &[u8]) -> Result<Option<T>, StoreError> {
        self.snapshot.read(|view| view.get(key))
    }

    fn require_stored(&mut self, derived: Vec<Key>, owner: &dyn Display) -> Result<(), StoreError> {
        for key in derived {
            let is_stored = self.snapshot.read(|view| view.raw(&key))?.is_some();
            self.require(is_stored, || {
                format!("{owner} lacks its index entry {}", describe_key(&key))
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
