//! Takes each open [`Move`] through its steps, and records how far it has come.

use std::cell::RefCell;

use cordon_domain::{
    Hash, Move, MoveGoal, MoveStep, ObjectMetadata, ObjectOrigin, ObjectRecord, ObjectVersion,
    Scan, ScanId, ScanKey, StepOutcome, Verdict,
};

use super::object::{Object, ObjectName};
use super::s3::Tag;
use super::{ConnectedBucket, ObjectOutcome};
use crate::{Error, Retry, TransferError};

/// One upload that is being moved, under one answer.
pub(super) struct Job<'a> {
    pub version: &'a ObjectVersion,
    /// As it is stored. A decision that changes the answer replaces it, which ends this job.
    record: ObjectRecord,
    pub scan_id: ScanId,
    /// `None` if it has been deleted.
    pub scan: Option<Scan>,
    pub file: Option<Hash>,
    /// The file's sanitized copy, if that differs. It is what `clean_to` gets.
    pub copy: Option<Hash>,
    /// Set if the upload would be publishable, but Cordon no longer has that copy.
    has_lost_copy: bool,
    pub goal: MoveGoal,
    /// With its version's id, if it has one.
    pub name: ObjectName,
    /// The upload, if it was the key's current version when the job began.
    pub original: Option<Object>,
    /// The original's own tags, once they have been read.
    pub tags: RefCell<Option<Vec<Tag>>>,
}

impl ConnectedBucket {
    /// This section's unfinished moves, of one key or of all. Each key's oldest upload comes first.
    pub(super) fn open_moves(
        &self,
        key: Option<&str>,
    ) -> Result<Vec<(ObjectVersion, Move)>, Error> {
        let settings = &self.bucket.settings;
        let mut moves = Vec::new();
        for version in
            self.cordon.store().open_objects(settings.account, &settings.address.bucket, key)?
        {
            if let Some(ObjectRecord::Open { scan, origin, progress, .. }) =
                self.record(&version)?
                && settings.address.covers(&version.key)
                && self.is_own(&origin)
            {
                moves.push(((origin.modified_secs, scan), (version, progress)));
            }
        }
        moves.sort_by_key(|(age, _)| *age);
        Ok(moves.into_iter().map(|(_, open)| open).collect())
    }

    /// A record whose section has been renamed belongs to whichever watches its key now.
    pub(super) fn is_own(&self, origin: &ObjectOrigin) -> bool {
        origin.section == self.bucket.settings.name || !self.cordon.has_bucket(&origin.section)
    }

    pub(super) async fn finish_moves(&self, key: &str) -> Result<(), TransferError> {
        let mut result = Ok(());
        for (version, _) in self.open_moves(Some(key))? {
            result = result.and(self.finish_move(&version, None).await);
        }
        result
    }

    /// Waits for the upload's scan, and brings the bucket in line with its answer. `seen` is the
    /// upload, if it has just been found to be current.
    pub(super) async fn finish_move(
        &self,
        version: &ObjectVersion,
        mut seen: Option<Object>,
    ) -> Result<(), TransferError> {
        while let Some(record @ ObjectRecord::Open { scan, progress, .. }) = self.record(version)? {
            let job = self.job(version, record, (scan, progress), seen.take()).await?;
            if let Some(outcome) = self.run(job, progress).await? {
                self.count(outcome);
            }
        }
        Ok(())
    }

