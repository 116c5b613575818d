//! Where a page could lose something, or mislead: lost replies, restarts, slow saves, many files.

use super::browser::{Browser, ENTER};
use super::visitor::{MARKUP, PASSWORD, Visitor, change_account, email, setup_link};
use crate::support::*;

pub fn console(server: &Server) -> Browser {
    let browser = Browser::start();
    browser.open(&format!("{}/console", server.url()));
    browser.type_into("#token", &format!("{}{ENTER}", server.admin_token()));
    browser.sees("#link-state", "Live");
    browser
}

pub fn dashboard(server: &Server, account: &TestAccount) -> Browser {
    let browser = Browser::start();
    browser.open(&setup_link(server, account));
    browser
        .type_into("[name=email]", &format!("{}\t{PASSWORD}\t{PASSWORD}{ENTER}", email(account)));
    browser.sees("h1", "Overview");
    browser
}

/// The next request with this method, and any ending given after it, reaches the server, and its reply waits for `reply()` or `lose()`.
pub fn hold_reply(browser: &Browser, method: &str) {
    let script = "const real = fetch;
        window.reply = null;
        window.fetch = async (url, options) => {
            const [method, end = ''] = arguments[0].split(' ');
            if (options.method !== method || !url.endsWith(end)) return real(url, options);
            window.fetch = real;
            const answer = await real(url, options);
            return new Promise((resolve, reject) => Object.assign(window, { reply: () => resolve(answer), lose: reject }));
        }";
    browser.run(script, json!([method]));
}

pub fn settle_reply(browser: &Browser, how: &str) {
    wait_until("the reply", || {
        browser.run(&format!("return window.reply ? ({how}(), true) : false"), json!([])) == true
    });
}

#[test]
fn the_console_loses_no_key_and_no_form() {
    let server = Server::start();
    let (account, browser) = (server.account("free"), console(&server));
    let accounts =
        || server.admin().get("/admin/accounts").ok()["accounts"].as_array().unwrap().len();
    let works = |key: &str| server.anonymous().with_key(key).get("/v1/usage").status == 200;
    browser.click("#new-account");
    browser.type_into("#account [name=name]", "twice");
    browser.double_click("#account .primary");
    assert!(works(&browser.sees("#issued-key", "cordon_live_")));
    browser.click("#issued [data-closes]");

    browser.click("#new-account");
    hold_reply(&browser, "POST");
    browser.type_into("#account [name=name]", &format!("lost{ENTER}"));
    settle_reply(&browser, "lose");
    browser.sees("#account [role=alert]", "did not answer");
    browser.click("#account .primary");
    assert_eq!((works(&browser.sees("#issued-key", "cordon_live_")), accounts()), (true, 4));
    browser.click("#issued [data-closes]");

    let button = |action: &str| {
        browser.click(&format!("#accounts [data-id={}] [data-action={action}]", account.id))
    };
    button("edit");
    browser.type_into("#account [name=quota]", "50");
    browser.click("#account [value=pro]");
    assert!(browser.sees("#quota-hint", "outlasts").contains("beyond 50 count as overage"));
    browser.click("#account [name=disabled]");
    hold_reply(&browser, "PATCH");
    browser.click("#account .primary");
    browser.click("#account [data-closes]");
    browser.click("#new-account");
    browser.type_into("#account [name=name]", "half typed");
    settle_reply(&browser, "reply");
    browser.sees("#accounts tbody", "Disabled");
    assert_eq!(
        browser.run("return document.querySelector('#account[open] [name=name]').value", json!([])),
        "half typed"
    );
    browser.click("#account [data-closes]");

    button("invite");
    browser.sees("#issued-note", "This account is disabled");
    let link = browser.sees("#issued-link", "token=");
    assert!(Visitor::new(&server).get(&link).body.contains("This account is disabled"));
    browser.click("#issued [data-closes]");
    change_account(&server, &account, json!({"disabled": false}));
    assert_eq!(Visitor::new(&server).get(&link).status, 200);

    button("keys");
    browser.type_into("#keys [name=name]", &format!("{MARKUP}{ENTER}"));
    let added = browser.sees("#issued-key", "cordon_live_");
    browser.click("#issued [data-closes]");
    browser.sees("#keys tbody", MARKUP);
    browser.click("#keys [data-action=revoke]");
    browser.click("#confirm .danger");
    wait_until("the revocation", || browser.texts("#keys tbody tr").len() == 1);
    assert!(works(&added) && !works(&account.key));
    browser.click("#keys [data-closes]");
    button("edit");
    browser.click("#delete-account");
    browser.click("#confirm .danger");
    browser.sees("#toast", "Deleted");
    browser.type_into("#find-event", &account.id);
    browser.sees("#audit tbody tr", "account.delete");
    assert_eq!(accounts(), 3);
    browser.assert_sound(&[]);
}

