//! The two cookies. The `__Host-` prefix keeps a sibling domain from planting either.

use actix_web::HttpRequest;
use actix_web::http::header::{COOKIE, HeaderName, SET_COOKIE};
use cordon_domain::Secret;

pub const SESSION_COOKIE: &str = "__Host-cordon-session";
/// Holds the CSRF token of the forms that come before a session.
pub const SIGN_IN_COOKIE: &str = "__Host-cordon-sign-in";

/// `Lax`, so that a link to a report from a chat or a ticket opens signed in.
const ATTRIBUTES: &str = "Path=/; Secure; HttpOnly; SameSite=Lax";
const TOKEN_CHARS: usize = 43;

/// The token in the named cookie. actix's parser is no use here: it gives up on all cookies when
/// another application on the same host has set one that is not UTF-8.
pub fn cookie(request: &HttpRequest, name: &str) -> Option<Secret> {
    let is_token = |value: &&str| {
        value.len() == TOKEN_CHARS
            && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    (request.headers().get_all(COOKIE))
        .flat_map(|header| header.as_bytes().split(|byte| *byte == b';'))
        .filter_map(|pair| str::from_utf8(pair).ok()?.trim().strip_prefix(name)?.strip_prefix('='))
        .find(is_token)
        .map(|value| Secret::new(value.to_owned()))
}

pub fn set_cookie(name: &str, token: &Secret) -> (HeaderName, String) {
    (SET_COOKIE, format!("{name}={}; {ATTRIBUTES}", token.expose()))
}

pub fn expired_cookie(name: &str) -> (HeaderName, String) {
    (SET_COOKIE, format!("{name}=; {ATTRIBUTES}; Max-Age=0"))
}
