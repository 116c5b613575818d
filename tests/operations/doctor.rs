//! `cordon doctor`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::tools::*;
use crate::support::*;

fn doctor(server: &Server) -> Ran {
    run(&mut server.command(&["doctor"]))
}

/// Checks that a line starts so and has these words, and that its fix follows.
#[track_caller]
fn assert_finding(ran: &Ran, start: &str, problem: &str, fix: &str) {
    let lines: Vec<&str> = ran.out.lines().collect();
    let is_it = |pair: &[&str]| {
        pair[0].starts_with(start)
            && pair[0].contains(problem)
            && pair[1].contains("fix: ")
            && pair[1].contains(fix)
    };
    assert!(lines.windows(2).any(is_it), "no {start} ... {problem} ... {fix} in:\n{}", ran.out);
}

#[test]
fn a_sound_host_passes_before_the_first_start_and_beside_the_server() {
    let mut server = Server::prepare(&[]);
    let before = doctor(&server).exits(0);
    assert_has(&before.out, "ok       server: not running");
    assert_has(&before.out, "ok       NSFW model");
    assert_finding(&before, "warning  signatures", "no real malware", "virus.test_signatures");
    assert!(!server.data_dir().exists());

    server.launch();
    server.wait_until_ready();
    let beside = doctor(&server).exits(0);
    assert_has(&beside.out, "warning  the server's virus engine: it runs on test signatures");
    assert_has(&beside.out, "\n0 faults");
    assert_eq!(server.account("pro").scan(&eicar())["verdict"], "infected");
}

#[test]
fn each_fault_comes_with_its_fix() {
    let mut server = Server::prepare(&[
        ("data_dir", "a-file/data"),
        ("virus.test_signatures", "never"),
        ("virus.database_dir", "."),
        ("nsfw.model_dir", "."),
        ("webhook.extra_ca_file", "a-file"),
    ]);
    put(&server, "a-file", "text");
    put(&server, "image-safety-classifier-s.onnx", "half a download");
    let squatter = Receiver::answering(|_| 404);
    server.set("server.listen", format!("127.0.0.1:{}", squatter.port));
    let ran = run(server.command(&["doctor"]).env("PATH", server.dir.path())).exits(1);
    assert_finding(&ran, "FAULT    data_dir", "a-file is not a folder", "change data_dir");
    assert_finding(&ran, "FAULT    signatures", "holds none", "virus.update");
    assert_finding(&ran, "FAULT    NSFW model", "", "");
    assert_finding(&ran, "FAULT    webhook.extra_ca_file", "no PEM certificate", "unset it");
    assert_finding(&ran, "FAULT    bsdtar", "not installed", "libarchive-tools");
    assert_finding(&ran, "FAULT    server", "in use", "server.listen");

    let clamd = format!("tcp:127.0.0.1:{}", free_port());
    let server = Server::prepare(&[
        ("virus.clamd", &clamd),
        ("capacity.min_free_disk_bytes", "1000000000000000000"),
    ]);
    let ran = doctor(&server).exits(1);
    assert_finding(&ran, "FAULT    clamd at", &clamd, "virus.clamd");
    assert_finding(&ran, "FAULT    disk", "uploads get 503", "free some space");

    let ran = doctor(&Server::prepare(&[("upload.max_bytes", "0")])).exits(1);
    assert_finding(&ran, "FAULT    configuration", "upload.max_bytes", "correct it");
}

#[test]
fn a_helper_that_is_installed_but_fails_is_a_fault() {
    let server = Server::prepare(&[("nsfw.model_dir", ".")]);
    let script = put(&server, "bin/heif-convert", "#!/bin/sh\necho No decoder >&2\nexit 1");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", script.parent().unwrap().display(), std::env::var("PATH").unwrap());
    // The script cannot be run while another test's starting child still holds it open.
    let ran = eventually("the complaint", || {
        let ran = run(server.command(&["doctor"]).env("PATH", &path));
        (ran.out.matches("No decoder").count() == 2).then_some(ran)
    });
    assert_finding(&ran, "FAULT    heif-convert", "HEIC", "libheif-plugin-libde265");
    assert!(
        !ran.out.contains("FAULT    ffmpeg") && !ran.out.contains("all installed"),
        "{}",
        ran.out
    );
}

#[test]
fn it_says_which_sandbox_is_in_force() {
    let mut server = Server::prepare(&[("nsfw.model_dir", ".")]);
    assert!(doctor(&server).out.contains("sandbox: Landlock and seccomp are in force"));
    server.set("limits.sandbox", "off");
    assert_finding(&doctor(&server), "warning  sandbox", "it is off", "unset limits.sandbox");
}

#[test]
fn the_certificate_is_checked_for_its_dates_key_and_name() {
    // With no model to load, each run is quick.
    let mut server =
        Server::prepare(&[("server.base_url", "https://scan.invalid"), ("nsfw.model_dir", ".")]);
    let dated = |from_day, until_day| certificate("scan.invalid", from_day, until_day);
    let mut check = |pem: Pem| {
        install(&mut server, &pem.cert, &pem.key);
        doctor(&server)
    };
    // Past 2049, a certificate writes its dates in another form.
    for sound in [dated(-1, 89), dated(-1, 5), dated(-1, 20_000)] {
        let until = jiff::Timestamp::from_second(sound.expires_unix_secs).unwrap();
        assert_has(&check(sound).out, &format!("matches its key, and is valid until {until}"));
    }
    let (warning, fault) = ("warning  certificate", "FAULT    certificate");
    assert_finding(&check(dated(-80, 10)), warning, "expires at", "renew");
    assert_finding(&check(dated(-90, -1)), fault, "expired at", "renew");
    assert_finding(&check(dated(1, 90)), fault, "not valid until", "renew");
    let mismatched = Pem { key: dated(-1, 90).key, ..dated(-1, 90) };
    assert_finding(&check(mismatched), fault, "does not match", "tls.key_file");
    let misnamed = certificate("other.invalid", -1, 90);
    assert_finding(&check(misnamed), warning, "not valid for scan.invalid", "tls.cert_file");
}
