use std::fs;
use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::*;

/// `cordon serve` with this server's settings, as the last arguments of another program.
fn serve_under(server: &Server, wrapper: &[&str]) -> Command {
    let serve = server.command(&["serve"]);
    let mut command = Command::new(wrapper[0]);
    command.args(&wrapper[1..]).arg(serve.get_program()).args(serve.get_args());
    command.envs(serve.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.current_dir(server.dir.path());
    command
}

fn start_traced() -> Server {
    let mut server = Server::prepare(&[]);
    let strace = ["strace", "-D", "-f", "-yy", "--seccomp-bpf", "-o", "trace", "-e"];
    let calls = "trace=fsync,fdatasync,pwrite64,write,writev,sendto,unlink,unlinkat";
    server.launch_command(serve_under(&server, &[&strace[..], &[calls]].concat()));
    server.wait_until_ready();
    server
}

#[test]
fn the_file_its_name_and_its_record_are_synced_in_that_order_before_the_reply() {
    let server = start_traced();
    let (account, paused) = (server.account("pro"), server.pause_clamd());
    let id = account.start_scan(&unique_file(), &[VIRUS_ONLY]);
    drop(paused);
    account.finished(&id);

    let steps = eventually("the upload's deletion in the trace", || {
        let trace = fs::read_to_string(server.dir.path().join("trace")).unwrap();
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
fn sled_is_synced_before_the_journal_is_emptied_and_that_is_synced_before_the_next_entry() {
    let mut server = start_traced();
    let account = server.account("pro");
    for _ in 0..180 {
        account.submit("?wait=60", &unique_file(), &[VIRUS_ONLY]).ok();
    }
    server.terminate();

    let trace = fs::read_to_string(server.dir.path().join("trace")).unwrap();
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

/// The sizes lie around the steps from one write to clamd to several, from a session to a
/// connection for each file, and from memory to the
/// spool. There are more middling files at once than have a place in memory.
#[test]
fn every_file_gets_its_own_verdict_whether_it_waited_in_memory_or_on_disk() {
    let mut server = Server::start();
    let account = server.account("pro");
    let steps = [1 << 10, 32 << 10, 64 << 10, 256 << 10, 2 << 20]
        .into_iter()
        .flat_map(|size| size - 1..=size + 1);
    let sizes: Vec<usize> = steps.chain([300_000; 48]).chain([200; 20]).collect();
    let file = |index: usize| {
        let (end, verdict) =
            if index.is_multiple_of(3) { (eicar(), "infected") } else { (Vec::new(), "clean") };
        let mut bytes = unique_file();
        bytes.resize(sizes[index] - end.len(), 0);
        ([bytes, end].concat(), verdict)
    };
    for query in ["?wait=60", "?wait=0"] {
        let (files, paused): (Vec<_>, _) =
            ((0..sizes.len()).map(file).collect(), server.pause_clamd());
        let (account, used) = (&account, account.scans_used());
        let ids: Vec<String> = std::thread::scope(|threads| {
            let submit =
                |bytes| threads.spawn(move || account.submit(query, bytes, &[VIRUS_ONLY]).ok());
            let requests: Vec<_> = files.iter().map(|(bytes, _)| submit(&bytes[..])).collect();
            wait_until("all to be stored", || account.scans_used() == used + sizes.len() as u64);
            // Without a wait, clamd stays frozen until the server has been killed.
            if query == "?wait=60" {
                signal(server.clamd_pid(), rustix::process::Signal::CONT);
            }
            requests.into_iter().map(|request| text(&request.join().unwrap()["scan_id"])).collect()
        });
        server.crash_and_restart();
        drop(paused);
        for (id, (bytes, verdict)) in ids.iter().zip(&files) {
            let scan = account.finished(id);
            assert_eq!(
                (&scan["verdict"], &scan["file_hash"]),
                (&json!(verdict), &json!(sha256(bytes)))
            );
        }
    }
}

#[test]
fn a_restart_removes_orphans_and_fails_only_the_scans_whose_files_are_damaged() {
    let (mut server, receiver) = (Server::start(), Receiver::start());
    let (account, _paused) = (server.account("pro"), server.pause_clamd());
    let start = || {
        account.start_scan(&[unique_file(), eicar()].concat(), &[("webhook_url", &receiver.url())])
    };
    let ids = [start(), start(), start()];
    server.kill();
    let mut files = server.spooled_files();
    files.sort();
    fs::remove_file(&files[0]).unwrap();
    fs::write(&files[1], "cut short").unwrap();
    fs::write(server.data_dir().join("spool/upl_01JFXK3M9Q7W2E5R8T1Y4V6B0N"), "half an upload")
        .unwrap();

    server.launch();
    for id in &ids[..2] {
        assert_eq!(account.finished(id), json!({"scan_id": id, "status": "failed"}));
        assert_eq!(account.report(id)["failure"]["reason"], "file_lost");
    }
    assert_eq!(account.finished(&ids[2])["verdict"], "infected");
    let verdicts: Vec<Value> =
        receiver.wait_for(3).iter().map(|delivery| delivery.json()["verdict"].clone()).collect();
    assert_eq!(verdicts.iter().filter(|verdict| *verdict == "failed").count(), 2);
    wait_until("an empty spool", || server.spooled_files().is_empty());
}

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
    // A small disk in a mount namespace of its own, which needs no privileges and leaves no trace.
    let mount = r#"mkdir data && mount -t tmpfs -o size=48m tmpfs data && exec "$@""#;
    let unshare: &[&str] =
        if rustix::process::geteuid().is_root() { &["unshare", "-m"] } else { &["unshare", "-mr"] };
    server.launch_command(serve_under(&server, &[unshare, &["sh", "-c", mount, "sh"]].concat()));
    server.set("data_dir", format!("/proc/{}/root{}", server.pid(), server.data_dir().display()));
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
