//! Extractors that prove who is calling. A handler that takes one cannot run without it.

use std::future::{Ready, ready};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use actix_web::dev::Payload;
use actix_web::http::{StatusCode, header};
use actix_web::web::Data;
use actix_web::{FromRequest, HttpMessage, HttpRequest};
use base64::prelude::{BASE64_STANDARD, Engine};
use cordon_actors::{AuditedCordon, Error};
use cordon_domain::{Account, AccountId, ApiKey, KeyId, ScanId, ScanKey, Scope, Secret};
use ipnet::IpNet;

use super::AppState;
use super::connections::mark_authenticated;
use super::error::ApiError;

/// The account whose API key the request carries, and that key, which has the route's scope.
pub struct Caller(pub Account, ApiKey);

/// The request carries the admin token.
pub struct Operator(Data<AppState>);

/// Whose request it is, for the log.
#[derive(Clone, Copy)]
pub struct Identity {
    pub account: AccountId,
    pub key: Option<KeyId>,
}

impl Operator {
    pub fn editor(&self) -> AuditedCordon {
        self.0.cordon.by("admin")
    }
}

impl Caller {
    fn of(request: &HttpRequest) -> Result<Self, ApiError> {
        let offered = request.app_data::<Data<AppState>>().zip(request.headers().get("x-api-key"));
        let found =
            offered.map_or(Ok(None), |(state, key)| state.cordon.authenticate(key.as_bytes()))?;
        let (account, key) =
            found.ok_or(ApiError::new(StatusCode::UNAUTHORIZED, "Invalid or missing API key"))?;
        let (key_id, needed) = (key.record.id(), scopes_for(request));
        mark_authenticated(request);
        request.extensions_mut().insert(Identity { account: account.id, key: Some(key_id) });
        if !needed.iter().any(|scope| key.scopes.contains(scope)) {
            return Err(ApiError::new(
                StatusCode::FORBIDDEN,
                format!("This API key lacks the scope {}", needed[0]),
            ));
        }
        Ok(Self(account, key))
    }

    pub fn editor(&self, state: &AppState) -> AuditedCordon {
        state.cordon.by(self.1.record.id())
    }

    pub fn hides_reviewer(&self) -> bool {
        self.1.hides_reviewer()
    }

    /// Text that is not a scan id names no scan, so it gets the same answer as an unknown id.
    pub fn scan_key(&self, id: &str) -> Result<ScanKey, Error> {
        let scan = ScanId::parse(id).ok_or(Error::ScanNotFound)?;
        Ok(ScanKey { account: self.0.id, scan })
    }
}

impl FromRequest for Caller {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Self::of(request))
    }
}

/// A key needs one of these. A route that is not named here takes `manage`, unless it only reads.
fn scopes_for(request: &HttpRequest) -> &'static [Scope] {
    match (request.method().as_str(), request.match_pattern().unwrap_or_default().as_str()) {
        ("POST", "/v1/scan") | ("GET", "/v1/scan/{id}") => &[Scope::Scan],
        ("GET", "/v1/types") => &[Scope::Read, Scope::Manage, Scope::Scan],
        ("GET", "/v1/policies" | "/v1/policies/{name}" | "/v1/decisions" | "/v1/rescans/{id}") => {
            &[Scope::Read, Scope::Manage]
        }
        // An endpoint's URL may hold a secret.
        ("GET", "/v1/endpoints" | "/v1/endpoints/{name}") => &[Scope::Manage],
        ("GET", _) => &[Scope::Read],
        _ => &[Scope::Manage],
    }
}

impl FromRequest for Operator {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(match request.app_data::<Data<AppState>>() {
            Some(state) if has_bearer(request, &state.admin_token) => Ok(Self(state.clone())),
            _ => Err(ApiError::new(StatusCode::UNAUTHORIZED, "Invalid or missing admin token")),
        })
    }
}

pub(super) fn has_bearer(request: &HttpRequest, token: &Secret) -> bool {
    let offered = credential(request, "bearer");
    offered
        .filter(|offered| token.matches(offered.as_bytes()))
        .inspect(|_| mark_authenticated(request))
        .is_some()
}

/// Basic authentication under any name, which is all that Ceph can send.
pub(super) fn has_password(request: &HttpRequest, token: &Secret) -> bool {
    let login =
        credential(request, "basic").and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
    let password = login.as_deref().and_then(|login| login.splitn(2, |byte| *byte == b':').nth(1));
    password
        .filter(|password| token.matches(password))
        .inspect(|_| mark_authenticated(request))
        .is_some()
}

fn credential<'a>(request: &'a HttpRequest, scheme: &str) -> Option<&'a str> {
    let (named, offered) =
        request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    named.eq_ignore_ascii_case(scheme).then(|| offered.trim())
}

/// The nearest hop that is not one of our proxies. Anything before it, the client made up.
pub fn client_address(request: &HttpRequest, proxies: &[IpNet]) -> IpAddr {
    let mut client =
        request.peer_addr().map_or(Ipv4Addr::UNSPECIFIED.into(), |peer| peer.ip().to_canonical());
    let hops = (request.headers().get_all("x-forwarded-for").rev())
        .flat_map(|header| header.as_bytes().rsplit(|byte| *byte == b','));
    let parse = |hop: &[u8]| {
        let hop = str::from_utf8(hop).ok()?.trim();
        hop.parse().or_else(|_| hop.parse().map(|with_port: SocketAddr| with_port.ip())).ok()
    };
    for hop in hops.map_while(parse) {
        if !proxies.iter().any(|network| network.contains(&client)) {
            break;
        }
        client = hop.to_canonical();
    }
    client
}