    async fn job<'a>(
        &self,
        version: &'a ObjectVersion,
        record: ObjectRecord,
        (scan_id, Move { changed, step }): (ScanId, Move),
        seen: Option<Object>,
    ) -> Result<Job<'a>, TransferError> {
        let address = &self.bucket.settings.address;
        let scan =
            match self.cordon.result(ScanKey { account: version.account, scan: scan_id }).await {
                Err(Error::ScanNotFound) => None,
                other => Some(other?),
            };
        let mut name = address.watched(&version.key);
        let current = match seen {
            None => {
                self.retry(async || {
                    self.s3.head(&name).await.or_else(TransferError::unless_permanent)
                })
                .await?
            }
            seen => seen,
        };
        let original = current.filter(|object| object.stamp.digest() == version.stamp);
        name.version_id = match &original {
            Some(object) => object.name.version_id.clone(),
            None => scan.as_ref().and_then(ObjectMetadata::of).and_then(|object| object.version_id),
        };
        let verdict =
            changed.map(|changed| changed.verdict).or(scan.as_ref().map(Scan::current_verdict));
        let scanned_copy = scan.as_ref().and_then(|scan| Some(scan.copy()?.file.as_ref()?.hash));
        let copy = changed.map_or(scanned_copy, |changed| changed.copy);
        // The upload then goes back to where it arrived, and a new scan makes a new copy.
        let has_lost_copy = copy.is_some()
            && (verdict, step) == (Some(Verdict::Clean), MoveStep::Tag)
            && address.clean_to.is_some()
            && scan.as_ref().and_then(|scan| scan.held_published_file(self.cordon.now())).is_none();
        let goal = MoveGoal {
            verdict: verdict.filter(|_| !has_lost_copy).unwrap_or(Verdict::Failed),
            has_clean: address.clean_to.is_some(),
            has_quarantine: address.quarantine_to.is_some(),
        };
        let scanned = scan.as_ref().and_then(|scan| Some(scan.file.as_ref()?.hash));
        let file = changed.map(|changed| changed.file).or(scanned);
        Ok(Job {
            version,
            record,
            scan_id,
            scan,
            file,
            copy,
            has_lost_copy,
            goal,
            name,
            original,
            tags: RefCell::default(),
        })
    }

    /// `None` if the answer changed before the move was over.
    async fn run(
        &self,
        mut job: Job<'_>,
        mut progress: Move,
    ) -> Result<Option<ObjectOutcome>, TransferError> {
        let mut refusal = None;
        while progress.step != MoveStep::Done && job.file.is_some() {
            tracing::trace!(scan_id = %job.scan_id, step = ?progress.step, "moving");
            let outcome = match self.retry(async || self.run_step(&job, progress.step).await).await
            {
                _ if self.is_outdated(&job)? => return Ok(None),
                Err(error) if error.retry == Retry::Never => {
                    self.bucket.report(format!("{:?}: {}", job.name.key, error.message));
                    StepOutcome::Impossible
                }
                // A withdrawal must not wait for one place. The next sweep begins this move again.
                Err(error) if progress.changed.is_some() => {
                    refusal.get_or_insert(error);
                    StepOutcome::Impossible
                }
                outcome => outcome?,
            };
            progress = progress.after(outcome, job.goal).ok_or_else(|| {
                let cause = refusal.as_ref().map_or("it has nowhere to go", |error| &error.message);
                TransferError::misconfigured(format!(
                    "it is not publishable, but still in clean_to: {cause}"
                ))
            })?;
            if let Some(saved) = job.record.with_move(progress).filter(|_| progress.must_be_saved())
                && !self.save(&mut job, saved).await?
            {
                return Ok(None);
            }
        }
        refusal.map_or(Ok(()), Err)?;
        let (scans, origin) =
            (job.record.scans(), job.record.scan().map(|(_, origin)| origin.clone()));
        // A decision can uncover a gap that another finding had outranked.
        let needs_another_scan = match &job.scan {
            _ if job.has_lost_copy => job.original.is_some(),
            Some(scan) => {
                scan.is_retryable() && (progress.changed.is_none() || job.original.is_some())
            }
            None => progress.changed.is_none(),
        };
        let (record, outcome) = if needs_another_scan {
            (
                ObjectRecord::failed(scans, self.bucket.settings.sweep_interval, self.cordon.now()),
                ObjectOutcome::Postponed,
            )
        } else {
            // If a version that was out of reach becomes current again, the sweep takes it up.
            let settings = if job.original.is_some() { self.settings_hash } else { Hash([0; 32]) };
            let origin = origin.unwrap_or_default();
            (
                ObjectRecord::Settled { scan: job.scan_id, scans, origin, settings },
                ObjectOutcome::Settled,
            )
        };
        Ok(self.save(&mut job, record).await?.then_some(outcome))
    }

    /// False if the job is outdated.
    async fn save(&self, job: &mut Job<'_>, record: ObjectRecord) -> Result<bool, TransferError> {
        let old = std::mem::replace(&mut job.record, record);
        let commit = async || {
            Ok(self
                .cordon
                .record_object(job.version, Some(old.clone()), job.record.clone())
                .await?)
        };
        self.retry(commit).await
    }

    pub(super) fn is_outdated(&self, job: &Job<'_>) -> Result<bool, Error> {
        Ok(self.record(job.version)?.as_ref() != Some(&job.record))
    }
}
