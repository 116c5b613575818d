//! What Cordon's own clamd finds, and what it admits to not having read.

use std::sync::Arc;

use cordon_domain::GapReason::{Encrypted, LimitExceeded};
use cordon_engines::{EngineError, Source, VirusEngine};

use crate::support::Verdict::{Clean, Gap, Infected};
use crate::support::files::*;
use crate::support::*;

fn engine() -> (Arc<VirusEngine>, Site) {
    let site = Site::new();
    site.add_signatures("marked.hsb", hash_signature(&marked()));
    (site.ready(&site.test_settings()), site)
}

#[track_caller]
fn check<const N: usize>(cases: [(&str, Vec<u8>, Verdict); N]) {
    let (engine, _site) = engine();
    for (name, bytes, expected) in cases {
        assert_eq!(verdict(&engine, &bytes), expected, "{name}");
    }
}

#[test]
fn the_test_signatures_find_eicar_wherever_it_is() {
    check([
        ("empty", Vec::new(), Clean),
        ("text", HARMLESS.to_vec(), Clean),
        ("picture", sample("benign.jpg"), Clean),
        ("EICAR", eicar(), Infected),
        ("with a newline", [eicar(), b"\r\n".to_vec()].concat(), Infected),
        ("after a PNG", [sample("explicit.png"), eicar()].concat(), Infected),
        ("after a JPEG", [sample("baseline.jpg"), eicar()].concat(), Infected),
        ("zipped", zip(&[HARMLESS, &eicar()]), Infected),
    ]);
}

#[test]
fn all_of_clamavs_test_files_are_infected() {
    let (engine, _site) = engine();
    let files: Vec<_> =
        std::fs::read_dir("/usr/share/clamav-testfiles").unwrap().flatten().collect();
    assert!(files.len() >= 44);
    for file in files {
        let result = scan_with(&engine, Source::File(&file.path()), &Default::default()).unwrap();
        let signature = result.threat().map(|threat| &*threat.signature);
        assert_eq!(signature, Some("ClamAV-Test-File.UNOFFICIAL"), "{file:?}");
    }
}

#[test]
fn every_byte_arrives_whatever_the_size() {
    let mut random = fastrand::Rng::with_seed(1);
    let sizes = [7, 32_753, 32_754, 32_755, 32_768, 65_535, 65_536, 65_537, 131_072, 3_000_001];
    let contents = sizes.map(|size| (0..size).map(|_| random.u8(..)).collect::<Vec<u8>>());
    let site = Site::new();
    site.add_signatures(
        "sizes.hsb",
        contents.iter().map(|content| hash_signature(content)).collect::<String>(),
    );
    let engine = site.ready(&site.settings());
    for content in contents {
        assert_eq!(verdict(&engine, &content), Infected, "{} bytes", content.len());
        assert_eq!(
            verdict(&engine, &tar_zst(&content)),
            Infected,
            "a member of {} bytes",
            content.len()
        );
        let result =
            scan_with(&engine, Source::File(&site.write("upload", &content)), &Default::default());
        assert!(result.unwrap().threat().is_some(), "a file of {} bytes", content.len());
    }
}

#[test]
fn alerts_are_gaps() {
    check([
        ("zip with a password", encrypted_zip(&marked()), Gap(Encrypted)),
        ("harmless zip with a password", encrypted_zip(HARMLESS), Gap(Encrypted)),
        ("40 nested zips", nested(&marked(), 40), Gap(LimitExceeded)),
        (
            "the same again, which clamd must not have cached",
            nested(&marked(), 40),
            Gap(LimitExceeded),
        ),
        ("10 nested zips", nested(&marked(), 10), Infected),
        ("10 harmless nested zips", nested(HARMLESS, 10), Clean),
    ]);
}

#[test]
fn an_early_alert_does_not_hide_a_later_infection() {
    check([
        ("encrypted", zip(&[&encrypted_zip(HARMLESS), &marked()]), Infected),
        ("too deep", zip(&[&nested(HARMLESS, 20), &marked()]), Infected),
        ("PDF", zip(&[&fixture("password.pdf"), &marked()]), Infected),
        (
            "before what clamd cannot unpack",
            zip(&[&encrypted_zip(HARMLESS), &tar_zst(&marked())]),
            Infected,
        ),
    ]);
}

#[test]
fn the_last_of_50000_members_is_read() {
    let marked = marked();
    let mut members = vec![HARMLESS; 49_999];
    members.push(&marked);
    check([("marked", stored_zip(&members), Infected)]);
}

#[test]
fn the_end_of_a_member_past_clamds_default_size_limit_is_read() {
    check([("105 MB", zip(&[&[vec![0; 105 << 20], eicar()].concat()]), Infected)]);
}

#[test]
fn archives_that_clamd_cannot_unpack_are_unpacked_for_it() {
    check([
        ("tar.zst", tar_zst(&marked()), Infected),
        ("harmless tar.zst", tar_zst(HARMLESS), Clean),
        ("tar.zst in a zip", zip(&[HARMLESS, &tar_zst(&marked())]), Infected),
        ("zip in a tar.zst", tar_zst(&zip(&[&marked()])), Infected),
        ("encrypted zip in a tar.zst", tar_zst(&encrypted_zip(HARMLESS)), Gap(Encrypted)),
        ("RAR", rar(&marked()), Infected),
        ("harmless RAR", rar(HARMLESS), Clean),
        ("RAR in a zip", zip(&[&rar(&marked())]), Infected),
    ]);
}

#[test]
fn a_threat_in_an_unpacked_member_has_its_place() {
    let (engine, _site) = engine();
    let result = scan(&engine, &zip(&[HARMLESS, &rar(&marked())])).unwrap();
    assert_mentions(result.threat().unwrap().location.member.as_ref().unwrap(), "member-1");
}

#[test]
fn encrypted_documents_are_read_if_they_open_without_a_password() {
    check([
        ("RC4", fixture("open-rc4-marked.pdf"), Infected),
        ("AES", fixture("open-aes-marked.pdf"), Infected),
        ("AES, zipped", zip(&[&fixture("open-aes-marked.pdf")]), Infected),
        ("harmless", fixture("open-aes-harmless.pdf"), Clean),
        ("unencrypted", sample("third-page.pdf"), Clean),
        ("PDF with a password", fixture("password.pdf"), Gap(Encrypted)),
        ("Word file with a password", fixture("password.docx"), Gap(Encrypted)),
        ("the same, zipped", zip(&[&fixture("password.docx")]), Gap(Encrypted)),
    ]);
}

#[test]
fn adware_is_found_and_packers_are_not() {
    let site = Site::new();
    let adware = body_signature("PUA.Win.Adware.Test-1", b"shows adverts");
    site.add_signatures(
        "unwanted.ndu",
        adware + &body_signature("PUA.Win.Packer.Test-1", b"is merely packed"),
    );
    let engine = site.ready(&site.settings());
    assert_eq!(verdict(&engine, b"this shows adverts"), Infected);
    assert_eq!(verdict(&engine, b"this is merely packed"), Clean);
}

#[test]
fn a_missing_or_unreadable_input_is_not_blamed_on_clamd() {
    let (engine, site) = engine();
    for path in [site.path("missing"), site.data_dir()] {
        let result = scan_with(&engine, Source::File(&path), &Default::default());
        assert!(matches!(result, Err(EngineError::InputLost(_))), "{result:?}");
    }
    assert_eq!(verdict(&engine, HARMLESS), Clean);
}
