//! Accepting connections. The first bytes tell TLS from plain HTTP, so that a plain request gets
//! an answer that it can read, rather than a TLS alert.

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use actix_http::{Extensions, HttpService, Protocol};
use actix_server::Server;
use actix_service::{
    IntoServiceFactory, Service, ServiceFactoryExt, apply_fn_factory, fn_service, map_config,
};
use actix_web::dev::AppConfig;
use actix_web::web::Data;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::config::cores;
use crate::dashboard::{self, Dashboard};
use crate::http::connections::Connections;
use crate::http::{self, AppState, OverTls};

const TLS_HANDSHAKE_RECORD: u8 = 0x16;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const REQUEST_HEAD_TIME: Duration = Duration::from_secs(15);
/// Longer than the idle time of common clients and proxies, so that they close first.
const KEEP_ALIVE: Duration = Duration::from_secs(125);
const DISCONNECT_TIME: Duration = Duration::from_secs(5);
const BACKLOG: i32 = 4096;
/// Accepted beyond the cap, while those that they replace are being closed.
const SPARE_CONNECTIONS: usize = 32;

trait Connection: AsyncRead + AsyncWrite + Unpin {
    fn is_tls(&self) -> bool;
    fn socket(&self) -> RawFd;
}

impl Connection for TcpStream {
    fn is_tls(&self) -> bool {
        false
    }

    fn socket(&self) -> RawFd {
        self.as_raw_fd()
    }
}

impl Connection for TlsStream<TcpStream> {
    fn is_tls(&self) -> bool {
        true
    }

    fn socket(&self) -> RawFd {
        self.as_raw_fd()
    }
}

type Accepted = (Box<dyn Connection>, Protocol, Option<SocketAddr>);

pub fn bind(address: impl ToSocketAddrs) -> io::Result<TcpListener> {
    let socket = TcpListener::bind(address)?;
    // The standard library's backlog of 128 drops connections in a burst.
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

/// Setting the returned flag closes idle connections.
pub(super) fn start(
    socket: TcpListener,
    tls: Arc<rustls::ServerConfig>,
    state: Arc<AppState>,
    dashboard: Data<Dashboard>,
    max_connections: usize,
    shutdown_bound: Duration,
) -> io::Result<(Server, watch::Sender<bool>)> {
    let (closing, closed) = watch::channel(false);
    let connections = Connections::new(max_connections);
    let service = move || {
        let (acceptor, closed) = (TlsAcceptor::from(tls.clone()), closed.clone());
        let app = http::app(state.clone()).app_data(dashboard.clone()).configure(dashboard::routes);
        let app = app.into_factory().map_err(|error| error.error_response());
        let (table, connections) = (connections.clone(), connections.clone());
        #[expect(clippy::borrowed_box, reason = "actix passes the connection's own type")]
        let http = HttpService::build()
            .keep_alive(KEEP_ALIVE)
            .client_request_timeout(REQUEST_HEAD_TIME)
            .client_disconnect_timeout(DISCONNECT_TIME)
            .graceful_shutdown_signal(move || {
                let mut closed = closed.clone();
                async move { drop(closed.wait_for(|closed| *closed).await) }
            })
            .on_connect_ext(move |connection: &Box<dyn Connection>, data: &mut Extensions| {
                data.insert(OverTls(connection.is_tls()));
                table.get(connection.socket()).map(|open| data.insert(open));
            })
            .finish(map_config(app, |()| AppConfig::default()));
        let serving = fn_service(move |stream: TcpStream| {
            let accepting = tokio::time::timeout(HANDSHAKE_TIME, accept(stream, acceptor.clone()));
            async move { accepting.await.map_err(drop)?.map_err(drop) }
        })
        .and_then(http.map_err(drop));
        apply_fn_factory(serving, move |stream: TcpStream, serving| {
            let admitted = connections.admit(stream.as_raw_fd());
            let served = serving.call(stream);
            async move {
                let admitted = admitted.ok_or(())?;
                tokio::select! {
                    result = served => result,
                    () = admitted.until_evicted() => Err(()),
                }
            }
        })
    };
    let server = Server::build()
        .disable_signals()
        .workers(cores())
        .max_concurrent_connections((max_connections + SPARE_CONNECTIONS).div_ceil(cores()))
        .shutdown_timeout(shutdown_bound.as_secs())
        .listen("cordon", socket, service)?
        .run();
    Ok((server, closing))
}

async fn accept(stream: TcpStream, acceptor: TlsAcceptor) -> io::Result<Accepted> {
    stream.set_nodelay(true)?;
    let peer = stream.peer_addr().ok();
    let mut opening = [0_u8; 4];
    stream.peek(&mut opening).await?;
    let protocol = |is_http2: bool| if is_http2 { Protocol::Http2 } else { Protocol::Http1 };
    if opening[0] != TLS_HANDSHAKE_RECORD {
        return Ok((Box::new(stream), protocol(&opening == b"PRI "), peer));
    }
    let stream = acceptor.accept(stream).await?;
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    Ok((Box::new(stream), protocol(is_http2), peer))
}
