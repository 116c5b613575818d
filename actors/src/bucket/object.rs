//! One object's way from its bucket to a scan, and the result's way back.
//!
//! Every step can be repeated. Its record is opened by the commit that admits its scan, and closed
//! only after the bucket has the result.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use cordon_domain::{
    Account, Metadata, ObjectNeed, ObjectRecord, ObjectVersion, Scan, ScanId, ScanKey, ScanRequest,
    Verdict,
};
use futures_util::StreamExt;
use serde_json::json;

use super::s3::{Object, Tag};
use super::{Folder, Watcher};
use crate::https::{Response, whole_body};
use crate::{Error, SubmitOptions, TransferError, Upload, UploadSink};

const VERDICT_TAG: &str = "cordon-verdict";
const SCAN_TAG: &str = "cordon-scan-id";
/// S3's limit.
const MAX_TAGS: usize = 10;
/// The walk opens these by their content.
const READABLE_ENCODINGS: [&str; 2] = ["gzip", "zstd"];

/// What became of an object.
#[derive(Clone, Copy, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Outcome {
    Settled,
    /// It cannot be scanned.
    Refused,
    /// Its scan failed, and will be repeated.
    Postponed,
    /// It is left for the next sweep.
    Error,
}

impl Watcher {
    /// Gives the key's current version whatever it still needs. `None` if that is nothing.
    pub(super) async fn attend(&self, key: &str) -> Result<Option<Outcome>, TransferError> {
        let Some(object) = self.steady_version(key).await? else { return Ok(None) };
        let version: Arc<ObjectVersion> =
            Arc::new(self.version(key.to_owned(), object.stamp.clone()));
        let max_bytes: u64 = self.cordon.max_upload_bytes();
        let scan: ScanId = match self.need(&version)? {
            None => return Ok(None),
            Some(ObjectNeed::Settling(scan)) => scan,
            Some(_) if let Some(reason) = unscannable(&object, max_bytes) => {
                tracing::warn!(
                    bucket = self.bucket.settings.name,
                    ?key,
                    reason,
                    "an object cannot be scanned"
                );
                self.tag(&object, Verdict::Failed, None).await?;
                self.cordon.record_object(version, ObjectRecord::Refused { max_bytes }).await?;
                return Ok(Some(Outcome::Refused));
            }
            Some(need) => {
                let account: Account = self.cordon.admitting(&self.bucket.settings, need)?;
                let Some(response) = self.s3.download(&object).await? else { return Ok(None) };
                let options =
                    SubmitOptions { object: Some(Arc::clone(&version)), ..Default::default() };
                let receive = async |sink: UploadSink| {
                    Ok::<_, TransferError>((
                        self.request(&object),
                        Some(self.spool(response, sink).await?),
                    ))
                };
                self.cordon.submit(&account, options, receive).await?.scan.key.scan
            }
        };
        self.settle(&object, version, scan).await.map(Some)
    }

    /// A stamp has whole seconds, and an ETag can be forged. So an object is read only once the
    /// second of its upload is over, when no later upload can have the same stamp.
    async fn steady_version(&self, key: &str) -> Result<Option<Object>, TransferError> {
        let mut object: Option<Object> = self.s3.current(key).await?;
        // The second round is for an upload during the first.
        for _ in 0..2 {
            if object.as_ref().is_some_and(|it| it.is_of_this_second) {
                tokio::time::sleep(Duration::from_secs(1)).await;
                object = self.s3.current(key).await?;
            }
        }
        match object {
            Some(object) if object.is_of_this_second => {
                Err(TransferError::passing("it keeps changing"))
            }
            object => Ok(object.filter(|it| !is_folder(key, it.stamp.size_bytes))),
        }
    }

    fn request(&self, Object { key, stamp, version_id, .. }: &Object) -> ScanRequest {
        let bucket: &str = &self.bucket.settings.address.bucket;
        let describe = |key: Option<&str>| {
            let fields =
                json!({"bucket": bucket, "key": key, "etag": stamp.etag, "version_id": version_id});
            Metadata::parse(&fields.to_string())
        };
        ScanRequest {
            // A key of control characters grows past the limit when it is escaped.
            metadata: describe(Some(key)).or_else(|_| describe(None)).unwrap_or_default(),
            file_name: key.rsplit('/').next().map(str::to_owned),
            ..self.bucket.settings.request.clone()
        }
    }

    async fn spool(
        &self,
        response: Response,
        mut sink: UploadSink,
    ) -> Result<Upload, TransferError> {
        let mut body = pin!(whole_body(response, self.s3.service.stall_limit));
        while let Some(chunk) = body.next().await {
            sink.write(&chunk?).await?;
        }
        Ok(sink.finish(None).await?)
    }

