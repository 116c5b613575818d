//! When a sanitized copy is publishable, where it goes, and for how long it is kept.

use super::forms::{svg, zip};
use super::*;

const TABLE: &[u8] = b"name,sum\nAda,=1+1\n";
const TABLE_AS_TEXT: &str = "name,sum\nAda,'=1+1\n";

fn account_with(server: &Server, steps: &[&str]) -> TestAccount {
    let account = server.account("pro");
    set_policy(&account, "default", json!({"deny": EVERY_DENIAL, "sanitize": steps}));
    account
}

#[test]
fn the_copy_is_forwarded_and_announced_at_no_charge_while_the_verdict_is_the_originals() {
    let (server, host) = (Server::start(), Receiver::start());
    let account = account_with(&server, &["active_content"]);
    let scan = scan_named(
        &account,
        "a.csv",
        TABLE,
        &[("forward_url", &host.url()), ("webhook_url", &host.url())],
    );
    let [put, webhook] = &host.wait_for(2)[..] else { panic!() };
    let copy = json!({"file_hash": sha256(TABLE_AS_TEXT.as_bytes()), "size": 19, "detected_type": "text/csv", "file_name": "a.csv", "removed": ["formulas"]});
    for told in [&scan, &webhook.json()] {
        assert_eq!(
            (&outcome(told)[..], &told["publishable"], &told["sanitized"]),
            ("blocked formula", &json!(true), &copy)
        );
        assert_eq!((&told["file_hash"], told.get("reasons")), (&json!(sha256(TABLE)), None));
    }
    assert_eq!((&put.body[..], account.scans_used()), (TABLE_AS_TEXT, 1));
    wait_until("the spool to empty", || server.spooled_files().is_empty());
    account.get(&path_of(&scan, "/sanitized")).error(404);
}

#[test]
fn a_virus_a_flagged_picture_a_block_or_a_gap_is_never_repaired() {
    let (server, storage) = (Server::start(), Receiver::start());
    let account = server.account("pro");
    set_policy(
        &account,
        "default",
        json!({"deny": ["script"], "sanitize": ["reencode", "active_content"], "unreadable": "allow"}),
    );
    let blocked = svg("<script>2</script>");
    review(&account, &scan_named(&account, "a", &blocked, &[]), "block");
    let hidden = |file: &[u8]| {
        svg(&format!(
            "<script href='data:application/zip;base64,{}'/>",
            forms::base64(&zip(&[("a", file)]))
        ))
    };
    let files = [
        (hidden(&eicar()), "virus"),
        (hidden(&sample("explicit.png")), "nsfw"),
        (hidden(&locked_pdf()), "password"),
        (blocked, "block_list"),
    ];
    for (file, code) in files {
        let scan = scan_named(&account, "a", &file, &[("forward_url", &storage.url())]);
        assert_eq!((&scan["publishable"], scan.get("sanitized")), (&json!(false), None), "{scan}");
        assert!(reasons(&scan).contains(code), "{scan}");
        account.get(&path_of(&scan, "/sanitized")).error(409);
    }
    assert_eq!(storage.deliveries().len(), 0);
}

#[test]
fn the_copys_own_scan_decides_and_a_failed_step_leaves_the_original_held() {
    let server = Server::start();
    let account = account_with(&server, &["reencode", "active_content"]);
    // No step looks inside a data: URL, and none covers a zip.
    let nested = svg(&format!(
        "<script/><image href='data:image/svg+xml;base64,{}'/>",
        forms::base64(&svg("<script/>"))
    ));
    let pages = forms::run(
        "tiffcp a a out.tiff",
        &[("a", &forms::ffmpeg(&sample("benign.jpg"), "-pix_fmt rgb24", "tiff"))],
        "out.tiff",
    );
    let files = [
        (nested, "script", "a script"),
        (pages, "not_sanitized", "several pages"),
        (zip(&[("a.csv", TABLE)]), "formula", ""),
    ];
    for (file, code, cause) in files {
        let scan = scan_named(&account, "a", &file, &[("hold_secs", "600")]);
        assert_eq!((&scan["publishable"], &reasons(&scan)[..]), (&json!(false), code));
        assert!(
            account.get(&path_of(&scan, "/report")).ok()["sanitize_errors"]
                .to_string()
                .contains(cause)
        );
        account.get(&path_of(&scan, "/sanitized")).error(409);
        assert!(account.get(&path_of(&scan, "/file")).bytes == file);
    }
}

