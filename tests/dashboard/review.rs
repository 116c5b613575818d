//! The review queue, the policy editor, and what a moderator may see.

use super::browser::{Browser, ENTER};
use super::visitor::*;
use crate::formats::forms;
use crate::policies::{scan_named, set_policy};
use crate::support::*;

const ESCAPE: char = '\u{e00c}';

fn moderators_link(server: &Server, account: &TestAccount) -> String {
    let path = format!("/admin/accounts/{}/invite", account.id);
    text(&server.admin().send_json("POST", &path, &json!({"role": "moderator"})).ok()["url"])
}

pub fn signed_in(link: &str, email: &str) -> Browser {
    let browser = Browser::start();
    browser.open(link);
    browser.type_into("[name=email]", &format!("{email}\t{PASSWORD}\t{PASSWORD}{ENTER}"));
    browser.sees(".who", "Sign out");
    browser
}

/// The shown picture's mean red, green and blue.
fn colour(browser: &Browser) -> Vec<i64> {
    let script = "const image = document.querySelector('#picture img');
        await image.decode();
        const canvas = new OffscreenCanvas(64, 64).getContext('2d');
        canvas.drawImage(image, 0, 0, 64, 64);
        const { data } = canvas.getImageData(0, 0, 64, 64);
        return [0, 1, 2].map((at) => data.reduce((sum, it, index) => sum + (index % 4 == at) * it, 0) >> 12)";
    serde_json::from_value(
        browser.run(&format!("return (async () => {{ {script} }})()"), json!([])),
    )
    .unwrap()
}

#[test]
fn a_moderator_works_through_the_queue_by_keyboard() {
    let server = Server::start();
    let (account, flagged) = (server.account("pro"), sample("explicit.png"));
    let unheld = scan_named(&account, "unheld.png", &sample("violence.png"), &[]);
    set_policy(&account, "default", json!({"hold_secs": 600}));
    let pictures = [forms::pdf_jpeg(&sample("benign.jpg")), forms::pdf_jpeg(&flagged)];
    let draw = b"q 200 0 0 200 0 0 cm /A Do Q 200 0 0 200 0 500 cm /B Do";
    let page = forms::pdf_page("/XObject<</A 5 0 R/B 6 0 R>>", draw, &pictures);
    let album = forms::zip(&[("a.png", &flagged), ("copy.png", &flagged)]);
    let document = scan_named(&account, "page.pdf", &page, &[]);
    scan_named(&account, "album.zip", &album, &[]);
    let photo = scan_named(&account, MARKUP, &flagged, &[]);
    let review = |scan: &Value| {
        account.get(&format!("/v1/scan/{}", text(&scan["scan_id"]))).ok()["review"].clone()
    };

    let browser = signed_in(&moderators_link(&server, &account), "moderator@example.com");
    let press = |keys: &str| browser.type_into("body", keys);
    browser.sees("#waiting", "4 waiting");
    browser.sees("#item", "Explicit nudity");
    let blur = || {
        browser.run(
            "return getComputedStyle(document.querySelector('#picture img')).filter",
            json!([]),
        )
    };
    assert!(text(&blur()).contains("blur"));
    let expected = colour(&browser);
    let shows_the_flagged_one =
        || assert!(colour(&browser).iter().zip(&expected).all(|(a, b)| (a - b).abs() < 6));
    browser.click("#picture");
    assert_eq!(blur(), "none");
    press("v");
    assert!(text(&blur()).contains("blur"));
    for width in [360, 1280] {
        browser.set_width(width);
        browser.assert_sound(&[]);
    }
    press(&format!("nabs {MARKUP}{ESCAPE}a"));
    browser.sees("#done", "Allowed");
    let made = review(&photo);
    assert_eq!(
        [&made["decision"], &made["by"], &made["note"]],
        ["allow", "moderator@example.com", &format!("abs {MARKUP}")]
    );

    browser.click("#item td a");
    browser.sees("#item tr[aria-current]", "copy.png");
    shows_the_flagged_one();
    press("s");
    browser.sees("#item h2", "page.pdf");
    shows_the_flagged_one();
    press("b");
    browser.sees("#no-picture", "does not have this file");
    assert_eq!(review(&document)["decision"], "block");

    // Someone else is quicker.
    let path = format!("/v1/scan/{}/review", text(&unheld["scan_id"]));
    account.send_json("POST", &path, &json!({"decision": "block"})).ok();
    browser.sees("#allow:enabled", "Allow");
    press("a");
    browser.sees("#done", "api had already chosen to block");
    browser.sees("#waiting", "1 waiting");

    browser.set_width(360);
    browser.click("a[href$=decisions]");
    browser.sees("#decisions", MARKUP);
    browser.click("#decisions tr:last-child [data-opens]");
    browser.click("dialog[open] .danger");
    browser.sees("#done", "removed");
    assert_eq!(account.scan(&flagged)["verdict"], "nsfw");
    browser.assert_sound(&[]);
}

