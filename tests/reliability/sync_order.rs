//! What reaches the disk, and in which order, as strace sees it.

use std::fs;

use super::*;

const STRACE: [&str; 7] = ["strace", "-D", "-f", "-yy", "--seccomp-bpf", "-o", "trace"];

fn start_traced() -> Server {
    let mut server = Server::prepare(&[]);
    let calls = "trace=fsync,fdatasync,pwrite64,write,writev,sendto,sendmsg,unlink,unlinkat";
    server.launch_command(serve_under(&server, &[&STRACE[..], &["-e", calls]].concat()));
    server.wait_until_ready();
    server
}

fn trace(server: &Server) -> String {
    fs::read_to_string(server.dir.path().join("trace")).unwrap()
}

#[test]
fn the_file_its_name_and_its_record_are_synced_in_that_order_before_the_reply() {
    let server = start_traced();
    let (account, paused) = (server.account("pro"), server.pause_clamd());
    let id = account.start_scan(&unique_file(), &[VIRUS_ONLY]);
    drop(paused);
    account.finished(&id);

    let steps = eventually("the upload's deletion in the trace", || {
        let trace = trace(&server);
        let mut steps: Vec<&str> =
            trace.lines().filter_map(step).skip_while(|step| *step != "write file").collect();
        steps.dedup();
        steps.contains(&"delete file").then_some(steps)
    });
    let admission =
        ["write file", "sync file", "sync folder", "write record", "sync record", "reply"];
    assert_eq!(steps[..6], admission);
    let ending: Vec<&str> = steps[6..].iter().copied().filter(|step| *step != "reply").collect();
    assert_eq!(ending, ["write record", "sync record", "delete file"]);
}

#[test]
fn the_actors_thread_never_touches_the_data() {
    let mut server = Server::prepare(&[]);
    server.launch_command(serve_under(
        &server,
        &[&STRACE[..], &["-e", "trace=%file,%desc"]].concat(),
    ));
    server.wait_until_ready();
    let (account, receiver, before) =
        (server.account("pro"), Receiver::start(), trace(&server).len());
    account.start_scan(&sample("benign.jpg"), &[("webhook_url", &receiver.url())]);
    receiver.wait_for(1);
    wait_until("the deletion", || {
        trace(&server).lines().any(|line| step(line) == Some("delete file"))
    });
    // They run on the process's first thread.
    let (trace, actors) = (trace(&server), format!("{} ", server.pid()));
    let own: Vec<&str> = trace[before..].lines().filter(|line| line.starts_with(&actors)).collect();
    assert!(!own.is_empty());
    assert_eq!(own.iter().find(|line| line.contains("/data/")), None);
}

#[test]
fn a_start_whose_sync_fails_leaves_no_cached_page_for_the_next_to_recover_from() {
    let mut server = Server::start();
    let account = server.account("pro");
    let id = text(&account.scan(&unique_file())["scan_id"]);
    server.kill();

    let log = server.data_dir().join("db/db").display().to_string();
    let fault = ["-P", &log, "-e", "trace=fdatasync,fadvise64", "-e", "inject=fdatasync:error=EIO"];
    let failed = serve_under(&server, &[&STRACE[..], &fault].concat()).output().unwrap();
    assert!(String::from_utf8_lossy(&failed.stderr).contains("Input/output error"));
    wait_until("the pages to be dropped", || trace(&server).contains("POSIX_FADV_DONTNEED"));
    server.launch();
    assert_eq!(account.finished(&id)["verdict"], "clean");
}

#[test]
fn sled_is_synced_before_the_journal_is_emptied_and_that_is_synced_before_the_next_entry() {
    let mut server = start_traced();
    let account = server.account("pro");
    for _ in 0..180 {
        account.submit("?wait=60", &unique_file(), &[VIRUS_ONLY]).ok();
    }
    server.terminate();

    let trace = trace(&server);
    let steps = trace.lines().filter_map(|line| match step(line) {
        // The salt is 16 bytes at offset 8.
        Some("write record") if line.contains(", 16, 8") => Some("write salt"),
        None if line.contains("/db/db>") && line.contains("fdatasync(") => Some("sync sled"),
        None if line.contains("/db/db>") => Some("write sled"),
        step => step.filter(|step| step.ends_with("record")),
    });
    let mut steps: Vec<&str> = steps.collect();
    steps.dedup();
    let emptyings: Vec<&[&str]> = steps.windows(4).filter(|four| four[2] == "write salt").collect();
    // Three of them are at the first start.
    assert!(emptyings.len() >= 5, "{steps:?}");
    for emptying in emptyings {
        assert_eq!(emptying, ["write sled", "sync sled", "write salt", "sync record"]);
    }
}

fn step(line: &str) -> Option<&'static str> {
    let (call, arguments) = line.split_once(' ')?.1.trim_start().split_once('(')?;
    let target = arguments.split([',', ')']).next()?.trim_end_matches(" <unfinished ...>");
    Some(match call {
        "unlink" | "unlinkat" if arguments.contains("/spool/") => "delete file",
        "fsync" if target.ends_with("/spool>") => "sync folder",
        "fdatasync" if target.contains("/spool/") => "sync file",
        "fdatasync" if target.ends_with("/db/journal>") => "sync record",
        "pwrite64" if target.ends_with("/db/journal>") => "write record",
        "write" if target.contains("/spool/") => "write file",
        "write" | "writev" | "sendto" if target.contains("<TCP:") => "reply",
        _ => return None,
    })
}
