//! One walk for every check: the report's parts, and the results that depend on it.

use super::*;
use crate::policies::{scan_named, set_policy};

/// Each part's depth, path, type and checks.
fn rows(report: &Value) -> Vec<String> {
    let row = |part: &Value| {
        let path = part["location"]["member"].as_str().unwrap_or("-");
        let (media_type, checks) = (part["type"].as_str().unwrap_or("-"), &part["checks"]);
        format!(
            "{} {path} {media_type} {} {}",
            part["depth"],
            text(&checks["virus"]),
            text(&checks["nsfw"])
        )
    };
    report["parts"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn the_report_says_part_by_part_what_each_check_read() {
    let server = Server::start();
    let (account, photo) = (server.account("pro"), sample("benign.jpg"));
    let locked = encrypted_zip(unique_file());
    let file = forms::zip(&[
        ("note", b"text"),
        ("more.zip", &forms::zip(&[("a.jpg", &photo)])),
        ("locked", &locked),
    ]);
    let report = report_on(&account, &file);
    assert_eq!(
        rows(&report),
        [
            "0 - application/zip read read",
            "1 note text/plain read no_pictures",
            "1 more.zip application/zip read read",
            "2 more.zip/a.jpg image/jpeg read read",
            "1 locked application/zip read no_pictures",
            "2 locked/member-0 - encrypted encrypted",
        ]
    );
    for (index, bytes) in [(0, &file), (3, &photo)] {
        let part = &report["parts"][index];
        assert_eq!(
            (&part["size"], format!("sha256:{}", text(&part["sha256"]))),
            (&json!(bytes.len()), sha256(bytes))
        );
    }
    assert_eq!((&report["parts"][5]["sha256"], &report["parts_total"]), (&Value::Null, &json!(6)));

    let scan = scan_named(&account, "a", &unique_file(), &[("scan_types", r#"["virus"]"#)]);
    assert_eq!(
        rows(&account.report(&text(&scan["scan_id"]))),
        ["0 - text/plain read not_requested"]
    );
}

#[test]
fn a_part_with_a_finding_or_a_gap_is_listed_however_late_it_comes() {
    let server = marking_server(&[]);
    let late = [sample("explicit.png"), encrypted_zip(unique_file()), zip_of([marked()])];
    let report = report_on(&server.account("pro"), &stored_zip(notes(300).chain(late)));
    assert_eq!((&report["verdict"], &report["parts_total"]), (&json!("mixed"), &json!(306)));
    assert_eq!(
        rows(&report)[100..],
        [
            "1 member-300 image/png read read",
            "1 member-301 application/zip read no_pictures",
            "2 member-301/member-0 - encrypted encrypted",
            "1 member-302 application/zip read read",
            "2 member-302/member-0 text/plain read read",
        ]
    );
}

#[test]
fn either_scan_type_sees_what_an_svg_or_an_invoice_carries() {
    let server = marking_server(&[]);
    let account = server.account("pro");
    set_policy(&account, "no-programs", json!({"deny": ["executable"]}));
    let in_svg = |file: &[u8]| {
        forms::svg(&format!(
            r#"<image href="data:application/zip;base64,{}"/>"#,
            forms::base64(&zip_of([file.to_vec()]))
        ))
    };
    let in_invoice = |file: &[u8]| {
        let name = "cbc:EmbeddedDocumentBinaryObject";
        format!(
            r#"<?xml version="1.0"?><Invoice><{name} mimeCode="text/csv">{}</{name}></Invoice>"#,
            forms::base64(file)
        )
        .into_bytes()
    };
    for wrap in [&in_svg as &dyn Fn(&[u8]) -> Vec<u8>, &in_invoice] {
        assert_eq!(account.scan(&wrap(&marked()))["verdict"], "infected");
        let file = forms::bsdtar("-z", &wrap(&forms::windows_program()));
        for types in [r#"["virus"]"#, r#"["nsfw"]"#] {
            let scan = scan_named(
                &account,
                "a",
                &file,
                &[("scan_types", types), ("policy", "no-programs")],
            );
            assert_eq!(scan["policy"]["violations"][0]["rule"], "executable", "{types}");
        }
    }
}

#[test]
fn a_clip_behind_a_heic_is_judged_whatever_wraps_it() {
    let server = Server::start();
    let (account, clip) = (server.account("pro"), forms::mp4(&sample("explicit.png")));
    let in_box = [&(clip.len() as u32 + 8).to_be_bytes()[..], b"mpvd", &clip].concat();
    let in_trailer =
        [b"\0\0\x30\x0a\x10\0\0\0MotionPhoto_Data", &clip[..], b"SEFH\x6b\0\0\0SEFT"].concat();
    for tail in [in_box, in_trailer, clip] {
        let report = report_on(&account, &[sample("photo.heic"), tail].concat());
        assert_eq!(
            (outcome(&report).as_str(), &report["nsfw"]["findings"][0]["location"]["member"]),
            ("nsfw", &json!("clip"))
        );
    }
}

#[test]
fn a_table_that_begins_like_a_pnm_picture_is_text() {
    let server = Server::start();
    let account = server.account("pro");
    for first in 1..=6 {
        let table = String::from_iter(
            (first..40).map(|point| format!("P{point} 10{point:02} 20{point:02} 3{point} kerb\n")),
        );
        let report = report_on(&account, table.as_bytes());
        assert_eq!(
            (outcome(&report).as_str(), &report["file"]["detected_type"]),
            ("clean", &json!("text/plain"))
        );
    }
}

#[test]
fn a_virus_outranks_an_engine_that_gave_up() {
    let no_model = tempfile::tempdir().unwrap();
    let mut server = Server::prepare(&[("scan.outage_grace_secs", "0")]);
    server.set("nsfw.model_dir", no_model.path().display());
    server.launch();
    let account = server.account("pro");
    let report = report_on(&account, &zip_of([sample("benign.jpg"), eicar()]));
    assert_eq!(
        (outcome(&report).as_str(), &report["publishable"]),
        ("infected nsfw:engine_unavailable", &json!(false))
    );
}
