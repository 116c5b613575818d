//! Large files, sent by curl itself.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::*;

const MIB: u64 = 1 << 20;

/// Sparse, so that it takes no time or disk to make.
pub fn zeros(server: &Server, bytes: u64) -> PathBuf {
    let path = server.dir.path().join(format!("zeros-{bytes}"));
    File::create(&path).unwrap().set_len(bytes).unwrap();
    path
}

#[track_caller]
fn curl(server: &Server, version: &str, args: &[&str]) -> (u16, Value) {
    let mut curl = Command::new("curl");
    curl.args(["--disable", "--silent", "--show-error", "--noproxy", "*", "--max-time", "180"]);
    curl.arg(format!("--http{version}")).arg("--cacert").arg(server.ca_file());
    let output =
        curl.args(["--write-out", "\n%{http_version}\n%{http_code}"]).args(args).output().unwrap();
    assert!(output.status.success(), "HTTP/{version} {args:?}: {output:?}");
    let printed = String::from_utf8(output.stdout).unwrap();
    let [body, used_version, status] = printed.lines().collect::<Vec<_>>()[..] else {
        panic!("{printed}")
    };
    assert_eq!(used_version, version);
    (status.parse().unwrap(), serde_json::from_str(body).unwrap())
}

#[track_caller]
fn curl_form(
    server: &Server,
    version: &str,
    key: &str,
    file: &Path,
    more: &[&str],
) -> (u16, Value) {
    let (key, file) = (format!("x-api-key: {key}"), format!("file=@{}", file.display()));
    let url = format!("{}/v1/scan?wait=0", server.url());
    curl(server, version, &[more, &["-H", &key, "-F", &file, &url]].concat())
}

#[test]
fn a_refusal_during_an_upload_reaches_curl() {
    let (server, receiver) = (Server::with(&[("upload.max_bytes", "1048576")]), Receiver::start());
    let (account, spent) = (server.account("pro"), server.account("free"));
    change(&server, &spent, json!({"quota": 0}));
    let (id, url) = presign(&account, &receiver);
    let chunked = ["-H", "Transfer-Encoding: chunked", "-H", "Expect:"];
    // Within what the server drains, and far beyond it.
    for file in [zeros(&server, 8 * MIB), zeros(&server, 2048 * MIB)] {
        for version in ["1.1", "2"] {
            let post = |key: &str, more: &[&str]| curl_form(&server, version, key, &file, more);
            let put = |url: &str| curl(&server, version, &["-T", file.to_str().unwrap(), url]);
            let replies = [
                post("wrong", &[]),
                post(&spent.key, &[]),
                post(&account.key, &[]),
                post(&account.key, &chunked),
                post(&account.key, &[&chunked[..], &["-F", "scan_types=[]"]].concat()),
                put(&url),
                put(&format!("{url}x")),
            ];
            replies.iter().for_each(|(_, body)| assert_eq!(keys(body), ["error"]));
            assert_eq!(replies.map(|(status, _)| status), [401, 429, 413, 413, 400, 413, 403]);
        }
    }
    wait_until("an empty spool", || server.spooled_files().is_empty());
    assert_eq!((account.scans_used(), spent.scans_used()), (1, 0));
    assert_eq!(account.status(&id), "awaiting_upload");
}

/// A stated length reserves memory ahead, and the steps are from memory to the spool.
#[test]
fn the_hash_is_the_same_with_and_without_a_stated_length() {
    let server = Server::start();
    let (account, path) = (server.account("pro"), server.dir.path().join("upload"));
    let mut random = fastrand::Rng::with_seed(1);
    for size in [MIB / 4, 2 * MIB].into_iter().flat_map(|step| [step - 1000, step, step + 1]) {
        for framing in ["Expect:", "Transfer-Encoding: chunked"] {
            let bytes: Vec<u8> = (0..size).map(|_| random.u8(..)).collect();
            std::fs::write(&path, &bytes).unwrap();
            let (_, reply) = curl_form(&server, "1.1", &account.key, &path, &["-H", framing]);
            assert_eq!(account.finished(&text(&reply["scan_id"]))["file_hash"], sha256(&bytes));
        }
    }
}

pub fn memory_bytes(server: &Server, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    value.unwrap().trim().parse::<u64>().unwrap() * 1024
}

#[test]
fn a_gibibyte_upload_takes_under_50_mb_of_memory() {
    const HASH: &str = "sha256:49bc20df15e412a64472421e13fe86ff1c5165e18b2afccf160d4dc19fe68a14";
    let server = Server::start();
    let (account, file) = (server.account("pro"), zeros(&server, 1024 * MIB));
    // Resets the peak, which loading the model has raised.
    std::fs::write(format!("/proc/{}/clear_refs", server.pid()), "5").unwrap();
    let before = memory_bytes(&server, "VmRSS:");
    let (status, reply) =
        curl_form(&server, "2", &account.key, &file, &["-F", r#"scan_types=["nsfw"]"#]);
    assert_eq!(status, 200, "{reply}");
    assert_eq!(account.finished(&text(&reply["scan_id"]))["file_hash"], HASH);
    let rise = memory_bytes(&server, "VmHWM:").saturating_sub(before);
    println!("peak resident memory rose by {:.1} MB", rise as f64 / 1e6);
    assert!(rise < 50_000_000, "{rise} bytes");
}
