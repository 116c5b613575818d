//! Extractors that prove a session, and that a change was asked for by one of our own pages.

use std::collections::HashMap;
use std::future::{Ready, ready};

use actix_web::dev::Payload;
use actix_web::http::{Method, StatusCode};
use actix_web::web::{Data, Form};
use actix_web::{FromRequest, HttpMessage, HttpRequest};
use cordon_actors::{AuditedCordon, Error};
use cordon_domain::{Account, Hash, Login, Role, ScanId, ScanKey, Secret};
use futures_util::future::LocalBoxFuture;

use super::Notice;
use super::{SESSION_COOKIE, SIGN_IN_COOKIE, cookie};
use crate::dashboard::Dashboard;
use crate::dashboard::problem::Problem;
use crate::http::AppState;
use crate::http::auth::Identity;
use crate::http::connections::mark_authenticated;
use crate::http::error::ApiError;

/// All that a moderator may ask for, so that a new page is an owner's until it is listed here.
const FOR_MODERATORS: [(Method, &str); 14] = [
    (Method::GET, "/dashboard"),
    (Method::GET, "/dashboard/"),
    (Method::POST, "/dashboard/sign-out"),
    (Method::GET, "/dashboard/review"),
    (Method::GET, "/dashboard/decisions"),
    (Method::POST, "/dashboard/decisions/{id}/delete"),
    (Method::GET, "/dashboard/scans"),
    (Method::GET, "/dashboard/scans/{id}"),
    (Method::POST, "/dashboard/scans/{id}/review"),
    (Method::POST, "/dashboard/scans/{id}/review/undo"),
    (Method::POST, "/dashboard/scans/{id}/forward"),
    (Method::GET, "/dashboard/scans/{id}/pictures/{finding}"),
    (Method::GET, "/dashboard/docs"),
    (Method::GET, "/dashboard/docs/{page}"),
];

/// A live session of an enabled account. It is enough to read; a change takes [`CsrfChecked`].
pub struct SignedIn {
    pub state: Data<AppState>,
    pub dashboard: Data<Dashboard>,
    pub account: Account,
    pub email: String,
    pub role: Role,
    pub session_token: Secret,
    pub csrf_token: Secret,
    /// Where a report leads back to.
    pub scan_list: Option<String>,
    pub last_reviewed: Option<ScanId>,
    /// What a form has left for this page to say.
    pub notice: Option<Notice>,
}

/// A session whose request also carries its CSRF token, in a header or a form.
pub struct CsrfChecked(pub SignedIn, pub Fields);

/// A form from before sign-in, whose CSRF token matches its cookie.
pub struct VisitorForm(pub Fields);

#[derive(Default)]
pub struct Fields(HashMap<String, String>);

