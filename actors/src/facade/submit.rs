//! Admission: the one way in for a new scan, whichever listener brings it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cordon_domain::{
    Account, AccountId, Event, Hash, ObjectOrigin, ObjectVersion, Scan, ScanId, ScanKey,
    ScanRequest,
};
use cordon_engines::Availability;
use cordon_store::{Commit, Idempotency, Refusal};
use tokio::time::Instant;

use super::{Cordon, KeptFile};
use crate::Error;
use crate::intake::{Upload, UploadSink, kept_name};
use crate::registry::Reconcile;
use crate::scan::{ReceivedFile, SpooledUpload};
use crate::support::capacity::{Permit, Resource};

type SourceObject = Arc<(ObjectVersion, ObjectOrigin)>;

/// What is known of a submission before its body.
#[derive(Default)]
pub struct SubmitOptions {
    pub idempotency_key: Option<Vec<u8>>,
    /// How long to wait for the verdict.
    pub wait: Duration,
    /// The object that the file is.
    pub object: Option<SourceObject>,
    /// Whether the caller sends the file on, and so needs it after its scan.
    pub keeps_file: bool,
}

pub struct Submitted {
    /// On disk, as shown here.
    pub scan: Arc<Scan>,
    /// Whether an earlier request with the same idempotency key or object made the scan.
    pub replayed: bool,
    /// What may be published, if the caller keeps the file.
    pub file: Option<KeptFile>,
}

impl Cordon {
    pub fn max_upload_bytes(&self) -> u64 {
        self.0.intake.max_bytes
    }

    /// Takes the permits, lets `receive` read the request, and answers once the scan and its
    /// charge are on disk. A request with neither a file nor its URL asks for an upload URL.
    ///
    /// A refusal that is certain comes before the body is read. If the caller goes away after the
    /// body, the scan still runs.
    pub async fn submit<E: From<Error>>(
        &self,
        account: &Account,
        SubmitOptions { idempotency_key, wait, object, keeps_file }: SubmitOptions,
        receive: impl AsyncFnOnce(UploadSink) -> Result<(ScanRequest, Option<Upload>), E>,
    ) -> Result<Submitted, E> {
        // A repeat is not charged, and only the commit can tell that it is one.
        if idempotency_key.is_none() && object.is_none() {
            self.require_quota(account)?;
        }
        self.0.intake.require_disk_space(account.id)?;
        let take = |resource: Resource| self.0.capacity.take(account.id, resource, 1);
        let permit = take(Resource::Scans)?;
        let _waiting = (!wait.is_zero()).then(|| take(Resource::Waiters)).transpose()?;
        let (request, upload) =
            self.0.intake.receive(account.id, self.max_upload_bytes(), receive).await?;

        // An upload URL is of no use until the reply has brought it.
        let has_source = upload.is_some() || request.transfers.file_url.is_some();
        let wait = if has_source { wait } else { Duration::ZERO };
        let deadline = Instant::now() + wait;
        let idempotency = idempotency_key.map(|key| Idempotency {
            key: Hash::of(&key),
            request: request.digest(upload.as_ref().map(Upload::hash)),
        });
        let (cordon, account) = (self.clone(), account.id);
        let admission = async move {
            cordon
                .admit(account, request, upload, (idempotency, object), permit, !wait.is_zero())
                .await
        };
        let (admitted, spooled) = Self::detached(admission).await?;
        let spooled = spooled.filter(|_| keeps_file);
        let (scan, replayed) = match admitted {
            Ok(scan) if scan.is_finished() || wait.is_zero() => (scan, false),
            Ok(scan) => (self.scan_by(scan.key, deadline).await?.into(), false),
            Err(Refusal::Replay(scan)) => {
                (self.scan_by(ScanKey { account, scan }, deadline).await?.into(), true)
            }
            Err(Refusal::NotFound) => return Err(Error::AccountNotFound.into()),
            Err(refusal) => return Err(Error::from(refusal).into()),
        };
        let file = match spooled.filter(|_| scan.is_publishable()) {
            Some(upload) => Some(self.keep(&scan, upload).await?),
            None => None,
        };
        Ok(Submitted { scan, replayed, file })
    }

