//! `cordon scan` against a server that refuses, stalls or goes away.

use std::fs::File;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::tools::*;
use crate::support::*;

const SCAN_ID: &str = "scn_01JFXK3M9Q7W2E5R8T1Y4V6B0N";

#[test]
fn files_wait_their_turn_at_a_server_that_is_full() {
    let server = Server::with(&[("capacity.unfinished_scans_per_account", "1")]);
    let account = server.account("pro");
    put(&server, "up/a", unique_file());
    put(&server, "up/b", unique_file());
    let paused = server.pause_clamd();
    let child = spawn(&mut scan(&server, &account.key, &["up"]));
    wait_until("a refusal", || server.log().contains(r#"route="/v1/scan" status=503"#));
    drop(paused);
    assert_has(&finish(child).exits(0).err, "2 files: 2 clean.");
    assert_eq!(account.scans_used(), 2);
}

#[test]
fn a_scan_outlasts_a_crash_of_the_server_and_is_charged_once() {
    let mut server = Server::start();
    let account = server.account("pro");
    put(&server, "eicar.com", eicar());
    let paused = server.pause_clamd();
    let child = spawn(&mut scan(&server, &account.key, &["eicar.com"]));
    wait_until("the scan to be accepted", || account.scans_used() == 1);
    server.crash_and_restart();
    drop(paused);
    assert_has(&finish(child).exits(1).out, "infected  eicar.com");
    assert_eq!(server.anonymous().with_key(&account.key).scans_used(), 1);
}

#[test]
fn the_timeout_names_the_scan_that_is_still_under_way() {
    let server = Server::start();
    let account = server.account("pro");
    put(&server, "note", unique_file());
    let _paused = server.pause_clamd();
    let ran = run(&mut scan(&server, &account.key, &["--timeout", "1", "note"])).exits(2);
    let scan_id = text(&account.get("/v1/scans").ok()["scans"][0]["scan_id"]);
    assert_has(&ran.out, &format!("no verdict on {scan_id} within 1 s"));
}

#[test]
fn a_refusal_is_reported_even_while_the_file_is_still_going_up() {
    let server = Server::with(&[("upload.max_bytes", "1000")]);
    put(&server, "up/small", unique_file());
    // It takes no room on disk, and could never be held in memory or sent in full.
    File::create(server.dir.path().join("up/huge")).unwrap().set_len(1 << 40).unwrap();
    let ran = run(&mut scan(&server, &server.account("pro").key, &["up"])).exits(2);
    assert_has(&ran.out, "the limit is 1000 bytes (HTTP 413)\nclean     up/small");
}

#[test]
fn no_more_files_are_sent_once_the_quota_is_used() {
    let server = Server::start();
    for index in 0..14 {
        put(&server, format!("up/{index:02}"), unique_file());
    }
    let ran = run(&mut scan(&server, &server.account("free").key, &["-j1", "up"])).exits(2);
    assert_has(&ran.err, "14 files: 10 clean, 4 error.");
    assert_eq!(ran.out.matches("not sent: Quota exceeded").count(), 3, "{}", ran.out);
    assert_eq!(server.log().matches("status=429").count(), 1);
}

/// Runs the command against a server that gives these answers in turn.
fn against(answers: &[(&'static str, Value)]) -> (Ran, Vec<Delivery>, Duration) {
    let answers = Mutex::new(Vec::from(answers).into_iter());
    let fake = Receiver::raw(move |_, stream| {
        let (head, body) =
            answers.lock().next().map(|(head, body)| (head, body.to_string())).unwrap();
        write!(stream, "HTTP/1.1 {head}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
    });
    let folder = Server::prepare(&[]);
    put(&folder, "note", unique_file());
    let mut command = scan(&folder, "key", &["note"]);
    command.env("CORDON_URL", format!("https://127.0.0.1:{}", fake.port));
    command.env("CORDON_CA_FILE", put(&folder, "ca.pem", RECEIVER_CERT.cert.pem()));
    let started = Instant::now();
    (run(&mut command), fake.deliveries(), started.elapsed())
}

#[test]
fn it_waits_as_long_as_it_is_told_and_polls_past_the_first_minute() {
    let scan = |status: &str| ("200 OK", json!({"scan_id": SCAN_ID, "status": status}));
    let (ran, requests, time) = against(&[
        ("200 OK", json!({})),
        ("503 Busy\r\nretry-after: 4", json!({"error": "Too many uploads"})),
        scan("pending"),
        scan("scanning"),
        scan("complete"),
        ("200 OK", json!({"verdict": "clean"})),
    ]);
    ran.exits(0);
    assert!(time >= Duration::from_secs(4), "{time:?}");
    let targets: Vec<String> =
        requests.iter().map(|one| one.target.replace(SCAN_ID, "ID")).collect();
    let (submit, poll) = ("/v1/scan?wait=60", "/v1/scan/ID?wait=60");
    assert_eq!(targets, ["/v1/usage", submit, submit, poll, poll, "/v1/scan/ID/report"]);
    assert_eq!(requests[1].headers["idempotency-key"], requests[2].headers["idempotency-key"]);
}

#[test]
fn an_answer_that_it_does_not_understand_is_never_clean() {
    let (usage, done) =
        (("200 OK", json!({})), ("200 OK", json!({"scan_id": SCAN_ID, "status": "complete"})));
    against(&[usage.clone(), usage.clone()]).0.exits(2);
    against(&[usage.clone(), done, ("200 OK", json!({"verdict": "fine"}))]).0.exits(2);

    let (ran, requests, _) = against(&[("302 Found\r\nlocation: /elsewhere", json!({})), usage]);
    ran.fails_with("HTTP 302");
    assert_eq!(requests.len(), 1);
}
