//! The operator console in Chromium.

use super::browser::{Browser, ENTER};
use super::visitor::{MARKUP, PASSWORD, Visitor};
use crate::support::*;

#[test]
fn an_operator_watches_restarts_and_manages_accounts() {
    let (mut server, browser) = (Server::start(), Browser::start());
    browser.open(&format!("{}/console", server.url()));
    unlocks_only_with_the_admin_token(&browser, &server);
    restarts_an_actor(&browser, &server);
    shows_a_stuck_worker_and_the_backlog(&browser, &server);
    pages_through_scan_actors(&browser, &server);
    creates_changes_and_invites_an_account(&browser, &server);
    browser.set_width(360);
    browser.assert_sound(&[]);

    server.kill();
    browser.sees("#link-state", "No answer");
    server.set("nsfw.model_dir", server.dir.path().join("no-model").display());
    server.launch();
    browser.sees("#nsfw .figure", "Down");
    browser.sees("#nsfw", "no-model");
    browser.sees("#link-state", "Live");

    browser.click("#lock");
    browser.sees("h1", "Unlock the operator console");
    assert_eq!(browser.run("return sessionStorage.length + localStorage.length", json!([])), 0);
    browser.assert_sound(&["net::ERR_", "status of 503"]);
}

fn unlocks_only_with_the_admin_token(browser: &Browser, server: &Server) {
    browser.sees("#test-signatures", "Running on test signatures");
    browser.type_into("#token", &format!("{}{ENTER}", server.account("pro").key));
    browser.sees("#unlock-fault", "not this server's admin token");
    assert!(browser.texts("#console").is_empty());

    browser.type_into("#token", &format!("{}{ENTER}", server.admin_token()));
    let engines = &server.anonymous().get("/readyz").ok()["engines"];
    for engine in ["virus", "nsfw"] {
        let tile = browser.sees(&format!("#{engine}"), "Ready");
        assert!(tile.contains(&text(&engines[engine]["version"])), "{tile}");
    }
    let listed = server.admin().get("/admin/actors").ok();
    let actors = listed["actors"].as_array().unwrap();
    let shown = browser.texts("#tree button.actor");
    assert_eq!(shown.len(), actors.len());
    let pool = shown.iter().position(|id| id == "nsfw_pool").unwrap();
    assert_eq!(shown[pool + 1], "nsfw_engine_1");
    browser.assert_sound(&["status of 401"]);
}

fn restarts_an_actor(browser: &Browser, server: &Server) {
    let restarts = || server.admin().get("/admin/actors/webhook").ok()["restarts"].clone();
    browser.click("[data-id=webhook] [data-action=restart]");
    browser.sees("[data-id=webhook] [data-label=Restarts]", "1");
    assert_eq!(restarts(), 1);
    let focused = browser.run("return document.activeElement.ariaLabel", json!([]));
    assert_eq!(focused, "Restart webhook", "a refresh took the focus");

    browser.click("[data-id=webhook] button.actor");
    browser.sees("#actor-transitions", "Restarting");
    browser.click("#restart-actor");
    browser.sees("#actor-facts", "Restarts\n2");
    assert_eq!(restarts(), 2);
    browser.click("#actor [data-closes]");
}

fn shows_a_stuck_worker_and_the_backlog(browser: &Browser, server: &Server) {
    let (account, receiver) = (server.account("pro"), Receiver::answering(|_| 500));
    let paused = server.pause_clamd();
    let id = account.start_scan(&unique_file(), &[("webhook_url", &receiver.url())]);
    let worker = browser.sees("#tree [data-id^=virus_engine]", &id);
    assert!(worker.contains("Scanning"), "{worker}");
    browser.sees("#tree [data-id^=virus_engine] strong", " s");

    browser.click(&format!("[data-id={id}] button.actor"));
    browser.sees("#actor-state", "Scanning");
    drop(paused);
    browser.sees("#actor-gone", "has ended");
    browser.click("#actor [data-closes]");
    browser.sees("#backlog .figure", "1");
    account.send("DELETE", &format!("/v1/scan/{id}"), b"").ok();
    browser.assert_sound(&["status of 404"]);
}

fn pages_through_scan_actors(browser: &Browser, server: &Server) {
    let (account, request) =
        (server.account("pro"), json!({"webhook_url": "https://127.0.0.1:1/"}));
    let presign = |_| text(&account.send_json("POST", "/v1/scan", &request).ok()["scan_id"]);
    let ids: Vec<String> = (0..23).map(presign).collect();
    let shows = |expected: &[String]| {
        wait_until("a page of actors", || browser.texts("#scan-actors button.actor") == expected);
    };
    browser.sees("#unfinished .figure", "23");
    browser.sees("#scan-actors footer", "1–10 of 23");
    shows(&ids[..10]);
    for page in [&ids[10..20], &ids[20..]] {
        browser.click("#scan-actors [data-turns='1']");
        shows(page);
    }
    for id in &ids[20..] {
        account.send("DELETE", &format!("/v1/scan/{id}"), b"").ok();
    }
    shows(&ids[10..20]);

    browser.click("#scan-state [value=scanning]");
    shows(&[]);
    browser.type_into("#find-actor input", &format!(" {}{ENTER}", ids[3]));
    browser.sees("#actor-id", &ids[3]);
    browser.click("#actor [data-closes]");
    browser.click("#scan-state [value=awaiting_upload]");
    shows(&ids[..10]);
}

fn creates_changes_and_invites_an_account(browser: &Browser, server: &Server) {
    browser.click("#new-account");
    browser.type_into("#account [name=name]", &format!(" {ENTER}"));
    browser.sees("#account [role=alert]", "name must be");
    browser.type_into("#account [name=name]", &format!("\u{e003}{MARKUP}{ENTER}"));
    let client = server.anonymous().with_key(&browser.sees("#issued-key", "cordon_live_"));
    browser.sees("#issued-title", MARKUP);
    browser.click("#issued [data-closes]");
    assert_eq!(client.get("/v1/usage").ok()["plan"], "free");

    browser.sees("#accounts td", MARKUP);
    browser.type_into("#find-account", "ONERROR");
    wait_until("one account", || browser.texts("#accounts tbody tr").len() == 1);
    browser.click("[data-action=edit]");
    browser.sees("#account-title", "Edit account");
    browser.click("#account [value=growth]");
    browser.type_into("#account [name=quota]", &format!("1234{ENTER}"));
    assert!(browser.sees("#accounts tbody tr", "Growth").contains("0 of 1,234"));
    assert_eq!(client.get("/v1/usage").ok()["scans_quota"], 1234);

    browser.click("[data-action=invite]");
    let link = browser.sees("#issued-link", "/dashboard/setup?token=");
    assert!(browser.texts("#issued-key").is_empty());
    assert_eq!(Visitor::new(server).set_up(&link, "owner@example.com", PASSWORD).status, 303);
    browser.click("#issued [data-closes]");
    browser.assert_sound(&["status of 400"]);
}