#[test]
fn a_scans_page_offers_only_what_would_work_and_sends_an_allowed_file_to_its_storage() {
    let (server, storage) = (Server::start(), Receiver::start());
    let account = server.account("pro");
    set_policy(&account, "default", json!({"hold_secs": 600, "deny": ["executable"]}));
    let browser = signed_in(&moderators_link(&server, &account), "moderator@example.com");
    let open = |file: &[u8]| {
        let scan = scan_named(&account, "a", file, &[("forward_url", &storage.url())]);
        let path = format!("/dashboard/scans/{}", text(&scan["scan_id"]));
        browser.open(&format!("{}{path}", server.url()));
        path
    };
    let buttons = || {
        browser.run("return [...document.querySelectorAll('#answer button, #review button')].map((button) => button.id)", json!([]))
    };
    for (file, obstacle) in
        [(eicar(), "a virus was found"), (crate::policies::locked_pdf(), "was not read")]
    {
        open(&file);
        browser.sees("#obstacles", obstacle);
        assert_eq!(buttons(), json!(["block"]));
    }
    let path = open(b"#!/bin/sh\n");
    browser.sees("#answer", "Not publishable");
    assert_eq!(buttons(), json!(["block", "waive"]));
    browser.click("#waive");
    browser.sees("#answer", "has not reached its storage");
    for width in [360, 1280] {
        browser.set_width(width);
        browser.assert_sound(&[]);
    }
    let mut moderator = Visitor::new(&server);
    moderator.sign_in("moderator@example.com", PASSWORD);
    let elsewhere = [
        ("csrf", &*moderator.csrf_token(&path)),
        ("forward_url", &format!("{}/other", storage.url())),
    ];
    assert_eq!(
        (moderator.post(&format!("{path}/forward"), &elsewhere).status, storage.deliveries().len()),
        (400, 0)
    );
    browser.click("#forward");
    browser.sees("#answer", "has been sent");
    assert_eq!(storage.deliveries()[0].body, "#!/bin/sh\n");
    browser.click("#undo");
    browser.sees("#answer", "breaks the rule executable");

    // Someone else blocks it while this page is open.
    let review = format!("{}/review", path.replace("/dashboard/scans", "/v1/scan"));
    account.send_json("POST", &review, &json!({"decision": "block"})).ok();
    browser.click("#waive");
    browser.sees("#done", "api had already chosen to block");
}

#[test]
fn an_owner_makes_a_policy_from_a_starting_point_and_mends_a_mistake() {
    let server = Server::start();
    let account = server.account("pro");
    let browser = signed_in(&setup_link(&server, &account), &email(&account));
    browser.set_width(360);
    browser.click("a[href$=policies]");
    for name in ["documents", "spreadsheets", "no-programs", "avatars"] {
        browser.click(&format!("a[href$={name}].tile"));
        browser.click("#save");
        browser.sees("#done", name);
    }
    browser.click("#policies a[href$=avatars]");
    browser.type_into("[name=violence_threshold]", "off");
    browser.type_into("[name=suggestive_threshold]", &format!("3{ENTER}"));
    browser.sees("[role=alert].bad", "nsfw.suggestive_threshold must be from 0 to 1");
    browser.assert_sound(&["400"]);
    browser.type_into("[name=suggestive_threshold]", &format!("\u{e003}0.3{ENTER}"));
    browser.sees("#done", "Saved avatars");
    let saved = account.get("/v1/policies/avatars").ok();
    assert_eq!(saved["nsfw"], json!({"suggestive_threshold": 0.3, "violence_threshold": null}));
    assert_eq!(
        (&saved["sanitize"], &saved["max_bytes"]),
        (&json!(["reencode"]), &json!(20_000_000))
    );

    browser.open(&format!("{}/dashboard", server.url()));
    browser.type_into("#drop-policy", "avatars");
    browser.choose_file("#drop-zone input", &fixture_path("samples/expected.tsv"));
    browser.sees("#outcomes", "The type text/tab-separated-values is not allowed");
    browser.click("#outcomes a");
    browser.sees("#policy", "Blocked");
    browser.assert_sound(&[]);
}

#[test]
fn the_editor_saves_a_policy_as_it_was_and_takes_megabytes_and_hours() {
    let server = Server::start();
    let account = server.account("pro");
    let strict = json!({"name": "strict", "allow_types": [], "max_bytes": 5_242_881, "deny": ["location"], "hold_secs": 100, "sanitize": ["metadata"]});
    account.send_json("PUT", "/v1/policies/strict", &strict).ok();
    let browser = signed_in(&setup_link(&server, &account), &email(&account));
    let edit = || browser.open(&format!("{}/dashboard/policies/strict", server.url()));
    edit();
    browser.click("#save");
    browser.sees("#done", "Saved strict");
    assert_eq!(account.get("/v1/policies/strict").ok(), strict);

    edit();
    browser.run("editor.max_megabytes.value = '1,000'; editor.hold.value = '1,5'", json!([]));
    browser.click("#save");
    browser.sees("[role=alert].bad", "must be a number of MB");
    browser.run("editor.max_megabytes.value = '2.5'", json!([]));
    browser.click("#save");
    browser.sees("#policies", "up to 2.5 MB");
    let saved = account.get("/v1/policies/strict").ok();
    assert_eq!([&saved["max_bytes"], &saved["hold_secs"]], [2_500_000, 5400]);
}

