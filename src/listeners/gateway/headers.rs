//! The headers that a proxy must drop or add.

use std::net::IpAddr;

use http::header::{ACCEPT, CONNECTION, HOST, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::listeners::bodies::{SCAN_IDS, as_in_cgi};

/// These speak of one connection. `Expect` has been met by the time that the request goes on.
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];
const FORWARDED_FOR: &str = "x-forwarded-for";

/// All that a refusal needs of its request's headers.
pub(super) fn accepted(headers: &HeaderMap) -> HeaderMap {
    headers.get_all(ACCEPT).iter().map(|value| (ACCEPT, value.clone())).collect()
}

pub(super) fn names_websocket(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

pub(super) fn remove_hop_by_hop(headers: &mut HeaderMap, is_websocket: bool) {
    let lists = headers.get_all(CONNECTION).iter().filter_map(|list| list.to_str().ok());
    let named = lists.flat_map(|list| list.split(',')).map(|name| name.trim().to_ascii_lowercase());
    // A client must not take away what the proxy in front has said of it.
    let named = Vec::from_iter(named.filter(|name| !name.starts_with("x-forwarded-")));
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if is_websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// What the proxy in front has said of the scheme and the host stays. No client may name scans.
/// Gives the number of addresses that the request has come through.
pub(super) fn add_forwarding(headers: &mut HeaderMap, client: IpAddr) -> usize {
    let forged = headers.keys().filter(|name| as_in_cgi(name) == SCAN_IDS.as_str());
    for name in forged.cloned().collect::<Vec<HeaderName>>() {
        headers.remove(name);
    }
    let (client, earlier) = (client.to_string(), headers.get_all(FORWARDED_FOR));
    let chain = earlier.iter().filter_map(|value| value.to_str().ok()).chain([client.as_str()]);
    let chain = Vec::from_iter(chain).join(", ");
    if let Ok(chain) = HeaderValue::try_from(&chain) {
        headers.insert(FORWARDED_FOR, chain);
    }
    headers.entry("x-forwarded-proto").or_insert(HeaderValue::from_static("http"));
    if let Some(host) = headers.get(HOST).cloned() {
        headers.entry("x-forwarded-host").or_insert(host);
    }
    chain.split(',').count()
}
