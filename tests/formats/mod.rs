//! Clean means read: what the engines find inside files, and what they admit to not having read.

mod engines;
pub mod external_clamd;
#[path = "../../crates/media/tests/media/forms.rs"]
pub mod forms;
mod kinds;
mod limits;
mod parts;
mod pictures;
mod reports;
mod toy_check;
mod viruses;

use std::io::{Cursor, Write};
use std::path::Path;

use zip::unstable::write::FileOptionsExt;
use zip::write::SimpleFileOptions;

use crate::support::*;

/// Scans with both types, and returns the report.
#[track_caller]
fn report_on(account: &Client, file: &[u8]) -> Value {
    let scan = account.finished(&account.start_scan(file, &[]));
    let report = account.report(&text(&scan["scan_id"]));
    assert_eq!((&scan["status"], &scan["verdict"]), (&json!("complete"), &report["verdict"]));
    report
}

/// The verdict, then each kind of gap: `failed nsfw:encrypted virus:encrypted`.
fn outcome(report: &Value) -> String {
    let kind = |gap: &Value| format!("{}:{}", text(&gap["engine"]), text(&gap["reason"]));
    let mut words: Vec<_> = report["gaps"].as_array().unwrap().iter().map(kind).collect();
    words.sort();
    words.dedup();
    words.insert(0, text(&report["verdict"]));
    words.join(" ")
}

const ENCRYPTED: &str = "failed nsfw:encrypted virus:encrypted";
const OVER_LIMIT: &str = "failed nsfw:limit_exceeded virus:limit_exceeded";

/// Each case is a name, a file and its [`outcome`].
#[track_caller]
fn check<'a>(account: &Client, cases: impl IntoIterator<Item = (&'a str, Vec<u8>, &'a str)>) {
    let mut wrong = Vec::new();
    for (name, file, expected) in cases {
        let report = report_on(account, &file);
        if outcome(&report) != expected {
            wrong.push(format!("{name}: {}, not {expected}: {}", outcome(&report), report["gaps"]));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// Signatures find it by its hash alone, so a finding proves that it was unpacked whole.
fn marked() -> Vec<u8> {
    "A harmless text that the tests teach clamd to find by its hash.\n".repeat(4).into()
}

/// A line for an `.hsb` file.
fn hash_signature(content: &[u8]) -> String {
    format!("{}:{}:Test.Marked\n", sha256(content).trim_start_matches("sha256:"), content.len())
}

fn add_signature(server: &Server, name: &str, content: &[u8]) {
    let folder = server.data_dir().join("signatures");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join(name), hash_signature(content)).unwrap();
}

/// A server whose clamd also finds [`marked`].
fn marking_server(settings: &[(&str, &str)]) -> Server {
    let mut server = Server::prepare(settings);
    add_signature(&server, "marked.hsb", &marked());
    server.launch();
    server.wait_until_ready();
    server
}

fn repository_file(path: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

fn zip_with(options: SimpleFileOptions, members: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (index, member) in members.into_iter().enumerate() {
        writer.start_file(format!("member-{index}"), options).unwrap();
        writer.write_all(&member).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

fn zip_of(members: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    zip_with(
        SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated),
        members,
    )
}

fn stored_zip(members: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    zip_with(
        SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored),
        members,
    )
}

fn encrypted_zip(member: Vec<u8>) -> Vec<u8> {
    zip_with(SimpleFileOptions::default().with_deprecated_encryption(b"secret").unwrap(), [member])
}

fn nested(content: Vec<u8>, depth: usize) -> Vec<u8> {
    (0..depth).fold(content, |inner, _| zip_of([inner]))
}

/// Harmless members, no two alike.
fn notes(count: usize) -> impl Iterator<Item = Vec<u8>> {
    (0..count).map(|_| unique_file())
}

fn clamd_program() -> std::path::PathBuf {
    let path = format!("{}:/usr/sbin:/usr/local/sbin", std::env::var("PATH").unwrap());
    std::env::split_paths(&path).map(|dir| dir.join("clamd")).find(|it| it.exists()).unwrap()
}
