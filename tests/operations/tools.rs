use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use rcgen::{CertificateParams, KeyPair};
use time::{Duration, OffsetDateTime};

use crate::support::*;

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}{}", self.out, self.err);
        self
    }

    /// Checks for exit code 2, and for these words on standard error.
    #[track_caller]
    pub fn fails_with(self, words: &str) -> Self {
        assert_has(&self.err, words);
        self.exits(2)
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.exits(0).out).unwrap()
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub fn spawn(command: &mut Command) -> Child {
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    child.unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()))
}

pub fn finish(child: Child) -> Ran {
    let Output { status, stdout, stderr } = child.wait_with_output().unwrap();
    let [out, err] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: status.code(), out, err }
}

pub fn run(command: &mut Command) -> Ran {
    finish(spawn(command))
}

#[track_caller]
pub fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in:\n{text}");
}

pub fn project_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

pub fn read_project_file(name: &str) -> String {
    fs::read_to_string(project_file(name)).unwrap()
}

/// Writes a file, and its folders, beside the server's data.
pub fn put(server: &Server, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = server.dir.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, bytes).unwrap();
    path
}

/// `cordon scan ARGS` with only a client's variables, in the folder that `put` writes to.
pub fn scan(server: &Server, key: &str, args: &[&str]) -> Command {
    let mut command = cordon();
    command.arg("scan").args(args).current_dir(server.dir.path());
    command.env("CORDON_URL", server.url()).env("CORDON_API_KEY", key);
    command.env("CORDON_CA_FILE", server.ca_file());
    command
}

pub struct Pem {
    pub cert: String,
    pub key: String,
    pub expires_unix_secs: i64,
}

/// A self-signed certificate, valid between two days that are counted from today.
pub fn certificate(name: &str, from_day: i64, until_day: i64) -> Pem {
    let (mut params, key) =
        (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
    params.not_before = OffsetDateTime::now_utc() + Duration::days(from_day);
    params.not_after = OffsetDateTime::now_utc() + Duration::days(until_day);
    Pem {
        cert: params.self_signed(&key).unwrap().pem(),
        key: key.serialize_pem(),
        expires_unix_secs: params.not_after.unix_timestamp(),
    }
}

/// Swaps each file in whole, as a renewal program does.
pub fn install(server: &mut Server, cert: &str, key: &str) {
    for (setting, name, text) in
        [("tls.cert_file", "cert.pem", cert), ("tls.key_file", "key.pem", key)]
    {
        let path = server.dir.path().join(name);
        fs::rename(put(server, "incoming.pem", text), &path).unwrap();
        server.set(setting, path.display());
    }
}

/// The value of one series, named with its labels as `/metrics` writes them.
#[track_caller]
pub fn series(metrics: &str, name: &str) -> f64 {
    let value = metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no series {name} in:\n{metrics}")).parse().unwrap()
}
