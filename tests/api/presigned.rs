//! Upload URLs.

use super::wire::Wire;
use super::*;

const MAX_BYTES: usize = 1 << 20;

#[test]
fn upload_urls() {
    let server = Server::with(&[("upload.max_bytes", &MAX_BYTES.to_string())]);
    the_put_starts_the_scan(&server);
    a_changed_url_is_forbidden(&server);
    one_of_many_racing_puts_wins(&server);
    an_interrupted_put_can_be_repeated(&server);
    a_refused_put_leaves_the_url_usable(&server);
    any_page_may_upload(&server);
    the_url_ends_with_its_scan_or_account(&server);
    wait_until("an empty spool", || server.spooled_files().is_empty());
}

fn the_put_starts_the_scan(server: &Server) {
    let (account, receiver) = (server.account("pro"), Receiver::start());
    let request =
        json!({"webhook_url": receiver.url(), "scan_types": ["virus"], "metadata": {"user": 7}});
    let issued = account.send_json("POST", "/v1/scan", &request).ok();
    assert_eq!(keys(&issued), ["scan_id", "status", "upload_url"]);
    let (id, url) = (text(&issued["scan_id"]), text(&issued["upload_url"]));
    assert_eq!(issued["status"], "awaiting_upload");
    assert!(url.starts_with(&server.url()) && !url.contains(&account.key));
    let polled = account.get(&format!("/v1/scan/{id}")).ok();
    assert_eq!(polled, json!({"scan_id": id, "status": "awaiting_upload"}));
    assert_eq!(account.scans_used(), 1);

    assert_eq!(put(server, &url, &eicar()).ok(), json!({"scan_id": id, "status": "pending"}));
    let scan = account.finished(&id);
    assert_eq!((&scan["verdict"], &scan["nsfw"]["skipped"]), (&json!("infected"), &json!(true)));
    assert_eq!(scan["file_hash"], sha256(&eicar()));
    assert_eq!(receiver.wait_for(1)[0].json()["metadata"], json!({"user": 7}));
    assert_eq!(put(server, &url, b"other").error(409), "A file was already uploaded for this scan");
    assert_eq!((account.finished(&id), account.scans_used()), (scan, 1));

    let (id, url) = presign(&account, &receiver);
    put(server, &url, b"").ok();
    assert_eq!(account.finished(&id)["file_hash"], sha256(b""));
}

fn a_changed_url_is_forbidden(server: &Server) {
    let (account, receiver) = (server.account("pro"), Receiver::start());
    let ((id, url), (other_id, _)) = (presign(&account, &receiver), presign(&account, &receiver));
    let one_character_changed = (url.find("scn_").unwrap()..url.len()).map(|at| {
        let other = if &url[at..=at] == "1" { "2" } else { "1" };
        format!("{}{other}{}", &url[..at], &url[at + 1..])
    });
    let rewritten = [
        url.replace(&id, &other_id),
        url.replace(&account.id, &server.account("pro").id),
        url.replace("expires=", "expires=0"),
        url.split('?').next().unwrap().to_owned(),
        format!("{url}&more=1"),
    ];
    let client = server.anonymous();
    for changed in one_character_changed.chain(rewritten) {
        let refusal = client.send("PUT", &changed, b"file").error(403);
        assert_eq!(refusal, "The upload URL is not valid", "{changed}");
    }
    assert_eq!([account.status(&id), account.status(&other_id)], ["awaiting_upload"; 2]);
}

fn one_of_many_racing_puts_wins(server: &Server) {
    let (account, receiver) = (server.account("pro"), Receiver::start());
    let (id, url) = presign(&account, &receiver);
    let files: Vec<Vec<u8>> = (0..8).map(|_| unique_file().repeat(6000)).collect();
    // Each holds back its last byte, so that all are past the check that precedes the body.
    let begin = |file: &Vec<u8>| {
        let mut wire = Wire::connect(server);
        wire.head("PUT", &url, &[&format!("Content-Length: {}", file.len())]);
        wire.bytes(&file[..file.len() - 1]);
        parking_lot::Mutex::new(wire)
    };
    let wires: Vec<_> = files.iter().map(begin).collect();
    let statuses = race(files.len(), |index| wires[index].lock().bytes(b"\n").reply().status);
    assert_eq!(statuses.iter().filter(|status| **status == 409).count(), 7, "{statuses:?}");
    let winner = statuses.iter().position(|status| *status == 200).unwrap();
    assert_eq!(account.finished(&id)["file_hash"], sha256(&files[winner]));
    assert_eq!(account.scans_used(), 1);
}

