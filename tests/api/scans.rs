//! Polling, the report, the list and deletion.

use super::*;

#[test]
fn reading_and_deleting_scans() {
    let server = Server::start();
    a_poll_shows_only_the_status_until_the_end(&server);
    a_type_not_requested_is_marked_skipped(&server);
    categories_follow_each_labels_highest_score(&server);
    the_report_says_what_was_found_and_where(&server);
    the_report_names_what_was_not_read(&server);
    the_list_pages_and_filters(&server);
    deletion_takes_the_cache_entry_and_the_webhook(&server);
    deletion_cancels_a_scan_but_not_its_twin(&server);
}

fn a_poll_shows_only_the_status_until_the_end(server: &Server) {
    let (account, paused) = (server.account("pro"), server.pause_clamd());
    let accepted = account.submit("?wait=1", &eicar(), &[]).ok();
    assert_eq!(keys(&accepted), ["eta_seconds", "scan_id", "status"]);
    assert_eq!(accepted["status"], "pending");
    let id = text(&accepted["scan_id"]);
    ulid::Ulid::from_string(id.strip_prefix("scn_").unwrap()).unwrap();
    wait_until("an engine to take the file", || account.status(&id) == "scanning");
    let poll = |secs: u32| account.get(&format!("/v1/scan/{id}?wait={secs}")).ok();
    std::thread::scope(|scope| {
        let long_poll = scope.spawn(|| poll(60));
        assert_eq!(poll(1), json!({"scan_id": id, "status": "scanning"}));
        drop(paused);
        assert_eq!(long_poll.join().unwrap()["verdict"], "infected");
    });
}

fn a_type_not_requested_is_marked_skipped(server: &Server) {
    let (account, file) = (server.account("pro"), [sample("explicit.png"), eicar()].concat());
    let scan = account.submit("?wait=60", &file, &[VIRUS_ONLY]).ok();
    assert_eq!(scan["verdict"], "infected");
    assert_eq!(keys(&scan["virus"]), ["clean", "engine", "signature"]);
    assert_eq!(
        scan["nsfw"],
        json!({"clean": true, "categories": [], "confidence": 0.0, "skipped": true})
    );
    let scan = account.submit("?wait=60", &file, &[NSFW_ONLY]).ok();
    assert_eq!(scan["verdict"], "nsfw");
    assert_eq!(keys(&scan["nsfw"]), ["categories", "clean", "confidence"]);
    assert_eq!(
        scan["virus"],
        json!({"engine": "clamav", "clean": true, "signature": null, "skipped": true})
    );
}

fn categories_follow_each_labels_highest_score(server: &Server) {
    let mut album = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for name in ["violence.png", "suggestive.png", "explicit.png", "benign.jpg"] {
        album.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        album.write_all(&sample(name)).unwrap();
    }
    let scan = server.account("pro").scan(&album.finish().unwrap().into_inner());
    assert_eq!(scan["nsfw"]["categories"], json!(["explicit_nudity", "graphic_violence"]));
    assert!((scan["nsfw"]["confidence"].as_f64().unwrap() - 0.9383).abs() < 0.005, "{scan}");
}

fn the_report_says_what_was_found_and_where(server: &Server) {
    let account = server.account("pro");
    let report_on = |name: &str| account.report(&text(&account.scan(&sample(name))["scan_id"]));
    let (report, file) = (report_on("third-page.pdf"), sample("third-page.pdf"));
    let expected = json!({
        "name": "upload.bin", "size_bytes": file.len(), "hash": sha256(&file),
        "detected_type": "application/pdf",
    });
    assert_eq!(report["file"], expected);
    assert_eq!(report["nsfw"]["findings"][0]["location"]["page"], 3);
    assert_eq!(report["nsfw"]["scores"].as_object().unwrap().len(), 2);
    assert!(!text(&report["virus"]["signature_version"]).is_empty());
    assert!(text(&report["nsfw"]["model_version"]).contains("image-safety-classifier-s"));
    assert_eq!((&report["gaps"], &report["webhook"]), (&json!([]), &Value::Null));
    let timeline = report["timeline"].as_array().unwrap();
    assert_eq!(timeline.len(), 6);
    assert_eq!(
        [&timeline[0]["event"], &timeline[1]["event"], &timeline[5]["event"]],
        ["created", "uploaded", "complete"]
    );
    assert!(timeline.is_sorted_by_key(|entry| millis(&entry["at"])));

    for (name, place) in
        [("album.zip", "member"), ("last-frame.gif", "frame"), ("fifth-second.mp4", "second")]
    {
        let report = report_on(name);
        assert!(keys(&report["nsfw"]["findings"][0]["location"]).contains(&place), "{report}");
        assert_eq!(report["notes"].to_string().contains("sampled"), place == "second");
    }
}

fn the_report_names_what_was_not_read(server: &Server) {
    let account = server.account("pro");
    let report = account.report(&text(&account.scan(&encrypted_zip())["scan_id"]));
    let gap = &report["gaps"][0];
    assert_eq!(
        *gap,
        json!({"engine": "virus", "reason": "encrypted", "message": text(&gap["message"]), "retryable": false})
    );
}

