//! Where a webhook may be sent, and a file fetched or forwarded.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use url::{Host, Url};

pub const MAX_WEBHOOK_URL_BYTES: usize = 2048;
/// A presigned URL may hold a session token.
const MAX_TRANSFER_URL_BYTES: usize = 8192;

const fn v4(octets: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::from_octets(octets), prefix)
}

const fn v6(first: u16, second: u16, prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), prefix)
}

const NON_PUBLIC_V4: [Ipv4Net; 14] = [
    v4([0, 0, 0, 0], 8),       // this network
    v4([10, 0, 0, 0], 8),      // private
    v4([100, 64, 0, 0], 10),   // carrier NAT
    v4([127, 0, 0, 0], 8),     // loopback
    v4([169, 254, 0, 0], 16),  // link-local, which holds cloud metadata services
    v4([172, 16, 0, 0], 12),   // private
    v4([192, 0, 0, 0], 24),    // protocol assignments
    v4([192, 0, 2, 0], 24),    // documentation
    v4([192, 88, 99, 0], 24),  // 6to4 relays
    v4([192, 168, 0, 0], 16),  // private
    v4([198, 18, 0, 0], 15),   // benchmarking
    v4([198, 51, 100, 0], 24), // documentation
    v4([203, 0, 113, 0], 24),  // documentation
    v4([224, 0, 0, 0], 3),     // multicast, reserved and broadcast
];

const GLOBAL_UNICAST_V6: Ipv6Net = v6(0x2000, 0, 3);
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);

const NON_PUBLIC_V6: [Ipv6Net; 4] = [
    v6(0x2001, 0, 23),     // protocol assignments, Teredo among them
    v6(0x2001, 0xdb8, 32), // documentation
    v6(0x2002, 0, 16),     // 6to4, which tunnels to any IPv4 address
    v6(0x3fff, 0, 20),     // documentation
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DestinationError {
    #[error("webhook_url must be an HTTPS URL")]
    NotHttps,
    #[error("webhook_url must be at most {MAX_WEBHOOK_URL_BYTES} bytes")]
    TooLong,
    #[error(
        "webhook_url must be a public address, or in the server's webhook.allow_networks setting"
    )]
    NotPublic,
}

/// Keeps requests away from the networks around the server.
#[derive(Clone, Debug, Default)]
pub struct DestinationGuard {
    pub allowed_networks: Vec<IpNet>,
}

impl DestinationGuard {
    /// Checks what can be known at submission. A name is checked at each delivery instead, with
    /// [`Self::permits`], since its addresses can change.
    pub fn check_url(&self, text: &str) -> Result<Url, DestinationError> {
        self.check_up_to(text, MAX_WEBHOOK_URL_BYTES)
    }

    /// The same for a transfer. The error begins with `name`, and does not hold the URL.
    pub fn check_transfer(&self, name: &str, text: &str) -> Result<Url, String> {
        self.check_up_to(text, MAX_TRANSFER_URL_BYTES).map_err(|error| match error {
            DestinationError::NotHttps => format!("{name} must be an HTTPS URL"),
            DestinationError::TooLong => format!("{name} must be at most {MAX_TRANSFER_URL_BYTES} bytes"),
            DestinationError::NotPublic => format!(
                "{name} must be a public address, or in the server's transfer.allow_networks setting"
            ),
        })
    }

    fn check_up_to(&self, text: &str, max_bytes: usize) -> Result<Url, DestinationError> {
        if text.len() > max_bytes {
            return Err(DestinationError::TooLong);
        }
        // The parser turns decimal, octal, hex and short spellings of an address into a literal.
        let url = Url::parse(text).map_err(|_| DestinationError::NotHttps)?;
        // It also mends `https:host`, which is more likely a mistake than a destination.
        let has_slashes = text.trim_start().get(6..8) == Some("//");
        if url.scheme() != "https" || !has_slashes {
            return Err(DestinationError::NotHttps);
        }
        // Percent-encoding makes it longer, and it is this form that each delivery checks.
        if url.as_str().len() > max_bytes {
            return Err(DestinationError::TooLong);
        }
        match literal_address(&url) {
            Some(address) if !self.permits(address) => Err(DestinationError::NotPublic),
            _ => Ok(url),
        }
    }

    pub fn permits(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        is_public(address) || self.allowed_networks.iter().any(|network| network.contains(&address))
    }
}

pub fn literal_address(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        Host::Domain(_) => None,
    }
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !NON_PUBLIC_V4.iter().any(|network| network.contains(&address)),
        IpAddr::V6(address) if NAT64.contains(&address) => {
            let [.., a, b, c, d] = address.octets();
            is_public(Ipv4Addr::new(a, b, c, d).into())
        }
        IpAddr::V6(address) => {
            GLOBAL_UNICAST_V6.contains(&address)
                && !NON_PUBLIC_V6.iter().any(|network| network.contains(&address))
        }
    }
}
