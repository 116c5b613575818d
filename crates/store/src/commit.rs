//! The named changes. Each is applied whole or refused whole.

use std::sync::Arc;
use std::time::Duration;

use cordon_domain::{
    Account, AccountChange, AccountId, Attempt, AuditEvent, ChangeRefused, Day, DayTally, Decision,
    DecisionId, Delivery, Hash, MAX_OTHER_KEYS, MAX_OTHER_SEATS, Notification, NotificationKey,
    ObjectRecord, ObjectVersion, Period, Policy, Scan, ScanId, ScanKey, SigningKey, Subscription,
    Timestamp, Usage,
};

use crate::keys::{self, Credential, Key};
use crate::records::{IdempotentScan, decode};
use crate::transaction::Transaction;
use crate::view::{Order, View};
use crate::{OutboxEntry, StoreError, audit, cache, decisions, erasure, index, notifications};

const IDEMPOTENCY_WINDOW: Duration = Duration::from_secs(24 * 3600);
const MAX_POLICIES: usize = 200;

/// One change to the store.
#[derive(Clone, Debug)]
pub enum Commit {
    /// The change, and with it the record of who made it.
    Audited(Box<AuditEvent>, Box<Self>),
    SetUploadKey(SigningKey),
    CreateAccount(Box<Account>),
    ChangeAccount {
        id: AccountId,
        changes: Vec<AccountChange>,
        now: Timestamp,
    },
    /// Creates the scan and charges for it.
    Admit {
        scan: Arc<Scan>,
        idempotency: Option<Idempotency>,
        /// The object that the file is. Only its first scan is charged.
        object: Option<Arc<ObjectVersion>>,
    },
    RecordObject(Arc<ObjectVersion>, ObjectRecord),
    /// Saves a later snapshot. A finished one brings its cached results and its notification with it.
    Advance(Arc<Scan>),
    RecordAttempt {
        key: NotificationKey,
        turn: u32,
        attempt: Attempt,
        retry_at: Option<Timestamp>,
    },
    Redeliver {
        key: NotificationKey,
        now: Timestamp,
    },
    Delete(ScanKey),
    /// Ends the holding of a scan's file.
    Release(ScanKey),
    SetPolicy(AccountId, Box<Policy>),
    DeletePolicy(AccountId, String),
    /// Records the decision, and with it the finished scan's review and its notification.
    Review(ScanKey, Box<Decision>),
    Decide(AccountId, Box<Decision>),
    DeleteDecision(AccountId, DecisionId),
    /// Removes some of an erased account's records, until it is refused as `NotFound`.
    Purge(AccountId),
    /// Changes nothing. Once it is answered, every earlier commit has been settled.
    Barrier,
}

/// Hashes of an `Idempotency-Key` and of the request that carried it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Idempotency {
    pub key: Hash,
    pub request: Hash,
}

/// Why a commit was not applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    NotFound,
    QuotaExceeded,
    /// The same request already made this scan.
    Replay(ScanId),
    IdempotencyConflict,
    /// The stored scan has moved on since this snapshot was read.
    Stale,
    NoWebhook,
    InvitationInvalid,
    EmailTaken,
    NoSuchKey,
    /// The account has the most of these that it may.
    Full(&'static str, u64),
    /// A record that this commit needs could not be read. The rest of its group goes ahead.
    Unreadable(String),
    /// The same, and it is not for a passing fault.
    Damaged(String),
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Damaged(problem) => Self::Damaged(problem),
            other => Self::Unreadable(other.to_string()),
        }
    }
}

/// On success, the notification that the commit left due, if any.
pub type CommitOutcome = Result<Option<OutboxEntry>, Refusal>;

impl Commit {
    /// Whether the commit saves a scan that needs its spool file.
    pub(crate) fn relies_on_spool(&self) -> bool {
        matches!(self, Self::Admit { scan, .. } | Self::Advance(scan)
            if scan.spooled_file().is_some())
    }

