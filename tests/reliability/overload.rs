use std::io::Write;
use std::process::{Child, Command, Stdio};

use super::*;

#[track_caller]
fn assert_overloaded(reply: &Reply, what: &str) {
    assert!(reply.error(503).contains(what), "{reply:?}");
    assert!(reply.header("retry-after").parse::<u32>().unwrap() > 0);
}

fn gauge(server: &Server, queue: &str) -> u32 {
    let (metrics, name) =
        (server.admin().get("/metrics").body, format!("cordon_queue_depth{{queue=\"{queue}\"}} "));
    metrics.lines().find_map(|line| line.strip_prefix(&name)).unwrap().parse().unwrap()
}

#[test]
fn unfinished_scans_are_limited_for_each_account_and_in_all() {
    let server = Server::with(&[
        ("capacity.unfinished_scans", "3"),
        ("capacity.unfinished_scans_per_account", "2"),
    ]);
    let (hog, other) = (server.account("pro"), server.account("pro"));
    let (first, _) = (presign(&hog).0, presign(&hog));
    assert_overloaded(&hog.submit("?wait=5", &unique_file(), &[]), "unfinished scans");
    presign(&other);
    assert_overloaded(&try_presign(&other), "unfinished scans");
    assert_eq!((hog.scans_used(), other.scans_used()), (2, 1));

    hog.send("DELETE", &format!("/v1/scan/{first}"), b"").ok();
    assert_eq!(hog.scan(&unique_file())["verdict"], "clean");
}

#[test]
fn spool_bytes_are_limited_for_each_account_and_in_all() {
    let server = Server::with(&[
        ("capacity.spool_bytes", "2500000"),
        ("capacity.spool_bytes_per_account", "1500000"),
    ]);
    let accounts = [(); 3].map(|()| server.account("pro"));
    let (paused, file) = (server.pause_clamd(), vec![b'x'; 1_000_000]);
    let first = accounts[0].start_scan(&file, &[]);
    assert_overloaded(&accounts[0].submit("?wait=0", &file, &[]), "bytes waiting");
    accounts[1].start_scan(&file, &[]);
    assert_overloaded(&accounts[2].submit("?wait=0", &file, &[]), "bytes waiting");
    assert_eq!((server.spooled_files().len(), accounts[2].scans_used()), (2, 0));

    drop(paused);
    accounts[0].finished(&first);
    wait_until("an empty spool", || server.spooled_files().is_empty());
    assert_eq!(accounts[2].scan(&file)["verdict"], "clean");
}

#[test]
fn waiting_requests_are_limited_for_each_account_and_in_all() {
    let server = Server::with(&[
        ("capacity.waiting_requests", "2"),
        ("capacity.waiting_requests_per_account", "1"),
    ]);
    let accounts = [(); 3].map(|()| server.account("pro"));
    let scans = accounts.each_ref().map(|account| presign(account));
    let poll = |index: usize| accounts[index].get(&format!("/v1/scan/{}?wait=60", scans[index].0));
    std::thread::scope(|threads| {
        let first = threads.spawn(|| poll(0));
        wait_until("one waiter", || gauge(&server, "waiting_requests") == 1);
        assert_overloaded(&accounts[0].submit("?wait=5", &unique_file(), &[]), "waiting requests");
        let second = threads.spawn(|| poll(1));
        wait_until("two waiters", || gauge(&server, "waiting_requests") == 2);
        assert_overloaded(&poll(2), "waiting requests");

        for (waiter, (_, upload_url)) in [first, second].into_iter().zip(&scans) {
            server.anonymous().send("PUT", upload_url, &unique_file()).ok();
            assert_eq!(waiter.join().unwrap().ok()["verdict"], "clean");
        }
    });
    assert_eq!(accounts[0].scans_used(), 1);
}

/// A PUT that has sent part of its file, and then nothing.
fn stalled_put(server: &Server, upload_url: &str) -> Child {
    let mut curl = Command::new("curl");
    curl.args(["-s", "--http1.1", "-T", "-", "--cacert"]).arg(server.ca_file()).arg(upload_url);
    let mut curl = curl.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    curl.stdin.as_mut().unwrap().write_all(&vec![b'x'; 4 << 20]).unwrap();
    curl
}

#[test]
fn stalled_uploads_are_limited_and_then_cut_off() {
    let mut server =
        Server::with(&[("capacity.uploads", "2"), ("capacity.uploads_per_account", "1")]);
    let accounts = [(); 3].map(|()| server.account("pro"));
    let urls = [presign(&accounts[0]).1, presign(&accounts[1]).1];
    let mut stalled = vec![stalled_put(&server, &urls[0])];
    wait_until("one upload", || gauge(&server, "uploads") == 1);
    assert_overloaded(&accounts[0].submit("?wait=5", &unique_file(), &[]), "uploads in progress");
    stalled.push(stalled_put(&server, &urls[1]));
    wait_until("two uploads", || gauge(&server, "uploads") == 2);
    assert_overloaded(&accounts[2].submit("?wait=5", &unique_file(), &[]), "uploads in progress");

    server.set("upload.stall_secs", 1);
    server.crash_and_restart();
    stalled.push(stalled_put(&server, &urls[0]));
    wait_until("the stalled upload's refusal", || server.log().contains("status=408"));
    assert_eq!((server.spooled_files().len(), gauge(&server, "uploads")), (0, 0));
    server.anonymous().send("PUT", &urls[0], &unique_file()).ok();
    for mut curl in stalled {
        curl.kill().unwrap();
        curl.wait().unwrap();
    }
}

#[test]
fn the_defaults_admit_a_hundred_waiting_requests_from_one_account() {
    let server = Server::with(&[("virus.hang_timeout_secs", "600")]);
    let (account, paused) = (server.account("pro"), server.pause_clamd());
    std::thread::scope(|threads| {
        let requests: Vec<_> =
            (0..120).map(|_| threads.spawn(|| account.scan(&unique_file()))).collect();
        wait_until("all of them to wait", || gauge(&server, "waiting_requests") == 120);
        drop(paused);
        requests
            .into_iter()
            .for_each(|request| assert_eq!(request.join().unwrap()["verdict"], "clean"));
    });
    assert_eq!(account.scans_used(), 120);
}
