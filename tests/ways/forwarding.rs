//! `forward_url`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::policies::{listed, path_of, review, scan_named, set_policy};
use crate::support::*;

#[test]
fn a_browsers_clean_file_reaches_storage_before_the_webhook_even_from_the_cache() {
    let (server, host) = (Server::start(), Receiver::start());
    let (account, file) = (server.account("pro"), unique_file().repeat(20_000));
    for (round, query) in
        ["Signature=hush", "X-Amz-SignedHeaders=content-type%3Bhost"].iter().enumerate()
    {
        let request =
            json!({"webhook_url": host.url(), "forward_url": format!("{}?{query}", host.url())});
        let created = account.send_json("POST", "/v1/scan", &request).ok();
        assert_eq!(
            server.anonymous().send("PUT", &text(&created["upload_url"]), &file).ok()["status"],
            "pending"
        );
        let [put, webhook] = &host.wait_for(2 * round + 2)[2 * round..] else { panic!() };
        assert_eq!((&*put.method, put.target.clone()), ("PUT", format!("/hook?{query}")));
        assert!(put.body.as_bytes() == file);
        assert_eq!(
            put.headers.get("content-type").map(String::as_str),
            [None, Some("text/csv")][round]
        );
        let id = text(&created["scan_id"]);
        assert_eq!(
            [&webhook.json()["forwarded"], &account.finished(&id)["forwarded"]],
            [true, true]
        );
        assert!(!format!("{}{}", account.report(&id), server.log()).contains("hush"));
    }
    wait_until("the spool to empty", || server.spooled_files().is_empty());
}

#[test]
fn nothing_but_a_clean_file_is_forwarded() {
    let (server, storage) = (Server::start(), Receiver::start());
    let account = server.account("pro");
    set_policy(&account, "default", json!({"deny": ["executable"]}));
    let broken = sample("explicit.png")[..40].to_vec();
    for file in [eicar(), sample("explicit.png"), b"#!/bin/sh\n".into(), broken] {
        assert_eq!(
            scan_named(&account, "a", &file, &[("forward_url", &storage.url())])["forwarded"],
            false
        );
    }
    assert_eq!(storage.deliveries().len(), 0);
}

