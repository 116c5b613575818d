//! `/openapi.json` against the routes that exist.

use std::collections::BTreeSet;

use super::*;

/// actix cannot list its routes, so they are read from where they are declared.
const ROUTE_TABLES: [&str; 2] =
    [include_str!("../../src/http/mod.rs"), include_str!("../../src/http/admin/mod.rs")];

fn references(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(references).collect(),
        Value::Object(fields) => {
            let own = fields.get("$ref").and_then(Value::as_str);
            own.into_iter().chain(fields.values().flat_map(references)).collect()
        }
        _ => Vec::new(),
    }
}

#[test]
fn the_document_describes_every_route_and_its_credential() {
    let server = Server::start();
    let (client, document) = (server.anonymous(), server.anonymous().get("/openapi.json").ok());
    assert_eq!(document["servers"][0]["url"], server.url());
    assert!(references(&document).len() > 50);
    for reference in references(&document) {
        assert!(document.pointer(&reference[1..]).is_some(), "{reference}");
    }

    assert_eq!(
        keys(&document["webhooks"]),
        ["scan.complete", "scan.review_undone", "scan.reviewed", "scan.threat_found"]
    );
    assert_eq!(
        document["components"]["schemas"]["WebhookBody"]["properties"]["metadata"]["additionalProperties"],
        true
    );
    let schemas = &document["components"]["schemas"];
    assert_eq!(
        schemas["Verdict"]["enum"],
        json!(["clean", "infected", "nsfw", "mixed", "failed", "blocked"])
    );
    for name in keys(schemas) {
        let values = schemas[name]["enum"].to_string();
        assert_eq!(values, values.to_lowercase(), "{name} has Rust's names, not the API's");
    }

    let declared: BTreeSet<&str> = (ROUTE_TABLES.iter())
        .flat_map(|source| source.split("resource(\"").skip(1))
        .filter_map(|rest| rest.split('"').next())
        .filter(|path| !["/", "/openapi.json"].contains(path))
        .collect();
    assert_eq!(Vec::from_iter(declared), keys(&document["paths"]));

    for (path, item) in document["paths"].as_object().unwrap() {
        for method in ["get", "post", "put", "patch", "delete"] {
            let reply = client.send(
                &method.to_uppercase(),
                &path.replace("{id}", UNKNOWN_SCAN).replace("{name}", "a").replace("{key_id}", "a"),
                b"",
            );
            let Some(operation) = item.get(method) else {
                assert_eq!(reply.status, 405, "{method} {path} is not in the document");
                continue;
            };
            assert!(
                keys(&operation["responses"]).contains(&&*reply.status.to_string()),
                "{method} {path}"
            );
            let is_open = ["/healthz", "/readyz", "/v1/upload/{id}"].contains(&path.as_str());
            assert_eq!(
                [operation.get("security").is_some(), reply.status == 401],
                [!is_open; 2],
                "{method} {path}"
            );
        }
    }
}
