use super::*;
use crate::dashboard::visitor::{Visitor, email};
use crate::policies::set_policy;

#[test]
fn every_change_but_a_submission_names_its_author_and_outlasts_a_kill_and_a_backup() {
    let (mut server, receiver) = (Server::start(), Receiver::start());
    let (account, admin) = (server.account("pro"), server.admin());
    let path = format!("/admin/accounts/{}", account.id);
    let (key, client) = new_key(&server, &account, &["manage"]);
    let scan = text(
        &account.submit("?wait=60", b"a note", &[("webhook_url", &receiver.url())]).ok()["scan_id"],
    );
    set_policy(&client, "avatars", json!({}));
    client.send("DELETE", "/v1/policies/avatars", b"").ok();
    assert_eq!(client.send("DELETE", "/v1/policies/avatars", b"").status, 404);
    let decision = client
        .send_json("POST", "/v1/decisions", &json!({"decision": "block", "sha256": sha256(b"")}))
        .expect(201);
    client.send("DELETE", &format!("/v1/decisions/{}", text(&decision["decision_id"])), b"").ok();
    client.post(&format!("/v1/scan/{scan}/redeliver")).ok();
    let mut owner = Visitor::signed_in(&server, &account);
    owner.submit(&format!("/dashboard/scans/{scan}/review"), &[("decision", "allow")]);
    owner.submit("/dashboard/settings/webhook-secret/rotate", &[]);
    client.send("DELETE", &format!("/v1/scan/{scan}"), b"").ok();
    admin.send("DELETE", &format!("{path}/keys/{key}"), b"").ok();
    admin.post(&format!("{path}/regenerate-key")).ok();
    admin.send_json("PATCH", &path, &json!({"quota": 5})).ok();
    admin.post("/admin/actors/writer/restart").ok();

    wait_until("the restart's event", || events(&server, "target=writer").len() == 1);
    command(&server, &["backup", "copy"]);
    let all = events(&server, "");
    server.crash_and_restart();
    let told = events(&server, &format!("account_id={}", account.id));
    let lines =
        told.iter().rev().map(|it| format!("{} {}", text(&it["actor"]), text(&it["action"])));
    assert_eq!(
        Vec::from_iter(lines).join(", ").replace(&key, "KEY").replace(&email(&account), "OWNER"),
        "admin account.create, admin key.create, KEY policy.set, KEY policy.delete, KEY decision.create, \
         KEY decision.delete, KEY webhook.redeliver, admin login.invite, OWNER login.set, OWNER scan.review, \
         OWNER webhook_secret.rotate, KEY scan.delete, admin key.revoke, admin key.regenerate, admin account.update"
    );
    assert_eq!([&told[0]["detail"], &told[12]["target"]], ["quota=5", "avatars"]);
    assert!(
        command(&server, &["audit", "--target", &scan, "--limit", "1"])
            .contains(&format!("{key}  scan.delete"))
    );
    let first = admin.get("/admin/audit?limit=3").ok();
    assert_eq!(events(&server, &format!("cursor={}", text(&first["next_cursor"]))), all[3..]);

    server.kill();
    server.set("data_dir", "restored");
    command(&server, &["restore", "copy"]);
    command(&server, &["repair", "--accept-loss"]);
    server.launch();
    assert_eq!(events(&server, ""), all);
}
