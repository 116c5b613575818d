//! What the buckets' actors ask of the rest.

use std::sync::Arc;

use cordon_domain::{Account, AccountId, ObjectNeed, ObjectRecord, ObjectVersion, Scan, ScanKey};
use cordon_store::Commit;
use serde_json::Value;

use super::Cordon;
use crate::{BucketSettings, Error, TransferError, Upload, UploadSink};

impl Cordon {
    /// Takes a message in the format of S3's event notifications.
    pub fn announce(&self, bucket: &str, message: &Value) {
        let buckets = self.0.background.get().into_iter().flat_map(|it| &it.buckets);
        buckets.filter(|it| it.settings.name == bucket).for_each(|it| it.announce(message));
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

    pub(crate) async fn record_object(
        &self,
        version: Arc<ObjectVersion>,
        record: ObjectRecord,
    ) -> Result<(), Error> {
        self.0.writer.commit(Commit::RecordObject(version, record)).await??;
        Ok(())
    }
}
