//! What each step makes of each type, as tools that share no code with Cordon see it.

use std::fs;

use super::*;

/// Gives each scan, and the faults of the copies and of the originals, by tests/support/check_copies.py.
fn sanitize(step: &str, files: &[(&str, Vec<u8>)]) -> (Vec<Value>, [String; 2]) {
    let server = Server::start();
    let account = server.account("pro");
    set_policy(&account, "default", json!({"deny": EVERY_DENIAL, "sanitize": [step]}));
    let folders = ["copies", "originals"].map(|name| server.dir.path().join(name));
    folders.iter().for_each(|folder| fs::create_dir(folder).unwrap());
    let scans =
        Vec::from_iter(
            files.iter().map(|(name, file)| {
                let scan = scan_named(&account, name, file, &[("scan_types", r#"["virus"]"#)]);
                assert_eq!(
                    scan["publishable"],
                    true,
                    "{name}: {}",
                    account.get(&path_of(&scan, "/report")).ok()
                );
                let (copy, copys_name) = (
                    account.get(&path_of(&scan, "/sanitized")).bytes,
                    text(&scan["sanitized"]["file_name"]),
                );
                assert_eq!(scan["sanitized"]["file_hash"], sha256(&copy));
                fs::write(folders[0].join(&copys_name), &copy).unwrap();
                fs::write(folders[1].join(name), file).unwrap();
                if step != "reencode" {
                    assert_eq!(
                        scan_named(&account, &copys_name, &copy, &[("scan_types", r#"["virus"]"#)])
                            ["sanitized"]["file_hash"],
                        sha256(&copy),
                        "{name}"
                    );
                }
                scan
            }),
        );
    let faults = folders.each_ref().map(|checked| {
        let output = python()
            .arg(fixture_path("../support/check_copies.py"))
            .arg(step)
            .args([&folders[1], checked])
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    });
    (scans, faults)
}

#[test]
fn metadata_leaves_the_pixels_and_nothing_private() {
    let mut files = located_pictures();
    let comment = tagged(&sample("benign.jpg"), "jpg", "-Comment=hush");
    files.push(("trailer.jpg", [comment, files[0].1.clone()].concat()));
    let (scans, [of_copies, of_originals]) = sanitize("metadata", &files);
    assert_eq!(
        (of_copies.as_str(), of_originals.matches("exiftool finds").count()),
        ("", files.len())
    );
    for scan in &scans {
        assert_eq!(
            (&outcome(scan)[..], &scan["sanitized"]["detected_type"]),
            ("blocked location", &scan["policy"]["detected_type"])
        );
    }
    assert_eq!(scans[7]["sanitized"]["removed"], json!(["appended data", "comments", "location"]));
}

#[test]
fn reencode_gives_an_upright_picture_that_browsers_show() {
    let mut files = located_pictures();
    files.retain(|(name, _)| *name != "pages.tiff");
    let moving = |options, extension| forms::ffmpeg(&sample("last-frame.gif"), options, extension);
    files.extend([
        ("upright.heic", phone_photo()),
        (
            "premultiplied.tiff",
            forms::run(
                "tiffset -s 338 1 1 a.tiff",
                &[(
                    "a.tiff",
                    &forms::ffmpeg(
                        &sample("benign.jpg"),
                        "-vf format=rgba,colorchannelmixer=.5:0:0:0:0:.5:0:0:0:0:.5:0:0:0:0:.5",
                        "tiff",
                    ),
                )],
                "a.tiff",
            ),
        ),
        ("inks.jpg", sample("cmyk.jpg")),
        ("clear.tiff", forms::ffmpeg(&sample("alpha.png"), "-pix_fmt rgba", "tiff")),
        ("bitmap.bmp", forms::bmp(&sample("benign.jpg"))),
        ("moving.png", moving("-f apng", "png")),
        ("looping.webp", moving("-c:v libwebp_anim -lossless 1", "webp")),
    ]);
    let (scans, [of_copies, _]) = sanitize("reencode", &files);
    assert_eq!(of_copies, "");
    let names = Vec::from_iter(scans.iter().map(|scan| text(&scan["sanitized"]["file_name"])));
    let expected = "turned.jpg alpha.png lossy.jpg frames.gif phone.jpg modern.jpg upright.jpg premultiplied.png inks.jpg clear.png bitmap.png moving.png looping.png";
    assert_eq!(names.join(" "), expected);
}

#[test]
fn active_content_goes_and_what_a_reader_sees_stays() {
    let documents = documents::with_active_content();
    let files = Vec::from_iter(documents.iter().map(|(_, name, file)| (*name, file.clone())));
    let (scans, [of_copies, of_originals]) = sanitize("active_content", &files);
    // LibreOffice shows an error for the original's DDE link, and its last value in the copy.
    assert_eq!(of_copies.replace("dde-cell.xlsx: its text differs\n", ""), "");
    for fault in
        ["olevba", "msodde", "oleobj", "qpdf finds", "reports script-src", "reports img-src"]
    {
        assert!(of_originals.contains(fault), "{fault}: {of_originals}");
    }
    for ((rule, name, _), scan) in documents.iter().zip(&scans) {
        let removed = scan["sanitized"]["removed"].to_string();
        assert!(
            outcome(scan).contains(rule) && removed.contains(&rule.replace('_', " ")),
            "{name}: {scan}"
        );
    }
    let cv = &scans[0]["sanitized"];
    assert_eq!(
        (&cv["file_name"], &cv["removed"]),
        (&json!("macro.docx"), &json!(["a digital signature", "macros"]))
    );
}

#[test]
fn a_file_with_nothing_to_remove_comes_back_byte_for_byte_and_formulas_become_text() {
    let server = Server::start();
    let account = server.account("pro");
    set_policy(
        &account,
        "default",
        json!({"deny": EVERY_DENIAL, "sanitize": ["metadata", "active_content"]}),
    );
    let copy_of = |name, file: &[u8]| {
        account.get(&path_of(&scan_named(&account, name, file, &[]), "/sanitized")).bytes
    };
    let others = [
        ("a.zip", forms::zip(&[("a", b"a note")])),
        ("a.csv", b"a,b\n-1,@ada\n".into()),
        ("empty", Vec::new()),
    ];
    for (name, file) in documents::harmless().into_iter().chain(others) {
        assert!(copy_of(name, &file) == file, "{name}");
    }
    let (table, as_text) =
        (b"a;b\r\n=1+1;\"@SUM(1)\"\r\n-2;x\r\n", b"a;b\r\n'=1+1;\"'@SUM(1)\"\r\n-2;x\r\n");
    assert_eq!(copy_of("a.csv", table), as_text);
    assert_eq!(copy_of("a.csv", &documents::utf16(table)), documents::utf16(as_text));
}

#[test]
fn a_heic_is_turned_once_whether_its_boxes_or_only_its_exif_say_so() {
    let server = Server::start();
    let account = server.account("pro");
    set_policy(&account, "default", json!({"sanitize": ["reencode"]}));
    let sideways = forms::heic(&[&forms::ffmpeg(&sample("benign.jpg"), "-vf scale=128:64", "png")]);
    for photo in [phone_photo(), tagged(&sideways, "heic", "-Orientation#=6")] {
        let copy = account.get(&path_of(&account.scan(&photo), "/sanitized")).bytes;
        assert_eq!(tags_of(&copy, "-ImageSize -Orientation"), "64x128 -");
    }
}
