//! Reading addresses, with errors that show the form that is wanted.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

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
