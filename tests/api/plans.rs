//! Quotas, overage and changes of plan. What needs another date is in `calendar`.

use super::*;

#[test]
fn plans_and_quotas() {
    let server = Server::start();
    each_plan_has_its_quota(&server);
    fifty_at_once_admit_ten(&server);
    every_kind_of_scan_counts_toward_the_free_quota(&server);
    a_paid_plan_runs_into_overage(&server);
    upgrades_apply_at_once_and_downgrades_wait(&server);
    wait_until("an empty spool", || server.spooled_files().is_empty());
}

fn each_plan_has_its_quota(server: &Server) {
    for (plan, quota) in [("free", 10), ("starter", 1000), ("growth", 4000), ("pro", 10_000)] {
        let usage = server.account(plan).get("/v1/usage").ok();
        let ends: jiff::civil::Date = text(&usage["period_ends"]).parse().unwrap();
        let expected = json!({
            "plan": plan, "scans_used": 0, "scans_quota": quota, "overage_scans": 0,
            "period_ends": ends.to_string(),
        });
        assert_eq!(usage, expected);
    }
}

fn fifty_at_once_admit_ten(server: &Server) {
    let (account, receiver) = (server.account("free"), Receiver::start());
    let replies = race(50, |index| match index % 3 {
        0 => account.send_json("POST", "/v1/scan", &json!({"webhook_url": receiver.url()})),
        1 => account.submit("?wait=60", &unique_file(), &[]),
        _ => account.submit("", b"the same file", &[("webhook_url", &receiver.url())]),
    });
    let (admitted, refused): (Vec<_>, Vec<_>) =
        replies.iter().partition(|reply| reply.status == 200);
    refused.iter().for_each(|reply| assert_eq!(reply.error(429), "Quota exceeded"));
    assert_eq!((admitted.len(), account.scans_used()), (10, 10));
    assert_eq!(account.get("/v1/scans").ok()["scans"].as_array().unwrap().len(), 10);
}

fn every_kind_of_scan_counts_toward_the_free_quota(server: &Server) {
    let (account, receiver) = (server.account("free"), Receiver::start());
    change(server, &account, json!({"quota": 4}));
    let first = text(&account.scan(&eicar())["scan_id"]);
    assert_eq!(account.scan(&eicar())["deduplicated"], true);
    assert_eq!(account.scan(&encrypted_zip())["verdict"], "failed");
    let (_, url) = presign(&account, &receiver);
    assert_eq!(account.submit("?wait=0", &eicar(), &[]).error(429), "Quota exceeded");

    // What was paid for still works, and deleting earns nothing back.
    put(server, &url, &unique_file()).ok();
    account.send("DELETE", &format!("/v1/scan/{first}"), b"").ok();
    account.submit("?wait=0", &eicar(), &[]).error(429);
    change(server, &account, json!({"quota": 1}));
    let usage = account.get("/v1/usage").ok();
    assert_eq!([&usage["scans_used"], &usage["scans_quota"], &usage["overage_scans"]], [4, 1, 0]);
    assert_eq!(change(server, &account, json!({"quota": null}))["quota"], 10);
    account.scan(&eicar());
}

fn a_paid_plan_runs_into_overage(server: &Server) {
    let request = json!({"name": "small", "plan": "starter", "quota": 2.0});
    let created = server.admin().send_json("POST", "/admin/accounts", &request).expect(201);
    let account = server.anonymous().with_key(&text(&created["api_key"]));
    for used in 1..=5_u64 {
        account.scan(b"the same file");
        let usage = account.get("/v1/usage").ok();
        let counts = [&usage["scans_used"], &usage["scans_quota"], &usage["overage_scans"]];
        assert_eq!(counts, [used, 2, used.saturating_sub(2)]);
    }
    let read =
        server.admin().get(&format!("/admin/accounts/{}", text(&created["account_id"]))).ok();
    let period = &read["periods"][0];
    assert_eq!((&period["overage_cents"], &period["overage_cost_usd"]), (&json!(3), &json!(0.03)));
}

fn upgrades_apply_at_once_and_downgrades_wait(server: &Server) {
    let account = server.account("starter");
    account.scan(b"a file");
    let mut usage = account.get("/v1/usage").ok();
    (usage["plan"], usage["scans_quota"]) = (json!("pro"), json!(10_000));
    for (plan, pending) in [
        ("pro", Value::Null),
        ("free", json!("free")),
        ("growth", json!("growth")),
        ("pro", Value::Null),
    ] {
        let changed = change(server, &account, json!({"plan": plan}));
        assert_eq!((&changed["plan"], &changed["pending_plan"]), (&json!("pro"), &pending));
        assert_eq!(account.get("/v1/usage").ok(), usage);
    }
}
