//! Putting an answer in an object's tags.

use cordon_domain::ScanId;

use super::ConnectedBucket;
use super::object::{Object, ObjectName};
use super::s3::Tag;
use crate::TransferError;

const VERDICT_TAG: &str = "cordon-verdict";
const SCAN_TAG: &str = "cordon-scan-id";
/// S3's limit.
const MAX_TAGS: usize = 10;

impl ConnectedBucket {
    /// Tags an upload, if the settings and the store allow that. Gives its own tags, if it read them.
    ///
    /// `current` is the upload, if it was the key's current version when that was last asked.
    pub(super) async fn tag(
        &self,
        name: &ObjectName,
        current: Option<&Object>,
        verdict: &str,
        scan: Option<ScanId>,
    ) -> Result<Option<Vec<Tag>>, TransferError> {
        let (setting, mut name) = (self.bucket.settings.tag, name.clone());
        if setting == Some(false) || (name.version_id.is_none() && current.is_none()) {
            return Ok(None);
        }
        // An object from before versioning is the version `null`, which no upload can replace now.
        if name.version_id.is_none()
            && self.features.has_versioning
            && self.s3.has_versioning().await?
        {
            name.version_id = Some("null".into());
        }
        let unbound = current.filter(|_| name.version_id.is_none());
        if setting.is_none()
            && (unbound.is_some() || !self.features.has_tags(&self.s3, &name).await?)
        {
            return Ok(None);
        }
        let Some(own) = self.s3.tags(&name).await?.map(uploaders_tags) else { return Ok(None) };
        if own.len() >= MAX_TAGS {
            return Err(TransferError::permanent("it has ten tags already"));
        }
        let is_reachable = async || match unbound {
            Some(object) => self.s3.is_current(object).await,
            None => Ok(true),
        };
        if is_reachable().await? {
            self.s3.set_tags(&name, with_answer(own.clone(), verdict, scan)).await?;
            if is_reachable().await? {
                return Ok(Some(own));
            }
        }
        // No store can make tagging conditional, so a newer upload may have got these.
        if let Some(found) = self.s3.tags(&name).await?.filter(|found| found.iter().any(is_answer))
        {
            self.s3.set_tags(&name, uploaders_tags(found)).await?;
        }
        Ok(None)
    }
}

fn is_answer(tag: &Tag) -> bool {
    [VERDICT_TAG, SCAN_TAG].contains(&tag.key.as_str())
}

/// An uploader can set Cordon's tags too, so those are never believed or kept.
pub(super) fn uploaders_tags(mut tags: Vec<Tag>) -> Vec<Tag> {
    tags.retain(|tag| !is_answer(tag));
    tags
}

/// Adds as many of Cordon's tags as there is room for.
pub(super) fn with_answer(mut tags: Vec<Tag>, verdict: &str, scan: Option<ScanId>) -> Vec<Tag> {
    tags.push(Tag { key: VERDICT_TAG.into(), value: verdict.to_string() });
    tags.extend(scan.map(|id| Tag { key: SCAN_TAG.into(), value: id.to_string() }));
    tags.truncate(MAX_TAGS);
    tags
}
