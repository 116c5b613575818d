//! Finding things again, coming back to a page, and learning from reviews.

use super::browser::ENTER;
use super::traps::{console, dashboard};
use super::visitor::*;
use crate::formats::forms;
use crate::policies::{locked_pdf, scan_named, set_policy};
use crate::support::*;

#[test]
fn search_finds_parts_of_ids_and_hashes_and_names_however_they_are_spelt() {
    let server = Server::start();
    let account = server.account("pro");
    let scan = scan_named(&account, "re\u{301}sume\u{301}.txt", b"a note", &[]);
    account.send_json("POST", "/v1/scan", &json!({"file_name": "Été.png", "hold_secs": 60})).ok();
    let both = forms::zip(&[("a.png", &sample("explicit.png")), ("b.pdf", &locked_pdf())]);
    assert_eq!(scan_named(&account, "both.zip", &both, &[])["verdict"], "failed");
    scan_named(&account, "locked.pdf", &locked_pdf(), &[]);
    let (id, hash) = (text(&scan["scan_id"]), text(&scan["file_hash"]));
    let browser = dashboard(&server, &account);
    let open = |query: &str| browser.open(&format!("{}/dashboard/scans?{query}", server.url()));
    for (query, name) in [
        (format!("q={}", id[20..].to_lowercase()), "sume"),
        (format!("q={}", hash[7..19].to_uppercase()), "sume"),
        ("q=RÉSUMÉ".into(), "sume"),
        ("q=e\u{301}te\u{301}".into(), "Été.png"),
        ("verdict=nsfw".into(), "both.zip"),
    ] {
        open(&query);
        let names = browser.texts("td.name");
        assert!(names.len() == 1 && names[0].contains(name), "{query}: {names:?}");
    }
    open(&format!("q={}", id.to_lowercase()));
    browser.sees("#report", &id);
}

#[test]
fn a_held_picture_shows_on_its_page_with_its_region_and_among_the_decisions() {
    let server = Server::start();
    let account = server.account("pro");
    set_policy(&account, "default", json!({"hold_secs": 600}));
    let screenshot = std::fs::read(fixture_path("policies/screenshot.png")).unwrap();
    let browser = dashboard(&server, &account);
    let outlined_pixels = || {
        let script = "return (async () => { const image = document.querySelector('.picture img');
            image.scrollIntoView();
            await image.decode();
            const canvas = new OffscreenCanvas(image.naturalWidth, image.naturalHeight).getContext('2d');
            canvas.drawImage(image, 0, 0);
            return new Uint32Array(canvas.getImageData(0, 0, image.naturalWidth, image.naturalHeight).data.buffer).filter((pixel) => pixel == 0xff40ff00).length })()";
        browser.run(script, json!([])).as_u64().unwrap()
    };
    for (name, file, is_pasted) in
        [("me.jpg", sample("benign.jpg"), false), ("phone.png", screenshot, true)]
    {
        let id = text(&scan_named(&account, name, &file, &[])["scan_id"]);
        browser.open(&format!("{}/dashboard/scans/{id}", server.url()));
        assert_eq!(outlined_pixels() > 1000, is_pasted);
        assert_eq!(browser.sees("#report", name).contains("from the left"), is_pasted);
        browser.click("#block");
        browser.sees("#done", "Blocked");
    }
    browser.open(&format!("{}/dashboard/decisions", server.url()));
    browser.type_into("[name=q]", &format!("PHONE{ENTER}"));
    wait_until("the search", || browser.texts("#decisions td.file a.wrap") == ["phone.png"]);
    browser.click("#decisions summary");
    assert!(outlined_pixels() > 1000);
    browser.set_width(360);
    browser.assert_sound(&[]);
}