    /// Fails if such a submission would be refused right now, or would meet an engine that is down.
    pub fn require_readiness(
        &self,
        account: AccountId,
        request: &ScanRequest,
    ) -> Result<(), Error> {
        let account = self.account(account)?;
        if account.disabled {
            return Err(Error::AccountDisabled);
        }
        self.require_quota(&account)?;
        self.policy_for(account.id, request)?;
        self.0.intake.require_disk_space(account.id)?;
        self.0.intake.require_memory()?;
        for resource in
            [Resource::Scans, Resource::Uploads, Resource::SpoolBytes, Resource::Waiters]
        {
            self.0.capacity.require_room(account.id, resource)?;
        }
        let mut needed = self.0.pools.iter().filter(|(engine, _)| request.types.includes(*engine));
        match needed.any(|(_, pool)| matches!(pool.scanner().availability(), Availability::Down(_)))
        {
            true => Err(Error::EngineUnavailable),
            false => Ok(()),
        }
    }

    pub(super) fn require_quota(&self, account: &Account) -> Result<(), Error> {
        let today = self.now().day();
        let is_admitted = !self.has_billing()
            || account.subscription.plan(today).allows_overage()
            || self.0.store.usage(account, today)?.admits_another();
        is_admitted.then_some(()).ok_or(Error::QuotaExceeded)
    }

    async fn admit(
        &self,
        account: AccountId,
        mut request: ScanRequest,
        upload: Option<Upload>,
        (idempotency, object): (Option<Idempotency>, Option<SourceObject>),
        permit: Permit,
        is_awaited: bool,
    ) -> Result<(Result<Arc<Scan>, Refusal>, Option<Arc<SpooledUpload>>), Error> {
        let now = self.now();
        if let Some(Err(refusal)) =
            idempotency.map(|key| self.0.store.check_idempotency(account, key, now))
        {
            return Ok((Err(refusal), None));
        }
        let key = ScanKey { account, scan: ScanId(self.0.ids.next(now)) };
        let expires_at = (upload.is_none() && request.transfers.file_url.is_none())
            .then(|| now + self.0.settings.upload_url_ttl);
        let policy = self.policy_for(account, &request)?;
        request.file_name = request.file_name.as_deref().and_then(kept_name);
        let mut scan = Scan::new(key, request, policy, self.0.pools.kinds(), expires_at, now);
        // The operator may have lowered the limit since the policy was written.
        scan.hold_secs = scan.hold_secs.min(self.0.settings.max_hold_secs);
        let arrival = upload.map(|upload| self.0.intake.arrival(&scan, upload)).transpose()?;
        let spooled = arrival.map(|ReceivedFile { file, decision, cached, upload }| {
            scan.step(
                Event::FileArrived { file, decision, cached },
                self.now(),
                &self.0.settings.rules,
            );
            upload
        });
        if scan
            .open_engines()
            .filter_map(|engine| self.0.pools.get(engine))
            .any(|pool| pool.is_down_for(scan.file.as_ref()))
        {
            return Err(Error::EngineUnavailable);
        }
        scan.revision = 1;
        let scan = Arc::new(scan);
        let commit = Commit::Admit { scan: scan.clone(), idempotency, object };
        // The cache has answered, so the scan needs no actor, and its bytes no sync unless held.
        if scan.is_finished() && scan.held_files().is_empty() {
            let outcome = self.0.writer.commit(commit).await?;
            let admitted = outcome.map(|_| scan).inspect(|scan| self.metrics().observe_scan(scan));
            return Ok((admitted, spooled));
        }
        if let Some(spooled) = &spooled {
            self.0.intake.make_durable(spooled).await?;
        }
        let live = self.0.live.insert(key, permit, Vec::from_iter(spooled.clone()), false);
        live.is_awaited.store(is_awaited, Ordering::SeqCst);
        let committed = self.0.writer.commit(commit).await;
        match committed {
            Ok(Ok(_)) if scan.is_finished() => {
                self.0.live.end(key.scan, Some(&scan));
                self.metrics().observe_scan(&scan);
            }
            Ok(Ok(_)) => {
                live.mark_stored();
                self.0.registry.tell(Reconcile(key.scan));
            }
            _ => {
                self.0.live.end(key.scan, None);
                live.until_ended().await;
            }
        }
        Ok((committed?.map(|_| scan), spooled))
    }

    /// Seconds until the slowest engine should have answered.
    pub async fn eta_seconds(&self, scan: &Scan) -> u64 {
        let mut longest = Duration::ZERO;
        for (pool, file) in scan
            .open_engines()
            .filter_map(|engine| self.0.pools.get(engine).zip(scan.file.as_ref()))
        {
            longest = longest.max(pool.estimate(scan.key.account, file).await);
        }
        longest.as_secs() + 1
    }
}
