//! The files in `fixtures/golden` are what a release gave. Add to them, but never change a line.

use super::*;

/// A missing file is written, and fails the test so that someone reads it.
fn golden(name: &str, actual: &str) -> String {
    let path = fixture_path("golden").join(name);
    fs::read_to_string(&path).unwrap_or_else(|_| {
        fs::write(&path, actual).unwrap();
        panic!("{name} is new; read it and commit it")
    })
}

#[track_caller]
fn assert_keeps_every_line(name: &str, actual: &str) {
    let expected = golden(name, actual);
    let lost: Vec<&str> =
        expected.lines().filter(|line| !actual.lines().any(|kept| kept == *line)).collect();
    assert_eq!(lost, [""; 0], "{name}");
}

/// Hides what differs from run to run, and keeps the order of the fields.
fn masked(json: &str, receiver: &Receiver) -> String {
    let mask = |piece: &str| match piece {
        _ if piece.starts_with("scn_") => "SCAN".to_owned(),
        _ if piece.parse::<jiff::Timestamp>().is_ok() => "TIME".to_owned(),
        _ if piece.starts_with("ClamAV ") => "CLAMAV".to_owned(),
        _ => piece.replace(&receiver.url(), "RECEIVER"),
    };
    json.split('"').map(mask).collect::<Vec<_>>().join("\"")
}

#[test]
fn bodies_and_webhook_ids_are_unchanged() {
    let (server, receiver) = (Server::start(), Receiver::start());
    let account = server.account("pro");
    let mixed = [sample("violence.png"), eicar()].concat();
    let cut_short = sample("explicit.png")[..40].to_vec();
    let both = r#"["virus","nsfw"]"#;
    let files = [
        (b"a note".to_vec(), both),
        (b"a note".to_vec(), both),
        (b"another note".to_vec(), r#"["nsfw"]"#),
        (eicar(), r#"["virus"]"#),
        (sample("album.zip"), both),
        (sample("suggestive.png"), both),
        (mixed, both),
        (cut_short, both),
    ];
    let mut bodies = String::new();
    for (number, (file, types)) in files.iter().enumerate() {
        let url = receiver.url();
        let fields = [("webhook_url", &*url), ("scan_types", types), ("metadata", r#"{"n":1e3}"#)];
        let reply = account.submit("?wait=60", file, &fields);
        let id = text(&reply.ok()["scan_id"]);
        let webhook = receiver.wait_for(number + 1).remove(number);
        assert_eq!(webhook.headers["webhook-id"], id.replace("scn_", "msg_"));
        let mut report = eventually("the attempt's record", || {
            Some(account.report(&id)).filter(|report| report["webhook"]["state"] == "delivered")
        });
        report["webhook"]["attempts"][0]["duration_ms"] = json!(0);
        // These were added after the record was made.
        assert!(report.as_object_mut().unwrap().remove("contents").unwrap().is_object());
        let answer = format!(
            "\"publishable\":{},",
            report.as_object_mut().unwrap().remove("publishable").unwrap()
        );
        assert!(report.as_object_mut().unwrap().remove("parts").unwrap().is_array());
        for (object, field) in [
            ("", "gaps_total"),
            ("", "parts_total"),
            ("/nsfw", "findings_total"),
            ("/webhook", "attempts_total"),
        ] {
            if let Some(object) = report.pointer_mut(object).unwrap().as_object_mut() {
                assert!(object.remove(field).unwrap().is_u64());
            }
        }
        report["timeline"].as_array_mut().unwrap().sort_by_key(|entry| text(&entry["event"]));
        let polled = account.get(&format!("/v1/scan/{id}")).body;
        let listed = account.get("/v1/scans?limit=1").body.replacen(&answer, "", 1);
        for body in [reply.body, polled, listed, webhook.body, report.to_string()] {
            bodies += &(masked(&body, &receiver) + "\n");
        }
    }
    let expected = golden("bodies.jsonl", &bodies);
    assert_eq!(bodies.lines().count(), expected.lines().count());
    bodies.lines().zip(expected.lines()).for_each(|(body, expected)| assert_eq!(body, expected));
}

#[test]
fn actors_keep_their_ids_kinds_and_parents() {
    let server = Server::with(&[("scan.virus_workers", "2"), ("scan.nsfw_workers", "2")]);
    let list = server.admin().get("/admin/actors").ok();
    let line = |actor: &Value| format!("{} {} {}\n", actor["id"], actor["kind"], actor["parent"]);
    let lines: String = list["actors"].as_array().unwrap().iter().map(line).collect();
    let mut totals = list["totals"].clone();
    // These were added after the record was made.
    totals
        .as_object_mut()
        .unwrap()
        .retain(|kind, _| !["janitor", "bucket", "lookout", "feed"].contains(&kind.as_str()));
    assert_keeps_every_line("actors.txt", &format!("{lines}{totals}\n"));
}

#[test]
fn every_metric_keeps_its_name_type_and_labels() {
    let server = Server::start();
    server.account("pro").scan(&sample("benign.jpg"));
    let metrics = server.admin().get("/metrics").body;
    let varies = ["# HELP", "_bucket", "/readyz", "build_info{"];
    let mut series: Vec<&str> = (metrics.lines())
        .filter(|line| !varies.iter().any(|mark| line.contains(mark)))
        .map(|line| if line.starts_with('#') { line } else { line.rsplit_once(' ').unwrap().0 })
        .collect();
    series.sort_unstable();
    assert_keeps_every_line("metrics.txt", &(series.join("\n") + "\n"));
}

#[test]
fn every_setting_keeps_its_name_and_default() {
    let folder = tempfile::tempdir().unwrap();
    let output = cordon().args(["config", "--json"]).current_dir(&folder).output().unwrap();
    let settings: Value = serde_json::from_slice(&output.stdout).unwrap();
    let lines = |(name, value): (&String, &Value)| match value.as_object() {
        Some(keys) => keys.iter().map(|(key, value)| format!("{name}.{key} {value}\n")).collect(),
        None => format!("{name} {value}\n"),
    };
    let actual: String = settings.as_object().unwrap().iter().map(lines).collect();
    assert_keeps_every_line("settings.txt", &actual);
}

#[test]
fn every_command_keeps_its_flags_and_choices() {
    let script = cordon().args(["completions", "bash"]).output().unwrap().stdout;
    let (mut command, mut words) = ("", std::collections::BTreeSet::new());
    for line in str::from_utf8(&script).unwrap().lines().map(str::trim) {
        if let Some(name) = line.strip_suffix(')').filter(|name| name.starts_with("cordon")) {
            command = name;
        }
        let offered = line.strip_prefix("opts=\"").or(line.split("compgen -W \"").nth(1));
        let offered = offered.and_then(|rest| rest.split('"').next()).unwrap_or_default();
        let is_word = |word: &&str| !word.starts_with('$') && !command.contains("help");
        words.extend(
            offered.split_whitespace().filter(is_word).map(|it| format!("{command} {it}\n")),
        );
    }
    assert_keeps_every_line("commands.txt", &words.into_iter().collect::<String>());
}
