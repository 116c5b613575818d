//! A reverse proxy for one application, which gets a request only when all its files are publishable.
//!
//! It is built on hyper, whose client passes on what actix's would change: interim replies, the case
//! of headers, and upgraded connections.

mod headers;

use std::cell::Cell;
use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_web::error::PayloadError;
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Either, Empty, StreamBody};
use hyper::body::{Body, Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use super::bodies::{self, Message, Refusal, SCAN_IDS};
use super::sockets::{self, Port};
use super::{Stop, Submitter};
use crate::config::{Config, GatewayConfig};
use crate::http::body::SharedBody;
use crate::server::trusted_roots;

pub(super) const MAX_CLIENTS: usize = 4096;
const MAX_HEAD_BYTES: usize = 128 << 10;
const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Shorter than any common server's, so that no request meets a connection that is being closed.
const IDLE_TIME: Duration = Duration::from_millis(1500);

type Outgoing = UnsyncBoxBody<Bytes, io::Error>;
/// The client's and the application's connections, once both have agreed on a WebSocket.
type Tunnel = Cell<Option<(OnUpgrade, OnUpgrade)>>;

struct Gateway {
    submitter: Submitter,
    origin: String,
    application: Client<HttpsConnector<HttpConnector>, Outgoing>,
    stop: Stop,
}

pub(super) fn start(
    submitter: Submitter,
    settings: &GatewayConfig,
    config: &Config,
    stop: Stop,
) -> anyhow::Result<()> {
    let (origin, application) = (settings.origin()?, client(config)?);
    let port = Port::bind(settings.address()?, &settings.allow_networks)?;
    tracing::info!(address = settings.listen, upstream = origin, "a gateway is open");
    let gateway = Gateway { submitter, origin, application, stop: stop.clone() };
    stop.run_until(async move || {
        let (gateway, room) = (Rc::new(gateway), Arc::new(Semaphore::new(MAX_CLIENTS)));
        let converse = |(stream, client)| gateway.clone().converse(stream, client);
        sockets::serve(room, async || port.accept().await, converse).await;
    });
    Ok(())
}

fn client(config: &Config) -> anyhow::Result<Client<HttpsConnector<HttpConnector>, Outgoing>> {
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
        .build(connector.wrap_connector(tcp)))
}

impl Gateway {
    async fn converse(self: Rc<Self>, stream: TcpStream, client: IpAddr) {
        let tunnel = Tunnel::default();
        let service = service_fn(async |request| {
            Ok::<_, Infallible>(self.respond(request, client, &tunnel).await)
        });
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(self.submitter.stall_limit)
                .max_buf_size(MAX_HEAD_BYTES)
                .preserve_header_case(true)
                .serve_connection(TokioIo::new(stream), service)
                .with_upgrades()
        );
        tokio::select! {
            _ = &mut connection => {}
            () = self.stop.signalled() => {
                connection.as_mut().graceful_shutdown();
                return drop(connection.await);
            }
        }
        if let Some((client, application)) = tunnel.take()
            && let Ok((client, application)) = tokio::try_join!(client, application)
        {
            let (mut client, mut application) = (TokioIo::new(client), TokioIo::new(application));
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut client, &mut application) => {}
                () = self.stop.signalled() => {}
            }
        }
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
        client: IpAddr,
        tunnel: &Tunnel,
    ) -> Response<Either<Incoming, String>> {
        let asked: HeaderMap = headers::accepted(request.headers());
        match self.relay(request, client, tunnel).await {
            Ok(response) => response.map(Either::Left),
            Err(refusal) => {
                refusal.log(&self.submitter.section);
                refusal.response(&asked).map(Either::Right)
            }
        }
    }

    async fn relay(
        &self,
        mut request: Request<Incoming>,
        client: IpAddr,
        tunnel: &Tunnel,
    ) -> Result<Response<Incoming>, Refusal> {
        // Any other tunnel could carry requests past the checks.
        let is_websocket = request.method() == Method::GET
            && request.body().is_end_stream()
            && headers::names_websocket(request.headers());
        let upgraded_client = is_websocket.then(|| upgrade::on(&mut request));
        let (mut head, body) = request.into_parts();
        let target = head.uri.path_and_query().map_or("", |target| target.as_str()).to_owned();
        if head.method == Method::CONNECT || !target.starts_with('/') {
            return Err(Refusal::malformed("A request must name a path."));
        }
        head.uri = format!("{}{target}", self.origin)
            .parse()
            .map_err(|_| Refusal::malformed("The request's address is not valid."))?;
        head.version = Version::HTTP_11;
        headers::remove_hop_by_hop(&mut head.headers, is_websocket);
        headers::add_forwarding(&mut head.headers, client);
        let message = Message::Request { method: head.method.as_str(), target: &target };
        let body = self.check(message, &mut head.headers, body).await?;

        let sent = self.application.request(Request::from_parts(head, body)).await;
        let mut response =
            sent.map_err(|error| unreachable_application(anyhow::Error::from(error)))?;
        let has_switched = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if has_switched {
            let upgraded = upgraded_client.filter(|_| headers::names_websocket(response.headers()));
            let unasked =
                || unreachable_application(anyhow::anyhow!("it changed protocols unasked"));
            tunnel.set(Some((upgraded.ok_or_else(unasked)?, upgrade::on(&mut response))));
        }
        *response.version_mut() = Version::HTTP_11;
        headers::remove_hop_by_hop(response.headers_mut(), has_switched);
        Ok(response)
    }

    async fn check(
        &self,
        message: Message<'_>,
        headers: &mut HeaderMap,
        body: Incoming,
    ) -> Result<Outgoing, Refusal> {
        if body.is_end_stream() {
            return Ok(Empty::new().map_err(io::Error::other).boxed_unsync());
        }
        let chunks = body.into_data_stream().map_err(|_| PayloadError::Incomplete(None));
        let body = SharedBody::new(bodies::payload(chunks), self.submitter.stall_limit);
        let checked =
            bodies::check(&self.submitter, message, headers, bodies::payload(body.clone())).await;
        body.drain().await;
        let checked = checked?;
        if !checked.scan_ids.is_empty() {
            headers.extend(
                HeaderValue::try_from(checked.scan_ids.join(", ")).map(|ids| (SCAN_IDS, ids)),
            );
        }
        Ok(StreamBody::new(checked.into_chunks().map_ok(Frame::data)).boxed_unsync())
    }
}

fn unreachable_application(cause: anyhow::Error) -> Refusal {
    Refusal::new(StatusCode::BAD_GATEWAY, "try_again", "The application did not answer.")
        .caused_by(format!("{cause:#}"))
}
