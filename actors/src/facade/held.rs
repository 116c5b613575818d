//! The files that are kept after their scans: showing them, and sending them to their storage.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use cordon_domain::{
    EngineKind, FileInfo, ForwardRefused, Headers, HoldEvent, Obstacle, Scan, ScanKey,
};
use cordon_engines::EngineError;
use cordon_store::{Commit, Content};

use super::editor::AuditEntry;
use super::{AuditedCordon, Cordon};
use crate::Error;
use crate::scan::SpooledUpload;
use crate::support::capacity::Resource;

/// A publishable file or its sanitized copy, which stays on the disk while this lasts.
pub struct KeptFile {
    pub info: FileInfo,
    pub is_copy: bool,
    content: Arc<Content>,
    /// It still counts against the account's capacity.
    _upload: Arc<SpooledUpload>,
}

impl KeptFile {
    pub fn path(&self) -> &Path {
        self.content.path()
    }
}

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
            let content = scan.published_file().and_then(|file| ports.live.held.get(key, file));
            let weak = content.map(|content| Arc::downgrade(&content)).unwrap_or_default();
            let outcome = ports.transfers.forward(&scan, weak).await;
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
    /// The held file, opened. A download that has begun outlasts the holding.
    pub async fn held_file(&self, key: ScanKey) -> Result<(FileInfo, File), Error> {
        let scan = self.until_handed_over(key).await?;
        self.open(key, scan.file.as_ref().filter(|_| scan.is_held(self.now()))).await
    }

    /// The same for the sanitized copy, while it is publishable.
    pub async fn sanitized_file(&self, key: ScanKey) -> Result<(FileInfo, File), Error> {
        let scan = self.until_handed_over(key).await?;
        if !scan.sanitizes() {
            return Err(Error::NotSanitizing);
        }
        if !scan.is_publishable() {
            let obstacles =
                if scan.is_finished() { scan.obstacles() } else { vec![Obstacle::NoVerdict] };
            return Err(Error::Forward(ForwardRefused::NotPublishable(obstacles)));
        }
        self.open(key, Some(scan.held_published_file(self.now()).ok_or(Error::CopyNotKept)?)).await
    }

    pub(super) async fn keep(
        &self,
        scan: &Scan,
        upload: Arc<SpooledUpload>,
    ) -> Result<KeptFile, Error> {
        let (info, is_copy) = (scan.published_file().ok_or(Error::NotHeld)?, scan.copy().is_some());
        let content = if is_copy {
            self.until_handed_over(scan.key).await?;
            self.0.live.held.get(scan.key, info).ok_or(Error::CopyNotKept)?
        } else {
            upload.content.clone()
        };
        Ok(KeptFile { info: info.clone(), is_copy, content, _upload: upload })
    }

    async fn open(&self, key: ScanKey, file: Option<&FileInfo>) -> Result<(FileInfo, File), Error> {
        let file = file.ok_or(Error::NotHeld)?;
        let content = self.0.live.held.get(key, file).ok_or(Error::NotHeld)?;
        let open = move |_: &_| content.is_intact().then(|| File::open(content.path()));
        Ok((file.clone(), self.0.storage.offload(open).await.ok_or(Error::NotHeld)??))
    }

    /// One of a held file's [pictures](Scan::picture), as a PNG.
    pub async fn preview(&self, key: ScanKey, finding: usize) -> Result<Vec<u8>, Error> {
        let scan = self.until_handed_over(key).await?;
        let file = scan.file.as_ref().filter(|_| scan.is_held(self.now()));
        let content =
            file.and_then(|file| self.0.live.held.get(key, file)).ok_or(Error::NotHeld)?;
        let picture = scan.picture(finding).zip(self.0.pools.get(EngineKind::NSFW));
        let (at, pool) = picture.ok_or(Error::NoPreview)?;
        let _turn = self.0.capacity.take(key.account, Resource::Previews, 1)?;
        let memory = self.0.memory.reservation();
        match pool.scanner().preview(key.account, content, at, memory).await {
            Ok(Some(png)) => Ok(png),
            Err(EngineError::NeedsMemory(_)) => {
                Err(Error::Overloaded("requests for the server's memory"))
            }
            _ => Err(Error::NoPreview),
        }
    }

    /// A scan shows as finished a moment before its actor passes the file on to be held.
    async fn until_handed_over(&self, key: ScanKey) -> Result<Scan, Error> {
        let scan = self.scan(key)?;
        if let Some(live) = self.0.live.get(key).filter(|_| scan.is_finished()) {
            live.until_ended().await;
        }
        Ok(scan)
    }
}
