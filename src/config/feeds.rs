//! The `[feeds.NAME]` sections.

use std::collections::BTreeMap;
use std::time::Duration;

use actix_web::http::header::{HeaderName, HeaderValue};
use anyhow::ensure;
use cordon_actors::FeedSettings;
use cordon_domain::{DestinationGuard, Secret};
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::DAY_SECS;

#[derive(Clone, Debug, Serialize, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct FeedConfig {
    /// It may hold a key.
    pub url: Option<Secret>,
    #[default(3600)]
    pub interval_secs: u64,
    pub headers: Option<BTreeMap<String, Secret>>,
}

impl FeedConfig {
    pub fn settings(&self, name: &str, guard: &DestinationGuard) -> anyhow::Result<FeedSettings> {
        super::require_name("feeds", name)?;
        let url = self.url.clone().unwrap_or(Secret::new(String::new()));
        guard
            .check_transfer(&format!("feeds.{name}.url:"), url.expose())
            .map_err(anyhow::Error::msg)?;
        ensure!(
            (1..=30 * DAY_SECS).contains(&self.interval_secs),
            "feeds.{name}.interval_secs: must be from 1 to {}",
            30 * DAY_SECS
        );
        // A variable's name cannot have a hyphen.
        let headers = Vec::from_iter(
            self.headers
                .iter()
                .flatten()
                .map(|(header, value)| (header.replace('_', "-"), value.clone())),
        );
        let is_sendable = |(header, value): &(String, Secret)| {
            HeaderName::try_from(header).is_ok() && HeaderValue::try_from(value.expose()).is_ok()
        };
        ensure!(
            headers.iter().all(is_sendable),
            "feeds.{name}.headers: a name or a value has a character that HTTP does not allow"
        );
        Ok(FeedSettings {
            name: name.to_owned(),
            url,
            headers,
            interval: Duration::from_secs(self.interval_secs),
        })
    }
}
