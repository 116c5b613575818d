//! Reading addresses, with errors that show the form that is wanted.

use std::net::{IpAddr, SocketAddr};

use cordon_domain::Secret;
use cordon_engines::HttpProxy;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use url::Url;

pub(super) fn socket<'de, D: Deserializer<'de>>(value: D) -> Result<SocketAddr, D::Error> {
    let text = String::deserialize(value)?;
    text.parse().map_err(|_| {
        Error::custom(format!("{text:?} is not an IP address and a port, such as 0.0.0.0:8443"))
    })
}

/// A single address stands for a range of one.
pub(super) fn networks<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<IpNet>, D::Error> {
    let parse = |text: String| {
        text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
            Error::custom(format!("{text:?} is not an IP address or a range, such as 10.0.0.0/8"))
        })
    };
    Vec::<String>::deserialize(value)?.into_iter().map(parse).collect()
}

pub(super) fn proxy(text: &str) -> Option<HttpProxy> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "http" && url.path() == "/")?;
    // It goes into freshclam's settings, which have no escapes.
    let decode = |part: &str| {
        Some(percent_decode_str(part).decode_utf8().ok()?.into_owned())
            .filter(|text| !text.contains(char::is_control))
    };
    let (user, password) = (decode(url.username())?, decode(url.password().unwrap_or_default())?);
    let login = (!user.is_empty()).then(|| (user, Secret::new(password)));
    let proxy =
        HttpProxy { host: url.host_str()?.to_owned(), port: url.port_or_known_default()?, login };
    proxy.for_agent().is_ok().then_some(proxy)
}
