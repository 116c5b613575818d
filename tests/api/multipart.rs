//! Bodies as clients write them. These are replicas of their bytes; `large_uploads` runs curl.

use super::wire::Wire;
use super::*;

const FORM: &str = "multipart/form-data; boundary=XyZ";
const NAMED_FILE: &[u8] = b"Content-Disposition: form-data; name=\"file\"";
/// As close to the delimiter as a file can come without holding it.
const AWKWARD: &[u8] =
    b"--Xy\r\n--XyZ2\r\n\r--XyZ\r\n\n--XyZ\r\n\r\n--XyZ--x\r\n--XyZ x\r\n--XyZ-\0\xff\r\n--Xy\r\n\r";

fn part(head: &[u8], content: &[u8]) -> Vec<u8> {
    [b"--XyZ\r\n", head, b"\r\n\r\n", content, b"\r\n"].concat()
}

fn field(name: &str, value: &[u8]) -> Vec<u8> {
    part(format!("Content-Disposition: form-data; name=\"{name}\"").as_bytes(), value)
}

fn closed(parts: &[Vec<u8>]) -> Vec<u8> {
    [&parts.concat()[..], b"--XyZ--\r\n"].concat()
}

fn post(account: &Client, content_type: &str, body: &[u8]) -> Reply {
    account.with_header("content-type", content_type).send("POST", "/v1/scan?wait=60", body)
}

/// Checks that exactly `file` was scanned, and returns the report.
#[track_caller]
fn check(account: &Client, content_type: &str, body: &[u8], file: &[u8]) -> Value {
    let scan = post(account, content_type, body).ok();
    let report = account.report(&text(&scan["scan_id"]));
    assert_eq!(report["file"]["hash"], sha256(file), "{}", body.escape_ascii());
    report
}

#[test]
fn request_bodies() {
    let server = Server::start();
    let account = server.account("pro");
    every_clients_part_headers_are_understood(&account);
    framing_may_vary(&account);
    fields_come_in_any_order(&account);
    a_body_may_be_split_anywhere(&server, &account);
    json_may_have_a_charset_a_byte_order_mark_and_nulls(&account);
    what_could_be_misread_is_refused(&server.account("pro"));
    wait_until("an empty spool", || server.spooled_files().is_empty());
}

