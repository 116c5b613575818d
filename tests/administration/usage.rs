use super::*;
use crate::dashboard::visitor::Visitor;

#[test]
fn a_month_is_counted_by_verdict_and_names_stay_text() {
    let mut server = Server::prepare(&[]);
    server.use_lasting_certificate();
    server.launch_at("2030-01-31T12:00:00");
    let account = server.account("pro");
    let rename = json!({"name": "=HYPERLINK(\"x\"), é"});
    server.admin().send_json("PATCH", &format!("/admin/accounts/{}", account.id), &rename).ok();
    [b"a note".to_vec(), eicar(), eicar()].iter().for_each(|file| _ = account.scan(file));
    server.kill();
    server.launch_at("2030-02-01T12:00:00");
    account.scan(b"a note");
    let csv = server.admin().get("/admin/usage?month=2030-01&format=csv").body;
    let lines = Vec::from_iter(csv.lines());
    assert_eq!(
        lines[0],
        "\u{feff}account_id,name,scans,clean,infected,nsfw,mixed,failed,blocked,overage_scans,overage_usd"
    );
    assert_eq!(
        lines[2],
        format!("{},\"'=HYPERLINK(\"\"x\"\"), é\",3,1,2,0,0,0,0,0,0.00", account.id)
    );
    assert_eq!(command(&server, &["usage", "2030-01", "--csv"]), csv);
    let current = server.admin().get("/admin/usage").ok();
    assert_eq!(
        (&current["month"], &current["accounts"][1]["verdicts"]["clean"]),
        (&json!("2030-02"), &json!(1))
    );
    for month in ["2030-13", "2030-1", "2030-01-01", ""] {
        assert!(
            server
                .admin()
                .get(&format!("/admin/usage?month={month}"))
                .error(400)
                .starts_with("month")
        );
    }
}

#[test]
fn overage_is_billed_in_the_month_in_which_its_period_ended() {
    let mut server = Server::prepare(&[]);
    server.use_lasting_certificate();
    server.launch_at("2030-01-20T12:00:00");
    let account = server.account("pro");
    crate::dashboard::visitor::change_account(&server, &account, json!({"quota": 1}));
    (0..4).for_each(|_| _ = account.scan(b"a note"));
    let overage = |server: &Server, month: &str| {
        let csv = server.admin().get(&format!("/admin/usage?month={month}&format=csv")).body;
        Vec::from_iter(csv.lines().nth(2).unwrap().split(',').skip(9)).join(",")
    };
    assert_eq!(overage(&server, "2030-02"), "0,0.00");
    server.kill();
    server.launch_at("2030-03-25T12:00:00");
    assert_eq!(
        ["2030-01", "2030-02", "2030-03"].map(|month| overage(&server, month)),
        ["0,0.00", "3,0.03", "0,0.00"]
    );

    let browser = crate::dashboard::traps::console(&server);
    browser.run("const month = document.querySelector('#monthly input'); month.value = '2030-02'; month.dispatchEvent(new Event('change'))", json!([]));
    browser.sees("#monthly tbody tr", "$0.03");
    browser.click(&format!("#accounts [data-id={}] [data-action=edit]", account.id));
    assert!(browser.sees("#periods tbody tr", "2030-01-20 to 2030-02-20").contains("$0.03"));
}

#[test]
fn without_billing_no_quota_holds_and_nothing_shows_plans_or_prices() {
    let server = Server::with(&[("billing.enabled", "false")]);
    let account = server.account("free");
    server
        .admin()
        .send_json("PATCH", &format!("/admin/accounts/{}", account.id), &json!({"name": "team"}))
        .ok();
    (0..11).for_each(|_| assert_eq!(account.scan(b"a note")["verdict"], "clean"));
    assert_eq!(
        keys(&account.get("/v1/usage").ok()),
        ["overage_scans", "period_ends", "plan", "scans_quota", "scans_used"]
    );
    server.admin().send_json("POST", "/admin/accounts", &json!({"name": "b"})).expect(201);
    let mut owner = Visitor::signed_in(&server, &account);
    let pages = [
        "/console",
        "/dashboard",
        "/dashboard/settings/plan",
        "/dashboard/settings/people",
        "/dashboard/docs",
    ];
    let commands =
        [command(&server, &["account", "list"]), command(&server, &["account", "show", "team"])];
    for shown in pages.map(|page| owner.page(page)).into_iter().chain(commands) {
        let shown = shown.replace("settings/plan", "").to_lowercase();
        for word in ["$0", "overage", "plan", "starter"] {
            assert!(!shown.contains(word), "{word} in {shown}");
        }
    }
}
