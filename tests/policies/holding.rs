//! Files that are kept after their scans.

use super::*;

fn held(account: &Client, file: &[u8], secs: &str) -> Value {
    scan_named(account, "é a.html", file, &[("hold_secs", secs)])
}

#[test]
fn a_held_file_outlasts_a_crash_a_backup_and_a_repair_and_goes_with_its_scan() {
    let mut server = Server::start();
    let (account, file) = (server.account("pro"), unique_file());
    set_policy(&account, "default", json!({"hold_secs": 3600}));
    let (first, cached) = (account.scan(&file), held(&account, &file, "3600"));
    let (unheld, infected) = (held(&account, &file, "0"), account.scan(&eicar()));
    review(&account, &first, "block");
    assert_eq!(cached["deduplicated"], true);
    let download = account.get(&path_of(&cached, "/file"));
    let name = "attachment; filename=\"__a.html\"; filename*=UTF-8''%C3%A9%20a%2Ehtml";
    assert_eq!(
        [download.header("content-disposition"), download.header("content-type")],
        [name, "application/octet-stream"]
    );
    server.account("pro").get(&path_of(&first, "/file")).error(404);

    server.kill();
    for args in [&["repair", "--accept-loss"][..], &["backup", "copy"]] {
        assert!(server.command(args).output().unwrap().status.success(), "{args:?}");
    }
    std::fs::remove_dir_all(server.data_dir().join("db")).unwrap();
    std::fs::remove_dir_all(server.data_dir().join("spool")).unwrap();
    assert!(server.command(&["restore", "copy"]).output().unwrap().status.success());
    server.launch();
    assert_eq!(server.admin().get("/admin/check").ok()["problems"], json!([]));
    assert_eq!(outcome(&held(&account, &file, "0")), "blocked block_list");
    account.get("/v1/policies/default").ok();
    for scan in [&first, &cached] {
        assert_eq!(account.get(&path_of(scan, "/file")).body.as_bytes(), file);
    }
    for scan in [&unheld, &infected] {
        assert_eq!(account.get(&path_of(scan, "/file")).error(404), "This scan's file is not held");
    }
    account.send("DELETE", &path_of(&first, ""), b"").ok();
    assert_eq!(server.spooled_files().len(), 1);
    std::fs::remove_file(&server.spooled_files()[0]).unwrap();
    assert_eq!(server.admin().get("/admin/check").ok()["problem_count"], 1);
}

#[test]
fn held_files_take_the_accounts_disk_share_until_their_time_is_up() {
    let mut server = Server::with(&[("capacity.spool_bytes_per_account", "1000")]);
    let (account, other, file) = (server.account("pro"), server.account("pro"), [b'a'; 600]);
    let lasting = held(&account, &file, "3600");
    server.crash_and_restart();
    assert!(account.submit("?wait=0", &file, &[]).error(503).contains("held"));
    let brief = held(&other, &file, "1");
    wait_until("the file to go", || server.spooled_files().len() == 1);
    other.get(&path_of(&brief, "/file")).error(404);
    wait_until("the share to return", || other.submit("?wait=60", &file, &[]).status == 200);

    server.kill();
    server.use_lasting_certificate();
    let later = jiff::Timestamp::now() + std::time::Duration::from_secs(7200);
    server.launch_at(later.to_string().trim_end_matches('Z'));
    server.anonymous().with_key(&account.key).get(&path_of(&lasting, "/file")).error(404);
    wait_until("the file to go", || server.spooled_files().is_empty());
}
