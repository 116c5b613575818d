//! Every refusal: its status and message, and that it costs nothing.

use std::collections::HashSet;
use std::io::BufReader;
use std::net::TcpStream;

use super::wire::{Wire, read_reply};
use super::*;

const NOT_AN_OBJECT: &str = "metadata must be a valid JSON object";
const NOT_HTTPS: &str = "webhook_url must be an HTTPS URL";

#[test]
fn refusals() {
    let server = Server::with(&[("upload.max_bytes", "1048576")]);
    let (account, receiver) = (server.account("pro"), Receiver::start());
    both_modes_refuse_bad_fields_alike(&account, &receiver);
    malformed_requests_name_their_fault(&account, &receiver);
    routes_and_methods(&account);
    plain_http_is_told_to_use_https(&server, &account);
    account.submit("?wait=0", &vec![b'a'; (1 << 20) + 1], &[]).error(413);
    wait_until("an empty spool", || server.spooled_files().is_empty());
    assert_eq!((account.scans_used(), receiver.deliveries().len()), (0, 0));
    assert_eq!(account.get("/v1/scans").ok()["scans"], json!([]));

    assert_eq!(account.scan(&vec![b'a'; 1 << 20])["verdict"], "clean");
    every_response_has_its_own_logged_id(&server, &account);
}

/// The file comes first and is large enough to reach the disk, so it has to be cleaned up.
fn both_modes_refuse_bad_fields_alike(account: &Client, receiver: &Receiver) {
    let (file, too_large) = (vec![b'a'; 300_000], json!({"a": "é".repeat(2044) + "x"}));
    for (field, value, message) in [
        ("webhook_url", json!(""), "webhook_url is required"),
        ("webhook_url", json!(receiver.url().replace("https", "http")), NOT_HTTPS),
        ("webhook_url", json!("not a URL"), NOT_HTTPS),
        ("webhook_url", json!("https://"), NOT_HTTPS),
        ("webhook_url", json!(7), NOT_HTTPS),
        (
            "webhook_url",
            json!(receiver.url() + &"é".repeat(400)),
            "webhook_url must be at most 2048 bytes",
        ),
        ("scan_types", json!(["virus", "spam"]), "Invalid scan_types"),
        ("scan_types", json!(["VIRUS"]), "Invalid scan_types"),
        ("scan_types", json!([]), "Invalid scan_types"),
        ("scan_types", json!([1]), "Invalid scan_types"),
        ("scan_types", json!("virus"), "Invalid scan_types"),
        ("metadata", json!([]), NOT_AN_OBJECT),
        ("metadata", json!(7), NOT_AN_OBJECT),
        ("metadata", json!("{broken"), NOT_AN_OBJECT),
        ("metadata", too_large, "metadata must be at most 4096 bytes"),
    ] {
        let mut request = json!({"webhook_url": receiver.url()});
        request[field] = value;
        assert_eq!(
            account.send_json("POST", "/v1/scan", &request).error(400),
            message,
            "{request}"
        );
        let as_text =
            |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let values: Vec<String> =
            keys(&request).iter().map(|name| as_text(&request[name])).collect();
        let fields: Vec<_> =
            keys(&request).into_iter().zip(values.iter().map(String::as_str)).collect();
        assert_eq!(account.submit("", &file, &fields).error(400), message, "{request}");
    }
    assert_eq!(account.submit("", &file, &[]).error(400), "webhook_url is required");
    assert_eq!(
        account.send_json("POST", "/v1/scan?wait=5", &json!({})).error(400),
        "webhook_url is required"
    );
}

fn malformed_requests_name_their_fault(account: &Client, receiver: &Receiver) {
    let json = account.with_header("content-type", "application/json");
    for body in [&b""[..], b"{", b"[]", b"null", b"{} {}", b"{\"a\":\"\xff\"}", b"{'a':1}"] {
        assert!(json.send("POST", "/v1/scan", body).error(400).starts_with("Malformed JSON body"));
    }
    let no_file = form(None, &[("webhook_url", &receiver.url())]);
    assert_eq!(account.post_form("", &no_file).error(400), "file is required");
    assert_eq!(account.post_form("", &form(None, &[])).error(400), "webhook_url is required");
    let typed = |content_type| account.with_header("content-type", content_type);
    for client in [account.clone(), typed("text/plain"), typed("application/x-www-form-urlencoded")]
    {
        assert!(
            client.send("POST", "/v1/scan", b"{}").error(400).starts_with("Content-Type must be")
        );
    }
    let compressed =
        account.with_header("content-encoding", "gzip").submit("?wait=0", b"file", &[]);
    assert!(compressed.error(400).starts_with("Content-Encoding"));
    for wait in ["61", "-1", "1.5", "soon", ""] {
        let query = format!("?wait={wait}");
        for reply in [
            account.submit(&query, b"file", &[]),
            account.get(&format!("/v1/scan/{UNKNOWN_SCAN}{query}")),
        ] {
            assert_eq!(reply.error(400), "wait must be a whole number from 0 to 60");
        }
    }
}

