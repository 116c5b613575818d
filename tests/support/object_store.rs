//! A real S3 server on loopback, driven by boto3: MinIO, or the one that `TEST_STORE` names.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use super::{
    Paused, RECEIVER_CERT, Value, eventually, fixture_path, free_port, json, model_dir, python,
    text, wait_until,
};

pub const ACCESS_KEY: &str = "tester";
pub const SECRET_KEY: &str = "hush-of-the-store";

/// It is killed when dropped, with its children.
pub struct Background(pub Child);

impl Background {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.process_group(0).spawn().unwrap())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}

/// Where scripts/fetch-test-stores puts it.
fn program(name: &str) -> std::path::PathBuf {
    let path = model_dir().join("../test-stores/bin").join(name);
    assert!(path.exists(), "run scripts/fetch-test-stores");
    path
}

/// It begins with the empty buckets `uploads` and `served`.
pub struct ObjectStore {
    pub port: u16,
    pub url: String,
    /// Whether it heeds `If-Match` on a DELETE.
    pub deletes_conditionally: bool,
    boto: Mutex<Background>,
    server: Background,
    _dir: TempDir,
}

impl ObjectStore {
    pub fn pause(&self) -> Paused {
        Paused::new(self.server.0.id())
    }

    pub fn start() -> Self {
        Self::launch(&std::env::var("TEST_STORE").unwrap_or("minio".into()), false, &[])
    }

    /// With TLS it has the receivers' certificate.
    pub fn launch(kind: &str, has_tls: bool, variables: &[(&str, &str)]) -> Self {
        let (dir, port) = (TempDir::new().unwrap(), free_port());
        let write = |name: &str, text: String| std::fs::write(dir.path().join(name), text).unwrap();
        write("public.crt", RECEIVER_CERT.cert.pem());
        write("private.key", RECEIVER_CERT.signing_key.serialize_pem());
        let (mut command, arguments) = match kind {
            "moto" => {
                let tls = if has_tls { "-c public.crt -k private.key" } else { "" };
                (python(), format!("-m moto.server -H 127.0.0.1 -p {port} {tls}"))
            }
            "minio" => {
                let certs = if has_tls { "." } else { "none" };
                (
                    Command::new(program("minio")),
                    format!("server --address 127.0.0.1:{port} --certs-dir {certs} data"),
                )
            }
            _ => {
                let keys = json!([{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]);
                let identity = json!({"name": "tester", "credentials": keys, "actions": ["Admin"]});
                write("s3.json", json!({"identities": [identity]}).to_string());
                let others = [
                    "master.port",
                    "master.port.grpc",
                    "volume.port",
                    "volume.port.grpc",
                    "filer.port",
                    "filer.port.grpc",
                    "s3.port.grpc",
                ];
                let ports = others.map(|name| format!("-{name}={}", free_port())).join(" ");
                let fixed = "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=16 -volume.max=64";
                (
                    Command::new(program("weed")),
                    format!(
                        "server {fixed} {ports} -s3 -s3.config=s3.json -s3.port={port} -s3.port.iceberg=0"
                    ),
                )
            }
        };
        let minio = [
            ("MINIO_ROOT_USER", ACCESS_KEY),
            ("MINIO_ROOT_PASSWORD", SECRET_KEY),
            ("MINIO_UPDATE", "off"),
            ("MINIO_BROWSER", "off"),
        ];
        command.args(arguments.split_whitespace()).envs(minio).envs(variables.iter().copied());
        let server = Background::spawn(
            command.current_dir(dir.path()).stdout(Stdio::null()).stderr(Stdio::null()),
        );

        let url = format!("{}://127.0.0.1:{port}", if has_tls { "https" } else { "http" });
        let mut boto = python();
        boto.arg(fixture_path("../support/boto.py")).args([
            &url,
            "public.crt",
            ACCESS_KEY,
            SECRET_KEY,
        ]);
        let boto = Background::spawn(
            boto.current_dir(dir.path()).stdin(Stdio::piped()).stdout(Stdio::piped()),
        );
        let store = Self {
            port,
            url,
            deletes_conditionally: kind != "minio",
            boto: Mutex::new(boto),
            server,
            _dir: dir,
        };
        for bucket in ["uploads", "served"] {
            wait_until("the store", || {
                store.try_call("create_bucket", json!({"Bucket": bucket})).is_ok()
            });
        }
        store
    }

    pub fn try_call(&self, method: &str, arguments: Value) -> Result<Value, String> {
        let (boto, mut line) = (&mut self.boto.lock().0, String::new());
        writeln!(boto.stdin.as_mut().unwrap(), "{}", json!([method, arguments])).unwrap();
        BufReader::new(boto.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let reply: Value = serde_json::from_str(&line).unwrap();
        reply["error"].as_str().map(String::from).map_or(Ok(reply), Err)
    }

    #[track_caller]
    pub fn call(&self, method: &str, arguments: Value) -> Value {
        self.try_call(method, arguments).unwrap()
    }

    #[track_caller]
    pub fn put(&self, key: &str, file: &[u8]) -> Value {
        self.put_with(key, file, json!({}))
    }

    #[track_caller]
    pub fn put_with(&self, key: &str, file: &[u8], mut more: Value) -> Value {
        (more["Bucket"], more["Key"]) = ("uploads".into(), key.into());
        more["Body"] = String::from_iter(file.iter().copied().map(char::from)).into();
        self.call("put_object", more)
    }

    pub fn get(&self, bucket: &str, key: &str) -> Option<Vec<u8>> {
        let reply = self.try_call("get_object", json!({"Bucket": bucket, "Key": key})).ok()?;
        Some(text(&reply["Body"]).chars().map(|letter| letter as u8).collect())
    }

    pub fn keys(&self, bucket: &str) -> Vec<String> {
        let listing = self.call("list_objects_v2", json!({"Bucket": bucket}));
        listing["Contents"].as_array().into_iter().flatten().map(|it| text(&it["Key"])).collect()
    }

    #[track_caller]
    pub fn tags(&self, bucket: &str, key: &str) -> BTreeMap<String, String> {
        let reply = self.call("get_object_tagging", json!({"Bucket": bucket, "Key": key}));
        reply["TagSet"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| (text(&it["Key"]), text(&it["Value"])))
            .collect()
    }

    /// Waits for that verdict on an upload, and gives the scan's id.
    #[track_caller]
    pub fn tagged(&self, key: &str, verdict: &str) -> String {
        eventually(&format!("{key} to be tagged {verdict}"), || {
            let mut tags = self.tags("uploads", key);
            (tags.get("cordon-verdict")? == verdict)
                .then(|| tags.remove("cordon-scan-id").unwrap_or_default())
        })
    }

    pub fn keep_versions(&self) {
        let configuration = json!({"Status": "Enabled"});
        self.call(
            "put_bucket_versioning",
            json!({"Bucket": "uploads", "VersioningConfiguration": configuration}),
        );
    }
}