    async fn settle(
        &self,
        object: &Object,
        version: Arc<ObjectVersion>,
        id: ScanId,
    ) -> Result<Outcome, TransferError> {
        let settings = &self.bucket.settings;
        let scan: Option<Scan> =
            match self.cordon.result(ScanKey { account: version.account, scan: id }).await {
                // Someone deleted it.
                Err(Error::ScanNotFound) => None,
                other => Some(other?),
            };
        if let Some(scan) = &scan {
            let verdict: Verdict = scan.verdict().unwrap_or(Verdict::Failed);
            let tags: Option<Vec<Tag>> = self.tag(object, verdict, Some(id)).await?;
            if let Some((folder, tags)) = settings.address.destination(verdict).zip(tags) {
                self.relocate(object, scan, folder, tags).await?;
            }
        }
        let scans: u32 = self
            .cordon
            .store()
            .object(&version)
            .map_err(Error::from)?
            .map_or(1, ObjectRecord::scans);
        let (record, outcome) = match scan.as_ref().is_none_or(Scan::is_retryable) {
            true => (
                ObjectRecord::failed(scans, settings.sweep_interval, self.cordon.now()),
                Outcome::Postponed,
            ),
            false => (
                ObjectRecord::Settled { scan: id, scans, settings: self.settling },
                Outcome::Settled,
            ),
        };
        self.cordon.record_object(version, record).await?;
        Ok(outcome)
    }

    /// Whether a request for this object would still reach this version.
    async fn is_reachable(&self, object: &Object) -> Result<bool, TransferError> {
        Ok(object.version_id.is_some()
            || self.s3.current(&object.key).await?.is_some_and(|it| it.stamp == object.stamp))
    }

    /// Gives the tags that a copy should have, or `None` if the version has gone.
    async fn tag(
        &self,
        object: &Object,
        verdict: Verdict,
        scan: Option<ScanId>,
    ) -> Result<Option<Vec<Tag>>, TransferError> {
        if !self.bucket.settings.tag {
            return Ok(Some(Vec::new()));
        }
        let Some(found) = self.s3.tags(object).await? else { return Ok(None) };
        let mut tags: Vec<Tag> = foreign(found);
        if tags.len() >= MAX_TAGS {
            return Err(TransferError::lasting("it has ten tags already"));
        }
        let ours =
            [(VERDICT_TAG, Some(verdict.to_string())), (SCAN_TAG, scan.map(|id| id.to_string()))];
        tags.extend(
            ours.into_iter()
                .filter_map(|(key, value)| Some(Tag { key: key.into(), value: value? })),
        );
        tags.truncate(MAX_TAGS);
        if self.is_reachable(object).await? {
            self.s3.set_tags(object, tags.clone()).await?;
            if self.is_reachable(object).await? {
                return Ok(Some(tags));
            }
        }
        // No store can make tagging conditional, so a newer upload may have got these.
        if let Some(found) =
            self.s3.tags(object).await?.filter(|found| *found != foreign(found.clone()))
        {
            self.s3.set_tags(object, foreign(found)).await?;
        }
        Ok(None)
    }

    /// The store's own copying could take a newer upload, so the bytes pass through here.
    async fn relocate(
        &self,
        object: &Object,
        scan: &Scan,
        folder: &Folder,
        mut tags: Vec<Tag>,
    ) -> Result<(), TransferError> {
        let Some(response) = self.s3.download(object).await? else { return Ok(()) };
        // A store without tags cannot even be asked for them.
        if !self.bucket.settings.tag && response.headers().contains_key("x-amz-tagging-count") {
            tags = foreign(self.s3.tags(object).await?.unwrap_or_default());
        }
        let upload: Upload = self
            .cordon
            .spool(scan.key.account, async |sink| self.spool(response, sink).await)
            .await?;
        if scan.file.as_ref().is_none_or(|file| file.hash != upload.hash()) {
            return Err(TransferError::lasting("its bytes are not those that were scanned"));
        }
        self.s3.put_copy(object, folder, (upload.content(), upload.hash()), &tags).await?;
        if self.is_reachable(object).await? {
            self.s3.delete(object).await?;
        }
        // An older version is now the current one, and must not be moved over the copy.
        if object.version_id.is_some()
            && let Some(mut older) = self.s3.current(&object.key).await?
            && older.stamp.modified_secs <= object.stamp.modified_secs
        {
            older.version_id = None;
            self.s3.delete(&older).await?;
        }
        Ok(())
    }
}

/// What consoles create to show an empty folder.
pub(super) fn is_folder(key: &str, size_bytes: u64) -> bool {
    key.ends_with('/') && size_bytes == 0
}

fn unscannable(object: &Object, max_bytes: u64) -> Option<&'static str> {
    if object.stamp.size_bytes > max_bytes {
        return Some("it is over upload.max_bytes");
    }
    let is_readable: bool =
        object.encodings.iter().all(|it| READABLE_ENCODINGS.contains(&it.as_str()));
    (!is_readable || object.encodings.len() > 1)
        .then_some("its Content-Encoding is not gzip or zstd")
}

/// An uploader can set our tags too, so they are never believed or kept.
fn foreign(mut tags: Vec<Tag>) -> Vec<Tag> {
    tags.retain(|tag| ![VERDICT_TAG, SCAN_TAG].contains(&tag.key.as_str()));
    tags
}
