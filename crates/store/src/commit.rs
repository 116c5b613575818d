//! The named changes. Each is applied whole or refused whole.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use cordon_domain::{
    Account, AccountChange, AccountId, Attempt, AuditEvent, ChangeRefused, Day, DayTally, Decision,
    DecisionId, Delivery, Endpoint, ForwardRefused, Hash, HoldEvent, MAX_ENDPOINTS, MAX_OTHER_KEYS,
    MAX_OTHER_SEATS, NotificationKey, ObjectOrigin, ObjectRecord, ObjectVersion, Obstacle, Period,
    Policy, Scan, ScanId, ScanKey, SigningKey, Threat, Timestamp, Usage,
};

use crate::keys::{self, Credential, Key};
use crate::records::{IdempotentScan, decode};
use crate::transaction::Transaction;
use crate::view::{Order, View};
use crate::{
    OutboxEntry, StoreError, answers, audit, cache, decisions, erasure, index, notifications,
    objects,
};
use crate::{Rescan, rescans};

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
        object: Option<Arc<(ObjectVersion, ObjectOrigin)>>,
    },
    /// It is refused as `Stale` unless the record is still `old`, since a decision may reopen it.
    RecordObject {
        version: ObjectVersion,
        old: Option<ObjectRecord>,
        new: ObjectRecord,
    },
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
    /// Changes what becomes of a finished scan's file.
    Hold(ScanKey, HoldEvent, Timestamp),
    SetPolicy(AccountId, Box<Policy>),
    DeletePolicy(AccountId, String),
    SetEndpoint(AccountId, Box<Endpoint>),
    DeleteEndpoint(AccountId, String),
    /// Malware has been found in a finished scan's file.
    AddLateThreat(ScanKey, Box<Threat>, Timestamp),
    SaveRescan(Box<Rescan>),
    /// Records the decision, and with it the finished scan's review and its notification.
    Review(ScanKey, Box<Decision>),
    Decide(AccountId, Box<Decision>),
    UndoReview(ScanKey, Timestamp),
    DeleteDecision(AccountId, DecisionId, Timestamp),
    /// Brings a decision to more of its file's scans, until it is refused as `NotFound`.
    PropagateDecisions(Timestamp),
    /// Removes some of an erased account's records, until it is refused as `NotFound`.
    Purge(AccountId),
    /// Changes nothing. Once it is answered, every earlier commit has been applied or refused.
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
    NotReviewed,
    /// An `allow` would leave these in the way.
    Unpublishable(Vec<Obstacle>),
    Forward(ForwardRefused),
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

/// On success, the notifications that the commit left due.
pub type CommitOutcome = Result<Vec<OutboxEntry>, Refusal>;

impl Commit {
    /// Whether the commit saves a scan that needs its spool file.
    pub(crate) fn relies_on_spool(&self) -> bool {
        matches!(self, Self::Admit { scan, .. } | Self::Advance(scan)
            if !scan.spooled_files().is_empty())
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
            Self::RecordObject { version, old, new } => {
                load_account(transaction, version.account)?;
                let key = keys::object(version);
                if transaction.view().get(&key)? != *old {
                    return Err(Refusal::Stale);
                }
                objects::save(transaction, key, old.as_ref(), new)?;
            }
            Self::Advance(scan) => {
                let stored = load_scan(transaction, scan.key)?;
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
            Self::Hold(key, event, now) => {
                let old = load_scan(transaction, *key)?;
                let mut new = old.clone();
                new.step_hold(event.clone(), *now).map_err(Refusal::Forward)?;
                save_finished(transaction, &old, &mut new)?;
            }
            Self::SetPolicy(account, policy) => {
                transaction.put(keys::policy(*account, &policy.name), &**policy)?;
                let all = keys::under(&keys::of_account(keys::POLICY, *account));
                if transaction.view().range(all, Order::Ascending, usize::MAX)?.len() > MAX_POLICIES
                {
                    return Err(Refusal::Full("policies", MAX_POLICIES as u64));
                }
            }
            Self::DeletePolicy(account, name) => remove(transaction, keys::policy(*account, name))?,
            Self::SetEndpoint(account, endpoint) => {
                transaction.put(keys::endpoint(*account, &endpoint.name), &**endpoint)?;
                if notifications::endpoints(transaction.view(), *account)?.len() > MAX_ENDPOINTS {
                    return Err(Refusal::Full("endpoints", MAX_ENDPOINTS as u64));
                }
            }
            Self::DeleteEndpoint(account, name) => {
                remove(transaction, keys::endpoint(*account, name))?
            }
            Self::AddLateThreat(key, threat, now) => {
                return answers::add_late_threat(transaction, *key, threat, *now);
            }
            Self::SaveRescan(rescan) => {
                load_account(transaction, rescan.account)?;
                rescans::save(transaction, rescan)?;
            }
            Self::Review(key, decision) => return answers::review(transaction, *key, decision),
            Self::UndoReview(key, now) => return answers::undo_review(transaction, *key, *now),
            Self::Decide(account, decision) => {
                decisions::add(transaction, *account, decision)?;
                return answers::propagate(
                    transaction,
                    *account,
                    decision.sha256,
                    decision.review.at,
                );
            }
            Self::DeleteDecision(account, id, now) => {
                let removed = decisions::remove(transaction, *account, *id)?;
                return answers::propagate(transaction, *account, removed.sha256, *now);
            }
            Self::PropagateDecisions(now) => {
                return answers::continue_propagation(transaction, *now);
            }
            Self::Barrier => {}
        }
        Ok(Vec::new())
    }
}

