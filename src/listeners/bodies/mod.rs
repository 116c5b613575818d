//! Finding and scanning the files in an HTTP body, for the gateways and ICAP.
//!
//! What goes on is never the client's stream. It is put together from the scanned files and the
//! text that was read, so the receiver cannot find a file in it that Cordon did not.

mod embedded;
mod inspection;
mod multipart;
mod refusal;
mod text;
mod whole;

use actix_web::dev::Payload;
use bytes::Bytes;
use cordon_actors::KeptFile;
use cordon_domain::{known_extension, published_type};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use percent_encoding::percent_decode_str;

pub(super) use self::inspection::{CheckedBody, SCAN_IDS};
use self::inspection::{Inspection, MAX_TEXT_BYTES};
pub(super) use self::refusal::Refusal;
pub(super) use self::whole::{as_in_cgi, payload};
use super::Submitter;
use crate::http::body::file_name_parameters;
use crate::http::multipart::head;

/// With these methods, WebDAV's XML is a question or an order, and not a file.
const WEBDAV_METHODS: [&str; 7] =
    ["PROPFIND", "PROPPATCH", "REPORT", "SEARCH", "LOCK", "MKCOL", "MKCALENDAR"];
/// These describe the bytes that came, and are wrong for any others.
const DIGEST_HEADERS: [&str; 6] =
    ["content-md5", "content-digest", "repr-digest", "digest", "etag", "content-range"];

/// What kind of message a body belongs to.
#[derive(Clone, Copy)]
pub(super) enum Message<'a> {
    Request {
        method: &'a str,
        target: &'a str,
    },
    /// Its body is one file, whatever its type.
    Response,
}

/// Gives the body to send on once all its files are publishable, and makes the headers fit it.
pub(super) async fn check(
    submitter: &Submitter,
    message: Message<'_>,
    headers: &mut HeaderMap,
    body: Payload,
) -> Result<CheckedBody, Refusal> {
    let mut inspection = Inspection::new(submitter);
    let max_bytes = submitter.cordon.max_upload_bytes() + MAX_TEXT_BYTES as u64;
    if whole::declared_length(headers) > Some(max_bytes) {
        return Err(inspection.too_large());
    }
    let Some((_, body)) = peek(body).await? else { return Ok(inspection.checked) };
    let is_request = matches!(message, Message::Request { .. });
    whole::refuse_piece(headers, is_request)?;
    let (body, was_compressed) = whole::decompressed(headers, body, max_bytes, is_request)?;
    let Message::Request { method, target } = message else {
        let file = inspection.scan_raw(headers, None, body).await?;
        inspection.checked.add_file(file);
        return Ok(with_true_headers(headers, inspection.checked));
    };
    whole::require_one_type(headers)?;
    // An application might decompress it in another way than Cordon did.
    inspection.checked.is_changed |= was_compressed;
    let (start, body) = peek(body).await?.unwrap_or((Bytes::new(), Payload::None));
    let content_type = header(headers, CONTENT_TYPE).to_vec();
    // A POST's address names a handler, such as upload.php, and not the file.
    let name = last_segment(target).filter(|_| method == "PUT");
    // A WebDAV server stores a PUT to page.html, whatever type it claims.
    let is_stored = name.as_deref().and_then(known_extension).is_some_and(|end| end != "json");
    let is_named = is_stored || head::file_name(header(headers, CONTENT_DISPOSITION)).is_some();
    let is_short =
        whole::declared_length(headers).is_some_and(|length| length <= MAX_TEXT_BYTES as u64);
    match essence(&content_type).as_str() {
        "multipart/form-data" => {
            let fresh = inspection.check_multipart(&content_type, body).await?;
            set(headers, CONTENT_TYPE, &fresh);
        }
        other if other.starts_with("multipart/") => {
            return Err(Refusal::unsupported(
                "Of multipart bodies, only form-data can be checked.",
            ));
        }
        "application/x-www-form-urlencoded" if !is_stored => {
            inspection.check_fields(body, true).await?
        }
        other if text::is_json_type(other) && !is_named => {
            text::require_plain_charset(&content_type)?;
            inspection.check_fields(body, false).await?;
        }
        // A page's scripts send any string under this type, unless they name another.
        "text/plain"
            if method == "POST" && !is_named && is_short && text::may_start_fields(&start) =>
        {
            inspection.check_fields(body, false).await?;
        }
        "application/xml" | "text/xml" if WEBDAV_METHODS.contains(&method) => {
            let xml = inspection.read_text(body.err_into()).await?;
            inspection.add_field(b"", xml).await?;
        }
        _ => {
            let file = inspection.scan_raw(headers, name, body).await?;
            // Many applications read JSON under any type.
            if text::may_start_json(&start) && file.info.size_bytes <= MAX_TEXT_BYTES as u64 {
                let json = inspection.read_back(file).await?;
                let edited = inspection.check_json(&json, 0).await?;
                inspection.checked.add_text(edited.unwrap_or(json));
            } else {
                inspection.checked.add_file(file);
            }
        }
    }
    Ok(with_true_headers(headers, inspection.checked))
}

