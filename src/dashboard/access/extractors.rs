//! Extractors that prove a session, and that a change was asked for by one of our own pages.

use std::collections::HashMap;
use std::future::{Ready, ready};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use actix_web::dev::Payload;
use actix_web::http::Method;
use actix_web::web::{Data, Form};
use actix_web::{FromRequest, HttpRequest};
use cordon_actors::Error;
use cordon_domain::{Account, Hash, ScanId, ScanKey, Secret};
use futures_util::future::LocalBoxFuture;
use ipnet::IpNet;

use super::{SESSION_COOKIE, SIGN_IN_COOKIE, cookie};
use crate::dashboard::Dashboard;
use crate::dashboard::problem::Problem;
use crate::http::AppState;
use crate::http::connections::vouch_for;

/// A live session of an enabled account. It is enough to read; a change takes [`Acting`].
pub struct SignedIn {
    pub state: Data<AppState>,
    pub dashboard: Data<Dashboard>,
    pub account: Account,
    pub session_token: Secret,
    pub csrf_token: Secret,
}

/// A session whose request also carries its CSRF token, in a header or a form.
pub struct Acting(pub SignedIn);

/// A form from before sign-in, whose CSRF token matches its cookie.
pub struct VisitorForm(HashMap<String, String>);

impl SignedIn {
    fn of(request: &HttpRequest) -> Result<Self, Problem> {
        let signed_out = || {
            let wanted = request.uri().path_and_query().filter(|_| request.method() == Method::GET);
            Problem::SignedOut { next: wanted.map(ToString::to_string) }
        };
        let state: &Data<AppState> = request.app_data().ok_or_else(signed_out)?;
        let session_token: Secret = cookie(request, SESSION_COOKIE).ok_or_else(signed_out)?;
        let dashboard: &Data<Dashboard> = request.app_data().ok_or_else(signed_out)?;
        let sessions = &dashboard.sessions;
        let session = sessions.resume(&session_token, state.cordon.now()).ok_or_else(signed_out)?;
        let account: Account = state.cordon.account(session.account)?;
        if account.disabled || Self::login_digest(&account) != session.login_digest {
            sessions.end(&session_token);
            return Err(signed_out());
        }
        vouch_for(request);
        Ok(Self {
            state: state.clone(),
            dashboard: dashboard.clone(),
            account,
            session_token,
            csrf_token: session.csrf_token,
        })
    }

    /// Changes whenever the password is set, even to the same one, since the salt is new.
    pub fn login_digest(account: &Account) -> Hash {
        Hash::of(account.login.as_ref().map_or("", |login| &login.password_hash).as_bytes())
    }

    pub fn scan_key(&self, id: &str) -> Result<ScanKey, Error> {
        Ok(ScanKey {
            account: self.account.id,
            scan: ScanId::parse(id).ok_or(Error::ScanNotFound)?,
        })
    }
}

impl FromRequest for SignedIn {
    type Error = Problem;
    type Future = Ready<Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Self::of(request))
    }
}

impl FromRequest for Acting {
    type Error = Problem;
    type Future = LocalBoxFuture<'static, Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let request: HttpRequest = request.clone();
        // With the token in a header, the body is a file, and is left for the handler.
        let header = request.headers().get("x-csrf-token").cloned();
        let mut form: Payload = if header.is_some() { Payload::None } else { payload.take() };
        Box::pin(async move {
            let user: SignedIn = SignedIn::of(&request)?;
            match header {
                Some(offered) => check_csrf(&request, &user.csrf_token, offered.as_bytes())?,
                None => drop(read_form(&request, &mut form, &user.csrf_token).await?),
            }
            Ok(Self(user))
        })
    }
}

impl VisitorForm {
    /// Empty if the field is absent.
    pub fn field(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }
}

impl FromRequest for VisitorForm {
    type Error = Problem;
    type Future = LocalBoxFuture<'static, Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let (request, mut payload) = (request.clone(), payload.take());
        Box::pin(async move {
            let expected: Secret = cookie(&request, SIGN_IN_COOKIE).ok_or(Problem::Forged)?;
            read_form(&request, &mut payload, &expected).await.map(Self)
        })
    }
}

async fn read_form(
    request: &HttpRequest,
    payload: &mut Payload,
    csrf_token: &Secret,
) -> Result<HashMap<String, String>, Problem> {
    let form = Form::<HashMap<String, String>>::from_request(request, payload).await;
    let Form(fields) =
        form.map_err(|error| Problem::Invalid(format!("Unreadable form: {error}")))?;
    check_csrf(request, csrf_token, fields.get("csrf").map_or("", String::as_str).as_bytes())?;
    Ok(fields)
}

fn check_csrf(request: &HttpRequest, expected: &Secret, offered: &[u8]) -> Result<(), Problem> {
    // Cookies ignore ports, so a server on another port of this host could plant one.
    let site = request.headers().get("sec-fetch-site");
    let is_foreign: bool = site.is_some_and(|site| site != "same-origin" && site != "none");
    if !is_foreign && expected.matches(offered) { Ok(()) } else { Err(Problem::Forged) }
}

/// The nearest hop that is not one of our proxies. Anything before it, the client made up.
pub fn client_address(request: &HttpRequest, proxies: &[IpNet]) -> IpAddr {
    let mut client: IpAddr =
        request.peer_addr().map_or(Ipv4Addr::UNSPECIFIED.into(), |peer| peer.ip().to_canonical());
    let hops = (request.headers().get_all("x-forwarded-for").rev())
        .flat_map(|header| header.as_bytes().rsplit(|byte| *byte == b','));
    let parse = |hop: &[u8]| {
        let hop: &str = str::from_utf8(hop).ok()?.trim();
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
