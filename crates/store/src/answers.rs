//! Keeping each finished scan's answer in step with the decision on its bytes, and with late findings.
//!
//! A file may have any number of scans. The commit that changes a decision reaches the newest, and
//! leaves a cursor from which later commits go on.

use cordon_domain::{
    AccountId, Decision, Hash, Review, Ruling, Scan, ScanId, ScanKey, Threat, Timestamp,
};

use crate::cache;
use crate::commit::{load_scan, save_finished};
use crate::list::{RECORDS_PER_READ, scans_before};
use crate::transaction::Transaction;
use crate::view::Order;
use crate::{
    CommitOutcome, OutboxEntry, Refusal, StoreError, decisions, keys, notifications, objects,
};

/// Records the decision, and that it was made on this scan.
pub(crate) fn review(
    transaction: &mut Transaction<'_>,
    key: ScanKey,
    decision: &Decision,
) -> CommitOutcome {
    let (old, now) = (load_scan(transaction, key)?, decision.review.at);
    let obstacles = old.obstacles_to_allowing(&decision.review.waive);
    if decision.review.ruling == Ruling::Allow && !obstacles.is_empty() {
        return Err(Refusal::Unpublishable(obstacles));
    }
    let review = decisions::add(transaction, key.account, decision)?;
    let reviewed = Scan { review: Some(review.clone()), inherits_review: false, ..old.clone() };
    let event = follow(transaction, &old, reviewed, Some(&review), now)?;
    Ok(event
        .into_iter()
        .chain(propagate(transaction, key.account, decision.sha256, now)?)
        .collect())
}

pub(crate) fn undo_review(
    transaction: &mut Transaction<'_>,
    key: ScanKey,
    now: Timestamp,
) -> CommitOutcome {
    let scan = load_scan(transaction, key)?;
    let decision = scan.review.as_ref().and(decisions::on_scan(transaction.view(), &scan)?);
    let decision = decision.ok_or(Refusal::NotReviewed)?;
    decisions::remove(transaction, key.account, decision.id)?;
    propagate(transaction, key.account, decision.sha256, now)
}

/// Begins to bring the scans of a file in line with its decision, which has just changed.
pub(crate) fn propagate(
    transaction: &mut Transaction<'_>,
    account: AccountId,
    file: Option<Hash>,
    now: Timestamp,
) -> CommitOutcome {
    file.map_or(Ok(Vec::new()), |file| {
        propagate_from(transaction, account, &file, ScanId(u128::MAX), now)
    })
}

/// Goes on from a cursor. `NotFound` means that none is left.
pub(crate) fn continue_propagation(
    transaction: &mut Transaction<'_>,
    now: Timestamp,
) -> CommitOutcome {
    let cursors =
        transaction.view().range(keys::under(&[keys::PROPAGATION]), Order::Ascending, 1)?;
    let (key, _) = cursors.first().ok_or(Refusal::NotFound)?;
    let (account, file) = keys::propagation_in(key).ok_or(Refusal::NotFound)?;
    let cursor = transaction.view().get(key)?.ok_or(Refusal::NotFound)?;
    propagate_from(transaction, account, &file, cursor, now)
}

fn propagate_from(
    transaction: &mut Transaction<'_>,
    account: AccountId,
    file: &Hash,
    cursor: ScanId,
    now: Timestamp,
) -> CommitOutcome {
    let decision = decisions::on_file(transaction.view(), account, file)?.map(|found| found.review);
    let scans = scans_before(transaction.view(), &keys::file(account, file), cursor)?;
    let key = keys::propagation(account, file);
    match scans.get(RECORDS_PER_READ - 1) {
        Some(last) => transaction.put(key, &last.key.scan)?,
        None => transaction.set(key, None),
    }
    let mut events = Vec::new();
    // An unfinished scan takes on the decision in the commit that ends it.
    for scan in scans.iter().filter(|scan| scan.is_finished()) {
        events.extend(follow(transaction, scan, scan.clone(), decision.as_ref(), now)?);
    }
    Ok(events)
}

/// Saves `new` under this decision, tells its sender, and has its object moved.
fn follow(
    transaction: &mut Transaction<'_>,
    old: &Scan,
    mut new: Scan,
    decision: Option<&Review>,
    now: Timestamp,
) -> Result<Vec<OutboxEntry>, StoreError> {
    new.follow(decision);
    if new == *old {
        return Ok(Vec::new());
    }
    save_finished(transaction, old, &mut new)?;
    if new.current_verdict() != old.current_verdict() {
        objects::reopen(transaction, &new)?;
    }
    let sender = transaction.view().get(&keys::of_account(keys::ACCOUNT, new.key.account))?;
    notifications::announce(transaction, &new, || new.review_event(old, decision, &sender?, now))
}

/// Withdraws the scan's file, and tells the account's endpoints. `Stale` means that it is no news.
pub(crate) fn add_late_threat(
    transaction: &mut Transaction<'_>,
    key: ScanKey,
    threat: &Threat,
    now: Timestamp,
) -> CommitOutcome {
    let old = Some(load_scan(transaction, key)?)
        .filter(Scan::may_get_late_threat)
        .ok_or(Refusal::Stale)?;
    let mut new = old.clone();
    new.add_late_threat(threat.clone(), now);
    save_finished(transaction, &old, &mut new)?;
    objects::reopen(transaction, &new)?;
    cache::forget(transaction, &new)?;
    Ok(notifications::announce(transaction, &new, || new.threat_event())?)
}
