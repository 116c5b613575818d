//! Keys, the admin's account routes, and what one account can learn of another.

use super::wire::Wire;
use super::*;

const BAD_KEY: &str = "Invalid or missing API key";

#[test]
fn keys_and_accounts() {
    let server = Server::start();
    only_the_header_carries_a_key(&server);
    a_regenerated_key_replaces_the_old_at_once(&server);
    the_admin_reads_changes_and_disables(&server);
    bad_account_requests_name_their_fault(&server);
    another_accounts_scan_does_not_exist(&server);
}

fn only_the_header_carries_a_key(server: &Server) {
    let (key, anonymous) = (server.account("pro").key, server.anonymous());
    let random = key.strip_prefix("cordon_live_").unwrap();
    assert_eq!(key.len(), 36);
    assert!(random.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)));
    for name in ["x-api-key", "X-Api-Key", "X-API-KEY"] {
        Wire::connect(server).head("GET", "/v1/usage", &[&format!("{name}: {key}")]).reply().ok();
    }
    let basic = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("{key}:"));
    for (name, value) in [
        ("x-api-key", ""),
        ("x-api-key", &key[..35]),
        ("x-api-key", &format!("{key}A")),
        ("x-api-key", &key.to_uppercase()),
        ("x-api-key", &server.admin_token()),
        ("api-key", &key),
        ("authorization", &format!("Bearer {key}")),
        ("authorization", &format!("Basic {basic}")),
    ] {
        assert_eq!(anonymous.with_header(name, value).get("/v1/usage").error(401), BAD_KEY);
    }
    assert_eq!(
        anonymous.get(&format!("/v1/usage?x-api-key={key}&api_key={key}")).error(401),
        BAD_KEY
    );
}

fn a_regenerated_key_replaces_the_old_at_once(server: &Server) {
    let account = server.account("pro");
    let scan = account.scan(&unique_file());
    let reply = server.admin().post(&format!("/admin/accounts/{}/regenerate-key", account.id)).ok();
    assert_eq!(keys(&reply), ["api_key"]);
    assert_eq!(account.get("/v1/usage").error(401), BAD_KEY);
    let renewed = account.with_key(&text(&reply["api_key"]));
    assert_eq!((renewed.finished(&text(&scan["scan_id"])), renewed.scans_used()), (scan, 1));
}

fn the_admin_reads_changes_and_disables(server: &Server) {
    let (admin, request) = (server.admin(), json!({"name": "Zoë <b>", "plan": "free"}));
    let created = admin.send_json("POST", "/admin/accounts", &request).expect(201);
    assert_eq!(keys(&created), ["account_id", "api_key", "webhook_secret"]);
    let (key, secret) = (text(&created["api_key"]), text(&created["webhook_secret"]));
    assert!(secret.starts_with("whsec_"));
    let path = format!("/admin/accounts/{}", text(&created["account_id"]));
    let (read, list) = (admin.get(&path).ok(), admin.get("/admin/accounts"));
    assert_eq!([&read["name"], &read["plan"]], ["Zoë <b>", "free"]);
    assert_eq!(list.ok()["accounts"].as_array().unwrap().last(), Some(&read));
    assert!(!list.body.contains(&key) && !list.body.contains(&secret));

    for (disabled, status) in [(true, 401), (false, 200)] {
        let changed = admin.send_json("PATCH", &path, &json!({"disabled": disabled})).ok();
        assert_eq!((&changed["disabled"], &changed["name"]), (&json!(disabled), &read["name"]));
        server.anonymous().with_key(&key).get("/v1/usage").expect(status);
    }
    let as_admin = server.anonymous().with_header("authorization", &format!("Bearer {key}"));
    assert_eq!(as_admin.get(&path).error(401), "Invalid or missing admin token");
    for id in ["acc_01JFXK3M9Q7W2E5R8T1Y4V6B0N", "nonsense"] {
        let path = format!("/admin/accounts/{id}");
        let replies = [
            admin.get(&path),
            admin.send_json("PATCH", &path, &json!({})),
            admin.post(&format!("{path}/regenerate-key")),
        ];
        replies.iter().for_each(|reply| assert_eq!(reply.error(404), "Account not found"));
    }
}

