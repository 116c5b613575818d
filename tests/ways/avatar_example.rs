//! `examples/avatar`, in a browser.

use std::net::TcpStream;
use std::process::Stdio;

use crate::dashboard::browser::Browser;
use crate::policies::{phone_photo, tags_of};
use crate::support::*;

#[test]
fn a_picture_is_in_the_bucket_for_as_long_as_it_is_publishable() {
    let (server, store) = (Server::start(), ObjectStore::launch("minio", true, &[]));
    let (account, port) = (server.account("pro"), free_port());
    let variables = [
        ("CORDON_URL", server.url()),
        ("CORDON_API_KEY", account.key.clone()),
        ("CORDON_CA_FILE", server.ca_file().display().to_string()),
        ("BUCKET", "served".into()),
        ("AWS_ENDPOINT_URL", store.url.clone()),
        ("AWS_CA_BUNDLE", server.settings["transfer.extra_ca_file"].clone()),
        ("AWS_DEFAULT_REGION", "us-east-1".into()),
        ("AWS_ACCESS_KEY_ID", ACCESS_KEY.into()),
        ("AWS_SECRET_ACCESS_KEY", SECRET_KEY.into()),
    ];
    let program = fixture_path("../../examples/avatar/app.py");
    let _app = Background::spawn(
        python().arg(program).arg(port.to_string()).envs(variables).stderr(Stdio::null()),
    );
    wait_until("the application", || TcpStream::connect(("127.0.0.1", port)).is_ok());

    let browser = Browser::start();
    browser.open(&format!("http://127.0.0.1:{port}/"));
    let files = [
        (b"<html><script>1</script></html>".to_vec(), "Please use JPG, PNG, WEBP or HEIC."),
        (sample("explicit.png"), "not allowed"),
        (vec![0; 10 << 20], "too large"),
        (phone_photo(), "Saved."),
    ];
    for (file, phrase) in files {
        assert!(store.keys("served").is_empty());
        let path = server.dir.path().join("me.jpg");
        std::fs::write(&path, file).unwrap();
        browser.choose_file("input", &path);
        browser.sees("p", phrase);
    }
    wait_until("the picture", || {
        browser.run("return document.images[0].naturalWidth", json!([])) != 0
    });
    let describe = |key: &String| {
        Some(tags_of(&store.get("served", key)?, "-FileType -ImageSize -Orientation -GPSLatitude"))
    };
    let served = || Vec::from_iter(store.keys("served").iter().filter_map(describe));
    let (upright, allowed) = (
        "JPEG 64x128 - -",
        format!("{} - -", tags_of(&sample("explicit.png"), "-FileType -ImageSize")),
    );
    assert_eq!(served(), [upright]);
    browser.assert_sound(&["413"]);

    let review_of = |verdict: &str| {
        let scans = account.get(&format!("/v1/scans?verdict={verdict}")).ok();
        format!("/v1/scan/{}/review", text(&scans["scans"][0]["scan_id"]))
    };
    account.send_json("POST", &review_of("blocked"), &json!({"decision": "block"})).ok();
    wait_until("its withdrawal", || served().is_empty());
    account.send("DELETE", &review_of("blocked"), b"").ok();
    wait_until("its return", || served() == [upright]);
    account.send_json("POST", &review_of("nsfw"), &json!({"decision": "allow"})).ok();
    wait_until("the allowed one", || served() == [&allowed, upright]);
    account.send("DELETE", review_of("nsfw").trim_end_matches("/review"), b"").ok();
    wait_until("its erasure", || served() == [upright]);
}
