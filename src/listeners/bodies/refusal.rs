//! Why a body does not go on, in words for the person who sent it.

use std::sync::Arc;

use actix_web::error::PayloadError;
use cordon_actors::Error;
use cordon_domain::{Reason, Scan};
use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use maud::{DOCTYPE, html};
use serde::Serialize;

use crate::http::error::{ApiError, RETRY_AFTER_SECS};

pub struct Refusal {
    pub status: StatusCode,
    /// There is at least one.
    pub reasons: Vec<Reason>,
    /// The scan of the file that is not publishable.
    pub scan: Option<Arc<Scan>>,
    /// For the operator's log, and not for the sender.
    cause: Option<String>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct RefusalBody<'a> {
    error: String,
    reasons: &'a [Reason],
    file_name: Option<&'a str>,
    scan_id: Option<String>,
}

impl Refusal {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        let reasons = vec![Reason { code, message: message.into() }];
        Self { status, reasons, scan: None, cause: None }
    }

    pub fn malformed(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "malformed", message)
    }

    pub(super) fn unsupported(message: &str) -> Self {
        Self::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported", message)
    }

    pub fn caused_by(self, cause: impl ToString) -> Self {
        Self { cause: Some(cause.to_string()), ..self }
    }

    pub(super) fn of(scan: Arc<Scan>) -> Self {
        let reasons = scan.all_reasons();
        let status = match reasons.iter().all(|reason| reason.code == "try_again") {
            true => StatusCode::SERVICE_UNAVAILABLE,
            false => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self { status, reasons, scan: Some(scan), cause: None }
    }

    pub fn log(&self, listener: &str) {
        let codes = Vec::from_iter(self.reasons.iter().map(|reason| reason.code)).join(",");
        let (status, scan_id) = (self.status.as_u16(), self.scan_id());
        match &self.cause {
            Some(cause) => tracing::warn!(listener, status, cause, "could not serve a request"),
            None => tracing::info!(listener, status, reasons = codes, scan_id, "refused a request"),
        }
    }

    /// A page if the request's headers ask for one, and else JSON.
    pub fn response(&self, request: &HeaderMap) -> Response<String> {
        let error =
            Vec::from_iter(self.reasons.iter().map(|reason| reason.message.as_str())).join(" ");
        let file_name = self.scan.as_ref().and_then(|scan| scan.file.as_ref()?.name.as_deref());
        let body =
            RefusalBody { error, reasons: &self.reasons, file_name, scan_id: self.scan_id() };
        let mut accepted = request.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
        let (content_type, text) = match accepted.any(|types| types.starts_with("text/html")) {
            true => ("text/html; charset=utf-8", self.page(&body)),
            false => ("application/json", serde_json::to_string(&body).unwrap_or_default()),
        };
        let mut response = Response::new(text);
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, RETRY_AFTER_SECS.into());
        }
        response
    }

    fn scan_id(&self) -> Option<String> {
        self.scan.as_ref().map(|scan| scan.key.scan.to_string())
    }

    fn page(&self, body: &RefusalBody<'_>) -> String {
        let title = match self.status {
            StatusCode::UNPROCESSABLE_ENTITY => "This file was not accepted",
            status if status.is_server_error() => "Please try again shortly",
            _ => "This request was not accepted",
        };
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                meta name="color-scheme" content="light dark";
                title { (title) }
                body style="font: 1rem/1.5 system-ui; max-width: 36rem; margin: 4rem auto; padding: 0 1rem" {
                    h1 { (title) }
                    @if let Some(name) = body.file_name { p { b { bdi { (name) } } } }
                    @for reason in body.reasons { p { (reason.message) } }
                    @if let Some(id) = &body.scan_id { p { small { "Reference: " (id) } } }
                }
            }
        };
        page.into_string()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::TooLarge(_) => ApiError::from(error).into(),
            Error::QuotaExceeded => {
                let message = "No more files can be accepted for now.";
                Self::new(StatusCode::TOO_MANY_REQUESTS, "quota", message).caused_by(error)
            }
            _ => {
                let message = "The file could not be checked just now. Please try again.";
                let cause = match error {
                    Error::Storage(cause) => cause,
                    other => other.to_string(),
                };
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "try_again", message).caused_by(cause)
            }
        }
    }
}

impl From<ApiError> for Refusal {
    fn from(ApiError { status, error }: ApiError) -> Self {
        let (status, code) = match status.as_u16() {
            408 => (StatusCode::REQUEST_TIMEOUT, "stalled"),
            413 => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            _ => (StatusCode::BAD_REQUEST, "malformed"),
        };
        Self::new(status, code, format!("{error}."))
    }
}

impl From<PayloadError> for Refusal {
    fn from(error: PayloadError) -> Self {
        ApiError::from(error).into()
    }
}
