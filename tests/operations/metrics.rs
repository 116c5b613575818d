//! `/metrics` and the example alerts, as Prometheus's own tool reads them.

use std::fs::{self, File};
use std::process::Command;

use super::tools::*;
use crate::support::*;

fn promtool(args: &[&str]) -> Command {
    let mut command = Command::new("promtool");
    command.args(args).current_dir(project_file(""));
    command
}

/// A server with a daily database, the only kind that has an age.
fn server_with_dated_signatures() -> Server {
    let mut server =
        Server::prepare(&[("webhook.retry_delays_secs", "0"), ("virus.test_signatures", "never")]);
    let hash = sha256(&eicar()).replace("sha256:", "");
    put(&server, "source/daily.hsb", format!("{hash}:68:Eicar-Test-Signature\n"));
    put(&server, "source/COPYING", "");
    let mut sigtool = Command::new("sigtool");
    sigtool.args(["--build=daily.cud", "--unsigned", "--cvd-version=7", "--datadir=."]);
    run(sigtool.env("SIGNDUSER", "tests").current_dir(server.dir.path().join("source"))).exits(0);
    put(
        &server,
        "signatures/daily.cud",
        fs::read(server.dir.path().join("source/daily.cud")).unwrap(),
    );
    server.set("virus.database_dir", server.dir.path().join("signatures").display());
    server.launch();
    server.wait_until_ready();
    server
}

#[test]
fn metrics_count_what_happened_and_pass_promtool() {
    let server = server_with_dated_signatures();
    let (account, admin) = (server.account("pro"), server.admin());
    let (taking, refusing) = (Receiver::start(), Receiver::answering(|_| 500));
    server.anonymous().get("/metrics").error(401);
    account.get("/metrics").error(401);

    let note = unique_file();
    account.submit("?wait=60", &note, &[("webhook_url", &taking.url())]).ok();
    account.submit("?wait=60", &note, &[("webhook_url", &refusing.url())]).ok();
    account.scan(&eicar());
    account.scan(&sample("explicit.png"));
    account.scan(&sample("explicit.png")[..60]);
    account.get("/v1/scan/not-a-label").error(404);
    admin.post("/admin/actors/writer/restart").ok();
    let paused = server.pause_clamd();
    account.start_scan(&unique_file(), &[]);

    let expected = [
        (r#"http_requests_total{method="POST",route="/v1/scan",status="200"}"#, 6),
        (r#"http_requests_total{method="GET",route="/v1/scan/{id}",status="404"}"#, 1),
        (r#"http_request_seconds_count{route="/v1/scan"}"#, 6),
        (r#"verdicts_total{verdict="clean"}"#, 2),
        (r#"verdicts_total{verdict="infected"}"#, 1),
        (r#"verdicts_total{verdict="nsfw"}"#, 1),
        (r#"verdicts_total{verdict="failed"}"#, 1),
        (r#"verdicts_total{verdict="mixed"}"#, 0),
        (r#"gaps_total{engine="nsfw",reason="undecodable"}"#, 1),
        (r#"cache_lookups_total{engine="virus",outcome="hit"}"#, 1),
        (r#"cache_lookups_total{engine="virus",outcome="miss"}"#, 4),
        (r#"actor_restarts_total{kind="writer",cause="operator"}"#, 1),
        (r#"webhook_attempts_total{outcome="delivered"}"#, 1),
        (r#"webhook_attempts_total{outcome="retrying"}"#, 1),
        (r#"webhook_attempts_total{outcome="failed"}"#, 1),
        (r#"stage_seconds_count{stage="total"}"#, 5),
        (r#"queue_depth{queue="scans"}"#, 1),
        (r#"engine_ready{engine="nsfw"}"#, 1),
        ("test_signatures", 1),
    ];
    // A scan is counted just after it is reported.
    let metrics = eventually("the counts to settle", || {
        let metrics = admin.get("/metrics").body;
        let has = |line: &str| metrics.contains(&format!("\ncordon_{line}\n"));
        let last = [
            r#"stage_seconds_count{stage="total"} 5"#,
            r#"webhook_attempts_total{outcome="failed"} 1"#,
            r#"webhook_attempts_total{outcome="delivered"} 1"#,
        ];
        last.into_iter().all(has).then_some(metrics)
    });
    drop(paused);
    let value = |name: &str| series(&metrics, &format!("cordon_{name}"));
    for (name, count) in expected {
        assert_eq!(value(name), f64::from(count), "{name}");
    }
    for stage in ["upload", "queue", "virus", "nsfw", "commit", "webhook"] {
        assert!(value(&format!(r#"stage_seconds_count{{stage="{stage}"}}"#)) >= 3.0, "{stage}");
    }
    // sigtool writes the time to the minute, and clamd reports it in the host's zone.
    assert!(value(r#"signature_age_seconds{engine="virus"}"#) < 86_400.0);
    assert!(value("resident_bytes") > 1e6 && value("open_files") > 3.0);
    assert!(!metrics.contains("not-a-label") && !metrics.contains(&account.id));

    let saved = File::open(put(&server, "metrics.txt", &metrics)).unwrap();
    run(promtool(&["check", "metrics"]).stdin(saved)).exits(0);

    let manual = read_project_file("docs/operations.md");
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert_has(&manual, &format!("`{name}`"));
    }
    let rules = read_project_file("deploy/alerts.yml");
    let words = rules.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let needs_setup =
        |name: &str| name.starts_with("cordon_bucket_") || name.starts_with("cordon_feed_");
    for name in words.filter(|word| word.starts_with("cordon_") && !needs_setup(word)) {
        assert!(
            [' ', '{'].iter().any(|next| metrics.contains(&format!("\n{name}{next}"))),
            "{name}"
        );
    }
}

#[test]
fn the_example_alerts_are_valid_and_fire_when_they_should() {
    run(&mut promtool(&["check", "rules", "deploy/alerts.yml"])).exits(0);
    run(&mut promtool(&["check", "config", "--syntax-only", "deploy/prometheus.yml"])).exits(0);
    run(&mut promtool(&["test", "rules", "tests/operations/alert-cases.yml"])).exits(0);
}
