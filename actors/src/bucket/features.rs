//! Finding out what a store can do. Many take a condition in a request, and then ignore it.

use tokio::sync::OnceCell;

use super::BucketAddress;
use super::object::ObjectName;
use super::s3::S3;
use crate::{Retry, TransferError};

pub(super) struct StoreFeatures {
    /// As it was at the start, and false if Cordon may not ask.
    pub(super) has_versioning: bool,
    pub(super) is_minio: bool,
    /// A watched key that nobody uses.
    unused: ObjectName,
    if_match: OnceCell<bool>,
    if_none_match: OnceCell<bool>,
    tags: OnceCell<bool>,
}

impl StoreFeatures {
    /// It fails while the bucket cannot be listed.
    pub(super) async fn of(s3: &S3, address: &BucketAddress) -> Result<Self, TransferError> {
        let is_minio = s3.list(&address.bucket, &address.prefix, None, 1).await?.is_from_minio;
        let has_versioning = match s3.has_versioning().await {
            Err(error) if error.retry == Retry::Soon => return Err(error),
            answer => answer.unwrap_or(false),
        };
        let unused =
            address.watched(&format!("{}cordon-probe-{:016x}", address.prefix, fastrand::u64(..)));
        let (if_match, if_none_match, tags) = Default::default();
        Ok(Self { has_versioning, is_minio, unused, if_match, if_none_match, tags })
    }

    /// Whether a DELETE can be bound to an ETag. Asking writes nothing: a store that heeds the
    /// condition refuses it for a key that does not exist, although it takes a plain DELETE of that key.
    pub(super) async fn honours_if_match(&self, s3: &S3) -> Result<bool, TransferError> {
        let ask = async || {
            let is_refused = match s3.delete_absent(&self.unused, Some("0")).await {
                Err(error) if error.retry == Retry::Never => return Ok(false),
                is_taken => !is_taken?,
            };
            Ok(is_refused && s3.delete_absent(&self.unused, None).await?)
        };
        self.if_match.get_or_try_init(ask).await.copied()
    }

    pub(super) fn is_known_to_honour_if_match(&self) -> bool {
        self.if_match.get() == Some(&true)
    }

    /// Whether a PUT can be kept from replacing an object. Asking writes an empty one, and deletes it.
    pub(super) async fn honours_if_none_match(&self, s3: &S3) -> Result<bool, TransferError> {
        let ask = async || {
            let mut written = Vec::new();
            for _ in 0..2 {
                written.push(s3.create_empty(&self.unused).await?);
            }
            for version in written.iter().flatten() {
                s3.delete(version, None).await?;
            }
            Ok(written[1].is_none())
        };
        self.if_none_match.get_or_try_init(ask).await.copied()
    }

    /// It is asked once, of any object. One that has gone meanwhile tells nothing.
    pub(super) async fn has_tags(
        &self,
        s3: &S3,
        example: &ObjectName,
    ) -> Result<bool, TransferError> {
        let ask = async || match s3.tags(example).await {
            Ok(Some(_)) => Ok(true),
            Err(error) if error.retry == Retry::Never => Ok(false),
            Ok(None) => Err(None),
            Err(error) => Err(Some(error)),
        };
        self.tags.get_or_try_init(ask).await.copied().or_else(|error| error.map_or(Ok(false), Err))
    }

    /// What these settings cannot do on this store, each with a remedy.
    pub(super) async fn unsupported_settings(
        &self,
        s3: &S3,
        address: &BucketAddress,
        tag: Option<bool>,
    ) -> Vec<(&'static str, &'static str)> {
        let moves = address.clean_to.is_some() || address.quarantine_to.is_some();
        let leaves_originals = moves && self.honours_if_match(s3).await == Ok(false);
        let shortcomings = [
            (
                !moves && !tag.unwrap_or(self.has_versioning),
                "its objects are scanned, but neither tagged nor moved",
                "set clean_to, or for tags turn versioning on or set tag = true",
            ),
            (
                tag == Some(true) && !self.has_versioning && address.clean_to.is_none(),
                "without versioning, an upload can have the last one's tag for a moment",
                "turn versioning on, or serve only what clean_to has",
            ),
            (
                leaves_originals && !self.has_versioning,
                "originals are copied and left in place, since this store's DELETE could take a newer upload",
                "turn versioning on to have them deleted",
            ),
        ];
        shortcomings
            .into_iter()
            .filter_map(|(applies, problem, fix)| applies.then_some((problem, fix)))
            .collect()
    }
}
