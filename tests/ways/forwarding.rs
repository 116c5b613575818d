//! `forward_url`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::policies::{scan_named, set_policy};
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
            [None, Some("text/plain")][round]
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
fn a_refused_put_leaves_the_file_clean_and_held_but_not_forwarded() {
    let server = Server::start();
    let account = server.account("pro");
    for (status, puts) in [(403, 1), (307, 1), (503, 3)] {
        let storage = Receiver::answering(move |_| status);
        let scan = scan_named(
            &account,
            "a",
            b"a note",
            &[("forward_url", &storage.url()), ("hold_secs", "60")],
        );
        let id = text(&scan["scan_id"]);
        assert_eq!(
            (&scan["verdict"], &scan["forwarded"], storage.deliveries().len()),
            (&json!("clean"), &json!(false), puts)
        );
        assert_eq!(
            account.report(&id)["transfer_error"],
            format!("the destination answered {status}")
        );
        assert_eq!(account.get(&format!("/v1/scan/{id}/file")).body, "a note");
    }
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
