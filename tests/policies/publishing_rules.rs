//! The rules on remote content, names, formulas and places, and the tricks that each must see through.

use super::active_content::{check, compound, deep, texts};
use super::documents::{self, AWAY, utf16};
use super::forms::{self, zip};
use super::*;

fn breaking(rule: &str) -> Vec<(&'static str, Vec<u8>)> {
    let files = documents::with_active_content().into_iter().filter(|(broken, ..)| *broken == rule);
    files.flat_map(|(_, name, file)| [(name, deep(&file)), (name, file)]).collect()
}

fn old_word(code: &str) -> Vec<u8> {
    compound(
        &[("/WordDocument", &utf16(format!("My career \x13{code}\x14so far\x15").as_bytes()))],
        0x2_0906,
    )
}

fn rtf(code: &str) -> Vec<u8> {
    format!(r"{{\rtf1 My career {{\field{{\*\fldinst {code}}}{{\fldrslt so far}}}}}}").into()
}

#[test]
fn dde_is_a_macro() {
    let old = vec![("doc", old_word("DDEAUTO calc x")), ("rtf", rtf(r"{\b DD}{\'45}AUTO calc x"))];
    let plain = vec![("doc", old_word("PAGE")), ("rtf", rtf("PAGE"))];
    check("macro", [breaking("macro"), old].concat(), [documents::harmless(), plain].concat());
}

#[test]
fn a_style_sheet_or_a_frame_can_hold_a_script() {
    let sheet = |body: &str| {
        format!(r#"<?xml version="1.0"?><x:stylesheet xmlns:x="http://www.w3.org/1999/XSL/Transform"><x:template match="/">{body}</x:template></x:stylesheet>"#).into()
    };
    let written = vec![
        ("literal", sheet("<script>1</script>")),
        ("built", sheet(r#"<x:element name="script">1</x:element>"#)),
    ];
    check(
        "script",
        [breaking("script"), written].concat(),
        [documents::harmless(), vec![("table", sheet("<table/>"))]].concat(),
    );
}

#[test]
fn remote_content() {
    let shape = |flags: u8| {
        format!(
            r"{{\rtf1{{\sp{{\sn pibName}}{{\sv {AWAY}}}}}{{\sp{{\sn pibFlags}}{{\sv {flags}}}}}}}"
        )
        .into()
    };
    let old = vec![
        ("doc", old_word(&format!("INCLUDEPICTURE \"{AWAY}\""))),
        ("rtf escapes", br"{\rtf1{\*\template \u-65432?ttp://away.invalid/x}}".into()),
        ("rtf frame", format!(r"{{\rtf1{{\*\framefile {AWAY}}}}}").into()),
        ("rtf shape", shape(14)),
        ("xls", compound(&[("/Workbook", b"\x23\0\x10\0_xlfn.WEBSERVICE")], 0)),
        ("rtf field", rtf(&format!("INCLUDETEXT \"{AWAY}\""))),
        ("rtf template", format!(r"{{\rtf1{{\*\template {AWAY}}}My career}}").into()),
    ];
    let links = vec![
        ("stored picture", shape(2)),
        ("doc", old_word(&format!("HYPERLINK \"{AWAY}\""))),
        ("rtf", rtf(&format!("HYPERLINK \"{AWAY}\""))),
    ];
    check(
        "remote_content",
        [breaking("remote_content"), old].concat(),
        [documents::harmless(), links].concat(),
    );
}

#[test]
fn runnable_name() {
    let names = ["cv.vbs", "cv.pdf.JS", "a.ps1", "a.bat. ", "a.hta", "a.command"];
    let mut runnable = Vec::from_iter(names.map(|name| (name, unique_file())));
    runnable.extend([
        ("a.zip", deep(&zip(&[("docs/cv.vbs", b"MsgBox 1")]))),
        ("empty.zip", zip(&[("a.bat", b"")])),
    ]);
    let plain = vec![
        ("a.json", unique_file()),
        ("js", unique_file()),
        ("a.js.txt", unique_file()),
        ("a.zip", zip(&[("a.js/b.txt", b"a note")])),
    ];
    check("runnable_name", runnable, plain);
}

#[test]
fn formula() {
    let mut formulas = texts(&[
        ("equals", "name,sum\nAda,=1+1\n"),
        ("quoted", "name;sum\r\nAda;\"=HYPERLINK(\"\"a\"\")\"\r\n"),
        ("plus", "name\tsum\nAda\t+calc|'x'!A0\n"),
        ("at", "name,sum\nAda,@SUM(1+1)\n"),
        ("other delimiter", "name,sum\nAda,1;=1+1\n"),
        ("one-cell.csv", "=1+1"),
    ]);
    let late = ["name,sum\n", &"Ada,1\n".repeat(100_000), "Ada,=1+1\n"].concat().into_bytes();
    formulas.extend([
        ("wide", utf16(b"name,sum\nAda,=1+1\n")),
        ("zipped", deep(&late)),
        ("late", late),
    ]);
    let values = texts(&[
        (
            "contacts.csv",
            "name,phone,handle,balance\nAda,+44 (20) 7946-0000,@ada,-12.5\nBo,+1-555-0100,@bo_2,-1e3\n",
        ),
        ("notes.txt", "Heading\n=======\n- one (or two)\n"),
    ]);
    check("formula", formulas, values);
}

#[test]
fn location() {
    let clip = |options: &str, extension| forms::movie(&sample("benign.jpg"), options, extension);
    let (photo, place) = (sample("benign.jpg"), "-c:v mpeg4 -metadata location=+48.8584+002.2945/");
    let mut located = located_pictures();
    located.extend([
        ("xmp.jpg", tagged(&photo, "jpg", "-XMP:GPSLatitude=48.85 -XMP:GPSLongitude=2.29")),
        ("second.jpg", [photo.clone(), located[0].1.clone()].concat()),
        ("zipped", deep(&located[0].1)),
        ("clip.mp4", clip(place, "mp4")),
        ("clip.mov", clip(place, "mov")),
        ("clip.mkv", clip(place, "mkv")),
    ]);
    let plain = vec![
        ("no-fix.jpg", tagged(&photo, "jpg", "-GPSLatitude=0 -GPSLongitude=0 -Artist=Ada")),
        ("clip.mp4", clip("-c:v mpeg4", "mp4")),
        ("photo.heic", sample("photo.heic")),
    ];
    check("location", located, plain);
}
