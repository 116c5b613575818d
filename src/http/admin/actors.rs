//! Inspecting and restarting actors.

use std::borrow::Cow;
use std::collections::BTreeMap;

use actix_web::HttpRequest;
use actix_web::web::{Data, Json, Path};
use cordon_actors::{ActorFilter, ActorKind, ActorPage, ActorView, Error, Moment};
use cordon_domain::{EngineKind, Failure, Phase, ScanId, Status, Timestamp, Verdict};
use serde::Serialize;
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

use crate::http::AppState;
use crate::http::auth::Operator;
use crate::http::error::ApiError;
use crate::http::query::Query;

const DEFAULT_PAGE: usize = 500;
const MAX_PAGE: usize = 5000;

#[derive(Serialize, ToSchema)]
#[schema(as = Actor)]
pub struct ActorBody {
    /// A scan actor's id is its `scan_id`.
    id: String,
    kind: KindName,
    state: &'static str,
    /// `null` for the actors that the process itself supervises.
    #[schema(required)]
    parent: Option<String>,
    restarts: u64,
    queue_depth: usize,
    current_work: Option<Activity>,
    last_error: Option<Activity>,
    /// Oldest first. Left out of lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    transitions: Option<Vec<Transition>>,
}

#[derive(Serialize)]
struct KindName(String);

impl ToSchema for KindName {
    fn name() -> Cow<'static, str> {
        "ActorKind".into()
    }
}

impl PartialSchema for KindName {
    fn schema() -> RefOr<Schema> {
        let names = ActorKind::all(&EngineKind::OPTIONAL).into_iter().map(|kind| kind.to_string());
        ObjectBuilder::new().schema_type(Type::String).enum_values(Some(names)).into()
    }
}

#[derive(Serialize, ToSchema)]
struct Activity {
    description: String,
    #[schema(format = DateTime)]
    at: String,
    age_ms: u64,
}

#[derive(Serialize, ToSchema)]
struct Transition {
    state: &'static str,
    #[schema(format = DateTime)]
    at: String,
}

#[derive(Serialize, ToSchema)]
pub struct ActorList {
    actors: Vec<ActorBody>,
    /// How many pass the filter, on all pages.
    total: usize,
    /// How many of each kind are alive, whatever the filter.
    totals: BTreeMap<String, usize>,
    /// The `offset` of the next page.
    #[schema(required)]
    next_offset: Option<usize>,
}

impl ActorBody {
    fn of(view: ActorView, now: Timestamp, with_transitions: bool) -> Self {
        let activity = |Moment { what, at }: Moment<String>| Activity {
            description: what,
            at: at.to_string(),
            age_ms: now.0.saturating_sub(at.0),
        };
        let transition = |Moment { what, at }| Transition { state: what, at: at.to_string() };
        Self {
            id: view.id,
            kind: KindName(view.kind.to_string()),
            state: view.state,
            parent: view.parent.map(|parent| parent.to_string()),
            restarts: view.restarts,
            queue_depth: view.queue_depth,
            current_work: view.work.map(activity),
            last_error: view.last_error.map(activity),
            transitions: with_transitions
                .then(|| view.transitions.into_iter().map(transition).collect()),
        }
    }
}

/// List the live actors
///
/// Long-lived actors come first, then scans from the oldest.
#[utoipa::path(
    get, path = "/admin/actors", tag = "Admin", operation_id = "listActors", security(("admin_token" = [])),
    params(
        ("kind" = Option<KindName>, Query, nullable = false),
        ("state" = Option<String>, Query, nullable = false),
        ("parent" = Option<String>, Query, nullable = false),
        ("offset" = Option<u32>, Query, maximum = 1000000000, nullable = false),
        ("limit" = Option<u16>, Query, minimum = 1, maximum = 5000, nullable = false, description = "500 if absent"),
    ),
    responses((status = 200, description = "One page", body = ActorList)),
)]
pub async fn list(
    _: Operator,
    state: Data<AppState>,
    request: HttpRequest,
) -> Result<Json<ActorList>, ApiError> {
    let query = Query::of(&request).only(&["kind", "state", "parent", "offset", "limit"])?;
    let filter = ActorFilter {
        kind: query.one_of("kind", &state.cordon.actor_kinds())?,
        state: query.text("state")?,
        parent: query.text("parent")?,
    };
    let offset = query.number("offset", 0..=1_000_000_000)?.unwrap_or(0);
    let limit = query.number("limit", 1..=MAX_PAGE)?.unwrap_or(DEFAULT_PAGE);
    let ActorPage { actors, matching, totals } = state.cordon.actors(&filter, offset, limit);
    let now = state.cordon.now();
    Ok(Json(ActorList {
        actors: actors.into_iter().map(|view| ActorBody::of(view, now, false)).collect(),
        total: matching,
        totals: totals.into_iter().map(|(kind, count)| (kind.to_string(), count)).collect(),
        next_offset: Some(offset + limit).filter(|next| *next < matching),
    }))
}

/// Inspect one actor
#[utoipa::path(
    get, path = "/admin/actors/{id}", tag = "Admin", operation_id = "getActor", security(("admin_token" = [])),
    params(("id" = String, Path, description = "The actor's id", example = "registry")),
    responses((status = 200, description = "The actor", body = ActorBody)),
)]
pub async fn get(
    _: Operator,
    state: Data<AppState>,
    id: Path<String>,
) -> Result<Json<ActorBody>, ApiError> {
    Ok(Json(ActorBody::of(state.cordon.actor(&id)?, state.cordon.now(), true)))
}

/// Restart an actor
///
/// Ends it as a crash would, and its supervisor rebuilds it. No restart budget is spent.
#[utoipa::path(
    post, path = "/admin/actors/{id}/restart", tag = "Admin", operation_id = "restartActor", security(("admin_token" = [])),
    params(("id" = String, Path, description = "The actor's id", example = "registry")),
    responses((status = 200, description = "The actor, once rebuilt", body = ActorBody)),
)]
pub async fn restart(
    operator: Operator,
    state: Data<AppState>,
    id: Path<String>,
) -> Result<Json<ActorBody>, ApiError> {
    Ok(Json(ActorBody::of(operator.editor().restart_actor(&id).await?, state.cordon.now(), true)))
}

#[derive(Serialize, ToSchema)]
pub struct ScanOwner {
    account_id: String,
    account_name: String,
    status: Status,
    verdict: Option<Verdict>,
    failure: Option<Failure>,
    #[schema(format = DateTime)]
    finished_at: Option<String>,
}

/// Find whose a scan is, and how it ended
///
/// A scan has an actor only until it finishes.
#[utoipa::path(
    get, path = "/admin/scans/{id}", tag = "Admin", operation_id = "findScan", security(("admin_token" = [])),
    params(("id" = String, Path, description = "The scan's id")),
    responses((status = 200, description = "Its account and outcome", body = ScanOwner)),
)]
pub async fn scan(
    _: Operator,
    state: Data<AppState>,
    id: Path<String>,
) -> Result<Json<ScanOwner>, ApiError> {
    let (account, scan) = state.cordon.find_scan(ScanId::parse(&id).ok_or(Error::ScanNotFound)?)?;
    Ok(Json(ScanOwner {
        account_id: account.id.to_string(),
        account_name: account.name,
        status: scan.status(),
        verdict: scan.verdict(),
        failure: if let Phase::Failed { failure, .. } = scan.phase { Some(failure) } else { None },
        finished_at: scan.finished_at().map(|at| at.to_string()),
    }))
}
