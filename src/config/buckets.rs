//! The `[buckets.NAME]` sections. Each error begins with its key's name within the section.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use cordon_actors::{BucketAddress, BucketSettings, Credentials, Folder};
use cordon_domain::{AccountId, DestinationGuard, ScanRequest, Secret};
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;
use url::Url;

use super::ways::submission;
use super::{DAY_SECS, require_token};

#[derive(Clone, Debug, Serialize, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct BucketConfig {
    pub endpoint: Option<String>,
    #[default("us-east-1")]
    pub region: String,
    pub bucket: String,
    pub prefix: String,
    pub access_key: Option<Secret>,
    pub secret_key: Option<Secret>,
    pub credentials: Option<String>,
    #[default(true)]
    pub use_proxy: bool,
    #[default("default")]
    pub account: String,
    pub policy: Option<String>,
    #[default(vec!["virus".into(), "nsfw".into()])]
    pub scan_types: Vec<String>,
    pub webhook_url: Option<Secret>,
    #[default(300)]
    pub sweep_secs: u64,
    pub events_token: Option<Secret>,
    pub sqs_url: Option<String>,
    pub tag: Option<bool>,
    pub clean_to: Option<String>,
    pub quarantine_to: Option<String>,
}

impl BucketConfig {
    pub fn address(&self) -> anyhow::Result<BucketAddress> {
        ensure!(is_name(&self.region), "region: must be a region's name, such as eu-west-1");
        ensure!(is_name(&self.bucket), "bucket: must be a bucket's name, with no s3:// or prefix");
        let amazon = format!("https://s3.{}.amazonaws.com", self.region);
        let credentials =
            match (self.credentials.as_deref(), self.access_key.clone(), self.secret_key.clone()) {
                (None, Some(access_key), Some(secret_key)) => {
                    Credentials::Keys { access_key, secret_key }
                }
                (Some("aws"), None, None) => Credentials::AwsChain,
                (Some(_), ..) => bail!(
                    "credentials: must be \"aws\", and then without access_key and secret_key"
                ),
                (None, Some(_), None) => bail!("secret_key: must be set beside access_key"),
                (None, None, _) => {
                    bail!("access_key: set it and secret_key, or credentials = \"aws\"")
                }
            };
        let address = BucketAddress {
            endpoint: plain_url("endpoint", self.endpoint.as_deref().unwrap_or(&amazon))?,
            region: self.region.clone(),
            credentials,
            uses_proxy: self.use_proxy,
            bucket: self.bucket.clone(),
            prefix: self.prefix.clone(),
            sqs_url: self.sqs_url.as_deref().map(|url| plain_url("sqs_url", url)).transpose()?,
            clean_to: self.clean_to.as_deref().map(|to| self.folder("clean_to", to)).transpose()?,
            quarantine_to: self
                .quarantine_to
                .as_deref()
                .map(|to| self.folder("quarantine_to", to))
                .transpose()?,
        };
        if let (Some(clean), Some(quarantine)) = (&address.clean_to, &address.quarantine_to) {
            ensure!(
                clean.bucket != quarantine.bucket || !quarantine.prefix.starts_with(&clean.prefix),
                "quarantine_to: must not be within clean_to"
            );
        }
        Ok(address)
    }

    pub fn settings(&self, name: &str, account: AccountId) -> anyhow::Result<BucketSettings> {
        let webhook_url = self.webhook_url.as_ref().map(|url| url.expose().to_owned());
        Ok(BucketSettings {
            name: name.to_owned(),
            address: self.address()?,
            account,
            request: ScanRequest {
                webhook_url,
                ..submission(self.policy.as_deref(), &self.scan_types)?
            },
            sweep_interval: Duration::from_secs(self.sweep_secs),
            tag: self.tag,
            is_sent_events: self.events_token.is_some(),
        })
    }

    fn folder(&self, key: &str, text: &str) -> anyhow::Result<Folder> {
        let (bucket, prefix) = text.split_once('/').unwrap_or((text, ""));
        ensure!(is_name(bucket), "{key}: must be BUCKET or BUCKET/PREFIX");
        let prefix: String = prefix.split_terminator('/').map(|part| format!("{part}/")).collect();
        ensure!(
            bucket != self.bucket || !self.prefix.starts_with(&prefix),
            "{key}: must not hold all that is watched"
        );
        Ok(Folder { bucket: bucket.to_owned(), prefix })
    }

    pub(super) fn validate(&self, guard: &DestinationGuard) -> anyhow::Result<()> {
        ensure!(
            (1..=30 * DAY_SECS).contains(&self.sweep_secs),
            "sweep_secs: must be from 1 to {}",
            30 * DAY_SECS
        );
        if let Some(Err(error)) = self.webhook_url.as_ref().map(|url| guard.check_url(url.expose()))
        {
            bail!("{}", error.to_string().replacen(' ', ": ", 1));
        }
        require_token("events_token", self.events_token.as_ref())?;
        require_token("access_key", self.access_key.as_ref())?;
        submission(self.policy.as_deref(), &self.scan_types)?;
        self.address().map(drop)
    }

    /// The key by which another section would get this one's objects. Two that watch one object
    /// would undo each other's tags, and two that move it to each other would charge without end.
    pub(super) fn clash(&self, other: &Self) -> Option<&'static str> {
        let (own, other) = (self.address().ok()?, other.address().ok()?);
        let reaches = |bucket: &str, prefix: &str| {
            (&own.endpoint, bucket) == (&other.endpoint, &other.bucket)
                && (other.covers(prefix) || other.prefix.starts_with(prefix))
        };
        let watched = Some(Folder { bucket: own.bucket.clone(), prefix: String::new() });
        let places = [
            ("prefix", &watched),
            ("clean_to", &own.clean_to),
            ("quarantine_to", &own.quarantine_to),
        ];
        let is_shared =
            |folder: &Folder| reaches(&folder.bucket, &format!("{}{}", folder.prefix, own.prefix));
        places.into_iter().find(|(_, folder)| folder.iter().any(is_shared)).map(|(key, _)| key)
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

fn plain_url(key: &str, text: &str) -> anyhow::Result<Url> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().or(url.query()).is_none()
    };
    let url = Url::parse(text).ok().filter(is_plain);
    url.with_context(|| {
        format!("{key}: must be an https:// or http:// URL with no password or query")
    })
}
