//! Submitting a scan.

use std::sync::Arc;
use std::time::Duration;

use cordon_domain::{
    Account, AccountId, EngineKind, Hash, Scan, ScanId, ScanKey, ScanRequest, Timestamp,
};
use cordon_store::{Idempotency, Refusal};
use tokio::time::Instant;

use super::{Cordon, Upload};
use crate::capacity::Resource;
use crate::live::{Arrival, Belongings, Draft, Ending, LiveScan, Progress};
use crate::registry::Reconcile;
use crate::{Error, Permit};

/// How long a waiting client's scan may run before it is stored.
const MAX_UNSTORED: Duration = Duration::from_secs(1);

pub struct Submission {
    /// From [`Cordon::permit_scan`].
    pub permit: Permit,
    pub request: ScanRequest,
    /// `None` asks for an upload URL.
    pub upload: Option<Upload>,
    pub idempotency_key: Option<Vec<u8>>,
    /// How long to wait for the verdict. Needs a permit from [`Cordon::permit_wait`].
    pub wait: Duration,
}

pub struct Submitted {
    /// On disk, as shown here.
    pub scan: Arc<Scan>,
    /// Whether an earlier request with the same idempotency key made the scan.
    pub replayed: bool,
}

impl Cordon {
    /// Refuses, before a body is read, a submission that is bound to be refused after it.
    pub fn permit_scan(&self, account: &Account, may_be_replay: bool) -> Result<Permit, Error> {
        let today = self.now().day();
        if !may_be_replay
            && !account.subscription.plan(today).allows_overage()
            && !self.system.store.usage(account, today)?.admits_another()
        {
            return Err(Error::QuotaExceeded);
        }
        self.system.require_disk_space(account.id)?;
        self.system.capacity.take(account.id, Resource::Scans, 1)
    }

    /// Answers once the scan and its charge are on disk. If the caller goes away first, the scan
    /// still runs.
    pub async fn submit(
        &self,
        account: &Account,
        submission: Submission,
    ) -> Result<Submitted, Error> {
        let Submission { permit, request, upload, idempotency_key, wait } = submission;
        let (now, deadline) = (self.now(), Instant::now() + wait);
        let idempotency: Option<Idempotency> = idempotency_key.map(|key| Idempotency {
            key: Hash::of(&key),
            request: request.digest(upload.as_ref().map(Upload::hash)),
        });
        if let Some(idempotency) = idempotency
            && let Err(refusal) = self.system.store.check_idempotency(account.id, idempotency, now)
        {
            drop((permit, upload));
            return self.replay(account.id, refusal, deadline).await;
        }

        let needs_classifier: bool = upload.as_ref().is_none_or(Upload::is_picture_or_video);
        let arrival: Option<Arrival> =
            upload.map(|file| file.into_arrival(&self.system, account.id));
        let is_blocked = |engine: EngineKind| {
            request.types[engine]
                && (engine == EngineKind::Virus || needs_classifier)
                && arrival.as_ref().is_none_or(|arrival| arrival.cached[engine].is_none())
                && self.system.is_down_past_grace(engine)
        };
        if EngineKind::ALL.into_iter().any(is_blocked) {
            return Err(Error::EngineUnavailable);
        }

        let key = ScanKey { account: account.id, scan: ScanId(self.system.ids.next(now)) };
        let expires_at: Option<Timestamp> =
            arrival.is_none().then(|| now + self.system.settings.upload_url_ttl);
        // Engine time is spent before admission only where admission cannot be refused.
        let sure_of_admission: bool =
            idempotency.is_none() && account.subscription.plan(now.day()).allows_overage();
        let store_by: Option<Timestamp> =
            (sure_of_admission && arrival.is_some() && !wait.is_zero())
                .then(|| now + wait.min(MAX_UNSTORED));
        let draft = Draft {
            scan: Scan::new(key, request, expires_at, now),
            arrival,
            idempotency,
            store_by,
        };
        let (draft, _permit) = (Some(Arc::new(draft)), Some(permit));
        let live: Arc<LiveScan> =
            LiveScan::new(key, Belongings { draft, _permit, ..Belongings::default() });
        self.system.live.insert(Arc::clone(&live));
        self.system.registry.link.tell(Reconcile(key.scan));

        if !wait.is_zero() {
            self.until_ended_or(&live, deadline).await;
        }
        match live.until(|progress| !matches!(progress, Progress::Unstored)).await {
            Progress::Stored(scan) | Progress::Ended(Ending::Finished(scan)) => {
                Ok(Submitted { scan, replayed: false })
            }
            Progress::Ended(Ending::Refused(refusal)) => {
                self.replay(account.id, refusal, deadline).await
            }
            Progress::Ended(Ending::NotStored(error)) => Err(error),
            Progress::Ended(Ending::Deleted) | Progress::Unstored => Err(Error::ScanNotFound),
        }
    }

    async fn replay(
        &self,
        account: AccountId,
        refusal: Refusal,
        deadline: Instant,
    ) -> Result<Submitted, Error> {
        let Refusal::Replay(scan) = refusal else { return Err(refusal.into()) };
        let wait: Duration = deadline.saturating_duration_since(Instant::now());
        let scan: Scan = self.wait_for(ScanKey { account, scan }, wait).await?;
        Ok(Submitted { scan: Arc::new(scan), replayed: true })
    }

    /// From the account's own queue and each engine's recent times. Accounts take turns, so
    /// another's backlog is neither counted nor revealed.
    pub fn eta_seconds(&self, scan: &Scan) -> u64 {
        let files: u64 = self.system.capacity.held(Resource::Files, Some(scan.key.account));
        let open = scan.tracks.iter().filter(|(_, track)| track.is_open());
        let longest = open.map(|(engine, _)| self.system.pools[engine].estimate(files)).max();
        longest.unwrap_or_default().as_secs() + 1
    }
}
