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
    assert_eq!(lines[0], "\u{feff}account_id,name,scans,clean,infected,nsfw,mixed,failed,blocked");
    assert_eq!(lines[2], format!("{},\"'=HYPERLINK(\"\"x\"\"), é\",3,1,2,0,0,0,0", account.id));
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
