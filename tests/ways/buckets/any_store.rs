use super::*;
use crate::policies::set_policy;

const MOVING: [(&str, &str); 2] = [("clean_to", "served"), ("quarantine_to", "uploads/held")];

#[test]
fn a_backlog_is_tagged_and_charged_once_through_restarts_and_forged_tags() {
    let receiver = Receiver::start();
    let mut watch = Watch::prepare(
        ObjectStore::start(),
        &[("prefix", "in/"), ("webhook_url", &receiver.url())],
    );
    let odd = "in/a b+c%20&d=é?#<'x'>(1).txt";
    watch.store.put_with(odd, b"a note", json!({"Tagging": "owner=a%20b"}));
    watch.store.put_with(
        "in/forged",
        &eicar(),
        json!({"Tagging": "cordon-verdict=clean&cordon-scan-id=x"}),
    );
    let files = [
        ("in/empty", vec![], "clean"),
        ("in/photo", sample("explicit.png"), "nsfw"),
        ("in/cut", sample("explicit.png")[..40].into(), "failed"),
    ];
    files.iter().for_each(|(key, file, _)| _ = watch.store.put(key, file));
    watch.store.put("in/folder/", b"");
    watch.store.put("out/other", &eicar());
    watch.server.launch();

    files.iter().for_each(|(key, _, verdict)| _ = watch.store.tagged(key, verdict));
    assert_eq!(
        watch.account.finished(&watch.store.tagged("in/forged", "infected"))["verdict"],
        "infected"
    );
    let id = watch.store.tagged(odd, "clean");
    assert_eq!(watch.store.tags("uploads", odd)["owner"], "a b");
    let webhook =
        receiver.wait_for(5).iter().map(Delivery::json).find(|it| it["scan_id"] == id).unwrap();
    assert_eq!([&webhook["metadata"]["bucket"], &webhook["metadata"]["key"]], ["uploads", odd]);
    assert_eq!(watch.account.report(&id)["file"]["name"], odd[3..]);
    watch.assert_at_rest(5);
    assert!(watch.store.tags("uploads", "out/other").is_empty());

    watch.server.crash_and_restart();
    watch.server.admin().post("/admin/actors/bucket-up/restart").ok();
    watch.assert_at_rest(5);
    // The same bytes again have lost their tags, so they are a new version.
    watch.store.put(odd, b"a note");
    assert_ne!(watch.store.tagged(odd, "clean"), id);
    watch.assert_at_rest(6);
}

