//! Getting at the whole of a body: not one piece of it, and not its compressed form.

use std::io;
use std::pin::Pin;

use actix_web::dev::Payload;
use actix_web::error::PayloadError;
use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use async_compression::zstd::DParameter;
use bytes::Bytes;
use encoding_rs::Encoding;
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, StatusCode};
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

use super::Refusal;

/// The marks of tus, of the IETF's resumable uploads, and of WebDAV servers' own kinds.
const PIECE_HEADERS: [&str; 6] = [
    "tus-resumable",
    "upload-offset",
    "upload-complete",
    "x-content-range",
    "x-update-range",
    "oc-chunked",
];
/// HTTP allows zstd a window of 8 MiB.
const ZSTD_WINDOW_BITS: u32 = 23;
const CHUNK_BYTES: usize = 64 << 10;

pub fn payload(chunks: impl Stream<Item = Result<Bytes, PayloadError>> + 'static) -> Payload {
    Payload::from(chunks.boxed_local())
}

/// CGI gives `Content_Type` and `Content-Type` one name, so an application may take either for the other.
pub fn as_in_cgi(name: &HeaderName) -> String {
    name.as_str().replace(|character: char| !character.is_ascii_alphanumeric(), "-")
}

pub(super) fn declared_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

pub(super) fn refuse_piece(headers: &HeaderMap, is_request: bool) -> Result<(), Refusal> {
    let whole_range = declared_length(headers)
        .and_then(|length| Some(format!("bytes 0-{}/{length}", length.checked_sub(1)?)));
    let mut ranges = headers.get_all(CONTENT_RANGE).iter();
    if (is_request && headers.keys().any(|name| PIECE_HEADERS.contains(&as_in_cgi(name).as_str())))
        || ranges.any(|range| whole_range.as_ref().is_none_or(|whole| range != whole))
    {
        let message = "This is one piece of a file, which cannot be checked alone. Only a whole file can pass.";
        return Err(Refusal::new(StatusCode::BAD_REQUEST, "partial", message));
    }
    Ok(())
}

/// Refuses headers that leave in doubt how an application will read the body.
pub(super) fn require_one_type(headers: &HeaderMap) -> Result<(), Refusal> {
    let is_disguised = |name: &&HeaderName| {
        Some(as_in_cgi(name))
            .is_some_and(|read| read.starts_with("content-") && read != name.as_str())
    };
    if let Some(name) = headers.keys().find(is_disguised) {
        return Err(Refusal::malformed(format!("The header {name} could be taken for another.")));
    }
    let mut types = headers.get_all(CONTENT_TYPE).iter();
    let first = types.next();
    let is_list = first.is_some_and(|value| {
        value.as_bytes().split(|byte| *byte == b';').next().is_some_and(|kind| kind.contains(&b','))
    });
    match is_list || types.any(|other| Some(other) != first) {
        true => Err(Refusal::malformed("The body has more than one Content-Type.")),
        false => Ok(()),
    }
}

/// The body without its `Content-Encoding`, and whether it had one. It fails past `max_bytes`.
pub(super) fn decompressed(
    headers: &mut HeaderMap,
    body: Payload,
    max_bytes: u64,
    is_request: bool,
) -> Result<(Payload, bool), Refusal> {
    let names = headers
        .get_all(CONTENT_ENCODING)
        .iter()
        .map(|name| String::from_utf8_lossy(name.as_bytes()));
    let (encoding, body) =
        (Vec::from_iter(names).join(",").to_ascii_lowercase(), limited(body, max_bytes));
    // Some servers put a charset or "none" there, which browsers pass over.
    let is_mistake =
        !is_request && (encoding == "none" || Encoding::for_label(encoding.as_bytes()).is_some());
    if is_mistake || matches!(encoding.as_str(), "" | "identity") {
        return Ok((body, false));
    }
    let source = StreamReader::new(body.map_err(io::Error::other));
    // A decoder that stops at the first member would leave the rest unread.
    macro_rules! to_the_end {
        ($decoder:expr) => {{
            let mut decoder = $decoder;
            decoder.multiple_members(true);
            Box::pin(decoder)
        }};
    }
    let decoder: Pin<Box<dyn AsyncRead>> = match encoding.as_str() {
        "gzip" | "x-gzip" => to_the_end!(GzipDecoder::new(source)),
        "deflate" => to_the_end!(ZlibDecoder::new(source)),
        "br" => to_the_end!(BrotliDecoder::new(source)),
        "zstd" => to_the_end!(ZstdDecoder::with_params(
            source,
            &[DParameter::window_log_max(ZSTD_WINDOW_BITS)]
        )),
        _ => {
            return Err(Refusal::unsupported(
                "Content-Encoding must be one of gzip, deflate, br and zstd.",
            ));
        }
    };
    headers.remove(CONTENT_ENCODING);
    let chunks = ReaderStream::with_capacity(decoder, CHUNK_BYTES).map_err(move |error| {
        error.downcast().unwrap_or_else(|_| {
            let message = format!("The body is not valid {encoding}");
            PayloadError::Io(io::Error::new(io::ErrorKind::InvalidData, message))
        })
    });
    Ok((limited(payload(chunks), max_bytes), true))
}

fn limited(body: Payload, mut bytes_left: u64) -> Payload {
    payload(body.map(move |chunk| {
        let chunk = chunk?;
        bytes_left = bytes_left.checked_sub(chunk.len() as u64).ok_or(PayloadError::Overflow)?;
        Ok(chunk)
    }))
}
