//! The one way out: resolves a host, checks its addresses against the guard, and opens TLS.
//!
//! The checked address is the one connected to, or given to the proxy, so no second lookup can give another answer.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use cordon_domain::DestinationGuard;
use cordon_engines::{HttpProxy, crypto_provider};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::tunnel;
use super::verifier::Verifier;
use crate::SendError;

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// How long an address has to itself, before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 16;

pub(super) type Socket = Either<TlsStream<TcpStream>, TcpStream>;

/// Opens connections to where its guard permits.
#[derive(Clone)]
pub struct GuardedConnector {
    pub(super) guard: Arc<DestinationGuard>,
    /// `None` only for an address that the operator wrote with `http://`.
    pub(super) tls: Option<TlsConnector>,
    pub(super) proxy: Option<HttpProxy>,
}

impl GuardedConnector {
    pub fn new(
        guard: DestinationGuard,
        roots: RootCertStore,
        proxy: Option<HttpProxy>,
    ) -> Result<Self, rustls::Error> {
        // It offers no ALPN, so it speaks HTTP/1.1.
        let mut tls = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth();
        if let Some(verifier) = Verifier::new(roots) {
            tls.dangerous().set_certificate_verifier(Arc::new(verifier));
        }
        Ok(Self { guard: Arc::new(guard), tls: Some(Arc::new(tls).into()), proxy })
    }

    /// `host` is as in a URL.
    pub(super) async fn connect(&self, host: &str, port: u16) -> Result<Socket, SendError> {
        let literal = host
            .trim_matches(['[', ']'])
            .parse()
            .ok()
            .map(|address: IpAddr| address.to_canonical());
        let (name, found): (ServerName<'static>, Vec<SocketAddr>) = match literal {
            Some(address) => (address.into(), vec![(address, port).into()]),
            None => (
                host.to_owned().try_into().map_err(|_| SendError::Unresolved)?,
                tokio::net::lookup_host((host, port))
                    .await
                    .map_err(|_| SendError::Unresolved)?
                    .collect(),
            ),
        };
        let permitted = found.into_iter().filter(|address| self.guard.permits(address.ip()));
        let mut untried =
            alternating_families(permitted.collect()).into_iter().take(MAX_ADDRESSES).peekable();
        let (mut racing, mut failure) = (FuturesUnordered::new(), SendError::NoPermittedAddress);
        loop {
            racing.extend(untried.next().map(|address| self.open(name.clone(), address)));
            let time_limit = if untried.peek().is_some() { HEAD_START } else { Duration::MAX };
            match timeout(time_limit, racing.next()).await {
                Ok(Some(Ok(stream))) => return Ok(stream),
                Ok(Some(Err(error))) => failure = SendError::Connect(error),
                Ok(None) => return Err(failure),
                Err(_) => {}
            }
        }
    }

    async fn open(&self, name: ServerName<'static>, address: SocketAddr) -> io::Result<Socket> {
        let stream = match &self.proxy {
            Some(proxy) => {
                timeout(CONNECT_TIME, tunnel::open(proxy, &address.to_string())).await??
            }
            None => timeout(CONNECT_TIME, TcpStream::connect(address)).await??,
        };
        stream.set_nodelay(true)?;
        match &self.tls {
            Some(tls) => tls.connect(name, stream).await.map(Either::Left),
            None => Ok(Either::Right(stream)),
        }
    }
}

/// Keeps the resolver's order within each family, and its first choice first.
fn alternating_families(addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let mut seen: [usize; 2] = [0; 2];
    let mut rank = |address: SocketAddr| {
        let count = &mut seen[usize::from(address.is_ipv6())];
        *count += 1;
        (*count, address)
    };
    let mut ranked: Vec<(usize, SocketAddr)> = addresses.into_iter().map(&mut rank).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, address)| address).collect()
}
