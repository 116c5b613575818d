//! Clean means publishable: policies, decisions and held files.

mod active_content;
mod answers;
mod copies;
mod decisions;
pub mod documents;
mod holding;
mod publishing_rules;
mod routes;
mod sanitizing;
mod types;
mod verdicts;

use crate::formats::forms;
use crate::support::*;

const EVERY_DENIAL: [&str; 10] = [
    "executable",
    "macro",
    "script",
    "embedded_file",
    "polyglot",
    "extension_mismatch",
    "remote_content",
    "runnable_name",
    "formula",
    "location",
];
const PRIVATE_TAGS: &str = "-GPSLatitude=48.85 -GPSLongitude=2.29 -SerialNumber=4711 -Artist=Ada";

#[track_caller]
pub fn set_policy(account: &Client, name: &str, policy: Value) {
    account.send_json("PUT", &format!("/v1/policies/{name}"), &policy).ok();
}

#[track_caller]
pub fn scan_named(account: &Client, name: &str, file: &[u8], fields: &[(&str, &str)]) -> Value {
    let scan = account.post_form("?wait=60", &form(Some((name, file)), fields)).ok();
    assert_eq!(scan["status"], "complete", "{scan}");
    scan
}

/// The verdict, then each broken rule: `blocked macro script`.
fn outcome(scan: &Value) -> String {
    let broken = scan["policy"]["violations"].as_array().into_iter().flatten();
    let mut words: Vec<String> = broken.map(|violation| text(&violation["rule"])).collect();
    words.sort();
    words.dedup();
    words.insert(0, text(&scan["verdict"]));
    words.join(" ")
}

pub fn path_of(scan: &Value, rest: &str) -> String {
    format!("/v1/scan/{}{rest}", text(&scan["scan_id"]))
}

pub fn review(account: &Client, scan: &Value, decision: &str) -> Value {
    account.send_json("POST", &path_of(scan, "/review"), &json!({"decision": decision})).ok()
}

pub fn listed(account: &Client, query: &str) -> Vec<Value> {
    let list = account.get(&format!("/v1/scans?{query}")).ok();
    list["scans"].as_array().unwrap().iter().map(|scan| scan["scan_id"].clone()).collect()
}

fn waiting(account: &Client) -> Vec<Value> {
    listed(account, "review=needed")
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(fixture_path("policies").join(name)).unwrap()
}

pub fn locked_pdf() -> Vec<u8> {
    std::fs::read(fixture_path("../../crates/engines/tests/fixtures/password.pdf")).unwrap()
}

/// The codes of the reasons, with spaces between them.
fn reasons(scan: &Value) -> String {
    Vec::from_iter(
        scan["reasons"].as_array().into_iter().flatten().map(|reason| text(&reason["code"])),
    )
    .join(" ")
}

/// `tags` are ExifTool's arguments.
pub fn tagged(picture: &[u8], extension: &str, tags: &str) -> Vec<u8> {
    let name = format!("picture.{extension}");
    forms::run(&format!("exiftool -q -m {tags} {name}"), &[(&name, picture)], &name)
}

/// A picture in each type that `metadata` covers, with a place, a serial number and a name.
fn located_pictures() -> Vec<(&'static str, Vec<u8>)> {
    let pictures = [
        ("turned.jpg", sample("exif-rotated.jpg")),
        ("alpha.png", sample("alpha.png")),
        ("lossy.webp", sample("lossy.webp")),
        ("frames.gif", sample("last-frame.gif")),
        ("pages.tiff", sample("second-page.tiff")),
        ("phone.heic", sample("photo.heic")),
        ("modern.avif", sample("photo.avif")),
    ];
    Vec::from_iter(
        pictures.map(|(name, file)| {
            (name, tagged(&file, name.split('.').nth(1).unwrap(), PRIVATE_TAGS))
        }),
    )
}

/// As an iPhone saves a photo that was taken upright: on its side, with its place. Upright, it is 64 × 128.
pub fn phone_photo() -> Vec<u8> {
    let mut heic = forms::heic(&[&forms::ffmpeg(&sample("benign.jpg"), "-vf scale=128:64", "png")]);
    // A quarter turn takes the place of a property that readers can do without.
    let at = heic.windows(4).position(|name| name == b"pixi").unwrap();
    heic[at..at + 5].copy_from_slice(b"irot\x03");
    tagged(&heic, "heic", &format!("{PRIVATE_TAGS} -Orientation#=6"))
}

/// What ExifTool says of these tags, one value after the other.
pub fn tags_of(file: &[u8], tags: &str) -> String {
    let values =
        forms::run(&format!("exiftool -q -T -f {tags} -w txt in"), &[("in", file)], "in.txt");
    String::from_utf8(values).unwrap().trim().replace('\t', " ")
}
