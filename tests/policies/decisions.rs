//! Reviews, and the allow and block lists.

use super::*;

fn decide(account: &Client, decision: Value) -> Reply {
    account.send_json("POST", "/v1/decisions", &decision)
}

#[test]
fn allowing_clears_these_bytes_for_this_account_and_tells_the_receiver() {
    let (mut server, receiver) = (Server::start(), Receiver::start());
    let (account, other, file) =
        (server.account("pro"), server.account("pro"), sample("explicit.png"));
    let scan = scan_named(
        &account,
        "a",
        &file,
        &[("webhook_url", &receiver.url()), ("metadata", r#"{"a":1}"#)],
    );
    receiver.wait_for(1);
    assert_eq!(waiting(&account), [scan["scan_id"].clone()]);
    let request = json!({"decision": "allow", "note": "A pattern"});
    other.send_json("POST", &path_of(&scan, "/review"), &request).error(404);
    let reviewed = account.send_json("POST", &path_of(&scan, "/review"), &request).ok();
    assert_eq!(
        (&reviewed["verdict"], keys(&reviewed["review"])),
        (&json!("nsfw"), vec!["at", "by", "decision", "note"])
    );

    let [completion, event] = &receiver.wait_for(2)[..] else { panic!() };
    let expected = json!({"event": "scan.reviewed", "scan_id": scan["scan_id"], "review": reviewed["review"], "publishable": true, "metadata": {"a": 1}});
    assert_eq!(event.json(), expected);
    assert_ne!(event.headers["webhook-id"], completion.headers["webhook-id"]);

    server.crash_and_restart();
    assert_eq!(account.get(&path_of(&scan, "")).ok(), reviewed);
    assert_eq!((outcome(&account.scan(&file)).as_str(), waiting(&account)), ("clean", vec![]));
    assert_eq!(outcome(&other.scan(&file)), "nsfw");
    assert_eq!(outcome(&account.scan(&[&file[..], b"x"].concat())), "nsfw");
    let id = text(&account.get("/v1/decisions").ok()["decisions"][0]["decision_id"]);
    other.send("DELETE", &format!("/v1/decisions/{id}"), b"").error(404);
    account.send("DELETE", &format!("/v1/decisions/{id}"), b"").ok();
    assert_eq!(outcome(&account.scan(&file)), "nsfw");
    assert_eq!(server.admin().get("/admin/check").ok()["problems"], json!([]));
}

#[test]
fn allowing_waives_no_virus_gap_or_rule() {
    let server = Server::start();
    let account = server.account("pro");
    set_policy(&account, "default", json!({"deny": ["executable"]}));
    for (file, expected) in [
        (eicar(), "infected"),
        (locked_pdf(), "failed"),
        (forms::windows_program(), "blocked executable"),
    ] {
        decide(&account, json!({"decision": "allow", "sha256": sha256(&file)})).expect(201);
        assert_eq!(outcome(&account.scan(&file)), expected);
    }
}

#[test]
fn blocking_a_picture_blocks_its_copies_wherever_they_are() {
    let server = Server::start();
    let (account, photo) = (server.account("pro"), fixture("landscape.jpg"));
    let changed =
        |filter: &str, extension| forms::ffmpeg(&photo, &format!("-vf {filter}"), extension);
    let copies = [
        changed("null", "png"),
        changed("scale=400:-1,format=gray", "jpg"),
        changed("hflip", "jpg"),
        changed("vflip", "jpg"),
        changed("transpose=0", "jpg"),
        changed("transpose=1", "webp"),
        changed("transpose=2", "jpg"),
        forms::zip(&[("a/b.jpg", &changed("hflip,vflip", "jpg"))]),
        forms::pdf_page("/XObject<</P 5 0 R>>", b"/P Do", &[forms::pdf_jpeg(&photo)]),
        forms::mp4(&photo),
    ];
    assert_eq!(outcome(&account.scan(&copies[0])), "clean");
    let scan = account.scan(&photo);
    review(&account, &scan, "block");
    assert!(
        decide(&account, json!({"decision": "block", "sha256": sha256(&photo)})).expect(201)["pdq"]
            .is_string()
    );
    let again = account.scan(&photo);
    assert_eq!(
        (outcome(&again).as_str(), &again["policy"]["name"]),
        ("blocked block_list", &Value::Null)
    );
    for (number, copy) in copies.iter().enumerate() {
        for types in [r#"["virus","nsfw"]"#, r#"["virus"]"#] {
            let scan = scan_named(&account, "a", copy, &[("scan_types", types)]);
            assert_eq!(outcome(&scan), "blocked block_list", "copy {number}, {types}");
        }
    }
    assert_eq!(
        account.scan(&copies[7])["policy"]["violations"][0]["location"],
        json!({"member": "a/b.jpg"})
    );
    assert_eq!(account.scan(&sample("benign.jpg")).get("policy"), None);
    assert_eq!(outcome(&server.account("pro").scan(&photo)), "clean");

    // A change of mind replaces the decision, and its picture with it.
    review(&account, &scan, "allow");
    assert_eq!(outcome(&account.scan(&copies[0])), "clean");
    assert_eq!(account.get("/v1/decisions").ok()["decisions"].as_array().unwrap().len(), 1);
}

#[test]
fn hashes_agree_with_the_reference_and_match_up_to_31_bits() {
    // What PyPI's pdqhash gives for this file.
    const REFERENCE: &str = "aa612955e9350d14f036d66c60db79d30ed3b4f2d6cca32dc90f325a9e7a48a3";
    let server = Server::start();
    let (account, photo) = (server.account("pro"), fixture("landscape.jpg"));
    review(&account, &account.scan(&photo), "block");
    let ours = text(&account.get("/v1/decisions").ok()["decisions"][0]["pdq"]);
    let halves =
        |hex: &str| [&hex[..32], &hex[32..]].map(|it| u128::from_str_radix(it, 16).unwrap());
    let ([high, low], [their_high, their_low]) = (halves(&ours), halves(REFERENCE));
    assert!((high ^ their_high).count_ones() + (low ^ their_low).count_ones() <= 10, "{ours}");
    for (bits, expected) in [(31, "blocked block_list"), (32, "clean")] {
        let importer = server.account("pro");
        let pdq = format!("{:032x}{:032X}", high ^ 0xffff, low ^ ((1 << (bits - 16)) - 1));
        decide(&importer, json!({"decision": "block", "pdq": pdq})).expect(201);
        assert_eq!(outcome(&importer.scan(&photo)), expected);
    }
}

#[test]
fn decisions_are_paged_and_bad_ones_refused() {
    let server = Server::start();
    let (account, hash) = (server.account("pro"), "ab".repeat(32));
    for (decision, named) in [
        (json!({"decision": "ban", "sha256": hash}), "decision"),
        (json!({"decision": "block"}), "sha256 or pdq"),
        (json!({"decision": "allow", "pdq": hash}), "pdq"),
        (json!({"decision": "block", "pdq": "ab"}), "pdq"),
        (json!({"decision": "block", "sha256": "é"}), "sha256"),
        (json!({"decision": "block", "pdq": hash, "note": "n".repeat(1001)}), "note"),
    ] {
        assert!(decide(&account, decision).error(400).starts_with(named), "{named}");
    }
    let made = ["01", "02", "03", "03"]
        .map(|it| decide(&account, json!({"decision": "block", "pdq": it.repeat(32)})).expect(201));
    let first = account.get("/v1/decisions?limit=2").ok();
    assert_eq!(first["decisions"], json!([made[3], made[1]]));
    let rest = account.get(&format!("/v1/decisions?cursor={}", text(&first["next_cursor"]))).ok();
    assert_eq!(rest, json!({"decisions": [made[0]], "next_cursor": null}));
    let unfinished =
        account.send_json("POST", "/v1/scan", &json!({"webhook_url": "https://127.0.0.1:1/"})).ok();
    account
        .send_json("POST", &path_of(&unfinished, "/review"), &json!({"decision": "block"}))
        .error(409);
}

#[test]
fn a_scan_from_an_older_release_joins_the_queue_and_keeps_its_webhook_when_reviewed() {
    let mut server = Server::prepare(&[]);
    let left = crate::compatibility::unpack(&server, "format-2-in-flight.tar.gz");
    // The pending webhook must not reach another test's receiver.
    server.set("webhook.extra_ca_file", "");
    server.launch();
    let account = server.anonymous().with_key(&text(&left["api_key"]));
    assert_eq!(waiting(&account), [left["scan_id"].clone()]);
    review(&account, &left, "allow");
    assert_ne!(account.get(&path_of(&left, "/report")).ok()["webhook"]["attempts"], json!([]));
    assert_eq!(server.admin().get("/admin/check").ok()["problems"], json!([]));
}

#[test]
fn a_match_is_cached_only_for_the_list_that_it_was_made_against() {
    let mut server = Server::start();
    let (account, photo) = (server.account("pro"), fixture("landscape.jpg"));
    let virus_only = [("scan_types", r#"["virus"]"#)];
    let pdq = "aa612955e9350d14f036d66c60db79d30ed3b4f2d6cca32dc90f325a9e7a48a3";
    decide(&account, json!({"decision": "block", "pdq": "0".repeat(64)})).expect(201);

    // The picture is blocked after its file has arrived, and before the scan that counts.
    let paused = server.pause_clamd();
    let id = account.start_scan(&photo, &virus_only);
    let added = decide(&account, json!({"decision": "block", "pdq": pdq})).expect(201);
    server.kill();
    drop(paused);
    server.launch();
    assert_eq!(outcome(&account.finished(&id)), "blocked block_list");

    account.send("DELETE", &format!("/v1/decisions/{}", text(&added["decision_id"])), b"").ok();
    assert_eq!(outcome(&scan_named(&account, "a", &photo, &virus_only)), "clean");
}
