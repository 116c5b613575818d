//! Object stores on loopback: a real MinIO, and a listing of any length.

use std::fs;
use std::process::{Child, Command, Stdio};

use anyhow::ensure;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::http::Endpoint;
use crate::server::{Server, free_port};

const KEY: &str = "cordon-bench";

/// Anyone may use its bucket `uploads`.
pub struct Minio {
    pub endpoint: Endpoint,
    pub url: String,
    process: Child,
}

impl Minio {
    /// Also makes the server trust it, from its next start.
    pub fn start(server: &mut Server) -> anyhow::Result<Self> {
        let (dir, port) = (server.dir.path().to_owned(), free_port()?);
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        fs::write(dir.join("public.crt"), identity.cert.pem())?;
        fs::write(dir.join("private.key"), identity.signing_key.serialize_pem())?;
        server.set("CORDON_TRANSFER__EXTRA_CA_FILE", dir.join("public.crt"));
        server.set("CORDON_TRANSFER__ALLOW_NETWORKS", "127.0.0.1");
        let process = Command::new("minio")
            .args([
                "server",
                "--certs-dir",
                ".",
                "--address",
                &format!("127.0.0.1:{port}"),
                "objects",
            ])
            .envs([
                ("MINIO_ROOT_USER", KEY),
                ("MINIO_ROOT_PASSWORD", KEY),
                ("MINIO_UPDATE", "off"),
                ("MINIO_BROWSER", "off"),
            ])
            .current_dir(&dir)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let endpoint = Endpoint::new(port, &dir.join("public.crt"), "")?;
        let minio = Self { endpoint, url: format!("https://127.0.0.1:{port}"), process };
        let open = json!({"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": "arn:aws:s3:::uploads/*"});
        let policy = json!({"Version": "2012-10-17", "Statement": [open]}).to_string();
        for (target, body) in [("uploads", ""), ("uploads?policy=", &policy)] {
            let digest =
                cordon_domain::Hash::of(body.as_bytes()).to_string().replace("sha256:", "");
            let status = Command::new("curl")
                .args("-sf --noproxy * --cacert public.crt --retry 8 --retry-all-errors -X PUT --aws-sigv4 aws:amz:us-east-1:s3".split(' '))
                .args(["-u", &format!("{KEY}:{KEY}"), "-H", &format!("x-amz-content-sha256: {digest}")])
                .args(["-d", body, &format!("{}/{target}", minio.url)])
                .current_dir(&dir)
                .status()?;
            ensure!(status.success(), "MinIO did not take {target}");
        }
        Ok(minio)
    }
}

impl Drop for Minio {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

/// Has the server watch `uploads/in/` from its next start, with no sweep but the first.
pub fn watch(server: &mut Server, url: &str) {
    let settings = [
        ("ENDPOINT", url),
        ("BUCKET", "uploads"),
        ("PREFIX", "in/"),
        ("ACCESS_KEY", KEY),
        ("SECRET_KEY", KEY),
        ("SWEEP_SECS", "86400"),
        ("TAG", "true"),
        // With this set, it does not listen for MinIO's events, and a backlog can build up.
        ("EVENTS_TOKEN", KEY),
    ];
    settings
        .iter()
        .for_each(|(key, value)| server.set(&format!("CORDON_BUCKETS__UP__{key}"), value));
}

pub fn listed_key(number: usize) -> String {
    format!("in/{number:09}.jpg")
}

/// Lists that many empty objects of 1970, and refuses any other request. Gives its URL.
pub async fn serve_listing(objects: usize) -> anyhow::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let (mut lines, mut head) = (BufReader::new(&mut socket).lines(), Vec::new());
            while let Some(line) =
                lines.next_line().await.ok().flatten().filter(|line| !line.is_empty())
            {
                head.push(line);
            }
            let Some(request) = head.first().filter(|line| line.contains("list-type")) else {
                let _ = socket
                    .write_all(b"HTTP/1.1 501 No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
                    .await;
                continue;
            };
            let token = request
                .split_once("token=")
                .and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
            let page = token.unwrap_or(0)..objects.min(token.unwrap_or(0) + 1000);
            let mut xml = format!(
                "<R><IsTruncated>{}</IsTruncated><NextContinuationToken>{}</NextContinuationToken>",
                page.end < objects,
                page.end
            );
            xml.extend(page.map(listed_key).map(|key| {
                format!("<Contents><Key>{key}</Key><LastModified>1970-01-01T00:00:00Z</LastModified><ETag>e</ETag><Size>0</Size></Contents>")
            }));
            let reply = format!(
                "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{xml}</R>",
                xml.len() + 4
            );
            let _ = socket.write_all(reply.as_bytes()).await;
        }
    });
    Ok(url)
}
