//! A report is complete, or says that it is not.

use super::*;

#[test]
fn a_virus_names_its_innermost_member() {
    let server = marking_server(&[]);
    let account = server.account("pro");
    let zip = forms::zip(&[("first", b"text"), ("docs/second", &marked()), ("third", b"text")]);
    for (file, member) in [
        (zip.clone(), json!("docs/second")),
        (forms::bsdtar("-z", &zip), json!("file/docs/second")),
        (forms::bsdtar("--zstd", &marked()), json!("file")),
        (forms::mail("application/zip", &zip), json!("attached/docs/second")),
        (marked(), Value::Null),
    ] {
        let report = report_on(&account, &file);
        assert_eq!(
            (outcome(&report).as_str(), &report["virus"]["location"]["member"]),
            ("infected", &member)
        );
    }
}

#[test]
fn every_copy_is_listed_and_lists_that_stop_give_their_total() {
    let server = Server::start();
    let account = server.account("pro");
    for (copies, listed) in [(3, 3), (70, 20)] {
        // The second time it comes from the cache.
        let file = zip_of(vec![sample("explicit.png"); copies]);
        for _ in 0..2 {
            let nsfw = report_on(&account, &file)["nsfw"].take();
            assert_eq!(nsfw["findings"].as_array().unwrap().len(), listed);
            assert_eq!(nsfw["findings"][2]["location"]["member"], "member-2");
            assert_eq!(
                (&nsfw["findings_total"], &nsfw["pictures_classified"]),
                (&json!(copies), &json!(1))
            );
        }
    }
    let locked = SimpleFileOptions::default().with_deprecated_encryption(b"secret").unwrap();
    for members in [1, 50] {
        let report = report_on(&account, &zip_with(locked, notes(members)));
        assert_eq!(report["gaps_total"], 2 * members, "one for each engine: {report}");
        assert!(report["gaps"].as_array().unwrap().len() <= 40);
    }
}

#[test]
fn office_documents_are_told_apart_by_their_content_types() {
    let server = Server::start();
    let account = server.account("pro");
    let docx = "application/vnd.openxmlformats-officedocument.wordprocessingml.document";
    let mut filler = vec![0; 2 << 20];
    fastrand::Rng::with_seed(1).fill(&mut filler);
    for method in [zip::CompressionMethod::Stored, zip::CompressionMethod::Deflated] {
        let document = |main: &str| {
            let types = format!("<Types><Override ContentType=\"{main}.main+xml\"/></Types>");
            let members = [
                ("word/a", &*filler),
                ("[Content_Types].xml", types.as_bytes()),
                ("word/b", &filler),
            ];
            forms::zip_with(method, &members)
        };
        for (file, expected) in [
            (document(docx), docx),
            (
                document("application/vnd.ms-word.document.macroEnabled"),
                "application/vnd.ms-word.document.macroEnabled.12",
            ),
            (document("text/plain"), "application/zip"),
            (forms::zip_with(method, &[("a.docx", &document(docx))]), "application/zip"),
        ] {
            assert_eq!(report_on(&account, &file)["file"]["detected_type"], expected);
        }
    }
}
