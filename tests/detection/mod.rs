//! More detection: YARA, feeds, late findings, and the endpoints that hear of them.

mod endpoints;
mod feeds;
mod files;
mod late;
mod yara;

use std::fs;

use crate::formats::forms::{self, zip};
use crate::operations::tools::{assert_has, put, run, series};
use crate::policies::path_of;
use crate::support::*;

/// A rule that matches this word.
pub fn rule(name: &str, word: &str) -> String {
    format!(
        "rule {name} {{\n meta:\n  author = \"The tests\"\n  description = \"Finds {word}\"\n strings:\n  $a = \"{word}\"\n condition:\n  $a\n}}\n"
    )
}

pub fn body_signature(name: &str, word: &str) -> String {
    format!("{name}:0:*:{}\n", String::from_iter(word.bytes().map(|byte| format!("{byte:02x}"))))
}

/// `tool` is md5sum, sha1sum or sha256sum.
pub fn hash_signature(tool: &str, name: &str, file: &[u8]) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("file"), file).unwrap();
    let sum = String::from_utf8(
        std::process::Command::new(tool).arg(folder.path().join("file")).output().unwrap().stdout,
    )
    .unwrap();
    format!("{}:{}:{name}\n", sum.split(' ').next().unwrap(), file.len())
}

pub fn add_signatures(server: &Server, name: &str, content: impl AsRef<[u8]>) {
    put(server, format!("data/signatures/{name}"), content);
}

fn virus_engine(server: &Server) -> Value {
    server.anonymous().get("/readyz").json()["engines"]["virus"].clone()
}

/// The signature that a new file with this word has, if any.
fn signature_for(account: &Client, word: &str) -> Value {
    account.scan(&[word.as_bytes(), &unique_file()].concat())["virus"]["signature"].clone()
}

#[track_caller]
pub fn until_found(account: &Client, word: &str) {
    wait_until(word, || !signature_for(account, word).is_null());
}

fn metric(server: &Server, name: &str) -> f64 {
    series(&server.admin().get("/metrics").body, name)
}

pub fn listen_for_threats(account: &Client) -> Receiver {
    let receiver = Receiver::start();
    account
        .send_json(
            "PUT",
            "/v1/endpoints/security",
            &json!({"url": receiver.url(), "events": ["scan.threat_found"]}),
        )
        .ok();
    receiver
}
