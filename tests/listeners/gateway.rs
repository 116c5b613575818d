//! The gateway as a proxy: what passes, and what happens when something fails.

use std::io::{BufRead, BufReader};

use super::*;
use crate::api::large_uploads::{memory_bytes, zeros};

fn upload(site: &Site, file: &[u8]) -> Reply {
    let content_type = format!("multipart/form-data; boundary={BOUNDARY}");
    site.post("/upload", &content_type, form(Some(("<b>.txt", file)), &[("title", "A note")]))
}

#[test]
fn requests_without_files_pass_faithfully_and_cost_nothing() {
    let site = Site::start(&[]);
    let visitor = [
        ("cookie", "a=1; b=2"),
        ("x-forwarded-for", "203.0.113.7"),
        ("x-forwarded-proto", "https"),
        ("x-cordon-scan-ids", "forged"),
        ("x_cordon_scan.ids", "forged"),
        ("connection", "x-private, x-forwarded-for"),
        ("x-private", "forged"),
    ]
    .iter()
    .fold(site.visitor.clone(), |client, (name, value)| client.with_header(name, value));
    for method in ["GET", "DELETE", "OPTIONS", "POST"] {
        let seen = visitor.send(method, "/echo/a%2Fb//../c?q=%20+1", b"").ok();
        let (headers, host) = (&seen["headers"], format!("127.0.0.1:{}", site.port));
        assert_eq!(
            json!([seen["method"], seen["url"]]),
            json!([method, "/echo/a%2Fb//../c?q=%20+1"])
        );
        assert_eq!(
            json!(
                ["cookie", "host", "x-forwarded-host", "x-forwarded-proto", "x-forwarded-for"]
                    .map(|name| &headers[name])
            ),
            json!(["a=1; b=2", host, host, "https", "203.0.113.7, 127.0.0.1"])
        );
        assert!(!headers.to_string().contains("forged"), "{headers}");
    }

    let ask = |line: &str, headers: &str| {
        exchange(
            site.port,
            format!("{line} HTTP/1.1\r\nHost: app\r\nConnection: close\r\n{headers}\r\n"),
        )
    };
    let redirect = ask("GET /sign-in", "");
    for line in
        ["HTTP/1.1 302 Found\r\n", "Location: /home\r\n", "Set-Cookie: a=1;", "Set-Cookie: b=2;"]
    {
        assert_has(&redirect, line);
    }
    put(&site.server, "files/digits", "0123456789");
    let range = ask("GET /files/digits", "Range: bytes=2-4\r\n");
    assert!(range.starts_with("HTTP/1.1 206") && range.ends_with("\r\n\r\n234"), "{range}");
    assert_has(&ask("HEAD /files/digits", ""), "Content-Length: 10\r\n");

    // It connects to its application, whatever a request names.
    let elsewhere = format!("127.0.0.1:{}", free_port());
    assert_has(&ask(&format!("GET http://{elsewhere}/files/digits"), ""), "0123456789");
    assert_has(&ask(&format!("CONNECT {elsewhere}"), ""), "HTTP/1.1 400");
    assert!(!ask("GET /echo", "Connection: Upgrade\r\nUpgrade: h2c\r\n").contains("h2c"));
    assert_eq!(site.account.scans_used(), 0);
}

#[test]
fn events_and_websockets_flow_as_they_happen_and_a_stop_waits_for_a_reply() {
    let mut site = Site::start(&[("server.shutdown_secs", "60")]);
    let script = format!(
        "const socket = new (require('ws'))('ws://127.0.0.1:{}/socket');
         socket.on('open', () => socket.send('hello')).on('message', (text) => {{ console.log(`${{text}}`); socket.close() }})",
        site.port
    );
    assert_eq!(run(node().args(["-e", &script])).exits(0).out, "heard hello\n");

    let mut socket = TcpStream::connect(("127.0.0.1", site.port)).unwrap();
    socket.write_all(b"GET /events HTTP/1.1\r\nHost: app\r\n\r\n").unwrap();
    let mut lines = BufReader::new(socket).lines().map(Result::unwrap);
    assert!(lines.any(|line| line == "data: first"));
    signal(site.server.pid(), Signal::TERM);
    wait_until("the port to close", || TcpStream::connect(("127.0.0.1", site.port)).is_err());
    plain_client(site.application.port).get("/end-events");
    assert!(lines.any(|line| line == "data: last"));
    assert!(site.server.wait_for_exit().success());
}

#[test]
fn a_refusal_gives_its_reasons_as_json_or_as_a_page() {
    let site =
        Site::start(&[("gateways.app.scan_types", "virus,nsfw"), ("upload.max_bytes", "900000")]);
    let refused = upload(&site, &eicar()).expect(422);
    assert_eq!(
        json!([refused["reasons"], refused["file_name"]]),
        json!([[{"code": "virus", "message": "The file contains malware."}], "<b>.txt"])
    );
    assert_eq!(site.account.finished(&text(&refused["scan_id"]))["verdict"], "infected");
    assert_eq!(refusal(&upload(&site, &sample("explicit.png"))), "422 nsfw");
    assert_eq!(refusal(&upload(&site, &sample("album.zip")[..9000])), "422 damaged");
    assert_eq!(refusal(&upload(&site, &vec![b'a'; 3_000_000])), "413 too_large");

    let browser = site.visitor.with_header("accept", "text/html,*/*;q=0.8");
    let page = browser.send("PUT", "/echo/%3Cb%3E.txt", &eicar());
    assert_eq!((page.status, page.header("content-type")), (422, "text/html; charset=utf-8"));
    assert_has(&page.body, "&lt;b&gt;.txt</bdi></b></p><p>The file contains malware.");
    assert_eq!(site.arrivals(), 0);
    wait_until("the files to go", || site.server.spooled_files().is_empty());
}

