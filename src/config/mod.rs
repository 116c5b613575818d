//! The settings, their defaults and their limits. `config.toml` documents each one.

mod addresses;
mod buckets;
mod feeds;
mod file;
mod sources;
mod ways;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use cordon_actors::{Limits, Settings};
use cordon_domain::{DestinationGuard, Policy, RetrySchedule, Rules, Secret, UnreadablePolicy};
use cordon_engines::{HttpProxy, NsfwSettings, VirusSettings, WalkLimits};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;
use url::Url;

pub use self::buckets::BucketConfig;
pub use self::sources::is_secret;
pub use self::ways::{ClamdListenerConfig, Endpoint, GatewayConfig, TransferConfig};

const DAY_SECS: u64 = 24 * 3600;

#[derive(Clone, Debug, Serialize, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[default("data")]
    pub data_dir: PathBuf,
    pub server: ServerConfig,
    pub tls: TlsConfig,
    pub admin: AdminConfig,
    pub log: LogConfig,
    pub upload: UploadConfig,
    pub scan: ScanConfig,
    pub virus: VirusSettings,
    pub nsfw: NsfwSettings,
    pub limits: WalkLimits,
    pub webhook: WebhookConfig,
    pub transfer: TransferConfig,
    pub clamd_listener: ClamdListenerConfig,
    pub icap: ways::IcapConfig,
    pub gateways: BTreeMap<String, GatewayConfig>,
    pub buckets: BTreeMap<String, BucketConfig>,
    pub feeds: BTreeMap<String, feeds::FeedConfig>,
    pub billing: BillingConfig,
    pub capacity: Limits,
}

