//! The named changes. Each is applied whole or refused whole.

use std::sync::Arc;
use std::time::Duration;

use cordon_domain::{
    Account, AccountChange, AccountId, Attempt, Day, DayTally, Delivery, Hash, Period, Scan,
    ScanId, ScanKey, SigningKey, Subscription, Timestamp, Usage, Verdict,
};
use serde::{Deserialize, Serialize};

use crate::keys::{self, Key};
use crate::transaction::Transaction;
use crate::view::{Order, View, decode};
use crate::{OutboxEntry, StoreError, file_record, index};

const IDEMPOTENCY_WINDOW: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug)]
pub enum Commit {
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
    },
    /// Saves a later snapshot. A finished one brings its cache entry and webhook with it.
    Advance(Arc<Scan>),
    RecordAttempt {
        key: ScanKey,
        turn: u32,
        attempt: Attempt,
        retry_at: Option<Timestamp>,
    },
    Redeliver {
        key: ScanKey,
        now: Timestamp,
    },
    Delete(ScanKey),
    /// Changes nothing. Once it is answered, every earlier commit has been settled.
    Barrier,
}

/// Hashes of an `Idempotency-Key` and of the request that carried it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Idempotency {
    pub key: Hash,
    pub request: Hash,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct IdempotencyRecord {
    pub(crate) scan: ScanId,
    pub(crate) request: Hash,
    pub(crate) at: Timestamp,
}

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
    /// A record that this commit needs could not be read. The rest of its group goes ahead.
    Unreadable(String),
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::Unreadable(error.to_string())
    }
}

/// On success, the webhook that the commit left due, if any.
pub type Outcome = Result<Option<OutboxEntry>, Refusal>;

impl Commit {
    /// Whether the commit saves a scan that needs its spool file.
    pub(crate) fn relies_on_spool(&self) -> bool {
        matches!(self, Self::Admit { scan, .. } | Self::Advance(scan)
            if scan.file.is_some() && !scan.is_finished())
    }

    pub(crate) fn stage(&self, transaction: &mut Transaction<'_>) -> Outcome {
        match self {
            Self::SetUploadKey(key) => transaction.put(keys::UPLOAD_KEY.to_vec(), key)?,
            Self::CreateAccount(account) => save_account(transaction, None, account)?,
            Self::ChangeAccount { id, changes, now } => {
                change_account(transaction, *id, changes, *now)?;
            }
            Self::Admit { scan, idempotency } => return admit(transaction, scan, *idempotency),
            Self::Advance(scan) => {
                let stored: Scan = load_scan(transaction, scan.key)?;
                if stored.is_finished() || stored.revision + 1 != scan.revision {
                    return Err(Refusal::Stale);
                }
                if scan.verdict().is_some() {
                    change_tally(transaction, scan, |tally| count_verdict(tally, scan))?;
                }
                file_record::note_scan(transaction, scan, stored.file.is_none())?;
                return save_scan(transaction, Some(&stored), scan);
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
            Self::Barrier => {}
        }
        Ok(None)
    }
}

fn load_account(transaction: &Transaction<'_>, id: AccountId) -> Result<Account, Refusal> {
    transaction.view().get(&keys::of_account(keys::ACCOUNT, id))?.ok_or(Refusal::NotFound)
}

fn subscription(
    transaction: &mut Transaction<'_>,
    id: AccountId,
) -> Result<Arc<Subscription>, Refusal> {
    if let Some(known) = transaction.subscriptions.get(&id) {
        return Ok(Arc::clone(known));
    }
    let loaded = Arc::new(load_account(transaction, id)?.subscription);
    transaction.subscriptions.insert(id, Arc::clone(&loaded));
    Ok(loaded)
}

fn save_account(
    transaction: &mut Transaction<'_>,
    old: Option<&Account>,
    new: &Account,
) -> Result<(), StoreError> {
    transaction.subscriptions.remove(&new.id);
    let old_index = old.map(index::of_account).transpose()?.unwrap_or_default();
    transaction.replace(old_index, index::of_account(new)?);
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
        new.apply(change.clone(), now).map_err(|_| Refusal::InvitationInvalid)?;
    }
    if let Some(login) = &new.login {
        let owner: Option<AccountId> = transaction.view().get(&index::email_key(&login.email))?;
        if owner.is_some_and(|owner| owner != id) {
            return Err(Refusal::EmailTaken);
        }
    }
    Ok(save_account(transaction, Some(&old), &new)?)
}

