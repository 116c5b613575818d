//! The blocking HTTPS client.

use std::sync::Arc;
use std::time::Duration;

use cordon_domain::Secret;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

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

/// A client that trusts the system's roots. It hands back 4xx and 5xx responses like any other.
pub fn https_agent() -> ureq::Agent {
    let system = rustls_native_certs::load_native_certs().certs;
    let roots = Vec::from_iter(system.iter().map(|der| Certificate::from_der(der).to_owned()));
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
    config.build().into()
}
