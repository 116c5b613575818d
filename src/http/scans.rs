//! The routes that read or change an account's scans, and its usage.

use std::fs::File;

use actix_web::body::SizedStream;
use actix_web::http::header::{self, ContentType};
use actix_web::web::{Data, Json, Path};
use actix_web::{HttpRequest, HttpResponse};
use cordon_domain::{FileInfo, Hash, ScanId, ScanKey, Status, Verdict, WebhookState};
use cordon_store::ScanFilter;
use strum::VariantArray;

use super::AppState;
use super::auth::Caller;
use super::body::{file_chunks, file_name_parameters};
use super::error::ApiError;
use super::presigned::FileBytes;
use super::query::Query;
use super::wire::{Deleted, Erased, Redelivery, Report, ScanBody, ScanList, UsageBody};

/// Get a scan
#[utoipa::path(
    get, path = "/v1/scan/{id}", tag = "Scans", operation_id = "getScan", security(("api_key" = [])),
    params(
        ("id" = String, Path, description = "The scan's id"),
        ("wait" = Option<u8>, Query, minimum = 0, maximum = 60, nullable = false,
            description = "Seconds to wait for the scan to finish"),
    ),
    responses((status = 200, description = "The scan", body = ScanBody)),
)]
pub(super) async fn get(
    caller: Caller,
    state: Data<AppState>,
    id: Path<String>,
    request: HttpRequest,
) -> Result<Json<ScanBody>, ApiError> {
    let wait = Query::of(&request).wait()?.unwrap_or_default();
    let scan = state.cordon.wait_for(caller.scan_key(&id)?, wait).await?;
    Ok(Json(ScanBody::of(&scan).hiding_reviewer(caller.hides_reviewer())))
}

/// Get a scan's report
///
/// What was read, what was found and where, what could not be read, and the webhook's attempts.
#[utoipa::path(
    get, path = "/v1/scan/{id}/report", tag = "Scans", operation_id = "getReport", security(("api_key" = [])),
    params(("id" = String, Path, description = "The scan's id")),
    responses((status = 200, description = "The report", body = Report)),
)]
pub(super) async fn report(
    caller: Caller,
    state: Data<AppState>,
    id: Path<String>,
) -> Result<Json<Report>, ApiError> {
    let key = caller.scan_key(&id)?;
    let (scan, webhook) = (state.cordon.scan(key)?, state.cordon.completion(key)?);
    Ok(Json(Report::of(&scan, webhook.as_ref().map(|webhook| &webhook.delivery))))
}

/// Download a held file
#[utoipa::path(
    get, path = "/v1/scan/{id}/file", tag = "Scans", operation_id = "getFile", security(("api_key" = [])),
    params(("id" = String, Path, description = "The scan's id")),
    responses((status = 200, description = "The bytes that were scanned", body = FileBytes, content_type = "application/octet-stream")),
)]
pub(super) async fn file(
    caller: Caller,
    state: Data<AppState>,
    id: Path<String>,
) -> Result<HttpResponse, ApiError> {
    let key = caller.scan_key(&id)?;
    Ok(download(key, state.cordon.held_file(key).await?))
}

/// Download a sanitized copy
#[utoipa::path(
    get, path = "/v1/scan/{id}/sanitized", tag = "Scans", operation_id = "getSanitizedFile", security(("api_key" = [])),
    params(("id" = String, Path, description = "The scan's id")),
    responses(
        (status = 200, description = "The copy", body = FileBytes, content_type = "application/octet-stream"),
        (status = 404, description = "The scan is unknown, its policy has no steps, or its copy is no longer kept", body = ApiError),
        (status = 409, description = "The file is not publishable", body = ApiError),
    ),
)]
pub(super) async fn sanitized(
    caller: Caller,
    state: Data<AppState>,
    id: Path<String>,
) -> Result<HttpResponse, ApiError> {
    let key = caller.scan_key(&id)?;
    Ok(download(key, state.cordon.sanitized_file(key).await?))
}

pub fn download(
    key: ScanKey,
    (FileInfo { size_bytes, name, .. }, file): (FileInfo, File),
) -> HttpResponse {
    let name = name.unwrap_or_else(|| key.scan.to_string());
    // Whatever it is, no browser may run it as one of this server's pages.
    HttpResponse::Ok()
        .content_type(ContentType::octet_stream())
        .insert_header((
            header::CONTENT_DISPOSITION,
            format!("attachment; {}", file_name_parameters(&name)),
        ))
        .insert_header((header::CONTENT_SECURITY_POLICY, "sandbox"))
        .body(SizedStream::new(size_bytes, file_chunks(file)))
}

/// Delete a scan
///
/// Removes its metadata, cache entry, held file and pending webhook, and cancels it if it is in flight.
/// Usage is unchanged.
#[utoipa::path(
    delete, path = "/v1/scan/{id}", tag = "Scans", operation_id = "deleteScan", security(("api_key" = [])),
    params(("id" = String, Path, description = "The scan's id")),
    responses((status = 200, description = "The scan is gone", body = Deleted)),
)]
pub(super) async fn delete(
    caller: Caller,
    state: Data<AppState>,
    id: Path<String>,
) -> Result<Json<Deleted>, ApiError> {
    caller.editor(&state).delete_scan(caller.scan_key(&id)?).await?;
    Ok(Json(Deleted { scan_id: id.into_inner(), deleted: true }))
}

