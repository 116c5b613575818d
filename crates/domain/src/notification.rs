//! Messages to an account's receiver.

use crate::{Decision, Delivery, ReviewedBody, Scan, ScanKey};

/// Names one of a scan's notifications.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NotificationKey {
    pub scan: ScanKey,
    /// Counts from 0, which is the `scan.complete` event.
    pub number: u32,
}

impl NotificationKey {
    pub fn completion(scan: ScanKey) -> Self {
        Self { scan, number: 0 }
    }
}

/// One webhook. Its id, target and body are fixed by the commit that creates it.
#[derive(Clone, Debug, PartialEq)]
pub struct Notification {
    pub key: NotificationKey,
    /// The `webhook-id`.
    pub id: String,
    pub url: String,
    pub body: String,
    pub delivery: Delivery,
}

impl Scan {
    /// The `scan.complete` event. `None` unless the scan owes one.
    pub fn completion(&self) -> Option<Notification> {
        self.owes_webhook().then_some(())?;
        Some(Notification {
            key: NotificationKey::completion(self.key),
            url: self.webhook_url.clone()?,
            delivery: Delivery::new(self.finished_at()?),
            id: self.webhook_id(),
            body: self.webhook_body()?,
        })
    }

    /// The `scan.reviewed` event, for the snapshot that first holds this review.
    pub fn reviewed(&self, Decision { id, review, .. }: &Decision) -> Option<Notification> {
        let body = ReviewedBody {
            event: "scan.reviewed",
            scan_id: self.key.scan.to_string(),
            review: review.summary(),
            metadata: self.metadata.as_raw(),
        };
        Some(Notification {
            key: NotificationKey { scan: self.key, number: self.revision },
            url: self.webhook_url.clone()?,
            delivery: Delivery::new(review.at),
            id: id.to_string().replacen("dec_", "msg_", 1),
            body: serde_json::to_string(&body).ok()?,
        })
    }
}
