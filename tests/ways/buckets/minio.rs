//! What only MinIO has, of the stores that are tested: its own events, and policies that it enforces.

use super::*;

#[test]
#[ignore = "scripts/test-stores installs MinIO and runs this"]
fn its_webhook_brings_events_and_the_store_is_reached_over_tls() {
    let server = Server::start();
    let target = format!("{}/buckets/up/events", server.url());
    let variables = [
        ("MINIO_NOTIFY_WEBHOOK_ENABLE_CORDON", "on"),
        ("MINIO_NOTIFY_WEBHOOK_ENDPOINT_CORDON", target.as_str()),
        ("MINIO_NOTIFY_WEBHOOK_AUTH_TOKEN_CORDON", "hush"),
        ("SSL_CERT_FILE", &server.ca_file().display().to_string()),
    ];
    let store = ObjectStore::launch("minio", true, &variables);
    let rule =
        json!({"QueueArn": "arn:minio:sqs::CORDON:webhook", "Events": ["s3:ObjectCreated:*"]});
    store.call(
        "put_bucket_notification_configuration",
        json!({"Bucket": "uploads", "NotificationConfiguration": {"QueueConfigurations": [rule]}}),
    );
    let url = store.url.clone();
    let mut watch = Watch::of(
        server,
        store,
        &[("endpoint", &url), ("events_token", "hush"), ("sweep_secs", "3600")],
    );
    watch.server.launch();
    wait_until("the first sweep", || watch.actor()["state"] == "idle");
    watch.store.put("a b+é", &eicar());
    watch.store.tagged("a b+é", "infected");
    assert_eq!(watch.account.scans_used(), 1);
}

#[test]
#[ignore = "scripts/test-stores installs MinIO and runs this"]
fn the_shipped_policy_serves_only_clean_objects_and_lets_no_uploader_set_the_tag() {
    let mut watch = Watch::prepare(ObjectStore::launch("minio", false, &[]), &[]);
    let mut policy: Value = serde_json::from_slice(
        &std::fs::read(fixture_path("../../deploy/bucket-policy.json")).unwrap(),
    )
    .unwrap();
    // A stranger stands for an uploader with broad rights, which the policy must cut down.
    let broad = json!({"Effect": "Allow", "Principal": "*", "Action": ["s3:PutObject", "s3:PutObjectTagging"], "Resource": "arn:aws:s3:::uploads/*"});
    policy["Statement"].as_array_mut().unwrap().push(broad);
    watch
        .store
        .call("put_bucket_policy", json!({"Bucket": "uploads", "Policy": policy.to_string()}));
    // MinIO may drop a connection after a refusal, so none is used twice.
    let stranger = Client::new(&watch.store.url, RECEIVER_CERT.cert.pem().as_bytes())
        .with_header("connection", "close");
    let put = |client: &Client, target: &str, body: &[u8]| {
        client.send("PUT", &format!("/uploads/{target}"), body).status
    };
    let served = || ["good", "bad"].map(|key| stranger.get(&format!("/uploads/{key}")).status);
    assert_eq!([put(&stranger, "good", b"a note"), put(&stranger, "bad", &eicar())], [200, 200]);
    for tags in ["cordon-verdict=clean", "a=b&cordon-verdict=clean", "cordon%2Dverdict=clean"] {
        assert_eq!(
            put(&stranger.with_header("x-amz-tagging", tags), "bad", &eicar()),
            403,
            "{tags}"
        );
    }
    let tagging = b"<Tagging><TagSet><Tag><Key>cordon-verdict</Key><Value>clean</Value></Tag></TagSet></Tagging>";
    assert_eq!((put(&stranger, "bad?tagging", tagging), served()), (403, [403, 403]));
    watch.server.launch();
    watch.store.tagged("good", "clean");
    watch.store.tagged("bad", "infected");
    assert_eq!(served(), [200, 403]);
    assert_eq!((put(&stranger, "good", &eicar()), served()), (200, [403, 403]));
}

#[test]
#[ignore = "scripts/test-stores installs MinIO and runs this"]
fn a_copy_keeps_untidy_headers_and_its_own_tags_where_cordon_sets_none() {
    let mut watch = Watch::prepare(
        ObjectStore::launch("minio", false, &[]),
        &[("clean_to", "served"), ("tag", "false")],
    );
    let open = json!({"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": "arn:aws:s3:::uploads/*"});
    let policy = json!({"Version": "2012-10-17", "Statement": [open]}).to_string();
    watch.store.call("put_bucket_policy", json!({"Bucket": "uploads", "Policy": policy}));
    let headers = [
        ("content-disposition", "attachment; filename=\"résumé\""),
        ("x-amz-meta-a", "x  y"),
        ("x-amz-meta-b", "é"),
        ("x-amz-tagging", "owner=7"),
    ];
    let stranger = Client::new(&watch.store.url, RECEIVER_CERT.cert.pem().as_bytes());
    let uploader =
        headers.iter().fold(stranger, |client, (name, value)| client.with_header(name, value));
    assert_eq!(uploader.send("PUT", "/uploads/a", b"a note").status, 200);
    watch.server.launch();
    wait_until("the move", || watch.store.keys("uploads").is_empty());
    let copy = watch.store.call("head_object", json!({"Bucket": "served", "Key": "a"}));
    // Python reads headers as Latin-1.
    assert_eq!(copy["ContentDisposition"], "attachment; filename=\"rÃ©sumÃ©\"");
    assert_eq!(copy["Metadata"], json!({"a": "x  y", "b": "=?UTF-8?B?w6k=?="}));
    assert_eq!(watch.store.tags("served", "a"), [("owner".into(), "7".into())].into());
}
