//! Every walk finds the same parts, and can give the bytes of each.

use cordon_domain::Hash;
use cordon_media::Packing;

use crate::forms::{self, zip};
use crate::support::*;

/// Each takes any file, as the archives do.
const WRAPPERS: &[(&str, forms::Builder)] = &[
    ("zip with a false size", |f| patched(&zip(&[("file", f)]), b"PK\x01\x02", 20, &[0; 8])),
    ("gzip stream after padding", |f| [gzip(b"text"), vec![0; 99], gzip(f)].concat()),
    ("mail", |f| forms::mail("application/octet-stream", f)),
    ("compound file", |f| compound(&[("Package", f)])),
    ("pdf", |f| forms::pdf_attachment("file", f)),
    ("zip behind a picture", |f| [HARMLESS.clone(), zip(&[("file", f)])].concat()),
    ("svg", |f| forms::svg(&format!(r#"<a href="data:text/plain;base64,{}"/>"#, forms::base64(f)))),
    ("svg, percent-encoded", |f| {
        let escaped = String::from_iter(f.iter().map(|byte| format!("%{byte:02x}")));
        forms::svg(&format!(r#"<a href="data:application/octet-stream,{escaped}"/>"#))
    }),
    ("UBL invoice", |f| {
        in_element("cbc:EmbeddedDocumentBinaryObject", r#" mimeCode="text/csv""#, f)
    }),
    ("FatturaPA invoice", |f| in_element("Attachment", "", f)),
    ("XML-RPC", |f| in_element("base64", "", f)),
];

fn in_element(name: &str, attributes: &str, file: &[u8]) -> Vec<u8> {
    format!(
        "<?xml version=\"1.0\"?><a><{name}{attributes}>\n{}\n</{name}></a>",
        forms::base64(file)
    )
    .into()
}

/// Gives the content of each part.
#[track_caller]
fn assert_walks_agree(name: &str, file: &[u8]) -> Vec<Vec<u8>> {
    let (with_pictures, with_bytes) = (see(file).walk, walk_parts(&DECODERS, file));
    let [first, second] = [&with_pictures, &with_bytes].map(|walk| {
        let parts =
            Vec::from_iter(walk.parts.iter().map(|part| (part.facts.clone(), part.packing)));
        (parts, walk.contents.clone())
    });
    assert_eq!(first, second, "{name}");
    let contents =
        Vec::from_iter((0..with_bytes.parts.len()).map(|index| bytes_of(with_bytes.read(index))));
    assert!(contents[0] == file, "{name}");
    for (part, content) in with_bytes.parts.iter().zip(&contents).skip(1) {
        assert_eq!(
            (part.facts.hash, part.facts.size_bytes),
            (Some(Hash::of(content)), Some(content.len() as u64)),
            "{name}"
        );
    }
    contents
}

#[test]
fn decoding_pictures_changes_no_part_or_feature_of_any_format() {
    for (name, build) in forms::all() {
        assert_walks_agree(name, &build(&FLAGGED));
    }
}

#[test]
fn a_file_is_a_part_through_any_two_containers() {
    let program = [forms::windows_program(), marked()].concat();
    let all = [WRAPPERS, forms::ARCHIVES].concat();
    for (index, (inner_name, inner)) in all.iter().enumerate() {
        for (outer_name, outer) in
            [&WRAPPERS[index % WRAPPERS.len()], &all[(index + 7) % all.len()]]
        {
            let name = format!("{inner_name} in {outer_name}");
            assert!(
                assert_walks_agree(&name, &outer(&inner(&program))).contains(&program),
                "{name}"
            );
        }
    }
}

#[test]
fn parts_too_large_for_memory_are_kept_whole() {
    let large = [vec![7; 3 << 20], vec![0; 2 << 20], marked(), vec![0; 1 << 20]].concat();
    let file = zip(&[
        ("small", b"text"),
        ("large", &large),
        ("tar", &forms::bsdtar("-z", &large)),
        ("end", b"end"),
    ]);
    let contents = assert_walks_agree("large", &file);
    assert_eq!(contents.iter().filter(|content| **content == large).count(), 2);
    assert_eq!(contents.last().unwrap(), b"end");
}

#[test]
fn only_a_containers_plainest_members_have_a_packing() {
    let plain = zip(&[("file", &marked())]);
    let packings = |file: &[u8]| {
        Vec::from_iter(walk_parts(&DECODERS, file).parts[1..].iter().map(|part| part.packing))
    };
    assert_eq!(packings(&plain), [Packing::Zip(8)]);
    assert_eq!(packings(&[&plain[..], &plain].concat()), [Packing::Other; 2]);
    assert_eq!(packings(&[&HARMLESS[..], &plain].concat()), [Packing::Other]);
    assert_eq!(packings(&forms::bsdtar("-z", b"text")), [Packing::Gzip, Packing::Tar]);
    assert_eq!(
        packings(&forms::bsdtar("-j", b"text").repeat(2)),
        [Packing::Other, Packing::Tar, Packing::Other]
    );
}

#[test]
fn the_bytes_between_a_tars_members_are_its_headers() {
    let tar = forms::bsdtar("--format ustar", &[7; 5000]);
    let between = bytes_of(walk_parts(&DECODERS, &tar).read_between_members(0));
    assert!(between == [&tar[..512], &tar[5512..]].concat());
}

#[test]
fn a_stored_member_that_claims_to_be_huge_is_no_bomb() {
    let members: [(&str, &[u8]); 2] = [("a", b"first"), ("b", b"other")];
    let mut file = forms::zip_with(zip::CompressionMethod::Stored, &members);
    for at in Vec::from_iter(memchr::memmem::find_iter(&file, b"PK\x01\x02")) {
        file[at + 24..at + 28].copy_from_slice(&0xf000_0000_u32.to_le_bytes());
    }
    let (found, gaps) = parts(&file);
    assert_eq!(gaps, []);
    assert!(members.iter().all(|(_, bytes)| found.iter().any(|(_, part)| part == bytes)));
}