fn every_clients_part_headers_are_understood(account: &Client) {
    let length = format!(
        "name=\"file\"\r\nContent-Length: {}\r\nContent-Transfer-Encoding: binary",
        AWKWARD.len()
    );
    let heads: [(&str, &[u8], Option<&str>); 12] = [
        (
            "curl",
            "name=\"file\"; filename=\"写真 ü.png\"\r\nContent-Type: image/png".as_bytes(),
            Some("写真 ü.png"),
        ),
        ("a browser", b"name=\"file\"; filename=\"a;b=%22c\\\"", Some("a;b=\"c\\")),
        ("an empty file input", b"name=\"file\"; filename=\"\"", None),
        (
            "Go",
            br#"name="file"; filename="a\"b\\c; name=\"x\".txt""#,
            Some(r#"a"b\c; name="x".txt"#),
        ),
        (
            ".NET",
            b"name=file; filename=\"=?utf-8?B?w7wudHh0?=\"; filename*=utf-8''%C3%BC.txt",
            Some("ü.txt"),
        ),
        (".NET, unnamed", b"name=file", None),
        ("old Python requests", b"name=\"file\"; filename*=utf-8''%D1%8F.txt", Some("я.txt")),
        ("Latin-1", b"name=\"file\"; filename=\"caf\xe9.txt\"", Some("café.txt")),
        ("Shift JIS, ending in 0x5c", b"filename=\"\x95\x5c\"; name=\"file\"", Some("•\\")),
        ("OkHttp and Apache", length.as_bytes(), None),
        ("a saved web page", b"name=\"file\"\r\nContent-Type: multipart/related; boundary=a", None),
        ("folded", b"\r\n NAME=\"file\";\r\n\tFILENAME=../../a.txt", Some("../../a.txt")),
    ];
    for (client, rest, name) in heads {
        let body = closed(&[part(&[b"content-disposition: form-data; ", rest].concat(), AWKWARD)]);
        assert_eq!(check(account, FORM, &body, AWKWARD)["file"]["name"].as_str(), name, "{client}");
    }
}

fn framing_may_vary(account: &Client) {
    for file in [
        &b""[..],
        b"\r",
        b"\n",
        b"\r\n",
        b"\r\n\r\n",
        b"--",
        b"\r\n--",
        b"--XyZ!",
        b"\xef\xbb\xbfa",
    ] {
        check(account, FORM, &closed(&[part(NAMED_FILE, file)]), file);
    }
    let tidy = String::from_utf8(closed(&[part(NAMED_FILE, b"text")])).unwrap();
    for body in [
        tidy.trim_end().to_owned(),
        format!("{}\n", tidy.trim_end()),
        format!("\r\n{tidy}"),
        format!("A preamble\r\n{tidy}An epilogue"),
        tidy.replace("XyZ\r\n", "XyZ \t\r\n"),
    ] {
        check(account, FORM, body.as_bytes(), b"text");
    }
    check(account, FORM, tidy.replace("text\r\n", "").as_bytes(), b"");
    for (content_type, boundary) in [
        ("multipart/form-data; boundary=\"a b:c\"", "a b:c"),
        ("multipart/form-data;charset=UTF-8;boundary=----=_Part/1", "----=_Part/1"),
        ("Multipart/Form-Data; Boundary=-; charset=utf-8", "-"),
    ] {
        check(account, content_type, tidy.replace("XyZ", boundary).as_bytes(), b"text");
    }
}

fn fields_come_in_any_order(account: &Client) {
    let receiver = Receiver::start();
    let mut parts = [
        part(NAMED_FILE, AWKWARD),
        field("webhook_url", format!("{}\n", receiver.url()).as_bytes()),
        field("csrf_token", b"not ours"),
        part(b"Content-Type: application/json; charset=utf-8\r\nContent-Disposition: form-data; name=scan_types", br#"["virus"]"#),
        field("metadata", "\u{feff}{\"a\": \"é\"}\r\n".as_bytes()),
    ];
    for _ in 0..parts.len() {
        parts.rotate_left(1);
        let report = check(account, FORM, &closed(&parts), AWKWARD);
        assert_eq!(
            (&report["scan_types"], &report["metadata"]),
            (&json!(["virus"]), &json!({"a": "é"}))
        );
        assert_eq!(report["webhook"]["url"], receiver.url());
    }
}

fn a_body_may_be_split_anywhere(server: &Server, account: &TestAccount) {
    let (key, content_type) =
        (format!("x-api-key: {}", account.key), format!("Content-Type: {FORM}"));
    let mut wire = Wire::connect(server);
    let mut send = |chunks: Vec<&[u8]>, file: &[u8]| {
        wire.head("POST", "/v1/scan?wait=60", &[&key, &content_type, "Transfer-Encoding: chunked"]);
        chunks.iter().for_each(|chunk| _ = wire.chunk(chunk));
        let scan = wire.chunk(b"").reply().ok();
        assert_eq!(scan["file_hash"], sha256(file), "first chunk of {}", chunks[0].len());
        assert_eq!(scan["nsfw"]["skipped"], true);
    };
    let body_of = |file| {
        closed(&[field("empty", b""), part(NAMED_FILE, file), field("scan_types", br#"["virus"]"#)])
    };
    let body = body_of(AWKWARD);
    (1..body.len()).for_each(|at| send(vec![&body[..at], &body[at..]], AWKWARD));
    (1..12).for_each(|size| send(body.chunks(size).collect(), AWKWARD));
    let large = AWKWARD.repeat(10_000);
    let body = body_of(&large);
    for size in [4093, 65_536, body.len()] {
        send(body.chunks(size).collect(), &large);
    }
}

fn json_may_have_a_charset_a_byte_order_mark_and_nulls(account: &Client) {
    let receiver = Receiver::start();
    let json = json!({"webhook_url": receiver.url(), "scan_types": null, "metadata": {"a": "é"}, "more": 1});
    let marked = format!("\u{feff}{json:#}\r\n");
    for (content_type, body) in [
        ("application/json; charset=utf-8", json.to_string().into_bytes()),
        ("Application/JSON", marked.clone().into_bytes()),
        (
            "application/json;charset=utf-16",
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ),
    ] {
        let report = account.report(&text(&post(account, content_type, &body).ok()["scan_id"]));
        assert_eq!(
            (&report["scan_types"], &report["metadata"]),
            (&json!(["virus", "nsfw"]), &json["metadata"])
        );
    }
}

fn what_could_be_misread_is_refused(account: &Client) {
    let file = part(NAMED_FILE, &vec![b'a'; 300_000]);
    let with =
        |header: &str| closed(&[part(&[NAMED_FILE, b"\r\n", header.as_bytes()].concat(), b"aGk=")]);
    for (body, cause) in [
        (with("Content-Length: 2"), "Content-Length says 2"),
        (with("Content-Length: 5"), "Content-Length says 5"),
        (with("Content-Transfer-Encoding: base64"), "Content-Transfer-Encoding"),
        (with("Content-Transfer-Encoding: Quoted-Printable"), "Content-Transfer-Encoding"),
        (with(&"x".repeat(20_000)), "headers are too long"),
        (closed(&[file.clone(), part(NAMED_FILE, &eicar())]), "file must be given only once"),
        (
            closed(&[part(NAMED_FILE, &[&b"harmless\r\n--XyZ--\r\n"[..], &eicar()].concat())]),
            "after its closing boundary",
        ),
        (closed(&[field("upload", &vec![b'a'; 2 << 20])]), "must be in the field \"file\""),
        (closed(&vec![field("more", b""); 101]), "too many parts"),
        (closed(&[part(b"Content-Type: text/plain", b"a")]), "no name"),
        ([&file[..], b"--XyZ"].concat(), "ends before its closing boundary"),
        (file, "ends before its closing boundary"),
        (b"--XyZ\nContent-Disposition: form-data; name=file\n\na\n--XyZ--\n".to_vec(), "CRLF"),
    ] {
        let refusal = post(account, FORM, &body).error(400);
        assert!(refusal.contains(cause), "{refusal}, not {cause}");
    }
    assert!(post(account, "multipart/form-data", b"").error(400).contains("boundary"));
    assert_eq!(account.scans_used(), 0);
}