#[derive(Clone, Debug, Serialize, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct ServerConfig {
    #[serde(deserialize_with = "addresses::socket")]
    #[default((Ipv4Addr::LOCALHOST, 8443).into())]
    pub listen: SocketAddr,
    pub base_url: Option<String>,
    pub upload_url: Option<String>,
    #[serde(deserialize_with = "addresses::networks")]
    pub trusted_proxies: Vec<IpNet>,
    pub proxy: Option<Secret>,
    #[default(8)]
    pub shutdown_secs: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TlsConfig {
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AdminConfig {
    pub token: Option<Secret>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

#[derive(Clone, Debug, Serialize, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct LogConfig {
    #[default(LogLevel::Info)]
    pub level: LogLevel,
    #[default(LogFormat::Text)]
    pub format: LogFormat,
}

#[derive(Clone, Debug, Serialize, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct UploadConfig {
    #[default(1 << 30)]
    pub max_bytes: u64,
    #[default(900)]
    pub url_ttl_secs: u64,
    #[default(30)]
    pub stall_secs: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct ScanConfig {
    #[default(UnreadablePolicy::Fail)]
    pub unreadable: UnreadablePolicy,
    pub virus_workers: usize,
    pub nsfw_workers: usize,
    #[default(1800)]
    pub timeout_secs: u64,
    #[default(30)]
    pub outage_grace_secs: u64,
    #[default(30 * DAY_SECS)]
    pub max_hold_secs: u64,
    pub retention_days: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct BillingConfig {
    #[default(true)]
    pub enabled: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct WebhookConfig {
    #[default(vec![10, 60, 300])]
    pub retry_delays_secs: Vec<u64>,
    #[default(15)]
    pub timeout_secs: u64,
    #[serde(deserialize_with = "addresses::networks")]
    pub allow_networks: Vec<IpNet>,
    pub extra_ca_file: Option<PathBuf>,
}

impl Config {
    /// The address that clients use, without a trailing slash, given the one being listened on.
    pub fn base_url(&self, bound: SocketAddr) -> String {
        match &self.server.base_url {
            Some(url) => url.trim_end_matches('/').to_owned(),
            None if bound.ip().is_unspecified() => format!("https://localhost:{}", bound.port()),
            None => format!("https://{bound}"),
        }
    }

    pub fn upload_url(&self, bound: SocketAddr) -> String {
        let own = self.server.upload_url.as_deref().map(|url| url.trim_end_matches('/').to_owned());
        own.unwrap_or_else(|| self.base_url(bound))
    }

    pub fn destination_guard(&self) -> DestinationGuard {
        DestinationGuard { allowed_networks: self.webhook.allow_networks.clone() }
    }

    pub fn transfer_guard(&self) -> DestinationGuard {
        DestinationGuard { allowed_networks: self.transfer.allow_networks.clone() }
    }

    pub fn proxy(&self) -> anyhow::Result<Option<HttpProxy>> {
        let usage = "server.proxy: must be http://HOST:PORT or http://USER:PASSWORD@HOST:PORT";
        self.server
            .proxy
            .as_ref()
            .map(|url| addresses::proxy(url.expose()).ok_or(anyhow!(usage)))
            .transpose()
    }

    pub fn feed_settings(&self) -> anyhow::Result<Vec<cordon_actors::FeedSettings>> {
        self.feeds.iter().map(|(name, feed)| feed.settings(name, &self.transfer_guard())).collect()
    }

    pub fn virus_workers(&self) -> usize {
        workers_or_automatic(self.scan.virus_workers, 8)
    }

    pub fn nsfw_workers(&self) -> usize {
        workers_or_automatic(self.scan.nsfw_workers, 4)
    }

    pub fn actor_settings(&self, max_webhooks_sending: usize) -> Settings {
        let schedule = |secs: &[u64]| RetrySchedule {
            delays: secs.iter().copied().map(Duration::from_secs).collect(),
        };
        Settings {
            max_upload_bytes: self.upload.max_bytes,
            upload_url_ttl: Duration::from_secs(self.upload.url_ttl_secs),
            rules: Rules {
                unreadable: self.scan.unreadable,
                thresholds: self.nsfw.thresholds(),
                keep_unforwarded: Duration::from_secs(
                    self.transfer.keep_failed_secs.min(self.scan.max_hold_secs),
                ),
            },
            max_hold_secs: self.scan.max_hold_secs,
            max_webhooks_sending,
            engine_timeout: Duration::from_secs(self.scan.timeout_secs),
            outage_grace: Duration::from_secs(self.scan.outage_grace_secs),
            webhook_retries: schedule(&self.webhook.retry_delays_secs),
            transfer_retries: schedule(&self.transfer.retry_delays_secs),
            max_transfers: max_webhooks_sending.div_ceil(4),
            enforces_quotas: self.billing.enabled,
            retention: Some(Duration::from_secs(self.scan.retention_days * DAY_SECS))
                .filter(|age| !age.is_zero()),
            lookback: Duration::from_secs(self.virus.lookback_days * DAY_SECS),
            limits: self.capacity.clone(),
        }
    }

    fn validate(&self) -> anyhow::Result<()> {
        ensure!(!self.data_dir.as_os_str().is_empty(), "data_dir: must not be empty");
        require_https("server.base_url", self.server.base_url.as_deref())?;
        require_https("server.upload_url", self.server.upload_url.as_deref())?;
        ensure!(
            self.tls.cert_file.is_some() == self.tls.key_file.is_some(),
            "tls.cert_file and tls.key_file: set both, or neither"
        );
        require_token("admin.token", self.admin.token.as_ref())?;
        let capacity = &self.capacity;
        let delays = self.webhook.retry_delays_secs.iter();
        let ranges = [
            ("server.shutdown_secs", self.server.shutdown_secs, 0, DAY_SECS),
            ("upload.max_bytes", self.upload.max_bytes, 1, 1 << 50),
            ("upload.url_ttl_secs", self.upload.url_ttl_secs, 1, 30 * DAY_SECS),
            ("upload.stall_secs", self.upload.stall_secs, 1, DAY_SECS),
            ("scan.virus_workers", self.scan.virus_workers as u64, 0, 200),
            ("scan.nsfw_workers", self.scan.nsfw_workers as u64, 0, 200),
            ("scan.timeout_secs", self.scan.timeout_secs, 1, DAY_SECS),
            ("scan.outage_grace_secs", self.scan.outage_grace_secs, 0, DAY_SECS),
            ("scan.max_hold_secs", self.scan.max_hold_secs, 0, 3650 * DAY_SECS),
            ("scan.retention_days", self.scan.retention_days, 0, 36_500),
            ("transfer.timeout_secs", self.transfer.timeout_secs, 1, DAY_SECS),
            ("transfer.keep_failed_secs", self.transfer.keep_failed_secs, 0, 3650 * DAY_SECS),
            ("webhook.timeout_secs", self.webhook.timeout_secs, 1, 600),
        ]
        .into_iter()
        .chain(delays.map(|delay| ("webhook.retry_delays_secs", *delay, 0, 30 * DAY_SECS)))
        .chain(
            self.transfer
                .retry_delays_secs
                .iter()
                .map(|delay| ("transfer.retry_delays_secs", *delay, 0, DAY_SECS)),
        )
        .chain(
            [
                ("capacity.unfinished_scans", capacity.unfinished_scans),
                ("capacity.unfinished_scans_per_account", capacity.unfinished_scans_per_account),
                ("capacity.spool_bytes", capacity.spool_bytes),
                ("capacity.spool_bytes_per_account", capacity.spool_bytes_per_account),
                ("capacity.connections", capacity.connections),
                ("capacity.uploads", capacity.uploads),
                ("capacity.uploads_per_account", capacity.uploads_per_account),
                ("capacity.waiting_requests", capacity.waiting_requests),
                ("capacity.waiting_requests_per_account", capacity.waiting_requests_per_account),
            ]
            .map(|(key, value)| (key, value, 1, 1 << 60)),
        );
        for (key, value, least, most) in ranges {
            ensure!(
                (least..=most).contains(&value),
                "{key}: must be from {least} to {most}, not {value}"
            );
        }
        self.proxy()?;
        self.feed_settings()?;
        self.clamd_listener.validate().map_err(|error| anyhow!("clamd_listener.{error}"))?;
        self.icap.validate().map_err(|error| anyhow!("icap.{error}"))?;
        for (name, gateway) in &self.gateways {
            require_name("gateways", name)?;
            gateway.validate().map_err(|error| anyhow!("gateways.{name}.{error}"))?;
        }
        for (name, bucket) in &self.buckets {
            require_name("buckets", name)?;
            bucket
                .validate(&self.destination_guard())
                .map_err(|error| anyhow!("buckets.{name}.{error}"))?;
            for (other, section) in self.buckets.iter().filter(|(other, _)| *other != name) {
                if let Some(key) = bucket.clash(section) {
                    bail!("buckets.{name}.{key}: buckets.{other} watches the same objects");
                }
            }
        }
        self.limits.validate().map_err(|problem| anyhow!("limits.{problem}"))?;
        self.virus.validate().and(self.nsfw.validate()).map_err(anyhow::Error::msg)
    }
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(2, usize::from)
}

/// Several for each core, so that long files can fill every core and still leave workers free.
fn workers_or_automatic(chosen: usize, per_core: usize) -> usize {
    if chosen == 0 { (cores().max(2) * per_core).min(128) } else { chosen }
}

fn require_name(kind: &str, name: &str) -> anyhow::Result<()> {
    ensure!(Policy::is_name(name), "{kind}.{name}: a name must be 1 to 64 of a-z, 0-9, _ and -");
    Ok(())
}

fn require_token(key: &str, token: Option<&Secret>) -> anyhow::Result<()> {
    let fits_header =
        |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(
        token.map(Secret::expose).is_none_or(fits_header),
        "{key}: must be printable ASCII, with no spaces"
    );
    Ok(())
}

fn require_https(key: &str, value: Option<&str>) -> anyhow::Result<()> {
    let Some(text) = value else { return Ok(()) };
    // The parser drops stray spaces, but the text is used as it stands.
    let is_plain =
        |url: Url| url.query().or(url.fragment()).is_none() && !text.contains(char::is_whitespace);
    ensure!(
        text.starts_with("https://") && Url::parse(text).is_ok_and(is_plain),
        "{key}: must be an https:// URL with no query or spaces, such as https://scan.example.com"
    );
    Ok(())
}
