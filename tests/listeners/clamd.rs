//! The clamd listener, with real clients and with bytes on a socket.

use std::io::ErrorKind;
use std::net::Shutdown;
use std::os::unix::fs::symlink;

use super::*;
use crate::formats::forms;
use crate::policies::locked_pdf;

fn listening(settings: &[(&str, &str)]) -> (Server, u16) {
    let port = free_port();
    let listen = format!("tcp:127.0.0.1:{port}");
    (Server::with(&[settings, &[("clamd_listener.listen", &listen)]].concat()), port)
}

fn ask(port: u16, request: &[u8]) -> String {
    let (mut socket, mut reply) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    let _ = socket.write_all(request).and_then(|()| socket.shutdown(Shutdown::Write));
    let _ = socket.read_to_string(&mut reply);
    reply
}

fn instream(file: &[u8]) -> Vec<u8> {
    let chunks = file
        .chunks(1000)
        .chain([&[][..]])
        .flat_map(|it| [&(it.len() as u32).to_be_bytes(), it].concat());
    b"zINSTREAM\0".iter().copied().chain(chunks).collect()
}

#[test]
fn real_clients_work_unchanged_over_tcp_and_a_socket() {
    let (mut server, port) = listening(&[]);
    let (dir, clients) = (server.dir.path().to_owned(), model_dir().join("../test-clients"));
    std::fs::create_dir(dir.join("up")).unwrap();
    for (name, file) in
        [("good", unique_file().repeat(9000)), ("bad", eicar()), ("photo", sample("benign.jpg"))]
    {
        std::fs::write(dir.join("up").join(name), file).unwrap();
    }
    let run = |program: &str, args: &[&str]| {
        let mut command = Command::new(program);
        command
            .env("PYTHONPATH", clients.join("python"))
            .env("NODE_PATH", clients.join("node_modules"));
        let output = command.args(args).current_dir(&dir).output().unwrap();
        eprintln!("{}", String::from_utf8_lossy(&output.stderr));
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    };
    let python = format!(
        "import clamd; c = clamd.ClamdNetworkSocket('127.0.0.1', {port}); print(c.ping(), c.version()[:6], \
         *(c.instream(open('up/' + name, 'rb'))['stream'][0] for name in ('good', 'bad')))"
    );
    assert_eq!(run("python3", &["-c", &python]), (0, "PONG ClamAV OK FOUND\n".into()));
    let node = format!(
        "new (require('clamscan'))().init({{clamdscan: {{host: '127.0.0.1', port: {port}, localFallback: false}}}})
         .then(async (c) => {{ for (const name of ['good', 'bad'])
           console.log((await c.scanStream(require('fs').createReadStream('up/' + name))).isInfected) }})"
    );
    assert_eq!(run("node", &["-e", &node]), (0, "false\ntrue\n".into()));

    server.set("clamd_listener.roots", dir.join("up").display());
    server.crash_and_restart();
    let clamdscan = |address: String| {
        std::fs::write(dir.join("clamd.conf"), address).unwrap();
        for mode in [
            "--stream",
            "--stream --multiscan",
            "--fdpass",
            "--fdpass --multiscan",
            "",
            "--multiscan",
        ] {
            let args = Vec::from_iter("-c clamd.conf up".split(' ').chain(mode.split_whitespace()));
            let (code, said) = run("clamdscan", &args);
            assert!(
                code == 1 && said.contains("up/bad: Eicar") && said.contains("Infected files: 1\n"),
                "{said}"
            );
        }
    };
    clamdscan(format!("TCPAddr 127.0.0.1\nTCPSocket {port}\n"));
    server.set("clamd_listener.listen", "unix:clamd.sock");
    // The second start finds the first one's socket.
    server.crash_and_restart();
    server.crash_and_restart();
    clamdscan(format!("LocalSocket {}\n", dir.join("clamd.sock").display()));
    assert_eq!(default_account(&server).0.scans_used(), 4 + 2 * 6 * 3);
}

#[test]
fn only_a_clean_file_is_ok() {
    let (server, port) =
        listening(&[("clamd_listener.scan_types", "virus,nsfw"), ("upload.max_bytes", "200000")]);
    let (account, _) = default_account(&server);
    set_policy(&account, "default", json!({"deny": ["executable"]}));
    for (file, reply) in [
        (Vec::new(), "stream: OK"),
        (sample("explicit.png"), "stream: Cordon.Nsfw.ExplicitNudity FOUND"),
        (b"#!/bin/sh\n".into(), "stream: Cordon.Blocked.Executable FOUND"),
        (
            sample("album.zip")[..9000].into(),
            "The file could not be decoded, and no signature matched it. ERROR",
        ),
        (locked_pdf(), "stream: Heuristics.Encrypted.PDF FOUND"),
        (
            (0..40).fold(b"a note".to_vec(), |inner, _| forms::zip(&[("a.zip", &inner)])),
            "stream: Heuristics.Limits.Exceeded.MaxRecursion FOUND",
        ),
        (vec![b'a'; 3_000_000], "INSTREAM size limit exceeded. ERROR"),
    ] {
        assert_eq!(ask(port, &instream(&file)), format!("{reply}\0"));
    }
    let cut_short = instream(b"a note");
    assert_eq!(ask(port, &cut_short[..cut_short.len() - 4]), "");
    assert_eq!((account.scans_used(), server.spooled_files().len()), (6, 0));
}

