//! Where a scan's file comes from and goes to, and how long Cordon keeps it meanwhile.

use std::time::Duration;

use serde::Serialize;

use crate::{Obstacle, Scan, Timestamp};

pub type Headers = Vec<(String, String)>;

/// The URLs may be signed, so each is dropped as soon as it can be of no more use.
#[derive(Clone, Default, PartialEq, Serialize, derive_more::Debug)]
#[debug("Transfers {{ .. }}")]
pub struct Transfers {
    pub file_url: Option<String>,
    /// Only for `file_url`'s own origin.
    pub file_headers: Headers,
    pub forward_url: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub forward_headers: Headers,
}

/// Something that happens to the file of a finished scan.
#[derive(Clone, derive_more::Debug)]
pub enum HoldEvent {
    /// A PUT is about to be sent. Until it succeeds, the file is kept for at least `keep`.
    #[debug("ForwardRequested")]
    ForwardRequested {
        url: Option<String>,
        headers: Option<Headers>,
        keep: Duration,
    },
    Forwarded(Result<(), String>),
    TimerFired,
}

/// Why a file cannot be sent to its storage.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ForwardRefused {
    #[error("This file is not publishable: {}", Obstacle::describe(.0))]
    NotPublishable(Vec<Obstacle>),
    #[error("This scan's file is no longer kept")]
    NotKept,
    #[error("forward_url is required, since this scan has none that is unused")]
    NoUrl,
}

impl Scan {
    pub fn is_held(&self, now: Timestamp) -> bool {
        self.held_until.is_some_and(|until| now < until)
    }

    /// Applies one event to a finished scan.
    pub fn step_hold(&mut self, event: HoldEvent, now: Timestamp) -> Result<(), ForwardRefused> {
        match event {
            HoldEvent::ForwardRequested { .. } if !self.is_finished() => {
                return Err(ForwardRefused::NotPublishable(vec![Obstacle::NoVerdict]));
            }
            HoldEvent::ForwardRequested { url, headers, keep } => {
                if !self.is_publishable() {
                    return Err(ForwardRefused::NotPublishable(self.obstacles()));
                }
                if !self.is_held(now) {
                    return Err(ForwardRefused::NotKept);
                }
                // Headers may be credentials, which another URL does not inherit.
                if url.is_some() || headers.is_some() {
                    self.transfers.forward_headers = headers.unwrap_or_default();
                }
                let url = url.or(self.transfers.forward_url.take()).ok_or(ForwardRefused::NoUrl)?;
                (self.transfers.forward_url, self.forwarded) = (Some(url), Some(false));
                self.held_until = self.held_until.max(Some(now + keep));
            }
            HoldEvent::Forwarded(Ok(())) => {
                (self.forwarded, self.transfer_error) = (Some(true), None);
                let asked_for = self.finished_at().and_then(|end| self.end_of_holding(end));
                self.held_until = self.held_until.min(asked_for.filter(|until| now < *until));
            }
            // Another request may have got it there meanwhile.
            HoldEvent::Forwarded(Err(_)) if self.forwarded == Some(true) => {}
            HoldEvent::Forwarded(Err(cause)) => self.transfer_error = Some(cause),
            HoldEvent::TimerFired => self.held_until = self.held_until.filter(|until| now < *until),
        }
        self.drop_used_urls();
        Ok(())
    }

    /// When the holding that the sender asked for ends, for a scan that finished at `end`.
    pub(crate) fn end_of_holding(&self, end: Timestamp) -> Option<Timestamp> {
        (self.hold_secs > 0 && !self.has_virus()).then(|| end + Duration::from_secs(self.hold_secs))
    }

    pub(crate) fn drop_used_urls(&mut self) {
        if self.held_until.is_none() || self.forwarded == Some(true) {
            self.transfers = Transfers::default();
        }
    }
}
