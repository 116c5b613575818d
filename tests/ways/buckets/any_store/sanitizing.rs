//! A watched bucket under a policy that publishes sanitized copies.

use super::*;
use crate::policies::{documents, phone_photo, tags_of};

#[test]
fn clean_to_gets_the_copy_and_never_the_original() {
    let watch = Watch::start_versioned(&MOVING);
    set_policy(
        &watch.account,
        "default",
        json!({"deny": ["macro", "location"], "sanitize": ["reencode", "active_content"]}),
    );
    let (cv, note) = (documents::docm(), unique_file());
    for (key, file) in [("cv.docm", &cv), ("me.heic", &phone_photo()), ("note.txt", &note)] {
        watch.store.put_with(key, file, json!({"ContentType": "image/heic"}));
    }
    watch.until_keys(&[], &["cv.docm", "me.heic", "note.txt"]);
    let served = |key| watch.store.get("served", key).unwrap();
    assert_eq!(tags_of(&served("me.heic"), "-FileType -ImageSize -GPSLatitude"), "JPEG 64x128 -");
    assert_eq!(
        watch.store.call("head_object", json!({"Bucket": "served", "Key": "me.heic"}))["ContentType"],
        "image/jpeg"
    );
    let (id, copy) = (watch.scan_of("cv.docm"), served("cv.docm"));
    assert_eq!(watch.account.finished(&id)["sanitized"]["file_hash"], sha256(&copy));
    assert_eq!(
        (watch.account.scan(&copy)["verdict"].clone(), served("note.txt")),
        (json!("clean"), note)
    );

    watch.review(&id, "block");
    watch.until_keys(&["held/cv.docm"], &["me.heic", "note.txt"]);
    watch.review(&id, "undo");
    watch.until_keys(&[], &["cv.docm", "me.heic", "note.txt"]);
    assert!(served("cv.docm") == copy);
}

#[test]
fn an_original_that_stays_in_place_is_not_tagged_clean() {
    let watch = Watch::start(&TAGGING);
    set_policy(&watch.account, "default", json!({"sanitize": ["active_content"]}));
    let cv = documents::docm();
    watch.store.put("cv.docm", &cv);
    watch.store.put("note.txt", &unique_file());
    watch.store.tagged("cv.docm", "sanitized");
    watch.store.tagged("note.txt", "clean");
    assert_eq!(watch.store.get("uploads", "cv.docm"), Some(cv));
}
