use std::time::Duration;

use cordon_domain::{AccountId, Hash, ScanRequest, Verdict};
use url::Url;

use crate::Credentials;

/// A bucket as the store knows it.
#[derive(Clone, Debug)]
pub struct BucketAddress {
    pub endpoint: Url,
    pub region: String,
    pub credentials: Credentials,
    pub uses_proxy: bool,
    pub bucket: String,
    pub prefix: String,
    pub sqs_url: Option<Url>,
    pub clean_to: Option<Folder>,
    pub quarantine_to: Option<Folder>,
}

#[derive(Clone, Debug)]
pub struct BucketSettings {
    /// The operator's name for it.
    pub name: String,
    pub address: BucketAddress,
    pub account: AccountId,
    /// What each object is submitted with.
    pub request: ScanRequest,
    pub sweep_interval: Duration,
    pub tag: bool,
}

/// Where objects are moved to. Each keeps its whole key, after the prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folder {
    pub bucket: String,
    /// Empty, or it ends in `/`.
    pub prefix: String,
}

impl BucketAddress {
    pub fn destinations(&self) -> impl Iterator<Item = &Folder> {
        self.clean_to.iter().chain(&self.quarantine_to)
    }

    /// Whether a key is watched. What has been moved within the bucket is not.
    pub fn covers(&self, key: &str) -> bool {
        let holds =
            |folder: &Folder| folder.bucket == self.bucket && key.starts_with(&folder.prefix);
        key.starts_with(&self.prefix) && !self.destinations().any(holds)
    }

    pub(super) fn destination(&self, verdict: Verdict) -> Option<&Folder> {
        match verdict {
            Verdict::Clean => self.clean_to.as_ref(),
            Verdict::Infected | Verdict::Nsfw | Verdict::Mixed | Verdict::Blocked => {
                self.quarantine_to.as_ref()
            }
            Verdict::Failed => None,
        }
    }
}

impl BucketSettings {
    /// Changes with what is done about a result, so that objects are then settled again.
    pub(super) fn settling(&self) -> Hash {
        let folders = [&self.address.clean_to, &self.address.quarantine_to]
            .map(|folder| folder.as_ref().map(|it| (&it.bucket, &it.prefix)));
        Hash::of(serde_json::json!([self.tag, folders]).to_string().as_bytes())
    }
}