fn the_list_pages_and_filters(server: &Server) {
    let (account, receiver) = (server.account("pro"), Receiver::start());
    let mut ids: Vec<String> =
        (0..4).map(|_| text(&account.scan(&unique_file())["scan_id"])).collect();
    ids.push(account.start_scan(&eicar(), &[("webhook_url", &receiver.url())]));
    webhook_in_state(&account, &ids[4], "delivered");
    ids.push(presign(&account, &receiver).0);
    let listed = |filter: &str| {
        let (mut found, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = account.get(&format!("/v1/scans?limit=2{filter}{cursor}")).ok();
            let scans = page["scans"].as_array().unwrap();
            assert!(scans.len() <= 2);
            found.extend(
                scans.iter().map(|scan| ids.iter().position(|id| scan["scan_id"] == *id).unwrap()),
            );
            let Some(next) = page["next_cursor"].as_str() else { return found };
            cursor = format!("&cursor={next}");
        }
    };
    assert_eq!(listed(""), [5, 4, 3, 2, 1, 0]);
    assert_eq!(listed("&verdict=clean"), [3, 2, 1, 0]);
    assert_eq!(listed("&status=awaiting_upload"), [5]);
    assert_eq!(listed("&status=complete&verdict=infected"), [4]);
    assert_eq!(listed("&webhook_state=delivered"), [4]);
    assert_eq!(listed(&format!("&file_hash={}", sha256(&eicar()))), [4]);
    assert!(listed("&verdict=clean&webhook_state=delivered").is_empty());
    for bad in
        ["limit=0", "limit=1001", "verdict=fine", "cursor=1", "file_hash=abc", "verdit=clean"]
    {
        let refusal = account.get(&format!("/v1/scans?{bad}")).error(400);
        assert!(refusal.contains(bad.split('=').next().unwrap()), "{refusal}");
    }
}

fn deletion_takes_the_cache_entry_and_the_webhook(server: &Server) {
    let (account, receiver, file) =
        (server.account("pro"), Receiver::answering(|_| 500), unique_file());
    let id = account.start_scan(&file, &[("webhook_url", &receiver.url())]);
    receiver.wait_for(1);
    let path = format!("/v1/scan/{id}");
    assert_eq!(account.send("DELETE", &path, b"").ok(), json!({"scan_id": id, "deleted": true}));
    for (method, suffix) in
        [("GET", ""), ("GET", "/report"), ("POST", "/redeliver"), ("DELETE", "")]
    {
        account.send(method, &format!("{path}{suffix}"), b"").error(404);
    }
    assert_eq!(server.admin().get("/admin/check").ok()["problems"], json!([]));
    for query in ["", "?webhook_state=pending"] {
        assert_eq!(account.get(&format!("/v1/scans{query}")).ok()["scans"], json!([]));
    }
    assert_eq!(account.scans_used(), 1);
    assert!(account.scan(&file).get("deduplicated").is_none());
}

fn deletion_cancels_a_scan_but_not_its_twin(server: &Server) {
    let (account, receiver, paused) =
        (server.account("pro"), Receiver::start(), server.pause_clamd());
    let [deleted, twin] = [(); 2].map(|()| {
        let id = account.start_scan(&eicar(), &[("webhook_url", &receiver.url())]);
        wait_until("an engine to take the file", || account.status(&id) == "scanning");
        id
    });
    account.send("DELETE", &format!("/v1/scan/{deleted}"), b"").ok();
    drop(paused);
    assert_eq!(account.finished(&twin)["verdict"], "infected");
    webhook_in_state(&account, &twin, "delivered");
    wait_until("an empty spool", || server.spooled_files().is_empty());
    account.get(&format!("/v1/scan/{deleted}")).error(404);
    assert_eq!((receiver.deliveries().len(), account.scans_used()), (1, 2));
}

#[test]
fn a_waived_gap_is_still_reported_and_never_cached() {
    let server = Server::with(&[("scan.unreadable", "allow")]);
    let (account, file) = (server.account("pro"), encrypted_zip());
    for scan in [account.scan(&file), account.scan(&file)] {
        assert_eq!((&scan["verdict"], scan.get("deduplicated")), (&json!("clean"), None));
        let report = account.report(&text(&scan["scan_id"]));
        assert_eq!(report["gaps"][0]["reason"], "encrypted");
        assert!(report["notes"].to_string().contains("was not read"), "{report}");
    }
}

#[test]
fn a_finished_scan_that_was_polled_before_is_still_private_and_can_still_be_deleted() {
    let server = Server::start();
    let (owner, stranger) = (server.account("pro"), server.account("pro"));
    let scan = owner.scan(&eicar());
    let path = format!("/v1/scan/{}", text(&scan["scan_id"]));
    for _ in 0..3 {
        let reply = owner.get(&path);
        assert_eq!((reply.ok(), reply.header("content-type")), (scan.clone(), "application/json"));
        // With the owner's connection, so that the same thread answers.
        owner.with_key(&stranger.key).get(&path).error(404);
    }
    owner.send("DELETE", &path, &[]).ok();
    owner.get(&path).error(404);
}

#[test]
fn small_files_that_share_clamds_connections_each_get_their_own_verdict() {
    let server = Server::start();
    let account = &server.account("pro");
    let virus_only = [("scan_types", r#"["virus"]"#)];
    assert_eq!(account.submit("?wait=60", &[], &virus_only).ok()["verdict"], "clean");
    let scan_some = |thread: usize| {
        for round in 0..25 {
            let (end, verdict) = if (thread + round).is_multiple_of(4) {
                (eicar(), "infected")
            } else {
                (vec![], "clean")
            };
            let scan = account.submit("?wait=60", &[unique_file(), end].concat(), &virus_only).ok();
            assert_eq!(scan["verdict"], verdict);
        }
    };
    std::thread::scope(|threads| {
        (0..12).for_each(|thread| drop(threads.spawn(move || scan_some(thread))))
    });
}
