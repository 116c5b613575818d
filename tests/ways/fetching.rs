//! `file_url`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

fn fetch(account: &Client, request: Value) -> Reply {
    account.send_json("POST", "/v1/scan?wait=60", &request)
}

/// Answers with the text, and closes the connection.
fn source(reply: impl Fn(&Delivery) -> String + Send + Sync + 'static) -> Receiver {
    Receiver::raw(move |request, stream| {
        stream.write_all(reply(request).as_bytes())?;
        stream.flush().and(Err(std::io::ErrorKind::Other.into()))
    })
}

fn whole(body: &str) -> String {
    format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

fn redirect(target: &str) -> String {
    format!("HTTP/1.1 302 Found\r\nlocation: {target}\r\ncontent-length: 0\r\n\r\n")
}

#[test]
fn a_file_is_fetched_through_redirects_and_its_headers_stay_with_the_first_origin() {
    let server = Server::with(&[("log.level", "trace")]);
    let (account, virus) = (server.account("pro"), String::from_utf8(eicar()).unwrap());
    let last = source(move |_| whole(&virus));
    let next = last.url();
    let first = source(move |it| redirect(if it.target == "/moved" { &next } else { "/moved" }));
    let url = format!("{}/caf%C3%A9.txt?signature=hush", first.url());
    let scan =
        fetch(&account, json!({"file_url": url, "file_headers": {"Authorization": "hush"}})).ok();
    assert_eq!(
        (&scan["verdict"], text(&scan["file_hash"])),
        (&json!("infected"), sha256(&eicar()))
    );
    let sent = |host: &Receiver| {
        host.deliveries()
            .iter()
            .map(|it| it.headers.contains_key("authorization"))
            .collect::<Vec<_>>()
    };
    assert_eq!((sent(&first), sent(&last)), (vec![true, true], vec![false]));
    let report = account.report(&text(&scan["scan_id"]));
    assert_eq!(report["file"]["name"], "café.txt");
    assert!(!format!("{report}{}", server.log()).contains("hush"));
    assert_eq!((account.scans_used(), server.spooled_files().len()), (1, 0));
}

#[test]
fn anything_but_the_whole_file_fails_with_its_cause_and_a_webhook() {
    let (server, receiver) = (Server::with(&[("upload.max_bytes", "100")]), Receiver::start());
    let account = server.account("pro");
    let chunked = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
    let cases = [
        (whole("a note").replace("a note", "a no"), "cut short", 3),
        (format!("{chunked}2\r\nab\r\n"), "cut short", 3),
        ("HTTP/1.0 200 OK\r\n\r\nwithout an end".into(), "cut short", 3),
        (
            "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\nunframed".into(),
            "neither a Content-Length",
            1,
        ),
        (whole("packed").replace("OK", "OK\r\ncontent-encoding: br"), "Content-Encoding", 1),
        (whole("a page").replace("200", "404"), "answered 404", 1),
        (whole("a part").replace("200", "206"), "answered 206", 1),
        (whole("later").replace("200", "503"), "answered 503", 3),
        (whole(&"a".repeat(101)), "too large", 1),
        (format!("{chunked}65\r\n{}\r\n0\r\n\r\n", "a".repeat(101)), "too large", 1),
        (redirect("/again"), "more than 5", 6),
        (redirect("http://127.0.0.1:1/"), "must be an HTTPS URL", 1),
        (redirect("https://127.0.0.2:1/"), "must be a public address", 1),
    ];
    for (number, (reply, cause, requests)) in cases.into_iter().enumerate() {
        let host = source(move |_| reply.clone());
        let scan =
            fetch(&account, json!({"file_url": host.url(), "webhook_url": receiver.url()})).ok();
        let report = account.report(&text(&scan["scan_id"]));
        assert_eq!(
            [&scan["status"], &report["failure"]["reason"]],
            ["failed", "fetch_failed"],
            "{number}: {report}"
        );
        assert!(text(&report["transfer_error"]).contains(cause), "{number}: {report}");
        assert_eq!(host.deliveries().len(), requests, "{number}");
        assert_eq!(receiver.wait_for(number + 1)[number].json()["verdict"], "failed");
    }
    assert_eq!(server.spooled_files().len(), 0);
    assert_eq!(server.admin().get("/admin/check").ok()["problems"], json!([]));
}

#[test]
fn bad_fields_are_refused_and_a_name_is_guarded_when_it_is_resolved() {
    let server = Server::with(&[("transfer.allow_networks", "")]);
    let (account, host) = (server.account("pro"), Receiver::start());
    let named = host.url().replace("127.0.0.1", "localhost");
    for (request, message) in [
        (json!({"file_url": named.replace("https", "http")}), "file_url must be an HTTPS URL"),
        (json!({"file_url": host.url()}), "file_url must be a public address"),
        (json!({"file_url": named, "forward_url": host.url()}), "forward_url must be a public"),
        (
            json!({"file_url": named, "file_headers": {"Range": "bytes=0-1"}}),
            "file_headers must not set range",
        ),
        (json!({"file_url": named, "file_headers": {"a": "b\r\nc: d"}}), "file_headers has"),
        (json!({"file_url": named, "file_headers": ["a"]}), "file_headers must be an object"),
        (json!({"file_headers": {"a": "b"}}), "file_headers needs"),
    ] {
        assert!(fetch(&account, request).error(400).starts_with(message), "{message}");
    }
    let report =
        account.report(&text(&fetch(&account, json!({"file_url": named})).ok()["scan_id"]));
    assert!(text(&report["transfer_error"]).contains("transfer.allow_networks"), "{report}");
    assert_eq!((host.deliveries().len(), account.scans_used()), (0, 1));
}

#[test]
fn stalled_sources_hold_up_no_other_account_and_are_fetched_again_after_a_kill() {
    let mut server = Server::with(&[("upload.stall_secs", "600")]);
    let (slow, other) = (server.account("pro"), server.account("pro"));
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = Arc::clone(&is_mended);
    let stalling = Receiver::raw(move |_, stream| {
        let (reply, missing) = (whole("a note"), if mended.load(Ordering::SeqCst) { 0 } else { 2 });
        stream.write_all(&reply.as_bytes()[..reply.len() - missing])
    });
    let start = |_| {
        text(
            &slow.send_json("POST", "/v1/scan?wait=0", &json!({"file_url": stalling.url()})).ok()["scan_id"],
        )
    };
    let ids: Vec<String> = (0..300).map(start).collect();
    stalling.wait_for(1);
    let quick = source(|_| whole("another note"));
    assert_eq!(fetch(&other, json!({"file_url": quick.url()})).ok()["verdict"], "clean");
    assert_eq!(slow.status(&ids[0]), "pending");

    server.kill();
    is_mended.store(true, Ordering::SeqCst);
    server.launch();
    ids.iter().for_each(|id| assert_eq!(slow.finished(id)["file_hash"], sha256(b"a note")));
    assert_eq!(slow.scans_used(), 300);
    wait_until("the spool to empty", || server.spooled_files().is_empty());
}
