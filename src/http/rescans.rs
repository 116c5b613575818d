//! The routes that scan an account's files again.

use std::collections::BTreeMap;

use actix_web::web::{Data, Json, Path, Payload};
use actix_web::{HttpRequest, HttpResponse};
use cordon_store::{Rescan, RescanProgress};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::auth::Caller;
use super::body::json_body;
use super::error::ApiError;
use super::query::Query;
use super::{AppState, scans};

#[derive(Serialize, ToSchema)]
#[schema(as = Rescan)]
pub(super) struct RescanBody {
    rescan_id: String,
    /// `running` or `complete`.
    status: &'static str,
    /// Files that have been scanned again.
    scanned: u64,
    /// Those among them that have turned out to be infected.
    found: u64,
    /// Scans whose files are out of reach, or were already known to be infected.
    skipped: u64,
    /// Files that could not be fetched, or not be read in full.
    failed: u64,
    #[schema(format = DateTime)]
    created_at: String,
    #[schema(format = DateTime, required)]
    completed_at: Option<String>,
}

impl From<Rescan> for RescanBody {
    fn from(Rescan { id, progress, created_at, finished_at, .. }: Rescan) -> Self {
        let RescanProgress { scanned, found, skipped, failed } = progress;
        let status = if finished_at.is_some() { "complete" } else { "running" };
        Self {
            rescan_id: id.to_string(),
            status,
            scanned,
            found,
            skipped,
            failed,
            created_at: created_at.to_string(),
            completed_at: finished_at.map(|at| at.to_string()),
        }
    }
}

/// Scan held files and buckets' objects again
///
/// The body has any of the filters of `GET /v1/scans`, and `{}` means all. It is free.
#[utoipa::path(
    post, path = "/v1/rescans", tag = "Scans", operation_id = "startRescan", security(("api_key" = [])),
    request_body = Object,
    responses(
        (status = 202, description = "The rescan has begun", body = RescanBody),
        (status = 409, description = "Another is under way", body = ApiError),
    ),
)]
pub(super) async fn start(
    caller: Caller,
    state: Data<AppState>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    if !request.query_string().is_empty() {
        return Err(ApiError::invalid("The filters belong in the body"));
    }
    let fields: BTreeMap<String, Value> = json_body(&request, payload).await?;
    let as_text = |(name, value): (String, Value)| {
        (name, value.as_str().map_or(value.to_string(), String::from))
    };
    let filter = scans::filter(
        &Query::from_pairs(fields.into_iter().filter(|(_, value)| !value.is_null()).map(as_text))
            .only(&scans::FILTERS)?,
    )?;
    Ok(HttpResponse::Accepted()
        .json(RescanBody::from(caller.editor(&state).start_rescan(caller.0.id, filter).await?)))
}

/// Get a rescan's progress
#[utoipa::path(
    get, path = "/v1/rescans/{id}", tag = "Scans", operation_id = "getRescan", security(("api_key" = [])),
    params(("id" = String, Path, description = "The rescan's id")),
    responses((status = 200, description = "The rescan", body = RescanBody)),
)]
pub(super) async fn get(
    caller: Caller,
    state: Data<AppState>,
    id: Path<String>,
) -> Result<Json<RescanBody>, ApiError> {
    Ok(Json(state.cordon.rescan(caller.0.id, &id)?.into()))
}