#[test]
fn a_stalled_or_oversized_request_is_refused_and_holds_up_nobody() {
    let site = Site::start(&[("upload.stall_secs", "2")]);
    let start = |length: u64| {
        format!("PUT /echo HTTP/1.1\r\nHost: app\r\nContent-Length: {length}\r\n\r\nsome")
    };
    std::thread::scope(|threads| {
        let stalled = threads.spawn(|| exchange(site.port, start(100)));
        let headless = threads.spawn(|| exchange(site.port, "GET /echo HTTP/1.1\r\nHo"));
        assert_has(&exchange(site.port, start(1 << 40)), "File is too large: the limit is");
        upload(&site, &unique_file()).ok();
        assert_has(&stalled.join().unwrap(), "HTTP/1.1 408");
        assert!(!headless.join().unwrap().contains(" 200 "));
    });
    assert_has(&exchange(site.port, "NONSENSE\r\n\r\n"), "HTTP/1.1 400");
    assert_eq!((site.arrivals(), site.account.scans_used()), (json!(1), 1));
}

#[test]
fn no_file_passes_while_cordon_cannot_scan_but_pages_do() {
    let down = format!("tcp:127.0.0.1:{}", free_port());
    let settings = [
        ("virus.clamd", down.as_str()),
        ("virus.test_signatures", "never"),
        ("scan.outage_grace_secs", "1"),
    ];
    let mut server = Server::prepare(&settings);
    let application = Program::application("app.cjs", server.dir.path());
    let visitor = plain_client(add_gateway(&mut server, "app", &application.url()));
    server.launch();
    let reply = visitor.send("PUT", "/echo", &unique_file());
    assert_eq!((refusal(&reply).as_str(), reply.header("retry-after")), ("503 try_again", "5"));
    assert_eq!(visitor.get("/requests").ok(), 0);
    drop(application);
    assert_eq!(refusal(&visitor.get("/?token=hush")), "502 try_again");
    assert!(server.log().contains("Connection refused") && !server.log().contains("hush"));
}

#[test]
fn the_accounts_quota_and_the_allowed_networks_hold() {
    let mut site = Site::start(&[]);
    let free = site.server.account("free");
    site.server.set("gateways.app.account", &free.id);
    site.server.crash_and_restart();
    let statuses = Vec::from_iter((0..11).map(|_| upload(&site, &unique_file()).status));
    assert_eq!((&statuses[..10], statuses[10], site.arrivals()), (&[200; 10][..], 429, json!(10)));
    site.server.set("gateways.app.allow_networks", "10.0.0.0/8");
    site.server.crash_and_restart();
    assert!(site.visitor.try_send("GET", "/echo", b"").is_err());
}

#[test]
fn an_application_on_https_is_reached_only_if_its_certificate_is_trusted() {
    let (receiver, mut server) = (Receiver::start(), Server::prepare(&[]));
    let origin = receiver.url().split('/').take(3).collect::<Vec<_>>().join("/");
    let visitor = plain_client(add_gateway(&mut server, "app", &origin));
    server.set("transfer.extra_ca_file", "");
    server.launch();
    assert_eq!(visitor.send("PUT", "/file", b"a note").status, 502);
    server
        .set("transfer.extra_ca_file", put(&server, "ca.pem", RECEIVER_CERT.cert.pem()).display());
    server.crash_and_restart();
    assert_eq!(visitor.send("PUT", "/file", b"a note").status, 200);
    assert_eq!(receiver.wait_for(1).len(), 1);
}

#[test]
fn a_large_upload_stays_out_of_memory() {
    let site = Site::start(&[("gateways.app.scan_types", "nsfw")]);
    let (file, server) = (zeros(&site.server, 256 << 20), &site.server);
    server.wait_until_ready();
    std::fs::write(format!("/proc/{}/clear_refs", server.pid()), "5").unwrap();
    let before = memory_bytes(server, "VmRSS:");
    let url = format!("http://127.0.0.1:{}/discard", site.port);
    let sent = run(Command::new("curl").args(["-sS", "--noproxy", "*", &url, "-T"]).arg(file));
    assert_eq!(sent.exits(0).out, (256 << 20).to_string());
    let rise = memory_bytes(server, "VmHWM:").saturating_sub(before);
    assert!(rise < 50_000_000, "{rise} bytes");
}

#[test]
fn an_applications_early_refusal_arrives_and_a_loop_ends() {
    let application = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut server = Server::prepare(&[]);
    let visitor = plain_client(add_gateway(
        &mut server,
        "app",
        &format!("http://{}", application.local_addr().unwrap()),
    ));
    let looped = add_gateway(&mut server, "loop", "");
    server.set("gateways.loop.upstream", format!("http://127.0.0.1:{looped}"));
    server.launch();
    std::thread::spawn(move || {
        for mut socket in application.incoming().take(10).flatten() {
            socket.read_exact(&mut [0; 1000]).unwrap();
            socket
                .write_all(
                    b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
                )
                .unwrap();
        }
    });
    let file = unique_file().repeat(200_000);
    assert_eq!([(); 10].map(|()| visitor.send("PUT", "/", &file).status), [413; 10]);
    assert_eq!(plain_client(looped).get("/").status, 502);
    assert_has(&server.log(), "upstream leads back to the gateway");
}
