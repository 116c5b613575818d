//! What an account knows about one file: the results cached for it, and the scans of it.
//!
//! Most files are scanned once, so the record itself names one scan, and only further scans get
//! index entries. That spares sled a third of its keys.

use cordon_domain::{
    AccountId, CacheEntry, CachedResult, EngineKind, Hash, Scan, ScanId, ScanKey, Track,
};
use serde::{Deserialize, Serialize};
use sled::IVec;

use crate::StoreError;
use crate::keys::{self, Key};
use crate::transaction::Transaction;
use crate::view::View;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct FileRecord {
    virus: Option<CachedResult>,
    nsfw: Option<CachedResult>,
    #[serde(default)]
    pub(crate) scan: Option<ScanId>,
}

impl FileRecord {
    pub(crate) fn load(
        view: View<'_>,
        account: AccountId,
        file: &Hash,
    ) -> Result<Self, StoreError> {
        Ok(view.get(&keys::file(account, file))?.unwrap_or_default())
    }

    pub(crate) fn into_cache_entry(self) -> CacheEntry {
        CacheEntry { virus: self.virus, nsfw: self.nsfw }
    }
}

/// Lists a scan whose file has just arrived, and caches what a completed one may cache.
pub(crate) fn note_scan(
    transaction: &mut Transaction<'_>,
    scan: &Scan,
    file_is_new: bool,
) -> Result<(), StoreError> {
    let Some(file) = &scan.file else { return Ok(()) };
    let to_cache = |engine: EngineKind| match &scan.tracks[engine] {
        Track::Done { result, cached: false, at }
            if scan.verdict().is_some() && result.is_cacheable() =>
        {
            Some(CachedResult { result: result.clone(), at: *at })
        }
        _ => None,
    };
    let CacheEntry { virus, nsfw } = CacheEntry::from_fn(to_cache);
    if !file_is_new && virus.is_none() && nsfw.is_none() {
        return Ok(());
    }
    let key: Key = keys::file(scan.key.account, &file.hash);
    let old = FileRecord::load(transaction.view(), scan.key.account, &file.hash)?;
    let takes_the_place: bool = file_is_new && old.scan.is_none();
    if file_is_new && !takes_the_place {
        transaction.set(keys::with_scan(&key, scan.key.scan), Some(IVec::default()));
    }
    if !takes_the_place && virus.is_none() && nsfw.is_none() {
        return Ok(());
    }
    let named: Option<ScanId> = if takes_the_place { Some(scan.key.scan) } else { old.scan };
    transaction
        .put(key, &FileRecord { virus: virus.or(old.virus), nsfw: nsfw.or(old.nsfw), scan: named })
}

/// Unlists a scan, and empties the cache for its file.
pub(crate) fn forget_scan(
    transaction: &mut Transaction<'_>,
    scan: &Scan,
) -> Result<(), StoreError> {
    let (ScanKey { account, scan: id }, Some(file)) = (scan.key, &scan.file) else { return Ok(()) };
    let key: Key = keys::file(account, &file.hash);
    transaction.set(keys::with_scan(&key, id), None);
    match FileRecord::load(transaction.view(), account, &file.hash)?.scan {
        Some(other) if other != id => {
            transaction.put(key, &FileRecord { scan: Some(other), ..FileRecord::default() })?;
        }
        _ => transaction.set(key, None),
    }
    Ok(())
}

/// How often the scan is listed under its file. More or less than once is damage.
pub(crate) fn listings(view: View<'_>, scan: ScanKey, file: &Hash) -> Result<usize, StoreError> {
    let is_named: bool = FileRecord::load(view, scan.account, file)?.scan == Some(scan.scan);
    let entry: Key = keys::with_scan(&keys::file(scan.account, file), scan.scan);
    Ok(usize::from(is_named) + usize::from(view.raw(&entry)?.is_some()))
}
