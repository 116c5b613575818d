//! Starting the buckets' actors, and what they ask of the rest.

use std::sync::Arc;

use actix::Arbiter;
use cordon_domain::{Account, AccountId, ObjectNeed, ObjectRecord, ObjectVersion, Scan, ScanKey};
use cordon_store::Commit;
use serde_json::Value;
use tokio::sync::oneshot;

use super::Cordon;
use crate::bucket::{Bucket, BucketActor};
use crate::support::status::ActorStatus;
use crate::support::supervision::{Child, Link, permanent};
use crate::{ActorKind, AwsNetwork, BucketSettings, Error, TransferError, Upload, UploadSink};

impl Cordon {
    /// Watches the buckets until what it returns is dropped. Only the first call counts.
    pub fn watch_buckets(
        &self,
        buckets: Vec<BucketSettings>,
        network: AwsNetwork,
    ) -> oneshot::Sender<()> {
        let describe = |settings: BucketSettings| {
            let id: String = format!("bucket-{}", settings.name);
            Arc::new(Bucket::new(
                settings,
                ActorStatus::new(&self.0.clock, id, ActorKind::Bucket, None),
            ))
        };
        let ((stop, stopped), cordon) = (oneshot::channel(), self.clone());
        if !buckets.is_empty()
            && self.0.buckets.set(buckets.into_iter().map(describe).collect()).is_ok()
        {
            // They read the store, which the other actors' thread must not wait for.
            Arbiter::new().spawn_fn(move || {
                let children: Vec<Child> =
                    cordon.buckets().map(|it| cordon.start_bucket(it, network.clone())).collect();
                actix::spawn(async move { drop((stopped.await, children)) });
            });
        }
        stop
    }

    fn start_bucket(&self, bucket: &Arc<Bucket>, network: AwsNetwork) -> Child {
        let (cordon, status, bucket) =
            (self.clone(), Arc::clone(&bucket.status), Arc::clone(bucket));
        let build = move || {
            BucketActor::new(
                Arc::clone(&bucket),
                cordon.clone(),
                &network,
                cordon.0.settings.transfer_retries.clone(),
            )
        };
        self.0.supervisor.supervise(status, Link::default(), build, permanent)
    }

    pub(super) fn buckets(&self) -> impl Iterator<Item = &Arc<Bucket>> {
        self.0.buckets.get().into_iter().flatten()
    }

    /// Takes a message in the format of S3's event notifications.
    pub fn announce(&self, bucket: &str, message: &Value) {
        self.buckets().filter(|it| it.settings.name == bucket).for_each(|it| it.announce(message));
    }

    /// The account, unless the scan that an object needs would surely be refused.
    pub(crate) fn admitting(
        &self,
        bucket: &BucketSettings,
        need: ObjectNeed,
    ) -> Result<Account, Error> {
        let account: Account = self.account(bucket.account)?;
        match need {
            ObjectNeed::Settling(_) => return Ok(account),
            _ if account.disabled => return Err(Error::Invalid("The account is disabled".into())),
            ObjectNeed::FirstScan => self.require_quota(&account)?,
            ObjectNeed::AnotherScan => {}
        }
        if self
            .0
            .pools
            .iter()
            .any(|(engine, pool)| bucket.request.types.includes(engine) && pool.is_down_for(None))
        {
            return Err(Error::EngineUnavailable);
        }
        self.policy_for(account.id, &bucket.request).map(|_| account)
    }

    /// The finished scan. Unlike a waiting request, this puts it ahead of nothing.
    pub(crate) async fn result(&self, key: ScanKey) -> Result<Scan, Error> {
        if let Some(live) = self.0.live.get(key) {
            live.until_ended().await;
        }
        self.scan(key)
    }

    /// Receives a file that gets no scan, within the limits on uploads.
    pub(crate) async fn spool(
        &self,
        account: AccountId,
        read: impl AsyncFnOnce(UploadSink) -> Result<Upload, TransferError>,
    ) -> Result<Upload, TransferError> {
        self.0.intake.receive(account, u64::MAX, read).await
    }

    pub(crate) async fn record_object(
        &self,
        version: Arc<ObjectVersion>,
        record: ObjectRecord,
    ) -> Result<(), Error> {
        self.0.writer.commit(Commit::RecordObject(version, record)).await??;
        Ok(())
    }
}
