//! The types that a policy can name, and the reasons that an uploader is given.

use super::documents::{letter, utf16};
use super::forms::{pdf_attachment, windows_program, zip};
use super::*;

#[test]
fn each_file_has_its_true_type_which_is_in_the_list() {
    let server = Server::start();
    let account = server.account("pro");
    let sound = |options: &str, extension: &str| {
        forms::run(
            &format!("ffmpeg -v error -f lavfi -i sine=d=1 {options} out.{extension}"),
            &[],
            &format!("out.{extension}"),
        )
    };
    let texts = |list: &[&str]| Vec::from_iter(list.iter().map(|text| text.as_bytes().to_vec()));
    let mut tables = texts(&[
        "name,age\nAda,36\n",
        "name;age\r\nAda;36,5\r\nBo;7\r\n",
        "\u{feff}name,age\nAda,36",
        "Staff list\n\nname,age\nAda,36\nBo,7\n",
        ",\nname,age\n,\n\nAda,36\n",
        "name,age\r\nAda,36\r\n\x1a",
        "name,age\rAda,36\r",
        "From:,May\nTo:,June\n\nname,age,town\nAda,36,Ely\nBo,7,Ayr\n",
        "name\nAda Byron\nBo Peep\n",
        "name,note\nAda,\"one, two\nthree\"\n",
        "name, age\nAda, 36\nBo, 7\n",
        "sep=|\nname|age\nAda|36\n",
    ]);
    tables.extend([utf16(b"name,age\nAda,36\n"), b"name,age\nZo\xeb,36\n".into()]);
    let prose = [
        "Dear Ada, thank you.\nYours, Bo.\n",
        "A PDF begins with %PDF-1.7, and ends later.\n",
        "To: All\nFrom: Ada\nSubject: Lunch\n\nIt is at noon.\n",
        "<p align=\"center\">Logo</p>\n\n# Title\n\nSome words.\n",
    ];
    let kinds = [
        ("text/csv", tables),
        ("text/tab-separated-values", texts(&["name\tage\nAda\t36\n"])),
        ("application/json", texts(&["{\"a\": [1, 2],\n\"b\": [3, 4]}", "\u{feff}[1,2]"])),
        ("text/plain", texts(&prose)),
        ("audio/mp4", vec![sound("-brand 3gp4", "mp4"), sound("", "mov")]),
        ("audio/webm", vec![sound("", "webm")]),
        ("audio/mpeg", vec![sound("-id3v2_version 0", "mp3")]),
        ("audio/aac", vec![sound("", "aac")]),
        ("audio/x-ms-wma", vec![sound("", "wma")]),
        ("video/mp4", vec![forms::mp4(&sample("benign.jpg"))]),
        (
            "application/vnd.apple.pages",
            vec![zip(&[("Index/Document.iwa", b"\0\x09\0\0\x08\x90\x4e")])],
        ),
        (
            "application/vnd.apple.numbers",
            vec![zip(&[("Index/Document.iwa", b"\0\x09\0\0\x08\x01")])],
        ),
        (
            "application/vnd.apple.keynote",
            vec![zip(&[("Index/Document.iwa", b"\0\x01"), ("Index/Slide.iwa", b"\0\x01")])],
        ),
    ];
    let list = account.get("/v1/types").ok();
    for (kind, files) in kinds {
        assert!(
            list["types"].as_array().unwrap().iter().any(|known| known["type"] == kind),
            "{kind}"
        );
        set_policy(&account, "default", json!({"allow_types": [kind]}));
        for file in files {
            let scan = account.scan(&file);
            let start = String::from_utf8_lossy(&file[..file.len().min(60)]);
            assert_eq!(
                (&scan["policy"]["detected_type"], &scan["verdict"]),
                (&json!(kind), &json!("clean")),
                "{start:?}"
            );
        }
    }
}

#[test]
fn a_broader_type_admits_its_special_cases() {
    let server = Server::start();
    let account = server.account("pro");
    set_policy(
        &account,
        "default",
        json!({"allow_types": ["text/plain", "application/zip"], "deny": ["extension_mismatch"]}),
    );
    let files = [
        ("a.csv", b"a,b\n1,2\n".to_vec()),
        ("a.txt", b"[1]".into()),
        ("a.zip", zip(&[("Index/Document.iwa", b"\0\x01")])),
    ];
    for (name, file) in files {
        assert_eq!(outcome(&scan_named(&account, name, &file, &[])), "clean", "{name}");
    }
}