impl Inspection<'_> {
    /// Scans a body that is one file. The headers get the name and type of its copy.
    async fn scan_raw(
        &mut self,
        headers: &mut HeaderMap,
        name_in_address: Option<String>,
        body: Payload,
    ) -> Result<KeptFile, Refusal> {
        if whole::declared_length(headers) > Some(self.submitter.cordon.max_upload_bytes()) {
            return Err(self.too_large());
        }
        let (disposition, claimed) =
            (header(headers, CONTENT_DISPOSITION), header(headers, CONTENT_TYPE));
        let own_name = head::file_name(disposition);
        let name = own_name.clone().or(name_in_address);
        let file = self.scan(name.as_deref(), body.err_into()).await?;
        if file.is_copy {
            let new_type = published_type(&String::from_utf8_lossy(claimed), &file.info.media_type);
            if let Some(name) =
                file.info.name.as_ref().filter(|new| own_name.is_some_and(|old| old != **new))
            {
                let value = format!("{}; {}", essence(disposition), file_name_parameters(name));
                set(headers, CONTENT_DISPOSITION, &value);
            }
            set(headers, CONTENT_TYPE, &new_type);
        }
        Ok(file)
    }
}

/// Makes the headers describe the body that goes on.
fn with_true_headers(headers: &mut HeaderMap, checked: CheckedBody) -> CheckedBody {
    if checked.is_changed {
        DIGEST_HEADERS.iter().for_each(|name| drop(headers.remove(*name)));
    }
    headers.remove(http::header::TRANSFER_ENCODING);
    headers.insert(CONTENT_LENGTH, checked.length.into());
    checked
}

/// The first bytes, and the whole body. `None` if it is empty.
async fn peek(mut body: Payload) -> Result<Option<(Bytes, Payload)>, Refusal> {
    while let Some(chunk) = body.try_next().await? {
        if !chunk.is_empty() {
            return Ok(Some((chunk.clone(), payload(stream::iter([Ok(chunk)]).chain(body)))));
        }
    }
    Ok(None)
}

/// A header's value without its parameters, in lower case. PHP ends it at a comma or a space too.
fn essence(value: &[u8]) -> String {
    let word = value.split(|byte| b";, \t".contains(byte)).next().unwrap_or_default();
    String::from_utf8_lossy(word).to_ascii_lowercase()
}

fn last_segment(target: &str) -> Option<String> {
    let segment = target.split('?').next()?.rsplit('/').next()?;
    Some(percent_decode_str(segment).decode_utf8_lossy().replace(char::is_control, "\u{fffd}"))
}

fn header(headers: &HeaderMap, name: http::HeaderName) -> &[u8] {
    headers.get(name).map_or(&[], HeaderValue::as_bytes)
}

fn set(headers: &mut HeaderMap, name: http::HeaderName, value: &str) {
    headers.remove(&name);
    headers.extend(HeaderValue::try_from(value).map(|value| (name, value)));
}
