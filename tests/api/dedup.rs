//! The cache, and identical files in flight.

use std::collections::HashSet;

use super::*;

#[test]
fn deduplication() {
    let server = Server::start();
    a_known_file_is_answered_at_once_on_both_paths(&server);
    the_cache_is_per_account(&server);
    only_the_missing_engine_runs(&server);
    a_failure_is_not_cached(&server);
    twins_in_flight_are_scanned_once(&server);
    wait_until("an empty spool", || server.spooled_files().is_empty());
}

/// How often the virus engine and the NSFW engine ran during `work`.
fn runs_during(server: &Server, work: impl FnOnce()) -> [u64; 2] {
    let runs = || {
        let metrics = server.admin().get("/metrics").body;
        ["virus", "nsfw"].map(|stage| {
            let name = format!("cordon_stage_seconds_count{{stage=\"{stage}\"}} ");
            metrics.lines().find_map(|line| line.strip_prefix(&name)?.parse().ok()).unwrap_or(0_u64)
        })
    };
    let before = runs();
    work();
    let after = runs();
    [after[0] - before[0], after[1] - before[1]]
}

fn a_known_file_is_answered_at_once_on_both_paths(server: &Server) {
    let (account, receiver) = (server.account("pro"), Receiver::start());
    let first = account.scan(&eicar());
    assert!(first.get("deduplicated").is_none());
    let runs = runs_during(server, || {
        let fields = [("webhook_url", &*receiver.url()), ("metadata", r#"{"copy":2}"#)];
        let direct = account.submit("", &eicar(), &fields).ok();
        assert_eq!(receiver.wait_for(1)[0].json()["metadata"], json!({"copy": 2}));
        let presigned = put(server, &presign(&account, &receiver).1, &eicar()).ok();
        let expected = json!({"scan_id": direct["scan_id"], "status": "complete", "verdict": "infected", "deduplicated": true});
        assert_eq!(direct, expected);
        // Whoever has only an upload URL must not learn that the file was known.
        assert_eq!(presigned, json!({"scan_id": presigned["scan_id"], "status": "pending"}));
        for (reply, delivery) in [direct, presigned].iter().zip(receiver.wait_for(2)) {
            let id = text(&reply["scan_id"]);
            assert_ne!(first["scan_id"], id);
            assert_eq!(delivery.json()["scan_id"], id);
            let polled = account.finished(&id);
            assert_eq!((keys(&polled), &polled["virus"]), (keys(&first), &first["virus"]));
        }
        let waited = account.scan(&eicar());
        assert_eq!((&waited["deduplicated"], &waited["virus"]), (&json!(true), &first["virus"]));
    });
    assert_eq!((runs, account.scans_used()), ([0, 0], 4));
}

fn the_cache_is_per_account(server: &Server) {
    let file = sample("benign.jpg");
    server.account("pro").scan(&file);
    let second = || assert!(server.account("pro").scan(&file).get("deduplicated").is_none());
    assert_eq!(runs_during(server, second), [1, 1]);
}

fn only_the_missing_engine_runs(server: &Server) {
    let file = sample("explicit.png");
    for (first, verdict, runs) in [(VIRUS_ONLY, "clean", [0, 1]), (NSFW_ONLY, "nsfw", [1, 0])] {
        let account = server.account("pro");
        let scan_one_type = || account.submit("?wait=60", &file, &[first]).ok();
        assert_eq!(scan_one_type()["verdict"], verdict);
        let scan_both = || {
            let scan = account.scan(&file);
            assert_eq!((&scan["verdict"], scan.get("deduplicated")), (&json!("nsfw"), None));
            let report = account.report(&text(&scan["scan_id"]));
            assert_eq!(
                ["virus", "nsfw"].map(|engine| report[engine]["cached"] == false),
                runs.map(|count| count == 1)
            );
        };
        assert_eq!(runs_during(server, scan_both), runs);
        // What the cache knows of a type that was not requested stays out of the verdict.
        let again = scan_one_type();
        assert_eq!((&again["verdict"], &again["deduplicated"]), (&json!(verdict), &json!(true)));
    }
}

fn a_failure_is_not_cached(server: &Server) {
    let (account, file) = (server.account("pro"), encrypted_zip());
    let twice = || {
        for scan in [account.scan(&file), account.scan(&file)] {
            assert_eq!(
                scan,
                json!({"scan_id": scan["scan_id"], "status": "complete", "verdict": "failed"})
            );
        }
    };
    assert_eq!((runs_during(server, twice)[0], account.scans_used()), (2, 2));
}

fn twins_in_flight_are_scanned_once(server: &Server) {
    let (account, receiver, file) =
        (server.account("pro"), Receiver::start(), sample("violence.png"));
    let runs = runs_during(server, || {
        let paused = server.pause_clamd();
        let ids = race(6, |copy| {
            let metadata = json!({"copy": copy}).to_string();
            account.start_scan(&file, &[("webhook_url", &receiver.url()), ("metadata", &metadata)])
        });
        assert_eq!(ids.iter().collect::<HashSet<_>>().len(), 6);
        drop(paused);
        for body in receiver.wait_for(6).iter().map(Delivery::json) {
            assert_eq!(body["scan_id"], ids[body["metadata"]["copy"].as_u64().unwrap() as usize]);
            assert_eq!(body["verdict"], "nsfw");
        }
    });
    assert_eq!((runs, account.scans_used()), ([1, 1], 6));
}

#[test]
fn a_new_signature_catches_a_file_that_was_clean() {
    let signatures = tempfile::TempDir::new().unwrap();
    let add = |name: &str, file: &[u8]| {
        let line = format!("{}:{}:{name}\n", sha256(file).replace("sha256:", ""), file.len());
        std::fs::write(signatures.path().join(format!("{name}.hsb")), line).unwrap();
    };
    add("Old", &unique_file());
    let directory = signatures.path().to_str().unwrap();
    let mut server =
        Server::with(&[("virus.database_dir", directory), ("virus.test_signatures", "never")]);
    let (key, file) = (server.account("pro").key, unique_file());
    let scan = |server: &Server| server.anonymous().with_key(&key).scan(&file);
    assert_eq!(scan(&server)["verdict"], "clean");
    server.crash_and_restart();
    assert_eq!(scan(&server)["deduplicated"], true);
    add("New", &file);
    server.crash_and_restart();
    assert_eq!(scan(&server)["virus"]["signature"], "New.UNOFFICIAL");
}
