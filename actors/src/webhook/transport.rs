//! Sending one webhook over HTTPS, on a thread of its own so that handshakes and name lookups
//! never hold up the actors.

mod verifier;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use actix::Arbiter;
use awc::error::{ConnectError, SendRequestError};
use cordon_domain::{DestinationGuard, literal_address};
use cordon_engines::crypto_provider;
use futures_util::future::LocalBoxFuture;
use percent_encoding::percent_decode_str;
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::{mpsc, oneshot};
use url::{Host, Position, Url};

use self::verifier::{STAND_IN_HOST, Verifier};
use super::queue::MAX_SENDING;
use crate::{Transport, WebhookRequest};

/// A reply's body means nothing to us. A small one is read so that the connection can be reused.
const MAX_REPLY_BYTES: usize = 64 << 10;
const REPLY_BODY_TIME: Duration = Duration::from_millis(500);
const CONNECT_TIME: Duration = Duration::from_secs(5);
/// Below the five seconds after which many servers close an idle connection.
const IDLE_CONNECTION_TIME: Duration = Duration::from_secs(3);
/// awc closes idle connections only when their host is used again, or with the whole client.
const CLIENT_LIFETIME: Duration = Duration::from_secs(30);

type Reply = Result<u16, String>;
type Job = (WebhookRequest, oneshot::Sender<Reply>);

pub struct HttpsTransport {
    jobs: mpsc::UnboundedSender<Job>,
}

/// What every delivery needs.
struct Sender {
    guard: DestinationGuard,
    tls: ClientConfig,
    /// `None` if no certificate is trusted.
    verifier: Option<Verifier>,
    timeout: Duration,
}

impl Sender {
    /// With `address`, a client for that IPv6 literal alone.
    fn client(&self, address: Option<IpAddr>) -> awc::Client {
        let tls: Arc<ClientConfig> = match &self.verifier {
            Some(verifier) => verifier.apply_to(&self.tls, address),
            None => Arc::new(self.tls.clone()),
        };
        new_client(tls, self.timeout)
    }
}

impl HttpsTransport {
    /// Must be called inside an actix system.
    pub fn start(
        guard: DestinationGuard,
        roots: RootCertStore,
        timeout: Duration,
    ) -> Result<Self, rustls::Error> {
        let tls = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth();
        let sender = Arc::new(Sender { guard, tls, verifier: Verifier::new(roots), timeout });
        let (jobs, incoming) = mpsc::unbounded_channel();
        Arbiter::new().spawn_fn(move || {
            actix::spawn(serve(incoming, sender));
        });
        Ok(Self { jobs })
    }
}

impl Transport for HttpsTransport {
    fn post(&self, request: WebhookRequest) -> LocalBoxFuture<'static, Reply> {
        let (reply, answer) = oneshot::channel();
        let _ = self.jobs.send((request, reply));
        Box::pin(async { answer.await.unwrap_or_else(|_| Err("the sender crashed".to_owned())) })
    }
}

async fn serve(mut jobs: mpsc::UnboundedReceiver<Job>, sender: Arc<Sender>) {
    loop {
        let client: awc::Client = sender.client(None);
        let renew_at = tokio::time::Instant::now() + CLIENT_LIFETIME;
        while let Ok(job) = tokio::time::timeout_at(renew_at, jobs.recv()).await {
            let Some((request, mut reply)) = job else { return };
            let (client, sender) = (client.clone(), Arc::clone(&sender));
            actix::spawn(async move {
                tokio::select! {
                    result = post(client, &sender, request) => drop(reply.send(result)),
                    () = reply.closed() => {}
                }
            });
        }
    }
}

fn new_client(tls: Arc<ClientConfig>, timeout: Duration) -> awc::Client {
    // `tls` offers no ALPN, so it speaks HTTP/1.1. awc's `max_http_version` would discard it.
    let connector = awc::Connector::new()
        .rustls_0_23(tls)
        .limit(MAX_SENDING)
        .timeout(CONNECT_TIME)
        // The limit on the whole exchange comes first, and has the clearer message.
        .handshake_timeout(timeout + CONNECT_TIME)
        .conn_keep_alive(IDLE_CONNECTION_TIME);
    // awc would follow a redirect with a GET, which looks delivered and skips the guard.
    awc::Client::builder()
        .connector(connector)
        .disable_redirects()
        .disable_timeout()
        .no_default_headers()
        .finish()
}

async fn post(mut client: awc::Client, sender: &Sender, request: WebhookRequest) -> Reply {
    let (guard, timeout) = (&sender.guard, sender.timeout);
    let url: Url = guard.check_url(&request.url).map_err(|error| error.to_string())?;
    if let Some(Host::Ipv6(address)) = url.host() {
        client = sender.client(Some(address.to_canonical()));
    }
    let exchange = async {
        let mut failure = String::new();
        for address in permitted_addresses(guard, &url).await? {
            // Pinning the checked address leaves no second lookup to give another answer.
            let sending = prepare(&client, &url, &request).address(address);
            match sending.send_body(request.body.clone()).await {
                Ok(response) => return Ok(response),
                Err(SendRequestError::Connect(error)) => failure = describe_connect_error(&error),
                Err(SendRequestError::Url(_) | SendRequestError::Http(_)) => {
                    return Err("the URL cannot be sent in an HTTP request".to_owned());
                }
                Err(error) => return Err(format!("the exchange failed: {error}")),
            }
        }
        Err(failure)
    };
    let no_answer = |_| format!("no answer within {} s", timeout.as_secs());
    let mut response = tokio::time::timeout(timeout, exchange).await.map_err(no_answer)??;
    let _ = tokio::time::timeout(REPLY_BODY_TIME, response.body().limit(MAX_REPLY_BYTES)).await;
    Ok(response.status().as_u16())
}

async fn permitted_addresses(
    guard: &DestinationGuard,
    url: &Url,
) -> Result<Vec<SocketAddr>, String> {
    let port: u16 = url.port().unwrap_or(443);
    let mut addresses: Vec<SocketAddr> = match literal_address(url) {
        Some(address) => vec![SocketAddr::new(address.to_canonical(), port)],
        None => tokio::net::lookup_host((url.host_str().unwrap_or_default(), port))
            .await
            .map_err(|_| "the host name could not be resolved".to_owned())?
            .collect(),
    };
    addresses.retain(|address| guard.permits(address.ip()));
    if addresses.is_empty() {
        return Err("the host has no public address, and none in webhook.allow_networks".to_owned());
    }
    Ok(addresses)
}

fn prepare(client: &awc::Client, url: &Url, request: &WebhookRequest) -> awc::ClientRequest {
    let host: &str = &url[Position::BeforeHost..Position::AfterPort];
    let tls_host: &str = if host.starts_with('[') { STAND_IN_HOST } else { host };
    let target = format!("https://{tls_host}{}", &url[Position::BeforePath..Position::AfterQuery]);
    let prepared = client
        .post(target)
        .insert_header(("host", host))
        .content_type("application/json")
        .insert_header(("user-agent", concat!("Cordon/", env!("CARGO_PKG_VERSION"))))
        .insert_header(("webhook-id", request.id.as_str()))
        .insert_header(("webhook-timestamp", request.unix_secs))
        .insert_header(("webhook-signature", request.signature.as_str()));
    if url.username().is_empty() && url.password().is_none() {
        return prepared;
    }
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    prepared.basic_auth(decode(url.username()), decode(url.password().unwrap_or_default()))
}

fn describe_connect_error(error: &ConnectError) -> String {
    match error {
        ConnectError::Io(error) => format!("could not connect: {error}"),
        other => format!("could not connect: {other}"),
    }
}
