//! `Idempotency-Key`.

use super::*;

#[test]
fn idempotency_keys() {
    let mut server = Server::start();
    a_different_request_conflicts(&server);
    racing_repeats_make_one_scan(&server);
    a_refusal_or_a_deletion_frees_the_key(&server);
    wait_until("an empty spool", || server.spooled_files().is_empty());
    a_repeat_outlives_a_crash_and_the_quota(&mut server);
}

fn a_different_request_conflicts(server: &Server) {
    let (account, receiver, file) = (server.account("pro"), Receiver::start(), unique_file());
    let (keyed, metadata) =
        (account.with_header("idempotency-key", "order-1"), ("metadata", r#"{"a":1}"#));
    let first = keyed.submit("?wait=60", &file, &[metadata]);
    let respelt = [("scan_types", r#"["nsfw", "virus"]"#), ("metadata", r#"{ "a": 1 }"#)];
    let repeat = keyed.post_form("?wait=60", &form(Some(("renamed.txt", &file)), &respelt));
    assert_eq!(first.ok(), repeat.ok());
    assert_eq!([&first, &repeat].map(|reply| reply.header("idempotent-replayed")), ["", "true"]);
    for conflict in [
        keyed.submit("?wait=0", &unique_file(), &[metadata]),
        keyed.submit("?wait=0", &file, &[]),
        keyed.submit("?wait=0", &file, &[metadata, VIRUS_ONLY]),
        keyed.submit("?wait=0", &file, &[metadata, ("webhook_url", &receiver.url())]),
        keyed.send_json("POST", "/v1/scan", &json!({"webhook_url": receiver.url()})),
    ] {
        assert!(conflict.error(409).contains("Idempotency-Key"));
    }
    assert_eq!(account.scans_used(), 1);
    let stranger = keyed.with_key(&server.account("pro").key);
    assert_ne!(stranger.start_scan(&file, &[metadata]), first.ok()["scan_id"]);
}

fn racing_repeats_make_one_scan(server: &Server) {
    let (account, receiver, file) = (server.account("pro"), Receiver::start(), unique_file());
    let keyed = account.with_header("idempotency-key", "order-2");
    let ids = race(12, |_| keyed.start_scan(&file, &[("webhook_url", &receiver.url())]));
    assert!(ids.iter().all(|id| *id == ids[0]), "{ids:?}");
    webhook_in_state(&account, &ids[0], "delivered");
    assert_eq!((account.scans_used(), receiver.deliveries().len()), (1, 1));
}

fn a_refusal_or_a_deletion_frees_the_key(server: &Server) {
    let account = server.account("pro");
    let keyed = account.with_header("idempotency-key", &"k".repeat(255));
    keyed.submit("?wait=0", b"file", &[("metadata", "[]")]).error(400);
    let id = keyed.start_scan(b"file", &[]);
    account.send("DELETE", &format!("/v1/scan/{id}"), b"").ok();
    assert_ne!(keyed.start_scan(b"file", &[]), id);
    for key in [String::new(), "k".repeat(256)] {
        let refusal = account.with_header("idempotency-key", &key).submit("?wait=0", b"file", &[]);
        assert_eq!(refusal.error(400), "Idempotency-Key must be 1 to 255 bytes long");
    }
}

fn a_repeat_outlives_a_crash_and_the_quota(server: &mut Server) {
    let (account, receiver) = (server.account("free"), Receiver::start());
    change(server, &account, json!({"quota": 1}));
    let issued = presign(&account.with_header("idempotency-key", "order-3"), &receiver);
    server.crash_and_restart();
    let keyed = |key| server.anonymous().with_key(&account.key).with_header("idempotency-key", key);
    assert_eq!(presign(&keyed("order-3"), &receiver), issued);
    keyed("order-4").submit("?wait=0", b"file", &[]).error(429);
}
