//! The style sheet, scripts and icon, built into the binary.

use actix_web::http::header::{CACHE_CONTROL, ETAG, IF_NONE_MATCH};
use actix_web::web::Path;
use actix_web::{HttpRequest, HttpResponse};
use cordon_domain::Hash;

use super::problem::Problem;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = concat!(
    include_str!("assets/base.css"),
    include_str!("assets/dashboard.css"),
    include_str!("assets/console.css"),
);

pub async fn serve(name: Path<String>, request: HttpRequest) -> Result<HttpResponse, Problem> {
    let (media_type, content) = match name.as_str() {
        "style.css" => ("text/css; charset=utf-8", STYLE),
        "icon.svg" => ("image/svg+xml", include_str!("assets/icon.svg")),
        "common.js" => (SCRIPT, include_str!("assets/common.js")),
        "dashboard.js" => (SCRIPT, include_str!("assets/dashboard.js")),
        "review.js" => (SCRIPT, include_str!("assets/review.js")),
        "console.js" => (SCRIPT, include_str!("assets/console.js")),
        "console-api.js" => (SCRIPT, include_str!("assets/console-api.js")),
        "console-actors.js" => (SCRIPT, include_str!("assets/console-actors.js")),
        "console-accounts.js" => (SCRIPT, include_str!("assets/console-accounts.js")),
        "console-keys.js" => (SCRIPT, include_str!("assets/console-keys.js")),
        "console-records.js" => (SCRIPT, include_str!("assets/console-records.js")),
        _ => return Err(Problem::no_such_page()),
    };
    let tag = format!("\"{}\"", Hash::of(content.as_bytes()));
    let is_held = request.headers().get(IF_NONE_MATCH).is_some_and(|held| *held == *tag);
    let mut response = if is_held { HttpResponse::NotModified() } else { HttpResponse::Ok() };
    // The browser asks each time, so an upgrade never meets an old script.
    response.insert_header((CACHE_CONTROL, "no-cache")).insert_header((ETAG, tag));
    Ok(if is_held { response.finish() } else { response.content_type(media_type).body(content) })
}
