//! A `data_dir` that is full, or that refuses writes.

use std::fs;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::*;

/// Past the file size limit its writes fail, instead of raising a signal.
fn start_ignoring_file_size_signal() -> Server {
    let mut server = Server::prepare(&[]);
    server.launch_command(serve_under(&server, &["sh", "-c", r#"trap "" XFSZ; exec "$@""#, "sh"]));
    server.wait_until_ready();
    server
}

fn limit_file_size(server: &Server, current: Option<u64>) {
    let limit = Rlimit { current, maximum: None };
    prlimit(Pid::from_raw(server.pid() as i32), Resource::Fsize, limit).unwrap();
}

#[test]
fn a_write_that_only_the_journal_could_take_is_kept() {
    let mut server = start_ignoring_file_size_signal();
    let account = server.account("pro");
    // sled's log soon outgrows this, but the journal stays within it.
    limit_file_size(&server, Some(512 << 10));
    let mut accepted = Vec::new();
    for _ in 0..2000 {
        match try_presign(&account) {
            reply if reply.status == 200 => accepted.push(text(&reply.ok()["scan_id"])),
            refused => {
                refused.error(503);
                break;
            }
        }
    }
    assert!(server.log().contains("a synced write did not reach sled"));
    limit_file_size(&server, None);
    accepted.push(eventually("the store to recover", || {
        Some(try_presign(&account))
            .filter(|reply| reply.status == 200)
            .map(|reply| text(&reply.ok()["scan_id"]))
    }));
    for _ in 0..2 {
        assert_eq!(account.scans_used(), accepted.len() as u64);
        assert!(accepted.iter().rev().take(100).all(|id| account.status(id) == "awaiting_upload"));
        assert_store_is_sound(&server);
        server.crash_and_restart();
    }
}

#[test]
fn a_write_that_fails_inside_the_database_is_refused_rolled_back_and_recovered_from() {
    let mut server = start_ignoring_file_size_signal();
    let account = server.account("pro");
    let mut accepted = 0;
    for _ in 0..3 {
        let kept = text(&account.scan(&unique_file())["scan_id"]);
        limit_file_size(&server, Some(1));
        for _ in 0..3 {
            let refused = try_presign(&account);
            refused.error(503);
            assert_ne!(refused.header("retry-after"), "");
        }
        limit_file_size(&server, None);
        eventually("the store to recover", || {
            Some(try_presign(&account)).filter(|reply| reply.status == 200)
        });
        accepted += 2;
        assert_eq!(account.finished(&kept)["verdict"], "clean");
        assert_eq!(account.scans_used(), accepted);
    }
    server.crash_and_restart();
    assert_eq!(account.scans_used(), accepted);
    assert_store_is_sound(&server);
}

#[test]
fn a_full_disk_gives_503_and_the_service_recovers_by_itself() {
    let mut server =
        Server::prepare(&[("admin.token", "token"), ("virus.hang_timeout_secs", "600")]);
    launch_with_small_disk(&mut server, "data", "size=48m");
    server.set("data_dir", from_outside(&server, "data").display());
    server.wait_until_ready();
    let account = server.account("pro");

    let too_big = account.submit("?wait=60", &vec![b'x'; 40 << 20], &[]);
    assert!(too_big.error(503).contains("disk is full"));
    wait_until("an empty spool", || server.spooled_files().is_empty());

    // Many small files at once leave room for their own results, and for another account.
    let (hog, paused) = (server.account("pro"), server.pause_clamd());
    let flood =
        || hog.submit("?wait=0", &[unique_file(), vec![b'x'; 250_000]].concat(), &[]).status;
    let statuses: Vec<u16> = std::thread::scope(|threads| {
        let uploads: Vec<_> = (0..200).map(|_| threads.spawn(flood)).collect();
        uploads.into_iter().map(|upload| upload.join().unwrap()).collect()
    });
    assert!(statuses.contains(&200) && statuses.iter().all(|status| [200, 503].contains(status)));
    assert!(statuses.contains(&503));
    server.account("pro").start_scan(&unique_file(), &[]);
    drop(paused);
    wait_until("an empty spool", || server.spooled_files().is_empty());

    let paused = server.pause_clamd();
    let in_flight = account.start_scan(&eicar(), &[]);
    let ballast = server.data_dir().join("ballast");
    fs::write(&ballast, vec![0; 48 << 20]).unwrap_err();
    let refused = account.submit("?wait=60", &unique_file(), &[]);
    assert!(
        refused.error(503).contains("disk is full") && !refused.header("retry-after").is_empty()
    );
    drop(paused);
    wait_until("a commit to fail", || server.log().contains("a commit failed"));
    // Its verdict is known by now, but not on disk, so it must not be shown.
    assert_eq!(account.status(&in_flight), "scanning");

    fs::remove_file(ballast).unwrap();
    assert_eq!(account.finished(&in_flight)["verdict"], "infected");
    assert_eq!(account.scan(&unique_file())["verdict"], "clean");
    assert_eq!(account.scans_used(), 2);
    assert_store_is_sound(&server);
}
