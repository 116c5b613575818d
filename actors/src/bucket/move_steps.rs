//! The requests that each step of a move makes to the store.

use std::time::Duration;

use cordon_domain::{
    Hash, MoveStep, ObjectRecord, ObjectVersion, Place, ScanKey, StepOutcome, Verdict,
    published_type,
};
use futures_util::StreamExt;
use md5::{Digest, Md5};

use super::ConnectedBucket;
use super::moving::Job;
use super::object::{Object, ObjectName};
use super::s3::NewObject;
use super::tagging::{uploaders_tags, with_answer};
use crate::{Error, TransferError, Upload, UploadSink};

/// The scanned bytes, as one of the places has them.
struct Fetched {
    object: Object,
    upload: Upload,
    md5: [u8; 16],
}

impl Job<'_> {
    /// The tag of an object with these bytes. An original is never `clean` if only its copy is.
    fn tag_for(&self, bytes: Option<Hash>) -> &'static str {
        let is_replaced = self.goal.verdict == Verdict::Clean
            && self.copy.is_some_and(|copy| Some(copy) != bytes);
        if is_replaced { "sanitized" } else { self.goal.verdict.into_str() }
    }
}

impl ConnectedBucket {
    /// Asked just before each request that publishes or deletes.
    fn require_current(&self, job: &Job<'_>) -> Result<(), TransferError> {
        match self.is_outdated(job)? {
            true => Err(TransferError::misconfigured("its answer has changed")),
            false => Ok(()),
        }
    }

    pub(super) async fn run_step(
        &self,
        job: &Job<'_>,
        step: MoveStep,
    ) -> Result<StepOutcome, TransferError> {
        self.require_current(job)?;
        let done_if =
            |is_there: bool| if is_there { StepOutcome::Done } else { StepOutcome::Absent };
        Ok(match step {
            MoveStep::Tag => {
                let tags = self
                    .tag(&job.name, job.original.as_ref(), job.tag_for(job.file), Some(job.scan_id))
                    .await?;
                job.tags.replace(tags);
                StepOutcome::Done
            }
            MoveStep::Copy { from: Place::Watched, to: Place::Watched } => {
                done_if(self.is_still_current(job).await?)
            }
            MoveStep::Copy { from, to } => match self.fetch(job, from).await? {
                Some(source)
                    if to == Place::Clean
                        && job.copy.is_some_and(|copy| copy != source.upload.hash()) =>
                {
                    self.copy(job, self.sanitized(job, source.object).await?, from, to).await?
                }
                Some(source) => self.copy(job, source, from, to).await?,
                None => StepOutcome::Absent,
            },
            MoveStep::Remove { from: Place::Watched, .. } => self.remove_original(job).await?,
            MoveStep::Remove { from, .. } => {
                let Some(Fetched { object, .. }) = self.fetch(job, from).await? else {
                    return Ok(StepOutcome::Absent);
                };
                self.require_current(job)?;
                // Deleting a version by its id would bring back the copy before it.
                let etag = self
                    .features
                    .is_known_to_honour_if_match()
                    .then_some(object.stamp.etag.as_str());
                done_if(self.s3.delete(&self.place(job, from)?, etag).await?)
            }
            MoveStep::Done => StepOutcome::Done,
        })
    }

    fn place(&self, job: &Job<'_>, place: Place) -> Result<ObjectName, TransferError> {
        let name = self.bucket.settings.address.place(place, &job.name.key, job.scan_id);
        name.ok_or(TransferError::permanent("its destination is no longer set"))
    }

    async fn is_still_current(&self, job: &Job<'_>) -> Result<bool, TransferError> {
        match &job.original {
            Some(original) => {
                self.s3.is_current(original).await.or_else(TransferError::unless_permanent)
            }
            None => Ok(false),
        }
    }

    /// The store's own copying could take a newer upload, so the bytes pass through here.
    async fn fetch(&self, job: &Job<'_>, from: Place) -> Result<Option<Fetched>, TransferError> {
        let download = match (from, &job.original) {
            (Place::Watched, None) => None,
            (Place::Watched, Some(original)) => {
                let download =
                    self.s3.get(&job.name).await.or_else(TransferError::unless_permanent)?;
                download.filter(|(object, _)| object.stamp == original.stamp)
            }
            _ => self.s3.get(&self.place(job, from)?).await?,
        };
        let Some((object, mut body)) = download else { return Ok(None) };
        let mut md5 = Md5::new();
        let receive = async |mut sink: UploadSink| {
            while let Some(chunk) = body.next().await.transpose()? {
                md5.update(&chunk);
                sink.write(&chunk).await?;
            }
            Ok(sink.finish(None).await?)
        };
        let upload = self.cordon.spool(job.version.account, receive).await?;
        match ([job.file, job.copy].contains(&Some(upload.hash())), from) {
            (true, _) => Ok(Some(Fetched { object, upload, md5: md5.finalize().into() })),
            (false, Place::Watched) => {
                Err(TransferError::misconfigured("its bytes are not those that were scanned"))
            }
            (false, _) => Ok(None),
        }
    }

