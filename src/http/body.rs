//! Bodies: a limit on stalling, draining before a refusal, reading JSON, and sending a file.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use actix_web::dev::Payload;
use actix_web::error::PayloadError;
use actix_web::http::header;
use actix_web::{HttpRequest, web};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::{Instant, Sleep, timeout};

use super::error::ApiError;
use crate::plain_words::in_plain_words;

const FILE_CHUNK_BYTES: usize = 256 << 10;
const MAX_JSON_BYTES: usize = 256 << 10;
/// Many clients read no reply until they have sent their whole body.
const DRAIN_BYTES: usize = 32 << 20;
const DRAIN_TIME: Duration = Duration::from_secs(10);
/// A client that has stopped sending is waiting for the reply.
const DRAIN_IDLE_TIME: Duration = Duration::from_secs(1);
/// After the reply, so that a reset does not overtake it.
const LINGER_TIME: Duration = Duration::from_secs(5);

/// A body that both a handler and the middleware can read, and that fails when it stalls.
#[derive(Clone)]
pub struct SharedBody(Rc<RefCell<Source>>);

struct Source {
    /// `None` once it has ended.
    payload: Option<Payload>,
    stall_limit: Duration,
    /// Runs only while a reader waits, so that the server's own delays are not the client's.
    stall_timer: Option<Pin<Box<Sleep>>>,
    is_waiting: bool,
}

impl SharedBody {
    pub fn new(payload: Payload, stall_limit: Duration) -> Self {
        let source =
            Source { payload: Some(payload), stall_limit, stall_timer: None, is_waiting: false };
        Self(Rc::new(RefCell::new(source)))
    }

    /// Discards what the handler left unread. Without this, curl reports a refusal during an
    /// upload as a broken connection, with no status.
    pub async fn drain(mut self) {
        if self.0.borrow().payload.is_none() {
            return;
        }
        let _ = timeout(DRAIN_TIME, self.discard(DRAIN_BYTES)).await;
        if self.0.borrow().payload.is_some() {
            actix_web::rt::spawn(
                async move { timeout(LINGER_TIME, self.discard(usize::MAX)).await },
            );
        }
    }

    async fn discard(&mut self, max_bytes: usize) {
        let mut discarded: usize = 0;
        while discarded <= max_bytes
            && let Ok(Some(Ok(chunk))) = timeout(DRAIN_IDLE_TIME, self.next()).await
        {
            discarded = discarded.saturating_add(chunk.len());
        }
    }
}

impl Stream for SharedBody {
    type Item = Result<Bytes, PayloadError>;

    fn poll_next(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let source: &mut Source = &mut self.0.borrow_mut();
        let Some(payload) = &mut source.payload else { return Poll::Ready(None) };
        let item = match payload.poll_next_unpin(task) {
            Poll::Ready(item) => item,
            Poll::Pending => {
                let deadline = Instant::now() + source.stall_limit;
                let timer = source
                    .stall_timer
                    .get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
                if !std::mem::replace(&mut source.is_waiting, true) {
                    timer.as_mut().reset(deadline);
                }
                ready!(timer.as_mut().poll(task));
                Some(Err(PayloadError::Io(io::ErrorKind::TimedOut.into())))
            }
        };
        source.is_waiting = false;
        if !matches!(item, Some(Ok(_))) {
            source.payload = None;
        }
        Poll::Ready(item)
    }
}

/// A file from its start. It leaves the file's position alone, which another program may share.
pub fn file_chunks(file: File) -> impl Stream<Item = io::Result<Bytes>> + Send {
    let read = |file: File, offset: u64| {
        let mut chunk = vec![0; FILE_CHUNK_BYTES];
        let length = file.read_at(&mut chunk, offset)?;
        chunk.truncate(length);
        Ok((length > 0).then(|| (Bytes::from(chunk), (file, offset + length as u64))))
    };
    futures_util::stream::try_unfold((file, 0), move |(file, offset)| async move {
        tokio::task::spawn_blocking(move || read(file, offset)).await?
    })
}

/// A file's name for a `Content-Disposition`: in plain ASCII, and exactly.
pub fn file_name_parameters(name: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || ".-".contains(character);
    let plain = name.replace(|character| !is_plain(character), "_");
    format!(
        "filename=\"{plain}\"; filename*=UTF-8''{}",
        utf8_percent_encode(name, NON_ALPHANUMERIC)
    )
}

