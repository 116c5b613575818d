//! Files as the bodies of requests and replies.

use std::io;
use std::time::Duration;

use awc::body::{MessageBody, SizedStream};
use awc::http::{StatusCode, Version, header};
use bytes::Bytes;
use cordon_store::Content;
use futures_util::{Stream, StreamExt, stream};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use crate::TransferError;

const CHUNK_BYTES: usize = 256 << 10;

pub(super) async fn file_body(
    content: &Content,
) -> Result<impl MessageBody + use<>, TransferError> {
    let file = tokio::fs::File::open(content.path()).await.ok().filter(|_| content.is_intact());
    let file = file.ok_or(TransferError::misconfigured("the file was lost from the spool"))?;
    let chunks = stream::try_unfold(file, async |mut file| {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let length = file.read_buf(&mut chunk).await?;
        io::Result::Ok((length > 0).then(|| (Bytes::from(chunk), file)))
    });
    Ok(SizedStream::new(content.size_bytes(), chunks))
}

/// It ends without an error only after the last byte.
pub(super) fn whole_body(
    response: awc::ClientResponse,
    stall_limit: Duration,
) -> impl Stream<Item = Result<Bytes, TransferError>> {
    let headers = response.headers();
    // awc takes any other reply for one without a body.
    let is_framed = response.version() == Version::HTTP_10
        || response.status() == StatusCode::NO_CONTENT
        || headers.contains_key(header::CONTENT_LENGTH)
        || headers
            .get(header::TRANSFER_ENCODING)
            .is_some_and(|coding| coding.as_bytes().eq_ignore_ascii_case(b"chunked"));
    stream::try_unfold(response, move |mut response| async move {
        if !is_framed {
            return Err(TransferError::misconfigured(
                "the source sent neither a Content-Length nor chunks",
            ));
        }
        let chunk =
            timeout(stall_limit, response.next()).await.map_err(|_| stalled(stall_limit))?;
        let chunk =
            chunk.transpose().map_err(|_| TransferError::transient("the file was cut short"))?;
        Ok(chunk.map(|bytes| (bytes, response)))
    })
}

/// What a browser would undo before it shows a body with these `Content-Encoding`s, in lower case.
pub(crate) fn encodings<'a>(values: impl Iterator<Item = &'a [u8]>) -> Vec<String> {
    let names = values.flat_map(|value| value.split(|byte| *byte == b','));
    names
        .map(|name| String::from_utf8_lossy(name.trim_ascii()).to_lowercase())
        // Some stores keep this one, which only described the upload.
        .filter(|name| !["", "identity", "aws-chunked"].contains(&name.as_str()))
        .collect()
}

pub(super) fn stalled(limit: Duration) -> TransferError {
    TransferError::transient(format!("the source sent nothing for {} s", limit.as_secs()))
}

pub(super) fn refusal(host: &str, status: u16) -> TransferError {
    let message = format!("the {host} answered {status}");
    match status {
        501 => TransferError::permanent(message),
        408 | 429 | 500.. => TransferError::transient(message),
        _ => TransferError::misconfigured(message),
    }
}
