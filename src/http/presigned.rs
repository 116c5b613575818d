//! Upload URLs, and the PUT that uses one.

use actix_web::http::Version;
use actix_web::http::header::{self, HeaderMap, HeaderValue};
use actix_web::web::{self, Data, Json};
use actix_web::{HttpMessage, HttpRequest, HttpResponse};
use cordon_actors::{Error, Upload, UploadSink};
use cordon_domain::{AccountId, ScanId, ScanKey, Timestamp};
use futures_util::StreamExt;
use utoipa::ToSchema;

use super::AppState;
use super::auth::Identity;
use super::body::{declared_length, has_media_type, require_whole_body};
use super::connections::mark_authenticated;
use super::error::ApiError;
use super::wire::ScanBody;

pub(super) const PATH_PREFIX: &str = "/v1/upload/";

pub(super) fn url(state: &AppState, key: ScanKey, expires_at: Timestamp) -> String {
    let signature = state.cordon.sign_upload(key, expires_at);
    let query = query(key.account, expires_at, signature.expose());
    format!("{}{PATH_PREFIX}{}?{query}", state.upload_url, key.scan)
}

fn query(account: AccountId, expires_at: Timestamp, signature: &str) -> String {
    format!("account={account}&expires={}&signature={signature}", expires_at.0)
}

/// `None` unless the URL is spelt exactly as [`url`] would spell it.
fn parse(request: &HttpRequest) -> Option<(ScanKey, Timestamp, &str)> {
    let (account, rest) =
        request.query_string().strip_prefix("account=")?.split_once("&expires=")?;
    let (expires, signature) = rest.split_once("&signature=")?;
    let (account, expires_at) = (AccountId::parse(account)?, Timestamp(expires.parse().ok()?));
    let key = ScanKey { account, scan: ScanId::parse(request.match_info().get("id")?)? };
    (query(account, expires_at, signature) == request.query_string())
        .then_some((key, expires_at, signature))
}

#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "the body is read as a stream; this type only describes it")]
pub(super) struct FileBytes(Vec<u8>);

/// Upload a presigned scan's file
///
/// Use the `upload_url` exactly as it was given. It needs no API key, and works from a browser.
#[utoipa::path(
    put, path = "/v1/upload/{id}", tag = "Scans", operation_id = "uploadFile",
    params(
        ("id" = String, Path, description = "The scan's id"),
        ("account" = String, Query), ("expires" = u64, Query), ("signature" = String, Query),
    ),
    request_body(content((FileBytes = "application/octet-stream")), description = "The file's bytes"),
    responses(
        (status = 200, description = "Accepted. The status is always `pending`.", body = ScanBody),
        (status = 403, description = "The URL was changed or has expired", body = ApiError),
        (status = 409, description = "A file was already uploaded", body = ApiError),
        (status = 413, description = "The file is too large; the URL stays usable", body = ApiError),
    ),
)]
pub(super) async fn put(
    state: Data<AppState>,
    request: HttpRequest,
    payload: web::Payload,
) -> Result<Json<ScanBody>, ApiError> {
    let (key, expires_at, signature) = parse(&request).ok_or(Error::UploadUrlInvalid)?;
    let receive = async |sink| {
        request.extensions_mut().insert(Identity { account: key.account, key: None });
        read_file(sink, &request, payload).await
    };
    let scan = state.cordon.attach(key, expires_at, signature, receive).await?;
    // The uploader has no key, and must not learn whether someone else has sent the same file.
    Ok(Json(ScanBody::pending(&scan, None)))
}

async fn read_file(
    mut sink: UploadSink,
    request: &HttpRequest,
    mut payload: web::Payload,
) -> Result<Upload, ApiError> {
    let max_bytes = sink.max_bytes();
    mark_authenticated(request);
    require_whole_body(request)?;
    if has_media_type(request, "multipart/form-data") {
        return Err(ApiError::invalid("An upload URL takes the file's raw bytes, not a form"));
    }
    // HTTP/1 reads such a request as empty, whatever the client then sends.
    let is_framed = request.version() == Version::HTTP_2
        || [header::CONTENT_LENGTH, header::TRANSFER_ENCODING]
            .iter()
            .any(|name| request.headers().contains_key(name));
    if !is_framed {
        return Err(ApiError::invalid("An upload needs a Content-Length, or a chunked body"));
    }
    if declared_length(request).is_some_and(|length| length > max_bytes) {
        return Err(Error::TooLarge(max_bytes).into());
    }
    let mut received_bytes: u64 = 0;
    while let Some(chunk) = payload.next().await.transpose()? {
        received_bytes += chunk.len() as u64;
        sink.write(&chunk).await?;
    }
    // A raw body has no closing boundary, and an HTTP/2 stream can end short without an error.
    if declared_length(request).is_some_and(|length| length != received_bytes) {
        return Err(ApiError::invalid(
            "The request body is not as long as its Content-Length says",
        ));
    }
    Ok(sink.finish(None).await?)
}

pub(super) async fn preflight(request: HttpRequest) -> HttpResponse {
    let asked = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS);
    HttpResponse::NoContent()
        .insert_header((header::ACCESS_CONTROL_ALLOW_METHODS, "PUT"))
        .insert_header((
            header::ACCESS_CONTROL_ALLOW_HEADERS,
            asked.cloned().unwrap_or(HeaderValue::from_static("content-type")),
        ))
        .insert_header((header::ACCESS_CONTROL_MAX_AGE, 600))
        .finish()
}

/// The signature is the only credential here, so any page may read the reply, errors included.
pub(super) fn allow_any_origin(headers: &mut HeaderMap) {
    let exposed = HeaderValue::from_static("x-request-id, x-cordon-warning, retry-after");
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
}
