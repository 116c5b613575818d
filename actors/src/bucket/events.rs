//! News of uploads and of decisions. It only says where to look, so a message that is false,
//! repeated or lost does no harm.

use std::cell::RefCell;
use std::collections::{HashSet, VecDeque};

use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;
use url::Url;

use super::s3::decode_key;
use super::{Bucket, BucketAddress, ConnectedBucket, OBJECTS_AT_ONCE, OUTAGE_PAUSE};
use crate::https::read_document;
use crate::{AwsConnector, AwsEndpoint, Payload, Retry, TransferError};

const MAX_KEY_BYTES: usize = 1024;
/// Beyond this, events only start a sweep.
const MAX_ANNOUNCED: usize = 10_000;
const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// The watched keys that a message says were written, in S3's format or EventBridge's.
fn written_keys(address: &BucketAddress, message: &Value) -> Vec<String> {
    // SNS wraps it.
    let inner = message["Message"].as_str().and_then(|json| serde_json::from_str(json).ok());
    let message = inner.as_ref().unwrap_or(message);
    let is_upload = |record: &&Value| {
        let name = record["eventName"].as_str().unwrap_or_default();
        // MinIO counts tagging as creation.
        name.contains("ObjectCreated") && !name.contains("Tagging")
    };
    let records = message["Records"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(is_upload)
        .map(|record| &record["s3"]);
    let uploads =
        records.chain((message["detail-type"] == "Object Created").then(|| &message["detail"]));
    let keys = uploads
        .filter(|upload| upload["bucket"]["name"] == address.bucket)
        .filter_map(|upload| upload["object"]["key"].as_str());
    // Not every sender encodes its keys, so both readings are looked at.
    let mut keys = Vec::from_iter(keys.flat_map(|key| [decode_key(key), key.to_owned()]));
    keys.dedup();
    keys.retain(|key| (1..=MAX_KEY_BYTES).contains(&key.len()) && address.covers(key));
    keys
}

impl Bucket {
    pub(crate) fn announce(&self, message: &Value) {
        let keys = written_keys(&self.settings.address, message);
        self.change_queue(|queue| queue.extend(keys));
    }

    fn change_queue(&self, change: impl FnOnce(&mut VecDeque<String>)) {
        self.announced.update(|queue| {
            change(queue);
            if queue.len() > MAX_ANNOUNCED {
                queue.truncate(MAX_ANNOUNCED);
                self.sweep_wanted.notify_one();
            }
            self.status.set_queue_depth(queue.len());
        });
    }

    pub(super) fn note_missed(&self, key: String) {
        let mut missed = self.missed.lock();
        if missed.len() < MAX_ANNOUNCED {
            missed.insert(key);
        }
    }
}

impl ConnectedBucket {
    pub(super) async fn follow_events(&self) {
        let keys = stream::unfold((), async |()| {
            // Repeats of a key that is under way wait here, and take no place from other keys.
            let next = |queue: &VecDeque<String>| {
                self.claimed
                    .read(|claimed| queue.iter().find(|key| !claimed.contains(*key)).cloned())
            };
            let key = self.bucket.announced.until(next).await;
            self.bucket.change_queue(|queue| queue.retain(|other| *other != key));
            Some((key, ()))
        });
        let process = async |key: String| {
            if !self.process(&key, None).await {
                self.bucket.note_missed(key);
            }
        };
        keys.for_each_concurrent(OBJECTS_AT_ONCE, process).await;
    }

    /// Objects whose answers have changed have workers of their own, so that no scan delays them.
    pub(super) async fn follow_decisions(&self) {
        // What an error hides here, the sweep finds.
        let changed_keys = |key: Option<&str>| {
            let moves = self.open_moves(key).unwrap_or_default().into_iter();
            moves.filter(|(_, progress)| progress.changed.is_some()).map(|(version, _)| version.key)
        };
        let under_way = RefCell::new(HashSet::new());
        let follow = async |key: String| {
            if under_way.borrow_mut().insert(key.clone()) {
                while changed_keys(Some(&key)).next().is_some() && self.process(&key, None).await {}
                under_way.borrow_mut().remove(&key);
            }
        };
        let decisions = stream::repeat(()).then(|()| self.bucket.decision_made.notified());
        let keys =
            stream::iter([()]).chain(decisions).flat_map(|()| stream::iter(changed_keys(None)));
        keys.for_each_concurrent(OBJECTS_AT_ONCE, follow).await;
    }

    pub(super) async fn read_queue(&self, sqs: Option<Sqs>) {
        let Some(sqs) = sqs else { return };
        let take = async || {
            let messages = sqs.receive().await?;
            for message in
                messages.iter().filter_map(|message| serde_json::from_str(&message.body).ok())
            {
                self.bucket.announce(&message);
            }
            sqs.delete(&messages).await
        };
        loop {
            self.bucket
                .announced
                .until(|queue| (queue.len() < MAX_ANNOUNCED / 2).then_some(()))
                .await;
            if let Err(error) = self.retry(&take).await {
                self.bucket.report(format!("cannot read its queue: {}", error.message));
                sleep(OUTAGE_PAUSE).await;
            }
        }
    }

    /// No listing of MinIO's shows `n/child` while there is an object `n`. Only an event does.
    pub(super) async fn listen_to_minio(&self) {
        let settings = &self.bucket.settings;
        if !self.features.is_minio || settings.is_sent_events {
            return;
        }
        let listen = async || {
            let (mut events, mut unread) =
                (self.s3.listen(&settings.address.prefix).await?, Vec::new());
            while let Some(chunk) = events.next().await.filter(|_| unread.len() < MAX_MESSAGE_BYTES)
            {
                unread.extend(chunk?);
                while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
                    let line = Vec::from_iter(unread.drain(..=end));
                    self.bucket.announce(&serde_json::from_slice(&line).unwrap_or_default());
                }
            }
            Err::<(), _>(TransferError::transient("the stream of events ended"))
        };
        loop {
            match self.retry(&listen).await {
                Err(error) if error.retry != Retry::Soon => {
                    return self
                        .bucket
                        .report(format!("cannot listen for its events: {}", error.message));
                }
                _ => sleep(OUTAGE_PAUSE.min(settings.sweep_interval)).await,
            }
        }
    }
}

