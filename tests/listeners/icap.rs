//! The ICAP service, with c-icap's client, with Squid, and with bytes on a socket.

use super::*;
use crate::detection::{add_signatures, rule};
use crate::policies::{phone_photo, tags_of};

const PUT: &str = "PUT /a.txt HTTP/1.1\r\nHost: files\r\n\r\n";

fn chunk(bytes: &[u8]) -> Vec<u8> {
    [format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
}

/// A request up to its body.
fn start(method: &str, headers: &str, http_head: &str) -> Vec<u8> {
    let (kind, length) = (method[..3].to_lowercase(), http_head.len());
    format!("{method} icap://cordon/avscan ICAP/1.0\r\n{headers}Encapsulated: {kind}-hdr=0, {kind}-body={length}\r\n\r\n{http_head}").into()
}

fn ask(port: u16, method: &str, http_head: &str, body: &[u8]) -> String {
    let head = start(method, "Allow: 204\r\nConnection: close\r\n", http_head);
    exchange(port, [head, chunk(body), chunk(b"")].concat())
}

fn options(port: u16) -> String {
    exchange(port, "OPTIONS icap://cordon/avscan?mode=simple ICAP/1.0\r\nConnection: close\r\n\r\n")
}

#[test]
fn the_client_of_c_icap_works_in_each_mode() {
    let site = Site::start(&[]);
    let large = unique_file().repeat(20_000);
    let client = |file: &[u8], args: &str| {
        let (input, output) = (put(&site.server, "in", file), site.server.dir.path().join("out"));
        let _ = std::fs::remove_file(&output);
        let mut client = Command::new("c-icap-client");
        client.args([
            "-i",
            "127.0.0.1",
            "-p",
            &site.icap_port.to_string(),
            "-s",
            "avscan",
            "-v",
            "-f",
        ]);
        let ran = client
            .arg(input)
            .arg("-o")
            .arg(&output)
            .args(args.split_whitespace())
            .output()
            .unwrap();
        (
            String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned(),
            std::fs::read(output).unwrap_or_default(),
        )
    };
    for mode in ["", "-nopreview", "-req http://files/a.txt -method PUT"] {
        assert_has(&client(b"a note", mode).0, "ICAP/1.0 204");
        assert_has(&client(&large, mode).0, "ICAP/1.0 204");
        assert!(client(&large, &format!("{mode} -no204")).1 == large, "{mode}");
        let (said, page) = client(&eicar(), mode);
        assert_has(&said, "X-Infection-Found: Type=0; Resolution=2; Threat=Eicar");
        assert_has(&said, "HTTP/1.1 403 Forbidden");
        assert_has(&String::from_utf8_lossy(&page), "The file contains malware.");
    }
    assert_eq!(site.account.scans_used(), 12);
}

#[test]
fn squid_checks_uploads_and_downloads_with_the_docs_recipe() {
    let (site, port) = (Site::start(&[]), free_port());
    set_policy(&site.account, "default", json!({"sanitize": ["reencode"]}));
    let recipe = recipe("docs/icap.md", "squid")
        .replace("127.0.0.1:1344", &format!("127.0.0.1:{}", site.icap_port));
    let own = format!(
        "http_port 127.0.0.1:{port}\nhttp_access allow all\ncache deny all\npid_filename none\naccess_log none\n\
         cache_log /dev/null\nnetdb_filename none\npinger_enable off\nshutdown_lifetime 0 seconds\nvisible_hostname test\ndns_nameservers 127.0.0.1\n"
    );
    let settings = put(&site.server, "squid.conf", own + &recipe);
    let squid = Program::start(
        Command::new("squid").args(["-N", "-n", &format!("test{port}"), "-f"]).arg(settings),
        port,
    );
    let large = unique_file().repeat(100_000);
    // Squid 5 stalls on a download of over 64 KB.
    let small = large[..50_000].to_vec();
    for (name, file) in
        [("large", &large), ("small", &small), ("bad", &eicar()), ("photo.heic", &phone_photo())]
    {
        put(&site.server, format!("files/{name}"), file);
    }
    let curl = |path: &str, args: &[&str]| {
        let mut curl = Command::new("curl");
        curl.args([
            "-s",
            "-m",
            "80",
            "--noproxy",
            "",
            "-x",
            &squid.url(),
            "-o",
            "got",
            "-w",
            "%{http_code}",
        ])
        .args(args);
        let status =
            run(curl.arg(site.application.url() + path).current_dir(&site.server.dir)).exits(0).out;
        (status, std::fs::read(site.server.dir.path().join("got")).unwrap())
    };
    assert!(curl("/files/small", &[]) == ("200".into(), small.clone()));
    assert!(curl("/files/small", &["-r", "5-9"]).1 == small);
    assert_eq!(curl("/files/bad", &[]).0, "403");
    assert_eq!(tags_of(&curl("/files/photo.heic", &[]).1, "-FileType -GPSLatitude"), "JPEG -");

    let (status, seen) = curl("/upload", &["-F", "f=@files/large"]);
    assert!(status == "200" && String::from_utf8_lossy(&seen).contains(&sha256(&large)));
    let before = site.arrivals();
    assert_eq!(curl("/upload", &["-F", "f=@files/large", "-F", "g=@files/bad"]).0, "403");
    assert_eq!(site.arrivals(), before);
}

#[test]
fn one_connection_serves_previews_and_whole_bodies_in_turn() {
    let site = Site::start(&[]);
    let preview = || start("REQMOD", "Preview: 4\r\n", PUT);
    let (head, rest) = (eicar()[..4].to_vec(), eicar()[4..].to_vec());
    let requests = [
        [preview(), chunk(b"note"), b"0; ieof\r\n\r\n".into()].concat(),
        [preview(), chunk(&head), chunk(b""), chunk(&rest), chunk(b"")].concat(),
        [preview(), chunk(b"a no"), chunk(b""), chunk(b"te"), chunk(b"")].concat(),
        format!("REQMOD /avscan ICAP/1.0\r\nAllow: 204\r\nConnection: close\r\nEncapsulated: req-hdr=0, null-body={}\r\n\r\n{PUT}", PUT.len()).into(),
    ];
    let replies = exchange(site.icap_port, requests.concat());
    let statuses = Vec::from_iter(replies.split("ICAP/1.0 ").skip(1).map(|reply| &reply[..3]));
    assert_eq!(statuses, ["204", "100", "200", "100", "200", "204"]);
    assert_has(&replies, "content-length: 6\r\n\r\n6\r\na note\r\n0\r\n\r\n");
    assert_eq!((replies.matches("X-Infection-Found").count(), site.account.scans_used()), (1, 3));
}

#[test]
fn a_form_is_left_alone_only_if_no_server_could_read_it_otherwise() {
    let site = Site::start(&[]);
    let head = format!(
        "POST /upload HTTP/1.1\r\nContent-Type: multipart/form-data; boundary={BOUNDARY}\r\n\r\n"
    );
    let status = |body: &[u8]| ask(site.icap_port, "REQMOD", &head, body)[9..12].to_owned();
    assert_eq!(status(&form(Some(("a.txt", b"a note")), &[("a", "1")])), "204");
    assert_eq!(status(&form(None, &[("a", &format!("1\n--{BOUNDARY}\nmore"))])), "200");
    assert_eq!(status(&form(None, &[("a\"; other=\"b", "1")])), "200");
}

#[test]
fn every_refusal_says_so_in_the_usual_header_and_an_outage_is_an_error() {
    let site = Site::start(&[("upload.max_bytes", "100000"), ("upload.stall_secs", "2")]);
    let (port, reply) = (site.icap_port, "HTTP/1.1 200 OK\r\n\r\n");
    set_policy(&site.account, "default", json!({"deny": ["executable"]}));
    let piece = "HTTP/1.1 206 Partial Content\r\nContent-Range: bytes 0-5/9\r\n\r\n";
    for (head, body, threat) in [
        (reply, b"#!/bin/sh\n".to_vec(), "Cordon.Blocked.Executable"),
        (reply, sample("album.zip")[..9000].into(), "Cordon.Refused.Damaged"),
        (reply, vec![b'a'; 3_000_000], "Cordon.Refused.TooLarge"),
        (piece, b"a note".into(), "Cordon.Refused.Partial"),
    ] {
        assert_has(
            &ask(port, "RESPMOD", head, &body),
            &format!("X-Infection-Found: Type=2; Resolution=2; Threat={threat};"),
        );
    }
    let sloppy = "HTTP/1.1 200 OK\r\nContent-Type: a/b\r\nContent-Type: a/c\r\nContent-Encoding: UTF-8\r\n\r\n";
    assert_has(&ask(port, "RESPMOD", sloppy, b"a note"), "ICAP/1.0 204");
    let begun = String::from_utf8(start("REQMOD", "", PUT)).unwrap();
    for (request, status) in [
        ("GET / HTTP/1.1\r\n\r\n".to_owned(), "400"),
        (begun.replace("REQMOD", "LOGMOD"), "501"),
        (begun.replace("avscan", "other"), "404"),
        (begun.replace("ICAP/1.0", "ICAP/2.0"), "505"),
        (begun.replace("req-body=", "req-body=99999"), "400"),
        (begun.replace("Encapsulated", &"a".repeat(70_000)), "400"),
        (format!("{begun}nonsense\r\n"), "400"),
        (format!("{begun}2\r\ntoo long\r\n"), "400"),
        (format!("{begun}9\r\nsome"), "408"),
    ] {
        assert_has(&exchange(port, &request), &format!("ICAP/1.0 {status} "));
    }
    assert_eq!(site.account.scans_used(), 3);

    let (_, path) = default_account(&site.server);
    site.server.admin().send_json("PATCH", &path, &json!({"disabled": true})).ok();
    assert_has(&ask(port, "RESPMOD", reply, b"a note"), "ICAP/1.0 503 ");
}

#[test]
fn the_tag_follows_the_signatures() {
    let site = Site::start(&[]);
    let tag = || {
        options(site.icap_port)
            .lines()
            .find(|line| line.starts_with("ISTag: \""))
            .unwrap()
            .to_owned()
    };
    let before = tag();
    assert_eq!(tag(), before);
    add_signatures(&site.server, "new.yar", rule("New", "quince"));
    wait_until("a new tag", || tag() != before);
}