impl SignedIn {
    fn of(request: &HttpRequest) -> Result<Self, Problem> {
        let signed_out = || match request.method() == Method::GET {
            true => Problem::SignedOut {
                next: request.uri().path_and_query().map(ToString::to_string),
                is_unsaved: false,
            },
            false => {
                let next = page_of_form(request.path());
                Problem::SignedOut { is_unsaved: next.is_some(), next }
            }
        };
        let state: &Data<AppState> = request.app_data().ok_or_else(signed_out)?;
        let session_token = cookie(request, SESSION_COOKIE).ok_or_else(signed_out)?;
        let dashboard: &Data<Dashboard> = request.app_data().ok_or_else(signed_out)?;
        let sessions = &dashboard.sessions;
        let session = sessions.resume(&session_token, state.cordon.now()).ok_or_else(signed_out)?;
        let account = match state.cordon.account(session.account) {
            Err(Error::AccountNotFound) => return Err(signed_out()),
            found => found?,
        };
        let mut logins =
            account.seats.iter().filter_map(|seat| Some((seat.login.clone()?, seat.role)));
        let own = logins.find(|(login, _)| Self::login_digest(login) == session.login_digest);
        let Some((Login { email, .. }, role)) = own.filter(|_| !account.disabled) else {
            sessions.end(&session_token);
            return Err(signed_out());
        };
        let asked = (request.method().clone(), &*request.match_pattern().unwrap_or_default());
        if role == Role::Moderator && !FOR_MODERATORS.contains(&asked) {
            return Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "Only the account's owners may do this",
            )
            .into());
        }
        mark_authenticated(request);
        request.extensions_mut().insert(Identity { account: account.id, key: None });
        // A page that refreshes itself shows only its live parts, and would lose a notice.
        let is_shown = request.method() == Method::GET
            && request.headers().get("sec-fetch-dest").is_none_or(|place| place != "empty");
        let address = request.uri().path_and_query().filter(|_| is_shown);
        Ok(Self {
            notice: address
                .and_then(|address| sessions.take_notice(&session_token, address.as_str())),
            last_reviewed: session.last_reviewed,
            state: state.clone(),
            dashboard: dashboard.clone(),
            account,
            email,
            role,
            session_token,
            csrf_token: session.csrf_token,
            scan_list: session.scan_list,
        })
    }

    /// Changes whenever the password is set, even to the same one, since the salt is new.
    pub fn login_digest(login: &Login) -> Hash {
        Hash::of(login.password_hash.as_bytes())
    }

    pub fn editor(&self) -> AuditedCordon {
        self.state.cordon.by(&self.email)
    }

    pub fn is_owner(&self) -> bool {
        self.role == Role::Owner
    }

    pub fn scan_key(&self, id: &str) -> Result<ScanKey, Error> {
        Ok(ScanKey {
            account: self.account.id,
            scan: ScanId::parse(id).ok_or(Error::ScanNotFound)?,
        })
    }
}

/// The page whose form posts to this path. Pages send no `Referer`.
fn page_of_form(path: &str) -> Option<String> {
    Some(match path.split('/').skip(2).collect::<Vec<&str>>()[..] {
        [] | ["sign-out"] => return None,
        ["settings", "people", ..] => "/dashboard/settings/people".into(),
        ["settings", ..] => "/dashboard/settings/api-keys".into(),
        ["scans", id, _] => format!("/dashboard/scans/{id}"),
        ["erase"] => "/dashboard/scans".into(),
        [section, ..] => format!("/dashboard/{section}"),
    })
}

impl FromRequest for SignedIn {
    type Error = Problem;
    type Future = Ready<Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Self::of(request))
    }
}

impl FromRequest for CsrfChecked {
    type Error = Problem;
    type Future = LocalBoxFuture<'static, Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let request = request.clone();
        // With the token in a header, the body is a file, and is left for the handler.
        let header = request.headers().get("x-csrf-token").cloned();
        let mut form = if header.is_some() { Payload::None } else { payload.take() };
        Box::pin(async move {
            let user = SignedIn::of(&request)?;
            let fields = match header {
                Some(offered) => check_csrf(&request, &user.csrf_token, offered.as_bytes())
                    .map(|()| Fields::default())?,
                None => read_form(&request, &mut form, &user.csrf_token).await?,
            };
            Ok(Self(user, fields))
        })
    }
}

impl Fields {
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
            let expected = cookie(&request, SIGN_IN_COOKIE).ok_or(Problem::Forged)?;
            read_form(&request, &mut payload, &expected).await.map(Self)
        })
    }
}

async fn read_form(
    request: &HttpRequest,
    payload: &mut Payload,
    csrf_token: &Secret,
) -> Result<Fields, Problem> {
    let form = Form::<HashMap<String, String>>::from_request(request, payload).await;
    let Form(fields) =
        form.map_err(|error| Problem::Invalid(format!("Unreadable form: {error}")))?;
    check_csrf(request, csrf_token, fields.get("csrf").map_or("", String::as_str).as_bytes())?;
    Ok(Fields(fields))
}

fn check_csrf(request: &HttpRequest, expected: &Secret, offered: &[u8]) -> Result<(), Problem> {
    // Cookies ignore ports, so a server on another port of this host could plant one.
    let site = request.headers().get("sec-fetch-site");
    let is_foreign = site.is_some_and(|site| site != "same-origin" && site != "none");
    if !is_foreign && expected.matches(offered) { Ok(()) } else { Err(Problem::Forged) }
}