#[test]
fn a_file_whose_put_failed_is_kept_listed_logged_counted_and_can_be_sent_again() {
    let mut server = Server::start();
    let account = server.account("pro");
    for (round, (status, puts)) in [(403, 1), (307, 1), (503, 3)].into_iter().enumerate() {
        let is_mended = Arc::new(AtomicBool::new(false));
        let mended = Arc::clone(&is_mended);
        let storage =
            Receiver::answering(move |_| if mended.load(Ordering::SeqCst) { 200 } else { status });
        let fields = [
            ("forward_url", &*storage.url()),
            ("forward_headers", r#"{"x-ms-blob-type": "hush"}"#),
        ];
        let scan = scan_named(&account, "a", b"a note", &fields);
        assert_eq!(
            [&scan["verdict"], &scan["forwarded"], &scan["publishable"]],
            [&json!("clean"), &json!(false), &json!(true)]
        );
        assert_eq!(
            account.get(&path_of(&scan, "/report")).ok()["transfer_error"],
            format!("the destination answered {status}")
        );
        assert!(
            server
                .admin()
                .get("/metrics")
                .body
                .contains("cordon_forwards_total{outcome=\"failed\"} 1\n")
        );
        assert_eq!(server.log().matches("did not reach its forward_url").count(), 2 * round + 1);
        assert_eq!(account.post(&path_of(&scan, "/forward")).ok()["forwarded"], false);

        server.crash_and_restart();
        assert_eq!(listed(&account, "forwarded=false"), [scan["scan_id"].clone()]);
        assert_eq!(
            (account.get(&path_of(&scan, "/file")).body.as_str(), storage.deliveries().len()),
            ("a note", 2 * puts)
        );
        is_mended.store(true, Ordering::SeqCst);
        assert_eq!(
            account.send_json("POST", &path_of(&scan, "/forward"), &json!({})).ok()["forwarded"],
            true
        );
        let put = storage.deliveries().pop().unwrap();
        assert_eq!([&*put.body, &put.headers["x-ms-blob-type"]], ["a note", "hush"]);
        assert_eq!(
            (listed(&account, "forwarded=false").len(), server.spooled_files().len()),
            (0, 0)
        );
        assert_eq!(account.get(&path_of(&scan, "/report")).ok().get("transfer_error"), None);
        account.post(&path_of(&scan, "/forward")).error(404);
        server.crash_and_restart();
    }
    assert!(!server.log().contains("hush") && account.scans_used() == 3);
}

#[test]
fn an_unforwarded_file_is_kept_for_72_hours_and_its_end_is_logged() {
    let mut server = Server::prepare(&[]);
    server.use_lasting_certificate();
    server.launch_at("2030-01-01T12:00:00");
    let (account, storage) = (server.account("pro"), Receiver::answering(|_| 403));
    let scan = scan_named(&account, "a", b"a note", &[("forward_url", &storage.url())]);
    server.kill();
    server.launch_at("2030-01-04T11:00:00");
    assert_eq!(account.get(&path_of(&scan, "/file")).body, "a note");
    server.kill();
    server.launch_at("2030-01-04T13:00:00");
    wait_until("its end", || {
        server.admin().get("/metrics").body.contains("outcome=\"expired\"} 1\n")
    });
    assert!(
        server.log().contains("deleted before it reached its storage")
            && server.spooled_files().is_empty()
    );
    account.post(&path_of(&scan, "/forward")).error(404);
}

#[test]
fn a_held_file_is_sent_only_when_asked_and_only_while_it_is_publishable() {
    let (server, storage) = (Server::start(), Receiver::start());
    let account = server.account("pro");
    let (first, second) = (format!("{}/first", storage.url()), format!("{}/second", storage.url()));
    let fields = [
        ("forward_url", &*first),
        ("forward_headers", r#"{"authorization": "hush"}"#),
        ("hold_secs", "600"),
    ];
    let scan = scan_named(&account, "a", b"a note", &fields[2..]);
    let forward =
        |scan: &Value, body: Value| account.send_json("POST", &path_of(scan, "/forward"), &body);
    assert!(forward(&scan, json!({})).error(400).starts_with("forward_url is required"));
    assert!(
        forward(&scan, json!({"forward_url": "https://10.0.0.1/"}))
            .error(400)
            .starts_with("forward_url")
    );
    assert!(
        forward(&scan, json!({"forward_url": first, "forward_headers": {"host": "a"}}))
            .error(400)
            .starts_with("forward_headers")
    );
    review(&account, &scan, "block");
    assert!(forward(&scan, json!({"forward_url": first})).error(409).contains("block_list"));
    server.account("pro").post(&path_of(&scan, "/forward")).error(404);

    set_policy(&account, "default", json!({"max_bytes": 1}));
    let scan = scan_named(&account, "a", b"too long", &fields);
    forward(&scan, json!({})).error(409);
    account
        .send_json(
            "POST",
            &path_of(&scan, "/review"),
            &json!({"decision": "allow", "waive": ["max_bytes"]}),
        )
        .ok();
    assert_eq!(
        (listed(&account, "forwarded=false"), storage.deliveries().len()),
        (vec![scan["scan_id"].clone()], 0)
    );
    let request = json!({"forward_url": second, "forward_headers": {"Content-Type": "text/html"}});
    assert_eq!(forward(&scan, request).ok()["forwarded"], true);
    let [put] = &storage.deliveries()[..] else { panic!() };
    assert_eq!(
        (&*put.target, &*put.headers["content-type"], put.headers.get("authorization")),
        ("/hook/second", "text/plain", None)
    );
    assert_eq!(account.get(&path_of(&scan, "/file")).body, "too long");
}

#[test]
fn a_file_that_is_blocked_during_its_scan_is_not_forwarded() {
    let (server, storage, file) = (Server::start(), Receiver::start(), unique_file());
    let (account, paused) = (server.account("pro"), server.pause_clamd());
    let id = account.start_scan(&file, &[("forward_url", &storage.url())]);
    account
        .send_json("POST", "/v1/decisions", &json!({"decision": "block", "sha256": sha256(&file)}))
        .expect(201);
    drop(paused);
    let scan = account.finished(&id);
    assert_eq!(
        ([&scan["publishable"], &scan["forwarded"]], storage.deliveries().len()),
        ([&json!(false); 2], 0)
    );
}

#[test]
fn an_upload_url_needs_no_webhook_if_its_file_goes_somewhere() {
    let (server, storage) = (Server::start(), Receiver::start());
    let account = server.account("pro");
    let ask = |request: Value| account.send_json("POST", "/v1/scan", &request);
    for request in [json!({"forward_url": storage.url()}), json!({"hold_secs": 60})] {
        let created = ask(request).ok();
        server.anonymous().send("PUT", &text(&created["upload_url"]), b"a note").ok();
        assert_eq!(account.finished(&text(&created["scan_id"]))["verdict"], "clean");
    }
    crate::policies::set_policy(&account, "default", json!({"hold_secs": 60}));
    assert_eq!(ask(json!({})).ok()["status"], "awaiting_upload");
    assert_eq!(ask(json!({"hold_secs": 0})).error(400), "webhook_url is required");
    assert_eq!(
        ask(json!({"hold_secs": 1, "forward_headers": {"a": "b"}})).error(400),
        "forward_headers needs a forward_url"
    );
}

#[test]
fn a_kill_during_the_put_repeats_it_and_charges_once() {
    let (mut server, receiver) = (Server::start(), Receiver::start());
    let (account, is_first) = (server.account("pro"), Arc::new(AtomicBool::new(true)));
    let storage = Receiver::raw(move |_, stream| match is_first.swap(false, Ordering::SeqCst) {
        true => Ok(()),
        false => stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n"),
    });
    let id = account.start_scan(
        b"a note",
        &[("forward_url", &storage.url()), ("webhook_url", &receiver.url())],
    );
    storage.wait_for(1);
    assert_eq!((account.status(&id).as_str(), receiver.deliveries().len()), ("scanning", 0));
    server.crash_and_restart();
    assert_eq!(receiver.wait_for(1)[0].json()["forwarded"], true);
    assert_eq!(Vec::from_iter(storage.deliveries().into_iter().map(|it| it.body)), ["a note"; 2]);
    assert_eq!(account.scans_used(), 1);
}
