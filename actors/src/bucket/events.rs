//! News of uploads, by HTTP or from a queue. An event only says where to look, so one that is
//! false, repeated or lost does no harm.

use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::BucketAddress;
use super::s3::decode_key;
use crate::TransferError;
use crate::https::{AwsNetwork, AwsService, Payload};

const MAX_KEY_BYTES: usize = 1024;

/// The watched keys that a message in S3's format says were written.
pub(super) fn written_keys(address: &BucketAddress, message: &Value) -> Vec<String> {
    // SNS wraps it.
    let inner: Option<Value> =
        message["Message"].as_str().and_then(|it| serde_json::from_str(it).ok());
    let is_upload = |record: &&Value| {
        let name: &str = record["eventName"].as_str().unwrap_or_default();
        // MinIO counts tagging as creation.
        name.contains("ObjectCreated")
            && !name.contains("Tagging")
            && record["s3"]["bucket"]["name"] == address.bucket
    };
    let records = inner.as_ref().unwrap_or(message)["Records"].as_array().into_iter().flatten();
    (records.filter(is_upload))
        .filter_map(|record| record["s3"]["object"]["key"].as_str().map(decode_key))
        .filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()) && address.covers(key))
        .collect()
}

pub(super) struct Sqs {
    service: AwsService,
    url: Url,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct QueueMessage {
    pub(super) body: String,
    receipt_handle: String,
}

impl Sqs {
    pub(super) fn new(network: &AwsNetwork, address: &BucketAddress) -> Option<Self> {
        let url: Url = address.sqs_url.clone()?;
        Some(Self { service: network.service("sqs", &url, address), url })
    }

    pub(super) async fn call(
        &self,
        action: &str,
        mut input: Value,
    ) -> Result<Value, TransferError> {
        input["QueueUrl"] = self.url.as_str().into();
        let target: String = format!("AmazonSQS.{action}");
        let headers = [("content-type", "application/x-amz-json-1.0"), ("x-amz-target", &target)];
        let response =
            self.service.send("POST", "/", &headers, Payload::Text(input.to_string())).await?;
        serde_json::from_slice(&self.service.document(response).await?)
            .map_err(TransferError::lasting)
    }

    pub(super) async fn receive(&self) -> Result<Vec<QueueMessage>, TransferError> {
        let input: Value = json!({"MaxNumberOfMessages": 10, "WaitTimeSeconds": 20});
        let reply: Value = self.call("ReceiveMessage", input).await?;
        let messages = Option::deserialize(&reply["Messages"]).map_err(TransferError::lasting)?;
        Ok(messages.unwrap_or_default())
    }

    pub(super) async fn delete(&self, messages: &[QueueMessage]) -> Result<(), TransferError> {
        let entry = |(id, it): (usize, &QueueMessage)| json!({"Id": id.to_string(), "ReceiptHandle": it.receipt_handle});
        let entries: Vec<Value> = messages.iter().enumerate().map(entry).collect();
        if !entries.is_empty() {
            self.call("DeleteMessageBatch", json!({"Entries": entries})).await?;
        }
        Ok(())
    }
}
