//! Fetching and forwarding files, on a thread of their own so that they hold up no webhook.

use std::io::Write;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use actix::{Arbiter, ArbiterHandle};
use awc::error::SendRequestError;
use awc::http::{Method, StatusCode, header};
use bytes::Bytes;
use cordon_domain::published_type;
use cordon_store::Content;
use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use url::Url;

use super::bodies::{encodings, file_body, refusal, stalled, whole_body};
use super::{GuardedConnector, explain, new_client, prepare};
use crate::{Download, SendError, TransferClient, TransferError};

const MAX_REDIRECTS: usize = 5;
/// The chunks that may wait for the disk. They bound a fetch's memory.
const CHUNKS_AHEAD: usize = 4;

/// `None` says that the file is whole, which a closed channel does not.
type Chunk = Result<Option<Bytes>, TransferError>;
type Response = awc::ClientResponse;

#[derive(Clone)]
pub struct HttpsTransferClient {
    thread: ArbiterHandle,
    connector: GuardedConnector,
    /// For one whole try.
    time_limit: Duration,
    stall_limit: Duration,
}

impl From<SendRequestError> for TransferError {
    fn from(error: SendRequestError) -> Self {
        match explain(error) {
            SendError::NoPermittedAddress => Self::misconfigured(
                "the host has no public address, and none in transfer.allow_networks",
            ),
            error @ SendError::UnsendableUrl => Self::misconfigured(error),
            other => Self::transient(other),
        }
    }
}

impl HttpsTransferClient {
    /// Must be called inside an actix system.
    pub fn start(connector: GuardedConnector, time_limit: Duration, stall_limit: Duration) -> Self {
        Self { thread: Arbiter::new().handle(), connector, time_limit, stall_limit }
    }

    fn request(&self, method: Method, url: &Url) -> awc::ClientRequest {
        prepare(&new_client(self.connector.clone(), self.stall_limit), method, url).force_close()
    }

    fn check(&self, name: &str, url: &str) -> Result<Url, TransferError> {
        self.connector.guard.check_transfer(name, url).map_err(TransferError::misconfigured)
    }

    async fn in_time<T>(
        &self,
        transfer: impl Future<Output = Result<T, TransferError>>,
    ) -> Result<T, TransferError> {
        let late =
            |_| format!("it took over {} s (transfer.timeout_secs)", self.time_limit.as_secs());
        timeout(self.time_limit, transfer).await.map_err(late).map_err(TransferError::transient)?
    }

    /// The reply to a GET, after any redirects. `validators` go to every host, and `headers` only to the first.
    async fn get(
        &self,
        mut url: Url,
        headers: &[(String, String)],
        validators: &[(String, String)],
    ) -> Result<Response, TransferError> {
        let (first_origin, mut has_left) = (url.origin(), false);
        for _ in 0..=MAX_REDIRECTS {
            // Another host must not be able to aim the sender's credentials, even back at the first.
            has_left |= url.origin() != first_origin;
            let mut request = self
                .request(Method::GET, &url)
                .insert_header((header::ACCEPT_ENCODING, "identity"));
            for (name, value) in headers.iter().filter(|_| !has_left).chain(validators) {
                request = request.insert_header((name.as_str(), value.as_str()));
            }
            let response = timeout(self.stall_limit, request.send())
                .await
                .map_err(|_| stalled(self.stall_limit))??;
            let (301..=303 | 307 | 308, Some(target)) =
                (response.status().as_u16(), text(&response, header::LOCATION))
            else {
                return Ok(response);
            };
            url = self.check("a redirect", url.join(&target).as_ref().map_or("", Url::as_str))?;
        }
        Err(TransferError::misconfigured(format!(
            "the source redirects more than {MAX_REDIRECTS} times"
        )))
    }

    async fn read_body(
        &self,
        response: Response,
        max_bytes: u64,
        mut take: impl AsyncFnMut(Bytes) -> Result<(), TransferError>,
    ) -> Result<(), TransferError> {
        // Any other success is a part of the file, or a promise of it.
        if response.status() != StatusCode::OK {
            return Err(refusal("source", response.status().as_u16()));
        }
        let require_fit = |bytes: u64| {
            if bytes > max_bytes { Err(crate::Error::TooLarge(max_bytes)) } else { Ok(()) }
        };
        require_fit(
            text(&response, header::CONTENT_LENGTH)
                .and_then(|length| length.parse().ok())
                .unwrap_or(0),
        )?;
        let encoded = response.headers().get_all(header::CONTENT_ENCODING);
        if !encodings(encoded.map(|value| value.as_bytes())).is_empty() {
            return Err(TransferError::misconfigured(
                "the source sent the file under a Content-Encoding",
            ));
        }
        let (mut body, mut received_bytes) = (pin!(whole_body(response, self.stall_limit)), 0);
        while let Some(chunk) = body.next().await.transpose()? {
            received_bytes += chunk.len() as u64;
            require_fit(received_bytes)?;
            take(chunk).await?;
        }
        Ok(())
    }

