//! Reaching a running server: this host's own, or the one that `CORDON_URL` names.

mod tls;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustls::CertificateError;
use serde_json::Value;
use ureq::http::{HeaderMap, Request, Response, StatusCode};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{ConnectProxyConnector, Connector, TcpConnector};
use ureq::{AsSendBody, Body, Proxy};
use url::{Host, Url};

use self::tls::{EarlyReply, TlsConnector, Trust};
use super::output::printable;
use crate::config::Config;
use crate::server::CertificateFiles;

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Longer than the longest poll.
const SILENCE_TIME: Duration = Duration::from_secs(120);
const HEALTH_TIME: Duration = Duration::from_secs(10);
/// Room for every one of `cordon scan`'s jobs to keep its connection.
pub const MAX_CONNECTIONS: u16 = 256;

pub struct Client {
    agent: ureq::Agent,
    /// Without a trailing slash.
    pub base_url: String,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("could not reach the server at {url}: {cause}")]
    Unreachable { url: String, cause: String },
    /// No second try could go better.
    #[error("{0}")]
    Unusable(String),
    #[error("{message} (HTTP {})", status.as_u16())]
    Refused { status: StatusCode, message: String, retry_after: Option<Duration> },
}

/// An empty variable counts as unset, and a line ending from a file of variables is dropped.
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}

pub fn remote_url() -> anyhow::Result<Option<Url>> {
    let Some(text) = variable("CORDON_URL") else { return Ok(None) };
    let is_plain =
        |url: &Url| url.query().or(url.fragment()).is_none() && url.authority().find('@').is_none();
    let url = Url::parse(&text).ok().filter(|url| url.scheme() == "https" && is_plain(url));
    url.map(Some)
        .context("CORDON_URL: must be an https:// address, such as https://scan.example.com")
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    }
}

/// Where a server with these settings can be reached from its own host, with no proxy between.
pub fn local_address(config: &Config) -> SocketAddr {
    let ip: IpAddr = match config.server.listen.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    };
    SocketAddr::new(ip, config.server.listen.port())
}

impl Client {
    /// Trusts `CORDON_CA_FILE` and the system's roots.
    pub fn remote(url: &Url) -> anyhow::Result<Self> {
        let read = |path: String| CertificateFiles::read_chain(Path::new(&path));
        let known = variable("CORDON_CA_FILE").map(read).transpose().context("CORDON_CA_FILE")?;
        let proxy = Proxy::try_from_env().filter(|_| !is_loopback(url));
        let trust = Trust::Certificates(known.unwrap_or_default());
        Self::new(url.as_str().trim_end_matches('/').to_owned(), trust, proxy, SILENCE_TIME)
    }

    /// Trusts the very certificate that the settings name, so its names and issuer do not matter.
    pub fn local(config: &Config) -> anyhow::Result<Self> {
        Self::local_waiting(config, SILENCE_TIME)
    }

    /// The same, for a request whose reply may take this long.
    pub fn local_waiting(config: &Config, silence: Duration) -> anyhow::Result<Self> {
        let known = CertificateFiles::read_chain(&CertificateFiles::of(config).cert)?;
        let base_url = format!("https://{}", local_address(config));
        Self::new(base_url, Trust::Certificates(known), None, silence)
    }

    /// For requests that carry no secret. It works while the certificate's files are faulty.
    pub fn local_unverified(config: &Config) -> anyhow::Result<Self> {
        Self::new(format!("https://{}", local_address(config)), Trust::Anyone, None, HEALTH_TIME)
    }

