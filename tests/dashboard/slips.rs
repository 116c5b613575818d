//! A quick hand, a slow reply or a second tab must not make a page act on the wrong thing.

use super::browser::{Browser, ENTER};
use super::traps::{console, dashboard, hold_reply, settle_reply};
use super::visitor::*;
use crate::policies::{scan_named, set_policy};
use crate::support::*;

const API_KEYS: &str = "/dashboard/settings/api-keys";

fn open_keys(browser: &Browser, account: &TestAccount) {
    browser.click(&format!("#accounts [data-id={}] [data-action=keys]", account.id));
}

fn key_names(server: &Server, account: &TestAccount) -> Vec<String> {
    let list = server.admin().get(&format!("/admin/accounts/{}/keys", account.id)).ok();
    list["keys"].as_array().unwrap().iter().map(|key| text(&key["name"])).collect()
}

#[test]
fn a_double_click_never_confirms() {
    let server = Server::start();
    let (account, browser) = (server.account("pro"), console(&server));
    open_keys(&browser, &account);
    browser.click("#keys [name=name]");
    // Wherever the pointer is, the button that confirms comes under it.
    let cover = "Object.assign(document.querySelector('#confirm .danger').style, { position: 'fixed', inset: 0, zIndex: 9 })";
    browser.run(cover, json!([]));
    browser.double_click("#keys [data-action=revoke]");
    browser.sees("#confirm p", &account.key[..16]);
    account.get("/v1/usage").ok();
    browser.click("#confirm .danger");
    browser.sees("#keys [role=status]", "Revoked default");
    assert_eq!(account.get("/v1/usage").status, 401);
}

#[test]
fn a_late_reply_does_not_fill_another_accounts_dialog() {
    let server = Server::start();
    let (slow, wanted) = (server.account("pro"), server.account("free"));
    let browser = console(&server);
    hold_reply(&browser, "GET /keys");
    open_keys(&browser, &slow);
    open_keys(&browser, &wanted);
    browser.sees("#keys tbody", &wanted.key[..16]);
    settle_reply(&browser, "reply");
    browser.click("#keys [data-action=revoke]");
    browser.click("#confirm .danger");
    browser.sees("#keys [role=status]", &wanted.key[..16]);
    assert_eq!([&slow, &wanted].map(|account| account.get("/v1/usage").status), [200, 401]);
}

#[test]
fn a_form_that_is_changed_after_a_lost_reply_makes_one_thing_as_it_is_now_typed() {
    let server = Server::start();
    let (account, browser) = (server.account("pro"), console(&server));
    browser.click("#new-account");
    browser.click("#account [value=pro]");
    hold_reply(&browser, "POST");
    browser.type_into("#account [name=name]", &format!("first{ENTER}"));
    settle_reply(&browser, "lose");
    browser.sees("#account [role=alert]", "did not answer");
    browser.click("#account [value=starter]");
    browser.type_into("#account [name=name]", &format!(" changed{ENTER}"));
    let key = browser.sees("#issued-key", "cordon_live_");
    assert_eq!(server.anonymous().with_key(&key).get("/v1/usage").ok()["plan"], "starter");
    let accounts = server.admin().get("/admin/accounts").ok()["accounts"].take();
    assert_eq!([&accounts[2]["name"], &accounts[3]], [&json!("first changed"), &Value::Null]);
    browser.click("#issued [data-closes]");

    open_keys(&browser, &account);
    hold_reply(&browser, "POST");
    browser.type_into("#keys [name=name]", &format!("first{ENTER}"));
    settle_reply(&browser, "lose");
    browser.sees("#keys [role=alert]", "did not answer");
    browser.type_into("#keys [name=name]", &format!(" changed{ENTER}"));
    browser.sees("#issued-key", "cordon_live_");
    assert_eq!(key_names(&server, &account), ["default", "first changed"]);
}

#[test]
fn a_new_key_is_shown_only_to_its_own_tab_and_one_that_was_never_shown_is_replaced() {
    let server = Server::start();
    let account = server.account("pro");
    let mut owner = Visitor::signed_in(&server, &account);
    let mut add = |name: &str, tab: &str| {
        owner
            .submit(API_KEYS, &[("name", name), ("scan", "on"), ("tab", tab)])
            .header("location")
            .to_owned()
    };
    let [_, one, two] = [add("lost", "1"), add("one", "1"), add("two", "2")];
    assert_eq!(key_names(&server, &account), ["default", "one", "two"]);
    let shown = [API_KEYS, "/dashboard/scans", &two, &one, &one]
        .map(|page| owner.page(page).contains("new-key"));
    assert_eq!(shown, [false, false, true, true, false]);
}

#[test]
fn regenerating_replaces_only_the_key_that_it_names() {
    let server = Server::start();
    let account = server.account("pro");
    let regenerate = || {
        text(
            &server.admin().post(&format!("/admin/accounts/{}/regenerate-key", account.id)).ok()["api_key"],
        )
    };
    let works = |key: &str| server.anonymous().with_key(key).get("/v1/usage").status == 200;
    let browser = console(&server);
    open_keys(&browser, &account);
    browser.click("#keys [data-action=regenerate]");
    browser.sees("#confirm p", &account.key[..16]);
    let second = regenerate();
    browser.click("#confirm .danger");
    browser.sees("#keys [role=alert]", "nothing was changed");
    browser.sees("#keys tbody", &second[..16]);
    assert!(works(&second));

    let browser = dashboard(&server, &account);
    browser.open(&format!("{}{API_KEYS}", server.url()));
    let third = regenerate();
    browser.click("[data-opens=regenerate]");
    browser.click("#regenerate .danger");
    browser.sees("[role=alert]", "nothing was changed");
    assert!(works(&third));
}

