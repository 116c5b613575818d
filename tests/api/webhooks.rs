//! What a webhook carries, how it is signed, and when it is sent again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use super::*;

#[test]
fn webhooks() {
    let server = Server::with(&[("webhook.retry_delays_secs", "[0, 1, 0]")]);
    the_standards_library_verifies_the_signature(&server);
    a_rotated_secret_overlaps_with_the_old(&server);
    metadata_comes_back_as_it_was_sent(&server);
    a_failed_scan_is_announced_without_results(&server);
    three_retries_then_a_redelivery(&server);
    only_a_finished_scan_with_a_url_can_be_redelivered(&server);
}

fn the_standards_library_verifies_the_signature(server: &Server) {
    let (account, receiver) = (server.account("pro"), Receiver::answering(|_| 204));
    let url = format!("https://me:p%40ss@localhost:{}/hö k?a={{1}}|2#unsent", receiver.port);
    let id = account.start_scan(&unique_file(), &[("webhook_url", &url)]);
    assert_eq!(webhook_in_state(&account, &id, "delivered")["attempts"][0]["status"], 204);
    let [delivery] = &receiver.deliveries()[..] else { panic!("not one delivery") };
    assert_eq!(delivery.target, "/h%C3%B6%20k?a={1}|2");
    assert_eq!(delivery.headers["host"], format!("localhost:{}", receiver.port));
    assert_eq!(delivery.headers["authorization"], "Basic bWU6cEBzcw==");
    assert_eq!(delivery.json()["metadata"], json!({}));

    assert!(is_signed_with(&account.webhook_secret, delivery));
    assert!(!is_signed_with(&server.account("pro").webhook_secret, delivery));
    let altered = Delivery { body: delivery.body.replace("clean", "mixed"), ..delivery.clone() };
    assert!(!is_signed_with(&account.webhook_secret, &altered));
}

fn a_rotated_secret_overlaps_with_the_old(server: &Server) {
    let (account, receiver) = (server.account("pro"), Receiver::start());
    let mut secrets = vec![account.webhook_secret.clone()];
    for (sent, expected) in [(1, &[true, true][..]), (2, &[false, true, true])] {
        let rotated =
            server.admin().post(&format!("/admin/accounts/{}/rotate-webhook-secret", account.id));
        secrets.push(text(&rotated.ok()["webhook_secret"]));
        account.start_scan(b"file", &[("webhook_url", &receiver.url())]);
        let delivery = &receiver.wait_for(sent)[sent - 1];
        assert_eq!(
            secrets.iter().map(|secret| is_signed_with(secret, delivery)).collect::<Vec<_>>(),
            expected
        );
    }
}

fn metadata_comes_back_as_it_was_sent(server: &Server) {
    let account = server.account("pro");
    let numbers = r#"{"z":123456789012345678901234567890,"a":[1.10,1e400,null],"s":"\"😀\n"}"#;
    let largest = json!({"a": "é".repeat(2044)}).to_string();
    assert_eq!(largest.len(), 4096);
    for metadata in [numbers, &largest] {
        let receiver = Receiver::start();
        account.start_scan(b"file", &[("webhook_url", &receiver.url()), ("metadata", metadata)]);
        // As Python writes it: longer than the limit, which applies to the compact form.
        let spaced = metadata.replace(':', ": ").replace('é', "\\u00e9");
        let request = format!(r#"{{"webhook_url": "{}", "metadata": {spaced}}}"#, receiver.url());
        let json = account.with_header("content-type", "application/json");
        let issued = json.send("POST", "/v1/scan", request.as_bytes()).ok();
        put(server, &text(&issued["upload_url"]), b"file").ok();
        for delivery in receiver.wait_for(2) {
            assert!(delivery.body.contains(&format!("\"metadata\":{metadata},")), "{delivery:?}");
        }
    }
}

fn a_failed_scan_is_announced_without_results(server: &Server) {
    let (account, receiver) = (server.account("pro"), Receiver::start());
    let id = account.start_scan(
        &encrypted_zip(),
        &[("webhook_url", &receiver.url()), ("metadata", r#"{"a":1}"#)],
    );
    let body = receiver.wait_for(1)[0].json();
    let expected = json!({
        "event": "scan.complete", "scan_id": id, "verdict": "failed", "metadata": {"a": 1},
        "completed_at": text(&body["completed_at"]),
    });
    assert_eq!(body, expected);
}

fn three_retries_then_a_redelivery(server: &Server) {
    let (account, status) = (server.account("pro"), Arc::new(AtomicU16::new(500)));
    let answer = Arc::clone(&status);
    let receiver = Receiver::answering(move |_| answer.load(Ordering::SeqCst));
    let id = account.start_scan(&eicar(), &[("webhook_url", &receiver.url())]);
    let failed = webhook_in_state(&account, &id, "failed");
    assert_eq!((receiver.deliveries().len(), &failed["next_attempt_at"]), (4, &Value::Null));
    assert!(millis(&failed["attempts"][2]["at"]) - millis(&failed["attempts"][1]["at"]) >= 1000);
    assert_eq!(account.finished(&id)["verdict"], "infected");
    assert_eq!(account.get("/v1/scans?webhook_state=failed").ok()["scans"][0]["scan_id"], id);

    status.store(200, Ordering::SeqCst);
    let queued = account.post(&format!("/v1/scan/{id}/redeliver")).ok();
    assert_eq!(queued, json!({"scan_id": id, "webhook_state": "pending"}));
    let delivered = webhook_in_state(&account, &id, "delivered");
    let statuses: Vec<&Value> = delivered["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|attempt| &attempt["status"])
        .collect();
    assert_eq!(statuses, [500, 500, 500, 500, 200]);
    let all = receiver.deliveries();
    for delivery in &all {
        assert_eq!(
            (&delivery.body, &delivery.headers["webhook-id"]),
            (&all[0].body, &all[0].headers["webhook-id"])
        );
        assert!(is_signed_with(&account.webhook_secret, delivery));
    }
    assert_ne!(all[0].headers["webhook-timestamp"], all[4].headers["webhook-timestamp"]);
    assert_eq!(account.scans_used(), 1);
}

fn only_a_finished_scan_with_a_url_can_be_redelivered(server: &Server) {
    let (account, receiver) = (server.account("pro"), Receiver::start());
    for id in [presign(&account, &receiver).0, text(&account.scan(b"file")["scan_id"])] {
        assert!(
            account.post(&format!("/v1/scan/{id}/redeliver")).error(409).contains("no webhook")
        );
    }
}

#[test]
fn the_first_retry_is_due_after_ten_seconds_and_outlives_a_crash() {
    let (mut server, receiver) = (Server::start(), Receiver::answering(|_| 503));
    let account = server.account("pro");
    let id = account.start_scan(b"file", &[("webhook_url", &receiver.url())]);
    let pause_after = |client: &Client, attempts: usize| {
        let webhook = eventually("an attempt", || {
            Some(client.report(&id)["webhook"].take())
                .filter(|webhook| webhook["attempts"].as_array().unwrap().len() == attempts)
        });
        let last = &webhook["attempts"][attempts - 1];
        millis(&webhook["next_attempt_at"])
            - millis(&last["at"])
            - last["duration_ms"].as_i64().unwrap()
    };
    assert!((10_000..=11_000).contains(&pause_after(&account, 1)));
    server.crash_and_restart();
    assert!(
        (60_000..=66_000).contains(&pause_after(&server.anonymous().with_key(&account.key), 2))
    );
}