#[test]
fn while_it_cannot_scan_it_refuses_connections_as_a_stopped_clamd_does() {
    let (server, port) = listening(&[("capacity.uploads_per_account", "1")]);
    let (account, path) = default_account(&server);
    let refuses = || {
        TcpStream::connect(("127.0.0.1", port))
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    };
    let change = |fields: Value| _ = server.admin().send_json("PATCH", &path, &fields).ok();
    change(json!({"disabled": true}));
    wait_until("refusals for the account", refuses);
    change(json!({"disabled": false}));
    wait_until("the listener", || !refuses());

    let (mut upload, stream) =
        (TcpStream::connect(("127.0.0.1", port)).unwrap(), instream(b"a note"));
    upload.write_all(&stream[..16]).unwrap();
    wait_until("refusals for the overload", refuses);
    upload.write_all(&stream[16..]).unwrap();
    assert_eq!(std::io::read_to_string(upload).unwrap(), "stream: OK\0");
    wait_until("the listener", || !refuses());
    assert_eq!((ask(port, &stream).as_str(), account.scans_used()), ("stream: OK\0", 2));

    let (down, port) = (format!("tcp:127.0.0.1:{}", free_port()), free_port());
    let mut server = Server::prepare(&[
        ("virus.clamd", &down),
        ("clamd_listener.listen", &format!("tcp:127.0.0.1:{port}")),
    ]);
    server.set("virus.test_signatures", "never");
    server.launch();
    wait_until("refusals for the outage", || server.log().contains("Scan engine unavailable"));
    wait_until("the socket to close", || TcpStream::connect(("127.0.0.1", port)).is_err());
}

#[test]
fn a_sender_is_timed_by_its_silence_and_not_by_its_speed() {
    let (_server, port) = listening(&[("upload.stall_secs", "1")]);
    let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    // Its one chunk takes longer than the longest silence.
    for piece in instream(&[b'a'; 1000]).chunks(20) {
        socket.write_all(piece).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    assert_eq!(std::io::read_to_string(socket).unwrap(), "stream: OK\0");
}

#[test]
fn a_session_outlasts_refusals_and_no_path_is_read_by_default() {
    let mut server = Server::start();
    let (account, port) = (server.account("free"), free_port());
    server.set("clamd_listener.listen", format!("tcp:127.0.0.1:{port}"));
    server.set("clamd_listener.account", &account.id);
    server.crash_and_restart();
    for command in ["nSCAN /etc/passwd\n", "zCONTSCAN /\0", "zFILDES\0", "RELOAD", "nSHUTDOWN\n"] {
        assert!(
            ask(port, command.as_bytes()).trim_end_matches(['\0', '\n']).ends_with(" ERROR"),
            "{command}"
        );
    }
    assert_eq!([ask(port, b"PING"), ask(port, b"PING\r\n")], ["PONG\n"; 2]);
    assert!(ask(port, b"nVERSIONCOMMANDS\n").ends_with("INSTREAM IDSESSION END\n"));
    let session =
        [&b"zIDSESSION\0"[..], &instream(b"a note").repeat(11), b"zPING\0zEND\0"].concat();
    let replies = ask(port, &session);
    let expected = (1..=10)
        .map(|it| format!("{it}: stream: OK"))
        .chain(["11: Quota exceeded. ERROR".into(), "12: PONG".into()]);
    let sorted = std::collections::BTreeSet::from_iter;
    assert_eq!(
        sorted(replies.split_terminator('\0').map(String::from).collect::<Vec<_>>()),
        sorted(expected.collect())
    );

    wait_until("refusals for the quota", || TcpStream::connect(("127.0.0.1", port)).is_err());

    server.set("clamd_listener.account", "default");
    server.set("clamd_listener.allow_networks", "10.0.0.0/8");
    server.crash_and_restart();
    assert_eq!(ask(port, b"nPING\n"), "");
}

#[test]
fn a_path_is_read_only_if_it_leads_to_a_regular_file_within_the_roots() {
    let (mut server, port) = (Server::prepare(&[]), free_port());
    let root = server.dir.path().canonicalize().unwrap().join("root");
    for name in ["root/bad/a", "root/bad/deep/b\nc", "root/good ", "root-too/a", "secret"] {
        put(&server, name, if name.contains("good") { unique_file() } else { eicar() });
    }
    for (link, target) in
        [("out", "../secret"), ("up", ".."), ("in", "good "), ("bad/out", "../../secret")]
    {
        symlink(target, root.join(link)).unwrap();
    }
    run(Command::new("mkfifo").arg(root.join("pipe"))).exits(0);
    server.set("clamd_listener.listen", format!("tcp:127.0.0.1:{port}"));
    server.set("clamd_listener.roots", root.display());
    server.launch();
    let answer = |command: &str, path: &str| {
        let reply = ask(port, format!("z{command} {}{path}\0", root.display()).as_bytes());
        reply.replace(root.to_str().unwrap(), "")
    };
    for path in ["/out", "/up", "/up/secret", "/../secret", "/../nothing", "-too/a"] {
        assert_eq!(
            answer("SCAN", path),
            format!("{path}: It is not within clamd_listener.roots. ERROR\0")
        );
    }
    assert_eq!(answer("SCAN", "/pipe"), "/pipe: It is not a regular file. ERROR\0");
    assert_has(&answer("SCAN", "/nothing"), "No such file");
    assert_eq!([answer("SCAN", "/good "), answer("SCAN", "/in")], ["/good : OK\0", "/in: OK\0"]);
    for (command, found) in [("SCAN", 1), ("CONTSCAN", 2), ("MULTISCAN", 2)] {
        let reply = answer(command, "/bad");
        assert_eq!(
            (reply.matches(" FOUND\0").count(), reply.matches(['\0', '\n']).count()),
            (found, found)
        );
    }
    assert_eq!(default_account(&server).0.scans_used(), 2 + 5);
}
