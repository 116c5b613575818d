//! What the buckets' actors ask of the rest.

use std::sync::Arc;

use cordon_domain::{Account, AccountId, ObjectNeed, ObjectRecord, ObjectVersion, Scan, ScanKey};
use cordon_store::{Commit, Refusal};
use serde_json::Value;

use super::Cordon;
use crate::bucket::Bucket;
use crate::{BucketSettings, Error, TransferError, Upload, UploadSink};

impl Cordon {
    /// Takes a message in the format of S3's event notifications.
    pub fn announce(&self, name: &str, message: &Value) {
        self.buckets()
            .filter(|bucket| bucket.settings.name == name)
            .for_each(|bucket| bucket.announce(message));
    }

    pub(crate) fn buckets(&self) -> impl Iterator<Item = &Arc<Bucket>> {
        self.0.buckets.get().into_iter().flatten()
    }

    pub(crate) fn has_bucket(&self, name: &str) -> bool {
        self.buckets().any(|bucket| bucket.settings.name == name)
    }

    /// The account, unless the scan that an object needs would surely be refused.
    pub(crate) fn admissible_account(
        &self,
        bucket: &BucketSettings,
        need: ObjectNeed,
    ) -> Result<Account, Error> {
        let account = self.account(bucket.account)?;
        match need {
            ObjectNeed::Move => return Ok(account),
            _ if account.disabled => return Err(Error::AccountDisabled),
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

    /// False if the record is no longer `old`.
    pub(crate) async fn record_object(
        &self,
        version: &ObjectVersion,
        old: Option<ObjectRecord>,
        new: ObjectRecord,
    ) -> Result<bool, Error> {
        match self
            .0
            .writer
            .commit(Commit::RecordObject { version: version.clone(), old, new })
            .await?
        {
            Err(Refusal::Stale) => Ok(false),
            outcome => Ok(outcome.map(|_| true)?),
        }
    }
}
