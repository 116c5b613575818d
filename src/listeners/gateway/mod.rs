//! A reverse proxy for one application, which gets a request only when all its files are publishable.
//!
//! It is built on hyper, since actix's client takes an interim reply for the final one, and cannot
//! hand over an upgraded connection.

mod headers;
mod upstream;

use std::cell::Cell;
use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use actix_web::error::PayloadError;
use futures_util::TryStreamExt;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body_util::{BodyExt, Either, Empty, StreamBody};
use hyper::body::{Body, Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use self::upstream::{Outgoing, Upstream};
use super::bodies::{self, Message, Refusal, SCAN_IDS};
use super::sockets::{self, Port};
use super::{Stop, Submitter};
use crate::config::{Config, GatewayConfig};
use crate::http::body::SharedBody;

pub(super) const MAX_CLIENTS: usize = 4096;
const MAX_HEAD_BYTES: usize = 128 << 10;
/// A request that has passed more proxies than this is going round in a loop.
const MAX_PROXIES: usize = 32;

/// The client's and the application's connections, once both have agreed on a WebSocket.
type Tunnel = Cell<Option<(OnUpgrade, OnUpgrade)>>;

struct Gateway {
    submitter: Submitter,
    origin: String,
    application: Upstream,
    stop: Stop,
}

pub(super) fn start(
    submitter: Submitter,
    settings: &GatewayConfig,
    config: &Config,
    stop: Stop,
) -> anyhow::Result<()> {
    let (origin, application) = (settings.origin()?, upstream::client(config)?);
    let port = Port::bind(settings.address()?, &settings.allow_networks)?;
    tracing::info!(address = settings.listen, upstream = origin, "a gateway is open");
    let gateway = Gateway { submitter, origin, application, stop: stop.clone() };
    stop.spawn_listener(async move || {
        let (gateway, room) = (Rc::new(gateway), Arc::new(Semaphore::new(MAX_CLIENTS)));
        let converse = |(stream, client)| gateway.clone().converse(stream, client);
        sockets::serve(room, async || port.accept().await, converse).await;
    });
    Ok(())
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
            ended = &mut connection => if let Some(error) = ended.err().filter(hyper::Error::is_parse) {
                tracing::info!(listener = self.submitter.section, %error, "refused a request that is not valid HTTP");
            },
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
        if headers::add_forwarding(&mut head.headers, client) > MAX_PROXIES {
            return Err(unreachable_application(anyhow::anyhow!(
                "upstream leads back to the gateway"
            )));
        }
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
