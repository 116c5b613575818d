//! `/openapi.json`, generated from the handlers and the wire types.

use actix_web::HttpResponse;
use actix_web::web::Data;
use cordon_domain::{ReviewedBody, ThreatFoundBody, WebhookBody};
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa::openapi::path::Operation;
use utoipa::openapi::security::{ApiKey, ApiKeyValue, Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder, Server};

use super::admin::{accounts, actors, audit, data, keys, usage};
use super::{
    AppState, buckets, decisions, endpoints, health, policies, presigned, rescans, scans, submit,
    transfers,
};

#[derive(OpenApi)]
#[openapi(
    info(title = "Cordon", description = "Checks uploads for viruses and NSFW content."),
    paths(
        submit::submit,
        presigned::put,
        scans::get,
        scans::report,
        scans::redeliver,
        scans::delete,
        scans::list,
        scans::erase,
        scans::usage,
        scans::file,
        scans::sanitized,
        policies::types,
        transfers::forward,
        policies::put,
        policies::get,
        policies::delete,
        policies::list,
        rescans::start,
        rescans::get,
        endpoints::put,
        endpoints::get,
        endpoints::delete,
        endpoints::list,
        decisions::review,
        decisions::undo_review,
        decisions::create,
        decisions::list,
        decisions::delete,
        buckets::events,
        health::healthz,
        health::readyz,
        accounts::create,
        accounts::list,
        accounts::get,
        accounts::change,
        accounts::regenerate_key,
        accounts::rotate_webhook_secret,
        accounts::invite,
        accounts::delete,
        keys::create,
        keys::list,
        keys::revoke,
        audit::list,
        usage::month,
        actors::scan,
        actors::list,
        actors::get,
        actors::restart,
        data::metrics,
        data::backup,
        data::check,
        data::compact,
    ),
    components(schemas(WebhookBody, ReviewedBody, ThreatFoundBody))
)]
struct Api;

pub(super) async fn document(state: Data<AppState>) -> HttpResponse {
    let mut api = Api::openapi();
    api.servers = Some(vec![Server::new(&state.base_url)]);
    let components = api.components.get_or_insert_default();
    components.add_security_scheme(
        "api_key",
        SecurityScheme::ApiKey(ApiKey::Header(ApiKeyValue::new("x-api-key"))),
    );
    for name in ["admin_token", "events_token"] {
        components
            .add_security_scheme(name, SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    }
    for (path, item) in &mut api.paths.paths {
        let operations =
            [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete];
        operations.into_iter().flatten().for_each(|operation| add_common_errors(path, operation));
    }
    let mut document = json!(api);
    document["webhooks"] = json!({
        "scan.complete": webhook("scanComplete", "A scan has ended", "WebhookBody"),
        "scan.reviewed": webhook("scanReviewed", "A scan has been reviewed", "ReviewedBody"),
        "scan.threat_found": webhook("scanThreatFound", "A file has turned out to be infected. Only endpoints get this", "ThreatFoundBody"),
        "scan.review_undone": webhook("scanReviewUndone", "A review has been undone", "ReviewedBody"),
    });
    open_bare_objects(&mut document);
    HttpResponse::Ok().json(document)
}

fn webhook(id: &str, summary: &str, schema: &str) -> Value {
    let header = |name: &str| json!({"name": name, "in": "header", "required": true, "schema": {"type": "string"}});
    json!({"post": {
        "operationId": id,
        "summary": summary,
        "description": "Sent to the scan's `webhook_url` and the account's endpoints, and signed as Standard Webhooks specifies.",
        "parameters": (["webhook-id", "webhook-timestamp", "webhook-signature"].map(header)),
        "requestBody": {"required": true, "content": {"application/json": {"schema": Ref::from_schema_name(schema)}}},
        "responses": {"2XX": {"description": "It is not sent again"}},
    }})
}

/// Generators take an object that names no fields for one that may have none.
fn open_bare_objects(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(open_bare_objects),
        Value::Object(schema) => {
            let is_object = |kind: &Value| kind == "object" || kind[0] == "object";
            if schema.get("type").is_some_and(is_object) && !schema.contains_key("properties") {
                schema.entry("additionalProperties").or_insert(true.into());
            }
            schema.values_mut().for_each(open_bare_objects);
        }
        _ => {}
    }
}

/// The errors that follow from an operation's shape, so that no handler repeats them.
fn add_common_errors(path: &str, operation: &mut Operation) {
    let (is_secured, has_body) = (operation.security.is_some(), operation.request_body.is_some());
    let errors = [
        ("400", true, "The request is malformed, or came over plain HTTP"),
        ("401", is_secured, "The credential is missing or wrong"),
        ("403", is_secured && path.starts_with("/v1/"), "The API key lacks the scope"),
        ("404", path.contains('{'), "Nothing of the caller's has this id or name"),
        ("408", has_body, "The body stalled"),
        (
            "503",
            is_secured || has_body,
            "Overload or a full disk. Nothing is charged; see Retry-After",
        ),
    ];
    for (status, _, description) in errors.into_iter().filter(|(_, applies, _)| *applies) {
        let body = Content::new(Some(Ref::from_schema_name("Error")));
        let response =
            ResponseBuilder::new().description(description).content("application/json", body);
        operation.responses.responses.entry(status.to_owned()).or_insert(response.build().into());
    }
}
