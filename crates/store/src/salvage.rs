//! Building a new database from what can still be read of a damaged one.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use cordon_domain::{
    Account, AccountId, AuditEvent, Day, DayTally, Endpoint, Notification, NotificationKey, Policy,
    Scan, SigningKey,
};

use crate::database::{Database, JOURNAL_FILE, Journal, WorkingCopy, catching, open_sled, quietly};
use crate::files::{self, DATABASE_DIR};
use crate::keys::{self};
use crate::records::{IdempotentScan, decode, decode_positional, v2};
use crate::transaction::Transaction;
use crate::view::{Overlay, Record};
use crate::{StoreError, commit, decisions, format, notifications, objects};

const RECORDS_PER_WRITE: usize = 256;

/// What a salvage kept.
#[derive(Debug)]
pub struct Salvage {
    pub accounts: u64,
    pub scans: u64,
    /// The damaged database, as it was.
    pub damaged_copy: PathBuf,
}

/// The readable part of a damaged database.
struct Salvaged {
    /// `None` if sled cannot open its files at all.
    tree: Option<sled::Db>,
    journal: Overlay,
}

/// Replaces the database with one that holds every readable record, and indexes made anew.
pub fn salvage(data_dir: &Path) -> Result<Salvage, StoreError> {
    let folder = data_dir.join(DATABASE_DIR);
    if !folder.is_dir() {
        return Err(StoreError::Missing(data_dir.to_owned()));
    }
    let _lock = files::lock(data_dir)?;
    let copy = WorkingCopy::of(&folder)?;
    let millis = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    let other = folder.with_added_extension(format!("damaged-{millis}"));
    let (accounts, scans) =
        quietly(|| rebuild(&Salvaged::open(&copy.0)?, &Database::open(&other)?))
            .inspect_err(|_| drop(fs::remove_dir_all(&other)))?;
    files::exchange(&folder, &other)?;
    files::sync_parent(&folder)?;
    Ok(Salvage { accounts, scans, damaged_copy: other })
}

/// Gives the numbers of accounts and scans.
fn rebuild(salvaged: &Salvaged, new: &Database) -> Result<(u64, u64), StoreError> {
    format::migrate(new)?;
    let mut accounts = HashSet::new();
    salvaged.copy(keys::ACCOUNT, new, |transaction, key, value| {
        let account: Account = decode(key, value)?;
        accounts.insert(account.id);
        commit::save_account(transaction, None, &account)
    })?;
    let (mut tallies, mut scans) = (BTreeMap::<(AccountId, Day), DayTally>::new(), 0);
    salvaged.copy(keys::SCAN, new, |transaction, key, value| {
        let scan: Scan = decode(key, value)?;
        if !accounts.contains(&scan.key.account) {
            return Ok(());
        }
        let tally = tallies.entry((scan.key.account, scan.created_at.day())).or_default();
        (tally.charged, scans) = (tally.charged + 1, scans + 1);
        commit::count_verdict(tally, &scan);
        // If its own record does not turn up, the webhook is sent again.
        let older = decode_positional(key, value)?.and_then(v2::Scan::into_completion);
        if let Some(notification) = older.or_else(|| scan.completion()) {
            notifications::save(transaction, None, &notification)?;
        }
        commit::save_scan(transaction, None, &scan)
    })?;
    salvaged.copy(keys::NOTIFICATION, new, |transaction, key, value| {
        let found: Notification = decode(key, value)?;
        let load = |key| notifications::load(transaction.view(), key);
        if load(NotificationKey::completion(found.key.scan))?.is_some() {
            let stand_in = load(found.key)?;
            notifications::save(transaction, stand_in.as_ref(), &found)?;
        }
        Ok(())
    })?;
    // Scans that are lost stay charged, as deleted ones do.
    salvaged.copy(keys::TALLY, new, |_, key, value| {
        let found: DayTally = decode(key, value)?;
        let day = keys::account_in(key).filter(|id| accounts.contains(id)).zip(keys::day_in(key));
        if let Some(kept) = day.map(|day| tallies.entry(day).or_default())
            && found.charged + found.free >= kept.charged
        {
            *kept = DayTally { deleted: found.charged + found.free - kept.charged, ..found };
        }
        Ok(())
    })?;
    new.write(|transaction| {
        (tallies.iter())
            .try_for_each(|((id, day), tally)| transaction.put(keys::tally(*id, *day), tally))
    })?;
    let owner = |key: &[u8]| keys::account_in(key).filter(|id| accounts.contains(id));
    salvaged.copy(keys::POLICY, new, |transaction, key, value| {
        owner(key).map_or(Ok(()), |_| transaction.put(key.to_vec(), &decode::<Policy>(key, value)?))
    })?;
    salvaged.copy(keys::ENDPOINT, new, |transaction, key, value| {
        owner(key)
            .map_or(Ok(()), |_| transaction.put(key.to_vec(), &decode::<Endpoint>(key, value)?))
    })?;
    salvaged.copy(keys::OBJECT, new, |transaction, key, value| {
        owner(key).map_or(Ok(()), |_| {
            objects::save(transaction, key.to_vec(), None, &decode(key, value)?)
        })
    })?;
    for kind in [keys::AUDIT, keys::AUDIT_NAMES] {
        salvaged.copy(kind, new, |transaction, key, value| {
            match kind == keys::AUDIT || owner(key).is_some() {
                true => transaction.put(key.to_vec(), &decode::<AuditEvent>(key, value)?),
                false => Ok(()),
            }
        })?;
    }
    salvaged.copy(keys::DECISION, new, |transaction, key, value| {
        owner(key).map_or(Ok(()), |id| decisions::save(transaction, id, &decode(key, value)?))
    })?;
    salvaged.copy(keys::IDEMPOTENCY, new, |transaction, key, value| {
        commit::remember(transaction, key.to_vec(), &decode::<IdempotentScan>(key, value)?)
    })?;
    salvaged.copy(keys::META, new, |transaction, key, value| match key {
        keys::UPLOAD_KEY => transaction.put(key.to_vec(), &decode::<SigningKey>(key, value)?),
        _ => Ok(()),
    })?;
    // The records may be of an older format, and a scan's decision may be lost.
    new.write(format::derive_answers)?;
    new.checkpoint()?;
    Ok((accounts.len() as u64, scans))
}