    pub(crate) fn stage(
        &self,
        transaction: &mut Transaction<'_>,
        enforces_quotas: bool,
    ) -> CommitOutcome {
        match self {
            Self::Audited(event, change) => {
                // Nothing new may be filed under an account that has been erased.
                if let Some(id) =
                    event.account.filter(|_| !matches!(**change, Self::CreateAccount(_)))
                {
                    load_account(transaction, id)?;
                }
                audit::record(transaction, event)?;
                return change.stage(transaction, enforces_quotas);
            }
            Self::Purge(account) => erasure::purge(transaction, *account)?,
            Self::SetUploadKey(key) => transaction.put(keys::UPLOAD_KEY.to_vec(), key)?,
            Self::CreateAccount(account) => {
                let creation =
                    account.created_by.map(|hash| keys::credential(Credential::Creation, &hash));
                if creation.map(|key| transaction.view().raw(&key)).transpose()?.flatten().is_some()
                {
                    return Err(Refusal::IdempotencyConflict);
                }
                save_account(transaction, None, account)?;
            }
            Self::ChangeAccount { id, changes, now } => {
                change_account(transaction, *id, changes, *now)?;
            }
            Self::Admit { scan, idempotency, object } => {
                return admit(transaction, scan, *idempotency, object.as_deref(), enforces_quotas);
            }
            Self::RecordObject(version, record) => {
                load_account(transaction, version.account)?;
                transaction.put(keys::object(version), record)?;
            }
            Self::Advance(scan) => {
                let stored: Scan = load_scan(transaction, scan.key)?;
                if stored.is_finished() || stored.revision + 1 != scan.revision {
                    return Err(Refusal::Stale);
                }
                if scan.verdict().is_some() {
                    change_tally(transaction, scan, |tally| count_verdict(tally, scan))?;
                }
                return conclude_and_save(transaction, Some(&stored), scan);
            }
            Self::RecordAttempt { key, turn, attempt, retry_at } => {
                return change_delivery(transaction, *key, |delivery| {
                    delivery.record(*turn, attempt.clone(), *retry_at);
                });
            }
            Self::Redeliver { key, now } => {
                return change_delivery(transaction, *key, |delivery| delivery.redeliver(*now));
            }
            Self::Delete(key) => delete(transaction, *key)?,
            Self::Release(key) => {
                let old: Scan = load_scan(transaction, *key)?;
                save_scan(transaction, Some(&old), &Scan { held_until: None, ..old.clone() })?;
            }
            Self::SetPolicy(account, policy) => {
                transaction.put(keys::policy(*account, &policy.name), &**policy)?;
                let all = keys::under(&keys::of_account(keys::POLICY, *account));
                if transaction.view().range(all, Order::Ascending, usize::MAX)?.len() > MAX_POLICIES
                {
                    return Err(Refusal::Full("policies", MAX_POLICIES as u64));
                }
            }
            Self::DeletePolicy(account, name) => {
                let key: Key = keys::policy(*account, name);
                transaction.view().raw(&key)?.ok_or(Refusal::NotFound)?;
                transaction.set(key, None);
            }
            Self::Review(key, decision) => return review(transaction, *key, decision),
            Self::Decide(account, decision) => decisions::add(transaction, *account, decision)?,
            Self::DeleteDecision(account, id) => decisions::remove(transaction, *account, *id)?,
            Self::Barrier => {}
        }
        Ok(None)
    }
}

fn load_account(transaction: &Transaction<'_>, id: AccountId) -> Result<Account, Refusal> {
    let account: Option<Account> = transaction.view().get(&keys::of_account(keys::ACCOUNT, id))?;
    account.filter(|it| !it.is_erased).ok_or(Refusal::NotFound)
}

pub(crate) fn save_account(
    transaction: &mut Transaction<'_>,
    old: Option<&Account>,
    new: &Account,
) -> Result<(), StoreError> {
    let old_index: Vec<Key> = old.map(index::of_account).unwrap_or_default();
    transaction.reindex(&old_index, &index::of_account(new), &new.id)?;
    transaction.put(keys::of_account(keys::ACCOUNT, new.id), new)
}

fn change_account(
    transaction: &mut Transaction<'_>,
    id: AccountId,
    changes: &[AccountChange],
    now: Timestamp,
) -> Result<(), Refusal> {
    let old: Account = load_account(transaction, id)?;
    let mut new: Account = old.clone();
    for change in changes {
        new.apply(change.clone(), now).map_err(|refused| match refused {
            ChangeRefused::InvitationInvalid => Refusal::InvitationInvalid,
            ChangeRefused::NoSuchKey => Refusal::NoSuchKey,
            ChangeRefused::TooManyKeys => Refusal::Full("further keys", MAX_OTHER_KEYS as u64),
            ChangeRefused::TooManySeats => Refusal::Full("further logins", MAX_OTHER_SEATS as u64),
        })?;
    }
    let emails: Vec<String> = new.seats().filter_map(|seat| Some(seat.login?.email)).collect();
    for (at, email) in emails.iter().enumerate() {
        let owner: Option<AccountId> = transaction.view().get(&index::email_key(email))?;
        if owner.is_some_and(|owner| owner != id) || emails[..at].contains(email) {
            return Err(Refusal::EmailTaken);
        }
    }
    Ok(save_account(transaction, Some(&old), &new)?)
}

