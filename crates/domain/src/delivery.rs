//! The state machine of one notification's delivery.

use std::time::Duration;

use serde::Serialize;

use crate::Timestamp;

/// The log keeps this many of the latest attempts, however often the webhook is redelivered.
pub const MAX_LOGGED_ATTEMPTS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum WebhookState {
    Pending,
    Delivered,
    Failed,
}

/// One try at sending a notification.
#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub at: Timestamp,
    pub duration_ms: u64,
    /// The receiver's HTTP status, if it answered.
    pub status: Option<u16>,
    /// Why it did not answer. Never holds the URL.
    pub error: Option<String>,
}

impl Attempt {
    pub fn succeeded(&self) -> bool {
        self.status.is_some_and(|status| (200..300).contains(&status))
    }
}

/// Where a delivery stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Due { at: Timestamp, failures: u32 },
    Delivered,
    Failed,
}

/// The attempts at a notification so far, and what comes next.
#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    pub progress: Progress,
    /// Rises with every change, so that an attempt which raced a redelivery cannot undo it.
    pub turn: u32,
    pub attempts: Vec<Attempt>,
    /// Earlier ones, which the log has dropped.
    pub unlogged_attempts: u32,
}

/// When to try again after each failure.
#[derive(Clone, Debug)]
pub struct RetrySchedule {
    pub delays: Vec<Duration>,
}

impl RetrySchedule {
    /// `jitter`, from 0 to 1, adds up to a tenth to the delay.
    pub fn delay_after(&self, earlier_failures: u32, jitter: f64) -> Option<Duration> {
        let delay = self.delays.get(earlier_failures as usize)?;
        Some(delay.mul_f64(1.0 + jitter.clamp(0.0, 1.0) / 10.0))
    }
}

impl Delivery {
    pub fn new(now: Timestamp) -> Self {
        Self {
            progress: Progress::Due { at: now, failures: 0 },
            turn: 0,
            attempts: Vec::new(),
            unlogged_attempts: 0,
        }
    }

    pub fn state(&self) -> WebhookState {
        match self.progress {
            Progress::Due { .. } => WebhookState::Pending,
            Progress::Delivered => WebhookState::Delivered,
            Progress::Failed => WebhookState::Failed,
        }
    }

    pub fn due_at(&self) -> Option<Timestamp> {
        match self.progress {
            Progress::Due { at, .. } => Some(at),
            Progress::Delivered | Progress::Failed => None,
        }
    }

    /// Failed attempts since the webhook was first sent, or last redelivered.
    pub fn failures(&self) -> u32 {
        match self.progress {
            Progress::Due { failures, .. } => failures,
            Progress::Delivered | Progress::Failed => 0,
        }
    }

    /// How long the next attempt was meant to wait. No clock that is set back makes it longer.
    pub fn planned_wait(&self) -> Duration {
        match (self.progress, self.attempts.last()) {
            (Progress::Due { at, failures: 1.. }, Some(last)) => {
                at.since(last.at + Duration::from_millis(last.duration_ms))
            }
            _ => Duration::ZERO,
        }
    }

    /// Logs an attempt that began in `turn`. Without `retry_at`, a failure is final.
    pub fn record(&mut self, turn: u32, attempt: Attempt, retry_at: Option<Timestamp>) {
        if turn == self.turn {
            self.turn += 1;
            self.progress = match (attempt.succeeded(), retry_at) {
                (true, _) => Progress::Delivered,
                (false, Some(at)) => Progress::Due { at, failures: self.failures() + 1 },
                (false, None) => Progress::Failed,
            };
        }
        if self.attempts.len() == MAX_LOGGED_ATTEMPTS {
            self.attempts.remove(0);
            self.unlogged_attempts += 1;
        }
        self.attempts.push(attempt);
    }

    /// Starts over, with a full set of retries.
    pub fn redeliver(&mut self, now: Timestamp) {
        self.turn += 1;
        self.progress = Progress::Due { at: now, failures: 0 };
    }
}
