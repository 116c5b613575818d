//! Where a scan's file comes from and goes to, and how long Cordon keeps it meanwhile.

use std::time::Duration;

use serde::Serialize;

use crate::{EngineKind, FileInfo, Location, Obstacle, Scan, Timestamp, UploadId};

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
    /// The file's name, also while the file has yet to arrive.
    pub fn name(&self) -> Option<&str> {
        self.file.as_ref().and_then(|file| file.name.as_deref()).or(self.file_name.as_deref())
    }

    /// The place of a flagged picture. If there is none, number 0 is the first picture in the file.
    pub fn picture(&self, number: usize) -> Option<Location> {
        let track = self.track(EngineKind::NSFW);
        let first = || {
            let listed = track.result().and_then(|result| result.pictures()?.highest.first());
            let is_picture = self.file.iter().any(|file| file.media_type.starts_with("image/"));
            listed.map(|picture| picture.location.clone()).or(is_picture.then(Location::default))
        };
        let flagged = track.flagged_pictures().nth(number).map(|picture| picture.location.clone());
        flagged.or_else(|| first().filter(|_| number == 0))
    }

    pub fn is_held(&self, now: Timestamp) -> bool {
        self.held_until.is_some_and(|until| now < until)
    }

    /// The file and its copy, each with the end of its holding.
    pub fn held_files(&self) -> Vec<(&FileInfo, Timestamp)> {
        let (mut until, mut copy_until) = (self.held_until, self.copy_held_until);
        if self.copy().is_none() {
            until = until.max(copy_until.take());
        }
        let files = [self.file.as_ref().zip(until), self.published_file().zip(copy_until)];
        files.into_iter().flatten().collect()
    }

    pub fn end_of_hold(&self, upload: UploadId) -> Option<Timestamp> {
        self.held_files()
            .into_iter()
            .find(|(file, _)| file.upload == upload)
            .map(|(_, until)| until)
    }

    /// The file that goes to storage, while Cordon has it.
    pub fn held_published_file(&self, now: Timestamp) -> Option<&FileInfo> {
        let until = if self.sanitizes() { self.copy_held_until } else { self.held_until };
        self.published_file().filter(|_| until.is_some_and(|until| now < until))
    }

    /// The end of that file's holding.
    pub(crate) fn published_hold(&mut self) -> &mut Option<Timestamp> {
        if self.sanitizes() { &mut self.copy_held_until } else { &mut self.held_until }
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
                if self.held_published_file(now).is_none() {
                    return Err(ForwardRefused::NotKept);
                }
                // Headers may be credentials, which another URL does not inherit.
                if url.is_some() || headers.is_some() {
                    self.transfers.forward_headers = headers.unwrap_or_default();
                }
                let url = url.or(self.transfers.forward_url.take()).ok_or(ForwardRefused::NoUrl)?;
                (self.transfers.forward_url, self.forwarded) = (Some(url), Some(false));
                *self.published_hold() = Some(now + keep).max(*self.published_hold());
            }
            HoldEvent::Forwarded(Ok(())) => {
                (self.forwarded, self.transfer_error) = (Some(true), None);
                let asked_for = self.finished_at().and_then(|end| self.end_of_holding(end));
                *self.published_hold() =
                    asked_for.filter(|until| now < *until).min(*self.published_hold());
            }
            // Another request may have got it there meanwhile.
            HoldEvent::Forwarded(Err(_)) if self.forwarded == Some(true) => {}
            HoldEvent::Forwarded(Err(cause)) => self.transfer_error = Some(cause),
            HoldEvent::TimerFired => {
                self.held_until.take_if(|until| *until <= now);
                self.copy_held_until.take_if(|until| *until <= now);
            }
        }
        self.drop_used_urls();
        Ok(())
    }

    /// When the holding that the sender asked for ends, for a scan that finished at `end`.
    pub(crate) fn end_of_holding(&self, end: Timestamp) -> Option<Timestamp> {
        (self.hold_secs > 0 && !self.has_virus()).then(|| end + Duration::from_secs(self.hold_secs))
    }

    pub(crate) fn drop_used_urls(&mut self) {
        if self.published_hold().is_none() || self.forwarded == Some(true) {
            self.transfers = Transfers::default();
        }
    }
}
