//! Following one scan through the log.

use super::tools::*;
use crate::support::*;

/// Returns the lines that name the scan, and the id of the request that made it.
fn lines_of_one_scan(format: &str) -> (Vec<String>, String) {
    let (server, receiver) =
        (Server::with(&[("log.format", format), ("log.level", "debug")]), Receiver::start());
    let account = server.account("pro");
    let request = json!({"webhook_url": format!("{}?token=hook-secret", receiver.url())});
    let reply = account.send_json("POST", "/v1/scan", &request);
    let (scan_id, upload_url) = (text(&reply.ok()["scan_id"]), text(&reply.ok()["upload_url"]));
    account.scan(&unique_file());
    server.anonymous().send("PUT", &upload_url, &eicar()).ok();
    wait_until("the webhook's line", || server.log().contains("webhook attempted"));
    server.admin().get("/metrics");

    let log = server.log();
    let signature = upload_url.rsplit('=').next().unwrap();
    for secret in
        [&*account.key, &account.webhook_secret, &server.admin_token(), signature, "hook-secret"]
    {
        assert!(!log.contains(secret), "{secret} is in:\n{log}");
    }
    let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    if format == "json" {
        assert!(
            whole_lines.clone().all(|line| serde_json::from_str::<Value>(line).is_ok()),
            "{log}"
        );
    }
    let field = match format {
        "json" => format!(r#""scan_id":"{scan_id}""#),
        _ => format!("scan_id={scan_id}"),
    };
    let lines = whole_lines.filter(|line| line.contains(&field)).map(String::from);
    (lines.collect(), reply.header("x-request-id").to_owned())
}

#[test]
fn a_scan_is_followed_by_its_id_in_the_text_log() {
    let (lines, request_id) = lines_of_one_scan("text");
    assert_has(&lines[0], &format!("request_id={request_id}"));
    assert_has(&lines[0], r#"method="POST" route="/v1/scan" status=200"#);
    for words in [
        r#"method="PUT" route="/v1/upload/{id}" status=200"#,
        "engine=virus",
        r#"status=complete verdict="infected""#,
        r#"outcome="delivered" status=200"#,
    ] {
        assert_has(&lines.concat(), words);
    }
    assert!(!lines.concat().contains('\u{1b}'));
}

#[test]
fn a_scan_is_followed_by_its_id_in_the_json_log() {
    let (lines, request_id) = lines_of_one_scan("json");
    let events: Vec<Value> = lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(events[0]["span"]["request_id"], request_id);
    for (message, field, value) in [
        ("request", "method", json!("POST")),
        ("request", "method", json!("PUT")),
        ("engine started", "engine", json!("virus")),
        ("scan finished", "verdict", json!("infected")),
        ("webhook attempted", "status", json!(200)),
    ] {
        let is_it = |event: &&Value| event["message"] == message && event[field] == value;
        assert_eq!(events.iter().filter(is_it).count(), 1, "{message} {value}: {lines:#?}");
    }
    for event in &events {
        text(&event["timestamp"]).parse::<jiff::Timestamp>().unwrap();
    }
}
