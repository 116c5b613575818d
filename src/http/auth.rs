//! Extractors that prove who is calling. A handler that takes one cannot run without it.

use std::future::{Ready, ready};

use actix_web::dev::Payload;
use actix_web::http::{StatusCode, header};
use actix_web::web::Data;
use actix_web::{FromRequest, HttpRequest};
use cordon_actors::Error;
use cordon_domain::{Account, ScanId, ScanKey, Secret};

use super::AppState;
use super::connections::vouch_for;
use super::error::ApiError;

/// The account whose API key the request carries.
pub struct Caller(pub Account);

/// The request carries the admin token.
pub struct Operator;

impl Caller {
    /// Text that is not a scan id names no scan, so it gets the same answer as an unknown id.
    pub fn scan_key(&self, id: &str) -> Result<ScanKey, Error> {
        let scan: ScanId = ScanId::parse(id).ok_or(Error::ScanNotFound)?;
        Ok(ScanKey { account: self.0.id, scan })
    }
}

fn state(request: &HttpRequest) -> Option<&AppState> {
    request.app_data::<Data<AppState>>().map(Data::get_ref)
}

impl FromRequest for Caller {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let offered = state(request).zip(request.headers().get("x-api-key"));
        let found =
            offered.map_or(Ok(None), |(state, key)| state.cordon.authenticate(key.as_bytes()));
        let refusal = || ApiError::new(StatusCode::UNAUTHORIZED, "Invalid or missing API key");
        let caller =
            found.map_err(ApiError::from).and_then(|account| account.map(Self).ok_or_else(refusal));
        ready(caller.inspect(|_| vouch_for(request)))
    }
}

impl FromRequest for Operator {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(match state(request) {
            Some(state) if has_bearer(request, &state.admin_token) => Ok(Self),
            _ => Err(ApiError::new(StatusCode::UNAUTHORIZED, "Invalid or missing admin token")),
        })
    }
}

pub(super) fn has_bearer(request: &HttpRequest, token: &Secret) -> bool {
    (request.headers().get(header::AUTHORIZATION))
        .and_then(|value| value.to_str().ok()?.split_once(' '))
        .filter(|(scheme, offered)| {
            scheme.eq_ignore_ascii_case("bearer") && token.matches(offered.trim().as_bytes())
        })
        .inspect(|_| vouch_for(request))
        .is_some()
}
