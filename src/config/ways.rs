//! The settings of the ways in and out beside a plain upload.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use cordon_domain::{Policy, Rules, ScanRequest, ScanTypes};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;
use url::Url;

use super::addresses;

const NOT_AN_ADDRESS: &str = "listen: must be HOST:PORT, such as 127.0.0.1:8080";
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

/// A listener's section: the settings that all have, and then its own. serde's `flatten` would lose
/// a setting's name from its errors.
macro_rules! listener_section {
    ($name:ident { $($own:tt)* }) => {
        #[derive(Clone, Debug, Serialize, Deserialize, SmartDefault)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            pub listen: Option<String>,
            #[default("default")]
            pub account: String,
            pub policy: Option<String>,
            #[default(vec!["virus".into()])]
            pub scan_types: Vec<String>,
            #[serde(deserialize_with = "addresses::networks")]
            #[default(LOOPBACK.into())]
            pub allow_networks: Vec<IpNet>,
            $($own)*
        }

        impl $name {
            /// The account, and what its files are submitted with.
            pub fn submission(&self) -> anyhow::Result<(&str, ScanRequest)> {
                Ok((&self.account, submission(self.policy.as_deref(), &self.scan_types)?))
            }
        }
    };
}

listener_section!(ClamdListenerConfig { pub roots: Vec<PathBuf>, });
listener_section!(GatewayConfig { pub upstream: Option<String>, });
listener_section!(IcapConfig {});

pub enum Endpoint {
    /// A host and a port.
    Tcp(String),
    Unix(String),
}

impl ClamdListenerConfig {
    pub fn endpoint(&self) -> anyhow::Result<Option<Endpoint>> {
        Ok(match self.listen.as_deref().map(|text| text.split_once(':')) {
            None => None,
            Some(Some(("tcp", address))) if has_port(address) => {
                Some(Endpoint::Tcp(address.into()))
            }
            Some(Some(("unix", path))) if !path.is_empty() => Some(Endpoint::Unix(path.into())),
            Some(_) => bail!("listen: must be tcp:HOST:PORT or unix:PATH"),
        })
    }

    pub(super) fn validate(&self) -> anyhow::Result<()> {
        ensure!(self.roots.iter().all(|root| root.is_absolute()), "roots: must be absolute paths");
        self.endpoint().and(self.submission()).map(drop)
    }
}

impl GatewayConfig {
    pub fn address(&self) -> anyhow::Result<&str> {
        self.listen.as_deref().filter(|address| has_port(address)).context(NOT_AN_ADDRESS)
    }

    /// The application's scheme, host and port.
    pub fn origin(&self) -> anyhow::Result<String> {
        let url = self.upstream.as_deref().and_then(|text| Url::parse(text).ok());
        let origin = url.filter(|url| matches!(url.scheme(), "http" | "https")).and_then(|url| {
            let origin = url.origin().ascii_serialization();
            (url.as_str().strip_suffix('/') == Some(&origin)).then_some(origin)
        });
        origin.context(
            "upstream: must be an http:// or https:// URL with no path or login, such as http://127.0.0.1:3000",
        )
    }

    pub(super) fn validate(&self) -> anyhow::Result<()> {
        self.address().and(self.origin()).and(self.submission()).map(drop)
    }
}

impl IcapConfig {
    pub(super) fn validate(&self) -> anyhow::Result<()> {
        ensure!(self.listen.as_deref().is_none_or(has_port), NOT_AN_ADDRESS);
        self.submission().map(drop)
    }
}

fn has_port(address: &str) -> bool {
    address.rsplit_once(':').is_some_and(|(host, port)| {
        let is_host = host.starts_with('[') || !host.contains([':', '/']);
        is_host && port.parse::<u16>().is_ok()
    })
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
