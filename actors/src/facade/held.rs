//! The files that are kept after their scans: showing them, and sending them to their storage.

use std::fs::File;
use std::sync::Arc;

use cordon_domain::{EngineKind, Headers, HoldEvent, Scan, ScanKey};
use cordon_engines::EngineError;
use cordon_store::{Commit, Content};

use super::editor::AuditEntry;
use super::{AuditedCordon, Cordon};
use crate::Error;
use crate::support::capacity::Resource;

impl AuditedCordon {
    /// Sends a kept file to this URL, or to the one that it has not reached yet. Gives the scan,
    /// whose `forwarded` says how that went.
    pub async fn forward(
        &self,
        key: ScanKey,
        url: Option<String>,
        headers: Option<Headers>,
    ) -> Result<Scan, Error> {
        let _waiting = self.0.capacity.take(key.account, Resource::Waiters, 1)?;
        let (editor, ports) = (self.clone(), self.0.scans.clone());
        Cordon::detached(async move {
            editor.until_handed_over(key).await?;
            let request =
                HoldEvent::ForwardRequested { url, headers, keep: ports.rules.keep_unforwarded };
            let entry = AuditEntry::new("scan.forward", key.account, key.scan);
            editor
                .commit(entry, Commit::Hold(key, request, editor.now()), Error::ScanNotFound)
                .await?;
            let scan = ports.follow_holding(key).await.ok_or(Error::ScanNotFound)?;
            // Another request may have just got it there.
            if scan.transfers.forward_url.is_none() {
                return Ok(scan);
            }
            let content = ports.live.held.get(key, editor.now()).as_ref().map(Arc::downgrade);
            let outcome = ports.transfers.forward(&scan, content.unwrap_or_default()).await;
            ports
                .writer
                .commit_eventually(Commit::Hold(key, HoldEvent::Forwarded(outcome), editor.now()))
                .await?;
            ports.follow_holding(key).await.ok_or(Error::ScanNotFound)
        })
        .await
    }
}

impl Cordon {
    /// The scan, and its file, opened. A download that has begun outlasts the holding.
    pub async fn held_file(&self, key: ScanKey) -> Result<(Scan, File), Error> {
        let (scan, content) = self.held(key).await?;
        let open = move |_: &_| content.is_intact().then(|| File::open(content.path()));
        Ok((scan, self.0.storage.offload(open).await.ok_or(Error::NotHeld)??))
    }

    /// One of a held file's flagged pictures, as a PNG.
    pub async fn preview(&self, key: ScanKey, finding: usize) -> Result<Vec<u8>, Error> {
        let (scan, content) = self.held(key).await?;
        let flagged = scan.track(EngineKind::NSFW).flagged_pictures().nth(finding);
        let (flagged, pool) =
            flagged.zip(self.0.pools.get(EngineKind::NSFW)).ok_or(Error::NoPreview)?;
        let _turn = self.0.capacity.take(key.account, Resource::Previews, 1)?;
        let (at, memory) = (flagged.location.clone(), self.0.memory.reservation());
        match pool.scanner().preview(key.account, content, at, memory).await {
            Ok(Some(png)) => Ok(png),
            Err(EngineError::NeedsMemory(_)) => {
                Err(Error::Overloaded("requests for the server's memory"))
            }
            _ => Err(Error::NoPreview),
        }
    }

    async fn held(&self, key: ScanKey) -> Result<(Scan, Arc<Content>), Error> {
        let scan = self.until_handed_over(key).await?;
        Ok((scan, self.0.live.held.get(key, self.now()).ok_or(Error::NotHeld)?))
    }

    /// A scan shows as finished a moment before its actor passes the file on to be held.
    async fn until_handed_over(&self, key: ScanKey) -> Result<Scan, Error> {
        let scan = self.scan(key)?;
        if let Some(live) = self.0.live.get(key).filter(|_| scan.held_until.is_some()) {
            live.until_ended().await;
        }
        Ok(scan)
    }
}