fn load_scan(transaction: &Transaction<'_>, key: ScanKey) -> Result<Scan, Refusal> {
    transaction.view().get(&keys::of_scan(keys::SCAN, key))?.ok_or(Refusal::NotFound)
}

pub(crate) fn save_scan(
    transaction: &mut Transaction<'_>,
    old: Option<&Scan>,
    new: &Scan,
) -> Result<(), StoreError> {
    transaction.reindex(&old.map(index::of_scan).unwrap_or_default(), &index::of_scan(new), &())?;
    transaction.put(keys::of_scan(keys::SCAN, new.key), new)
}

/// Saves a snapshot with all that follows if it is the last.
fn conclude_and_save(
    transaction: &mut Transaction<'_>,
    old: Option<&Scan>,
    new: &Scan,
) -> CommitOutcome {
    save_scan(transaction, old, new)?;
    cache::fill(transaction, new)?;
    let Some(notification) = new.completion() else { return Ok(None) };
    Ok(notifications::save(transaction, None, &notification)?)
}

fn admit(
    transaction: &mut Transaction<'_>,
    scan: &Scan,
    idempotency: Option<Idempotency>,
    object: Option<&ObjectVersion>,
    enforces_quotas: bool,
) -> CommitOutcome {
    let ScanKey { account: account_id, scan: id } = scan.key;
    if transaction.view().raw(&keys::of_scan(keys::SCAN, scan.key))?.is_some() {
        return Err(Refusal::Stale);
    }
    if let Some(idempotency) = idempotency {
        check_idempotency(transaction.view(), account_id, idempotency, scan.created_at)?;
        let record = IdempotentScan { scan: id, request: idempotency.request, at: scan.created_at };
        remember(transaction, keys::idempotency(account_id, &idempotency.key), &record)?;
    }
    let subscription: Subscription = load_account(transaction, account_id)?.subscription;
    let day: Day = scan.created_at.day();
    let is_free: bool = object.map(|it| open_object(transaction, it, id)).transpose()? > Some(1);
    if enforces_quotas
        && !is_free
        && !subscription.plan(day).allows_overage()
        && !usage(transaction.view(), account_id, subscription.period(day))?.admits_another()
    {
        return Err(Refusal::QuotaExceeded);
    }
    change_tally(transaction, scan, |tally| {
        *(if is_free { &mut tally.free } else { &mut tally.charged }) += 1;
        count_verdict(tally, scan);
    })?;
    conclude_and_save(transaction, None, scan)
}

/// Binds a version to its scan, and gives the number of scans that it has had.
fn open_object(
    transaction: &mut Transaction<'_>,
    version: &ObjectVersion,
    scan: ScanId,
) -> Result<u32, Refusal> {
    let key: Key = keys::object(version);
    let scans: u32 = match transaction.view().get(&key)? {
        Some(ObjectRecord::Open { scan, .. } | ObjectRecord::Settled { scan, .. }) => {
            return Err(Refusal::Replay(scan));
        }
        earlier => earlier.map_or(0, ObjectRecord::scans) + 1,
    };
    transaction.put(key, &ObjectRecord::Open { scan, scans })?;
    Ok(scans)
}

/// Refuses a request whose key is already bound to a scan.
pub(crate) fn check_idempotency(
    view: View<'_>,
    account: AccountId,
    idempotency: Idempotency,
    now: Timestamp,
) -> Result<(), Refusal> {
    let record: Option<IdempotentScan> = view.get(&keys::idempotency(account, &idempotency.key))?;
    let Some(record) = record.filter(|record| now.since(record.at) < IDEMPOTENCY_WINDOW) else {
        return Ok(());
    };
    // Deleting a scan frees its key.
    if view.raw(&keys::of_scan(keys::SCAN, ScanKey { account, scan: record.scan }))?.is_none() {
        return Ok(());
    }
    if record.request == idempotency.request {
        Err(Refusal::Replay(record.scan))
    } else {
        Err(Refusal::IdempotencyConflict)
    }
}

