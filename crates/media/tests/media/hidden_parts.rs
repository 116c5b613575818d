//! Between the file itself and its hidden parts, the real ClamAV sees everything.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Cursor, Write};
use std::ops::ControlFlow;
use std::process::Command;

use cordon_media::{Scope, Source};
use zip::write::SimpleFileOptions;

use crate::forms::{self, zip};
use crate::support::*;

fn zip64(content: &[u8]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file("file", SimpleFileOptions::default().large_file(true)).unwrap();
    zip.write_all(content).unwrap();
    zip.finish().unwrap().into_inner()
}

fn wrapped_in_every_way(content: &[u8]) -> Vec<(&'static str, Vec<u8>)> {
    let zstd = zstd::encode_all(content, 1).unwrap();
    let bzip2 = |bytes| forms::bsdtar("--format raw -j", bytes);
    let mut files: Vec<_> =
        forms::ARCHIVES.iter().map(|(name, build)| (*name, build(content))).collect();
    files.extend([
        ("zip64", zip64(content)),
        ("zip with a false size", patched(&zip(&[("file", content)]), b"PK\x01\x02", 20, &[0; 8])),
        ("second bzip2 stream", [bzip2(b"text"), bzip2(content)].concat()),
        ("second gzip stream", [gzip(b"text"), gzip(content)].concat()),
        ("gzip stream after padding", [gzip(b"text"), vec![0; 99], gzip(content)].concat()),
        ("zstd after gzip", [gzip(b"text"), zstd.clone()].concat()),
        ("zstd in gzip", gzip(&zstd)),
        ("zstd in mail", forms::mail("application/octet-stream", &zstd)),
        ("zstd in a compound file", compound(&[("Package", &zstd)])),
        ("zstd in a pdf", forms::pdf_attachment("file", &zstd)),
        ("gzip in a compound file", compound(&[("Package", &gzip(content))])),
        ("mail", forms::mail("text/plain", content)),
        ("pdf", forms::pdf_attachment("file", content)),
        ("zip behind a picture", [HARMLESS.clone(), zip64(content)].concat()),
    ]);
    files
}

#[test]
fn clamav_finds_the_marker_in_each_file_or_in_its_parts() {
    let folder = tempfile::tempdir().unwrap();
    let (signatures, files) = (folder.path().join("test.ndb"), folder.path().join("files"));
    let hex: String = MARKER.bytes().map(|byte| format!("{byte:02x}")).collect();
    fs::write(&signatures, format!("Marker:0:*:{hex}\n")).unwrap();
    fs::create_dir(&files).unwrap();
    let mut wrapped = wrapped_in_every_way(&marked());
    wrapped
        .extend(["empty-password-rc4.pdf", "empty-password-aes.pdf"].map(|it| (it, fixture(it))));
    for (name, file) in &wrapped {
        let (parts, reading) = parts(file);
        assert_eq!(reading.gaps, [], "{name}");
        for (number, content) in parts.iter().map(|(_, part)| part).chain([file]).enumerate() {
            fs::write(files.join(format!("{name}#{number}")), content).unwrap();
        }
    }
    let scan = Command::new("clamscan").arg("-id").args([&signatures, &files]).output().unwrap();
    let report = String::from_utf8(scan.stdout).unwrap();
    let found: BTreeSet<_> =
        report.lines().filter_map(|it| it.rsplit('/').next()?.split('#').next()).collect();
    let missed: Vec<_> =
        wrapped.iter().map(|(name, _)| name).filter(|it| !found.contains(*it)).collect();
    assert!(missed.is_empty(), "{missed:?}");
}

#[test]
fn what_clamav_reads_itself_is_not_handed_over_again() {
    for file in [
        zip(&[("file", &marked())]),
        forms::bsdtar("-z", &marked()),
        sample("report.docx"),
        sample("third-page.pdf"),
    ] {
        let (parts, reading) = parts(&file);
        assert_eq!((parts, reading.gaps), Default::default());
    }
}

#[test]
fn a_part_may_be_left_unread_and_the_walk_stopped() {
    let large = vec![7; 6 << 20];
    let file =
        forms::zip_with(zip::CompressionMethod::Zstd, &[("a", &large), ("b", &large), ("c", b"c")]);
    let mut names = Vec::new();
    let reading = DECODERS.parts(
        Source::Bytes(&file),
        Scope::Hidden,
        caller(&memory(), &NEVER),
        &mut |part, content| {
            content.read_exact(&mut [0; 9]).unwrap();
            names.push(part.place.member.clone().unwrap());
            if names.len() == 2 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        },
    );
    assert_eq!((names, reading.unwrap().gaps), (vec!["a".into(), "b".into()], Vec::new()));
    assert!(parts(&file).0[1].1 == large);
}

#[test]
fn the_largest_member_left_to_clamav_is_measured_at_any_depth() {
    for size in [1000, 5 << 20] {
        let inner = zip(&[("small", b"text"), ("large", &vec![7; size])]);
        let understated = patched(&inner, b"PK\x01\x02", 24, &[4, 0, 0, 0]);
        let understated = patched(&understated, b"PK\x03\x04", 22, &[4, 0, 0, 0]);
        for file in [zip(&[("inner", &inner)]), gzip(&inner), understated] {
            assert_eq!(parts(&file).1.largest_left_bytes, size as u64);
        }
    }
}

#[test]
fn a_large_tar_is_handed_over_as_its_members_and_its_headers() {
    let large = vec![7; 5 << 20];
    let (parts, reading) = parts_with(&DECODERS, Scope::EveryMember, &forms::bsdtar("-z", &large));
    let [(_, member), (_, headers)] = &parts[..] else { panic!("{} parts", parts.len()) };
    assert!(*member == large && reading.gaps.is_empty());
    assert!(headers.starts_with(b"headers\nfile\0") && headers.len() < 2000);
}
