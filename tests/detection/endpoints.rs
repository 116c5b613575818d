//! An account's own webhooks.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::api::is_signed_with;
use crate::dashboard::review::signed_in;
use crate::dashboard::visitor::{email, setup_link};
use crate::policies::review;

#[test]
fn each_endpoint_hears_of_its_events_with_retries_and_through_a_kill() {
    static IS_UP: AtomicBool = AtomicBool::new(false);
    let mut server =
        Server::with(&[("webhook.retry_delays_secs", "[1, 1, 1, 1, 1, 1, 1, 1, 1, 1]")]);
    let (account, stranger) = (server.account("pro"), server.account("pro"));
    let (security, all) = (
        Receiver::answering(|_| if IS_UP.load(Ordering::SeqCst) { 200 } else { 500 }),
        Receiver::start(),
    );
    let wanted = json!({"name": "security", "url": security.url(), "events": ["scan.complete"], "verdicts": ["infected"]});
    assert_eq!(account.send_json("PUT", "/v1/endpoints/security", &wanted).ok(), wanted);
    account
        .send_json(
            "PUT",
            "/v1/endpoints/all",
            &json!({"url": all.url(), "events": ["scan.complete", "scan.reviewed"]}),
        )
        .ok();
    stranger.scan(&eicar());
    let (clean, mixed) =
        (account.scan(&unique_file()), account.scan(&[sample("explicit.png"), eicar()].concat()));
    review(&account, &clean, "block");
    security.wait_for(1);
    let mut heard = Vec::from_iter(
        all.wait_for(3)
            .iter()
            .map(|event| format!("{} {}", event.json()["event"], event.json()["verdict"])),
    );
    heard.sort();
    assert_eq!(
        heard,
        [r#""scan.complete" "clean""#, r#""scan.complete" "mixed""#, r#""scan.reviewed" null"#]
    );

    server.kill();
    IS_UP.store(true, Ordering::SeqCst);
    let refused = security.deliveries().len();
    server.launch();
    let tries = security.wait_for(refused + 1);
    assert!(tries.iter().all(|event| event.json()["scan_id"] == mixed["scan_id"]
        && event.headers["webhook-id"] == tries[0].headers["webhook-id"]));
    assert!(is_signed_with(&account.webhook_secret, &tries[refused]));

    assert_eq!(account.get("/v1/endpoints").ok()["endpoints"][1], wanted);
    account.send("DELETE", "/v1/endpoints/security", b"").ok();
    account.get("/v1/endpoints/security").error(404);
    stranger.get("/v1/endpoints/all").error(404);
    account.send("DELETE", &path_of(&mixed, ""), b"").ok();
    assert_eq!(server.admin().get("/admin/check").ok()["problems"], json!([]));
}

#[test]
fn a_bad_endpoint_is_refused_with_its_cause() {
    let server = Server::start();
    let (account, url) = (server.account("pro"), "https://127.0.0.1:1/hook");
    let put =
        |name: &str, body: Value| account.send_json("PUT", &format!("/v1/endpoints/{name}"), &body);
    let bad = [
        (json!({"url": "http://127.0.0.1:1/", "events": ["scan.complete"]}), "HTTPS"),
        (json!({"url": url, "events": []}), "at least one event"),
        (json!({"url": url, "events": ["scan.done"]}), "scan.complete"),
        (json!({"url": url, "events": ["scan.complete"], "verdict": ["infected"]}), "verdicts"),
    ];
    bad.into_iter().for_each(|(body, cause)| assert_has(&put("a", body).error(400), cause));
    let good = json!({"url": url, "events": ["scan.threat_found"]});
    (0..16).for_each(|number| _ = put(&number.to_string(), good.clone()).ok());
    put("more", good).error(409);
}

#[test]
fn an_owner_adds_an_endpoint_in_one_form_and_tests_it() {
    let (server, receiver) = (Server::start(), Receiver::start());
    let account = server.account("pro");
    let browser = signed_in(&setup_link(&server, &account), &email(&account));
    browser.set_width(360);
    browser.open(&format!("{}/dashboard/settings/endpoints", server.url()));
    browser.type_into("[name=name]", "security");
    browser.type_into("[name=url]", &receiver.url());
    browser.click("#add");
    browser.sees("#endpoint-security", "infected");
    browser.click("#endpoint-security form.row button");
    browser.sees("#done", "took the test event");
    browser.assert_sound(&[]);
    account.scan(&unique_file());
    account.scan(&eicar());
    let events = receiver.wait_for(2);
    assert!(
        events[0].json()["event"] == "endpoint.test"
            && is_signed_with(&account.webhook_secret, &events[0])
    );
    assert_eq!(events[1].json()["verdict"], "infected");
}

#[test]
fn an_endpoint_that_is_read_and_sent_back_keeps_its_password() {
    let (server, receiver) = (Server::start(), Receiver::start());
    let (account, url) = (server.account("pro"), receiver.url().replace("://", "://user:hush@"));
    let set = |endpoint: &Value| account.send_json("PUT", "/v1/endpoints/all", endpoint).ok();
    let shown = set(&json!({"url": url, "events": ["scan.complete"]}));
    assert_has(&text(&set(&shown)["url"]), "user:***@");
    account.scan(&unique_file());
    assert_eq!(receiver.wait_for(1)[0].headers["authorization"], "Basic dXNlcjpodXNo");
}
