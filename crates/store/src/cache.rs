//! The results that an account's earlier scans of a file left behind.

use cordon_domain::{AccountId, CachedResult, EngineKind, Hash, Scan, ScanId, Track};

use crate::StoreError;
use crate::keys::{self};
use crate::records::{decode, decode_positional, v2};
use crate::transaction::Transaction;
use crate::view::{Order, View};

/// One that cannot be decoded only costs a scan, which replaces it.
pub(crate) fn load(
    view: View<'_>,
    account: AccountId,
    file: &Hash,
    engine: EngineKind,
) -> Result<Option<CachedResult>, StoreError> {
    let key = keys::cached_result(account, file, engine);
    Ok(view.raw(&key)?.and_then(|bytes| decode(&key, &bytes).ok()))
}

/// Keeps what a completed scan may cache.
pub(crate) fn fill(transaction: &mut Transaction<'_>, scan: &Scan) -> Result<(), StoreError> {
    let Some(file) = scan.file.as_ref().filter(|_| scan.verdict().is_some()) else { return Ok(()) };
    for (engine, track) in scan.tracks.iter() {
        if let Track::Done { result, cached: false, at, .. } = track
            && result.is_cacheable()
        {
            let key = keys::cached_result(scan.key.account, &file.hash, engine);
            transaction.put(key, &CachedResult { result: result.clone(), at: *at })?;
        }
    }
    Ok(())
}

/// Empties the cache for the file of a scan that is being deleted.
pub(crate) fn forget(transaction: &mut Transaction<'_>, scan: &Scan) -> Result<(), StoreError> {
    let (account, Some(file)) = (scan.key.account, &scan.file) else { return Ok(()) };
    let results = keys::under(&keys::cache(account, &file.hash));
    for (key, _) in transaction.view().range(results, Order::Ascending, usize::MAX)? {
        transaction.set(key.to_vec(), None);
    }
    let old_record = keys::file(account, &file.hash);
    let named = scan_in_file_record(transaction.view(), &old_record)?;
    if let Some(other) = named.filter(|named| *named != scan.key.scan) {
        transaction.put(keys::with_scan(&old_record, other), &())?;
    }
    transaction.set(old_record, None);
    Ok(())
}

/// The scan that format 2 named in a file's cache record, in place of an index entry.
pub(crate) fn scan_in_file_record(
    view: View<'_>,
    key: &[u8],
) -> Result<Option<ScanId>, StoreError> {
    let record =
        view.raw(key)?.and_then(|bytes| decode_positional::<v2::FileRecord>(key, &bytes).ok()?);
    Ok(record.and_then(|record| record.scan))
}
