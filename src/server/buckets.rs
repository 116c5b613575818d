//! The configured buckets, as their actors need them.

use std::time::Duration;

use anyhow::Context;
use cordon_actors::{AwsNetwork, BucketSettings, Cordon};

use super::{find_account, tls};
use crate::config::Config;

pub(super) fn settings(cordon: &Cordon, config: &Config) -> anyhow::Result<Vec<BucketSettings>> {
    let mut buckets = Vec::new();
    for (name, bucket) in &config.buckets {
        let account = find_account(cordon, &bucket.account)
            .with_context(|| format!("buckets.{name}.account"))?;
        buckets.push(bucket.settings(name, account)?);
    }
    Ok(buckets)
}

pub fn bucket_network(config: &Config) -> anyhow::Result<AwsNetwork> {
    Ok(AwsNetwork::new(
        tls::trusted_roots("transfer.extra_ca_file", config.transfer.extra_ca_file.as_deref())?,
        config.proxy()?,
        Duration::from_secs(config.transfer.timeout_secs),
        Duration::from_secs(config.upload.stall_secs),
    )?)
}
