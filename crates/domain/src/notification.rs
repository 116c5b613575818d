//! Messages to an account's receiver.

use crate::{
    Account, Delivery, Endpoint, EventKind, Review, ReviewedBody, Scan, ScanKey, ThreatFoundBody,
    Timestamp,
};

/// Names one of a scan's notifications.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NotificationKey {
    pub scan: ScanKey,
    /// 0 is the `scan.complete` event for the scan's own `webhook_url`.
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

/// Something that has happened to a scan, for whoever is to be told.
pub struct ScanEvent {
    kind: EventKind,
    body: String,
    at: Timestamp,
}

impl Scan {
    /// `None` unless the scan has ended, with a file or a fetch.
    pub fn completion_event(&self) -> Option<ScanEvent> {
        let at = self.finished_at().filter(|_| self.has_completion())?;
        Some(ScanEvent { kind: EventKind::Complete, body: self.webhook_body()?, at })
    }

    /// That event, for its own `webhook_url`.
    pub fn completion(&self) -> Option<Notification> {
        self.notifications(&self.completion_event()?, &[]).pop()
    }

    /// The event that tells of a new decision, or of its undoing, for the snapshot after `before`.
    /// A scan that does not show its answer gets none.
    pub fn review_event(
        &self,
        before: &Self,
        decision: Option<&Review>,
        sender: &Account,
        at: Timestamp,
    ) -> Option<ScanEvent> {
        self.shown_answer().or(before.shown_answer())?;
        let (kind, review) = match decision.filter(|_| self.is_decided()) {
            Some(decision) => (
                EventKind::Reviewed,
                Some(self.review.clone().unwrap_or_else(|| decision.without_note())),
            ),
            None if before.is_decided() || before.review.is_some() => {
                (EventKind::ReviewUndone, None)
            }
            None => return None,
        };
        let hides_reviewer = self
            .hides_reviewer
            .unwrap_or_else(|| sender.keys.iter().any(|key| key.hides_reviewer()));
        let body = ReviewedBody {
            event: kind.name(),
            scan_id: self.key.scan.to_string(),
            review: review.map(|review| review.summary().hiding_reviewer(hides_reviewer)),
            publishable: self.is_publishable(),
            metadata: self.metadata.as_raw(),
        };
        Some(ScanEvent { kind, body: serde_json::to_string(&body).ok()?, at })
    }

    pub fn threat_event(&self) -> Option<ScanEvent> {
        let (late, kind) = (self.late_threat.as_ref()?, EventKind::ThreatFound);
        let body = ThreatFoundBody {
            event: kind.name(),
            scan_id: self.key.scan.to_string(),
            signature: &late.threat.signature,
            file_hash: self.file.as_ref()?.hash.to_string(),
            subject: self.subject.as_deref(),
            metadata: self.metadata.as_raw(),
        };
        Some(ScanEvent { kind, body: serde_json::to_string(&body).ok()?, at: late.at })
    }

    /// One for its own `webhook_url`, and one for each endpoint that wants the event. A snapshot
    /// has at most one event, so its revision tells their numbers apart from all others.
    pub fn notifications(
        &self,
        ScanEvent { kind, body, at }: &ScanEvent,
        endpoints: &[Endpoint],
    ) -> Vec<Notification> {
        let (id, revision) = (self.webhook_id(), self.revision);
        let own = self.webhook_url.as_ref().and_then(|url| match kind {
            EventKind::Complete => Some((0, id.clone(), url)),
            EventKind::Reviewed | EventKind::ReviewUndone => {
                Some((revision, format!("{id}_{revision}"), url))
            }
            EventKind::ThreatFound => None,
        });
        let wanting = (0..).zip(endpoints).filter(|(_, endpoint)| endpoint.wants(*kind, self));
        let others = wanting.map(|(place, Endpoint { name, url, .. })| {
            (1 << 31 | revision << 4 | place, format!("{id}_{revision}_{name}"), url)
        });
        let notification = |(number, id, url): (u32, String, &String)| Notification {
            key: NotificationKey { scan: self.key, number },
            id,
            url: url.clone(),
            body: body.clone(),
            delivery: Delivery::new(*at),
        };
        own.into_iter().chain(others).map(notification).collect()
    }
}
