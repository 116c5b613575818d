//! One object's way from its bucket to a scan. The commit that admits the scan opens its move.

use std::sync::Arc;
use std::time::Duration;

use cordon_domain::{
    Move, ObjectMetadata, ObjectNeed, ObjectOrigin, ObjectRecord, ScanRequest, Stamp, Verdict,
};
use futures_util::StreamExt;

use super::object::{Object, is_folder};
use super::{ConnectedBucket, ObjectOutcome};
use crate::{Retry, SubmitOptions, TransferError, UploadSink};

/// The walk opens these by their content.
const READABLE_ENCODINGS: [&str; 2] = ["gzip", "zstd"];

impl ConnectedBucket {
    /// Submits the key's current version if it needs a scan. Gives it, if that has opened a move.
    pub(super) async fn scan_current(
        &self,
        key: &str,
        listed: Option<&Stamp>,
    ) -> Result<Option<Object>, TransferError> {
        let object = match (self.stable_version(key).await, listed) {
            (Err(error), Some(stamp)) if error.retry == Retry::Never => {
                return self.refuse(key, stamp, &error.message).await.map(|()| None);
            }
            (found, _) => found?,
        };
        let Some(object) = object else { return Ok(None) };
        let version = self.version(key, &object.stamp);
        let record = self.record(&version)?;
        match (self.need(record.as_ref()), record) {
            (None, _) | (_, Some(ObjectRecord::Open { .. })) => Ok(None),
            (Some(ObjectNeed::Move), settled) => {
                if let Some(reopened) =
                    settled.as_ref().and_then(|old| old.with_move(Move::default()))
                {
                    self.cordon.record_object(&version, settled, reopened).await?;
                }
                Ok(Some(object))
            }
            (Some(need), _) => match self.submit(&object, need).await {
                Err(error) if error.retry == Retry::Never => {
                    let tagged = self
                        .tag(&object.name, Some(&object), Verdict::Failed.into_str(), None)
                        .await;
                    tagged.map(drop).or_else(TransferError::unless_permanent)?;
                    self.refuse(key, &object.stamp, &error.message).await.map(|()| None)
                }
                submitted => Ok(submitted?.then_some(object)),
            },
        }
    }

    /// A stamp has whole seconds, and an ETag can be forged. So an object is read only once the
    /// second of its upload is over, when no later upload can have the same stamp.
    async fn stable_version(&self, key: &str) -> Result<Option<Object>, TransferError> {
        let name = self.bucket.settings.address.watched(key);
        let mut object = self.s3.head(&name).await?;
        // The second round is for an upload during the first.
        for _ in 0..2 {
            if object.as_ref().is_some_and(|object| object.is_of_this_second) {
                tokio::time::sleep(Duration::from_secs(1)).await;
                object = self.s3.head(&name).await?;
            }
        }
        match object {
            Some(object) if object.is_of_this_second => {
                Err(TransferError::transient("it keeps changing"))
            }
            object => Ok(object.filter(|object| !is_folder(key, object.stamp.size_bytes))),
        }
    }

    /// False if this version has gone meanwhile.
    async fn submit(&self, object: &Object, need: ObjectNeed) -> Result<bool, TransferError> {
        let (settings, request) = (&self.bucket.settings, self.request(object)?);
        let account = self.cordon.admissible_account(settings, need)?;
        let download = self.s3.get(&object.name).await?;
        let Some((_, mut body)) = download.filter(|(found, _)| found.stamp == object.stamp) else {
            return Ok(false);
        };
        let origin = ObjectOrigin {
            section: settings.name.clone(),
            modified_secs: object.stamp.modified_secs,
        };
        let object = Some(Arc::new((self.version(&object.name.key, &object.stamp), origin)));
        let receive = async |mut sink: UploadSink| {
            while let Some(chunk) = body.next().await {
                sink.write(&chunk?).await?;
            }
            Ok::<_, TransferError>((request, Some(sink.finish(None).await?)))
        };
        self.cordon
            .submit(&account, SubmitOptions { object, ..Default::default() }, receive)
            .await?;
        Ok(true)
    }

    /// The error says why the object cannot be scanned.
    fn request(
        &self,
        Object { name, stamp, encodings, .. }: &Object,
    ) -> Result<ScanRequest, TransferError> {
        if stamp.size_bytes > self.cordon.max_upload_bytes() {
            return Err(TransferError::permanent("it is over upload.max_bytes"));
        }
        if encodings.len() > 1
            || !encodings.iter().all(|name| READABLE_ENCODINGS.contains(&name.as_str()))
        {
            return Err(TransferError::permanent("its Content-Encoding is not gzip or zstd"));
        }
        let metadata = ObjectMetadata {
            bucket: name.bucket.clone(),
            etag: stamp.etag.clone(),
            key: name.key.clone(),
            version_id: name.version_id.clone(),
        };
        Ok(ScanRequest {
            metadata: metadata
                .encode()
                .ok_or(TransferError::permanent("its key has too many control characters"))?,
            file_name: name.key.rsplit('/').next().map(str::to_owned),
            ..self.bucket.settings.request.clone()
        })
    }

    async fn refuse(&self, key: &str, stamp: &Stamp, reason: &str) -> Result<(), TransferError> {
        let version = self.version(key, stamp);
        let old = self.record(&version)?;
        let (max_bytes, settings) = (self.cordon.max_upload_bytes(), Some(self.settings_hash));
        // One that was readable once keeps its scan, through which decisions reach its copy.
        if old.as_ref().is_some_and(|record| record.scan().is_some()) {
            return Err(TransferError::misconfigured(reason));
        }
        let new = ObjectRecord::Refused { max_bytes, settings };
        self.cordon.record_object(&version, old, new).await?;
        tracing::warn!(
            bucket = self.bucket.settings.name,
            ?key,
            reason,
            "an object cannot be scanned"
        );
        self.count(ObjectOutcome::Refused);
        Ok(())
    }
}
