//! Feeds of signatures and rules.

use std::sync::{Arc, Mutex};

use super::*;

/// Serves whatever it holds, with the status and an ETag, and heeds `If-None-Match`.
struct Source {
    host: Receiver,
    content: Arc<Mutex<(u16, Vec<u8>)>>,
}

impl Source {
    fn of(first: Vec<u8>) -> Self {
        let content = Arc::new(Mutex::new((200, first)));
        let served = content.clone();
        let host = Receiver::raw(move |request, stream| {
            let (status, body) = served.lock().unwrap().clone();
            let tag = format!("\"{}\"", sha256(&body));
            if request.headers.get("if-none-match") == Some(&tag) {
                return stream.write_all(b"HTTP/1.1 304 Same\r\n\r\n");
            }
            write!(
                stream,
                "HTTP/1.1 {status} Reply\r\netag: {tag}\r\ncontent-length: {}\r\n\r\n",
                body.len()
            )?;
            stream.write_all(&body)
        });
        Self { host, content }
    }

    fn server(&self, file_name: &str) -> Server {
        let url = format!("{}/{file_name}?key=hush", self.host.url());
        Server::with(&[
            ("feeds.fruit.url", &url),
            ("feeds.fruit.interval_secs", "1"),
            ("feeds.fruit.headers.auth_key", "hush"),
        ])
    }

    fn serve(&self, status: u16, body: impl Into<Vec<u8>>) {
        *self.content.lock().unwrap() = (status, body.into());
    }
}

fn archive(word: &str) -> Vec<u8> {
    let (rules, signatures) = (rule("Rule", word), body_signature("Body", &word.to_uppercase()));
    let padding = Vec::from_iter((0..20_000).map(|_| fastrand::u8(..)));
    zip(&[
        ("main/../../yara/a.yar", rules.as_bytes()),
        ("main/padding", &padding),
        ("main/setup.cfg", b"[tool]"),
        ("main/a.ndb", signatures.as_bytes()),
    ])
}

#[test]
fn an_archive_replaces_the_last_in_one_step_and_nothing_bad_displaces_it() {
    let source = Source::of(archive("an apple"));
    let mut server = source.server("main.zip");
    let account = server.account("pro");
    ["an apple", "AN APPLE"].iter().for_each(|word| until_found(&account, word));
    let requests = source.host.wait_for(2);
    assert_eq!(
        (&requests[0].headers["auth-key"][..], requests[1].headers.contains_key("if-none-match")),
        ("hush", true)
    );
    assert!(
        virus_engine(&server)["reason"].is_null()
            && metric(&server, r#"cordon_feed_success_time_seconds{feed="fruit"}"#) > 0.0
    );

    let bad = [
        (500, b"Sorry".to_vec(), "answered 500"),
        (200, b"<html><body>Please sign in</body></html>".into(), "does not load: line 1"),
        (200, Vec::new(), "holds no signature or rule"),
        (200, archive("a plum")[..10_000].into(), "cannot be unpacked in full"),
        (200, zip(&[("a.ndb", b"nonsense\n")]), "a.ndb does not load"),
        (
            200,
            zip(&[("a.hsb", b"# Slow down\n"), ("a.ign2", b"Please sign in\n")]),
            "holds no signature or rule",
        ),
    ];
    for (status, body, cause) in bad {
        source.serve(status, body);
        wait_until(cause, || {
            server.admin().get("/admin/actors/feed-fruit").ok()["last_error"]
                .to_string()
                .contains(cause)
        });
        assert_eq!(
            [signature_for(&account, "an apple"), signature_for(&account, "AN APPLE")],
            ["Rule", "Body.UNOFFICIAL"]
        );
    }
    let printed = ["doctor", "config"].map(|command| {
        String::from_utf8(server.command(&[command]).output().unwrap().stdout).unwrap()
    });
    assert_has(&printed[0], "feed fruit: it was last up to date at");
    assert!(
        metric(&server, r#"cordon_feed_failures_total{feed="fruit"}"#) >= 5.0
            && !(printed.concat() + &server.log()).contains("hush")
    );

    source.serve(200, archive("a plum"));
    wait_until("the old ones to go", || signature_for(&account, "an apple, AN APPLE").is_null());
    ["a plum", "A PLUM"].iter().for_each(|word| until_found(&account, word));

    server.settings.retain(|key, _| !key.starts_with("feeds."));
    server.crash_and_restart();
    wait_until("the feed's files to go", || signature_for(&account, "a plum, A PLUM").is_null());
}

#[test]
fn a_feed_can_be_one_file_whether_packed_or_nameless() {
    let signature = body_signature("Body", "an apple");
    let packed = forms::run("gzip a", &[("a", signature.as_bytes())], "a.gz");
    for (name, content) in [
        ("a.ndb", signature.into_bytes()),
        ("a.ndb.gz", packed),
        ("get", rule("Rule", "an apple").into()),
    ] {
        let server = Source::of(content).server(name);
        until_found(&server.account("pro"), "an apple");
    }
}
