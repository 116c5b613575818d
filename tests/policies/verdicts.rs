//! How rules, thresholds and gaps come to one verdict.

use super::*;

fn under(account: &Client, policy: Value, file: &[u8]) -> Value {
    set_policy(account, "default", policy);
    account.scan(file)
}

#[test]
fn types_and_sizes_are_judged_anew_for_a_cached_file() {
    let server = Server::start();
    let (account, photo) = (server.account("pro"), sample("benign.jpg"));
    assert_eq!(outcome(&account.scan(&photo)), "clean");
    for (policy, expected) in [
        (json!({"allow_types": ["image/png"]}), "blocked allow_types"),
        (json!({"allow_types": ["IMAGE/JPEG"], "max_bytes": photo.len()}), "clean"),
        (json!({"allow_types": ["image/*"], "max_bytes": photo.len() - 1}), "blocked max_bytes"),
    ] {
        let scan = under(&account, policy, &photo);
        assert_eq!((outcome(&scan).as_str(), &scan["deduplicated"]), (expected, &json!(true)));
    }
    let drawing = forms::svg("");
    assert_eq!(outcome(&account.scan(&drawing)), "blocked allow_types");
    assert_eq!(
        outcome(&under(&account, json!({"allow_types": ["image/svg+xml"]}), &drawing)),
        "clean"
    );
    assert_eq!(account.get("/v1/scans?verdict=blocked").ok()["scans"].as_array().unwrap().len(), 3);
}

#[test]
fn findings_outrank_blocked_and_blocked_outranks_a_gap() {
    let server = Server::start();
    let account = server.account("pro");
    set_policy(&account, "default", json!({"max_bytes": 1}));
    assert_eq!(outcome(&account.scan(&eicar())), "infected max_bytes");
    assert_eq!(outcome(&account.scan(&sample("explicit.png"))), "nsfw max_bytes");
    let half_read = account.scan(&sample("explicit.png")[..40]);
    assert_eq!(
        keys(&half_read),
        [
            "completed_at",
            "file_hash",
            "policy",
            "publishable",
            "reasons",
            "scan_id",
            "status",
            "verdict",
            "virus"
        ]
    );
    assert_eq!(outcome(&half_read), "blocked max_bytes");
    assert_eq!(
        keys(&under(&account, json!({}), &locked_pdf())),
        ["publishable", "reasons", "scan_id", "status", "verdict"]
    );
}

#[test]
fn a_rule_that_could_not_be_checked_never_passes() {
    let server = Server::start();
    let account = server.account("pro");
    assert_eq!(outcome(&under(&account, json!({"unreadable": "allow"}), &locked_pdf())), "clean");
    let strict = json!({"unreadable": "allow", "deny": ["script"]});
    assert_eq!(outcome(&under(&account, strict, &locked_pdf())), "failed");
    // Both engines read this in full, and only the search for scripts gives up.
    let page = format!("<html>{}", "<!--</style>-->".repeat(200)).into_bytes();
    let scan = account.scan(&page);
    assert_eq!(outcome(&scan), "failed");
    assert_eq!(account.get(&path_of(&scan, "/report")).ok()["gaps"][0]["reason"], "limit_exceeded");
    assert_eq!(outcome(&under(&account, json!({}), &page)), "clean");
}

#[test]
fn thresholds_move_and_null_turns_a_category_off() {
    let server = Server::start();
    let account = server.account("pro");
    for (nsfw, file, expected) in [
        (json!({"suggestive_threshold": 0.01}), "benign.jpg", json!(["suggestive"])),
        (json!({"explicit_threshold": 0.5}), "suggestive.png", json!(["explicit_nudity"])),
        (json!({"suggestive_threshold": null}), "suggestive.png", json!([])),
        (json!({"suggestive_threshold": null}), "explicit.png", json!(["explicit_nudity"])),
        (json!({"violence_threshold": null}), "violence.png", json!([])),
    ] {
        let scan = under(&account, json!({"nsfw": nsfw}), &sample(file));
        assert_eq!(scan["nsfw"]["categories"], expected, "{nsfw} {file}");
    }
}

#[test]
fn a_pasted_picture_is_found_by_default_and_the_report_gives_its_region() {
    let server = Server::start();
    let account = server.account("pro");
    for file in [fixture("collage.jpg"), fixture("screenshot.png")] {
        let report = account.report(&text(&account.scan(&file)["scan_id"]));
        assert_eq!(
            [&report["verdict"], &report["nsfw"]["pictures_classified"]],
            [&json!("nsfw"), &json!(1)]
        );
        let region = &report["nsfw"]["findings"][0]["location"]["region"];
        let crop = format!(
            "-vf crop={}:{}:{}:{}",
            region["width"], region["height"], region["left"], region["top"]
        );
        let alone = account.report(&text(
            &account.scan(&crate::formats::forms::ffmpeg(&file, &crop, "png"))["scan_id"],
        ));
        assert_eq!(alone["nsfw"]["findings"][0]["location"], json!({}));
    }
}

#[test]
fn tiles_catch_a_picture_without_straight_edges_whatever_the_cache_holds() {
    let server = Server::start();
    let account = server.account("pro");
    let file = crate::formats::forms::ffmpeg(&fixture("collage.jpg"), "-vf gblur=sigma=4", "png");
    for (nsfw, expected) in [
        (json!({}), "clean"),
        (json!({"tiles": true}), "nsfw"),
        (json!({"tiles": true, "tile_threshold": 0.99}), "clean"),
        (json!({"tiles": false}), "clean"),
    ] {
        assert_eq!(outcome(&under(&account, json!({"nsfw": nsfw}), &file)), expected, "{nsfw}");
    }
}
