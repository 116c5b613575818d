//! The fields of a submission that have Cordon fetch or forward its file.

use std::collections::BTreeMap;

use actix_web::http::header::{HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use url::Url;

use super::AppState;
use super::error::ApiError;

const MAX_HEADER_BYTES: usize = 8 << 10;
/// These would change the request's framing or target, or ask for less than the file as it is.
const RESERVED_HEADERS: [&str; 9] = [
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "host",
    "range",
    "te",
    "transfer-encoding",
    "upgrade",
];

pub(super) fn url(
    state: &AppState,
    name: &str,
    text: Option<&str>,
) -> Result<Option<Url>, ApiError> {
    text.map(|text| state.transfer_guard.check_transfer(name, text))
        .transpose()
        .map_err(ApiError::invalid)
}

pub(super) fn last_segment(url: &Url) -> Option<String> {
    Some(percent_decode_str(url.path_segments()?.next_back()?).decode_utf8_lossy().into_owned())
}

/// No message quotes a value, which may be a credential.
pub(super) fn headers(json: &str) -> Result<Vec<(String, String)>, ApiError> {
    let invalid = |problem: &str| ApiError::invalid(format!("file_headers {problem}"));
    let headers: BTreeMap<String, String> =
        serde_json::from_str(json).map_err(|_| invalid("must be an object of strings"))?;
    if headers.iter().map(|(name, value)| name.len() + value.len() + 4).sum::<usize>()
        > MAX_HEADER_BYTES
    {
        return Err(invalid(&format!("must be at most {MAX_HEADER_BYTES} bytes")));
    }
    for (name, value) in &headers {
        match HeaderName::try_from(name).ok().filter(|_| HeaderValue::try_from(value).is_ok()) {
            None => return Err(invalid("has a name or a value that HTTP does not allow")),
            Some(name) if RESERVED_HEADERS.contains(&name.as_str()) => {
                return Err(invalid(&format!("must not set {name}")));
            }
            Some(_) => {}
        }
    }
    Ok(headers.into_iter().collect())
}
