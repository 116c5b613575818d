//! What depends on the date. The server is stopped, and started again with libfaketime's clock.

use super::*;

fn server_at(utc: &str) -> Server {
    let mut server = Server::prepare(&[]);
    server.use_lasting_certificate();
    server.launch_at(utc);
    server
}

fn restart_at(server: &mut Server, utc: &str) {
    assert!(server.terminate().success());
    server.launch_at(utc);
}

#[track_caller]
fn check_usage(server: &Server, account: &TestAccount, expected: (&str, u64, &str)) {
    let usage = server.anonymous().with_key(&account.key).get("/v1/usage").ok();
    let (plan, ends) = (text(&usage["plan"]), text(&usage["period_ends"]));
    assert_eq!((&*plan, usage["scans_used"].as_u64().unwrap(), &*ends), expected);
}

#[test]
fn periods_turn_while_the_server_is_off() {
    let (mut server, receiver) = (server_at("2028-01-31T20:00:00"), Receiver::start());
    let [free, paid, leaving, joining] =
        ["free", "starter", "pro", "free"].map(|plan| server.account(plan));
    change(&server, &free, json!({"quota": 3}));
    change(&server, &paid, json!({"quota": 1}));
    change(&server, &leaving, json!({"plan": "free"}));
    for account in [&free, &free, &free, &paid, &paid, &paid, &leaving] {
        presign(account, &receiver);
    }
    free.submit("?wait=0", b"file", &[]).error(429);
    check_usage(&server, &free, ("free", 3, "2028-02-01"));
    check_usage(&server, &paid, ("starter", 3, "2028-02-29"));

    restart_at(&mut server, "2028-02-28T20:00:00");
    check_usage(&server, &free, ("free", 0, "2028-03-01"));
    check_usage(&server, &paid, ("starter", 3, "2028-02-29"));
    check_usage(&server, &leaving, ("pro", 1, "2028-02-29"));
    for account in [&free, &joining] {
        presign(&server.anonymous().with_key(&account.key), &receiver);
    }
    change(&server, &joining, json!({"plan": "growth"}));
    check_usage(&server, &joining, ("growth", 1, "2028-03-28"));

    restart_at(&mut server, "2028-02-29T00:00:01");
    check_usage(&server, &paid, ("starter", 0, "2028-03-31"));
    check_usage(&server, &leaving, ("free", 0, "2028-03-01"));
    change(&server, &paid, json!({"plan": "pro", "quota": null}));
    check_usage(&server, &paid, ("pro", 0, "2028-03-31"));

    restart_at(&mut server, "2028-05-15T12:00:00");
    let read = server.admin().get(&format!("/admin/accounts/{}", paid.id)).ok();
    let row = |period: &Value| {
        Value::from_iter(
            ["period_starts", "period_ends", "plan", "scans_used", "overage_cents"]
                .map(|name| period[name].clone()),
        )
    };
    let expected = json!([
        ["2028-04-30", "2028-05-31", "pro", 0, 0],
        ["2028-03-31", "2028-04-30", "pro", 0, 0],
        ["2028-02-29", "2028-03-31", "pro", 0, 0],
        ["2028-01-31", "2028-02-29", "starter", 3, 2],
    ]);
    assert_eq!(Value::from_iter(read["periods"].as_array().unwrap().iter().map(row)), expected);
}

#[test]
fn urls_last_15_minutes_and_idempotency_keys_and_old_secrets_a_day() {
    let (mut server, receiver) = (server_at("2028-06-10T12:00:00"), Receiver::start());
    let account = server.account("pro");
    let [(early_id, early), (late_id, late)] = [(); 2].map(|()| presign(&account, &receiver));
    let client = |server: &Server| server.anonymous().with_key(&account.key);
    let keyed_scan =
        |server: &Server| presign(&client(server).with_header("idempotency-key", "k"), &receiver).0;
    let first = keyed_scan(&server);
    server.admin().post(&format!("/admin/accounts/{}/rotate-webhook-secret", account.id)).ok();
    let signatures = |nth: usize| {
        receiver.wait_for(nth)[nth - 1].headers["webhook-signature"].split(' ').count()
    };

    restart_at(&mut server, "2028-06-10T12:13:30");
    put(&server, &early, b"in time").ok();
    assert_eq!(signatures(1), 2);
    webhook_in_state(&client(&server), &early_id, "delivered");

    restart_at(&mut server, "2028-06-10T12:16:30");
    assert_eq!(put(&server, &late, b"too late").error(403), "The upload URL has expired");
    assert_eq!(client(&server).finished(&late_id)["status"], "failed");

    restart_at(&mut server, "2028-06-11T11:55:00");
    assert_eq!(keyed_scan(&server), first);

    restart_at(&mut server, "2028-06-11T12:05:00");
    assert_ne!(keyed_scan(&server), first);
    client(&server).post(&format!("/v1/scan/{early_id}/redeliver")).ok();
    assert_eq!(signatures(2), 1);
}
