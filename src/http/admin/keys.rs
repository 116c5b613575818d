//! An account's API keys.

use actix_web::web::{Data, Json, Path, Payload};
use actix_web::{HttpRequest, HttpResponse};
use cordon_actors::Error;
use cordon_domain::{ApiKey, KeyId, Scope, Secret};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::accounts::account_id;
use crate::http::AppState;
use crate::http::auth::Operator;
use crate::http::body::json_body;
use crate::http::error::ApiError;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateKey {
    #[schema(min_length = 1, max_length = 100, pattern = r"^[^\x00-\x1f\x7f-\x9f]*$")]
    name: String,
    #[schema(min_items = 1)]
    scopes: Vec<Scope>,
}

#[derive(Serialize, ToSchema)]
pub struct CreatedKey {
    key_id: String,
    /// Shown only here.
    #[schema(value_type = String)]
    api_key: Secret,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Key)]
struct KeyBody {
    key_id: String,
    name: String,
    scopes: Vec<Scope>,
    prefix: String,
    /// Present, and true, on the key that regenerating replaces.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_default: bool,
    #[schema(format = DateTime)]
    created_at: String,
    #[schema(format = DateTime, required)]
    last_used_at: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct KeyList {
    keys: Vec<KeyBody>,
}

#[derive(Serialize, ToSchema)]
pub struct RevokedKey {
    key_id: String,
    deleted: bool,
}

/// Add an API key
#[utoipa::path(
    post, path = "/admin/accounts/{id}/keys", tag = "Admin", operation_id = "createKey", security(("admin_token" = [])),
    params(("id" = String, Path, description = "The account's id")),
    request_body = CreateKey,
    responses(
        (status = 201, description = "The key", body = CreatedKey),
        (status = 409, description = "The account has too many keys", body = ApiError),
    ),
)]
pub async fn create(
    operator: Operator,
    id: Path<String>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let CreateKey { name, scopes } = json_body(&request, payload).await?;
    let (key_id, api_key) = operator.editor().create_key(account_id(&id)?, &name, scopes).await?;
    Ok(HttpResponse::Created().json(CreatedKey { key_id: key_id.to_string(), api_key }))
}

/// List an account's API keys
#[utoipa::path(
    get, path = "/admin/accounts/{id}/keys", tag = "Admin", operation_id = "listKeys", security(("admin_token" = [])),
    params(("id" = String, Path, description = "The account's id")),
    responses((status = 200, description = "Those that are not revoked", body = KeyList)),
)]
pub async fn list(
    _: Operator,
    state: Data<AppState>,
    id: Path<String>,
) -> Result<Json<KeyList>, ApiError> {
    let body = |ApiKey { name, scopes, record, is_default }: ApiKey| KeyBody {
        is_default,
        key_id: record.id().to_string(),
        name,
        scopes,
        prefix: record.prefix,
        created_at: record.created_at.to_string(),
        last_used_at: record.used_at.map(|at| at.to_string()),
    };
    let keys = state.cordon.keys(&state.cordon.account(account_id(&id)?)?);
    Ok(Json(KeyList { keys: keys.into_iter().map(body).collect() }))
}

/// Revoke an API key
#[utoipa::path(
    delete, path = "/admin/accounts/{id}/keys/{key_id}", tag = "Admin", operation_id = "revokeKey", security(("admin_token" = [])),
    params(("id" = String, Path, description = "The account's id"), ("key_id" = String, Path)),
    responses((status = 200, description = "It no longer works", body = RevokedKey)),
)]
pub async fn revoke(
    operator: Operator,
    path: Path<(String, String)>,
) -> Result<Json<RevokedKey>, ApiError> {
    let (id, key_id) = path.into_inner();
    operator
        .editor()
        .revoke_key(account_id(&id)?, KeyId::parse(&key_id).ok_or(Error::KeyNotFound)?)
        .await?;
    Ok(Json(RevokedKey { key_id, deleted: true }))
}