    /// The sanitized copy, with the original's headers and tags.
    async fn sanitized(&self, job: &Job<'_>, object: Object) -> Result<Fetched, TransferError> {
        let (account, mut md5) = (job.version.account, Md5::new());
        let (_, file) = self.cordon.sanitized_file(ScanKey { account, scan: job.scan_id }).await?;
        let receive = async |mut sink: UploadSink| {
            sink.write_file(file, |chunk| md5.update(chunk)).await?;
            Ok(sink.finish(None).await?)
        };
        let upload = self.cordon.spool(account, receive).await?;
        Ok(Fetched { object, upload, md5: md5.finalize().into() })
    }

    async fn copy(
        &self,
        job: &Job<'_>,
        source: Fetched,
        from: Place,
        to: Place,
    ) -> Result<StepOutcome, TransferError> {
        let (Fetched { object, upload, md5 }, target) = (source, self.place(job, to)?);
        // Only a key's newest upload may replace another, or go back to where uploads arrive.
        let is_contested = from != Place::Watched && from != to && to != Place::Withdrawn;
        if is_contested
            && !self.is_newest(job)?
            && (to == Place::Watched || self.s3.head(&target).await?.is_some())
        {
            return Ok(StepOutcome::Impossible);
        }
        if to == Place::Watched && !self.features.honours_if_none_match(&self.s3).await? {
            return Err(TransferError::permanent(
                "it cannot be put back, since the store ignores If-None-Match",
            ));
        }
        let known = job.tags.borrow().clone().filter(|_| from == Place::Watched);
        let mut tags = known.clone().unwrap_or_default();
        if known.is_none() && object.has_tags {
            tags = uploaders_tags(self.s3.tags(&object.name).await?.unwrap_or_default());
            if object.name.version_id.is_none() && !self.s3.is_current(&object).await? {
                return Ok(StepOutcome::Absent);
            }
        }
        // What is put back is a new version, which is tagged after its own scan.
        let is_tagged = self.bucket.settings.tag != Some(false) && to != Place::Watched;
        if is_tagged && self.features.has_tags(&self.s3, &object.name).await? {
            tags = with_answer(tags, job.tag_for(Some(upload.hash())), Some(job.scan_id));
        }
        let content_type = object
            .content_type
            .as_ref()
            .map(|claimed| published_type(claimed, &served_type(job, &object, &upload)));
        let copy = NewObject {
            upload: &upload,
            md5,
            content_type,
            headers: &object.headers,
            tags,
            may_replace: to != Place::Watched,
        };
        self.require_current(job)?;
        if !self.s3.put(&target, copy).await? {
            return Ok(StepOutcome::Impossible);
        }
        if to == Place::Watched
            && let Some(returned) = self.s3.head(&target).await?
        {
            // With this record, its scan is free.
            let unpaid = ObjectRecord::failed(1, Duration::ZERO, self.cordon.now());
            self.cordon
                .record_object(&self.version(&target.key, &returned.stamp), None, unpaid)
                .await?;
        }
        Ok(StepOutcome::Done)
    }

    fn is_newest(&self, job: &Job<'_>) -> Result<bool, Error> {
        let ObjectVersion { account, bucket, key, .. } = job.version;
        let records = self.cordon.store().objects_of_key(*account, bucket, key)?;
        let uploads =
            records.iter().filter_map(ObjectRecord::scan).filter(|(_, origin)| self.is_own(origin));
        let newest = uploads.max_by_key(|(scan, origin)| (origin.modified_secs, *scan));
        Ok(newest.is_some_and(|(scan, _)| scan == job.scan_id))
    }

    /// Deletes it only in ways that can neither harm a newer upload nor bring back an older one.
    async fn remove_original(&self, job: &Job<'_>) -> Result<StepOutcome, TransferError> {
        if job.original.as_ref().is_some_and(|original| original.is_locked) {
            return Ok(StepOutcome::Impossible);
        }
        let is_versioned = job.name.version_id.is_some();
        if !is_versioned || self.s3.may_uncover_older(&job.name).await? {
            if !self.features.honours_if_match(&self.s3).await? {
                return Ok(StepOutcome::Impossible);
            }
            // With versioning this only sets a delete marker, which keeps older versions hidden.
            if let Some(original) = &job.original
                && self.s3.is_current(original).await?
            {
                self.s3
                    .delete(&self.place(job, Place::Watched)?, Some(&original.stamp.etag))
                    .await?;
            }
        }
        if is_versioned {
            self.s3.delete(&job.name, None).await?;
        }
        Ok(StepOutcome::Done)
    }
}

/// The type of what a browser gets, once it has undone the object's `Content-Encoding`.
fn served_type(job: &Job<'_>, object: &Object, upload: &Upload) -> String {
    if object.encodings.is_empty() {
        return upload.media_type().to_owned();
    }
    let contents = job.scan.iter().filter_map(|scan| scan.contents());
    match Vec::from_iter(contents.flat_map(|contents| &contents.member_types))[..] {
        [(only, 1)] => only.clone(),
        _ => "application/octet-stream".to_owned(),
    }
}
