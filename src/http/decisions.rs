//! The routes that review a scan, and those of the allow and block lists.

use actix_web::web::{Data, Json, Path, Payload};
use actix_web::{HttpRequest, HttpResponse};
use cordon_actors::Error;
use cordon_domain::{Decision, DecisionId, Hash, Pdq, Review, ReviewSummary, Rule, Ruling};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::AppState;
use super::auth::Caller;
use super::body::json_body;
use super::error::ApiError;
use super::query::Query;
use super::wire::ScanBody;

/// Who decided, when it was not someone signed in to the dashboard.
const BY_KEY: &str = "api";

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewReview {
    decision: Ruling,
    /// With `allow`: the rules that no longer count for these bytes. A virus or a gap cannot be waived.
    waive: Option<Vec<Rule>>,
    #[schema(max_length = 1000)]
    note: Option<String>,
}

/// It needs `sha256` or `pdq`. `allow` takes only `sha256`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewDecision {
    decision: Ruling,
    #[schema(pattern = "^(sha256:)?[0-9a-fA-F]{64}$")]
    sha256: Option<String>,
    #[schema(pattern = "^[0-9a-fA-F]{64}$")]
    pdq: Option<String>,
    /// As in a review.
    waive: Option<Vec<Rule>>,
    #[schema(max_length = 1000)]
    note: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Decision)]
pub(super) struct DecisionBody {
    decision_id: String,
    /// 64 hex digits, like `pdq`.
    #[schema(required)]
    sha256: Option<String>,
    #[schema(required)]
    pdq: Option<String>,
    #[serde(flatten)]
    review: ReviewSummary,
}

#[derive(Serialize, ToSchema)]
pub(super) struct DecisionList {
    decisions: Vec<DecisionBody>,
    /// Pass it as `cursor` for the next page.
    #[schema(required)]
    next_cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct DeletedDecision {
    decision_id: String,
    deleted: bool,
}

impl DecisionBody {
    fn of(decision: &Decision) -> Self {
        Self {
            decision_id: decision.id.to_string(),
            sha256: decision.sha256.map(|hash| hash.to_string().replace("sha256:", "")),
            pdq: decision.pdq.map(|pdq| pdq.to_string()),
            review: decision.review.summary(),
        }
    }
}

fn by_key(
    state: &AppState,
    ruling: Ruling,
    waive: Option<Vec<Rule>>,
    note: Option<String>,
) -> Review {
    Review {
        ruling,
        waive: waive.unwrap_or_default(),
        note,
        by: BY_KEY.to_owned(),
        at: state.cordon.now(),
    }
}

/// Review a finished scan
///
/// Records a decision for its file, and sends the `scan.reviewed` webhook. The verdict stays, and `publishable` follows.
#[utoipa::path(
    post, path = "/v1/scan/{id}/review", tag = "Decisions", operation_id = "reviewScan", security(("api_key" = [])),
    params(("id" = String, Path, description = "The scan's id")),
    request_body = NewReview,
    responses(
        (status = 200, description = "The scan, with its review", body = ScanBody),
        (status = 409, description = "The scan is unfinished, an `allow` would leave it unpublishable, or the block list is full", body = ApiError),
    ),
)]
pub(super) async fn review(
    caller: Caller,
    state: Data<AppState>,
    id: Path<String>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<ScanBody>, ApiError> {
    let NewReview { decision, waive, note } = json_body(&request, payload).await?;
    let scan = caller
        .editor(&state)
        .review(caller.scan_key(&id)?, by_key(&state, decision, waive, note))
        .await?;
    Ok(Json(ScanBody::with_answer(&scan)))
}

/// Undo a review
///
/// Deletes its decision, and sends the `scan.review_undone` webhook. A flagged scan is back in the queue.
#[utoipa::path(
    delete, path = "/v1/scan/{id}/review", tag = "Decisions", operation_id = "undoReview", security(("api_key" = [])),
    params(("id" = String, Path, description = "The scan's id")),
    responses((status = 200, description = "The scan, without a review", body = ScanBody)),
)]
pub(super) async fn undo_review(
    caller: Caller,
    state: Data<AppState>,
    id: Path<String>,
) -> Result<Json<ScanBody>, ApiError> {
    let scan = caller.editor(&state).undo_review(caller.scan_key(&id)?).await?;
    Ok(Json(ScanBody::with_answer(&scan)))
}

/// Add a hash to the allow or block list
///
/// It replaces any decision on the same hash.
#[utoipa::path(
    post, path = "/v1/decisions", tag = "Decisions", operation_id = "createDecision", security(("api_key" = [])),
    request_body = NewDecision,
    responses(
        (status = 201, description = "The decision", body = DecisionBody),
        (status = 409, description = "The block list is full", body = ApiError),
    ),
)]
pub(super) async fn create(
    caller: Caller,
    state: Data<AppState>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let NewDecision { decision, sha256, pdq, waive, note } = json_body(&request, payload).await?;
    let malformed = |field: &str| ApiError::invalid(format!("{field} must be 64 hex digits"));
    let sha256 =
        sha256.map(|text| Hash::parse(&text).ok_or_else(|| malformed("sha256"))).transpose()?;
    let pdq = pdq.map(|text| Pdq::parse(&text).ok_or_else(|| malformed("pdq"))).transpose()?;
    let made = caller
        .editor(&state)
        .decide(caller.0.id, sha256, pdq, by_key(&state, decision, waive, note))
        .await?;
    Ok(HttpResponse::Created().json(DecisionBody::of(&made)))
}

/// List decisions, newest first
#[utoipa::path(
    get, path = "/v1/decisions", tag = "Decisions", operation_id = "listDecisions", security(("api_key" = [])),
    params(
        ("limit" = Option<u16>, Query, minimum = 1, maximum = 1000, nullable = false, description = "50 if absent"),
        ("cursor" = Option<String>, Query, nullable = false, pattern = "^dec_[0-7][0-9A-HJKMNP-TV-Z]{25}$",
            description = "The `next_cursor` of the page before"),
    ),
    responses((status = 200, description = "One page", body = DecisionList)),
)]
pub(super) async fn list(
    caller: Caller,
    state: Data<AppState>,
    request: HttpRequest,
) -> Result<Json<DecisionList>, ApiError> {
    let query = Query::of(&request).only(&["limit", "cursor"])?;
    let cursor =
        query.parsed("cursor", || "a next_cursor from this route".to_owned(), DecisionId::parse)?;
    let (page, next) = state.cordon.decisions(caller.0.id, cursor, query.limit()?)?;
    let decisions: Vec<DecisionBody> = page.iter().map(DecisionBody::of).collect();
    Ok(Json(DecisionList { decisions, next_cursor: next.map(|id| id.to_string()) }))
}

/// Delete a decision
///
/// It undoes the review that made it.
#[utoipa::path(
    delete, path = "/v1/decisions/{id}", tag = "Decisions", operation_id = "deleteDecision", security(("api_key" = [])),
    params(("id" = String, Path, description = "The decision's id")),
    responses((status = 200, description = "The decision is gone", body = DeletedDecision)),
)]
pub(super) async fn delete(
    caller: Caller,
    state: Data<AppState>,
    id: Path<String>,
) -> Result<Json<DeletedDecision>, ApiError> {
    let parsed = DecisionId::parse(&id).ok_or(Error::DecisionNotFound)?;
    caller.editor(&state).delete_decision(caller.0.id, parsed).await?;
    Ok(Json(DeletedDecision { decision_id: id.into_inner(), deleted: true }))
}