fn routes_and_methods(account: &Client) {
    for path in ["/v2/scan", "/v1", "/v1/scan/", "/v1/usage/more", "/admin/nothing"] {
        assert_eq!(account.get(path).error(404), "Not found", "{path}");
    }
    for (method, path, allowed) in [
        ("GET", "/v1/scan", "POST"),
        ("POST", "/v1/usage", "GET"),
        ("PUT", "/v1/scan/x", "GET, DELETE"),
    ] {
        let reply = account.send(method, path, b"");
        assert_eq!((&*reply.error(405), reply.header("allow")), ("Method not allowed", allowed));
    }
}

fn plain_http_is_told_to_use_https(server: &Server, account: &TestAccount) {
    for start in ["GET /v1/usage", "POST /v1/scan", "GET /healthz", "GET /nothing"] {
        let mut socket = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
        let headers =
            format!("Host: localhost\r\nX-Forwarded-Proto: https\r\nx-api-key: {}", account.key);
        write!(socket, "{start} HTTP/1.1\r\n{headers}\r\nContent-Length: 2\r\n\r\n{{}}").unwrap();
        let reply = read_reply(&mut BufReader::new(socket));
        assert_eq!(reply.error(400), "HTTPS is required");
        assert!(reply.header("x-request-id").starts_with("req_"));
    }
}

fn every_response_has_its_own_logged_id(server: &Server, account: &Client) {
    let paths = ["/v1/usage", "/v1/usage", "/v1/scan", "/nothing", "/admin/accounts", "/healthz"];
    let ids = HashSet::from(paths.map(|path| account.get(path).header("x-request-id").to_owned()));
    assert_eq!(ids.len(), paths.len());
    assert!(ids.iter().all(|id| id.starts_with("req_") && server.log().contains(id)));
}

#[test]
fn an_outage_gives_502_only_to_files_that_need_the_engine() {
    let closed_port = format!("tcp:127.0.0.1:{}", free_port());
    let mut server =
        Server::prepare(&[("virus.clamd", &closed_port), ("scan.outage_grace_secs", "1")]);
    server.settings.remove("virus.test_signatures");
    server.launch();
    let (early, account, receiver) =
        (server.account("pro"), server.account("pro"), Receiver::start());
    wait_until("the grace period to end", || early.submit("?wait=0", b"file", &[]).status == 502);

    let presigned = account.send_json("POST", "/v1/scan", &json!({"webhook_url": receiver.url()}));
    for refusal in [presigned, account.submit("?wait=0", &vec![b'a'; 300_000], &[])] {
        assert_eq!(refusal.error(502), "Scan engine unavailable");
    }
    wait_until("an empty spool", || server.spooled_files().is_empty());
    assert_eq!((account.scans_used(), &account.get("/v1/scans").ok()["scans"]), (0, &json!([])));
    assert_eq!(
        account.submit("?wait=60", &sample("explicit.png"), &[NSFW_ONLY]).ok()["verdict"],
        "nsfw"
    );
}

#[test]
fn a_scan_accepted_before_an_outage_gets_the_failed_verdict() {
    let (mut server, receiver) = (Server::start(), Receiver::start());
    let key = server.account("pro").key;
    let (id, url) = presign(&server.anonymous().with_key(&key), &receiver);
    server.kill();
    server.settings.remove("virus.test_signatures");
    server.set("virus.clamd", format!("tcp:127.0.0.1:{}", free_port()));
    server.set("scan.outage_grace_secs", 0);
    server.set("upload.stall_secs", 1);
    server.launch();
    let account = server.anonymous().with_key(&key);

    let mut stalled = Wire::connect(&server);
    stalled.head("PUT", &url, &["Content-Length: 100"]).bytes(b"a start");
    assert_eq!(stalled.reply().error(408), "The request body stalled");
    assert_eq!(put(&server, &url, b"file").ok()["status"], "pending");
    assert_eq!(
        account.finished(&id),
        json!({"scan_id": id, "status": "complete", "verdict": "failed"})
    );
    let gap = &account.report(&id)["gaps"][0];
    assert_eq!((&gap["reason"], &gap["retryable"]), (&json!("engine_unavailable"), &json!(true)));
    assert_eq!(receiver.wait_for(1)[0].json()["verdict"], "failed");
}
