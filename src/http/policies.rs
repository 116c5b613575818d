//! The routes of an account's policies.

use actix_web::HttpRequest;
use actix_web::web::{Data, Json, Path, Payload};
use cordon_domain::{KnownType, Policy, known_types};
use serde::Serialize;
use utoipa::ToSchema;

use super::AppState;
use super::auth::Caller;
use super::body::json_body;
use super::error::ApiError;

#[derive(Serialize, ToSchema)]
pub(super) struct PolicyList {
    policies: Vec<Policy>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = DeletedPolicy)]
pub(super) struct DeletedByName {
    pub name: String,
    pub deleted: bool,
}

/// Create or replace a policy
///
/// Scans that were already submitted keep the policy that they had.
#[utoipa::path(
    put, path = "/v1/policies/{name}", tag = "Policies", operation_id = "setPolicy", security(("api_key" = [])),
    params(("name" = String, Path, pattern = "^[a-z0-9_-]{1,64}$")),
    request_body = Policy,
    responses(
        (status = 200, description = "The policy", body = Policy),
        (status = 409, description = "The account has too many policies", body = ApiError),
    ),
)]
pub(super) async fn put(
    caller: Caller,
    state: Data<AppState>,
    name: Path<String>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Policy>, ApiError> {
    let sent: Policy = json_body(&request, payload).await?;
    if !sent.name.is_empty() && sent.name != *name {
        return Err(ApiError::invalid("name must be left out, or be the one in the address"));
    }
    let policy = Policy { name: name.into_inner(), ..sent };
    caller.editor(&state).set_policy(caller.0.id, policy.clone()).await?;
    Ok(Json(policy))
}

/// Get a policy
#[utoipa::path(
    get, path = "/v1/policies/{name}", tag = "Policies", operation_id = "getPolicy", security(("api_key" = [])),
    params(("name" = String, Path, pattern = "^[a-z0-9_-]{1,64}$")),
    responses((status = 200, description = "The policy", body = Policy)),
)]
pub(super) async fn get(
    caller: Caller,
    state: Data<AppState>,
    name: Path<String>,
) -> Result<Json<Policy>, ApiError> {
    Ok(Json(state.cordon.policy(caller.0.id, &name)?))
}

/// Delete a policy
#[utoipa::path(
    delete, path = "/v1/policies/{name}", tag = "Policies", operation_id = "deletePolicy", security(("api_key" = [])),
    params(("name" = String, Path, pattern = "^[a-z0-9_-]{1,64}$")),
    responses((status = 200, description = "The policy is gone", body = DeletedByName)),
)]
pub(super) async fn delete(
    caller: Caller,
    state: Data<AppState>,
    name: Path<String>,
) -> Result<Json<DeletedByName>, ApiError> {
    caller.editor(&state).delete_policy(caller.0.id, &name).await?;
    Ok(Json(DeletedByName { name: name.into_inner(), deleted: true }))
}

/// List policies, by name
#[utoipa::path(
    get, path = "/v1/policies", tag = "Policies", operation_id = "listPolicies", security(("api_key" = [])),
    responses((status = 200, description = "Every policy", body = PolicyList)),
)]
pub(super) async fn list(
    caller: Caller,
    state: Data<AppState>,
) -> Result<Json<PolicyList>, ApiError> {
    Ok(Json(PolicyList { policies: state.cordon.policies(caller.0.id)? }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct TypeList {
    types: Vec<KnownType>,
}

/// List the types that Cordon detects
///
/// These are what `allow_types` can name.
#[utoipa::path(
    get, path = "/v1/types", tag = "Policies", operation_id = "listTypes", security(("api_key" = [])),
    responses((status = 200, description = "Every type", body = TypeList)),
)]
pub(super) async fn types(_: Caller) -> Json<TypeList> {
    Json(TypeList { types: known_types().collect() })
}
