//! What an operator meets when the database is damaged.

use std::fs;

use crate::support::*;

/// The exit code, and all that it printed.
fn run(server: &Server, args: &[&str]) -> (i32, String) {
    let mut command = super::serve_under(server, &["timeout", "20"]);
    let output =
        if args == ["serve"] { command.output() } else { server.command(args).output() }.unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

/// Stopped, with a backup from before its scans, and the second half of its database gone.
fn damaged() -> Server {
    let mut server = Server::start();
    let account = server.account("pro");
    assert_eq!(run(&server, &["backup", "backup"]).0, 0);
    (0..40).for_each(|_| drop(account.scan(&unique_file())));
    server.terminate();
    let file = server.data_dir().join("db/db");
    let bytes = fs::read(&file).unwrap();
    fs::write(&file, &bytes[..bytes.iter().rposition(|byte| *byte != 0).unwrap() / 2]).unwrap();
    server
}

#[test]
fn a_database_that_was_cut_short_is_refused_and_left_as_it_was_found() {
    let server = damaged();
    let found = fs::read(server.data_dir().join("db/db")).unwrap();
    for (command, code) in [("serve", 2), ("check", 1)] {
        let (status, told) = run(&server, &[command]);
        assert!(
            status == code && told.contains("cordon restore") && told.contains("--accept-loss"),
            "{told}"
        );
    }
    assert!(fs::read(server.data_dir().join("db/db")).unwrap() == found);
}

#[test]
fn a_repair_needs_consent_keeps_the_damaged_files_and_lets_the_server_start() {
    let mut server = damaged();
    let found = fs::read(server.data_dir().join("db/db")).unwrap();
    assert_eq!(run(&server, &["repair"]).0, 2);
    let (status, told) = run(&server, &["repair", "--accept-loss"]);
    assert!(status == 0 && told.contains("revoked keys and erased scans may be back"), "{told}");
    let kept = told
        .split_whitespace()
        .find(|word| word.contains("db.damaged-"))
        .unwrap()
        .trim_end_matches('.');
    assert!(fs::read(format!("{kept}/db")).unwrap() == found);
    server.launch();
    assert_eq!(server.account("pro").scan(&eicar())["verdict"], "infected");
    super::assert_store_is_sound(&server);
}

#[test]
fn a_restore_says_what_has_come_back() {
    let server = damaged();
    fs::rename(server.data_dir().join("db"), server.dir.path().join("damaged")).unwrap();
    let (status, told) = run(&server, &["restore", "backup"]);
    assert!(
        status == 0 && told.contains("Keys revoked and scans erased since the backup are back"),
        "{told}"
    );
}
