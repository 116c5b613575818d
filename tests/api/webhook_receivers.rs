//! Receivers that misbehave, and the destination guard. Every address here is on loopback; the
//! domain crate's tests cover the others, without a network.

use std::net::TcpListener;
use std::sync::mpsc;
use std::time::Duration;

use super::*;

/// The one attempt at a webhook to `url`, which must end in `state`.
#[track_caller]
fn attempt_at(account: &Client, url: &str, state: &str) -> Value {
    let id = account.start_scan(b"file", &[("webhook_url", url)]);
    let mut webhook = webhook_in_state(account, &id, state);
    assert_eq!(webhook["attempts"].as_array().unwrap().len(), 1);
    webhook["attempts"][0].take()
}

#[test]
fn a_bad_receiver_costs_one_bounded_attempt() {
    let server =
        Server::with(&[("webhook.retry_delays_secs", "[]"), ("webhook.timeout_secs", "4")]);
    let (account, target) = (server.account("pro"), Receiver::start());
    for status in [301, 302, 307, 308] {
        let location = target.url();
        let redirecting = Receiver::raw(move |_, stream| {
            write!(
                stream,
                "HTTP/1.1 {status} Moved\r\nlocation: {location}\r\ncontent-length: 0\r\n\r\n"
            )
        });
        assert_eq!(attempt_at(&account, &redirecting.url(), "failed")["status"], status);
    }
    assert!(target.deliveries().is_empty());

    let endless = |start: &'static str, pause: Duration| {
        Receiver::raw(move |_, stream| {
            stream.write_all(start.as_bytes())?;
            loop {
                stream.write_all(&[b'a'; 100]).and_then(|()| stream.flush())?;
                std::thread::sleep(pause);
            }
        })
    };
    let (head, body) =
        ("HTTP/1.1 200 OK\r\nx: ", "HTTP/1.1 200 OK\r\ncontent-length: 99999999999\r\n\r\n");
    let (flood, drip) = (Duration::ZERO, Duration::from_millis(100));
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let hangs_up = Receiver::raw(|_, _| Err(std::io::ErrorKind::Other.into()));
    let failures = [
        (endless(head, drip).url(), "no answer within 4 s"),
        (endless(head, flood).url(), "the exchange failed"),
        (hangs_up.url(), "the exchange failed"),
        (format!("https://{}/", mute.local_addr().unwrap()), "no answer within 4 s"),
        (format!("https://127.0.0.1:{}/", free_port()), "could not connect"),
        // The test server's own certificate is not one that it trusts.
        (server.url(), "certificate"),
    ];
    race(failures.len(), |index| {
        let (url, cause) = &failures[index];
        let attempt = attempt_at(&account, url, "failed");
        assert!(
            attempt["status"].is_null() && text(&attempt["error"]).contains(cause),
            "{index}: {attempt}"
        );
    });
    // Once the status is known, the body no longer matters.
    for receiver in [endless(body, flood), endless(body, drip)] {
        assert_eq!(attempt_at(&account, &receiver.url(), "delivered")["status"], 200);
    }
    an_ipv6_literal_is_reached_and_its_certificate_checked(&server);
}

/// The mapped form goes the way of any IPv6 literal, but needs no IPv6 on the test's machine.
fn an_ipv6_literal_is_reached_and_its_certificate_checked(server: &Server) {
    let (account, receiver) = (server.account("pro"), Receiver::start());
    let host = |port: u16| format!("[::ffff:7f00:1]:{port}");
    attempt_at(&account, &format!("https://{}/", host(receiver.port)), "delivered");
    assert_eq!(receiver.deliveries()[0].headers["host"], host(receiver.port));
    let untrusted = attempt_at(&account, &format!("https://{}/", host(server.port)), "failed");
    assert!(text(&untrusted["error"]).contains("certificate"), "{untrusted}");
}

#[test]
fn a_stuck_receiver_delays_nobody_else() {
    let server = Server::with(&[("webhook.timeout_secs", "600")]);
    let (account, other, healthy) =
        (server.account("pro"), server.account("pro"), Receiver::start());
    let (release, released) = mpsc::channel::<()>();
    let released = parking_lot::Mutex::new(released);
    let stuck = Receiver::answering(move |_| released.lock().recv().map_or(200, |()| 500));
    // More than one receiver may have under way at once.
    race(8, |_| {
        (0..6).for_each(|_| drop(account.start_scan(b"file", &[("webhook_url", &stuck.url())])))
    });
    stuck.wait_for(32);
    for account in [&account, &other] {
        attempt_at(account, &healthy.url(), "delivered");
    }
    assert_eq!(stuck.deliveries().len(), 32);
    drop(release);
    stuck.wait_for(48);
}

#[test]
fn loopback_is_refused_unless_it_is_allowed() {
    let mut server = Server::with(&[("webhook.retry_delays_secs", "[]")]);
    let (key, listener) = (server.account("pro").key, TcpListener::bind("127.0.0.1:0").unwrap());
    let url = |host: &str| format!("https://{host}:{}/", listener.local_addr().unwrap().port());
    let request = json!({"webhook_url": url("127.0.0.1")});
    let once_allowed =
        server.anonymous().with_key(&key).send_json("POST", "/v1/scan", &request).ok();
    server.settings.remove("webhook.allow_networks");
    server.crash_and_restart();
    let account = server.anonymous().with_key(&key);

    for host in [
        "127.0.0.1",
        "127.1",
        "2130706433",
        "0x7f.0.0.1",
        "0177.0.0.1",
        "127.0.0.1.",
        "１２７。０。０。１",
        "[::ffff:127.0.0.1]",
        "name@127.0.0.1",
    ] {
        let refusal = account.submit("", b"file", &[("webhook_url", &url(host))]).error(400);
        assert!(refusal.starts_with("webhook_url must be a public address"), "{host}: {refusal}");
    }
    assert!(
        text(&attempt_at(&account, &url("localhost"), "failed")["error"])
            .contains("no public address")
    );
    put(&server, &text(&once_allowed["upload_url"]), b"file").ok();
    webhook_in_state(&account, &text(&once_allowed["scan_id"]), "failed");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err(), "a connection was made");
}

/// What `openssl req -x509` makes: a server's certificate that is marked as an authority.
#[test]
fn a_self_signed_receiver_needs_trust_its_name_and_a_valid_date() {
    let cases = [
        ("127.0.0.1", 2999, true, "delivered"),
        ("127.0.0.1", 2999, false, "failed"),
        ("127.0.0.2", 2999, true, "failed"),
        ("127.0.0.1", 2001, true, "failed"),
    ];
    let mut trusted = String::new();
    let receivers = cases.map(|(name, last_year, is_trusted, state)| {
        let mut parameters = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
        parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        parameters.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let signing_key = rcgen::KeyPair::generate().unwrap();
        let cert = parameters.self_signed(&signing_key).unwrap();
        trusted.extend(is_trusted.then(|| cert.pem()));
        let receiver =
            Receiver::with_certificate(&rcgen::CertifiedKey { cert, signing_key }, |_, stream| {
                stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n")
            });
        (receiver, state)
    });
    let mut server = Server::prepare(&[("webhook.retry_delays_secs", "[]")]);
    std::fs::write(&server.settings["webhook.extra_ca_file"], trusted).unwrap();
    server.launch();
    let account = server.account("pro");
    for (receiver, state) in receivers {
        let attempt = attempt_at(&account, &receiver.url(), state);
        assert_eq!(attempt["error"].to_string().contains("certificate"), state == "failed");
    }
}