fn bad_account_requests_name_their_fault(server: &Server) {
    let (admin, account) = (server.admin(), server.account("free"));
    let before = admin.get("/admin/accounts").ok();
    for (field, value) in [
        ("name", json!("")),
        ("name", json!("two\nlines")),
        ("name", json!("n".repeat(201))),
        ("plan", json!("gold")),
        ("plan", json!(3)),
        ("plan", json!({"pro": null})),
        ("quota", json!(-1)),
        ("quota", json!(1.5)),
        ("quota", json!(u64::MAX)),
        ("qouta", json!(5)),
    ] {
        let mut request = json!({"name": "renamed", "plan": "pro"});
        request[field] = value;
        for (method, path) in [("POST", String::new()), ("PATCH", format!("/{}", account.id))] {
            let refusal = admin.send_json(method, &format!("/admin/accounts{path}"), &request);
            assert!(refusal.error(400).starts_with(field), "{refusal:?}");
        }
    }
    assert!(
        admin
            .send_json("POST", "/admin/accounts", &json!({"name": "n"}))
            .error(400)
            .contains("plan")
    );
    assert_eq!(admin.get("/admin/accounts").ok(), before);
}

fn another_accounts_scan_does_not_exist(server: &Server) {
    let (owner, stranger, receiver) =
        (server.account("pro"), server.account("pro"), Receiver::start());
    let finished = owner.finished(&owner.start_scan(&eicar(), &[("webhook_url", &receiver.url())]));
    let (id, (waiting, _)) = (text(&finished["scan_id"]), presign(&owner, &receiver));
    for id in [&id, &waiting, UNKNOWN_SCAN, "scn_1", "%00", "%FF"] {
        for (method, suffix) in [
            ("GET", ""),
            ("GET", "?wait=60"),
            ("GET", "/report"),
            ("POST", "/redeliver"),
            ("DELETE", ""),
        ] {
            let reply = stranger.send(method, &format!("/v1/scan/{id}{suffix}"), b"");
            assert_eq!(reply.error(404), "Scan not found", "{method} {id}{suffix}");
        }
    }
    for query in
        [String::new(), format!("?file_hash={}", sha256(&eicar())), format!("?cursor={waiting}")]
    {
        assert_eq!(stranger.get(&format!("/v1/scans{query}")).ok()["scans"], json!([]));
    }
    assert_eq!((owner.finished(&id), stranger.scans_used()), (finished, 0));
}

#[test]
fn no_secret_reaches_the_log_at_any_level() {
    let server = Server::with(&[("log.level", "trace"), ("webhook.retry_delays_secs", "[]")]);
    let (account, receiver, admin) =
        (server.account("pro"), Receiver::answering(|_| 500), server.admin());
    let mut urls = Vec::new();
    for port in [receiver.port, free_port()] {
        let hook = format!("https://me:hook-password@127.0.0.1:{port}/hook-path?token=hook-token");
        let request = json!({"webhook_url": hook, "metadata": {"note": "private-note"}});
        let issued = account.send_json("POST", "/v1/scan", &request).ok();
        let url = text(&issued["upload_url"]);
        put(&server, &url, &unique_file()).ok();
        put(&server, &url, b"again").error(409);
        server.anonymous().get(&url).error(405);
        server.anonymous().get(&url.replace("/v1/", "/v0/")).error(404);
        webhook_in_state(&account, &text(&issued["scan_id"]), "failed");
        urls.push(url);
    }
    account.get(&format!("/v1/scan/{0}?api_key={0}", account.key)).error(404);
    let issue = |route: &str, field: &str| {
        text(&admin.post(&format!("/admin/accounts/{}/{route}", account.id)).ok()[field])
    };
    urls.push(issue("invite", "url"));
    let issued = [
        issue("rotate-webhook-secret", "webhook_secret"),
        issue("regenerate-key", "api_key"),
        server.admin_token(),
    ];

    let log = server.log();
    assert!(log.contains("TRACE") && log.contains("webhook attempted"));
    let secrets = (urls.iter().map(|url| url.rsplit('=').next().unwrap()))
        .chain(issued.iter().chain([&account.key, &account.webhook_secret]).map(String::as_str))
        .chain(["hook-password", "hook-path", "hook-token", "private-note"]);
    secrets.for_each(|secret| assert!(!log.contains(secret), "{secret}"));
}
