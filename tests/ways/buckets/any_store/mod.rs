mod faults;
mod late_threats;
mod reviews;
mod sanitizing;

use super::*;
use crate::policies::set_policy;

#[test]
fn a_backlog_is_tagged_and_charged_once_through_restarts_and_forged_tags() {
    let receiver = Receiver::start();
    let mut watch = Watch::prepare(
        ObjectStore::start(),
        &[("prefix", "in/"), ("webhook_url", &receiver.url()), TAGGING[0]],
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
fn objects_are_moved_by_their_verdict_with_their_headers_and_tags_and_their_true_type() {
    let watch = Watch::start_versioned(&MOVING);
    set_policy(&watch.account, "default", json!({"deny": ["executable"]}));
    let (photo, more) = (
        sample("benign.jpg"),
        json!({"ContentType": "text/html", "Metadata": {"user": "7"}, "Tagging": "a=b%2Bc"}),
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
fn with_versioning_a_tag_never_lands_on_a_later_upload() {
    let watch = Watch::start_versioned(&[]);
    let tagging = watch.tap.hold("PUT /uploads/a?tagging", || _ = watch.store.put("a", b"a note"));
    watch.store.put("a", &eicar());
    let next = watch.tap.hold("HEAD /uploads/a", || tagging.release());
    assert!(watch.store.tags("uploads", "a").is_empty());
    next.release();
    watch.store.tagged("a", "infected");
    watch.assert_at_rest(2);
}

#[test]
fn without_versioning_nothing_is_tagged_unasked_and_the_log_says_so_until_versioning_is_on() {
    let mut watch = Watch::start(&[]);
    watch.store.put_with("a", b"a note", json!({"Tagging": "kept=1"}));
    watch.scan_of("a");
    watch.assert_at_rest(1);
    assert_eq!(watch.store.tags("uploads", "a"), [("kept".into(), "1".into())].into());
    assert_eq!(watch.server.log().matches("neither tagged nor moved").count(), 1);

    watch.store.keep_versions();
    watch.server.crash_and_restart();
    watch.store.tagged("a", "clean");
    watch.assert_at_rest(1);
    assert_eq!(watch.server.log().matches("neither tagged nor moved").count(), 1);
}

#[test]
fn without_versioning_a_tag_that_lands_on_a_later_upload_is_taken_back_before_its_scan() {
    let watch = Watch::start(&TAGGING);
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
fn an_original_is_deleted_only_where_that_can_neither_harm_nor_uncover_another_upload() {
    for has_versioning in [false, true] {
        let mut watch = Watch::prepare(ObjectStore::start(), &MOVING);
        if has_versioning {
            watch.store.keep_versions();
        }
        for (key, file) in [("once", "only"), ("twice", "older"), ("twice", "newer")] {
            watch.store.put(key, file.as_bytes());
        }
        watch.server.launch();
        let left: &[&str] = match (watch.store.deletes_conditionally, has_versioning) {
            (true, _) => &[],
            (false, true) => &["twice"],
            (false, false) => &["once", "twice"],
        };
        watch.until_keys(left, &["once", "twice"]);
        watch.assert_at_rest(2);
        assert_eq!(watch.store.keys("uploads"), left);
        assert_eq!(watch.store.get("served", "twice").unwrap(), b"newer");
        assert!(watch.store.get("uploads", "twice").is_none_or(|file| file == b"newer"));
        assert_eq!(watch.server.log().contains("left in place"), left.len() == 2);
        if has_versioning {
            let versions = watch.store.call("list_object_versions", json!({"Bucket": "uploads"}));
            assert_eq!(
                versions["Versions"].as_array().unwrap().len(),
                1 + left.len(),
                "{versions}"
            );
            assert!(!versions["DeleteMarkers"].to_string().contains("probe"), "{versions}");
        }
    }
}

#[test]
fn a_slow_object_holds_up_no_later_sweep() {
    let watch = Watch::start_versioned(&[]);
    let slow = watch.tap.hold("GET /uploads/slow", || _ = watch.store.put("slow", b"a note"));
    watch.store.put("later", &eicar());
    watch.store.tagged("later", "infected");
    slow.release();
    watch.store.tagged("slow", "clean");
    watch.assert_at_rest(2);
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