#[test]
fn a_scans_page_offers_its_sanitized_copy() {
    let server = Server::start();
    let account = server.account("pro");
    account
        .send_json(
            "PUT",
            "/v1/policies/default",
            &json!({"deny": ["formula"], "sanitize": ["active_content"]}),
        )
        .ok();
    let path = format!("/dashboard/scans/{}", text(&account.scan(b"a,b\n=1+1,2\n")["scan_id"]));
    let browser = signed_in(&setup_link(&server, &account), &email(&account));
    browser.set_width(360);
    browser.open(&format!("{}{path}", server.url()));
    browser.sees("#outcome", "Its sanitized copy may be served");
    browser.sees("#sanitized", "formulas");
    browser.assert_sound(&[]);
    let mut owner = Visitor::new(&server);
    owner.sign_in(&email(&account), PASSWORD);
    let link = all_between(&owner.page(&path), r#"id="download" href=""#, "\"")[0].to_owned();
    assert_eq!(owner.page(&link), "a,b\n'=1+1,2\n");
}

#[test]
fn a_moderator_sees_no_keys_secrets_or_plans_and_can_be_removed() {
    let mut server = Server::start();
    let account = server.account("pro");
    let id = account.start_scan(&unique_file(), &[("webhook_url", "https://127.0.0.1:1/hidden")]);
    let mut owner = Visitor::signed_in(&server, &account);
    let people = "/dashboard/settings/people";
    owner.submit(people, &[("role", "moderator")]);
    let link = all_between(&owner.page(people), r#"id="invitation">"#, "<")[0].to_owned();
    let mut moderator = Visitor::new(&server);
    assert_eq!(moderator.set_up(&link, &email(&account), PASSWORD).status, 409);
    assert_eq!(moderator.set_up(&link, "m@example.com", PASSWORD).status, 303);
    server.crash_and_restart();
    let (mut moderator, mut owner) = (Visitor::new(&server), Visitor::new(&server));
    moderator.sign_in("m@example.com", PASSWORD);
    owner.sign_in(&email(&account), PASSWORD);

    assert_eq!(moderator.get("/dashboard").header("location"), "/dashboard/review");
    for page in ["review", "decisions", "scans", &format!("scans/{id}")] {
        let page = moderator.page(&format!("/dashboard/{page}"));
        assert!(
            ["cordon_live_", "whsec_", "/hidden", "settings"].iter().all(|it| !page.contains(it))
        );
    }
    for page in [
        "settings",
        "settings/api-keys",
        "settings/plan",
        "settings/people",
        "policies",
        "%73ettings",
    ] {
        assert_eq!(moderator.get(&format!("/dashboard/{page}")).status, 403, "{page}");
    }
    let csrf = moderator.csrf_token("/dashboard/review");
    for action in [
        "settings/api-keys/regenerate",
        "settings/people",
        "policies",
        "scans",
        &format!("scans/{id}/redeliver"),
    ] {
        let reply =
            moderator.post(&format!("/dashboard/{action}"), &[("csrf", &csrf), ("role", "owner")]);
        assert_eq!(reply.status, 403, "{action}");
    }
    let remove = all_between(&owner.page(people), "action=\"/dashboard/settings/people/", "\"")[0]
        .to_owned();
    owner.submit(&format!("{people}/{remove}"), &[]);
    assert!(!moderator.is_signed_in() && owner.is_signed_in());
    assert_eq!(moderator.sign_in("m@example.com", PASSWORD).status, 403);
    assert_eq!(server.admin().get("/admin/check").ok()["problems"], json!([]));
}

#[test]
fn a_flagged_frame_is_shown_only_while_held_and_only_to_its_account() {
    let server = Server::start();
    let account = server.account("pro");
    let mut owner = Visitor::signed_in(&server, &account);
    let mut stranger = Visitor::signed_in(&server, &server.account("pro"));
    for (name, secs, status) in
        [("fifth-second.mp4", "60", 200), ("last-frame.gif", "60", 200), ("explicit.png", "0", 404)]
    {
        let scan = scan_named(&account, name, &sample(name), &[("hold_secs", secs)]);
        let path = format!("/dashboard/scans/{}/pictures/0", text(&scan["scan_id"]));
        let reply = owner.get(&path);
        assert_eq!((reply.status, stranger.get(&path).status), (status, 404), "{name}");
        // The frames around the flagged one are black, and would make a tiny PNG.
        assert_eq!(reply.body.len() > 50_000, status == 200, "{name}");
    }
}
