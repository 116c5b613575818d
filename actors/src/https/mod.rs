//! The way out over HTTPS. Webhooks are sent here, on a thread of its own so that handshakes and name lookups
//! never hold up the actors.

mod aws;
mod bodies;
mod connector;
mod interim;
mod transfer_client;
mod tunnel;
mod verifier;

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use actix::Arbiter;
use actix_tls::connect::{self, ConnectInfo, Connection};
use awc::error::{ConnectError, SendRequestError};
use awc::http::{Method, Uri};
use futures_util::future::LocalBoxFuture;
use percent_encoding::percent_decode_str;
use tokio::sync::{mpsc, oneshot};
use url::{Position, Url};

pub use self::aws::{AwsNetwork, Credentials};
pub(crate) use self::aws::{read_document, read_refusal};
pub(crate) use self::bodies::encodings;
pub use self::connector::GuardedConnector;
use self::interim::FinalReplies;
pub use self::transfer_client::HttpsTransferClient;
use crate::{SendError, Transport, WebhookRequest};

const USER_AGENT: &str = concat!("Cordon/", env!("CARGO_PKG_VERSION"));
/// A reply's body means nothing to us. A small one is read so that the connection can be reused.
const MAX_REPLY_BYTES: usize = 64 << 10;
const REPLY_BODY_TIME: Duration = Duration::from_millis(500);
/// Below the five seconds after which many servers close an idle connection.
const IDLE_CONNECTION_TIME: Duration = Duration::from_secs(3);
/// awc closes idle connections only when their host is used again, or with the whole client.
const CLIENT_LIFETIME: Duration = Duration::from_secs(30);
/// So a client is also renewed after this many receivers, which bounds its idle connections.
const MAX_HOSTS_PER_CLIENT: usize = 32;

type Reply = Result<u16, SendError>;
type PreparedPost = (WebhookRequest, oneshot::Sender<Reply>);

pub struct HttpsTransport {
    jobs: mpsc::UnboundedSender<PreparedPost>,
}

impl HttpsTransport {
    /// Must be called inside an actix system.
    pub fn start(connector: GuardedConnector, timeout: Duration) -> Self {
        let (jobs, incoming) = mpsc::unbounded_channel();
        Arbiter::new().spawn_fn(move || {
            actix::spawn(serve(incoming, connector, timeout));
        });
        Self { jobs }
    }
}

impl Transport for HttpsTransport {
    fn post(&self, request: WebhookRequest) -> LocalBoxFuture<'static, Reply> {
        let (reply, answer) = oneshot::channel();
        let _ = self.jobs.send((request, reply));
        Box::pin(async { answer.await.unwrap_or(Err(SendError::SenderCrashed)) })
    }
}

async fn serve(
    mut jobs: mpsc::UnboundedReceiver<PreparedPost>,
    connector: GuardedConnector,
    timeout: Duration,
) {
    loop {
        let client = new_client(connector.clone(), timeout);
        let renew_at = tokio::time::Instant::now() + CLIENT_LIFETIME;
        let mut hosts = HashSet::new();
        while hosts.len() < MAX_HOSTS_PER_CLIENT
            && let Ok(job) = tokio::time::timeout_at(renew_at, jobs.recv()).await
        {
            let Some((request, mut reply)) = job else { return };
            let (client, url) = (client.clone(), connector.guard.check_url(&request.url));
            hosts.extend(
                url.iter().map(|url| url[Position::BeforeHost..Position::AfterPort].to_owned()),
            );
            actix::spawn(async move {
                tokio::select! {
                    result = async { post(&client, &url?, request, timeout).await } => drop(reply.send(result)),
                    () = reply.closed() => {}
                }
            });
        }
    }
}

/// awc only speaks HTTP here. It takes every connection for a plain one, and gets it from `connector`.
fn new_client(connector: GuardedConnector, timeout: Duration) -> awc::Client {
    let connect = actix_service::fn_service(move |target: ConnectInfo<Uri>| {
        let (connector, uri) = (connector.clone(), target.request().clone());
        async move {
            let stream = connector.connect(target.hostname(), target.port()).await;
            let stream =
                stream.map_err(|error| connect::ConnectError::Io(io::Error::other(error)))?;
            Ok(Connection::new(uri, FinalReplies::new(stream)))
        }
    });
    let connector = awc::Connector::new()
        .connector(connect)
        // The webhook actor bounds the connections, and `post` the time.
        .limit(usize::from(u16::MAX))
        .timeout(timeout * 2)
        .conn_keep_alive(IDLE_CONNECTION_TIME);
    // awc would follow a redirect with a GET, which looks delivered and skips the guard.
    awc::Client::builder()
        .connector(connector)
        .disable_redirects()
        .disable_timeout()
        .no_default_headers()
        .finish()
}

async fn post(
    client: &awc::Client,
    url: &Url,
    request: WebhookRequest,
    timeout: Duration,
) -> Reply {
    let exchange = prepare(client, Method::POST, url)
        .content_type("application/json")
        .insert_header(("webhook-id", request.id))
        .insert_header(("webhook-timestamp", request.unix_secs))
        .insert_header(("webhook-signature", request.signature))
        .send_body(request.body);
    let answered = tokio::time::timeout(timeout, exchange).await;
    let mut response =
        answered.map_err(|_| SendError::NoAnswer(timeout.as_secs()))?.map_err(explain)?;
    let _ = tokio::time::timeout(REPLY_BODY_TIME, response.body().limit(MAX_REPLY_BYTES)).await;
    Ok(response.status().as_u16())
}

fn explain(error: SendRequestError) -> SendError {
    match error {
        SendRequestError::Connect(ConnectError::Io(error)) => {
            error.downcast().unwrap_or_else(SendError::Connect)
        }
        SendRequestError::Url(_) | SendRequestError::Http(_) => SendError::UnsendableUrl,
        other => SendError::Exchange(other.to_string()),
    }
}

fn prepare(client: &awc::Client, method: Method, url: &Url) -> awc::ClientRequest {
    let (name, port) = (url.host_str().unwrap_or_default(), url.port().unwrap_or(443));
    let target =
        format!("http://{name}:{port}{}", &url[Position::BeforePath..Position::AfterQuery]);
    let host = &url[Position::BeforeHost..Position::AfterPort];
    let prepared = client
        .request(method, target)
        .insert_header(("host", host))
        .insert_header(("user-agent", USER_AGENT));
    if url.username().is_empty() && url.password().is_none() {
        return prepared;
    }
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    prepared.basic_auth(decode(url.username()), decode(url.password().unwrap_or_default()))
}
