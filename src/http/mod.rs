//! The HTTP API: its routes, and the state that their handlers share.

pub mod admin;
pub mod auth;
pub mod body;
mod buckets;
pub mod connections;
mod decisions;
pub mod endpoints;
pub mod error;
mod health;
mod middleware;
pub mod multipart;
mod openapi;
mod policies;
mod presigned;
pub mod query;
mod rescans;
pub mod scans;
pub mod submit;
pub mod transfers;
pub mod wire;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use actix_web::body::MessageBody;
use actix_web::dev::{ServiceFactory, ServiceRequest, ServiceResponse};
use actix_web::http::Method;
use actix_web::web::{self, Data, ServiceConfig};
use actix_web::{App, Error};
use cordon_actors::Cordon;
use cordon_domain::{AccountId, DestinationGuard, Secret};
use ipnet::IpNet;

pub use self::middleware::OverTls;
use crate::config::Config;

pub struct AppState {
    pub cordon: Cordon,
    /// Like `upload_url`, without a trailing slash.
    pub base_url: String,
    upload_url: String,
    pub admin_token: Secret,
    /// By the name of the bucket.
    events_tokens: HashMap<String, Secret>,
    guard: DestinationGuard,
    transfer_guard: DestinationGuard,
    pub trusted_proxies: Vec<IpNet>,
    stall_limit: Duration,
    on_account_disabled: AccountListener,
}

pub type AccountListener = Box<dyn Fn(AccountId) + Send + Sync>;

impl AppState {
    pub fn new(
        cordon: Cordon,
        config: &Config,
        bound: SocketAddr,
        admin_token: Secret,
        on_account_disabled: AccountListener,
    ) -> Self {
        Self {
            cordon,
            base_url: config.base_url(bound),
            upload_url: config.upload_url(bound),
            admin_token,
            events_tokens: (config.buckets.iter())
                .filter_map(|(name, bucket)| Some((name.clone(), bucket.events_token.clone()?)))
                .collect(),
            guard: config.destination_guard(),
            transfer_guard: config.transfer_guard(),
            trusted_proxies: config.server.trusted_proxies.clone(),
            stall_limit: Duration::from_secs(config.upload.stall_secs),
            on_account_disabled,
        }
    }

    /// The one-time link that sets an account's dashboard login.
    pub fn invitation_url(&self, token: &Secret) -> String {
        format!("{}/dashboard/setup?token={}", self.base_url, token.expose())
    }
}

pub fn app(
    state: Arc<AppState>,
) -> App<
    impl ServiceFactory<
        ServiceRequest,
        Config = (),
        Response = ServiceResponse<impl MessageBody>,
        Error = Error,
        InitError = (),
    >,
> {
    App::new()
        .app_data(Data::from(state))
        .wrap(actix_web::middleware::from_fn(middleware::around_every_request))
        .configure(routes)
        .configure(admin::routes)
}

fn routes(config: &mut ServiceConfig) {
    let preflight = web::method(Method::OPTIONS).to(presigned::preflight);
    config
        .service(web::resource("/v1/scan").post(submit::submit))
        .service(web::resource("/v1/scan/{id}").get(scans::get).delete(scans::delete))
        .service(web::resource("/healthz").get(health::healthz).head(health::healthz))
        .service(web::resource("/readyz").get(health::readyz).head(health::readyz))
        .service(web::resource("/v1/scan/{id}/report").get(scans::report))
        .service(web::resource("/v1/scan/{id}/redeliver").post(scans::redeliver))
        .service(web::resource("/v1/scan/{id}/file").get(scans::file))
        .service(web::resource("/v1/scan/{id}/sanitized").get(scans::sanitized))
        .service(web::resource("/v1/types").get(policies::types))
        .service(
            web::resource("/v1/scan/{id}/review")
                .post(decisions::review)
                .delete(decisions::undo_review),
        )
        .service(web::resource("/v1/scan/{id}/forward").post(transfers::forward))
        .service(web::resource("/v1/decisions").get(decisions::list).post(decisions::create))
        .service(web::resource("/v1/decisions/{id}").delete(decisions::delete))
        .service(web::resource("/v1/policies").get(policies::list))
        .service(
            web::resource("/v1/policies/{name}")
                .get(policies::get)
                .put(policies::put)
                .delete(policies::delete),
        )
        .service(web::resource("/v1/scans").get(scans::list).delete(scans::erase))
        .service(web::resource("/v1/rescans").post(rescans::start))
        .service(web::resource("/v1/rescans/{id}").get(rescans::get))
        .service(web::resource("/v1/endpoints").get(endpoints::list))
        .service(
            web::resource("/v1/endpoints/{name}")
                .get(endpoints::get)
                .put(endpoints::put)
                .delete(endpoints::delete),
        )
        .service(web::resource("/v1/usage").get(scans::usage))
        .service(web::resource("/v1/upload/{id}").put(presigned::put).route(preflight))
        .service(web::resource("/buckets/{name}/events").post(buckets::events))
        .service(web::resource("/openapi.json").get(openapi::document));
}
