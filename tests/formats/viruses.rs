//! Where ClamAV alone would answer OK, and which of several outcomes decides the verdict.

use super::*;

fn document(name: &str) -> Vec<u8> {
    repository_file(&format!("crates/engines/tests/fixtures/{name}"))
}

#[test]
fn all_of_clamavs_test_files_are_infected() {
    let server = Server::start();
    let account = server.account("pro");
    let files: Vec<_> =
        std::fs::read_dir("/usr/share/clamav-testfiles").unwrap().flatten().collect();
    assert!(files.len() >= 44);
    for file in files {
        let scan = account.scan(&std::fs::read(file.path()).unwrap());
        assert_eq!(scan["verdict"], "infected", "{file:?}");
        assert_eq!(scan["virus"]["signature"], "ClamAV-Test-File.UNOFFICIAL", "{file:?}");
    }
}

#[test]
fn a_virus_is_found_in_every_kind_of_archive() {
    let server = marking_server(&[]);
    let account = server.account("pro");
    check(
        &account,
        forms::ARCHIVES.iter().map(|(name, build)| (*name, build(&marked()), "infected")),
    );
    check(
        &account,
        [
            ("10,001 members", stored_zip(notes(10_000).chain([marked()])), "infected"),
            ("10,001 harmless members", stored_zip(notes(10_001)), "clean"),
            ("10 nested zips", nested(marked(), 10), "infected"),
            ("the end of 30 MB", zip_of([[vec![0; 30 << 20], eicar()].concat()]), "infected"),
            ("RC4 PDF with no password", document("open-rc4-marked.pdf"), "infected"),
            ("AES PDF with no password", document("open-aes-marked.pdf"), "infected"),
            ("harmless PDF with no password", document("open-aes-harmless.pdf"), "clean"),
        ],
    );
    let report = report_on(&account, &forms::zip(&[("a.rar", &forms::rar5(&marked()))]));
    assert_eq!(report["virus"]["location"], json!({"member": "a.rar/file"}));
}

#[test]
fn what_was_not_read_fails_unless_a_finding_outranks_it() {
    let server = marking_server(&[]);
    let account = server.account("pro");
    let (flagged, locked) = (|| sample("explicit.png"), || encrypted_zip(marked()));
    let damaged = || sample("photo.heic")[..400].to_vec();
    let locked_7z = repository_file("crates/media/tests/fixtures/password.7z");
    check(
        &account,
        [
            ("zip with a password", locked(), ENCRYPTED),
            ("the same in a tar.zst", forms::bsdtar("--zstd", &locked()), ENCRYPTED),
            ("7z with a password", locked_7z, ENCRYPTED),
            ("RAR with a password", forms::rar4(b"noise", 4), ENCRYPTED),
            ("PDF with a password", document("password.pdf"), ENCRYPTED),
            ("Word file with a password", document("password.docx"), ENCRYPTED),
            ("the same in an e-mail", forms::mail("a/b", &document("password.docx")), ENCRYPTED),
            ("40 nested zips", nested(marked(), 40), OVER_LIMIT),
            ("damaged picture", damaged(), "failed nsfw:undecodable"),
            (
                "virus and gap",
                zip_of([locked(), marked()]),
                "infected nsfw:encrypted virus:encrypted",
            ),
            (
                "picture and its engine's gap",
                zip_of([damaged(), flagged()]),
                "nsfw nsfw:undecodable",
            ),
            ("picture and the other engine's gap", zip_of([locked(), flagged()]), ENCRYPTED),
            ("both findings", zip_of([flagged(), marked()]), "mixed"),
        ],
    );
    let again = report_on(&account, &locked());
    assert_eq!([&again["deduplicated"], &again["gaps"][0]["retryable"]], [false, false]);
}

#[test]
fn an_operator_may_allow_gaps_and_the_report_still_lists_them() {
    let server = Server::with(&[("scan.unreadable", "allow")]);
    let account = server.account("pro");
    let locked = encrypted_zip(eicar());
    for (file, expected) in [
        (locked.clone(), "clean nsfw:encrypted virus:encrypted"),
        (zip_of([locked, sample("explicit.png")]), "nsfw nsfw:encrypted virus:encrypted"),
    ] {
        let report = report_on(&account, &file);
        assert_eq!(outcome(&report), expected);
        assert!(text(&report["notes"][0]).contains("was not read"), "{report}");
    }
}
