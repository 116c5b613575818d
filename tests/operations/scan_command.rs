//! `cordon scan`: what it finds, shows and exits with.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::tools::*;
use crate::support::*;

fn results(ran: &Ran) -> Vec<String> {
    let line = |line: &Value| format!("{} {}", text(&line["result"]), text(&line["path"]));
    ran.json_lines().iter().map(line).collect()
}

#[test]
fn the_exit_code_is_0_for_clean_1_for_a_finding_and_2_for_a_failure() {
    let server = Server::start();
    let key = server.account("pro").key;
    put(&server, "up/note.txt", unique_file());
    put(&server, "up/empty", "");
    put(&server, "bad/eicar.com", eicar());
    put(&server, "bad/deep/slides.pdf", sample("third-page.pdf"));
    put(
        &server,
        "locked.pdf",
        fs::read(project_file("crates/engines/tests/fixtures/password.pdf")).unwrap(),
    );

    let clean = run(&mut scan(&server, &key, &["up"])).exits(0);
    assert_eq!(clean.out, "RESULT    FILE\nclean     up/empty\nclean     up/note.txt\n");
    let warning = "warning: Running on test signatures: real malware is not detected";
    assert_eq!(clean.err, format!("{warning}\n2 files: 2 clean.\n"));

    let found = run(&mut scan(&server, &key, &["--quiet", "up", "bad"])).exits(1);
    assert_has(
        &found.out,
        "nsfw      bad/deep/slides.pdf\n            nsfw: explicit_nudity 0.94, page 3\n",
    );
    assert_has(&found.out, "infected  bad/eicar.com\n            virus: Eicar");
    assert!(!found.out.contains("up/"), "{}", found.out);
    assert_has(&found.err, "4 files: 2 clean, 1 infected, 1 nsfw.");

    let failed = run(&mut scan(&server, &key, &["bad", "locked.pdf"])).exits(2);
    assert_has(
        &failed.out,
        "failed    locked.pdf\n            not read by the virus engine, encrypted: ",
    );
    let absent = run(&mut scan(&server, &key, &["absent", "up"])).exits(2);
    assert_has(&absent.out, "error     absent\n            No such file");
    assert_has(&absent.out, "clean     up/note.txt");
}

#[test]
fn only_the_chosen_types_are_scanned() {
    let server = Server::start();
    let key = server.account("pro").key;
    put(&server, "both.png", [sample("explicit.png"), eicar()].concat());
    for (types, result) in [("virus", "infected"), ("nsfw", "nsfw"), ("nsfw,virus,nsfw", "mixed")] {
        let ran = run(&mut scan(&server, &key, &["--json", "--types", types, "both.png"])).exits(1);
        assert_eq!(results(&ran), [format!("{result} both.png")]);
    }
    run(&mut scan(&server, &key, &["--types", "spam", "both.png"])).fails_with("virus, nsfw");
}

#[test]
fn many_files_arrive_whole_and_are_listed_in_order() {
    let server = Server::start();
    let account = server.account("pro");
    let mut random = fastrand::Rng::with_seed(6);
    let content = |index: usize| (0..index.pow(4)).map(|_| random.alphanumeric() as u8).collect();
    let files: Vec<Vec<u8>> = (0..36).rev().map(content).collect();
    for (index, bytes) in files.iter().enumerate() {
        put(&server, format!("up/{index:02}"), bytes);
    }
    let lines = run(&mut scan(&server, &account.key, &["--json", "up"])).exits(0).json_lines();
    assert_eq!((lines.len(), account.scans_used()), (36, 36));
    for (index, (line, bytes)) in lines.iter().zip(&files).enumerate() {
        assert_eq!(line["path"], format!("up/{index:02}"));
        assert_eq!(line["report"]["file"]["hash"], sha256(bytes));
    }
}

