//! The operator's routes. Every handler here takes an [`Operator`](super::auth::Operator).

pub mod accounts;
pub mod actors;
pub(super) mod data;

use actix_web::web::{ServiceConfig, resource};

pub(super) fn routes(config: &mut ServiceConfig) {
    config
        .service(resource("/admin/accounts").post(accounts::create).get(accounts::list))
        .service(resource("/admin/accounts/{id}").get(accounts::get).patch(accounts::change))
        .service(resource("/admin/accounts/{id}/regenerate-key").post(accounts::regenerate_key))
        .service(
            resource("/admin/accounts/{id}/rotate-webhook-secret")
                .post(accounts::rotate_webhook_secret),
        )
        .service(resource("/admin/accounts/{id}/invite").post(accounts::invite))
        .service(resource("/admin/actors").get(actors::list))
        .service(resource("/admin/actors/{id}").get(actors::get))
        .service(resource("/admin/actors/{id}/restart").post(actors::restart))
        .service(resource("/admin/backup").get(data::backup))
        .service(resource("/admin/check").get(data::check))
        .service(resource("/metrics").get(data::metrics));
}
