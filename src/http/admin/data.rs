//! Metrics, and the routes behind `cordon backup`, `cordon check` and `cordon compact`.

use std::io::{self, Write};
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::web::{Data, Json};
use bytes::Bytes;
use cordon_actors::Error;
use cordon_store::CheckReport;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::http::AppState;
use crate::http::auth::Operator;
use crate::http::error::ApiError;

/// A backup postpones the deletion of uploads, so a reader that stops must not hold it for good.
const STALLED_READER: Duration = Duration::from_secs(60);

/// Metrics, in the Prometheus text format
#[utoipa::path(
    get, path = "/metrics", tag = "Admin", operation_id = "metrics", security(("admin_token" = [])),
    responses((status = 200, description = "The metrics", body = String, content_type = "text/plain")),
)]
pub async fn metrics(_: Operator, state: Data<AppState>) -> HttpResponse {
    HttpResponse::Ok()
        .content_type("text/plain; version=0.0.4; charset=utf-8")
        .body(state.cordon.render_metrics())
}

/// Download a consistent backup
#[utoipa::path(
    get, path = "/admin/backup", tag = "Admin", operation_id = "backup", security(("admin_token" = [])),
    responses((status = 200, description = "A file for `cordon restore`", content_type = "application/octet-stream")),
)]
pub async fn backup(_: Operator, state: Data<AppState>) -> HttpResponse {
    let (blocks, mut body) = mpsc::channel::<io::Result<Bytes>>(4);
    let (store, mut output) =
        (state.cordon.store(), BodyWriter { blocks, runtime: Handle::current() });
    tokio::task::spawn_blocking(move || {
        if let Err(error) = store.back_up(&mut output) {
            tracing::error!(%error, "a backup failed");
            let _ = output.send(Err(io::Error::other(error)));
        }
    });
    let stream = futures_util::stream::poll_fn(move |task| body.poll_recv(task));
    HttpResponse::Ok().content_type("application/octet-stream").streaming(stream)
}

/// Verify that the stored records agree with each other
#[utoipa::path(
    get, path = "/admin/check", tag = "Admin", operation_id = "check", security(("admin_token" = [])),
    responses((status = 200, description = "Counts, and the problems found", body = Object)),
)]
pub async fn check(_: Operator, state: Data<AppState>) -> Result<Json<CheckReport>, ApiError> {
    let store = state.cordon.store();
    let checked = tokio::task::spawn_blocking(move || store.check()).await;
    Ok(Json(checked.map_err(|panic| Error::Storage(panic.to_string()))?.map_err(Error::from)?))
}

/// Rewrite the database without what was deleted
///
/// The server goes on serving meanwhile. It also does this by itself after an erasure.
#[utoipa::path(
    post, path = "/admin/compact", tag = "Admin", operation_id = "compact", security(("admin_token" = [])),
    responses((status = 200, description = "It is done", body = Object)),
)]
pub async fn compact(_: Operator, state: Data<AppState>) -> Result<HttpResponse, ApiError> {
    state.cordon.compact().await.map_err(Error::from)?;
    Ok(HttpResponse::Ok().json(serde_json::json!({"compacted": true})))
}

struct BodyWriter {
    blocks: mpsc::Sender<io::Result<Bytes>>,
    runtime: Handle,
}

impl BodyWriter {
    fn send(&self, block: io::Result<Bytes>) -> io::Result<()> {
        let sent = self.runtime.block_on(self.blocks.send_timeout(block, STALLED_READER));
        sent.map_err(|_| io::Error::other("the client stopped reading"))
    }
}

impl Write for BodyWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(Ok(Bytes::copy_from_slice(bytes))).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