#[test]
fn a_type_that_matches_nothing_is_refused_with_the_nearest() {
    let server = Server::start();
    let account = server.account("pro");
    let slips = [
        ("image/jpg", "image/jpeg"),
        ("aplication/pdf", "application/pdf"),
        ("audio/mp3", "audio/mpeg"),
        ("imgae/*", "image/*"),
        (".csv", "text/csv"),
    ];
    for (slip, meant) in slips {
        let error =
            account.send_json("PUT", "/v1/policies/a", &json!({"allow_types": [slip]})).error(400);
        assert!(error.contains(&format!("Did you mean {meant}?")), "{error}");
    }
}

#[test]
fn what_a_pdf_only_mentions_or_its_exporter_adds_breaks_no_rule() {
    let server = Server::start();
    let account = server.account("pro");
    set_policy(&account, "default", json!({"deny": EVERY_DENIAL}));
    let manifest = b"\0\0\0\x14jumb\0\0\0\x0cjumdc2pa";
    let credentials = |content: &[u8]| {
        forms::pdf_page(
            "",
            b"",
            &[
                b"<</EF<</F 6 0 R>>>>".into(),
                forms::pdf_stream("/Subtype/application#2Fc2pa", content),
            ],
        )
    };
    let files = [
        (letter("/Title(Why <script> and <?php tags matter)", ""), "clean"),
        (credentials(manifest), "clean"),
        (credentials(b"a note"), "blocked embedded_file"),
        (pdf_attachment("a.c2pa", manifest), "blocked embedded_file"),
        (b"%PDF-1.7\n1 0 obj\n<<>>\nendobj\n%%EOF\n".into(), "failed"),
    ];
    for (file, expected) in files {
        assert_eq!(outcome(&scan_named(&account, "a.pdf", &file, &[])), expected);
    }
}

#[test]
fn each_refusal_has_a_reason_for_the_uploader() {
    let server = Server::start();
    let account = server.account("pro");
    let word = "application/vnd.openxmlformats-officedocument.wordprocessingml.document";
    let types = ["text/plain", "image/png", "application/pdf", word];
    set_policy(
        &account,
        "default",
        json!({"allow_types": types, "max_bytes": 500_000, "deny": EVERY_DENIAL}),
    );
    let locked_word =
        std::fs::read(fixture_path("../../crates/engines/tests/fixtures/password.docx")).unwrap();
    let cases = [
        ("a.txt", eicar(), "virus", "malware"),
        ("a.png", sample("explicit.png"), "nsfw", "not allowed here"),
        ("a.docx", locked_word, "password", "password"),
        ("a.pdf", locked_pdf(), "password", "password"),
        ("a.png", sample("explicit.png")[..40].to_vec(), "damaged", "damaged"),
        ("a.jpg", sample("benign.jpg"), "allow_types", "Please use TXT, PNG, PDF or DOCX."),
        ("a.txt", b"words ".repeat(100_000), "max_bytes", "The limit is 500 KB."),
        ("a", windows_program(), "allow_types executable", "is a program"),
    ];
    for (name, file, codes, phrase) in cases {
        let scan = scan_named(&account, name, &file, &[]);
        assert_eq!(reasons(&scan), codes, "{scan}");
        let told = scan["reasons"].to_string();
        assert!(told.contains(phrase) && !told.contains("Eicar") && !told.contains("0."), "{told}");
    }
    assert_eq!(scan_named(&account, "a.txt", &unique_file(), &[]).get("reasons"), None);
}

#[test]
fn the_type_of_every_fixture_is_in_the_list() {
    let folders = ["kinds", "samples"].map(|name| std::fs::read_dir(fixture_path(name)).unwrap());
    for path in folders.into_iter().flatten().map(|entry| entry.unwrap().path()) {
        let kind = cordon_engines::identify(cordon_engines::Source::File(&path)).unwrap();
        assert!(cordon_domain::known_types().any(|known| known.media_type == kind), "{kind}");
    }
}
