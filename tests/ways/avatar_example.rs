//! `examples/avatar`, in a browser.

use std::net::TcpStream;
use std::process::Stdio;

use crate::dashboard::browser::Browser;
use crate::support::*;

#[test]
fn only_a_clean_picture_gets_from_the_browser_to_the_bucket() {
    let (server, store, receiver) =
        (Server::start(), ObjectStore::launch("moto", true, &[]), Receiver::start());
    let (account, port) = (server.account("pro"), free_port());
    let variables = [
        ("CORDON_URL", server.url()),
        ("CORDON_API_KEY", account.key.clone()),
        ("CORDON_CA_FILE", server.ca_file().display().to_string()),
        ("WEBHOOK_URL", receiver.url()),
        ("BUCKET", "served".into()),
        ("AWS_ENDPOINT_URL", store.url.clone()),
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
        (b"<html><script>1</script></html>".to_vec(), "text/html"),
        (sample("explicit.png"), "not allowed"),
        (vec![0; 6 << 20], "too large"),
        (sample("benign.jpg"), "Saved."),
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
    assert_eq!(store.get("served", &store.keys("served")[0]), Some(sample("benign.jpg")));
    browser.assert_sound(&["413"]);
}
