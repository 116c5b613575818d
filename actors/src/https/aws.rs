//! Signed requests to S3 and SQS, or to a server that speaks their protocols.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use bytes::Bytes;
use cordon_domain::{DestinationGuard, Hash, Secret};
use cordon_engines::HttpProxy;
use futures_util::TryStreamExt;
use futures_util::future::LocalBoxFuture;
use reqsign_aws_v4::{
    Credential, DefaultCredentialProvider, RequestSigner, StaticCredentialProvider,
};
use reqsign_command_execute_tokio::TokioCommandExecute;
use reqsign_core::{Context, HttpSend, OsEnv, Signer};
use reqsign_file_read_tokio::TokioFileRead;
use rustls::RootCertStore;
use tokio::time::timeout;
use url::{Position, Url};

use super::bodies::{file_body, refusal, whole_body};
use super::{GuardedConnector, USER_AGENT, new_client};
use crate::{AwsConnector, AwsEndpoint, AwsReply, BucketAddress, Payload, TransferError};

/// A page of a listing, with the longest keys, takes a quarter of this.
const MAX_DOCUMENT_BYTES: usize = 16 << 20;
/// The object is archived, or its key or size is more than the store takes.
const PERMANENT_CODES: [&str; 4] =
    ["EntityTooLarge", "InvalidObjectState", "KeyTooLongError", "XMinioInvalidObjectName"];
const CREDENTIALS_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub enum Credentials {
    Keys {
        access_key: Secret,
        secret_key: Secret,
    },
    /// The environment, the shared files, a web identity, then the container's or the instance's role.
    AwsChain,
}

/// How stores are reached. The operator names them, so no address is refused.
#[derive(Clone)]
pub struct AwsNetwork {
    connector: GuardedConnector,
    /// For the upload of one file.
    time_limit: Duration,
    stall_limit: Duration,
}

struct AwsService {
    client: awc::Client,
    signer: Signer<Credential>,
    endpoint: Url,
    time_limit: Duration,
    stall_limit: Duration,
}

impl AwsNetwork {
    pub fn new(
        roots: RootCertStore,
        proxy: Option<HttpProxy>,
        time_limit: Duration,
        stall_limit: Duration,
    ) -> Result<Self, rustls::Error> {
        let families: [IpAddr; 2] = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        let allowed_networks = families.map(|address| ipnet::IpNet::new_assert(address, 0)).into();
        let connector = GuardedConnector::new(DestinationGuard { allowed_networks }, roots, proxy)?;
        Ok(Self { connector, time_limit, stall_limit })
    }
}

impl AwsConnector for AwsNetwork {
    fn connect(&self, name: &str, endpoint: &Url, address: &BucketAddress) -> Box<dyn AwsEndpoint> {
        let BucketAddress { region, credentials, uses_proxy, .. } = address;
        let request_signer = RequestSigner::new(name, region);
        let signer = match credentials {
            Credentials::Keys { access_key, secret_key } => {
                let keys = StaticCredentialProvider::new(access_key.expose(), secret_key.expose());
                Signer::new(Context::new(), keys, request_signer)
            }
            Credentials::AwsChain => {
                let context = Context::new()
                    .with_env(OsEnv)
                    .with_file_read(TokioFileRead)
                    .with_command_execute(TokioCommandExecute)
                    .with_http_send(CredentialFetcher(self.connector.proxy.clone()));
                Signer::new(context, DefaultCredentialProvider::new(), request_signer)
            }
        };
        let mut connector = self.connector.clone();
        connector.proxy.take_if(|_| !uses_proxy);
        connector.tls.take_if(|_| endpoint.scheme() == "http");
        let Self { time_limit, stall_limit, .. } = *self;
        let client = new_client(connector, stall_limit);
        Box::new(AwsService { client, signer, endpoint: endpoint.clone(), time_limit, stall_limit })
    }
}

impl AwsEndpoint for AwsService {
    fn send<'a>(
        &'a self,
        method: &'a str,
        target: &'a str,
        headers: &'a [(&'a str, &'a str)],
        payload: Payload<'a>,
    ) -> LocalBoxFuture<'a, Result<AwsReply, TransferError>> {
        Box::pin(self.exchange(method, target, headers, payload))
    }
}

