//! Starting to watch the configured buckets.

use std::time::Duration;

use anyhow::Context;
use cordon_actors::{AwsNetwork, BucketSettings, Cordon};
use tokio::sync::oneshot;

use super::{find_account, tls};
use crate::config::Config;

/// They are watched until what it returns is dropped.
pub(super) fn start(cordon: &Cordon, config: &Config) -> anyhow::Result<oneshot::Sender<()>> {
    let mut buckets: Vec<BucketSettings> = Vec::new();
    for (name, bucket) in &config.buckets {
        let account = find_account(cordon, &bucket.account)
            .with_context(|| format!("buckets.{name}.account"))?;
        buckets.push(bucket.settings(name, account)?);
    }
    Ok(cordon.watch_buckets(buckets, bucket_network(config)?))
}

pub fn bucket_network(config: &Config) -> anyhow::Result<AwsNetwork> {
    Ok(AwsNetwork::new(
        tls::trusted_roots("transfer.extra_ca_file", config.transfer.extra_ca_file.as_deref())?,
        Duration::from_secs(config.transfer.timeout_secs),
        Duration::from_secs(config.upload.stall_secs),
    )?)
}
