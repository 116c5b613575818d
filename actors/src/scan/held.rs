//! The files that are kept after their scans, until each one's time is up.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use cordon_domain::{AccountId, HoldEvent, Scan, ScanKey, Timestamp};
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
    files: HashMap<ScanKey, HeldFile>,
    expiries: BTreeSet<(Timestamp, ScanKey)>,
}

#[derive(Default)]
pub(crate) struct HeldFiles(Watched<Table>);

impl HeldFiles {
    pub(crate) fn insert(&self, key: ScanKey, file: HeldFile) {
        self.0.update(|table| {
            table.expiries.insert((file.until, key));
            table.files.insert(key, file);
        });
    }

    pub(crate) fn get(&self, key: ScanKey, now: Timestamp) -> Option<Arc<Content>> {
        self.0.read(|table| {
            table.files.get(&key).filter(|file| now < file.until).map(|file| file.content.clone())
        })
    }

    pub(crate) fn of_account(&self, account: AccountId) -> Vec<ScanKey> {
        self.0.read(|table| {
            table.files.keys().copied().filter(|key| key.account == account).collect()
        })
    }

    fn reschedule(&self, key: ScanKey, until: Timestamp) {
        self.0.update(|table| {
            let Some(file) = table.files.get_mut(&key) else { return };
            table.expiries.remove(&(std::mem::replace(&mut file.until, until), key));
            table.expiries.insert((until, key));
        });
    }

    /// Dropping what it returns deletes the file, and blocks.
    pub(crate) fn remove(&self, key: ScanKey) -> Option<HeldFile> {
        self.0.update(|table| {
            let file = table.files.remove(&key)?;
            table.expiries.remove(&(file.until, key));
            file.content.discard();
            Some(file)
        })
    }
}

impl ScanPorts {
    /// After a commit that changed how long a file is held, does as the store now says. Gives the scan.
    pub(crate) async fn follow_holding(&self, key: ScanKey) -> Option<Scan> {
        let scan = self.storage.read_eventually(move |store| store.scan(key)).await;
        match scan.as_ref().and_then(|scan| scan.held_until) {
            Some(until) => self.live.held.reschedule(key, until),
            None => {
                let file = self.live.held.remove(key);
                self.storage.offload(move |_| drop(file)).await;
            }
        }
        scan
    }

    async fn release(&self, key: ScanKey, now: Timestamp) {
        let _ = self.writer.commit_eventually(Commit::Hold(key, HoldEvent::TimerFired, now)).await;
        if self
            .follow_holding(key)
            .await
            .is_some_and(|scan| scan.held_until.is_none() && scan.awaits_forward())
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
