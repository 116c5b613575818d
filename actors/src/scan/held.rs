//! The files that are kept after their scans, until each one's time is up.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use cordon_domain::{AccountId, FileInfo, HoldEvent, Scan, ScanKey, Timestamp};
use cordon_store::{Commit, Content};
use futures_util::future::join_all;

use super::ScanPorts;
use crate::support::capacity::Permit;
use crate::support::watched::Watched;

/// A long timer is set again this often, in case the time of day has been changed.
const MAX_TIMER: Duration = Duration::from_secs(60);
const RELEASES_AT_ONCE: usize = 256;

pub(crate) struct HeldFile {
    pub(crate) content: Arc<Content>,
    pub(crate) until: Timestamp,
    /// Its share of the account's disk space.
    pub(crate) _spool_bytes: Permit,
}

#[derive(Default)]
struct Table {
    /// A scan's file, its sanitized copy, or both.
    files: HashMap<ScanKey, Vec<HeldFile>>,
    expiries: BTreeSet<(Timestamp, ScanKey)>,
}

#[derive(Default)]
pub(crate) struct HeldFiles(Watched<Table>);

impl HeldFiles {
    pub(crate) fn insert(&self, key: ScanKey, file: HeldFile) {
        self.0.update(|table| {
            table.expiries.insert((file.until, key));
            table.files.entry(key).or_default().push(file);
        });
    }

    pub(crate) fn get(&self, key: ScanKey, file: &FileInfo) -> Option<Arc<Content>> {
        self.0.read(|table| {
            let mut contents = table.files.get(&key)?.iter().map(|held| &held.content);
            contents.find(|content| content.id() == file.upload).cloned()
        })
    }

    pub(crate) fn of_account(&self, account: AccountId) -> Vec<ScanKey> {
        self.0.read(|table| {
            table.files.keys().copied().filter(|key| key.account == account).collect()
        })
    }

    /// Keeps each file for as long as the scan says. Dropping the ones that it returns deletes
    /// them, and blocks.
    pub(crate) fn follow(&self, key: ScanKey, scan: Option<&Scan>) -> Vec<HeldFile> {
        self.0.update(|table| {
            let mut files = table.files.remove(&key).unwrap_or_default();
            files.iter().for_each(|file| _ = table.expiries.remove(&(file.until, key)));
            let end = |file: &HeldFile| scan?.end_of_hold(file.content.id());
            let released = Vec::from_iter(files.extract_if(.., |file| end(file).is_none()));
            for mut file in files {
                file.until = end(&file).unwrap_or(file.until);
                table.expiries.insert((file.until, key));
                table.files.entry(key).or_default().push(file);
            }
            released.iter().for_each(|file| file.content.discard());
            released
        })
    }
}

impl ScanPorts {
    /// After a commit that changed how long a file is held, does as the store now says. Gives the scan.
    pub(crate) async fn follow_holding(&self, key: ScanKey) -> Option<Scan> {
        let scan = self.storage.read_with_retries(move |store| store.scan(key)).await;
        let released = self.live.held.follow(key, scan.as_ref());
        self.storage.offload(move |_| drop(released)).await;
        scan
    }

    async fn release(&self, key: ScanKey, now: Timestamp) {
        let _ = self.writer.commit_eventually(Commit::Hold(key, HoldEvent::TimerFired, now)).await;
        if self
            .follow_holding(key)
            .await
            .is_some_and(|scan| scan.held_files().is_empty() && scan.awaits_forward())
        {
            tracing::warn!(scan_id = %key.scan, "a publishable file was deleted before it reached its storage");
            self.metrics.count_forward("expired");
        }
    }
}

/// It never ends, and can be dropped at any point: a file leaves the table only after its commit.
pub(crate) async fn release_on_time(ports: Arc<ScanPorts>) {
    let (held, first) =
        (&ports.live.held, |table: &Table| table.expiries.first().map(|expiry| expiry.0));
    loop {
        let next = held.0.until(first).await;
        tokio::select! {
            biased;
            () = held.0.until(|table| (first(table) != Some(next)).then_some(())) => continue,
            () = tokio::time::sleep(next.since(ports.clock.now()).min(MAX_TIMER)) => {}
        }
        let now = ports.clock.now();
        let due: Vec<ScanKey> = held.0.read(|table| {
            let due = table.expiries.iter().take_while(|(until, _)| *until <= now);
            due.take(RELEASES_AT_ONCE).map(|(_, key)| *key).collect()
        });
        join_all(due.into_iter().map(|key| ports.release(key, now))).await;
    }
}
