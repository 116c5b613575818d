//! The HTTP API, feature by feature. Checks that can share a server do, each with its own account.

mod accounts;
mod calendar;
mod dedup;
mod errors;
mod idempotency;
pub mod large_uploads;
mod multipart;
mod openapi;
mod plans;
mod presigned;
mod scans;
mod webhook_receivers;
mod webhooks;
mod wire;

use std::io::{Cursor, Write};
use std::sync::Barrier;

use zip::unstable::write::FileOptionsExt;

use crate::support::*;

const UNKNOWN_SCAN: &str = "scn_01JFXK3M9Q7W2E5R8T1Y4V6B0N";
const VIRUS_ONLY: (&str, &str) = ("scan_types", r#"["virus"]"#);
const NSFW_ONLY: (&str, &str) = ("scan_types", r#"["nsfw"]"#);

/// A scan that waits for its file: its id and its upload URL.
#[track_caller]
fn presign(client: &Client, receiver: &Receiver) -> (String, String) {
    let reply = client.send_json("POST", "/v1/scan", &json!({"webhook_url": receiver.url()})).ok();
    (text(&reply["scan_id"]), text(&reply["upload_url"]))
}

#[track_caller]
fn put(server: &Server, url: &str, file: &[u8]) -> Reply {
    server
        .anonymous()
        .with_header("content-type", "application/octet-stream")
        .send("PUT", url, file)
}

#[track_caller]
fn change(server: &Server, account: &TestAccount, changes: Value) -> Value {
    server.admin().send_json("PATCH", &format!("/admin/accounts/{}", account.id), &changes).ok()
}

/// Runs `count` calls at the same moment.
fn race<T: Send>(count: usize, call: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (barrier, call) = (&Barrier::new(count), &call);
    std::thread::scope(|scope| {
        let start = |index| {
            scope.spawn(move || {
                barrier.wait();
                call(index)
            })
        };
        let threads: Vec<_> = (0..count).map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// A harmless file that the virus engine cannot read, so that its verdict is `failed`.
fn encrypted_zip() -> Vec<u8> {
    let options = zip::write::SimpleFileOptions::default().with_deprecated_encryption(b"secret");
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("note.txt", options.unwrap()).unwrap();
    archive.write_all(&unique_file()).unwrap();
    archive.finish().unwrap().into_inner()
}

/// Waits for the webhook to reach `state`, and returns its part of the report.
#[track_caller]
fn webhook_in_state(client: &Client, scan_id: &str, state: &str) -> Value {
    eventually(&format!("a {state} webhook"), || {
        Some(client.report(scan_id)["webhook"].take()).filter(|webhook| webhook["state"] == state)
    })
}

/// By the Standard Webhooks project's own library.
pub fn is_signed_with(secret: &str, delivery: &Delivery) -> bool {
    let headers = ureq::http::HeaderMap::try_from(&delivery.headers).unwrap();
    standardwebhooks::Webhook::new(secret)
        .unwrap()
        .verify(delivery.body.as_bytes(), &headers)
        .is_ok()
}

fn millis(timestamp: &Value) -> i64 {
    text(timestamp).parse::<jiff::Timestamp>().unwrap().as_millisecond()
}