pub(super) fn content_type(request: &HttpRequest) -> &[u8] {
    request.headers().get(header::CONTENT_TYPE).map_or(&[], |value| value.as_bytes())
}

/// Ignores letter case and parameters such as `charset`.
pub(super) fn has_media_type(request: &HttpRequest, media_type: &str) -> bool {
    let essence = content_type(request).split(|byte| *byte == b';').next().unwrap_or_default();
    essence.trim_ascii().eq_ignore_ascii_case(media_type.as_bytes())
}

pub(super) fn declared_length(request: &HttpRequest) -> Option<u64> {
    request.headers().get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// A compressed or partial body is not the file, and must not be scanned as if it were.
pub(super) fn require_whole_body(request: &HttpRequest) -> Result<(), ApiError> {
    let mut encodings = request.headers().get_all(header::CONTENT_ENCODING);
    if encodings.any(|name| !name.is_empty() && !name.as_bytes().eq_ignore_ascii_case(b"identity"))
    {
        return Err(ApiError::invalid(
            "Content-Encoding is not supported; send the bytes as they are",
        ));
    }
    if request.headers().contains_key(header::CONTENT_RANGE) {
        return Err(ApiError::invalid(
            "Content-Range is not supported; send the whole file at once",
        ));
    }
    Ok(())
}

/// UTF-8, or whatever a byte-order mark says. `None` if it is not valid in that encoding.
pub(super) fn decode_text(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then_some(text)
}

pub(super) async fn json_body<T: DeserializeOwned>(
    request: &HttpRequest,
    payload: web::Payload,
) -> Result<T, ApiError> {
    require_json(request)?;
    parse_json(&read_json_text(payload).await?)
}

/// For a route all of whose fields are optional, so that it needs no body.
pub(super) async fn optional_json_body<T: DeserializeOwned + Default>(
    request: &HttpRequest,
    payload: web::Payload,
) -> Result<T, ApiError> {
    let text = read_json_text(payload).await?;
    if text.is_empty() {
        return Ok(T::default());
    }
    require_json(request).and_then(|()| parse_json(&text))
}

fn require_json(request: &HttpRequest) -> Result<(), ApiError> {
    match has_media_type(request, "application/json") {
        true => Ok(()),
        false => Err(ApiError::invalid("Content-Type must be application/json")),
    }
}

pub(super) async fn read_json_text(mut payload: web::Payload) -> Result<String, ApiError> {
    let mut bytes = Vec::new();
    while let Some(chunk) = payload.next().await {
        bytes.extend_from_slice(&chunk?);
        if bytes.len() > MAX_JSON_BYTES {
            return Err(ApiError::invalid(format!(
                "A JSON body must be at most {MAX_JSON_BYTES} bytes"
            )));
        }
    }
    let text = decode_text(&bytes).map(String::from);
    text.ok_or_else(|| ApiError::invalid("Malformed JSON body: it is not UTF-8"))
}

pub(super) fn parse_json<T: DeserializeOwned>(text: &str) -> Result<T, ApiError> {
    // serde would also fill a struct from an array, by position.
    if !text.trim_start().starts_with('{') {
        return Err(ApiError::invalid("Malformed JSON body: it must be an object"));
    }
    let mut json = serde_json::Deserializer::from_str(text);
    let malformed = |error: &serde_json::Error| {
        ApiError::invalid(format!("Malformed JSON body: {}", in_plain_words(error)))
    };
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        match error.path().iter().next() {
            // Where a name is expected, serde_json calls any other value a fault of syntax.
            Some(_)
                if error.inner().is_data() || serde_json::from_str::<IgnoredAny>(text).is_ok() =>
            {
                let names_its_cause = !error.inner().to_string().starts_with("expected value");
                let fault = if names_its_cause {
                    in_plain_words(error.inner())
                } else {
                    "expected a name, as a string".into()
                };
                ApiError::invalid(format!("{}: {fault}", error.path()))
            }
            _ => malformed(error.inner()),
        }
    })?;
    json.end().map_err(|error| malformed(&error))?;
    Ok(value)
}
