//! Reading, listing, deleting and redelivering an account's scans.

use std::sync::Arc;
use std::time::Duration;

use cordon_domain::{AccountId, Scan, ScanId, ScanKey};
use cordon_store::{Commit, ScanFilter, ScanPage};
use tokio::time::Instant;

use super::Cordon;
use crate::capacity::Resource;
use crate::live::{Ending, LiveScan};
use crate::registry::Reconcile;
use crate::system::System;
use crate::{Error, Permit};

impl Cordon {
    pub fn scan(&self, key: ScanKey) -> Result<Scan, Error> {
        let mut scan: Scan = self.system.store.scan(key)?.ok_or(Error::ScanNotFound)?;
        self.system.live.refresh(&mut scan);
        Ok(scan)
    }

    /// Fails as [`Self::scan`] would, without decoding the record.
    pub fn require_scan(&self, key: ScanKey) -> Result<(), Error> {
        self.system.store.has_scan(key)?.then_some(()).ok_or(Error::ScanNotFound)
    }

    /// A request must hold this while it waits for a verdict.
    pub fn permit_wait(&self, account: AccountId) -> Result<Permit, Error> {
        self.system.capacity.take(account, Resource::Waiters, 1)
    }

    /// The scan as soon as it has finished, or as it stands after `wait`.
    pub async fn wait_for(&self, key: ScanKey, wait: Duration) -> Result<Scan, Error> {
        if let Some(live) = self.system.live.get(key) {
            self.until_ended_or(&live, Instant::now() + wait).await;
        }
        self.scan(key)
    }

    pub(super) async fn until_ended_or(&self, live: &LiveScan, deadline: Instant) {
        tokio::select! {
            biased;
            _ = live.until_ended() => {}
            () = tokio::time::sleep_until(deadline) => {}
            () = self.system.closing.until(|closing| closing.then_some(())) => {}
        }
    }

    pub async fn list_scans(
        &self,
        account: AccountId,
        filter: ScanFilter,
        before: Option<ScanId>,
        limit: usize,
    ) -> Result<ScanPage, Error> {
        let system: Arc<System> = Arc::clone(&self.system);
        let list = move || {
            system
                .store
                .list_scans(account, &filter, before, limit, |scan| system.live.refresh(scan))
        };
        Ok(self.system.offload(list).await?)
    }

    /// Removes the scan from the store, then cancels whatever work it still has.
    pub async fn delete_scan(&self, key: ScanKey) -> Result<(), Error> {
        let system: Arc<System> = Arc::clone(&self.system);
        Self::detached(async move {
            system.commit(Commit::Delete(key)).await??;
            if let Some(live) = system.live.get(key) {
                system.live.end(&live, Ending::Deleted);
                system.registry.link.tell(Reconcile(key.scan));
            }
            tracing::info!(scan_id = %key.scan, "scan deleted");
            Ok(())
        })
        .await
    }

    pub async fn redeliver(&self, key: ScanKey) -> Result<(), Error> {
        self.system.commit(Commit::Redeliver { key, now: self.now() }).await??;
        Ok(())
    }
}