fn an_interrupted_put_can_be_repeated(server: &Server) {
    let (account, receiver) = (server.account("pro"), Receiver::start());
    let ((id, url), file) = (presign(&account, &receiver), unique_file().repeat(12_000));
    let (length, half) = (format!("Content-Length: {}", file.len()), &file[..file.len() / 2]);
    Wire::connect(server).head("PUT", &url, &[&length]).bytes(half).hang_up();
    Wire::connect(server).head("PUT", &url, &["Transfer-Encoding: chunked"]).chunk(half).hang_up();
    let unframed = Wire::connect(server).head("PUT", &url, &[]).reply();
    assert!(unframed.error(400).contains("Content-Length"));
    wait_until("the halves to be deleted", || server.spooled_files().is_empty());
    assert_eq!(account.status(&id), "awaiting_upload");

    // Nor does a PUT that hangs keep the next one out.
    let mut hanging = Wire::connect(server);
    hanging.head("PUT", &url, &[&length]).bytes(half);
    put(server, &url, &file).ok();
    assert_eq!(account.finished(&id)["file_hash"], sha256(&file));
}

fn a_refused_put_leaves_the_url_usable(server: &Server) {
    let (account, receiver) = (server.account("pro"), Receiver::start());
    let ((id, url), file) = (presign(&account, &receiver), vec![b'a'; MAX_BYTES + 1]);
    assert_eq!(
        put(server, &url, &file).error(413),
        "File is too large: the limit is 1048576 bytes"
    );
    let mut wire = Wire::connect(server);
    wire.head("PUT", &url, &["Transfer-Encoding: chunked"])
        .chunk(&file)
        .chunk(b"")
        .reply()
        .error(413);
    for (name, value, cause) in [
        ("content-type", "multipart/form-data; boundary=x", "not a form"),
        ("content-encoding", "gzip", "Content-Encoding"),
        ("content-range", "bytes 0-3/100", "Content-Range"),
    ] {
        let refusal = server.anonymous().with_header(name, value).send("PUT", &url, b"part");
        assert!(refusal.error(400).contains(cause), "{refusal:?}");
    }
    put(server, &url, &file[1..]).ok();
    assert_eq!(account.finished(&id)["file_hash"], sha256(&file[1..]));
}

fn any_page_may_upload(server: &Server) {
    let (account, receiver) = (server.account("pro"), Receiver::start());
    let (_, url) = presign(&account, &receiver);
    let page = server.anonymous().with_header("origin", "https://app.example");
    let preflight = page
        .with_header("access-control-request-method", "PUT")
        .with_header("access-control-request-headers", "content-type,x-requested-with")
        .send("OPTIONS", &url, b"");
    assert_eq!((preflight.status, preflight.header("access-control-allow-methods")), (204, "PUT"));
    assert_eq!(preflight.header("access-control-allow-headers"), "content-type,x-requested-with");
    let upload = || page.with_header("content-type", "image/png").send("PUT", &url, b"file");
    for (reply, status) in [(preflight, 204), (upload(), 200), (upload(), 409)] {
        assert_eq!((reply.status, reply.header("access-control-allow-origin")), (status, "*"));
    }
    let keyed = page.with_key(&account.key).get("/v1/usage");
    assert_eq!(keyed.header("access-control-allow-origin"), "");
}

fn the_url_ends_with_its_scan_or_account(server: &Server) {
    let (account, receiver) = (server.account("pro"), Receiver::start());
    let ((id, deleted), (_, disabled)) =
        (presign(&account, &receiver), presign(&account, &receiver));
    account.send("DELETE", &format!("/v1/scan/{id}"), b"").ok();
    assert_eq!(put(server, &deleted, b"file").error(404), "Scan not found");
    change(server, &account, json!({"disabled": true}));
    put(server, &disabled, b"file").error(403);
}

#[test]
fn a_url_outlives_a_restart_but_not_its_time() {
    let public = "https://uploads.example";
    let (mut server, receiver) =
        (Server::with(&[("server.upload_url", public)]), Receiver::start());
    let (account, own) = (server.account("pro"), server.url());
    let local =
        |(id, url): (String, String)| (id, format!("{own}{}", url.strip_prefix(public).unwrap()));
    let (id, url) = local(presign(&account, &receiver));
    server.set("upload.url_ttl_secs", 1);
    server.crash_and_restart();
    let account = server.anonymous().with_key(&account.key);

    let (expired_id, expired_url) = local(presign(&account, &receiver));
    assert_eq!(account.finished(&expired_id), json!({"scan_id": expired_id, "status": "failed"}));
    assert_eq!(put(&server, &expired_url, b"late").error(403), "The upload URL has expired");
    let report = account.report(&expired_id);
    assert_eq!(report["failure"]["reason"], "upload_expired");
    assert_eq!(millis(&report["timeline"][1]["at"]) - millis(&report["timeline"][0]["at"]), 1000);
    assert_eq!(report["webhook"]["state"], Value::Null);

    put(&server, &url, &eicar()).ok();
    webhook_in_state(&account, &id, "delivered");
    let announced: Vec<Value> =
        receiver.deliveries().iter().map(|sent| sent.json()["scan_id"].take()).collect();
    assert_eq!(announced, [id]);
    assert_eq!(account.scans_used(), 2);
}
