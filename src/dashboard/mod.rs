//! The account dashboard at `/dashboard` and the operator console at `/console`.
//!
//! The dashboard is rendered here, behind a session cookie. The console is a page with no data in
//! it, whose script calls the admin API with the admin token.

mod access;
mod assets;
mod format;
mod layout;
mod pages;
mod problem;

use std::sync::OnceLock;

use actix_web::middleware::DefaultHeaders;
use actix_web::web::{self, ServiceConfig, resource, scope};
use cordon_domain::AccountId;

use self::access::{Passwords, Sessions, Throttle};
use self::pages::{
    answer, console, decisions, docs, drop_zone, keys, overview, people, policies, report, review,
    scans, settings, sign_in,
};

/// With Trusted Types on and no policy allowed, no script can turn a string into markup.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

/// What the dashboard keeps between requests. None of it outlives the process.
#[derive(Default)]
pub struct Dashboard {
    sessions: Sessions,
    throttle: Throttle,
    passwords: Passwords,
    manual: OnceLock<Vec<docs::Chapter>>,
}

impl Dashboard {
    pub fn end_sessions(&self, account: AccountId) {
        self.sessions.end_all(account);
    }
}

pub fn routes(config: &mut ServiceConfig) {
    let dashboard = scope("/dashboard")
        .service(resource(["", "/"]).get(overview::show))
        .service(resource("/sign-in").get(sign_in::home).post(sign_in::sign_in))
        .service(resource("/sign-out").post(sign_in::sign_out))
        .service(resource("/setup").get(sign_in::show_setup).post(sign_in::set_up))
        .service(resource("/scans").get(scans::list).post(drop_zone::upload))
        .service(resource("/scans/{id}").get(report::show))
        .service(resource("/scans/{id}/outcome").get(drop_zone::outcome))
        .service(resource("/scans/{id}/redeliver").post(report::redeliver))
        .service(resource("/scans/{id}/review").post(review::decide))
        .service(resource("/scans/{id}/review/undo").post(review::undo))
        .service(resource("/scans/{id}/sanitized").get(pages::sanitized::download))
        .service(resource("/scans/{id}/forward").post(answer::forward))
        .service(resource("/scans/{id}/pictures/{finding}").get(review::picture))
        .service(resource("/erase").post(scans::erase))
        .service(resource("/review").get(review::queue))
        .service(resource("/decisions").get(decisions::list))
        .service(resource("/decisions/{id}/delete").post(decisions::delete))
        .service(resource("/policies").get(policies::list).post(policies::save))
        .service(resource("/new-policy").get(policies::new))
        .service(resource("/policies/{name}").get(policies::edit))
        .service(resource("/policies/{name}/delete").post(policies::delete))
        .service(resource("/settings/people").get(people::show).post(people::invite))
        .service(resource("/settings/people/{id}/remove").post(people::remove))
        .service(resource(["/settings", "/settings/api-keys"]).get(keys::show).post(keys::create))
        .service(resource("/settings/api-keys/regenerate").post(keys::regenerate))
        .service(resource("/settings/api-keys/{id}/revoke").post(keys::revoke))
        .service(resource("/settings/webhook-secret/rotate").post(keys::rotate_secret))
        .service(
            resource("/settings/endpoints").get(pages::endpoints::show).post(pages::endpoints::add),
        )
        .service(resource("/settings/endpoints/{name}/test").post(pages::endpoints::test))
        .service(resource("/settings/endpoints/{name}/delete").post(pages::endpoints::delete))
        .service(resource("/settings/plan").get(settings::plan))
        .service(resource(["/docs", "/docs/{page}"]).get(docs::show))
        .service(resource("/assets/{name}").get(assets::serve))
        .default_service(web::to(problem::not_found));
    config
        .service(dashboard.wrap(security_headers()))
        .service(resource(["/console", "/console/"]).get(console::show).wrap(security_headers()));
}

fn security_headers() -> DefaultHeaders {
    DefaultHeaders::new()
        .add(("content-security-policy", CONTENT_SECURITY_POLICY))
        // The setup page's address holds its token.
        .add(("referrer-policy", "no-referrer"))
        .add(("x-frame-options", "DENY"))
        .add(("cross-origin-opener-policy", "same-origin"))
        .add(("cross-origin-resource-policy", "same-origin"))
}