#[test]
fn links_and_special_files_are_accounted_for() {
    let server = Server::start();
    let (key, at) = (server.account("pro").key, |name: &str| server.dir.path().join(name));
    put(&server, "up/sub/note", unique_file());
    put(&server, "outside", eicar());
    for (target, link) in [
        ("..", "up/sub/parent"),
        ("self", "up/self"),
        ("gone", "up/dangling"),
        ("sub", "up/twin"),
        ("../outside", "up/file"),
    ] {
        symlink(target, at(link)).unwrap();
    }
    rustix::fs::mkfifoat(rustix::fs::CWD, at("up/pipe"), 0o600.into()).unwrap();

    let followed = run(&mut scan(&server, &key, &["--json", "up"])).exits(1);
    let mut expected = [
        "skipped up/dangling",
        "infected up/file",
        "skipped up/pipe",
        "skipped up/self",
        "clean up/sub/note",
        "skipped up/sub/parent",
        "skipped up/twin",
    ];
    assert_eq!(results(&followed), expected);
    expected[1] = "skipped up/file";
    let unfollowed = run(&mut scan(&server, &key, &["--json", "--no-follow-links", "up"]));
    assert_eq!(results(&unfollowed.exits(0)), expected);
    let named =
        run(&mut scan(&server, &key, &["--json", "--no-follow-links", "up/twin", "up/file"]));
    assert_eq!(
        results(&named.exits(1)),
        ["clean up/twin/note", "skipped up/twin/parent", "infected up/file"]
    );

    // Not even root can read the fourth, and the last is longer than its stated size.
    for (path, message) in [
        ("up/pipe", "a pipe, not a file"),
        ("/dev/zero", "a device, not a file"),
        ("up/dangling", "No such file"),
        ("/proc/self/mem", "Input/output error"),
        ("/proc/version", "it changed while it was being read"),
    ] {
        let line = &run(&mut scan(&server, &key, &["--json", path])).exits(2).json_lines()[0];
        assert_eq!(line["result"], "error");
        assert_has(&text(&line["message"]), message);
    }
}