#[test]
fn the_console_explains_scans_and_errors_and_holds_still_on_a_phone() {
    let (server, receiver) =
        (Server::with(&[("webhook.retry_delays_secs", "[600]")]), Receiver::answering(|_| 500));
    let (account, browser) = (server.account("pro"), console(&server));
    browser.set_width(375);
    let places = || {
        browser.run("return [...document.querySelectorAll('#tree [data-action=restart]')].map((it) => [it.getBoundingClientRect().x, Math.round(it.getBoundingClientRect().y + scrollY)])", json!([]))
    };
    let (at_rest, paused) = (places(), server.pause_clamd());
    let ids = Vec::from_iter(
        (0..8).map(|_| account.start_scan(&unique_file(), &[("webhook_url", &receiver.url())])),
    );
    browser.sees("#tree", &ids[0]);
    assert_eq!(places(), at_rest);
    drop(paused);
    browser.sees("#backlog", "ago: the receiver answered 500");
    browser.sees("[data-id=webhook] td.bad", "ago: the receiver answered 500");
    assert_eq!(places(), at_rest);
    assert!(
        browser
            .run(
                "return document.querySelector('[data-id=webhook] td.bad')?.clientWidth ?? 300",
                json!([])
            )
            .as_u64()
            > Some(250)
    );
    browser.sees("[data-id=webhook] td.muted", "s ago: the receiver answered 500");

    browser.type_into("#find-actor input", &format!("{}{ENTER}", ids[0]));
    assert!(browser.sees("#actor-facts", "a pro account").contains("Clean"));
    browser.assert_sound(&["status of 404"]);
    let shown = server.command(&["actors", "show", &ids[0]]).output().unwrap().stdout;
    assert!(String::from_utf8(shown).unwrap().contains(&account.id));
}

#[test]
fn many_dropped_files_all_get_their_result_with_the_bad_ones_first() {
    let server = Server::start();
    let account = server.account("pro");
    let (browser, paused) = (dashboard(&server, &account), server.pause_clamd());
    let files =
        Vec::from_iter((0..12).map(|number| if number == 2 { eicar() } else { unique_file() }));
    let drop_all = "const dataTransfer = new DataTransfer();
        arguments[0].forEach((bytes, number) => dataTransfer.items.add(new File([new Uint8Array(bytes)], `my \"${number}\".txt`)));
        document.dispatchEvent(new DragEvent('drop', { dataTransfer }))";
    browser.run(drop_all, json!([files]));
    let would_warn = || {
        browser.run(
            "return !dispatchEvent(new Event('beforeunload', { cancelable: true }))",
            json!([]),
        )
    };
    browser.sees("#outcome-summary", "12 files: 12 under way");
    assert_eq!(would_warn(), true);
    browser.click("#latest header a");
    drop(paused);
    browser.sees("#outcome-summary", "12 files: 1 infected, 11 clean");
    assert!(browser.texts("#outcomes li")[0].starts_with("my \"2\".txt"));
    assert_eq!((would_warn(), account.scans_used()), (json!(false), 12));
    browser.assert_sound(&[]);
}

