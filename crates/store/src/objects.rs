//! The records of a bucket's objects, and the index of those that are still to be tagged or moved.

use cordon_domain::{
    AccountId, ChangedAnswer, Move, ObjectMetadata, ObjectOrigin, ObjectRecord, ObjectVersion,
    Scan, ScanId,
};

use crate::keys::{self, Key};
use crate::records::decode;
use crate::store::collect;
use crate::transaction::Transaction;
use crate::view::{Order, View};
use crate::{Refusal, Store, StoreError, index};

impl Store {
    pub fn object(&self, version: &ObjectVersion) -> Result<Option<ObjectRecord>, StoreError> {
        self.database.read(|view| view.get(&keys::object(version)))
    }

    /// The records of all of a key's versions.
    pub fn objects_of_key(
        &self,
        account: AccountId,
        bucket: &str,
        key: &str,
    ) -> Result<Vec<ObjectRecord>, StoreError> {
        let records = self.database.read(|view| of_key(view, account, bucket, key))?;
        Ok(records.into_iter().map(|(_, record)| record).collect())
    }

    /// The versions whose records are open, of one key or of the whole bucket.
    pub fn open_objects(
        &self,
        account: AccountId,
        bucket: &str,
        key: Option<&str>,
    ) -> Result<Vec<ObjectVersion>, StoreError> {
        let prefix = keys::objects(keys::OPEN_OBJECT, account, bucket, key);
        let read = |entry: &[u8]| {
            keys::object_in(entry)
                .ok_or_else(|| StoreError::damaged_record(entry, "names no object"))
        };
        if key.is_none() {
            return collect(&self.database.snapshot(), &prefix, |entry, _| read(entry));
        }
        let entries = self
            .database
            .read(|view| view.range(keys::under(&prefix), Order::Ascending, usize::MAX))?;
        entries.iter().map(|(entry, _)| read(entry)).collect()
    }
}

fn of_key(
    view: View<'_>,
    account: AccountId,
    bucket: &str,
    key: &str,
) -> Result<Vec<(Key, ObjectRecord)>, StoreError> {
    let range = keys::under(&keys::objects(keys::OBJECT, account, bucket, Some(key)));
    let records = view.range(range, Order::Ascending, usize::MAX)?;
    records.iter().map(|(key, value)| Ok((key.to_vec(), decode(key, value)?))).collect()
}

pub(crate) fn save(
    transaction: &mut Transaction<'_>,
    key: Key,
    old: Option<&ObjectRecord>,
    new: &ObjectRecord,
) -> Result<(), StoreError> {
    let old_index = old.map(|old| index::of_object(&key, old)).unwrap_or_default();
    transaction.reindex(&old_index, &index::of_object(&key, new), &())?;
    transaction.put(key, new)
}

/// Binds a version to its scan, and gives the number of scans that it has had.
pub(crate) fn open(
    transaction: &mut Transaction<'_>,
    (version, origin): &(ObjectVersion, ObjectOrigin),
    scan: ScanId,
) -> Result<u32, Refusal> {
    let key = keys::object(version);
    let old = transaction.view().get(&key)?;
    if let Some((scan, _)) = old.as_ref().and_then(ObjectRecord::scan) {
        return Err(Refusal::Replay(scan));
    }
    let scans = old.as_ref().map_or(0, ObjectRecord::scans) + 1;
    let new = ObjectRecord::Open { scan, scans, origin: origin.clone(), progress: Move::default() };
    save(transaction, key, old.as_ref(), &new)?;
    Ok(scans)
}

/// Starts a new move for the object that a scan answers for, if it has one.
pub(crate) fn reopen(transaction: &mut Transaction<'_>, scan: &Scan) -> Result<(), StoreError> {
    let Some((object, file)) = ObjectMetadata::of(scan).zip(scan.file.as_ref()) else {
        return Ok(());
    };
    let copy = scan.copy().and_then(|copy| copy.file.as_ref()).map(|copy| copy.hash);
    let changed = Some(ChangedAnswer { verdict: scan.current_verdict(), file: file.hash, copy });
    for (key, old) in of_key(transaction.view(), scan.key.account, &object.bucket, &object.key)? {
        if old.scan().is_some_and(|(id, _)| id == scan.key.scan)
            && let Some(new) = old.with_move(Move { changed, ..Move::default() })
        {
            save(transaction, key, Some(&old), &new)?;
        }
    }
    Ok(())
}
