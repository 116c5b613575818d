//! The blocking HTTPS client.

use std::sync::Arc;
use std::time::Duration;

use cordon_domain::Secret;
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig, parse_pem};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum CaError {
    #[error("the CA file is not valid PEM: {0}")]
    Malformed(ureq::Error),
    #[error("the CA file holds no certificate")]
    Empty,
}

/// An HTTP proxy that takes CONNECT.
#[derive(Clone, Debug)]
pub struct HttpProxy {
    /// As in a URL.
    pub host: String,
    pub port: u16,
    /// A user's name and password.
    pub login: Option<(String, Secret)>,
}

impl HttpProxy {
    pub fn for_agent(&self) -> Result<ureq::Proxy, ureq::Error> {
        let proxy =
            ureq::Proxy::builder(ureq::ProxyProtocol::Http).host(&self.host).port(self.port);
        match &self.login {
            Some((user, password)) => proxy.username(user).password(password.expose()).build(),
            None => proxy.build(),
        }
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with plain gcc")]
pub fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// A client that trusts the system's roots and the given certificates. It hands back 4xx and
/// 5xx responses like any other, so that their bodies can be read.
pub fn https_agent(extra_ca_pem: Option<&[u8]>) -> Result<ureq::Agent, CaError> {
    let mut roots = extra_ca_pem.map(certificates).transpose()?.unwrap_or_default();
    let system = rustls_native_certs::load_native_certs().certs;
    roots.extend(system.iter().map(|der| Certificate::from_der(der).to_owned()));
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(crypto_provider())
        .root_certs(RootCerts::new_with_certs(&roots))
        .build();
    let config = ureq::Agent::config_builder()
        .tls_config(tls)
        .http_status_as_error(false)
        .user_agent(concat!("cordon/", env!("CARGO_PKG_VERSION")))
        .timeout_resolve(Some(CONNECT_TIMEOUT))
        .timeout_connect(Some(CONNECT_TIMEOUT));
    Ok(config.build().into())
}

fn certificates(pem: &[u8]) -> Result<Vec<Certificate<'static>>, CaError> {
    let mut found = Vec::new();
    for item in parse_pem(pem) {
        if let PemItem::Certificate(certificate) = item.map_err(CaError::Malformed)? {
            found.push(certificate);
        }
    }
    if found.is_empty() { Err(CaError::Empty) } else { Ok(found) }
}
