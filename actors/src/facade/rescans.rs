//! Rescans, and what the lookout asks of the rest.

use std::sync::Arc;
use std::time::Duration;

use cordon_domain::{
    AccountId, CheckOptions, EngineKind, EngineResult, RescanId, Scan, ScanId, ScanKey, Threat,
};
use cordon_engines::{Availability, EngineError};
use cordon_store::{Commit, Content, Rescan, RescanProgress, ScanFilter, Store};
use tokio::time::{sleep, timeout};

use super::editor::AuditEntry;
use super::{AuditedCordon, Cordon};
use crate::Error;

const WAIT_PAUSE: Duration = Duration::from_millis(100);
/// Each of a rescan's files waits this many pauses at most for the uploads to end.
const MAX_YIELDS: u32 = 20;

impl AuditedCordon {
    pub async fn start_rescan(
        &self,
        account: AccountId,
        filter: ScanFilter,
    ) -> Result<Rescan, Error> {
        let now = self.now();
        let id = RescanId(self.0.ids.next(now));
        let rescan = Rescan {
            account,
            id,
            filter,
            cursor: ScanId(id.0),
            progress: RescanProgress::default(),
            created_at: now,
            finished_at: None,
        };
        let start = Commit::SaveRescan(Box::new(rescan.clone()));
        let editor = self.clone();
        Cordon::detached(async move {
            editor
                .commit(AuditEntry::new("rescan.start", account, id), start, Error::AccountNotFound)
                .await?;
            editor.0.rescan_wanted.notify_one();
            Ok(rescan)
        })
        .await
    }
}

impl Cordon {
    pub fn rescan(&self, account: AccountId, id: &str) -> Result<Rescan, Error> {
        let all = self.0.store.rescans(Some(account))?;
        all.into_iter()
            .find(|rescan| Some(rescan.id) == RescanId::parse(id))
            .ok_or(Error::RescanNotFound)
    }

    pub(crate) async fn offload<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> T {
        self.0.storage.offload(work).await
    }

    pub(crate) async fn until_rescan_wanted(&self) {
        self.0.rescan_wanted.notified().await;
    }

    /// It is refused only if the account has been erased, and the rescan with it.
    pub(crate) async fn save_rescan(&self, rescan: Rescan) {
        let _ = self.0.writer.commit_eventually(Commit::SaveRescan(Box::new(rescan))).await;
    }

    /// The scan's file or, failing that, its sanitized copy.
    pub(crate) fn held_content(&self, scan: &Scan) -> Option<Arc<Content>> {
        scan.held_files().into_iter().find_map(|(file, _)| self.0.live.held.get(scan.key, file))
    }

    /// Runs the virus engine outside its queue, once it is ready and the uploads have had their turn.
    pub(crate) async fn scan_again(
        &self,
        account: AccountId,
        content: Arc<Content>,
    ) -> Option<EngineResult> {
        let pool = self.0.pools.get(EngineKind::VIRUS)?;
        for _ in (0..MAX_YIELDS).take_while(|_| {
            self.0
                .pools
                .values()
                .any(|pool| pool.statuses().any(|actor| actor.read(|view| view.work.is_some())))
        }) {
            sleep(WAIT_PAUSE).await;
        }
        let mut needed_bytes = 0;
        loop {
            let memory = self.0.memory.reservation();
            while pool.scanner().availability() != Availability::Ready
                || (needed_bytes > 0 && !memory.try_hold(needed_bytes))
            {
                sleep(WAIT_PAUSE).await;
            }
            let scan =
                pool.scanner().scan(account, content.clone(), CheckOptions::default(), memory);
            match timeout(self.0.settings.engine_timeout, scan).await.ok()? {
                Err(EngineError::NeedsMemory(bytes)) => needed_bytes = bytes,
                Err(EngineError::Unavailable(_)) => sleep(WAIT_PAUSE).await,
                outcome => return outcome.ok(),
            }
        }
    }

    /// Makes the scan unpublishable, deletes its held files, and has its object moved.
    pub(crate) async fn add_late_threat(&self, key: ScanKey, threat: Threat) {
        let cordon = self.clone();
        Self::detached(async move {
            let signature = threat.signature.clone();
            if cordon.0.writer.commit_eventually(Commit::AddLateThreat(key, Box::new(threat), cordon.now())).await.is_ok() {
                tracing::warn!(scan_id = %key.scan, account_id = %key.account, ?signature, "a file turns out to be infected");
                cordon.metrics().late_threats.inc();
                // Its actor may be handing the file over to be held.
                let _ = cordon.result(key).await;
                cordon.0.scans.follow_holding(key).await;
                cordon.buckets().for_each(|bucket| bucket.decision_made.notify_one());
            }
        })
        .await;
    }
}
