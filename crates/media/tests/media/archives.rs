//! Archives that are odd, hostile or damaged.

use std::io::Write;

use cordon_domain::{Gap, GapReason};
use cordon_media::Walk;
use zip::CompressionMethod::Stored;
use zip::write::SimpleFileOptions;

use crate::forms::{self, words, zip, zip_with};
use crate::support::*;

fn streamed_zip(method: zip::CompressionMethod, content: &[u8]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new_stream(Vec::new());
    zip.start_file("file", SimpleFileOptions::default().compression_method(method)).unwrap();
    zip.write_all(content).unwrap();
    zip.finish().unwrap().into_inner()
}

#[test]
fn a_place_names_each_container_and_stays_short_and_printable() {
    let nested = zip(&[("outer.tgz", &forms::bsdtar("-z", &zip(&[("a\nb.png", &FLAGGED)])))]);
    assert_eq!(see(&nested).shows(&FLAGGED).member.as_deref(), Some("outer.tgz/file/a b.png"));
    let long = format!("{}/end.png", "é".repeat(900));
    let member = see(&zip(&[(&long, &FLAGGED)])).shows(&FLAGGED).member.clone().unwrap();
    assert!(member.len() <= 200 && member.ends_with("éé/end.png"));
    let seven = forms::run("bsdtar -cf out --format 7zip 图.png", &[("图.png", &FLAGGED)], "out");
    see(&seven).shows(&FLAGGED);
}

#[test]
fn members_of_the_same_name_are_all_read() {
    let twins = patched(&zip(&[("twin-a", &FLAGGED), ("twin-b", &HARMLESS)]), b"twin-b", 5, b"a");
    let seen = see(&twins);
    seen.shows(&FLAGGED);
    seen.shows(&HARMLESS);
}

#[test]
fn a_member_that_the_directory_leaves_out_is_read() {
    for full in [
        zip(&[("file", &FLAGGED)]),
        streamed_zip(Stored, &FLAGGED),
        streamed_zip(zip::CompressionMethod::Deflated, &FLAGGED),
    ] {
        see(&full).shows(&FLAGGED);
        let unlisted = &full[..position(&full, b"PK\x01\x02")];
        see(&[unlisted, &zip(&[("other", b"text")])].concat()).shows(&FLAGGED);

        let cut = see(unlisted);
        cut.find(&FLAGGED).unwrap();
        assert_gap(&cut.gaps, GapReason::Undecodable, "cut short");
    }
}

#[test]
fn a_directory_cannot_pass_a_member_off_as_empty() {
    for honest in
        [zip(&[("file", &FLAGGED)]), streamed_zip(zip::CompressionMethod::Deflated, &FLAGGED)]
    {
        see(&patched(&honest, b"PK\x01\x02", 20, &words(&[0, 0]))).find(&FLAGGED).unwrap();
    }
    see(&streamed_zip(Stored, b"")).is_empty_and_complete();
}

#[test]
fn overlapping_members_end_as_a_bomb() {
    let stored = zip_with(Stored, &[("a", b"one"), ("b", b"two")]);
    let overlapping = patched(&stored, b"PK\x01\x02", 20, &words(&[60]));
    assert_gap(&see(&overlapping).gaps, GapReason::LimitExceeded, "overlaps");
}

#[test]
fn archives_behind_pictures_and_other_archives_are_read() {
    let hosts =
        [HARMLESS.clone(), forms::mp4(&HARMLESS), gzip(b"text"), forms::bsdtar("", b"text")];
    for host in hosts {
        for archive in [
            zip(&[("file", &FLAGGED)]),
            forms::rar5(&FLAGGED),
            forms::bsdtar("--format 7zip", &FLAGGED),
        ] {
            see(&[host.clone(), archive].concat()).shows(&FLAGGED);
        }
    }
    see(&[forms::bsdtar("--format 7zip", b"text"), zip(&[("file", &FLAGGED)])].concat())
        .shows(&FLAGGED);
    see(&[zip(&[("file", b"text")]), forms::rar5(&FLAGGED)].concat()).shows(&FLAGGED);
}

#[test]
fn an_archive_far_into_a_large_member_is_read() {
    see(&gzip(&[vec![1; 9 << 20], zip(&[("file", &FLAGGED)])].concat())).shows(&FLAGGED);
}

#[test]
fn scraps_of_an_archive_in_an_unknown_wrapper_are_no_gap() {
    for archive in [
        zip(&[("file", &FLAGGED)]),
        forms::rar5(&FLAGGED),
        forms::bsdtar("--format 7zip", &FLAGGED),
    ] {
        let framed = archive.chunks(4000).flat_map(|chunk| [b"\0page", chunk, b"\0"].concat());
        assert_eq!(see(&framed.collect::<Vec<_>>()).gaps, []);
    }
}

#[test]
fn streams_in_a_row_are_one_file_and_padding_is_ignored() {
    let (start, end) = FLAGGED.split_at(999);
    let packers: [forms::Builder; 4] = [
        gzip,
        |it| forms::bsdtar("--format raw -j", it),
        |it| liblzma::encode_all(it, 1).unwrap(),
        |it| zstd::encode_all(it, 1).unwrap(),
    ];
    for pack in packers {
        see(&[pack(start), pack(end), vec![0; 513]].concat()).shows(&FLAGGED);
        see(&[pack(&FLAGGED), b"signature".to_vec()].concat()).shows(&FLAGGED);
    }
}