#[test]
fn a_second_press_decides_nothing_and_the_last_decision_can_be_undone() {
    let server = Server::start();
    let account = server.account("pro");
    for name in ["explicit.png", "violence.png"] {
        scan_named(&account, name, &sample(name), &[]);
    }
    let decisions = || account.get("/v1/decisions").ok()["decisions"].as_array().unwrap().len();
    let browser = dashboard(&server, &account);
    browser.open(&format!("{}/dashboard/review", server.url()));
    // The page itself presses the key again, so that a slow machine cannot stretch the pause.
    browser.on_every_page("addEventListener('DOMContentLoaded', () => document.querySelector('#done')?.textContent.includes('Blocked')
        && setTimeout(() => document.body.dispatchEvent(new KeyboardEvent('keydown', { key: 'b', bubbles: true })), 400))");
    browser.type_into("body", "b");
    browser.sees("#done", "Blocked violence.png");
    browser.sees("#block:enabled", "Block");
    assert_eq!(decisions(), 1);
    browser.type_into("body", "u");
    browser.sees("#done", "undone");
    browser.sees("#item h2", "violence.png");
    assert_eq!(decisions(), 0);
}

#[test]
fn erasing_gives_the_count_first_and_forgives_a_pasted_space() {
    let server = Server::start();
    let account = server.account("pro");
    for subject in ["user-7", "user-7", "user-8"] {
        scan_named(&account, "a", &unique_file(), &[("subject", subject)]);
    }
    let browser = dashboard(&server, &account);
    browser.open(&format!("{}/dashboard/scans", server.url()));
    browser.type_into("[name=subject]", &format!("user-7 {ENTER}"));
    browser.click("[data-opens=erase]");
    browser.sees("#erase h2", "Erase 2 scans?");
    browser.click("#erase .danger");
    browser.sees("#done", "Erased 2 scans.");
    browser.open(&format!("{}/dashboard/scans?subject=user-7", server.url()));
    assert!(browser.texts("[data-opens=erase]").is_empty());
}

#[test]
fn invitations_can_be_told_apart_and_end_with_the_person_who_made_them() {
    let server = Server::start();
    let account = server.account("pro");
    let people = "/dashboard/settings/people";
    let invite = |by: &mut Visitor, role: &str, invitee: &str| {
        by.submit(people, &[("role", role), ("invitee", invitee)]);
        all_between(&by.page(people), r#"id="invitation">"#, "<")[0].to_owned()
    };
    let (mut first, mut second) = (Visitor::signed_in(&server, &account), Visitor::new(&server));
    second.set_up(&invite(&mut first, "owner", ""), "second@example.com", PASSWORD);
    first.submit(people, &[("role", "owner"), ("invitee", "never shown")]);
    let links =
        [invite(&mut first, "moderator", "day shift"), invite(&mut second, "owner", MARKUP)];

    let browser = Browser::start();
    browser.open(&format!("{}{people}", server.url()));
    browser.type_into("[name=email]", &format!("{}\t{PASSWORD}{ENTER}", email(&account)));
    browser.sees("#people", &format!("for day shift from {}", email(&account)));
    assert!(
        !browser
            .sees("#people", &format!("for {MARKUP} from second@example.com"))
            .contains("never shown")
    );
    browser.click("#people tr:nth-child(2) [data-opens]");
    browser.click("dialog[open] .danger");
    browser.sees("#done", "Removed: second@example.com");
    assert_eq!(links.map(|link| Visitor::new(&server).get(&link).status == 200), [true, false]);
    browser.assert_sound(&[]);
}

#[test]
fn a_page_that_is_out_of_date_neither_saves_over_a_change_nor_undoes_anothers_decision() {
    let server = Server::start();
    let account = server.account("pro");
    set_policy(&account, "strict", json!({}));
    let browser = dashboard(&server, &account);
    browser.open(&format!("{}/dashboard/policies/strict", server.url()));
    set_policy(&account, "strict", json!({"deny": ["executable"]}));
    browser.click("#save");
    browser.sees("[role=alert].bad", "Someone has changed");
    assert_eq!(account.get("/v1/policies/strict").ok()["deny"], json!(["executable"]));
    browser.click("#save");
    browser.sees("#done", "Saved strict");

    let path = format!("/v1/scan/{}", text(&account.scan(&sample("explicit.png"))["scan_id"]));
    browser.open(&format!("{}/dashboard/review", server.url()));
    browser.click("#allow");
    browser.sees("#done", "Allowed");
    account.send_json("POST", &format!("{path}/review"), &json!({"decision": "block"})).ok();
    browser.click("#undo");
    browser.sees("#done", "Nothing was changed");
    assert_eq!(account.get(&path).ok()["review"]["decision"], "block");
}
