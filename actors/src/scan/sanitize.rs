//! Making a scan's sanitized copy: taking turns, waiting for memory, and trying again.

use std::sync::{Arc, Weak};
use std::time::Duration;

use cordon_domain::{AccountId, Gap, GapReason, RetrySchedule, SanitizeStep, Scan};
use cordon_engines::{EngineError, SanitizeOutcome};
use cordon_store::Content;

use super::ReceivedFile;
use crate::intake::{Intake, UploadSink};
use crate::support::turns::Turns;
use crate::{Error, Sanitizer, TransferError};

/// How often a copy that waits for memory asks again.
const MEMORY_PAUSE: Duration = Duration::from_millis(100);
const RETRY_DELAYS: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(10)];

pub(crate) struct ScanSanitizer {
    pub(crate) sanitizer: Arc<dyn Sanitizer>,
    pub(crate) intake: Arc<Intake>,
    pub(crate) turns: Turns,
}

/// The copy and what it lacks, or `None` if there was nothing to remove.
type MadeCopy = Result<Option<(ReceivedFile, Vec<String>)>, Gap>;

impl ScanSanitizer {
    pub(super) async fn make_copy(&self, scan: &Scan, content: Weak<Content>) -> MadeCopy {
        let Some(step) = scan.sanitize_step() else { return Ok(None) };
        let attempt =
            async || self.turns.run(scan.key.account, self.attempt(scan, step, &content)).await;
        let outcome =
            TransferError::retry(&RetrySchedule { delays: RETRY_DELAYS.into() }, attempt).await;
        outcome.unwrap_or_else(|error| {
            // The cause may name paths, so it is for the operator alone.
            tracing::warn!(scan_id = %scan.key.scan, cause = error.message, "no sanitized copy could be made");
            Err(Gap { reason: GapReason::EngineUnavailable, message: "the server could not make the copy".into() })
        })
    }

    async fn attempt(
        &self,
        scan: &Scan,
        step: SanitizeStep,
        content: &Weak<Content>,
    ) -> Result<MadeCopy, TransferError> {
        let (file, removed) = match self.run(scan.key.account, step, content).await? {
            SanitizeOutcome::Unchanged => return Ok(Ok(None)),
            SanitizeOutcome::Failed(gap) => return Ok(Err(gap)),
            SanitizeOutcome::Copy { file, removed } => (file, removed),
        };
        let read = async |mut sink: UploadSink| {
            sink.write_file(file, |_| {}).await?;
            sink.finish(None).await
        };
        Ok(match self.intake.receive_for(scan, read).await {
            Err(Error::TooLarge(most)) => Err(Gap {
                reason: GapReason::LimitExceeded,
                message: format!("the copy has over {most} bytes (upload.max_bytes)"),
            }),
            copy => Ok(Some((copy?, removed))),
        })
    }

    async fn run(
        &self,
        account: AccountId,
        step: SanitizeStep,
        content: &Weak<Content>,
    ) -> Result<SanitizeOutcome, TransferError> {
        let mut needed_bytes = 0;
        loop {
            let memory = self.intake.memory.reservation();
            while needed_bytes > 0 && !memory.try_hold(needed_bytes) {
                tokio::time::sleep(MEMORY_PAUSE).await;
            }
            let content = content.upgrade().ok_or(TransferError::permanent("the file is gone"))?;
            match self.sanitizer.sanitize(account, content, step, memory).await {
                Err(EngineError::NeedsMemory(bytes)) => needed_bytes = bytes,
                outcome => return outcome.map_err(TransferError::transient),
            }
        }
    }
}
