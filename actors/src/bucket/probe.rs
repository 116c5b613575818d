//! What `cordon doctor` asks of a bucket. It changes no object.

use cordon_engines::Diagnosis;
use serde_json::json;

use super::BucketAddress;
use super::events::Sqs;
use super::features::StoreFeatures;
use super::s3::S3;
use crate::{AwsNetwork, Retry, TransferError};

pub async fn probe_bucket(
    name: &str,
    address: &BucketAddress,
    tag: Option<bool>,
    network: &AwsNetwork,
) -> Vec<Diagnosis> {
    let (s3, subject) = (S3::new(network, address), format!("buckets.{name}"));
    let fault = |what: &str, error: TransferError, fix: &str| {
        Diagnosis::fault(&subject, format!("cannot {what}: {}", error.message), fix)
    };
    let first = match s3.list(&address.bucket, &address.prefix, None, 1).await {
        Ok(page) => page.objects.into_iter().next(),
        Err(error) => {
            let fix = "check its endpoint, region, bucket and credentials, and grant s3:ListBucket";
            return vec![fault(&format!("list {}", address.bucket), error, fix)];
        }
    };
    let mut checks = vec![Diagnosis::ok(
        &subject,
        format!("{} can be listed at {}", address.bucket, address.endpoint),
    )];
    if let Some((key, _)) = first {
        let object = address.watched(&key);
        // Only a GET proves the right to decrypt.
        let read = s3.get(&object).await.map(drop).or_else(TransferError::unless_permanent);
        checks.extend(read.err().map(|error| {
            fault("read an object", error, "grant s3:GetObject, and kms:Decrypt for SSE-KMS")
        }));
        if tag.unwrap_or(
            s3.has_versioning().await == Ok(true) || address.destinations().next().is_some(),
        ) && let Err(error) = s3.tags(&object).await
            && (tag.is_some() || error.retry != Retry::Never)
        {
            checks.push(fault("read tags", error, "grant s3:GetObjectTagging, or set tag = false"));
        }
    }
    for folder in address.destinations() {
        // Without this right, S3 does not tell a missing copy from a forbidden one.
        let Err(error) = s3.list(&folder.bucket, &folder.prefix, None, 1).await else { continue };
        checks.push(match error.message.contains("NoSuchBucket") {
            true => fault(&format!("move to {}", folder.bucket), error, "create that bucket"),
            false => fault(
                &format!("take objects back from {}", folder.bucket),
                error,
                "grant s3:ListBucket, s3:GetObject and s3:DeleteObject there",
            ),
        });
    }
    if let Some(sqs) = Sqs::new(network, address) {
        let asked = sqs.call("GetQueueAttributes", json!({"AttributeNames": ["QueueArn"]})).await;
        checks.extend(asked.err().map(|error| {
            fault("reach its queue", error, "check sqs_url, and grant sqs:GetQueueAttributes")
        }));
    }
    if let Ok(features) = StoreFeatures::of(&s3, address).await {
        let shortcomings = features.unsupported_settings(&s3, address, tag).await;
        checks.extend(
            shortcomings
                .into_iter()
                .map(|(problem, fix)| Diagnosis::warning(&subject, problem, fix)),
        );
    }
    checks
}
