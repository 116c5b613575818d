//! Where in a body files are found, and what the application gets in their place.

use base64::prelude::*;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};

use super::*;
use crate::policies::{phone_photo, tags_of};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data; boundary=cut";

fn field(value: &str) -> String {
    url::form_urlencoded::Serializer::new(String::new())
        .append_pair("a", "1")
        .append_pair("b", value)
        .finish()
}

fn part(headers: &str, content: impl AsRef<[u8]>) -> Vec<u8> {
    let head = format!("--cut\r\nContent-Disposition: form-data; name=\"f\"{headers}\r\n\r\n");
    [head.as_bytes(), content.as_ref(), b"\r\n"].concat()
}

fn multipart(parts: &[Vec<u8>]) -> Vec<u8> {
    [parts.concat(), b"--cut--\r\n".to_vec()].concat()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

/// Each way to write a file into a body that is not one.
fn carriers(file: &[u8]) -> Vec<(&'static str, Vec<u8>)> {
    let plain = BASE64_STANDARD.encode(file);
    let wrapped = Vec::from_iter(plain.as_bytes().chunks(76)).join(&b"\r\n"[..]);
    let values = [
        plain.clone(),
        BASE64_URL_SAFE_NO_PAD.encode(file),
        String::from_utf8(wrapped).unwrap(),
        format!("DATA:image/png;name=a.png;base64,{plain}"),
        format!("image/png;base64,{plain}"),
        format!("<p>See</p><img src=\"data:image/png;base64,{plain}\">"),
        format!("![a](data:;base64,{plain}) and more"),
        format!(
            "data:text/plain,{}",
            percent_encoding::percent_encode(file, percent_encoding::NON_ALPHANUMERIC)
        ),
        json!({"file": plain}).to_string().replace('/', "\\/"),
    ];
    let in_json = json!({"file": plain}).to_string();
    let escaped = String::from_iter(plain.chars().map(|digit| format!("\\u{:04x}", digit as u32)));
    let mut all = vec![
        (JSON, format!(r#"{{"a": "{escaped}", "a": "\ud800"}}"#).into_bytes()),
        (JSON, format!(r#"["SAMLResponse", "{plain}"]"#).into()),
        ("application/ld+json; charset=utf-8", format!("\u{feff}{in_json}").into()),
        (FORM, format!("a=data:image/png;base64,{plain}").into()),
        (FORM, in_json.clone().into()),
        ("text/plain;charset=UTF-8", in_json.clone().into()),
        (FORM, plain.clone().into()),
        ("text/plain", plain.clone().into()),
        (MULTIPART, multipart(&[part("\r\nContent-Type: application/json", &in_json)])),
    ];
    for value in values {
        all.push((JSON, json!({"list": [1, {"deep": value}]}).to_string().into()));
        all.push((FORM, field(&value).into()));
        all.push((MULTIPART, multipart(&[part("", &value)])));
    }
    all
}

#[test]
fn a_file_is_found_however_a_body_carries_it() {
    let site = Site::start(&[]);
    let mut hostile = carriers(&eicar());
    hostile.extend([
        ("image/png", eicar()),
        (FORM, eicar()),
        (JSON, eicar()),
        (
            JSON,
            format!("// A \"comment\n{{'a': NaN, 'b': '{}'}}", BASE64_STANDARD.encode(eicar()))
                .into(),
        ),
        (
            "application/x-ndjson",
            format!("{{}}\n[\"{}\"]\n", BASE64_STANDARD.encode(eicar())).into(),
        ),
        (
            FORM,
            field(&format!("data:;base64,YQ==, data:;base64,{}", BASE64_STANDARD.encode(eicar())))
                .into(),
        ),
        ("text/plain", json!([BASE64_STANDARD.encode(eicar())]).to_string().into()),
        (
            MULTIPART,
            multipart(&[part("; filename=\"a\"", "fine"), part("; filename=\"\"", eicar())]),
        ),
        (MULTIPART, multipart(&[part("\r\nContent-Type: application/octet-stream", eicar())])),
        (
            MULTIPART,
            multipart(&[part("\r\nContent-Type: text/html", BASE64_STANDARD.encode(eicar()))]),
        ),
    ]);
    for (content_type, body) in hostile {
        let reply = site.post("/echo", content_type, &body);
        assert_eq!(
            refusal(&reply),
            "422 virus",
            "{content_type}: {}",
            String::from_utf8_lossy(&body)
        );
    }
    assert_eq!(site.arrivals(), 0);

    let photo = sample("benign.jpg");
    for (content_type, body) in carriers(&photo) {
        let seen = site.post("/echo", content_type, &body).ok();
        let scan = site.account.finished(&text(&seen["headers"]["x-cordon-scan-ids"]));
        assert_eq!(scan["file_hash"], sha256(&photo));
        let is_rewritten = content_type == MULTIPART || body.starts_with(b"a=data:");
        assert_eq!(seen["hash"] == sha256(&body), !is_rewritten);
    }
}

#[test]
fn forms_with_tokens_and_prose_pass_unchanged_and_are_not_charged() {
    let site = Site::start(&[]);
    let mut random = fastrand::Rng::with_seed(26);
    let mut values = Vec::from_iter((0..5000).map(|_| {
        BASE64_STANDARD.encode(Vec::from_iter((0..random.usize(16..300)).map(|_| random.u8(..))))
    }));
    let claims = json!({"alg": "RS256", "typ": "JWT", "kid": "0123456789abcdef0123456789abcdef"});
    let claims = BASE64_URL_SAFE_NO_PAD.encode(claims.to_string());
    values.extend([
        format!("{claims}.{claims}.c2lnbmVk"),
        BASE64_STANDARD.encode("https://example.com/index.php?option=com_users&view=profile"),
        "Write data:image/png;base64,... or data: text/plain, and see.".to_owned(),
        "TV programs about Zürich are on at eight, and I think that you would like them very much"
            .to_owned(),
    ]);
    for page in ["README.md", "docs/api.md", "docs/policies.md", "docs/engines.md"] {
        values.extend(read_project_file(page).lines().map(String::from));
    }
    let long = BASE64_STANDARD.encode("<samlp:Response> signed </samlp:Response>".repeat(200));
    let form = Vec::from_iter(values.iter().map(|value| field(value))).join("&");
    for (content_type, body) in [
        (JSON, json!({"values": values, "SAMLResponse": long}).to_string()),
        (FORM, form),
        (FORM, "name=José Smith&empty=&flag".into()),
        (JSON, String::new()),
        ("text/plain;charset=UTF-8", "event=click".into()),
        ("text/plain;charset=UTF-8", r#"{"event": "click"}"#.into()),
        (
            JSON,
            json!(["-".repeat(6000), "c0ffee".repeat(2000), "See data:text/plain,hello here"])
                .to_string(),
        ),
    ] {
        assert_eq!(site.post("/echo", content_type, &body).ok()["hash"], sha256(body.as_bytes()));
    }
    let empty_input = part("; filename=\"\"\r\nContent-Type: application/octet-stream", "");
    let seen =
        site.post("/upload", MULTIPART, multipart(&[part("", "Zoë\r\n--cu"), empty_input])).ok();
    assert_eq!(seen, json!({"files": [], "fields": {"f": "Zoë\r\n--cu"}}));
    site.post("/echo", MULTIPART, multipart(&[])).ok();
    let webdav = "PROPFIND /echo HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Type: text/xml\r\nContent-Length: 11\r\n\r\n<propfind/>";
    assert_has(&exchange(site.port, webdav), "<propfind/>");
    assert_eq!(site.account.scans_used(), 0);
}

#[test]
fn what_cannot_be_judged_is_refused_with_its_cause() {
    let site = Site::start(&[]);
    let with = |name: &str, value: &str| {
        site.visitor.with_header(name, value).send("PATCH", "/echo", b"a note")
    };
    let parts =
        |headers: &str| site.post("/echo", MULTIPART, multipart(&[part(headers, "a note")]));
    let strayed = BASE64_STANDARD.encode(eicar()).replacen('P', "!P", 1);
    let many = json!(vec!["data:text/plain,a"; 201]).to_string();
    for (reply, expected, cause) in [
        (with("content-range", "bytes 0-5/100"), "400 partial", "one piece of a file"),
        (with("tus-resumable", "1.0.0"), "400 partial", "one piece of a file"),
        (with("content-encoding", "compress"), "415 unsupported", "Content-Encoding"),
        (with("content-encoding", "gzip"), "400 malformed", "not valid gzip"),
        (with("content_type", MULTIPART), "400 malformed", "content_type"),
        (
            with("content-type", "text/plain, multipart/form-data"),
            "400 malformed",
            "more than one Content-Type",
        ),
        (with("content-type", "multipart/mixed; boundary=a"), "415 unsupported", "form-data"),
        (
            with("content-type", "multipart/form-data; boundary=a; boundary=b"),
            "400 malformed",
            "more than one boundary",
        ),
        (with("content-type", "application/json; charset=utf-7"), "415 unsupported", "charset"),
        (parts("; filename=a; filename=b"), "400 malformed", "more than one name"),
        (parts("; filename*0=a"), "400 malformed", "more than one name"),
        (parts("\r\nContent-Disposition: form-data; filename=a"), "400 malformed", "twice"),
        (parts("; filename=\"a.php\0.jpg\""), "400 malformed", "control character"),
        (
            parts("; filename=a\r\nContent-Transfer-Encoding: base64"),
            "400 malformed",
            "Transfer-Encoding",
        ),
        (site.post("/echo", FORM, field(&strayed)), "400 malformed", "stray characters"),
        (site.post("/echo", FORM, "a=1&".repeat(9 << 20)), "413 too_large", "32 MiB"),
        (site.post("/echo", JSON, many), "413 too_large", "200 files"),
    ] {
        assert_eq!(refusal(&reply), expected, "{cause}");
        assert_has(&reply.body, cause);
    }
    assert_eq!(site.arrivals(), 0);
    with("content-range", "bytes 0-5/6").ok();
}

#[test]
fn a_compressed_body_is_judged_and_sent_on_decompressed() {
    let site = Site::start(&[("upload.max_bytes", "1000000")]);
    let send = |encoding: &str, body: &[u8]| {
        site.visitor
            .with_header("content-encoding", encoding)
            .with_header("content-type", JSON)
            .send("POST", "/echo", body)
    };
    let by_node = |function: &str, bytes: &[u8]| {
        let script =
            format!("process.stdout.write(zlib.{function}(fs.readFileSync(process.argv[1])))");
        node().args(["-e", &script]).arg(put(&site.server, "body", bytes)).output().unwrap().stdout
    };
    let hostile = json!([BASE64_STANDARD.encode(eicar())]).to_string().into_bytes();
    for (body, status) in [(&b"[1, 2]"[..], 200), (&hostile, 422)] {
        let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
        zlib.write_all(body).unwrap();
        let zstd =
            Command::new("zstd").arg("-c").arg(put(&site.server, "body", body)).output().unwrap();
        for (encoding, compressed) in [
            ("GZIP", [gzip(&body[..3]), gzip(&body[3..])].concat()),
            ("deflate", zlib.finish().unwrap()),
            ("br", by_node("brotliCompressSync", body)),
            ("zstd", zstd.stdout),
        ] {
            let seen = send(encoding, &compressed).expect(status);
            assert!(
                status == 422
                    || (seen["text"] == "[1, 2]" && seen["headers"]["content-encoding"].is_null())
            );
        }
    }
    assert_eq!(refusal(&send("gzip", &gzip(&vec![b' '; 1 << 20]).repeat(1000))), "413 too_large");
    assert_eq!(refusal(&send("gzip", &gzip(b"[1, 2]")[..20])), "400 malformed");
}

#[test]
fn the_application_gets_the_sanitized_copy_with_its_name_and_type() {
    let site = Site::start(&[]);
    set_policy(&site.account, "default", json!({"deny": ["location"], "sanitize": ["reencode"]}));
    let photo = phone_photo();
    let head = "; filename=\"IMG_1.HEIC\"\r\nContent-Type: image/heic";
    let seen = site
        .post(
            "/upload",
            MULTIPART,
            multipart(&[part(head, &photo), part("; filename=\"a.txt\"", "a note")]),
        )
        .ok();
    let first_scan = text(&seen["scans"]).split(", ").next().unwrap().to_owned();
    let copy = site.account.get(&format!("/v1/scan/{first_scan}/sanitized")).bytes;
    assert_eq!(
        seen["files"][0],
        json!({"name": "IMG_1.jpg", "type": "image/jpeg", "hash": sha256(&copy)})
    );
    assert_eq!(
        (&seen["files"][1]["hash"], tags_of(&copy, "-GPSLatitude").as_str()),
        (&json!(sha256(b"a note")), "-")
    );

    let raw =
        site.visitor.with_header("content-type", "image/heic").with_header("content-md5", "stale");
    let seen = raw
        .with_header("content-disposition", "attachment; filename=a.heic")
        .send("PUT", "/echo", &photo)
        .ok();
    assert_eq!(
        json!([seen["hash"], seen["headers"]["content-type"], seen["headers"]["content-md5"]]),
        json!([sha256(&copy), "image/jpeg", null])
    );
    assert_has(&text(&seen["headers"]["content-disposition"]), "attachment; filename=\"a.jpg\"");

    let page = |kind: &str, file: &[u8]| {
        format!("<img src=\"data:image/{kind};base64,{}\"> é", BASE64_STANDARD.encode(file))
    };
    let (sent, expected) = (page("heic", &photo), page("jpeg", &copy));
    let in_json = |page: &str| format!("{{\"n\": 1.50, \"page\": {}}}", json!(page));
    assert_eq!(site.post("/echo", JSON, in_json(&sent)).ok()["text"], in_json(&expected));
    assert_eq!(site.post("/echo", FORM, field(&sent)).ok()["text"], field(&expected));
}

#[test]
fn a_file_under_the_type_of_a_form_or_of_json_is_still_a_file() {
    let site = Site::start(&[]);
    for (content_type, file) in
        [(FORM, "x=<?php echo 1; ?>"), (FORM, "X=1\necho hi\n"), (JSON, "{\"a\": NaN}")]
    {
        let seen = site.post("/echo", content_type, file).ok();
        let scan = site.account.finished(&text(&seen["headers"]["x-cordon-scan-ids"]));
        assert_eq!(
            json!([scan["file_hash"], seen["text"]]),
            json!([sha256(file.as_bytes()), file])
        );
    }
    let named = site.visitor.with_header("content-disposition", "attachment; filename=a.json");
    named.with_header("content-type", JSON).send("PUT", "/echo", b"[1]").ok();
    for (path, scans) in [("/echo/a.json", 0), ("/echo/a.php", 1)] {
        let seen = site.visitor.with_header("content-type", JSON).send("PUT", path, b"[2]").ok();
        assert_eq!(seen["headers"].get("x-cordon-scan-ids").iter().count(), scans, "{path}");
    }
    let seen = site
        .post("/upload", MULTIPART, multipart(&[part("; filename=\"a; name=b\"", "a note")]))
        .ok();
    assert_eq!((&seen["files"][0]["name"], site.account.scans_used()), (&json!("a; name=b"), 6));
}
