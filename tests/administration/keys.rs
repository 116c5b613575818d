use super::*;

#[test]
fn a_key_is_rotated_without_a_failed_request_and_stays_revoked() {
    let mut server = Server::start();
    let account = server.account("pro");
    let path = format!("/admin/accounts/{}/keys", account.id);
    let key = command(&server, &["key", "create", &account.id, "web"]).trim().to_owned();
    let (new, listed) = (server.anonymous().with_key(&key), server.admin().get(&path).ok());
    assert_eq!(
        [&listed["keys"][0]["last_used_at"], &listed["keys"][1]["last_used_at"]],
        [&Value::Null; 2]
    );
    assert_eq!(
        [account.scan(b"a")["verdict"].clone(), new.scan(b"b")["verdict"].clone()],
        ["clean"; 2]
    );
    assert!(command(&server, &["key", "list", &account.id]).contains("scan,read,manage  20"));

    let first = text(&listed["keys"][0]["key_id"]);
    command(&server, &["key", "revoke", &account.id, &first]);
    assert_eq!(
        server.admin().send("DELETE", &format!("{path}/{first}"), b"").error(404),
        "Key not found"
    );
    assert!(
        command(&server, &["account", "show", &account.id]).contains("The default key is revoked")
    );
    let stored = || server.admin().get("/admin/backup").body.contains("used_at");
    wait_until("the use to be stored", stored);
    server.crash_and_restart();
    let keys = server.admin().get(&path).ok()["keys"].take();
    assert!(keys[0]["last_used_at"].is_string() && keys[1].is_null(), "{keys}");
    assert_eq!([account.get("/v1/usage").status, new.get("/v1/usage").status], [401, 200]);

    let regenerated = command(&server, &["account", "regenerate-key", &account.id]);
    let statuses = [regenerated.trim(), &key, &account.key]
        .map(|key| server.anonymous().with_key(key).get("/v1/usage").status);
    assert_eq!(statuses, [200, 200, 401]);
    assert_eq!(server.admin().get("/admin/check").ok()["problems"], json!([]));
}

#[test]
fn every_route_takes_its_scope_and_the_log_names_the_key() {
    let server = Server::start();
    let account = server.account("pro");
    let document = server.anonymous().get("/openapi.json").ok();
    for (scope, expected) in [("scan", 3), ("read", 10), ("manage", 20)] {
        let (id, client) = new_key(&server, &account, &[scope]);
        let mut allowed: Vec<String> = Vec::new();
        for (path, item) in document["paths"]
            .as_object()
            .unwrap()
            .iter()
            .filter(|(path, _)| path.starts_with("/v1/") && !path.contains("upload"))
        {
            for method in keys(item).into_iter().map(str::to_uppercase) {
                let reply = client.send(&method, &path.replace(['{', '}'], ""), b"");
                allowed.extend((reply.status != 403).then(|| format!("{method} {path}")));
            }
        }
        assert_eq!(allowed.len(), expected, "{scope}: {allowed:?}");
        assert_eq!(allowed.contains(&"POST /v1/scan".into()), scope == "scan");
        assert_eq!(allowed.iter().any(|route| route.starts_with("DELETE")), scope == "manage");
        assert!(
            server
                .log()
                .contains(&format!("account_id={} key_id={id} client=127.0.0.1", account.id))
        );
    }
    let key = command(&server, &["key", "create", &account.id, "uploads", "--scopes", "scan"]);
    let file = fixture_path("samples/benign.jpg");
    assert!(
        command_with_key(&server, key.trim(), &["scan", file.to_str().unwrap()]).contains("clean")
    );

    let path = format!("/admin/accounts/{}/keys", account.id);
    let create = |body: Value| server.admin().send_json("POST", &path, &body);
    for (name, scopes, field) in [
        (" ", json!(["scan"]), "name"),
        ("a", json!([]), "scopes"),
        ("a", json!(["admin"]), "scopes"),
    ] {
        assert!(create(json!({"name": name, "scopes": scopes})).error(400).starts_with(field));
    }
    let statuses =
        Vec::from_iter((0..17).map(|_| create(json!({"name": "a", "scopes": ["read"]})).status));
    assert_eq!(statuses[15..], [201, 409]);
}

#[test]
fn a_repeated_creation_gives_one_account_even_after_a_restart() {
    let mut server = Server::start();
    let admin = server.admin().with_header("idempotency-key", "once");
    let create = |name: &str| {
        admin.send_json("POST", "/admin/accounts", &json!({"name": name, "plan": "pro"}))
    };
    let first = create("a").expect(201);
    server.crash_and_restart();
    let second = create("a").expect(201);
    assert_eq!((&first["account_id"], create("b").status), (&second["account_id"], 409));
    server.anonymous().with_key(&text(&second["api_key"])).get("/v1/usage").ok();
    assert_eq!(create("a").status, 409, "a key in use must not be replaced");
}

#[test]
fn an_invitation_takes_every_body_that_its_schema_allows() {
    let server = Server::start();
    let path = format!("/admin/accounts/{}/invite", server.account("free").id);
    for body in [json!(null), json!({}), json!({"role": null})] {
        let link = server.admin().send_json("POST", &path, &body).ok();
        assert!(text(&link["url"]).contains("/dashboard/setup?token="), "{body}");
    }
}