/// Send a scan's webhook again
#[utoipa::path(
    post, path = "/v1/scan/{id}/redeliver", tag = "Scans", operation_id = "redeliverWebhook", security(("api_key" = [])),
    params(("id" = String, Path, description = "The scan's id")),
    responses(
        (status = 200, description = "The webhook is queued, with a full set of retries", body = Redelivery),
        (status = 409, description = "The scan is unfinished, or has no webhook", body = ApiError),
    ),
)]
pub(super) async fn redeliver(
    caller: Caller,
    state: Data<AppState>,
    id: Path<String>,
) -> Result<Json<Redelivery>, ApiError> {
    caller.editor(&state).redeliver(caller.scan_key(&id)?).await?;
    Ok(Json(Redelivery { scan_id: id.into_inner(), webhook_state: WebhookState::Pending }))
}

/// List scans, newest first
#[utoipa::path(
    get, path = "/v1/scans", tag = "Scans", operation_id = "listScans", security(("api_key" = [])),
    params(
        ("limit" = Option<u16>, Query, minimum = 1, maximum = 1000, nullable = false, description = "50 if absent"),
        ("cursor" = Option<String>, Query, nullable = false, pattern = "^scn_[0-7][0-9A-HJKMNP-TV-Z]{25}$",
            description = "The `next_cursor` of the page before"),
        ("verdict" = Option<Verdict>, Query, nullable = false),
        ("status" = Option<Status>, Query, nullable = false),
        ("webhook_state" = Option<WebhookState>, Query, nullable = false),
        ("file_hash" = Option<String>, Query, nullable = false, pattern = "^(sha256:)?[0-9a-fA-F]{64}$"),
        ("review" = Option<String>, Query, nullable = false, pattern = "^needed$",
            description = "`needed`: a picture was flagged, and nobody has decided on the file"),
        ("threat_found" = Option<bool>, Query, description = "Whether malware was found after the scan had ended"),
        ("forwarded" = Option<bool>, Query, nullable = false,
            description = "`false`: publishable files that have not reached their storage"),
        ("subject" = Option<String>, Query, nullable = false, min_length = 1),
        ("created_after" = Option<String>, Query, nullable = false, format = DateTime),
        ("created_before" = Option<String>, Query, nullable = false, format = DateTime),
    ),
    responses((status = 200, description = "One page", body = ScanList)),
)]
pub(super) async fn list(
    caller: Caller,
    state: Data<AppState>,
    request: HttpRequest,
) -> Result<Json<ScanList>, ApiError> {
    let query = Query::of(&request).only(&[&["limit", "cursor"][..], &FILTERS].concat())?;
    let filter = filter(&query)?;
    let cursor =
        query.parsed("cursor", || "a next_cursor from this route".to_owned(), ScanId::parse)?;
    let limit = query.limit()?;
    let page = state.cordon.list_scans(caller.0.id, filter, cursor, limit).await?;
    Ok(Json(ScanList::of(&page)))
}

/// Erase a subject's scans
///
/// Deletes every scan that was submitted with this `subject`, and its held file.
#[utoipa::path(
    delete, path = "/v1/scans", tag = "Scans", operation_id = "eraseSubject", security(("api_key" = [])),
    params(("subject" = String, Query, min_length = 1)),
    responses((status = 200, description = "They are gone", body = Erased)),
)]
pub(super) async fn erase(
    caller: Caller,
    state: Data<AppState>,
    request: HttpRequest,
) -> Result<Json<Erased>, ApiError> {
    let subject = subject(&Query::of(&request).only(&["subject"])?)?;
    let subject = subject.ok_or(ApiError::invalid("subject is required"))?;
    Ok(Json(Erased { deleted: caller.editor(&state).erase_subject(caller.0.id, subject).await? }))
}

fn subject(query: &Query<'_>) -> Result<Option<String>, ApiError> {
    query.parsed(
        "subject",
        || "at least one character".into(),
        |text| (!text.is_empty()).then(|| text.to_owned()),
    )
}

/// Get the current period's usage
#[utoipa::path(
    get, path = "/v1/usage", tag = "Usage", operation_id = "getUsage", security(("api_key" = [])),
    responses((status = 200, description = "The usage record", body = UsageBody)),
)]
pub(super) async fn usage(
    caller: Caller,
    state: Data<AppState>,
) -> Result<Json<UsageBody>, ApiError> {
    Ok(Json(UsageBody::of(&state.cordon.usage(&caller.0)?)))
}

pub(super) const FILTERS: [&str; 10] = [
    "verdict",
    "status",
    "webhook_state",
    "file_hash",
    "review",
    "threat_found",
    "forwarded",
    "subject",
    "created_after",
    "created_before",
];

pub(super) fn filter(query: &Query<'_>) -> Result<ScanFilter, ApiError> {
    Ok(ScanFilter {
        verdict: query.one_of("verdict", Verdict::VARIANTS)?,
        status: query.one_of("status", Status::VARIANTS)?,
        webhook: query.one_of("webhook_state", WebhookState::VARIANTS)?,
        hash: query.parsed("file_hash", || "a SHA-256 hash in hex".to_owned(), Hash::parse)?,
        needs_review: query.one_of("review", &["needed"])?.is_some(),
        has_late_threat: query.one_of("threat_found", &[true, false])?,
        forwarded: query.one_of("forwarded", &[true, false])?,
        subject: subject(query)?,
        created_after: query.time("created_after")?,
        created_before: query.time("created_before")?,
        ..ScanFilter::default()
    })
}