#[test]
fn a_sparse_member_is_put_together_again() {
    let bmp = forms::bmp(&encode(image::RgbImage::from_fn(224, 224, |_, y| {
        [u8::from(y < 112) * 255; 3].into()
    })));
    let data_start = bmp.iter().position(|&byte| byte == 255).unwrap();
    let map = format!("0,54,{data_start},{}", bmp.len() - data_start);
    let mut map_block = format!("2\n{}\n", map.replace(',', "\n")).into_bytes();
    map_block.resize(512, 0);
    let size = bmp.len().to_string();
    for (records, before_data) in [
        (vec![("GNU.sparse.realsize", size.as_bytes())], map_block),
        (
            vec![("GNU.sparse.size", size.as_bytes()), ("GNU.sparse.map", map.as_bytes())],
            Vec::new(),
        ),
    ] {
        let stored = [&before_data, &bmp[..54], &bmp[data_start..]].concat();
        let mut tar = tar::Builder::new(Vec::new());
        tar.append_pax_extensions(records).unwrap();
        let mut header = tar::Header::new_ustar();
        header.set_size(stored.len() as u64);
        tar.append_data(&mut header, "file", &*stored).unwrap();
        see(&tar.into_inner().unwrap()).shows(&bmp);
    }
}

#[test]
fn oddly_named_members_hide_nothing() {
    let symbol_table = format!("{:<16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n\0\0\0\0", "/", 0, 0, 0, 0, 4);
    // GNU ar leaves the file type out of the mode.
    let library = patched(&forms::bsdtar("--format ar", &FLAGGED), b"!<arch>\n", 48, b"644   ");
    see(&[&library[..8], symbol_table.as_bytes(), &library[8..]].concat()).shows(&FLAGGED);
    let members = [("TRAILER!!!", &b"text"[..]), ("file", &FLAGGED)];
    see(&forms::run("bsdtar -cf out --format 7zip TRAILER!!! file", &members, "out"))
        .shows(&FLAGGED);
}

#[test]
fn every_archive_that_is_cut_short_or_corrupt_is_a_gap() {
    let mut random = fastrand::Rng::with_seed(2);
    let content: Vec<u8> = (0..200_000).map(|_| random.u8(b'a'..=b'z')).collect();
    let is_plain =
        |name: &str| !["behind", "before", "self-", "iso"].iter().any(|it| name.contains(it));
    let has_gap = |gaps: Vec<Gap>| gaps.iter().any(|it| it.reason == GapReason::Undecodable);
    for (name, build) in forms::ARCHIVES.iter().filter(|(name, _)| is_plain(name)) {
        let mut file = build(&content);
        let middle = file.len() / 2;
        assert!(has_gap(see(&file[..middle]).gaps), "{name}, cut");
        assert!(has_gap(parts(&file[..middle]).1), "{name}, cut");
        if ["zip", "7z", "7z with bzip2", "tar.gz", "tar.xz"].contains(name) {
            file[middle] ^= 0x55;
            assert!(has_gap(parts(&file).1), "{name}, corrupt");
        }
    }
}

#[test]
fn empty_archives_and_source_trees_are_no_gap() {
    let names: Vec<_> = (0..50_000).map(|number| format!("src/{number}.c")).collect();
    let members: Vec<_> = names.iter().map(|name| (name.as_str(), &b"int main;"[..])).collect();
    let empty = |options| forms::run(&format!("bsdtar -cf out {options} -T /dev/null"), &[], "out");
    for file in [
        zip(&[]),
        zip(&[("folder/", b""), ("empty", b"")]),
        gzip(b""),
        empty("-z"),
        empty("--format 7zip"),
        b"!<arch>\n".to_vec(),
        zip_with(Stored, &members),
    ] {
        see(&file).is_empty_and_complete();
        assert_eq!(parts(&file).1, []);
    }
}

#[test]
fn gaps_are_bounded_and_keep_each_reason() {
    let names: Vec<_> = (0..99).map(|number| number.to_string()).collect();
    let mut members: Vec<_> = names.iter().map(|name| (name.as_str(), &FLAGGED[..40])).collect();
    let locked = fixture("password.pdf");
    members.push(("locked", &locked));
    let gaps = see(&zip(&members)).gaps;
    assert!(gaps.len() <= cordon_domain::MAX_LISTED);
    assert_gap(&gaps, GapReason::Encrypted, "\"locked\"");
}

#[test]
fn a_zip_that_understates_its_directorys_size_is_read() {
    let file = forms::zip(&[("a", b"text"), ("b", &FLAGGED)]);
    see(&patched(&file, b"PK\x05\x06", 12, &[60, 0, 0, 0])).shows(&FLAGGED);
}

#[test]
fn an_archive_is_found_wherever_the_edge_of_a_search_window_cuts_its_header() {
    for archive in
        [zip(&[("file", b"text")]), forms::rar5(b"text"), forms::bsdtar("--format 7zip", b"text")]
    {
        for start in ((64 << 10) - 40..=(64 << 10) + 520).chain((128 << 10) - 40..(128 << 10) + 9) {
            let file = [&vec![1; start][..], &archive].concat();
            assert!(
                !Walk::begin(cordon_media::Source::Bytes(&file)).unwrap().is_plain,
                "at {start}"
            );
        }
    }
}
