//! Scanning held files and buckets' objects again, one at a time. The accounts take turns.

use std::sync::Arc;

use cordon_domain::{Scan, Threat};
use cordon_store::{ListedScan, Rescan, ScanFilter};

use super::Lookout;
use crate::bucket::fetch_scanned_object;
use crate::{Error, TransferError};

/// A turn ends after this many files that were scanned, or after a page of the list.
const FILES_PER_TURN: u64 = 10;
const PAGE_SCANS: usize = 500;

impl Lookout {
    pub(super) async fn keep_rescanning(&self) {
        loop {
            match self.take_turns().await {
                Ok(true) => {}
                Ok(false) => self.cordon.until_rescan_wanted().await,
                Err(error) => self.pause_after(format!("a rescan failed: {error}")).await,
            }
        }
    }

    /// False if no rescan is under way.
    async fn take_turns(&self) -> Result<bool, Error> {
        let mut rescans = self.cordon.offload(|store| store.rescans(None)).await?;
        rescans.retain(|rescan| rescan.finished_at.is_none());
        for rescan in &rescans {
            self.status.set_state("rescanning");
            self.status.begin_work(rescan.id.to_string(), self.cordon.now());
            self.cordon.save_rescan(self.advance(rescan.clone()).await?).await;
            self.rest();
        }
        Ok(!rescans.is_empty())
    }

    async fn advance(&self, mut rescan: Rescan) -> Result<Rescan, Error> {
        let page = self
            .cordon
            .list_scans(rescan.account, rescan.filter.clone(), Some(rescan.cursor), PAGE_SCANS)
            .await?;
        let tried_before = rescan.progress.scanned + rescan.progress.failed;
        for ListedScan { scan, .. } in &page.scans {
            let progress = &mut rescan.progress;
            match self.scan_again(scan).await {
                Ok(None)
                    if scan
                        .late_threat
                        .as_ref()
                        .is_some_and(|late| late.at >= rescan.created_at) =>
                {
                    (progress.scanned, progress.found) = (progress.scanned + 1, progress.found + 1)
                }
                Ok(None) => progress.skipped += 1,
                Ok(Some(threat)) => {
                    progress.scanned += 1;
                    if let Some(threat) = threat {
                        progress.found += 1;
                        self.add_to_every_scan_of_file(scan, threat).await?;
                    }
                }
                Err(error) => {
                    tracing::warn!(scan_id = %scan.key.scan, cause = error.message, "a file could not be scanned again");
                    progress.failed += 1;
                }
            }
            rescan.cursor = scan.key.scan;
            if progress.scanned + progress.failed - tried_before == FILES_PER_TURN {
                return Ok(rescan);
            }
        }
        Ok(match page.next {
            Some(cursor) => Rescan { cursor, ..rescan },
            None => Rescan {
                filter: ScanFilter::default(),
                finished_at: Some(self.cordon.now()),
                ..rescan
            },
        })
    }

    /// `None` if there is nothing to scan.
    async fn scan_again(&self, scan: &Scan) -> Result<Option<Option<Threat>>, TransferError> {
        if !scan.may_get_late_threat() {
            return Ok(None);
        }
        // The permit keeps a downloaded object's place in the spool.
        let (content, _permit) = match self.cordon.held_content(scan) {
            Some(held) => (held, None),
            None => match fetch_scanned_object(&self.cordon, &*self.network, scan).await? {
                Some(upload) => {
                    let (content, permit) = upload.into_content();
                    (Arc::new(content), Some(permit))
                }
                None => return Ok(None),
            },
        };
        let result = self.cordon.scan_again(scan.key.account, content).await;
        let result = result.ok_or(TransferError::permanent("the virus engine gave no result"))?;
        match (result.threat(), result.gaps.first()) {
            (None, Some(gap)) => Err(TransferError::permanent(gap.reason)),
            (threat, _) => Ok(Some(threat.cloned())),
        }
    }

    /// This scan comes last, so that a stop in between loses none of the others.
    async fn add_to_every_scan_of_file(&self, scan: &Scan, threat: Threat) -> Result<(), Error> {
        let (filter, mut cursor) = (
            ScanFilter { hash: scan.file.as_ref().map(|file| file.hash), ..ScanFilter::default() },
            None,
        );
        loop {
            let page = self
                .cordon
                .list_scans(scan.key.account, filter.clone(), cursor, PAGE_SCANS)
                .await?;
            for other in page.scans.iter().filter(|other| other.scan.key != scan.key) {
                self.cordon.add_late_threat(other.scan.key, threat.clone()).await;
            }
            cursor = page.next;
            if cursor.is_none() {
                self.cordon.add_late_threat(scan.key, threat).await;
                return Ok(());
            }
        }
    }
}