#[test]
fn the_copy_follows_reviews_and_goes_with_its_scan() {
    let server = Server::start();
    let account = account_with(&server, &["metadata"]);
    let scan = scan_named(
        &account,
        "a.png",
        &tagged(&sample("explicit.png"), "png", PRIVATE_TAGS),
        &[("hold_secs", "600")],
    );
    let copy = || account.get(&path_of(&scan, "/sanitized"));
    copy().error(409);
    review(&account, &scan, "allow");
    assert_eq!(tags_of(&copy().bytes, "-FileType -GPSLatitude"), "PNG -");
    review(&account, &scan, "block");
    copy().error(409);
    account.send("DELETE", &path_of(&scan, ""), b"").ok();
    wait_until("the spool to empty", || server.spooled_files().is_empty());
}

#[test]
fn a_kill_while_the_copy_is_made_or_scanned_loses_nothing() {
    let mut server = Server::start();
    let account = account_with(&server, &["reencode"]);
    let photo = forms::ffmpeg(&sample("benign.jpg"), "-vf scale=4000:3000", "jpg");
    let is_at = |server: &Server, work: &str| {
        server.admin().get("/admin/actors").ok().to_string().contains(work)
    };
    let id = eventually("a kill during the step", || {
        let id = account.start_scan(&[photo.clone(), unique_file()].concat(), &[]);
        let is_sanitizing = eventually("the step", || {
            if is_at(&server, "sanitizing the file") {
                Some(true)
            } else {
                (account.status(&id) == "complete").then_some(false)
            }
        });
        is_sanitizing.then_some(id)
    });
    server.crash_and_restart();
    let scan = account.finished(&id);
    // The copy outlasts a restart and a compaction too.
    server.kill();
    assert!(server.command(&["compact"]).output().unwrap().status.success());
    server.launch();
    let copy = account.get(&path_of(&scan, "/sanitized")).bytes;
    assert_eq!(
        (&scan["sanitized"]["file_hash"], &tags_of(&copy, "-ImageSize")[..]),
        (&json!(sha256(&copy)), "4000x3000")
    );
    assert_eq!(server.admin().get("/admin/check").ok()["problems"], json!([]));
}

#[test]
fn undoing_a_block_frees_the_copies_of_those_bytes() {
    let server = Server::start();
    let account = account_with(&server, &["reencode"]);
    let scan = || scan_named(&account, "a.jpg", &sample("benign.jpg"), &[("hold_secs", "600")]);
    let first = scan();
    review(&account, &first, "block");
    let copy = path_of(&scan(), "/sanitized");
    account.get(&copy).error(409);
    account.send("DELETE", &path_of(&first, "/review"), b"").ok();
    assert_eq!(account.get(&copy).status, 200);
}

#[test]
fn a_copy_gets_its_types_name_unless_the_name_is_risky_and_its_own_faults_are_not_the_uploaders() {
    let server = Server::start();
    let account = account_with(&server, &["reencode"]);
    let picture = forms::png(&sample("benign.jpg"));
    assert_eq!(scan_named(&account, "a.jpg", &picture, &[])["sanitized"]["file_name"], "a.png");
    assert!(reasons(&scan_named(&account, "a.hta", &phone_photo(), &[])).contains("runnable_name"));
    set_policy(
        &account,
        "default",
        json!({"allow_types": ["image/heic", "image/png"], "sanitize": ["reencode"]}),
    );
    assert_eq!(reasons(&account.scan(&phone_photo())), "not_sanitized");
    let hopeless = json!({"allow_types": ["image/heic"], "sanitize": ["reencode"]});
    assert!(
        account.send_json("PUT", "/v1/policies/a", &hopeless).error(400).contains("JPEG and PNG")
    );
    let dark = account.scan(&tagged(&picture, "png", "-PNG:Gamma=1"));
    assert_eq!(tags_of(&account.get(&path_of(&dark, "/sanitized")).bytes, "-Gamma"), "1");
}
