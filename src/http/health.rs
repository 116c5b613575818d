//! `/healthz` and `/readyz`.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::web::{Data, Json};
use cordon_actors::Cordon;
use cordon_domain::EngineKind;
use cordon_engines::{Availability, EngineStatus, SignatureWarning};
use serde::Serialize;
use utoipa::ToSchema;

use super::AppState;

#[derive(Serialize, ToSchema)]
pub(super) struct Health {
    #[schema(example = "ok")]
    status: &'static str,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Readiness {
    /// Whether both engines can scan.
    ready: bool,
    engines: Engines,
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<&'static str>,
}

#[derive(Serialize, ToSchema)]
struct Engines {
    #[schema(value_type = EngineHealth, required)]
    virus: Option<EngineHealth>,
    #[schema(value_type = EngineHealth, required)]
    nsfw: Option<EngineHealth>,
}

#[derive(Serialize, ToSchema)]
struct EngineHealth {
    /// `ready`, `starting` or `down`.
    state: &'static str,
    /// What is wrong, and the remedy.
    reason: Option<String>,
    /// The signatures or the model in use.
    version: Option<String>,
    /// Of the newest official signatures, if any are loaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    signature_age_seconds: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    test_signatures: bool,
}

impl EngineHealth {
    fn of(cordon: &Cordon, status: EngineStatus) -> Self {
        Self {
            state: match status.availability {
                Availability::Ready => "ready",
                Availability::Starting => "starting",
                Availability::Down(_) => "down",
            },
            signature_age_seconds: cordon.signature_age(&status).map(|age| age.as_secs()),
            reason: status.reason,
            version: status.version,
            test_signatures: status.warning == Some(SignatureWarning::TestSignatures),
        }
    }
}

/// Is the process alive?
#[utoipa::path(
    get, path = "/healthz", tag = "Health", operation_id = "health",
    responses((status = 200, description = "It is", body = Health)),
)]
pub(super) async fn healthz() -> Json<Health> {
    Json(Health { status: "ok" })
}

/// Can both engines scan?
#[utoipa::path(
    get, path = "/readyz", tag = "Health", operation_id = "readiness",
    responses(
        (status = 200, description = "They can", body = Readiness),
        (status = 503, description = "At least one cannot, and says why", body = Readiness),
    ),
)]
pub(super) async fn readyz(state: Data<AppState>) -> HttpResponse {
    let engines = state.cordon.engines();
    let ready = engines.iter().all(|(_, status)| status.availability == Availability::Ready);
    let warning = state.cordon.warning().map(SignatureWarning::message);
    let health =
        |kind| engines.get(kind).map(|status| EngineHealth::of(&state.cordon, status.clone()));
    let engines = Engines { virus: health(EngineKind::VIRUS), nsfw: health(EngineKind::NSFW) };
    let status = if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    HttpResponse::build(status).json(Readiness { ready, engines, warning })
}