/// Each new record clears up to two expired ones, so no timer is needed to bound them.
pub(crate) fn remember(
    transaction: &mut Transaction<'_>,
    key: Key,
    record: &IdempotentScan,
) -> Result<(), StoreError> {
    let cutoff = Timestamp(record.at.since(Timestamp(0) + IDEMPOTENCY_WINDOW).as_millis() as u64);
    let expired = vec![keys::IDEMPOTENCY_AGE]..keys::idempotency_age(cutoff, &[]);
    for (age_key, _) in transaction.view().range(expired, Order::Ascending, 2)? {
        transaction.set(keys::aged_idempotency_key(&age_key).to_vec(), None);
        transaction.set(age_key.to_vec(), None);
    }
    if let Some(replaced) = transaction.view().get::<IdempotentScan>(&key)? {
        transaction.set(keys::idempotency_age(replaced.at, &key), None);
    }
    transaction.put(keys::idempotency_age(record.at, &key), &())?;
    transaction.put(key, record)
}

pub(crate) fn count_verdict(tally: &mut DayTally, scan: &Scan) {
    if let Some(verdict) = scan.verdict() {
        *tally.verdicts.entry(verdict).or_default() += 1;
    }
}

fn change_tally(
    transaction: &mut Transaction<'_>,
    scan: &Scan,
    change: impl FnOnce(&mut DayTally),
) -> Result<(), StoreError> {
    let key: Key = keys::tally(scan.key.account, scan.created_at.day());
    let mut tally: DayTally = transaction.view().get(&key)?.unwrap_or_default();
    change(&mut tally);
    transaction.put(key, &tally)
}

fn change_delivery(
    transaction: &mut Transaction<'_>,
    key: NotificationKey,
    change: impl FnOnce(&mut Delivery),
) -> CommitOutcome {
    let Some(old) = notifications::load(transaction.view(), key)? else {
        return Err(load_scan(transaction, key.scan).err().unwrap_or(Refusal::NoWebhook));
    };
    let mut new: Notification = old.clone();
    change(&mut new.delivery);
    Ok(notifications::save(transaction, Some(&old), &new)?)
}

fn review(transaction: &mut Transaction<'_>, key: ScanKey, decision: &Decision) -> CommitOutcome {
    let old: Scan = load_scan(transaction, key)?;
    // An older record holds its own webhook, which rewriting it would lose.
    if let Some(own) = notifications::load(transaction.view(), NotificationKey::completion(key))? {
        notifications::save(transaction, Some(&own), &own)?;
    }
    let review = Some(decision.review.clone());
    let new = Scan { revision: old.revision + 1, review, ..old.clone() };
    save_scan(transaction, Some(&old), &new)?;
    decisions::add(transaction, key.account, decision)?;
    let Some(notification) = new.reviewed(decision) else { return Ok(None) };
    Ok(notifications::save(transaction, None, &notification)?)
}

pub(crate) fn delete(transaction: &mut Transaction<'_>, key: ScanKey) -> Result<(), Refusal> {
    let scan: Scan = load_scan(transaction, key)?;
    notifications::delete_all(transaction, key)?;
    cache::forget(transaction, &scan)?;
    transaction.reindex(&index::of_scan(&scan), &[], &())?;
    transaction.set(keys::of_scan(keys::SCAN, key), None);
    Ok(change_tally(transaction, &scan, |tally| tally.deleted += 1)?)
}

/// The tallies of the days from `start` up to, but not including, `end`.
pub(crate) fn tallies(
    view: View<'_>,
    account: AccountId,
    start: Day,
    end: Day,
) -> Result<Vec<(Day, DayTally)>, StoreError> {
    let days = keys::tally(account, start)..keys::tally(account, end);
    let records = view.range(days, Order::Ascending, usize::MAX)?;
    records
        .iter()
        .map(|(key, value)| Ok((keys::day_in(key).unwrap_or(start), decode(key, value)?)))
        .collect()
}

pub(crate) fn usage(
    view: View<'_>,
    account: AccountId,
    period: Period,
) -> Result<Usage, StoreError> {
    let days: Vec<(Day, DayTally)> = tallies(view, account, period.start, period.end)?;
    Ok(Usage { period, scans_used: days.iter().map(|(_, tally)| tally.charged).sum() })
}
