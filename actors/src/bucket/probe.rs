//! What `cordon doctor` asks of a bucket. It changes nothing.

use cordon_engines::Check;
use serde_json::json;

use super::BucketAddress;
use super::events::Sqs;
use super::s3::S3;
use crate::{AwsNetwork, TransferError};

pub async fn probe_bucket(
    name: &str,
    address: &BucketAddress,
    is_tagged: bool,
    network: &AwsNetwork,
) -> Vec<Check> {
    let (s3, subject) = (S3::new(network, address), format!("buckets.{name}"));
    let fault = |what: &str, error: TransferError, fix: &str| {
        Check::fault(&subject, format!("cannot {what}: {}", error.message), fix)
    };
    let first = match s3.list(&address.bucket, &address.prefix, None, 1).await {
        Ok(page) => page.objects.into_iter().next(),
        Err(error) => {
            let fix = "check its endpoint, region, bucket and credentials, and grant s3:ListBucket";
            return vec![fault(&format!("list {}", address.bucket), error, fix)];
        }
    };
    let mut checks: Vec<Check> = vec![Check::ok(
        &subject,
        format!("{} can be listed at {}", address.bucket, address.endpoint),
    )];
    if let Some((key, _)) = first {
        match s3.current(&key).await {
            Err(error) => checks.push(fault("read an object", error, "grant s3:GetObject")),
            Ok(Some(object)) if is_tagged => {
                checks.extend(s3.tags(&object).await.err().map(|error| {
                    fault(
                        "read tags",
                        error,
                        "grant s3:GetObjectTagging, or set tag = false if the store has none",
                    )
                }))
            }
            Ok(_) => {}
        }
    }
    for folder in address.destinations() {
        // Cordon needs no right to list there, so a refusal proves nothing.
        let listed = s3.list(&folder.bucket, &folder.prefix, None, 1).await;
        let missing = listed.err().filter(|error| error.message.contains("NoSuchBucket"));
        checks.extend(missing.map(|error| {
            fault(&format!("move to {}", folder.bucket), error, "create that bucket")
        }));
    }
    if let Some(sqs) = Sqs::new(network, address) {
        let asked = sqs.call("GetQueueAttributes", json!({"AttributeNames": ["QueueArn"]})).await;
        checks.extend(asked.err().map(|error| {
            fault("reach its queue", error, "check sqs_url, and grant sqs:GetQueueAttributes")
        }));
    }
    if address.clean_to.is_none() && is_tagged && s3.has_versioning().await != Ok(true) {
        let problem = "without versioning, an upload can have the last one's tag for a moment";
        checks.push(Check::warning(
            &subject,
            problem,
            "turn versioning on, or serve only what clean_to has",
        ));
    }
    checks
}
