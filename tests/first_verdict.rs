//! The spine: a file goes in, and real engines give a verdict by poll and by webhook.

use std::process::Command;

use crate::support::*;

#[test]
fn a_harmless_file_is_clean() {
    let (server, receiver) = (Server::start(), Receiver::start());
    let (account, file) = (server.account("pro"), unique_file());

    let accepted = account.submit("", &file, &[("webhook_url", &receiver.url())]).ok();
    assert_eq!(keys(&accepted), ["eta_seconds", "scan_id", "status"]);
    assert_eq!(accepted["status"], "pending");
    assert!(accepted["eta_seconds"].as_u64().unwrap() >= 1);

    let scan = account.finished(&text(&accepted["scan_id"]));
    let expected = json!({
        "scan_id": accepted["scan_id"],
        "status": "complete",
        "verdict": "clean",
        "virus": {"engine": "clamav", "clean": true, "signature": null},
        "nsfw": {"clean": true, "categories": [], "confidence": 0.0},
        "file_hash": sha256(&file),
        "completed_at": scan["completed_at"],
    });
    assert_eq!(scan, expected);
    text(&scan["completed_at"]).parse::<jiff::Timestamp>().unwrap();
    wait_until("the upload to be deleted", || server.spooled_files().is_empty());
}

#[test]
fn each_kind_of_finding_gives_its_verdict() {
    let server = Server::start();
    let account = server.account("pro");

    let infected = account.scan(&eicar());
    assert_eq!(infected["verdict"], "infected");
    assert_eq!(infected["virus"]["clean"], false);
    assert!(text(&infected["virus"]["signature"]).contains("Eicar"), "{infected}");

    for (name, category, score) in [
        ("explicit.png", "explicit_nudity", 0.9383),
        ("suggestive.png", "suggestive", 0.7042),
        ("violence.png", "graphic_violence", 0.9303),
    ] {
        let scan = account.scan(&sample(name));
        assert_eq!(scan["verdict"], "nsfw", "{name}");
        assert_eq!(scan["nsfw"]["clean"], false);
        assert_eq!(scan["nsfw"]["categories"], json!([category]));
        assert!((scan["nsfw"]["confidence"].as_f64().unwrap() - score).abs() < 0.005, "{scan}");
    }

    let mixed = account.scan(&[sample("explicit.png"), eicar()].concat());
    assert_eq!(mixed["verdict"], "mixed");
    assert_eq!((&mixed["virus"]["clean"], &mixed["nsfw"]["clean"]), (&json!(false), &json!(false)));
}