#[test]
fn the_policy_page_shows_what_each_threshold_would_have_done_and_applies_one() {
    let server = Server::start();
    let account = server.account("pro");
    set_policy(&account, "default", json!({"max_bytes": 1_000_000}));
    for (name, decision) in
        [("suggestive.png", "allow"), ("explicit.png", "block"), ("benign.jpg", "block")]
    {
        let path = format!("/v1/scan/{}/review", text(&account.scan(&sample(name))["scan_id"]));
        account.send_json("POST", &path, &json!({"decision": decision})).ok();
    }
    let browser = dashboard(&server, &account);
    browser.open(&format!("{}/dashboard/policies/default", server.url()));
    browser.sees("#thresholds", "nobody reviewed tell nothing about misses");
    let row = |score: &str| browser.sees("[aria-label='Sexual content'] tr", score);
    assert_eq!([row("0.50"), row("0.80")], ["0.50\t1\t1\tNow", "0.80\t0\t1\tSave with this"]);
    browser.set_width(360);
    browser.assert_sound(&[]);
    browser.click("[value='Sexual content:0.8']");
    browser.sees("#done", "Saved default");
    let saved =
        json!({"name": "default", "max_bytes": 1_000_000, "nsfw": {"suggestive_threshold": 0.8}});
    assert_eq!(account.get("/v1/policies/default").ok(), saved);
}

#[test]
fn dropped_files_are_still_there_after_back_and_a_restart_is_not_passed_over() {
    let mut server = Server::start();
    let account = server.account("pro");
    let browser = dashboard(&server, &account);
    browser.choose_file("#drop-zone input", &fixture_path("samples/explicit.png"));
    browser.click("#outcomes [data-finished] a");
    browser.sees("h1", "explicit.png");
    browser.navigate("back");
    browser.sees("#outcomes [data-finished]", "explicit.png");

    let upload = account.send_json("POST", "/v1/scan", &json!({"hold_secs": 60})).ok();
    browser.open(&format!("{}/dashboard/scans/{}", server.url(), text(&upload["scan_id"])));
    server.kill();
    browser.sees("#stale", "not answering");
    server.launch();
    browser.type_into("[name=email]", &format!("{}\t{PASSWORD}{ENTER}", email(&account)));
    browser.sees("#outcome", "Waiting for the file");
}

#[test]
fn the_audit_log_gives_names_and_keeps_a_bad_filter_to_itself() {
    let server = Server::start();
    let account = server.account("pro");
    change_account(&server, &account, json!({"name": "W".repeat(200)}));
    set_policy(&account, "default", json!({}));
    let browser = console(&server);
    let event = browser.sees("#audit tbody tr", "policy.set");
    assert!(event.contains("default\nkey_") && event.contains("WWW"), "{event}");
    browser.set_width(320);
    browser.assert_sound(&[]);
    browser.type_into("#find-event", &format!("acc_{}", "U".repeat(26)));
    browser.sees("#audit [role=alert]", "not an account's id");
    // Accounts are listed in the same round as the log.
    change_account(&server, &account, json!({"name": "renamed"}));
    browser.sees("#accounts", "renamed");
    assert_eq!(browser.texts("#console.stale, #link-state"), ["Live"]);
}

#[test]
fn errors_name_no_types_of_rusts() {
    let server = Server::start();
    let account = server.account("pro");
    for (policy, message) in [
        (
            json!({"max_bytes": "5"}),
            r#"max_bytes: expected a whole number, 0 or more, not the string "5""#,
        ),
        (json!({"hold_secs": -1}), "hold_secs: expected a whole number, 0 or more, not -1"),
        (json!({"deny": [3]}), "deny[0]: expected a name, as a string"),
        (json!({"deny": {}}), "deny: expected a list, not an object"),
        (json!({"nsfw": {"tiles": 1.5}}), "nsfw.tiles: expected true or false, not 1.5"),
        (
            json!({"nsfw": {"tile_threshold": []}}),
            "nsfw.tile_threshold: expected a number, not a list",
        ),
    ] {
        assert_eq!(account.send_json("PUT", "/v1/policies/a", &policy).error(400), message);
    }
}
