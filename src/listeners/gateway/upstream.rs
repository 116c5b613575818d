//! The connections to a gateway's application.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use http::Uri;
use http_body_util::combinators::UnsyncBoxBody;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tower_service::Service;

use crate::config::Config;
use crate::server::trusted_roots;

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Shorter than any common server's, so that no request meets a connection that is being closed.
const IDLE_TIME: Duration = Duration::from_millis(1500);

pub(super) type Outgoing = UnsyncBoxBody<Bytes, io::Error>;
pub(super) type Upstream = Client<HttpsConnector<Connector>, Outgoing>;

#[derive(Clone)]
pub(super) struct Connector(HttpConnector);

/// An application may refuse a request and close before it has read the body. hyper would report
/// the failed write in place of that reply, so this leaves it to the next read to tell.
pub(super) struct Socket(TcpStream);

pub(super) fn client(config: &Config) -> anyhow::Result<Upstream> {
    let roots = trusted_roots("transfer.extra_ca_file", config.transfer.extra_ca_file.as_deref())?;
    let tls = rustls::ClientConfig::builder_with_provider(cordon_actors::crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIME));
    let connector =
        HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
    Ok(Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIME)
        .http1_preserve_header_case(true)
        .http1_title_case_headers(true)
        .build(connector.wrap_connector(Connector(tcp))))
}

impl Service<Uri> for Connector {
    type Response = TokioIo<Socket>;
    type Error = <HttpConnector as Service<Uri>>::Error;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, task: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.0.poll_ready(task)
    }

    fn call(&mut self, origin: Uri) -> Self::Future {
        self.0.call(origin).map_ok(|stream| TokioIo::new(Socket(stream.into_inner()))).boxed()
    }
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(task, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(task, bytes).map(|written| written.or(Ok(bytes.len())))
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(task)
    }
}
