//! The stored format's version, and the steps from older versions to this one.

use cordon_domain::{ObjectRecord, Obstacle, Rules, Scan, ScanKey, Verdict};

use crate::database::Database;
use crate::keys;
use crate::records::{Stored, decode, decode_positional};
use crate::transaction::Transaction;
use crate::view::Order;
use crate::{StoreError, commit, decisions, index, objects};

const RECORDS_PER_READ: usize = 1024;

type Migration = fn(&mut Transaction<'_>) -> Result<(), StoreError>;

/// Step N turns version N into N + 1, in one commit with the new version number. Version 0 is
/// an empty database. Append here; never change a released step.
const MIGRATIONS: [Migration; 5] =
    [require_empty, keep_records, keep_records, queue_for_review, derive_answers];

pub const FORMAT_VERSION: u32 = MIGRATIONS.len() as u32;

/// A newer one is an error.
pub(crate) fn stored_version(database: &Database) -> Result<u32, StoreError> {
    let stored = database.read(|view| view.raw(keys::FORMAT))?;
    let found = stored.map(|bytes| decode_positional(keys::FORMAT, &bytes)).transpose()?.flatten();
    match found.unwrap_or(0) {
        found if found > FORMAT_VERSION => Err(StoreError::NewerFormat(found)),
        found => Ok(found),
    }
}

pub(crate) fn migrate(database: &Database) -> Result<(), StoreError> {
    let found = stored_version(database)?;
    for (version, migration) in (1_u32..).zip(MIGRATIONS).skip(found as usize) {
        database.write(|transaction| {
            migration(transaction)?;
            let bytes = rmp_serde::to_vec(&version).map_err(std::io::Error::other)?;
            transaction.set(keys::FORMAT.to_vec(), Some(bytes.into()));
            Ok(())
        })?;
        // A release that knows no journal must find the new version in sled, and stop there.
        database.checkpoint()?;
    }
    Ok(())
}

/// Records without a version are another program's, and must not be taken for ours.
fn require_empty(transaction: &mut Transaction<'_>) -> Result<(), StoreError> {
    if transaction.view().tree.first()?.is_some() {
        return Err(StoreError::Unusable("the database has no format version".to_owned()));
    }
    Ok(())
}

/// Version 2 adds the journal, and version 3 new records. Older ones are upgraded as they are read,
/// so these steps only keep out the releases that would misread the rest.
fn keep_records(_: &mut Transaction<'_>) -> Result<(), StoreError> {
    Ok(())
}

/// Version 4 adds kinds of records, such as policies, and lists the scans that await a review.
fn queue_for_review(transaction: &mut Transaction<'_>) -> Result<(), StoreError> {
    let keys_under = |transaction: &Transaction<'_>, prefix: &[u8]| {
        transaction.view().range(keys::under(prefix), Order::Ascending, usize::MAX)
    };
    for (key, _) in keys_under(transaction, &[keys::ACCOUNT])? {
        let flagged = keys::account_in(&key).zip(index::verdict_facet(Verdict::Nsfw));
        let Some((account, facet)) = flagged else { continue };
        for (key, _) in keys_under(transaction, &keys::facet(account, facet))? {
            let ScanKey { scan, .. } = index::scan_key(&key)?;
            transaction
                .put(keys::with_scan(&keys::facet(account, index::REVIEW_FACET), scan), &())?;
        }
    }
    Ok(())
}

/// Version 5 keeps each scan's current answer, and lists unforwarded files and unfinished moves.
pub(crate) fn derive_answers(transaction: &mut Transaction<'_>) -> Result<(), StoreError> {
    for_each(transaction, keys::OBJECT, |transaction, key, record: ObjectRecord| {
        match index::of_object(key, &record).is_empty() {
            true => Ok(()),
            false => objects::save(transaction, key.to_vec(), None, &record),
        }
    })?;
    for_each(transaction, keys::SCAN, |transaction, _, old: Scan| {
        let decision = decisions::on_scan(transaction.view(), &old)?.map(|found| found.review);
        let mut new = old.clone();
        // The server's thresholds of that time are not known.
        if new.overruled.is_empty() && new.has_overruled_picture(&Rules::default()) {
            new.overruled.push(Obstacle::Nsfw);
        }
        if new.is_finished() {
            new.follow(decision.as_ref());
        }
        if new != old {
            commit::save_finished(transaction, &old, &mut new)?;
        }
        // Format 4 left every object where its verdict had put it.
        if new.verdict().is_some_and(|verdict| verdict != new.current_verdict()) {
            objects::reopen(transaction, &new)?;
        }
        let entry = |facet| keys::with_scan(&keys::facet(new.key.account, facet), new.key.scan);
        if new.needs_review() {
            transaction.put(entry(index::REVIEW_FACET), &())?;
        } else if new.verdict() == Some(Verdict::Nsfw) {
            transaction.set(entry(index::REVIEW_FACET), None);
        }
        match new.awaits_forward() {
            true => transaction.put(entry(index::UNFORWARDED_FACET), &()),
            false => Ok(()),
        }
    })
}

fn for_each<T: Stored>(
    transaction: &mut Transaction<'_>,
    kind: u8,
    visit: impl Fn(&mut Transaction<'_>, &[u8], T) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    let mut rest = keys::under(&[kind]);
    loop {
        let records = transaction.view().range(rest.clone(), Order::Ascending, RECORDS_PER_READ)?;
        for (key, value) in &records {
            visit(transaction, key, decode(key, value)?)?;
        }
        let Some((last, _)) = records.last() else { return Ok(()) };
        rest.start = [last, &[0][..]].concat();
    }
}
