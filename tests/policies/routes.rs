//! The policies' routes, and the fields that a submission gains.

use super::*;

#[test]
fn a_policy_is_kept_for_its_account_through_a_crash_until_it_is_deleted() {
    let mut server = Server::start();
    let (account, other) = (server.account("pro"), server.account("pro"));
    let mut policy = json!({
        "allow_types": ["image/*"], "max_bytes": 5, "deny": ["macro"], "unreadable": "allow",
        "nsfw": {"explicit_threshold": 0.3, "violence_threshold": null, "tiles": true}, "hold_secs": 0,
    });
    set_policy(&account, "b", policy.clone());
    set_policy(&account, "a", json!({}));
    server.crash_and_restart();
    policy["name"] = json!("b");
    assert_eq!(account.get("/v1/policies/b").ok(), policy);
    set_policy(&account, "b", policy.clone());
    assert_eq!(account.get("/v1/policies").ok(), json!({"policies": [{"name": "a"}, policy]}));
    assert_eq!(other.get("/v1/policies").ok(), json!({"policies": []}));
    other.send("DELETE", "/v1/policies/b", b"").error(404);
    account.send("DELETE", "/v1/policies/b", b"").ok();
    assert_eq!(account.get("/v1/policies/b").error(404), "Policy not found");
}

#[test]
fn bad_input_gets_a_400_that_names_the_field() {
    let server = Server::start();
    let account = server.account("pro");
    for (policy, named) in [
        (json!({"denny": []}), "denny"),
        (json!({"deny": ["virus"]}), "deny[0]: unknown value `virus`"),
        (json!({"deny": [1]}), "deny[0]"),
        (json!({"deny": "macro"}), "deny"),
        (json!({"allow_types": ["jpeg"]}), "allow_types: jpeg"),
        (json!({"allow_types": ["image/jpg"]}), "allow_types: image/jpg"),
        (json!({"max_bytes": -1}), "max_bytes"),
        (json!({"nsfw": {"tile": true}}), "nsfw.tile"),
        (json!({"nsfw": {"explicit_threshold": 85}}), "nsfw.explicit_threshold"),
        (json!({"nsfw": [0.5]}), "nsfw"),
        (json!({"unreadable": true}), "unreadable"),
        (json!({"hold_secs": 2_592_001}), "hold_secs"),
        (json!({"name": "other"}), "name"),
    ] {
        let message = account.send_json("PUT", "/v1/policies/a", &policy).error(400);
        assert!(message.starts_with(named), "{policy}: {message}");
    }
    for name in ["A", "a.b", &"a".repeat(65)] {
        let reply = account.send_json("PUT", &format!("/v1/policies/{name}"), &json!({}));
        assert!(reply.error(400).starts_with("name"));
    }
    for (field, value) in [("policy", "absent"), ("hold_secs", "-1"), ("hold_secs", "2592001")] {
        let message = account.submit("?wait=0", b"a note", &[(field, value)]).error(400);
        assert!(message.starts_with(field), "{message}");
    }
    assert_eq!(
        (account.scans_used(), account.get("/v1/policies").ok()),
        (0, json!({"policies": []}))
    );
}

#[test]
fn unknown_fields_are_named_in_a_header() {
    let server = Server::start();
    let (account, header) = (server.account("pro"), "x-cordon-ignored-fields");
    assert_eq!(
        account.submit("?wait=0", b"a", &[("polcy", "a"), ("é,", "")]).header(header),
        "%C3%A9%2C, polcy"
    );
    assert!(!account.submit("?wait=0", b"a", &[("policy", "")]).headers.contains_key(header));
    let json = json!({"webhook_url": "https://127.0.0.1:1/", "a\r\nb": 1});
    assert_eq!(account.send_json("POST", "/v1/scan", &json).header(header), "a%0D%0Ab");
}

#[test]
fn a_presigned_scan_keeps_its_policy_and_name_and_refuses_a_large_put() {
    let (server, receiver) = (Server::start(), Receiver::start());
    let account = server.account("pro");
    set_policy(&account, "small", json!({"max_bytes": 10, "deny": ["extension_mismatch"]}));
    let request = json!({"webhook_url": receiver.url(), "policy": "small", "file_name": "me.png"});
    let created = account.send_json("POST", "/v1/scan", &request).ok();
    account.send("DELETE", "/v1/policies/small", b"").ok();
    let put = |file: &[u8]| server.anonymous().send("PUT", &text(&created["upload_url"]), file);
    assert_eq!(put(b"eleven byte").error(413), "File is too large: the limit is 10 bytes");
    put(b"ten bytes.").ok();
    let webhook = receiver.wait_for(1)[0].json();
    let violation = json!({
        "rule": "extension_mismatch", "location": {},
        "message": "The name ends in .png, but the content is text/plain",
    });
    let expected =
        json!({"name": "small", "detected_type": "text/plain", "violations": [violation]});
    assert_eq!((&webhook["verdict"], &webhook["policy"]), (&json!("blocked"), &expected));
    assert_eq!(account.get(&path_of(&created, "")).ok()["policy"], expected);
}

#[test]
fn an_idempotency_key_covers_the_policy() {
    let server = Server::start();
    let account = server.account("pro").with_header("idempotency-key", "once");
    set_policy(&account, "a", json!({}));
    let first = account.start_scan(b"a note", &[("policy", "a")]);
    assert_eq!(account.start_scan(b"a note", &[("policy", "a")]), first);
    account.submit("?wait=0", b"a note", &[]).error(409);
}