fn load_scan(transaction: &Transaction<'_>, key: ScanKey) -> Result<Scan, Refusal> {
    transaction.view().get(&keys::of_scan(keys::SCAN, key))?.ok_or(Refusal::NotFound)
}

fn save_scan(transaction: &mut Transaction<'_>, old: Option<&Scan>, new: &Scan) -> Outcome {
    let old_index = old.map(index::of_scan).transpose()?.unwrap_or_default();
    transaction.replace(old_index, index::of_scan(new)?);
    transaction.put(keys::of_scan(keys::SCAN, new.key), new)?;
    Ok(OutboxEntry::of(new))
}

fn admit(
    transaction: &mut Transaction<'_>,
    scan: &Scan,
    idempotency: Option<Idempotency>,
) -> Outcome {
    let ScanKey { account: account_id, scan: id } = scan.key;
    if transaction.view().raw(&keys::of_scan(keys::SCAN, scan.key))?.is_some() {
        return Err(Refusal::Stale);
    }
    if let Some(idempotency) = idempotency {
        check_idempotency(transaction.view(), account_id, idempotency, scan.created_at)?;
        let record =
            IdempotencyRecord { scan: id, request: idempotency.request, at: scan.created_at };
        remember(transaction, keys::idempotency(account_id, &idempotency.key), &record)?;
    }
    let subscription: Arc<Subscription> = subscription(transaction, account_id)?;
    let day: Day = scan.created_at.day();
    if !subscription.plan(day).allows_overage()
        && !usage(transaction.view(), account_id, subscription.period(day))?.admits_another()
    {
        return Err(Refusal::QuotaExceeded);
    }
    change_tally(transaction, scan, |tally| {
        tally.charged += 1;
        count_verdict(tally, scan);
    })?;
    file_record::note_scan(transaction, scan, true)?;
    save_scan(transaction, None, scan)
}

/// Refuses a request whose key is already bound to a scan.
pub(crate) fn check_idempotency(
    view: View<'_>,
    account: AccountId,
    idempotency: Idempotency,
    now: Timestamp,
) -> Result<(), Refusal> {
    let record: Option<IdempotencyRecord> =
        view.get(&keys::idempotency(account, &idempotency.key))?;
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
fn remember(
    transaction: &mut Transaction<'_>,
    key: Key,
    record: &IdempotencyRecord,
) -> Result<(), StoreError> {
    let cutoff = Timestamp(record.at.since(Timestamp(0) + IDEMPOTENCY_WINDOW).as_millis() as u64);
    let expired = vec![keys::IDEMPOTENCY_AGE]..keys::idempotency_age(cutoff, &[]);
    for (age_key, _) in transaction.view().range(expired, Order::Ascending, 2)? {
        transaction.set(keys::aged_idempotency_key(&age_key).to_vec(), None);
        transaction.set(age_key.to_vec(), None);
    }
    if let Some(replaced) = transaction.view().get::<IdempotencyRecord>(&key)? {
        transaction.set(keys::idempotency_age(replaced.at, &key), None);
    }
    transaction.set(keys::idempotency_age(record.at, &key), Some(sled::IVec::default()));
    transaction.put(key, record)
}

fn count_verdict(tally: &mut DayTally, scan: &Scan) {
    for (count, verdict) in tally.verdicts.iter_mut().zip(Verdict::ALL) {
        *count += u64::from(scan.verdict() == Some(verdict));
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
    key: ScanKey,
    change: impl FnOnce(&mut Delivery),
) -> Outcome {
    let old: Scan = load_scan(transaction, key)?;
    let mut new: Scan = old.clone();
    change(new.delivery.as_mut().ok_or(Refusal::NoWebhook)?);
    save_scan(transaction, Some(&old), &new)
}

fn delete(transaction: &mut Transaction<'_>, key: ScanKey) -> Result<(), Refusal> {
    let scan: Scan = load_scan(transaction, key)?;
    transaction.replace(index::of_scan(&scan)?, Vec::new());
    transaction.set(keys::of_scan(keys::SCAN, key), None);
    file_record::forget_scan(transaction, &scan)?;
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
        .map(|(key, value)| Ok((keys::day_in(key).unwrap_or(start), decode(value)?)))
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
