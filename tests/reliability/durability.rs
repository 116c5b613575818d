use std::fs;

use super::*;

/// The sizes lie around the steps from one write to clamd to several, from a session to a
/// connection for each file, and from memory to the spool. There are more middling files at once
/// than have a place in memory.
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