#[test]
fn the_list_finds_what_its_badges_say_and_is_kept_behind_a_report() {
    let server = Server::start();
    let account = server.account("pro");
    let scan = |name: &str, file: &[u8], fields: &[(&str, &str)]| {
        account.post_form("?wait=60", &form(Some((name, file)), fields)).ok()
    };
    scan(
        "Virus.com",
        &eicar(),
        &[("webhook_url", "https://me:hush@127.0.0.1:1/"), ("subject", MARKUP)],
    );
    scan("both.png", &[sample("violence.png"), eicar()].concat(), &[]);
    scan("cut.png", &sample("explicit.png")[..40], &[]);
    account
        .send_json("POST", "/v1/scan?wait=60", &json!({"file_url": "https://127.0.0.1:1/"}))
        .ok();
    let browser = dashboard(&server, &account);
    let results = |query: &str| {
        browser.open(&format!("{}/dashboard/scans?{query}", server.url()));
        browser.sees("h1", "Scans");
        browser.texts("td:nth-child(2)")
    };
    assert_eq!(results("status=failed"), ["Failed"; 2]);
    assert_eq!(results("q=VIRUS"), ["Infected"]);
    assert!(results("q=scn_01JFXK3M9Q7W2E5R8T1Y4V6B0N").is_empty());
    assert_eq!(results("verdict=infected"), ["Mixed", "Infected"]);
    browser.click("tr:last-child td.name a");
    browser.sees("#webhook", "https://me:***@127.0.0.1:1/");
    browser.click("a.back");
    browser.sees("h1", "Scans");
    assert_eq!(browser.texts("td:nth-child(2)"), ["Mixed", "Infected"]);

    browser.click("tr:last-child td.name a");
    browser.click("a[href*='subject=']");
    browser.click("[data-opens=erase]");
    browser.click("#erase .danger");
    browser.sees("#done", "Erased 1 scan.");
    assert_eq!(browser.texts("td.name").len(), 3);
    browser.assert_sound(&[]);
}

#[test]
fn a_form_sent_after_a_restart_says_that_nothing_changed_and_leads_back() {
    let mut server = Server::start();
    let account = server.account("pro");
    let browser = dashboard(&server, &account);
    browser.open(&format!("{}/dashboard/settings/api-keys", server.url()));
    browser.click("[data-opens=regenerate]");
    server.crash_and_restart();
    browser.click("#regenerate .danger");
    browser.sees("[role=alert]", "Nothing was changed");
    browser.type_into("[name=email]", &format!("{}\t{PASSWORD}{ENTER}", email(&account)));
    browser.sees("#key-prefix", &account.key[..16]);
    let redirect = Visitor::new(&server).post("/dashboard/scans/ID/redeliver", &[]);
    assert_eq!(redirect.header("location"), "/dashboard?next=%2Fdashboard%2Fscans%2FID&unsaved=1");

    for is_valid in [false, true] {
        browser.click("#add-key [name=scan]");
        let validity = "return document.querySelector('#add-key [name=scan]').validity.valid";
        assert_eq!(browser.run(validity, json!([])), is_valid);
    }
    browser.type_into("#add-key [name=name]", &format!("{MARKUP}{ENTER}"));
    let added = server.anonymous().with_key(&browser.sees("#new-key", "cordon_live_"));
    assert_eq!(added.get("/v1/usage").status, 403);
    browser.navigate("refresh");
    assert!(browser.sees("#keys tr:last-child", MARKUP).contains("just now\tjust now"));
    browser.click("#keys tr:last-child [data-opens]");
    browser.click("dialog[open] .danger");
    wait_until("the revocation", || added.get("/v1/usage").status == 401);

    browser.set_width(375);
    for page in ["api", "policies", "sanitizing", "webhooks", "transfers", "formats"] {
        browser.open(&format!("{}/dashboard/docs/{page}", server.url()));
        let shown = browser.sees("article", &server.url());
        assert!(
            ![
                ":8443",
                "tests/",
                "scripts/",
                "examples/",
                ".md",
                "<!--",
                "operator",
                "cordon ",
                "data_dir",
                "`",
                "upload.max",
                "allow_networks",
                "scan.unreadable"
            ]
            .iter()
            .any(|it| shown.contains(it)),
            "{shown}"
        );
        assert!(browser.texts("a.section").len() > 2);
        let is_cut = "return [...document.querySelectorAll('.prose .scroll')].some((table) => table.scrollWidth > table.clientWidth)";
        assert_eq!(browser.run(is_cut, json!([])), false, "{page}");
    }
    browser.assert_sound(&[]);
}
