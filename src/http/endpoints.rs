//! The routes of an account's own webhooks.

use actix_web::HttpRequest;
use actix_web::web::{Data, Json, Path, Payload};
use cordon_domain::Endpoint;
use serde::Serialize;
use utoipa::ToSchema;

use super::AppState;
use super::auth::Caller;
use super::body::json_body;
use super::error::ApiError;
use super::policies::DeletedByName;
use super::wire::without_password;

#[derive(Serialize, ToSchema)]
pub(super) struct EndpointList {
    endpoints: Vec<Endpoint>,
}

pub fn with_checked_url(state: &AppState, endpoint: Endpoint) -> Result<Endpoint, ApiError> {
    let url = state
        .guard
        .check_url(endpoint.url.trim())
        .map_err(|error| ApiError::invalid(error.to_string().replace("webhook_url", "url")))?;
    Ok(Endpoint { url: url.into(), ..endpoint })
}

fn shown(endpoint: Endpoint) -> Endpoint {
    Endpoint { url: without_password(&endpoint.url), ..endpoint }
}

/// Create or replace an endpoint
///
/// It gets these events of all the account's scans, signed and retried as other webhooks are.
#[utoipa::path(
    put, path = "/v1/endpoints/{name}", tag = "Endpoints", operation_id = "setEndpoint", security(("api_key" = [])),
    params(("name" = String, Path, pattern = "^[a-z0-9_-]{1,64}$")),
    request_body = Endpoint,
    responses(
        (status = 200, description = "The endpoint", body = Endpoint),
        (status = 409, description = "The account has too many endpoints", body = ApiError),
    ),
)]
pub(super) async fn put(
    caller: Caller,
    state: Data<AppState>,
    name: Path<String>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Endpoint>, ApiError> {
    let mut sent: Endpoint = json_body(&request, payload).await?;
    if !sent.name.is_empty() && sent.name != *name {
        return Err(ApiError::invalid("name must be left out, or be the one in the address"));
    }
    // One that is read, changed and sent back has stars for its password.
    let stored = state.cordon.endpoint(caller.0.id, &name).map(|endpoint| endpoint.url);
    if let Some(url) = stored.ok().filter(|url| without_password(url) == sent.url) {
        sent.url = url;
    }
    let endpoint = with_checked_url(&state, Endpoint { name: name.into_inner(), ..sent })?;
    caller.editor(&state).set_endpoint(caller.0.id, endpoint.clone()).await?;
    Ok(Json(shown(endpoint)))
}

/// Get an endpoint
#[utoipa::path(
    get, path = "/v1/endpoints/{name}", tag = "Endpoints", operation_id = "getEndpoint", security(("api_key" = [])),
    params(("name" = String, Path, pattern = "^[a-z0-9_-]{1,64}$")),
    responses((status = 200, description = "The endpoint", body = Endpoint)),
)]
pub(super) async fn get(
    caller: Caller,
    state: Data<AppState>,
    name: Path<String>,
) -> Result<Json<Endpoint>, ApiError> {
    Ok(Json(shown(state.cordon.endpoint(caller.0.id, &name)?)))
}

/// Delete an endpoint
#[utoipa::path(
    delete, path = "/v1/endpoints/{name}", tag = "Endpoints", operation_id = "deleteEndpoint", security(("api_key" = [])),
    params(("name" = String, Path, pattern = "^[a-z0-9_-]{1,64}$")),
    responses((status = 200, description = "The endpoint is gone", body = DeletedByName)),
)]
pub(super) async fn delete(
    caller: Caller,
    state: Data<AppState>,
    name: Path<String>,
) -> Result<Json<DeletedByName>, ApiError> {
    caller.editor(&state).delete_endpoint(caller.0.id, &name).await?;
    Ok(Json(DeletedByName { name: name.into_inner(), deleted: true }))
}

/// List endpoints, by name
#[utoipa::path(
    get, path = "/v1/endpoints", tag = "Endpoints", operation_id = "listEndpoints", security(("api_key" = [])),
    responses((status = 200, description = "Every endpoint", body = EndpointList)),
)]
pub(super) async fn list(
    caller: Caller,
    state: Data<AppState>,
) -> Result<Json<EndpointList>, ApiError> {
    Ok(Json(EndpointList {
        endpoints: state.cordon.endpoints(caller.0.id)?.into_iter().map(shown).collect(),
    }))
}
