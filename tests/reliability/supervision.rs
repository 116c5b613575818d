use rustix::process::Signal;

use super::*;

#[test]
fn the_actor_tree_shows_a_stuck_scan_and_every_actor_can_be_restarted_under_it() {
    let (server, receiver) =
        (Server::with(&[("virus.hang_timeout_secs", "600")]), Receiver::start());
    let (admin, account) = (server.admin(), server.account("pro"));
    let paused = server.pause_clamd();
    let id = account.start_scan(&eicar(), &[("webhook_url", &receiver.url())]);
    let (awaiting, upload_url) = presign(&account);

    let actors = eventually("a worker to take the file", || {
        let actors = admin.get("/admin/actors").ok()["actors"].as_array().unwrap().clone();
        let has_it = |actor: &Value| {
            actor["kind"] == "virus_engine" && actor["current_work"]["description"] == id
        };
        actors.iter().any(has_it).then_some(actors)
    });
    for kind in ["registry", "writer", "webhook", "virus_pool", "nsfw_engine", "scan"] {
        assert!(actors.iter().any(|actor| actor["kind"] == kind), "{kind}");
    }
    assert_eq!(actors.last().unwrap()["id"], awaiting);
    let scan_actor = admin.get(&format!("/admin/actors/{id}")).ok();
    assert_eq!(
        (&scan_actor["parent"], &scan_actor["state"]),
        (&json!("registry"), &json!("scanning"))
    );
    assert_eq!(scan_actor["transitions"][0]["state"], "pending");

    // More rounds than the restart budget, and than a scan's attempts.
    for round in 1..=12 {
        for actor in &actors {
            let restarted =
                admin.post(&format!("/admin/actors/{}/restart", text(&actor["id"]))).ok();
            assert!(restarted["restarts"].as_u64().unwrap() >= round, "{restarted}");
        }
    }
    drop(paused);

    assert_eq!(account.finished(&id)["verdict"], "infected");
    assert_eq!(receiver.wait_for(1)[0].json()["verdict"], "infected");
    server.anonymous().send("PUT", &upload_url, &unique_file()).ok();
    assert_eq!(account.finished(&awaiting)["verdict"], "clean");
    assert_eq!(account.scans_used(), 2);
    assert_eq!(admin.get(&format!("/admin/actors/{id}")).error(404), "Actor not found");
    assert_eq!(account.get("/admin/actors").status, 401);
    assert_store_is_sound(&server);
}

#[test]
fn scans_outlast_a_killed_clamd_and_a_hung_one() {
    let server = Server::with(&[("virus.hang_timeout_secs", "2")]);
    let account = server.account("pro");
    for kill in [true, false] {
        let (clamd, _paused) = (server.clamd_pid(), server.pause_clamd());
        let infected = account.start_scan(&[eicar(), unique_file()].concat(), &[]);
        let clean = account.start_scan(&unique_file(), &[]);
        if kill {
            signal(clamd, Signal::KILL);
        }
        assert_eq!(account.finished(&infected)["verdict"], "infected");
        assert_eq!(account.finished(&clean)["verdict"], "clean");
        assert_ne!(server.clamd_pid(), clamd);
    }
}

#[test]
fn sigterm_lets_a_waiting_request_have_its_verdict() {
    let (mut server, receiver) =
        (Server::with(&[("server.shutdown_secs", "80")]), Receiver::start());
    let (account, paused) = (server.account("pro"), server.pause_clamd());
    std::thread::scope(|threads| {
        let waiting = threads
            .spawn(|| account.submit("?wait=60", &eicar(), &[("webhook_url", &receiver.url())]));
        wait_until("the scan to be stored", || account.scans_used() == 1);
        signal(server.pid(), Signal::TERM);
        wait_until("the drain to begin", || server.log().contains("stopping"));
        drop(paused);
        assert_eq!(waiting.join().unwrap().ok()["verdict"], "infected");
    });
    assert!(server.wait_for_exit().success());
    assert_eq!(receiver.deliveries().len(), 1);
}

#[test]
fn sigterm_does_not_wait_for_a_stuck_scan_which_resumes_later() {
    let mut server =
        Server::with(&[("server.shutdown_secs", "1"), ("virus.hang_timeout_secs", "600")]);
    let (account, _paused, children) =
        (server.account("pro"), server.pause_clamd(), descendants(server.pid()));
    let accepted = std::thread::scope(|threads| {
        let waiting = threads.spawn(|| account.submit("?wait=60", &eicar(), &[]).ok());
        wait_until("the scan to be stored", || account.scans_used() == 1);
        assert!(server.terminate().success());
        waiting.join().unwrap()
    });
    assert_eq!(accepted["status"], "pending");
    let is_running = |pid: &u32| {
        std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty())
    };
    wait_until("the children to end", || !children.iter().any(is_running));

    server.launch();
    let account = server.anonymous().with_key(&account.key);
    assert_eq!(account.finished(&text(&accepted["scan_id"]))["verdict"], "infected");
}
