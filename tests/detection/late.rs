//! Malware that is found after its scan: by a look-back, or by a rescan.

use super::*;
use crate::dashboard::visitor::Visitor;
use crate::policies::listed;

fn current(account: &Client, scan: &Value) -> Value {
    account.get(&path_of(scan, "/report")).ok()
}

#[test]
fn a_new_hash_signature_finds_files_and_parts_that_are_long_gone() {
    let mut server = Server::start();
    let account = server.account("pro");
    let (receiver, own_webhook) = (listen_for_threats(&account), Receiver::start());
    let [whole, member, official, ignored, cleared, resized, kept] =
        [(); 7].map(|()| unique_file());
    let fields = [
        ("hold_secs", "600"),
        ("subject", "ada"),
        ("metadata", r#"{"post":7}"#),
        ("webhook_url", &own_webhook.url()),
    ];
    let first = account.submit("?wait=60", &whole, &fields).ok();
    let others = [
        zip(&[("a.txt", &kept), ("b/c.txt", &member)]),
        official.clone(),
        whole.clone(),
        ignored.clone(),
        cleared.clone(),
        resized.clone(),
    ]
    .map(|file| account.scan(&file));

    add_signatures(&server, "lists.ign2", "Ignored\n");
    add_signatures(&server, "lists.fp", hash_signature("md5sum", "Cleared", &cleared));
    let daily = hash_signature("sha256sum", "Official", &official);
    let header = format!("{:512}", "ClamAV-VDB:01 Jan 2026 00-00 +0000:1:1:1:X:X:tests:1767225600");
    let info = format!(
        "{}\nextra.hsb:{}:{}\n",
        header.trim(),
        daily.len(),
        &sha256(daily.as_bytes())[7..]
    );
    let members = [("extra.info", info.as_bytes()), ("extra.hsb", daily.as_bytes())];
    let database = [
        header.into_bytes(),
        forms::run("tar --format=ustar -czf out extra.info extra.hsb", &members, "out"),
    ]
    .concat();
    server.kill();
    add_signatures(&server, "extra.cud", database);
    let wrong_size = hash_signature("md5sum", "Resized", &resized).replacen(':', ":1", 1);
    add_signatures(
        &server,
        "a.hdb",
        [
            hash_signature("md5sum", "Whole", &whole),
            hash_signature("md5sum", "Ignored", &ignored),
            wrong_size,
        ]
        .concat(),
    );
    add_signatures(
        &server,
        "a.hsb",
        hash_signature("sha1sum", "Member", &member)
            + &hash_signature("sha256sum", "Cleared", &cleared),
    );
    server.set("virus.test_signatures", "never");
    server.launch();

    let events = receiver.wait_for(4);
    wait_until("the end of the look-back", || server.log().contains("looked back"));
    let event = events.iter().find(|event| event.json()["scan_id"] == first["scan_id"]).unwrap();
    let expected = json!({"event": "scan.threat_found", "scan_id": first["scan_id"], "signature": "Whole.UNOFFICIAL", "file_hash": sha256(&whole), "subject": "ada", "metadata": {"post": 7}});
    assert!(
        event.json() == expected && crate::api::is_signed_with(&account.webhook_secret, event),
        "{event:?}"
    );
    let found =
        others.each_ref().map(|scan| current(&account, scan)["threat_found"]["signature"].clone());
    assert_eq!(
        json!(found),
        json!(["Member.UNOFFICIAL", "Official", "Whole.UNOFFICIAL", null, null, null])
    );
    assert_eq!(
        current(&account, &others[0])["threat_found"]["location"],
        json!({"member": "b/c.txt"})
    );
    assert_eq!(account.get(&path_of(&first, "")).ok(), first, "the spec's reply is as it was");
    let now = current(&account, &first);
    assert_eq!((&now["verdict"], &now["publishable"]), (&json!("clean"), &json!(false)));
    account.get(&path_of(&first, "/file")).error(404);
    account
        .send_json("POST", &path_of(&first, "/review"), &json!({"decision": "allow"}))
        .error(409);
    wait_until("the held file to go", || server.spooled_files().is_empty());
    assert_eq!(listed(&account, "threat_found=true").len(), 4);

    let mut owner = Visitor::signed_in(&server, &account);
    assert_has(&owner.page("/dashboard"), "Found infected after their scans");
    assert_eq!(
        owner
            .page("/dashboard/scans?threat_found=yes")
            .matches(r#"data-state="threat_found""#)
            .count(),
        4
    );
    assert_has(
        &owner.page(&format!("/dashboard/scans/{}", text(&first["scan_id"]))),
        "<code>Whole.UNOFFICIAL</code>",
    );

    // The next look-back meets them all again, and tells only of what is new.
    add_signatures(&server, "b.hdb", hash_signature("md5sum", "Later", &resized));
    assert_eq!(receiver.wait_for(5)[4].json()["signature"], "Later.UNOFFICIAL");
    assert_eq!(
        (metric(&server, "cordon_late_threats_total"), receiver.deliveries().len()),
        (5.0, 5)
    );
    assert!(own_webhook.deliveries().iter().all(|event| event.json()["event"] == "scan.complete"));
    assert_eq!(server.admin().get("/admin/check").ok()["problems"], json!([]));
}

#[test]
fn a_look_back_reaches_only_as_far_as_its_days() {
    let mut server = Server::prepare(&[]);
    server.use_lasting_certificate();
    let (files, mut scans, mut key) = ([unique_file(), unique_file()], Vec::new(), None);
    for (file, day) in files.iter().zip(["2027-01-01 12:00:00", "2027-01-20 12:00:00"]) {
        server.launch_at(day);
        scans.push(key.get_or_insert_with(|| server.account("pro")).scan(file));
        server.kill();
    }
    add_signatures(
        &server,
        "a.hdb",
        files.map(|file| hash_signature("md5sum", "Old", &file)).concat(),
    );
    server.launch_at("2027-02-05 12:00:00");
    let account = key.unwrap();
    wait_until("the recent one", || current(&account, &scans[1])["publishable"] == false);
    wait_until("the end of the look-back", || server.log().contains("looked back"));
    assert_eq!(current(&account, &scans[0])["publishable"], true);
}

#[test]
fn a_rescan_finds_what_rules_match_in_held_files_for_free_and_outlasts_a_kill() {
    let mut server = Server::start();
    let (account, stranger) = (server.account("pro"), server.account("pro"));
    let receiver = listen_for_threats(&account);
    let submit = |account: &Client, file: &[u8], subject, hold| {
        account.submit("?wait=60", file, &[("subject", subject), ("hold_secs", hold)]).ok()
    };
    let spared = [
        submit(&account, b"a banana, of another", "bo", "600"),
        submit(&account, b"a banana, gone", "ada", "0"),
        submit(&stranger, b"a banana", "ada", "600"),
    ];
    let found = [
        submit(&account, b"a banana", "bo", "0"),
        submit(&account, b"a banana", "ada", "600"),
        submit(&account, b"a cherry", "ada", "600"),
    ];
    (0..25).for_each(|_| _ = submit(&account, &unique_file(), "ada", "600"));
    add_signatures(&server, "a.yar", rule("Banana", "a banana"));
    add_signatures(&server, "a.ndb", body_signature("Cherry", "a cherry"));
    ["a banana", "a cherry"].iter().for_each(|word| until_found(&stranger, word));

    let start = |body: Value| account.send_json("POST", "/v1/rescans", &body);
    assert_has(&start(json!({"subjekt": "ada"})).error(400), "subjekt");
    let (charged, paused) = (account.scans_used(), server.pause_clamd());
    let path =
        format!("/v1/rescans/{}", text(&start(json!({"subject": "ada"})).expect(202)["rescan_id"]));
    start(json!({})).error(409);
    server.kill();
    drop(paused);
    server.launch();
    let done = eventually("the rescan", || {
        Some(account.get(&path).ok()).filter(|rescan| rescan["status"] == "complete")
    });
    assert_eq!(
        [&done["scanned"], &done["found"], &done["skipped"], &done["failed"]],
        [27, 2, 1, 0]
    );
    assert_eq!(
        json!(found.map(|scan| current(&account, &scan)["threat_found"]["engine"].clone())),
        json!(["yara", "yara", "clamav"])
    );
    assert!(
        spared
            .iter()
            .zip([&account, &account, &stranger])
            .all(|(scan, owner)| current(owner, scan)["publishable"] == true)
    );
    assert_eq!((receiver.wait_for(3).len(), account.scans_used()), (3, charged));
    stranger.get(&path).error(404);
}

#[test]
fn a_look_back_finds_a_program_behind_more_notes_than_it_keeps() {
    let server = Server::start();
    let (account, program) = (server.account("pro"), unique_file());
    let notes = Vec::from_iter((0..40).map(|number| (format!("{number}.txt"), unique_file())));
    let members = notes.iter().map(|(name, note)| (name.as_str(), note.as_slice()));
    let scan = account.scan(&zip(&Vec::from_iter(members.chain([("last.js", &program[..])]))));
    add_signatures(&server, "a.hdb", hash_signature("md5sum", "Last", &program));
    wait_until("the finding", || current(&account, &scan)["publishable"] == false);
}
