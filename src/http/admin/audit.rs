//! The audit log.

use std::collections::BTreeMap;

use actix_web::HttpRequest;
use actix_web::web::{Data, Json};
use cordon_domain::{Account, AccountId, AuditEvent, AuditId};
use serde::Serialize;
use utoipa::ToSchema;

use crate::http::AppState;
use crate::http::auth::Operator;
use crate::http::error::ApiError;
use crate::http::query::Query;

#[derive(Serialize, ToSchema)]
#[schema(as = AuditEvent)]
struct EventBody {
    #[schema(format = DateTime)]
    at: String,
    /// `admin`, `system`, a key's id, or a login's e-mail address.
    actor: String,
    #[schema(example = "scan.delete")]
    action: String,
    /// An id, or a policy's name.
    target: String,
    account_id: Option<String>,
    detail: Option<String>,
    /// By id, the names that this event's account, keys and logins have now.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    names: BTreeMap<String, String>,
}

#[derive(Serialize, ToSchema)]
pub struct AuditPage {
    events: Vec<EventBody>,
    /// Pass it as `cursor` for the next page. Only `null` marks the end: a page may be short.
    #[schema(required)]
    next_cursor: Option<String>,
}

/// List every change but submissions, newest first
#[utoipa::path(
    get, path = "/admin/audit", tag = "Admin", operation_id = "listAuditEvents", security(("admin_token" = [])),
    params(
        ("limit" = Option<u16>, Query, minimum = 1, maximum = 1000, nullable = false, description = "50 if absent"),
        ("cursor" = Option<String>, Query, nullable = false, pattern = "^evt_[0-7][0-9A-HJKMNP-TV-Z]{25}$"),
        ("account_id" = Option<String>, Query, nullable = false, pattern = "^acc_[0-7][0-9A-HJKMNP-TV-Z]{25}$"),
        ("target" = Option<String>, Query, nullable = false),
    ),
    responses((status = 200, description = "One page", body = AuditPage)),
)]
pub async fn list(
    _: Operator,
    state: Data<AppState>,
    request: HttpRequest,
) -> Result<Json<AuditPage>, ApiError> {
    let query = Query::of(&request).only(&["limit", "cursor", "account_id", "target"])?;
    let cursor =
        query.parsed("cursor", || "a next_cursor from this route".into(), AuditId::parse)?;
    let account = query.parsed("account_id", || "an account's id".into(), AccountId::parse)?;
    let target = query.text("target")?;
    let is_wanted = move |event: &AuditEvent| {
        (account.is_none() || account == event.account)
            && target.iter().all(|target| *target == event.target)
    };
    let (events, next) = state.cordon.audit_events(cursor, query.limit()?, is_wanted).await?;
    let body =
        |AuditEvent { at, actor, action, target, account, detail, .. }: AuditEvent| EventBody {
            names: account
                .and_then(|id| state.cordon.account(id).ok())
                .map(|account| names(account, [&actor, &target]))
                .unwrap_or_default(),
            at: at.to_string(),
            actor,
            action,
            target,
            account_id: account.map(|id| id.to_string()),
            detail,
        };
    Ok(Json(AuditPage {
        events: events.into_iter().map(body).collect(),
        next_cursor: next.map(|id| id.to_string()),
    }))
}

fn names(account: Account, ids: [&String; 2]) -> BTreeMap<String, String> {
    let keys = account.keys.into_iter().map(|key| (key.record.id().to_string(), key.name));
    let logins =
        account.seats.into_iter().filter_map(|seat| Some((seat.id.to_string(), seat.login?.email)));
    let named = keys.chain(logins).filter(|(id, _)| ids.contains(&id));
    named.chain([(account.id.to_string(), account.name)]).collect()
}