fn remove(transaction: &mut Transaction<'_>, key: Key) -> Result<(), Refusal> {
    transaction.view().raw(&key)?.ok_or(Refusal::NotFound)?;
    transaction.set(key, None);
    Ok(())
}

fn load_account(transaction: &Transaction<'_>, id: AccountId) -> Result<Account, Refusal> {
    let account: Option<Account> = transaction.view().get(&keys::of_account(keys::ACCOUNT, id))?;
    account.filter(|account| !account.is_erased).ok_or(Refusal::NotFound)
}

pub(crate) fn save_account(
    transaction: &mut Transaction<'_>,
    old: Option<&Account>,
    new: &Account,
) -> Result<(), StoreError> {
    let old_index = old.map(index::of_account).unwrap_or_default();
    transaction.reindex(&old_index, &index::of_account(new), &new.id)?;
    transaction.put(keys::of_account(keys::ACCOUNT, new.id), new)
}

fn change_account(
    transaction: &mut Transaction<'_>,
    id: AccountId,
    changes: &[AccountChange],
    now: Timestamp,
) -> Result<(), Refusal> {
    let old = load_account(transaction, id)?;
    let mut new = old.clone();
    for change in changes {
        new.apply(change.clone(), now).map_err(|refused| match refused {
            ChangeRefused::InvitationInvalid => Refusal::InvitationInvalid,
            ChangeRefused::NoSuchKey => Refusal::NoSuchKey,
            ChangeRefused::TooManyKeys => Refusal::Full("further keys", MAX_OTHER_KEYS as u64),
            ChangeRefused::TooManySeats => Refusal::Full("further logins", MAX_OTHER_SEATS as u64),
        })?;
    }
    let emails =
        Vec::from_iter(new.seats.iter().flat_map(|seat| &seat.login).map(|login| &login.email));
    for (at, email) in emails.iter().enumerate() {
        let owner: Option<AccountId> = transaction.view().get(&index::email_key(email))?;
        if owner.is_some_and(|owner| owner != id) || emails[..at].contains(email) {
            return Err(Refusal::EmailTaken);
        }
    }
    Ok(save_account(transaction, Some(&old), &new)?)
}

pub(crate) fn load_scan(transaction: &Transaction<'_>, key: ScanKey) -> Result<Scan, Refusal> {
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

/// Saves a change to a scan that has no actor any more.
pub(crate) fn save_finished(
    transaction: &mut Transaction<'_>,
    old: &Scan,
    new: &mut Scan,
) -> Result<(), StoreError> {
    // An older record holds its own webhook, which rewriting it would lose.
    if let Some(own) =
        notifications::load(transaction.view(), NotificationKey::completion(old.key))?
    {
        notifications::save(transaction, Some(&own), &own)?;
    }
    new.revision = old.revision + 1;
    save_scan(transaction, Some(old), new)
}

/// Saves a snapshot with all that follows if it is the last.
fn conclude_and_save(
    transaction: &mut Transaction<'_>,
    old: Option<&Scan>,
    new: &Scan,
) -> CommitOutcome {
    let mut new = Cow::Borrowed(new);
    if new.is_finished() {
        // The decision may have changed since the file arrived.
        let decision = decisions::on_scan(transaction.view(), &new)?.map(|found| found.review);
        if decision.is_some() || new.ruling.is_some() {
            new.to_mut().follow(decision.as_ref());
        }
    }
    save_scan(transaction, old, &new)?;
    cache::fill(transaction, &new)?;
    if !new.is_finished() {
        return Ok(Vec::new());
    }
    Ok(notifications::announce(transaction, &new, || new.completion_event())?)
}

fn admit(
    transaction: &mut Transaction<'_>,
    scan: &Scan,
    idempotency: Option<Idempotency>,
    object: Option<&(ObjectVersion, ObjectOrigin)>,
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
    let subscription = load_account(transaction, account_id)?.subscription;
    let day = scan.created_at.day();
    let is_free =
        object.map(|object| objects::open(transaction, object, id)).transpose()? > Some(1);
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
    let key = keys::tally(scan.key.account, scan.created_at.day());
    let mut tally = transaction.view().get(&key)?.unwrap_or_default();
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
    let mut new = old.clone();
    change(&mut new.delivery);
    Ok(Vec::from_iter(notifications::save(transaction, Some(&old), &new)?))
}

pub(crate) fn delete(transaction: &mut Transaction<'_>, key: ScanKey) -> Result<(), Refusal> {
    let scan = load_scan(transaction, key)?;
    notifications::delete_all(transaction, key)?;
    cache::forget(transaction, &scan)?;
    decisions::erase_note(transaction, &scan)?;
    erasure::note_erasure(transaction)?;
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
    let days = tallies(view, account, period.start, period.end)?;
    Ok(Usage { period, scans_used: days.iter().map(|(_, tally)| tally.charged).sum() })
}