    fn new(
        base_url: String,
        trust: Trust,
        proxy: Option<Proxy>,
        silence: Duration,
    ) -> anyhow::Result<Self> {
        let config = ureq::Agent::config_builder()
            .proxy(proxy)
            .http_status_as_error(false)
            // A redirect would take the key to another host.
            .max_redirects(0)
            .max_idle_connections(MAX_CONNECTIONS.into())
            .max_idle_connections_per_host(MAX_CONNECTIONS.into())
            .user_agent(concat!("cordon/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(CONNECT_TIME))
            .timeout_connect(Some(CONNECT_TIME))
            .timeout_per_read(Some(silence))
            .timeout_per_write(Some(silence));
        let connector =
            ().chain(ConnectProxyConnector::default())
                .chain(TcpConnector::default())
                .chain(TlsConnector::new(trust)?);
        let agent = ureq::Agent::with_parts(config.build(), connector, DefaultResolver::default());
        Ok(Self { agent, base_url })
    }

    pub fn request(&self, method: &str, path: &str) -> ureq::http::request::Builder {
        Request::builder().method(method).uri(format!("{}{path}", self.base_url))
    }

    /// Fails, with the server's message, unless the status is 2xx.
    pub fn send(
        &self,
        request: ureq::http::Result<Request<impl AsSendBody>>,
    ) -> Result<Response<Body>, CallError> {
        let response = self.send_for_any_status(request)?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, mut body) = response.into_parts();
        Err(self.refusal(head.status, &head.headers, &body.read_to_string().unwrap_or_default()))
    }

    pub fn send_for_any_status(
        &self,
        request: ureq::http::Result<Request<impl AsSendBody>>,
    ) -> Result<Response<Body>, CallError> {
        let request = request.map_err(|error| CallError::Unusable(error.to_string()))?;
        self.agent.run(request).map_err(|error| self.explain(&error))
    }

    pub fn read_json(&self, response: Response<Body>) -> Result<Value, CallError> {
        let reader = std::io::BufReader::new(response.into_body().into_reader());
        serde_json::from_reader(reader).map_err(|error| match error.is_io() {
            true => self.unreachable(error.to_string()),
            false => self.not_cordon(),
        })
    }

    pub fn not_cordon(&self) -> CallError {
        CallError::Unusable(format!("{} does not answer as a Cordon server does", self.base_url))
    }

    fn unreachable(&self, cause: String) -> CallError {
        CallError::Unreachable { url: self.base_url.clone(), cause }
    }

    fn refusal(&self, status: StatusCode, headers: &HeaderMap, body: &str) -> CallError {
        let reply: Value = serde_json::from_str(body).unwrap_or_default();
        let message = match reply["error"].as_str() {
            Some(message) => printable(message),
            None if matches!(status.as_u16(), 502 | 504) => {
                return self.unreachable(format!("its proxy answered {status}"));
            }
            None => status.canonical_reason().unwrap_or("Refused").to_owned(),
        };
        let secs = headers.get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
        CallError::Refused { status, message, retry_after: secs.map(Duration::from_secs) }
    }

    fn early_refusal(&self, EarlyReply(reply): &EarlyReply) -> Option<CallError> {
        let (head, body) = reply.split_once("\r\n\r\n")?;
        let status: StatusCode = head.split(' ').nth(1)?.parse().ok()?;
        let header = |line: &str| {
            let (name, value) = line.split_once(':')?;
            Some((name.parse().ok()?, value.trim().parse().ok()?))
        };
        let headers: HeaderMap = head.lines().skip(1).take(100).filter_map(header).collect();
        Some(self.refusal(status, &headers, body))
    }

    fn explain(&self, error: &ureq::Error) -> CallError {
        let ureq::Error::Io(error) = error else { return self.unreachable(error.to_string()) };
        let cause = error.get_ref();
        if let Some(refusal) = cause.and_then(|cause| self.early_refusal(cause.downcast_ref()?)) {
            return refusal;
        }
        let Some(rustls::Error::InvalidCertificate(fault)) =
            cause.and_then(|cause| cause.downcast_ref())
        else {
            return self.unreachable(error.to_string());
        };
        let problem = match fault {
            CertificateError::UnknownIssuer => "its issuer is unknown".into(),
            other => printable(&other.to_string()),
        };
        CallError::Unusable(format!(
            "the certificate of {} is not trusted: {problem}. Set CORDON_CA_FILE to its issuer, or \
             to the certificate itself (a self-signed one is tls/cert.pem in the server's data_dir)",
            self.base_url
        ))
    }
}

/// Says which variable is wrong, where the HTTP library would only say that a header is.
pub fn require_header_text(name: &str, secret: &str) -> anyhow::Result<()> {
    let is_plain = secret.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_plain, "{name}: must be printable ASCII, with no spaces");
    Ok(())
}
