//! Messages to an account's receiver.

use crate::{Account, Delivery, Review, ReviewedBody, Scan, ScanKey, Timestamp};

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

    /// The event that tells of a new decision, or of its undoing, for the snapshot after `before`.
    /// A scan that does not show its answer gets none.
    pub fn review_event(
        &self,
        before: &Self,
        decision: Option<&Review>,
        sender: &Account,
        now: Timestamp,
    ) -> Option<Notification> {
        self.shown_answer().or(before.shown_answer())?;
        let (event, review) = match decision.filter(|_| self.is_decided()) {
            Some(decision) => (
                "scan.reviewed",
                Some(self.review.clone().unwrap_or_else(|| decision.without_note())),
            ),
            None if before.is_decided() || before.review.is_some() => ("scan.review_undone", None),
            None => return None,
        };
        let hides_reviewer = self
            .hides_reviewer
            .unwrap_or_else(|| sender.keys.iter().any(|key| key.hides_reviewer()));
        let body = ReviewedBody {
            event,
            scan_id: self.key.scan.to_string(),
            review: review.map(|review| review.summary().hiding_reviewer(hides_reviewer)),
            publishable: self.is_publishable(),
            metadata: self.metadata.as_raw(),
        };
        Some(Notification {
            key: NotificationKey { scan: self.key, number: self.revision },
            url: self.webhook_url.clone()?,
            delivery: Delivery::new(now),
            id: format!("{}_{}", self.webhook_id(), self.revision),
            body: serde_json::to_string(&body).ok()?,
        })
    }
}
