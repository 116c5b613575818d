//! Fetching a scan's file and forwarding it: taking turns, and trying again.

use std::sync::{Arc, Weak};

use cordon_domain::{AccountId, Obstacle, RetrySchedule, Scan, Transfers};
use cordon_store::Content;
use futures_util::StreamExt;

use super::ReceivedFile;
use crate::intake::{Intake, Upload, UploadSink};
use crate::support::turns::Turns;
use crate::{Error, Settings, TransferClient, TransferError};

/// One account may have this share of the transfers, so that its slow hosts hold up no other.
const SHARES: usize = 16;

pub(crate) struct ScanTransfers {
    transfer_client: Arc<dyn TransferClient>,
    intake: Arc<Intake>,
    retries: RetrySchedule,
    turns: Turns,
}

impl From<Error> for TransferError {
    fn from(error: Error) -> Self {
        match error {
            Error::Overloaded(_) | Error::DiskFull | Error::Storage(_) => Self::transient(error),
            _ => Self::misconfigured(error),
        }
    }
}

impl ScanTransfers {
    pub(crate) fn new(
        transfer_client: Arc<dyn TransferClient>,
        intake: Arc<Intake>,
        settings: &Settings,
    ) -> Self {
        Self {
            transfer_client,
            intake,
            retries: settings.transfer_retries.clone(),
            turns: Turns::new(settings.max_transfers, SHARES),
        }
    }

    /// The file, synced. It is deleted when dropped, unless it has been kept.
    pub(super) async fn fetch(&self, scan: Scan) -> Result<ReceivedFile, String> {
        let (account, max_bytes) = (scan.key.account, self.intake.max_bytes);
        let url = scan.transfers.file_url.as_deref().unwrap_or_default();
        let read = async |mut sink: UploadSink| {
            let mut download =
                self.transfer_client.fetch(url, &scan.transfers.file_headers, max_bytes);
            while let Some(chunk) = download.next().await {
                sink.write(&chunk?).await?;
            }
            Ok::<Upload, TransferError>(sink.finish(None).await?)
        };
        self.retry_in_turn(account, async || self.intake.receive_for(&scan, &read).await).await
    }

    /// Sends the file, or its sanitized copy, to its `forward_url`, for as long as it is publishable.
    pub(crate) async fn forward(&self, scan: &Scan, content: Weak<Content>) -> Result<(), String> {
        let Transfers { forward_url, forward_headers, .. } = &scan.transfers;
        let media_type = scan.published_file().map_or("", |file| &file.media_type);
        let attempt = async || {
            // A decision may have come since the last try, or while the file was being scanned.
            let mut current = scan.clone();
            let obstacles = self.intake.storage.read(move |store| {
                current
                    .follow(store.decision_on(&current)?.as_ref().map(|decision| &decision.review));
                Ok::<_, Error>(current.obstacles())
            });
            let obstacles = obstacles.await?;
            if !obstacles.is_empty() {
                return Err(TransferError::misconfigured(Obstacle::describe(&obstacles)));
            }
            let content =
                content.upgrade().ok_or(TransferError::misconfigured("the file is gone"))?;
            self.transfer_client
                .put(
                    forward_url.as_deref().unwrap_or_default(),
                    forward_headers,
                    content,
                    media_type,
                )
                .await
        };
        let outcome = self.retry_in_turn(scan.key.account, attempt).await;
        if let Err(cause) = &outcome {
            tracing::warn!(scan_id = %scan.key.scan, cause, "a file did not reach its forward_url");
        }
        self.intake.metrics.count_forward(if outcome.is_ok() { "delivered" } else { "failed" });
        outcome
    }

    async fn retry_in_turn<T>(
        &self,
        account: AccountId,
        attempt: impl AsyncFn() -> Result<T, TransferError>,
    ) -> Result<T, String> {
        let in_turn = async || self.turns.run(account, attempt()).await;
        TransferError::retry(&self.retries, in_turn).await.map_err(|error| error.message)
    }
}
