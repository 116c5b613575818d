//! Erasing a scan, an uploader, an account or the past, in batches that hold up no scan.

use cordon_domain::{AccountChange, AccountId, Scan, ScanId, ScanKey, Timestamp};
use cordon_store::{Commit, Refusal, ScanFilter, Store, StoreError};
use futures_util::future::join_all;
use tokio::time::Instant;

use super::editor::AuditEntry;
use super::{AuditedCordon, Cordon};
use crate::Error;
use crate::registry::Reconcile;
use crate::webhook::Erased;

/// Few enough that the commits in the same group hardly wait.
const SCANS_PER_BATCH: usize = 64;

impl AuditedCordon {
    /// Removes the scan from the store, then cancels whatever work it still has.
    pub async fn delete_scan(&self, key: ScanKey) -> Result<(), Error> {
        let editor = self.clone();
        Cordon::detached(async move { editor.delete_as("scan.delete", key).await }).await
    }

    async fn delete_as(&self, action: &'static str, key: ScanKey) -> Result<(), Error> {
        self.commit(
            AuditEntry::new(action, key.account, key.scan),
            Commit::Delete(key),
            Error::ScanNotFound,
        )
        .await?;
        self.release_deleted(key).await;
        tracing::info!(scan_id = %key.scan, "scan deleted");
        Ok(())
    }

    /// Gives the number of scans. The log names each of them, and never the subject.
    pub async fn erase_subject(&self, account: AccountId, subject: String) -> Result<u64, Error> {
        let (editor, filter) =
            (self.clone(), ScanFilter { subject: Some(subject), ..ScanFilter::default() });
        Cordon::detached(async move {
            let erase =
                async |_: usize, scan: &Scan| editor.delete_as("scan.erase", scan.key).await;
            editor.in_batches(account, filter, |_| true, erase).await
        })
        .await
    }

    /// Deletes the finished scans from before `cutoff`, unless their files are still held.
    pub(crate) async fn expire(&self, account: AccountId, cutoff: Timestamp) -> Result<u64, Error> {
        let filter = ScanFilter { created_before: Some(cutoff), ..ScanFilter::default() };
        // An event for each scan would grow as the scans did.
        let expire = async |nth: usize, scan: &Scan| match nth {
            0 => {
                let detail = Some(format!("scans from before {cutoff}"));
                let entry =
                    AuditEntry { detail, ..AuditEntry::new("scans.expire", account, account) };
                self.commit(entry, Commit::Delete(scan.key), Error::ScanNotFound).await
            }
            _ => Ok(self.0.writer.commit(Commit::Delete(scan.key)).await?.map(drop)?),
        };
        self.in_batches(
            account,
            filter,
            |scan| scan.is_finished() && scan.held_files().is_empty(),
            expire,
        )
        .await
    }

    /// `delete` also gets the number of scans before this one.
    async fn in_batches(
        &self,
        account: AccountId,
        filter: ScanFilter,
        is_due: fn(&Scan) -> bool,
        delete: impl AsyncFn(usize, &Scan) -> Result<(), Error>,
    ) -> Result<u64, Error> {
        let (mut cursor, mut deleted): (Option<ScanId>, usize) = (None, 0);
        loop {
            let page = self.list_scans(account, filter.clone(), cursor, SCANS_PER_BATCH).await?;
            let due = page.scans.iter().map(|listed| &listed.scan).filter(|scan| is_due(scan));
            for outcome in join_all((deleted..).zip(due).map(|(nth, scan)| delete(nth, scan))).await
            {
                match outcome {
                    Err(Error::ScanNotFound) => {}
                    other => deleted += other.map(|()| 1)?,
                }
            }
            let Some(next) = page.next else { return Ok(deleted as u64) };
            cursor = Some(next);
        }
    }

    /// The account is gone with the first commit. If the rest is cut short, the janitor finishes it.
    pub async fn erase_account(&self, id: AccountId) -> Result<(), Error> {
        let editor = self.clone();
        Cordon::detached(async move {
            editor
                .change(AuditEntry::new("account.delete", id, id), id, vec![AccountChange::Erase])
                .await?;
            editor.purge(id).await
        })
        .await
    }
}

impl Cordon {
    /// Rids the database's files of everything that has been deleted so far.
    pub async fn compact(&self) -> Result<(), StoreError> {
        let started = Instant::now();
        self.0.storage.offload(Store::compact).await?;
        tracing::info!(took_ms = started.elapsed().as_millis(), "compacted the database");
        Ok(())
    }

    pub(crate) async fn purge(&self, account: AccountId) -> Result<(), Error> {
        loop {
            match self.0.writer.commit_eventually(Commit::Purge(account)).await {
                Ok(_) => {}
                Err(Refusal::NotFound) => break,
                Err(refusal) => return Err(refusal.into()),
            }
        }
        // A scan that ends meanwhile passes its file on to be held, so those are looked at last.
        let live =
            self.0.live.all().into_iter().map(|live| live.key).filter(|key| key.account == account);
        join_all(live.map(|key| self.release_deleted(key))).await;
        for key in self.0.live.held.of_account(account) {
            self.release_deleted(key).await;
        }
        self.0.webhook.tell(Erased(account));
        self.0.key_uses.lock().retain(|_, used| used.account != account);
        tracing::info!(account_id = %account, "account erased");
        Ok(())
    }

    /// Ends the work, and deletes the file, of a scan that the store no longer has.
    async fn release_deleted(&self, key: ScanKey) {
        if let Some(live) = self.0.live.get(key) {
            self.0.live.end(key.scan, None);
            self.0.registry.tell(Reconcile(key.scan));
            live.until_ended().await;
        }
        let files = self.0.live.held.follow(key, None);
        self.0.storage.offload(move |_| drop(files)).await;
    }
}