#[test]
fn the_webhook_carries_the_result_and_the_metadata() {
    let (server, receiver) = (Server::start(), Receiver::start());
    let account = server.account("starter");
    let fields = [("webhook_url", &*receiver.url()), ("metadata", r#"{"user": 7, "tags": ["é"]}"#)];
    let mut expected = account.finished(&account.start_scan(&eicar(), &fields));

    let delivery = &receiver.wait_for(1)[0];
    assert_eq!((&*delivery.method, &*delivery.target), ("POST", "/hook"));
    assert_eq!(delivery.headers["content-type"], "application/json");
    expected.as_object_mut().unwrap().remove("status");
    expected["event"] = json!("scan.complete");
    expected["metadata"] = json!({"user": 7, "tags": ["é"]});
    assert_eq!(delivery.json(), expected);
}

#[test]
fn a_scan_in_flight_at_kill_9_finishes_after_the_restart() {
    let (mut server, receiver) = (Server::start(), Receiver::start());
    let account = server.account("pro");
    let paused = server.pause_clamd();
    let id = account.start_scan(&eicar(), &[("webhook_url", &receiver.url())]);
    wait_until("an engine to take the file", || account.status(&id) == "scanning");

    server.crash_and_restart();
    drop(paused);

    assert_eq!(account.finished(&id)["verdict"], "infected");
    assert_eq!(receiver.wait_for(1)[0].json()["scan_id"], id);
    assert_eq!(account.scans_used(), 1);
}

#[test]
fn a_missing_key_and_a_malformed_request_get_json_errors() {
    let server = Server::start();
    let refused = server.anonymous().submit("?wait=1", b"hello", &[]);
    assert_eq!(refused.error(401), "Invalid or missing API key");
    let malformed = server.account("pro").post_form("?wait=1", b"not multipart at all");
    assert!(malformed.error(400).starts_with("Malformed multipart body"));
    assert_ne!(refused.header("x-request-id"), malformed.header("x-request-id"));
    assert!(server.log().contains(refused.header("x-request-id")));
}

fn run_printed_curl_line(server: &Server, banners: usize) -> Value {
    let line = eventually("the banner", || {
        server
            .printed()
            .lines()
            .filter(|line| line.starts_with("curl "))
            .nth(banners - 1)
            .map(String::from)
    });
    let output = Command::new("sh").args(["-c", &line]).current_dir("/").output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{line}: {output:?}"))
}

#[test]
fn the_image_and_the_unit_print_no_secret_into_their_logs() {
    for file in ["Dockerfile", "deploy/cordon.service"] {
        assert!(
            std::fs::read_to_string(fixture_path("../..").join(file))
                .unwrap()
                .contains("--no-secrets")
        );
    }
    let mut server = Server::prepare(&[]);
    server.launch_command(server.command(&["serve", "--no-secrets"]));
    wait_until("the banner", || server.printed().contains("cordon account regenerate-key default"));
    assert!(
        !["cordon_live_", "whsec_", "token="].iter().any(|start| server.printed().contains(start))
    );
}

#[test]
fn the_first_start_shows_a_working_key_once_and_stores_only_its_hash() {
    let mut server = Server::with(&[("data_dir", "it's a folder")]);
    assert_eq!(run_printed_curl_line(&server, 1)["verdict"], "clean");
    let printed = server.printed();
    let key = printed.split_whitespace().find(|word| word.starts_with("cordon_live_")).unwrap();
    assert_eq!(server.anonymous().with_key(key).get("/v1/usage").ok()["plan"], "pro");

    server.crash_and_restart();
    assert_eq!(server.printed(), printed);
    assert!(!server.log().contains(key) && !server.log().contains(&server.admin_token()));
    for entry in walkdir::WalkDir::new(server.data_dir()).into_iter().flatten() {
        let bytes = std::fs::read(entry.path()).unwrap_or_default();
        assert!(memchr::memmem::find(&bytes, key.as_bytes()).is_none(), "{entry:?}");
    }
}

#[test]
fn a_trial_prints_only_its_own_account_and_keeps_its_login_link() {
    let mut server = Server::start();
    let customer = server.account("pro");
    let first = text(&server.admin().get("/admin/accounts").ok()["accounts"][0]["account_id"]);
    server.admin().send("DELETE", &format!("/admin/accounts/{first}"), b"").ok();
    let before = server.printed().len();
    for banners in 1..=2 {
        server.kill();
        server.launch_command(server.command(&["serve", "--trial"]));
        wait_until("the banner", || {
            server.printed()[before..].matches("Scan a file").count() == banners
        });
    }
    let printed = &server.printed()[before..];
    let links = Vec::from_iter(printed.split_whitespace().filter(|word| word.contains("token=")));
    assert!(!printed.contains(&customer.webhook_secret) && links[0] == links[1], "{printed}");
    assert_eq!(server.anonymous().get(links[0]).status, 200);
}

#[test]
fn a_trial_without_downloads_still_scans_and_says_what_is_missing() {
    let nowhere = format!("http://127.0.0.1:{}", free_port());
    let mut server = Server::prepare(&[
        ("virus.test_signatures", "fallback"),
        ("virus.update", "true"),
        ("virus.mirror", &nowhere),
        ("nsfw.model_dir", "no-model-here"),
        ("nsfw.download", "true"),
        ("nsfw.model_url", &nowhere),
    ]);
    for banners in 1..=2 {
        server.launch_command(server.command(&["serve", "--trial"]));
        assert_eq!(run_printed_curl_line(&server, banners)["verdict"], "clean");
        let readiness = server.anonymous().get("/readyz");
        assert!(readiness.header("x-cordon-warning").contains("test signatures"));
        assert_eq!(readiness.expect(503)["engines"]["virus"]["test_signatures"], true);
        assert!(server.terminate().success());
    }
    let printed = server.printed();
    assert!(printed.contains("TEST SIGNATURES") && printed.contains("no-model-here"), "{printed}");

    // A key that its owner has regenerated is neither revoked nor shown by the next trial.
    server.launch_command(server.command(&["serve", "--trial"]));
    let id = text(&server.admin().get("/admin/accounts").ok()["accounts"][0]["account_id"]);
    let key =
        text(&server.admin().post(&format!("/admin/accounts/{id}/regenerate-key")).ok()["api_key"]);
    server.kill();
    server.launch_command(server.command(&["serve", "--trial"]));
    wait_until("the banner", || server.printed().contains("x-api-key: $CORDON_API_KEY"));
    server.anonymous().with_key(&key).get("/v1/usage").ok();
    assert!(server.terminate().success());

    // The same folder under plain `serve` must not fall back.
    server.settings.remove("virus.test_signatures");
    server.launch();
    let readiness = eventually("the virus engine to give up", || {
        Some(server.anonymous().get("/readyz"))
            .filter(|reply| reply.json()["engines"]["virus"]["state"] == "down")
    });
    assert_eq!(readiness.header("x-cordon-warning"), "");
}
