//! Changes of signatures and models, and the engines' processes.

use super::*;

#[test]
fn a_new_signature_catches_the_file_that_was_cached_as_clean() {
    let server = Server::start();
    let (account, file) = (server.account("pro"), unique_file());
    assert_eq!(account.scan(&file)["verdict"], "clean");
    assert_eq!(report_on(&account, &file)["deduplicated"], true);
    add_signature(&server, "local.hsb", &file);
    let report = eventually("the new signature", || {
        Some(report_on(&account, &file)).filter(|report| report["verdict"] != "clean")
    });
    assert_eq!(outcome(&report), "infected");
    assert_eq!(report["virus"]["signature"], "Test.Marked.UNOFFICIAL");
}

#[test]
fn other_thresholds_and_a_second_model_judge_a_cached_file_afresh() {
    let mut server = Server::start();
    let (key, file) = (server.account("pro").key, sample("suggestive.png"));
    let judge =
        |server: &Server| report_on(&server.anonymous().with_key(&key), &file)["nsfw"].take();
    assert_eq!(judge(&server)["categories"], json!(["suggestive"]));

    server.set("nsfw.explicit_threshold", 0.6);
    server.crash_and_restart();
    assert_eq!(judge(&server)["categories"], json!(["explicit_nudity"]));

    let manifests = Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/engines/manifests");
    server.set("nsfw.manifest", manifests.join("open-nsfw.toml").display());
    server.crash_and_restart();
    let judged = judge(&server);
    assert!(text(&judged["model_version"]).contains("open-nsfw"), "{judged}");
    assert_eq!(judged["categories"], json!([]));
    // What Pillow and onnxruntime compute.
    let photo = report_on(&server.anonymous().with_key(&key), &sample("benign.jpg"));
    assert!((photo["nsfw"]["scores"]["nsfw"].as_f64().unwrap() - 0.0179).abs() < 0.003, "{photo}");
}

#[test]
fn no_child_outlives_a_killed_server() {
    let mut server = Server::start();
    check(&server.account("pro"), [("album", sample("album.zip"), "nsfw")]);
    let (clamd, children) = (server.clamd_pid(), descendants(server.pid()));
    assert!(children.contains(&clamd) && children.len() > 1, "no decoder in {children:?}");
    server.kill();
    let has_ended = |pid: &u32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status"));
        status.ok().is_none_or(|status| status.contains("(zombie)"))
    };
    wait_until("the children to end", || children.iter().all(has_ended));
    // The next start removes what the killed server left in the temporary folder.
    server.launch();
    server.wait_until_ready();
}
