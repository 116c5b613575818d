//! The settings of the ways in and out beside a plain upload.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail, ensure};
use cordon_domain::{Policy, Rules, ScanRequest, ScanTypes};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::addresses;

const LOOPBACK: [IpNet; 2] = [
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8)),
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::LOCALHOST, 128)),
];

#[derive(Clone, Debug, Serialize, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct TransferConfig {
    #[default(vec![1, 4, 10])]
    pub retry_delays_secs: Vec<u64>,
    #[default(600)]
    pub timeout_secs: u64,
    #[default(Rules::default().keep_unforwarded.as_secs())]
    pub keep_failed_secs: u64,
    #[serde(deserialize_with = "addresses::networks")]
    pub allow_networks: Vec<IpNet>,
    pub extra_ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct ClamdListenerConfig {
    pub listen: Option<String>,
    #[default("default")]
    pub account: String,
    pub policy: Option<String>,
    #[default(vec!["virus".into()])]
    pub scan_types: Vec<String>,
    #[serde(deserialize_with = "addresses::networks")]
    #[default(LOOPBACK.into())]
    pub allow_networks: Vec<IpNet>,
}

pub enum Endpoint {
    /// A host and a port.
    Tcp(String),
    Unix(String),
}

impl ClamdListenerConfig {
    pub fn endpoint(&self) -> anyhow::Result<Option<Endpoint>> {
        let has_port = |address: &str| {
            address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
        };
        Ok(match self.listen.as_deref().map(|text| text.split_once(':')) {
            None => None,
            Some(Some(("tcp", address))) if has_port(address) => {
                Some(Endpoint::Tcp(address.into()))
            }
            Some(Some(("unix", path))) if !path.is_empty() => Some(Endpoint::Unix(path.into())),
            Some(_) => bail!("clamd_listener.listen: must be tcp:HOST:PORT or unix:PATH"),
        })
    }

    pub fn request(&self) -> anyhow::Result<ScanRequest> {
        submission(self.policy.as_deref(), &self.scan_types)
            .map_err(|error| anyhow!("clamd_listener.{error}"))
    }

    pub(super) fn validate(&self) -> anyhow::Result<()> {
        self.endpoint().and(self.request()).map(drop)
    }
}

/// What a section's files are submitted with.
pub(super) fn submission(
    policy: Option<&str>,
    scan_types: &[String],
) -> anyhow::Result<ScanRequest> {
    ensure!(policy.is_none_or(Policy::is_name), "policy: must be 1 to 64 of a-z, 0-9, _ and -");
    let types = ScanTypes::from_names(scan_types.iter().map(String::as_str))
        .context("scan_types: must list virus, nsfw or both")?;
    Ok(ScanRequest { types, policy: policy.map(str::to_owned), ..ScanRequest::default() })
}