    /// A conditional GET, on the caller's thread. It gives the validators for the next one, or
    /// `None` if nothing has changed.
    pub(crate) async fn download_if_changed(
        &self,
        url: &str,
        headers: &[(String, String)],
        validators: &[(String, String)],
        max_bytes: u64,
        file: &mut impl Write,
    ) -> Result<Option<Vec<(String, String)>>, TransferError> {
        self.in_time(async {
            let response = self.get(self.check("its url", url)?, headers, validators).await?;
            if response.status() == StatusCode::NOT_MODIFIED && !validators.is_empty() {
                return Ok(None);
            }
            let pairs =
                [("if-none-match", header::ETAG), ("if-modified-since", header::LAST_MODIFIED)];
            let next =
                Vec::from_iter(pairs.into_iter().filter_map(|(asked, given)| {
                    Some((asked.to_owned(), text(&response, given)?))
                }));
            self.read_body(response, max_bytes, async |chunk| {
                file.write_all(&chunk).map_err(TransferError::transient)
            })
            .await?;
            Ok(Some(next))
        })
        .await
    }

    async fn download(
        &self,
        url: &str,
        headers: &[(String, String)],
        max_bytes: u64,
        chunks: &mpsc::Sender<Chunk>,
    ) -> Result<(), TransferError> {
        let response = self.get(self.check("file_url", url)?, headers, &[]).await?;
        self.read_body(response, max_bytes, async |chunk| {
            chunks.send(Ok(Some(chunk))).await.map_err(TransferError::transient)
        })
        .await
    }

    async fn upload(
        &self,
        url: &str,
        headers: &[(String, String)],
        content: &Content,
        media_type: &str,
    ) -> Result<(), TransferError> {
        let url = self.check("forward_url", url)?;
        let mut request = self.request(Method::PUT, &url);
        // Unasked for, the type would break an older kind of signature, and could make a bucket serve HTML.
        let is_signed = |name: &str| name.to_ascii_lowercase().ends_with("-signedheaders");
        if url.query_pairs().any(|(name, value)| is_signed(&name) && value.contains("content-type"))
        {
            request = request.content_type(media_type);
        }
        for (name, value) in headers {
            request = match name.eq_ignore_ascii_case("content-type") {
                true => request.content_type(published_type(value, media_type)),
                false => request.insert_header((name.as_str(), value.as_str())),
            };
        }
        let status = request.send_body(file_body(content).await?).await?.status();
        if status.is_success() { Ok(()) } else { Err(refusal("destination", status.as_u16())) }
    }
}

fn text(response: &Response, name: header::HeaderName) -> Option<String> {
    response.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
}

impl TransferClient for HttpsTransferClient {
    fn fetch(&self, url: &str, headers: &[(String, String)], max_bytes: u64) -> Download {
        let (sender, receiver) = mpsc::channel::<Chunk>(CHUNKS_AHEAD);
        let (client, url, headers) = (self.clone(), url.to_owned(), headers.to_vec());
        self.thread.spawn_fn(move || {
            actix::spawn(async move {
                tokio::select! {
                    ending = client.in_time(client.download(&url, &headers, max_bytes, &sender)) => {
                        drop(sender.send(ending.map(|()| None)).await);
                    }
                    () = sender.closed() => {}
                }
            });
        });
        Box::pin(stream::try_unfold(receiver, async |mut receiver| {
            let chunk = receiver
                .recv()
                .await
                .ok_or(TransferError::transient(SendError::SenderCrashed))??;
            Ok(chunk.map(|bytes| (bytes, receiver)))
        }))
    }

    fn put(
        &self,
        url: &str,
        headers: &[(String, String)],
        content: Arc<Content>,
        media_type: &str,
    ) -> LocalBoxFuture<'static, Result<(), TransferError>> {
        let (mut reply, answer) = oneshot::channel();
        let (client, url, media_type) = (self.clone(), url.to_owned(), media_type.to_owned());
        let headers = headers.to_vec();
        self.thread.spawn_fn(move || {
            actix::spawn(async move {
                let ending = tokio::select! {
                    ending = client.in_time(client.upload(&url, &headers, &content, &media_type)) => ending,
                    () = reply.closed() => return,
                };
                // The scan's end deletes the file, if this handle has gone by then.
                drop(content);
                let _ = reply.send(ending);
            });
        });
        Box::pin(async {
            answer.await.map_err(|_| TransferError::transient(SendError::SenderCrashed))?
        })
    }
}