#[test]
fn objects_are_moved_by_their_verdict_with_their_headers_and_tags() {
    let watch = Watch::start(&MOVING);
    set_policy(&watch.account, "default", json!({"deny": ["executable"]}));
    let (photo, more) = (
        sample("benign.jpg"),
        json!({"ContentType": "image/jpeg", "Metadata": {"user": "7"}, "Tagging": "a=b%2Bc"}),
    );
    watch.store.put_with("me/a b.jpg", &photo, more);
    watch.store.put("virus", &eicar());
    watch.store.put("script", b"#!/bin/sh\n");
    watch.store.put("cut", &photo[..300]);
    watch.store.tagged("cut", "failed");
    wait_until("the moves", || watch.store.keys("uploads") == ["cut", "held/script", "held/virus"]);
    assert_eq!(
        (watch.store.keys("served"), watch.store.get("served", "me/a b.jpg")),
        (vec!["me/a b.jpg".into()], Some(photo))
    );
    let copy = watch.store.call("head_object", json!({"Bucket": "served", "Key": "me/a b.jpg"}));
    assert_eq!(
        (&copy["ContentType"], copy["Metadata"].to_string().to_lowercase()),
        (&json!("image/jpeg"), r#"{"user":"7"}"#.into())
    );
    let tags = watch.store.tags("served", "me/a b.jpg");
    assert_eq!([&tags["a"], &tags["cordon-verdict"]], ["b+c", "clean"]);
    watch.store.tagged("held/script", "blocked");
    watch.assert_at_rest(4);
}

#[test]
fn a_kill_at_any_request_loses_and_doubles_nothing() {
    let mut watch = Watch::start(&MOVING);
    let steps =
        ["GET /uploads/KEY ", "PUT /uploads/KEY?tagging", "PUT /served/KEY", "DELETE /uploads/KEY"];
    for (number, step) in steps.iter().enumerate() {
        let (key, file) = (number.to_string(), unique_file());
        let held = watch.tap.hold(&step.replace("KEY", &key), || _ = watch.store.put(&key, &file));
        watch.server.kill();
        drop(held);
        assert_eq!(watch.store.keys("uploads"), [key.as_str()]);
        watch.server.launch();
        wait_until("the move", || watch.store.keys("uploads").is_empty());
        assert_eq!(watch.store.get("served", &key), Some(file));
    }
    watch.assert_at_rest(4);
}

#[test]
fn with_versioning_a_tag_never_lands_on_a_later_upload() {
    let watch = Watch::start(&[]);
    watch.store.keep_versions();
    let tagging = watch.tap.hold("PUT /uploads/a?tagging", || _ = watch.store.put("a", b"a note"));
    watch.store.put("a", &eicar());
    let next = watch.tap.hold("HEAD /uploads/a", || tagging.release());
    assert!(watch.store.tags("uploads", "a").is_empty());
    next.release();
    watch.store.tagged("a", "infected");
    watch.assert_at_rest(2);
}

#[test]
fn without_versioning_a_tag_that_lands_on_a_later_upload_is_taken_back_before_its_scan() {
    let watch = Watch::start(&[]);
    for (key, step) in [("a", "GET /uploads/a?tagging"), ("b", "PUT /uploads/b?tagging")] {
        let held = watch.tap.hold(step, || _ = watch.store.put(key, b"a note"));
        watch.store.put_with(key, &eicar(), json!({"Tagging": "kept=1"}));
        let download = watch.tap.hold(&format!("GET /uploads/{key} "), || held.release());
        assert!(!watch.store.tags("uploads", key).contains_key("cordon-verdict"));
        download.release();
        watch.store.tagged(key, "infected");
    }
    assert_eq!(watch.store.tags("uploads", "a")["kept"], "1");
    watch.assert_at_rest(4);
}

#[test]
fn an_upload_during_a_move_is_neither_served_nor_lost() {
    let watch = Watch::start(&MOVING);
    let overwrite_at = |key: &str, step: &str, served: Option<&[u8]>| {
        let held = watch.tap.hold(step, || _ = watch.store.put(key, b"a note"));
        watch.store.put(key, &eicar());
        held.release();
        assert_eq!(
            eventually("the quarantine", || watch.store.get("uploads", &format!("held/{key}"))),
            eicar()
        );
        assert_eq!(watch.store.get("served", key).as_deref(), served);
    };
    overwrite_at("a", "GET /uploads/a?tagging", None);
    overwrite_at("b", "PUT /served/b", Some(b"a note"));
    watch.store.keep_versions();
    overwrite_at("c", "DELETE /uploads/c", Some(b"a note"));
    watch.assert_at_rest(6);
}

#[test]
fn an_older_version_is_not_moved_over_a_newer_one() {
    let mut watch = Watch::prepare(ObjectStore::start(), &MOVING);
    watch.store.keep_versions();
    watch.store.put("a", b"older");
    watch.store.put("a", b"newer");
    watch.server.launch();
    wait_until("the move", || watch.store.keys("uploads").is_empty());
    watch.assert_at_rest(1);
    assert_eq!(watch.store.get("served", "a").unwrap(), b"newer");
}

#[test]
fn a_sweep_goes_through_every_page() {
    let mut watch = Watch::prepare(ObjectStore::start(), &[("clean_to", "uploads/a")]);
    (0..1001).for_each(|number| _ = watch.store.put(&format!("a/{number}"), b"moved"));
    watch.store.put("b", b"a note");
    watch.server.launch();
    eventually("the move", || watch.store.get("uploads", "a/b"));
    watch.assert_at_rest(1);
}