pub(super) struct Sqs {
    endpoint: Box<dyn AwsEndpoint>,
    url: Url,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct QueueMessage {
    body: String,
    receipt_handle: String,
}

impl Sqs {
    pub(super) fn new(network: &dyn AwsConnector, address: &BucketAddress) -> Option<Self> {
        let url = address.sqs_url.clone()?;
        Some(Self { endpoint: network.connect("sqs", &url, address), url })
    }

    pub(super) async fn call(
        &self,
        action: &str,
        mut input: Value,
    ) -> Result<Value, TransferError> {
        input["QueueUrl"] = self.url.as_str().into();
        let target = format!("AmazonSQS.{action}");
        let headers = [("content-type", "application/x-amz-json-1.0"), ("x-amz-target", &target)];
        let reply =
            self.endpoint.send("POST", "/", &headers, Payload::Text(&input.to_string())).await?;
        serde_json::from_slice(&read_document(reply).await?).map_err(TransferError::misconfigured)
    }

    async fn receive(&self) -> Result<Vec<QueueMessage>, TransferError> {
        let input = json!({"MaxNumberOfMessages": 10, "WaitTimeSeconds": 20});
        let reply = self.call("ReceiveMessage", input).await?;
        let messages =
            Option::deserialize(&reply["Messages"]).map_err(TransferError::misconfigured)?;
        Ok(messages.unwrap_or_default())
    }

    async fn delete(&self, messages: &[QueueMessage]) -> Result<(), TransferError> {
        let entry = |(id, message): (usize, &QueueMessage)| json!({"Id": id.to_string(), "ReceiptHandle": message.receipt_handle});
        let entries: Vec<Value> = messages.iter().enumerate().map(entry).collect();
        if !entries.is_empty() {
            self.call("DeleteMessageBatch", json!({"Entries": entries})).await?;
        }
        Ok(())
    }
}
