//! Messages to an account's receiver.

use crate::{Delivery, Scan, ScanKey};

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
    /// The `scan.complete` event. `None` unless the scan has finished, with a file and a receiver.
    pub fn completion(&self) -> Option<Notification> {
        self.file.as_ref()?;
        Some(Notification {
            key: NotificationKey::completion(self.key),
            url: self.webhook_url.clone()?,
            delivery: Delivery::new(self.finished_at()?),
            id: self.webhook_id(),
            body: self.webhook_body()?,
        })
    }
}
