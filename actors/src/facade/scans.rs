//! Reading, listing and redelivering an account's scans.

use std::sync::atomic::Ordering;
use std::time::Duration;

use cordon_domain::{Account, AccountId, Notification, NotificationKey, Scan, ScanId, ScanKey};
use cordon_store::{Commit, ScanFilter, ScanPage, Store};
use tokio::time::Instant;

use super::editor::AuditEntry;
use super::{AuditedCordon, Cordon};
use crate::Error;
use crate::scan::ScanMessage;
use crate::support::capacity::Resource;

impl Cordon {
    pub fn scan(&self, key: ScanKey) -> Result<Scan, Error> {
        let mut scan = self.0.store.scan(key)?.ok_or(Error::ScanNotFound)?;
        self.0.live.refresh(&mut scan);
        Ok(scan)
    }

    /// The scan's `scan.complete` webhook, if it has one.
    pub fn completion(&self, key: ScanKey) -> Result<Option<Notification>, Error> {
        Ok(self.0.store.notification(NotificationKey::completion(key))?)
    }

    /// The scan as soon as it has finished, or as it stands after `wait`.
    pub async fn wait_for(&self, key: ScanKey, wait: Duration) -> Result<Scan, Error> {
        let scan = self.scan(key)?;
        if scan.is_finished() || wait.is_zero() {
            return Ok(scan);
        }
        let _waiting = self.0.capacity.take(key.account, Resource::Waiters, 1)?;
        self.scan_by(key, Instant::now() + wait).await
    }

    pub(super) async fn scan_by(&self, key: ScanKey, deadline: Instant) -> Result<Scan, Error> {
        if let Some(live) = self.0.live.get(key).filter(|_| Instant::now() < deadline) {
            if !live.is_awaited.swap(true, Ordering::SeqCst) {
                live.link.tell(ScanMessage::Prioritize);
            }
            tokio::select! {
                biased;
                () = live.until_ended() => {}
                () = tokio::time::sleep_until(deadline) => {}
                () = self.0.closing.until(|closing| closing.then_some(())) => {}
            }
        }
        self.scan(key)
    }

    pub async fn list_scans(
        &self,
        account: AccountId,
        filter: ScanFilter,
        before: Option<ScanId>,
        limit: usize,
    ) -> Result<ScanPage, Error> {
        let live = self.0.live.clone();
        let list = move |store: &Store| {
            store.list_scans(account, &filter, before, limit, |scan| live.refresh(scan))
        };
        Ok(self.0.storage.offload(list).await?)
    }

    /// For the operator, who need not know whose it is.
    pub fn find_scan(&self, scan: ScanId) -> Result<(Account, Scan), Error> {
        for account in self.accounts()? {
            match self.scan(ScanKey { account: account.id, scan }) {
                Err(Error::ScanNotFound) => {}
                found => return found.map(|scan| (account, scan)),
            }
        }
        Err(Error::ScanNotFound)
    }
}

impl AuditedCordon {
    pub async fn redeliver(&self, key: ScanKey) -> Result<(), Error> {
        let redeliver =
            Commit::Redeliver { key: NotificationKey::completion(key), now: self.now() };
        self.commit(
            AuditEntry::new("webhook.redeliver", key.account, key.scan),
            redeliver,
            Error::ScanNotFound,
        )
        .await
    }
}