impl Salvaged {
    fn open(folder: &Path) -> Result<Self, StoreError> {
        let journal =
            unless_damaged(Journal::read(&folder.join(JOURNAL_FILE)))?.unwrap_or_default();
        let mut tree = unless_damaged(catching(|| open_sled(folder, false)))?;
        if tree.is_none() {
            // sled makes these again, from its log.
            for entry in fs::read_dir(folder)?.flatten() {
                if entry.file_name() == "conf"
                    || entry.file_name().as_encoded_bytes().starts_with(b"snap.")
                {
                    fs::remove_file(entry.path())?;
                }
            }
            tree = unless_damaged(catching(|| open_sled(folder, false)))?;
        }
        Ok(Self { tree, journal })
    }

    /// Gives `keep` each record of one kind. One that it cannot decode is passed over.
    fn copy(
        &self,
        kind: u8,
        new: &Database,
        mut keep: impl FnMut(&mut Transaction<'_>, &[u8], &[u8]) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let older = self.tree.iter().flat_map(|tree| readable(tree, kind));
        let newer = self.journal.range(keys::under(&[kind]));
        let mut records = (older.filter(|(key, _)| !self.journal.contains_key(&**key)))
            .chain(newer.filter_map(|(key, value)| Some((key[..].into(), value.clone()?))))
            .peekable();
        while records.peek().is_some() {
            new.write(|transaction| {
                (records.by_ref().take(RECORDS_PER_WRITE)).try_for_each(|(key, value)| {
                    unless_damaged(keep(transaction, &key, &value)).map(drop)
                })
            })?;
        }
        Ok(())
    }
}

fn unless_damaged<T>(result: Result<T, StoreError>) -> Result<Option<T>, StoreError> {
    match result {
        Err(StoreError::Damaged(_)) => Ok(None),
        other => other.map(Some),
    }
}

/// The records of one kind. At a damaged page it leaps ever further until it lands on a sound one,
/// and then reads back to the damage.
fn readable(tree: &sled::Db, kind: u8) -> impl Iterator<Item = Record> {
    let (mut after, mut leapt_over) = (vec![kind], Vec::new());
    let first = |mut range: sled::Iter| catching(|| Ok(range.next().transpose()?));
    let last = |mut range: sled::Iter| catching(|| Ok(range.next_back().transpose()?));
    let records = std::iter::from_fn(move || {
        if let Some(record) = leapt_over.pop() {
            return Some(record);
        }
        if let Ok(record) = first(tree.range::<&[u8], _>((Excluded(&after[..]), Unbounded))) {
            return record.inspect(|(key, _)| after = key.to_vec());
        }
        let leap =
            |length: usize| Some([&after[..length], &[after[length].checked_add(1)?]].concat());
        let beyond = (after[0]..u8::MAX).map(|kind| vec![kind + 1]);
        let mut leaps = (0..after.len()).rev().filter_map(leap).chain(beyond);
        let (landing, found) =
            leaps.find_map(|key| Some((key.clone(), first(tree.range(key..)).ok()?)))?;
        let mut before = landing.clone();
        leapt_over.extend(found.clone());
        while let Ok(Some(record)) =
            last(tree.range::<&[u8], _>((Included(&after[..]), Excluded(&before[..]))))
            && record.0 != after
        {
            before = record.0.to_vec();
            leapt_over.push(record);
        }
        after = found.map_or(landing, |(key, _)| key.to_vec());
        leapt_over.pop()
    });
    records.take_while(move |(key, _)| keys::kind(key) == kind)
}