impl AwsService {
    async fn exchange(
        &self,
        method: &str,
        target: &str,
        headers: &[(&str, &str)],
        payload: Payload<'_>,
    ) -> Result<AwsReply, TransferError> {
        let (name, port) = (
            self.endpoint.host_str().unwrap_or_default(),
            self.endpoint.port_or_known_default().unwrap_or(443),
        );
        let (hash, time_limit) = match &payload {
            // A queue may take 20 seconds to say that it is empty.
            Payload::Text(text) => {
                (Hash::of(text.as_bytes()), self.stall_limit + Duration::from_secs(20))
            }
            Payload::File(_, hash) => (*hash, self.time_limit),
        };
        let uri = format!("http://{name}:{port}{target}");
        let request = http::Request::builder()
            .method(method)
            .uri(&uri)
            .header("host", &self.endpoint[Position::BeforeHost..Position::AfterPort])
            .header("x-amz-content-sha256", hash.to_string().trim_start_matches("sha256:"));
        // The signer takes only ASCII, and does not make runs of spaces single, as the store does.
        let signed = headers.iter().filter(|(_, value)| value.is_ascii());
        let request = signed.fold(request, |request, (name, value)| {
            request.header(*name, Vec::from_iter(value.split_whitespace()).join(" "))
        });
        let (mut head, ()) = request.body(()).map_err(TransferError::misconfigured)?.into_parts();
        let unsigned =
            |error| TransferError::transient(format!("there are no credentials: {error}"));
        self.signer.sign(&mut head, None).await.map_err(unsigned)?;

        let has_body = method == "PUT";
        let method = method.parse().map_err(TransferError::misconfigured)?;
        let mut request =
            self.client.request(method, uri).insert_header(("user-agent", USER_AGENT));
        for (name, value) in &head.headers {
            request = request.append_header((name.as_str(), value.as_bytes()));
        }
        let request = headers.iter().fold(request, |request, (name, value)| {
            request.insert_header((*name, value.as_bytes()))
        });
        let exchange = match payload {
            Payload::Text("") if !has_body => request.send(),
            Payload::Text(text) => request.send_body(text.to_owned()),
            Payload::File(content, _) => request.send_body(file_body(content).await?),
        };
        let silent =
            |_| TransferError::transient(format!("no answer within {} s", time_limit.as_secs()));
        let response = timeout(time_limit, exchange).await.map_err(silent)??;
        let mut reply = http::Response::builder().status(response.status().as_u16());
        for (name, value) in response.headers() {
            reply = reply.header(name.as_str(), value.as_bytes());
        }
        reply
            .body(Box::pin(whole_body(response, self.stall_limit)) as _)
            .map_err(TransferError::misconfigured)
    }
}

/// The body of a success. Any other reply is an error.
pub(crate) async fn read_document(reply: AwsReply) -> Result<Vec<u8>, TransferError> {
    if reply.status().is_success() {
        read_body(reply).await
    } else {
        Err(read_refusal(reply).await)
    }
}

/// An error that names the reply's status, and the store's code for it.
pub(crate) async fn read_refusal(reply: AwsReply) -> TransferError {
    let mut error = refusal("store", reply.status().as_u16());
    if let Some(AwsErrorBody { code }) =
        read_body(reply).await.ok().and_then(|body| AwsErrorBody::of(&body))
    {
        error.message = format!("{} ({code:.80})", error.message);
    }
    error.permanent_for(&PERMANENT_CODES)
}

async fn read_body(reply: AwsReply) -> Result<Vec<u8>, TransferError> {
    let gather = async |mut all: Vec<u8>, chunk: Bytes| {
        all.extend(chunk);
        (all.len() <= MAX_DOCUMENT_BYTES)
            .then_some(all)
            .ok_or_else(|| TransferError::misconfigured("the reply is too long"))
    };
    reply.into_body().try_fold(Vec::new(), gather).await
}

/// The rest of an error's body is left out, since it may quote the signature.
#[derive(serde::Deserialize)]
struct AwsErrorBody {
    #[serde(rename = "Code", alias = "__type")]
    code: String,
}

impl AwsErrorBody {
    fn of(body: &[u8]) -> Option<Self> {
        serde_json::from_slice(body).ok().or_else(|| quick_xml::de::from_reader(body).ok())
    }
}

/// The chain's own requests must be able to cross threads, which awc's cannot.
#[derive(Debug)]
struct CredentialFetcher(Option<HttpProxy>);

impl HttpSend for CredentialFetcher {
    async fn http_send(
        &self,
        request: http::Request<Bytes>,
    ) -> reqsign_core::Result<http::Response<Bytes>> {
        // A container's or an instance's role comes over plain HTTP, from an address that no proxy has.
        let proxy = self.0.clone().filter(|_| request.uri().scheme_str() == Some("https"));
        let fetch =
            move || -> Result<http::Response<Bytes>, Box<dyn std::error::Error + Send + Sync>> {
                let agent = cordon_engines::https_agent();
                let request = agent
                    .configure_request(request.map(Vec::from))
                    .proxy(proxy.as_ref().map(HttpProxy::for_agent).transpose()?)
                    .timeout_global(Some(CREDENTIALS_TIME));
                let (head, mut body) = agent.run(request.build())?.into_parts();
                Ok(http::Response::from_parts(head, body.read_to_vec()?.into()))
            };
        let fetched =
            tokio::task::spawn_blocking(fetch).await.unwrap_or_else(|error| Err(error.into()));
        fetched.map_err(|error| reqsign_core::Error::unexpected(error.to_string()))
    }
}
