//! What every request gets: an id, the HTTPS rule, a drained body, JSON errors, a log line.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Instant;

use actix_web::body::BoxBody;
use actix_web::dev::{Payload, ServiceRequest, ServiceResponse};
use actix_web::http::header::{self, HeaderName, HeaderValue};
use actix_web::http::{Method, StatusCode};
use actix_web::middleware::Next;
use actix_web::web::Data;
use actix_web::{Error, HttpMessage};
use cordon_actors::random_id_bits;
use cordon_domain::{RequestId, ScanId};
use tracing::Instrument;
use ulid::Ulid;

use super::auth::{Identity, client_address};
use super::body::SharedBody;
use super::connections::InUse;
use super::error::ApiError;
use super::{AppState, presigned};

/// Set on each connection by the listener.
pub struct OverTls(pub bool);

pub(super) async fn around_every_request(
    state: Data<AppState>,
    mut request: ServiceRequest,
    next: Next<BoxBody>,
) -> Result<ServiceResponse, Error> {
    let (started, _in_use) = (Instant::now(), InUse::by(request.request()));
    let request_id = RequestId(Ulid::from_parts(state.cordon.now().0, random_id_bits()).0);
    let span = tracing::info_span!("request", %request_id);

    let body = match request.take_payload() {
        Payload::None => None,
        payload => Some(SharedBody::new(payload, state.stall_limit)),
    };
    if let Some(body) = &body {
        request.set_payload(Payload::Stream { payload: Box::pin(body.clone()) });
    }
    let mut response = if is_https(&state, &request) {
        next.call(request).instrument(span.clone()).await?
    } else {
        request.error_response(ApiError::invalid("HTTPS is required"))
    };
    if let Some(body) = body {
        body.drain().await;
    }
    if is_bare_error(&response) {
        response = as_json_error(response);
    }

    let allows_any_origin = response.request().path().starts_with(presigned::PATH_PREFIX);
    let headers = response.headers_mut();
    if let Ok(value) = HeaderValue::try_from(request_id.to_string()) {
        headers.insert(HeaderName::from_static("x-request-id"), value);
    }
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if !headers.contains_key(header::CACHE_CONTROL) {
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    }
    if let Some(warning) = state.cordon.warning() {
        let warning = HeaderValue::from_static(warning.message());
        headers.insert(HeaderName::from_static("x-cordon-warning"), warning);
    }
    if allows_any_origin {
        presigned::allow_any_origin(headers);
    }
    span.in_scope(|| record(&state, &response, started));
    Ok(response)
}

fn is_https(state: &AppState, request: &ServiceRequest) -> bool {
    let peer = request.peer_addr().map(|address| address.ip().to_canonical());
    let from_proxy =
        peer.is_some_and(|ip| state.trusted_proxies.iter().any(|network| network.contains(&ip)));
    // The last value is the proxy's own; a client may have sent the earlier ones.
    let forwarded = request.headers().get_all("x-forwarded-proto").last().filter(|_| from_proxy);
    match forwarded.and_then(|value| value.as_bytes().rsplit(|byte| *byte == b',').next()) {
        Some(scheme) => scheme.trim_ascii().eq_ignore_ascii_case(b"https"),
        None => request.conn_data::<OverTls>().is_some_and(|tls| tls.0),
    }
}

/// An error that actix made up, such as an unknown route's or a wrong method's.
fn is_bare_error(response: &ServiceResponse) -> bool {
    let content_type = response.headers().get(header::CONTENT_TYPE);
    response.status().as_u16() >= 400
        && content_type.is_none_or(|value| value.as_bytes().starts_with(b"text/plain"))
}

fn as_json_error(response: ServiceResponse) -> ServiceResponse {
    let allow = response.headers().get(header::ALLOW).cloned();
    let status = response.status();
    let message = match status {
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::METHOD_NOT_ALLOWED => "Method not allowed",
        _ => status.canonical_reason().unwrap_or("Error"),
    };
    let mut json = response.error_response(ApiError::new(status, message));
    allow.into_iter().for_each(|allow| drop(json.headers_mut().insert(header::ALLOW, allow)));
    json
}

/// Only the route's pattern is logged: a path or a query may hold a signature or a key.
fn record(state: &AppState, response: &ServiceResponse, started: Instant) {
    let request = response.request();
    let route = request.match_pattern().map_or("unmatched", |pattern| interned(&pattern));
    let known = [
        Method::GET,
        Method::POST,
        Method::PUT,
        Method::PATCH,
        Method::DELETE,
        Method::HEAD,
        Method::OPTIONS,
    ];
    let method = if known.contains(request.method()) {
        interned(request.method().as_str())
    } else {
        "other"
    };
    let (status, time) = (response.status(), started.elapsed());
    state.cordon.metrics().observe_request(method, route, interned(status.as_str()), time);
    let scan_id = (request.extensions().get::<ScanId>().copied())
        .or_else(|| ScanId::parse(request.match_info().get("id")?));
    let (scan_id, micros) = (scan_id.map(tracing::field::display), time.as_micros() as u64);
    let identity: Option<Identity> = request.extensions().get().copied();
    let account_id = identity.map(|identity| tracing::field::display(identity.account));
    let key_id = identity.and_then(|identity| identity.key).map(tracing::field::display);
    let client = client_address(request, &state.trusted_proxies);
    tracing::info!(method, route, status = status.as_u16(), scan_id, account_id, key_id, %client, micros, "request");
}

/// For values from small fixed sets only, since each is kept for good.
fn interned(text: &str) -> &'static str {
    thread_local!(static KNOWN: RefCell<HashSet<&'static str>> = RefCell::default());
    KNOWN.with_borrow_mut(|known| {
        known.get(text).copied().unwrap_or_else(|| {
            let kept = text.to_owned().leak();
            known.insert(kept);
            kept
        })
    })
}
