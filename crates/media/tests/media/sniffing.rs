//! Types by content, without mistaking ordinary files for something that would then fail.

use cordon_media::{PartKind, Source, Walk, identify};

use crate::forms;
use crate::support::*;

/// The file's type, and whether it needs no decoder.
fn type_of(file: &[u8]) -> (&'static str, bool) {
    (identify(Source::Bytes(file)).unwrap(), Walk::begin(Source::Bytes(file)).unwrap().is_plain)
}

#[test]
fn types_are_named() {
    use PartKind::*;
    let word = "application/vnd.openxmlformats-officedocument.wordprocessingml.document";
    for (file, mime, kind) in [
        (sample("picture-named.txt"), "image/jpeg", Picture),
        (sample("photo.avif"), "image/avif", Picture),
        (sample("photo.heic"), "image/heic", Picture),
        (sample("fifth-second.mp4"), "video/mp4", Picture),
        (forms::svg(""), "image/svg+xml", Picture),
        (sample("third-page.pdf"), "application/pdf", Document),
        (sample("report.docx"), word, Archive),
        (forms::zip(&[("mimetype", b"application/epub+zip")]), "application/epub+zip", Archive),
        (forms::bsdtar("", &sample("third-page.pdf")), "application/x-tar", Tar),
        (forms::mail("text/plain", b""), "message/rfc822", Archive),
        (forms::windows_program(), "application/vnd.microsoft.portable-executable", Other),
        (std::fs::read("/bin/sh").unwrap(), "application/x-elf", Other),
        (b"<!doctype html><p>".to_vec(), "text/html", Other),
        (Vec::new(), "application/x-empty", Other),
    ] {
        assert_eq!(
            (type_of(&file).0, Walk::begin(Source::Bytes(&file)).unwrap().parts[0].kind),
            (mime, kind)
        );
    }
}

#[test]
fn text_that_begins_like_a_format_is_text() {
    let starts = "BMW|MZ|GIF89a|The free|The ftyp|ID3|BZh91AY&SY|Rar!|PK|RIFF....WEBP|FLV|OggS|\
        From here|Subject: one header|<svgs>|G|070701|P1|P6 is a|hsqs|FWS|x^|icns|qoif";
    for start in starts.split('|') {
        let found = type_of(format!("{start} and so on\n{}", "G".repeat(5000)).as_bytes());
        assert_eq!(found, ("text/plain", !start.contains('<')), "{start}");
    }
}

#[test]
fn an_archive_anywhere_in_a_file_is_noticed_and_a_bare_mark_is_not() {
    let polyglot = type_of(&[vec![1; 999], forms::zip(&[("a", b"b")])].concat());
    assert_eq!(polyglot, ("application/octet-stream", false));
    let marks = b"PK\x03\x04\0PK\x01\x02\0PK\x05\x06\0Rar!\x1a\x07\x01\0\x007z\xbc\xaf\x27\x1c\0";
    assert!(type_of(&[vec![1; 999], marks.repeat(9)].concat()).1);
}

#[test]
fn random_data_that_begins_with_a_short_mark_is_seldom_a_gap() {
    let mut random = fastrand::Rng::with_seed(3);
    for mark in [
        &b"\xff\x0a"[..],
        b"\x1f\x9d",
        b"\x1f\x8b",
        b"BM",
        b"\0\0",
        b"\x5d\0",
        b"MZ",
        b"G",
        b"\x78\x9c",
        b"\x60\xea",
        b"\x8c\x0d",
        b"\x85",
        b"\xc7\x71",
        b"\x0a\x05",
    ] {
        let mut has_gap = || {
            let mut file = vec![0; 4096];
            random.fill(&mut file);
            file[..mark.len()].copy_from_slice(mark);
            !see(&file).gaps.is_empty()
        };
        let gaps = (0..500).filter(|_| has_gap()).count();
        assert!(gaps <= 3, "{mark:x?}: {gaps} of 500");
    }
}

#[test]
fn random_data_needs_no_decoder_even_with_marks_in_it() {
    let (mut random, mut file) = (fastrand::Rng::with_seed(7), vec![0; 1 << 20]);
    for _ in 0..64 {
        random.fill(&mut file);
        // By chance a GiB holds a zip's mark once in four times, and the longer ones almost never.
        for mark in [&b"PK\x03\x04"[..], b"PK\x05\x06", b"7z\xbc\xaf\x27\x1c", b"Rar!\x1a\x07\0"] {
            file[random.usize(100..1_000_000)..][..mark.len()].copy_from_slice(mark);
        }
        assert!(type_of(&file).1);
    }
}
