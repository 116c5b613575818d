use std::time::Duration;

use cordon_domain::{RetrySchedule, Rules};

use crate::Limits;

#[derive(Clone, Debug)]
pub struct Settings {
    pub max_upload_bytes: u64,
    pub upload_url_ttl: Duration,
    pub rules: Rules,
    pub max_hold_secs: u64,
    /// How long one engine may take over one file before its worker is replaced.
    pub engine_timeout: Duration,
    /// How long an engine may be down before scans stop waiting for it.
    pub outage_grace: Duration,
    pub webhook_retries: RetrySchedule,
    /// Webhooks in flight at once, each of which holds a descriptor.
    pub max_webhooks_sending: usize,
    pub transfer_retries: RetrySchedule,
    /// Fetches and forwards at once, each of which holds two descriptors.
    pub max_transfers: usize,
    pub enforces_quotas: bool,
    /// How long a finished scan is kept. `None` is for good.
    pub retention: Option<Duration>,
    /// How old a scan may be for its hashes to be matched against new signatures.
    pub lookback: Duration,
    pub limits: Limits,
}