#[test]
fn a_file_name_stays_text() {
    let server = Server::start();
    let key = server.account("pro").key;
    let name = ["up/\u{1b}[2J\r\nclean \"\u{9b}\u{202e}é\\".as_bytes(), b"\xff"].concat();
    put(&server, OsStr::from_bytes(&name), eicar());

    let table = run(&mut scan(&server, &key, &["up"])).exits(1).out;
    let shown = r#"infected  up/\u{1b}[2J\r\nclean "\u{9b}\u{202e}é\\\xff"#;
    assert_eq!(table.lines().nth(1), Some(shown));

    let json = run(&mut scan(&server, &key, &["--json", "up"])).exits(1);
    assert!(!json.out.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{:?}", json.out);
    let line = &json.json_lines()[0];
    assert_eq!(text(&line["path"]), String::from_utf8_lossy(&name));
    assert_eq!(BASE64_STANDARD.decode(text(&line["path_base64"])).unwrap(), name);
}

#[test]
fn a_terminal_gets_a_progress_bar() {
    let server = Server::start();
    put(&server, "note", unique_file());
    let direct = scan(&server, &server.account("pro").key, &[]);
    let line = format!("stty cols 80 rows 24; {} scan note", direct.get_program().display());
    let mut terminal = Command::new("script");
    terminal.args(["--quiet", "--return", "--command", &line, "/dev/null"]).stdin(Stdio::null());
    terminal.envs(direct.get_envs().filter_map(|(name, value)| Some((name, value?))));
    terminal.env("TERM", "xterm").env("SHELL", "/bin/sh").env_remove("NO_COLOR");
    let screen = run(terminal.current_dir(&server.dir)).exits(0).out;
    assert_has(&screen, "/1 files");
    assert_has(&screen, "\u{1b}[32mclean");
}

#[test]
fn no_command_panics_on_a_closed_pipe() {
    let server = Server::start();
    put(&server, "note", unique_file());
    let others = [
        &["completions", "bash"][..],
        &["config"],
        &["account", "list"],
        &["actors"],
        &["doctor"],
        &["health"],
    ];
    let scan = scan(&server, &server.account("pro").key, &["note"]);
    for mut command in others.map(|args| server.command(args)).into_iter().chain([scan]) {
        let (reader, writer) = std::io::pipe().unwrap();
        // A child that another test is just starting may hold the reader for a moment.
        drop(reader);
        wait_until("the pipe to close", || std::io::Write::write(&mut &writer, b"x").is_err());
        let ran = finish(command.stdout(writer).stderr(Stdio::piped()).spawn().unwrap()).exits(2);
        assert!(ran.err.lines().all(|line| line.starts_with("warning: ")), "{command:?}: {ran:?}");
    }
}

#[test]
fn a_wrong_variable_is_named_before_any_file_is_sent() {
    let server = Server::start();
    let account = server.account("pro");
    put(&server, "note", unique_file());
    let stranger = put(&server, "stranger.pem", certificate("127.0.0.1", -1, 1).cert);
    for (name, value, message) in [
        ("CORDON_API_KEY", "", "set CORDON_API_KEY"),
        ("CORDON_API_KEY", "two words", "CORDON_API_KEY: must be printable"),
        ("CORDON_API_KEY", "cordon_live_wrong", "CORDON_API_KEY: Invalid or missing API key"),
        ("CORDON_URL", &server.url().replace("https", "http"), "CORDON_URL: must be an https://"),
        ("CORDON_URL", &format!("{}/v1", server.url()), "does not answer as a Cordon server"),
        ("CORDON_URL", &format!("https://127.0.0.1:{}", free_port()), "could not reach the server"),
        ("CORDON_CA_FILE", "", "is not trusted"),
        ("CORDON_CA_FILE", stranger.to_str().unwrap(), "is not trusted"),
        ("CORDON_CA_FILE", "absent.pem", "CORDON_CA_FILE: could not read absent.pem"),
        ("CORDON_CA_FILE", "note", "CORDON_CA_FILE: no PEM certificate"),
    ] {
        let ran = run(scan(&server, &account.key, &["note"]).env(name, value)).fails_with(message);
        assert_eq!(ran.out, "");
    }
    assert_eq!(account.scans_used(), 0);

    put(&server, "config.toml", "title = 'one of the files to scan'");
    let mut untidy = scan(&server, &format!("{}\r\n", account.key), &["config.toml"]);
    run(untidy.env("CORDON_URL", format!(" {}/", server.url()))).exits(0);
}

#[test]
fn save_to_writes_each_publishable_copy_and_replaces_nothing() {
    let server = Server::start();
    let account = server.account("pro");
    crate::policies::set_policy(
        &account,
        "safe",
        json!({"deny": ["formula"], "sanitize": ["reencode", "active_content"]}),
    );
    put(&server, "up/deep/a.csv", "a,b\n=1+1,2\n");
    put(&server, "up/me.heic", crate::policies::phone_photo());
    put(&server, "up/virus.txt", eicar());
    let save = |policy: &[&str]| {
        run(&mut scan(&server, &account.key, &[policy, &["--save-to", "out", "up"]].concat()))
    };
    let saved = |name: &str| fs::read(server.dir.path().join("out").join(name)).ok();
    for _ in 0..2 {
        let ran = save(&["--policy", "safe"]).exits(1);
        assert_has(
            &ran.out,
            "publishable as a copy without: formulas\n            saved as out/deep/a.csv",
        );
    }
    assert_eq!((saved("deep/a.csv"), saved("virus.txt")), (Some(b"a,b\n'=1+1,2\n".into()), None));
    assert!(saved("me.jpg").unwrap().starts_with(b"\xff\xd8"));

    put(&server, "out/me.jpg", "mine");
    assert_has(
        &save(&["--policy", "safe"]).exits(2).out,
        "no copy was saved: another file has the name out/me.jpg",
    );
    assert_eq!(
        (saved("me.jpg"), fs::read_dir(server.dir.path().join("out")).unwrap().count()),
        (Some(b"mine".into()), 2)
    );
    assert_has(&save(&[]).exits(2).out, "its policy has no steps");
}
