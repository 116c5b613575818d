//! Just enough HTTP/1.1. The load shares its cores with the server, so it must be cheap.

use std::io::IoSlice;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

const BOUNDARY: &str = "cordon-bench-9d41c7e2b85f03a6";

#[allow(deprecated, reason = "the same provider as the server")]
pub fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Where to connect, and the header lines that every request carries.
#[derive(Clone)]
pub struct Endpoint {
    pub port: u16,
    pub tls: TlsConnector,
    pub headers: String,
}

pub struct Connection {
    stream: TlsStream<TcpStream>,
    pub headers: String,
    buffer: Vec<u8>,
}

pub struct Reply {
    pub status: u16,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn ok(&self) -> anyhow::Result<&Self> {
        ensure!(
            self.status < 300,
            "status {}: {}",
            self.status,
            String::from_utf8_lossy(&self.body)
        );
        Ok(self)
    }

    pub fn json(&self) -> anyhow::Result<Value> {
        Ok(serde_json::from_slice(&self.ok()?.body)?)
    }

    pub fn field(&self, name: &str) -> anyhow::Result<String> {
        Ok(self.json()?[name].as_str().with_context(|| format!("no {name}"))?.to_owned())
    }

    /// A search, because parsing would cost the server's cores more.
    pub fn contains(&self, text: &str) -> bool {
        memchr::memmem::find(&self.body, text.as_bytes()).is_some()
    }

    pub fn require(&self, text: &str) -> anyhow::Result<()> {
        let found = self.ok()?.contains(text);
        ensure!(found, "expected {text} in {}", String::from_utf8_lossy(&self.body));
        Ok(())
    }
}

impl Endpoint {
    pub fn new(port: u16, ca_file: &Path, headers: &str) -> anyhow::Result<Self> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(ca_file)?)?;
        let tls = rustls::ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self { port, tls: Arc::new(tls).into(), headers: headers.to_owned() })
    }

    pub async fn connect(&self) -> anyhow::Result<Connection> {
        let socket = TcpStream::connect(("127.0.0.1", self.port)).await?;
        socket.set_nodelay(true)?;
        let stream = self.tls.connect("127.0.0.1".try_into()?, socket).await?;
        Ok(Connection { stream, headers: self.headers.clone(), buffer: Vec::new() })
    }

    pub async fn connect_many(&self, count: usize) -> anyhow::Result<Vec<Connection>> {
        futures_util::future::try_join_all((0..count).map(|_| self.connect())).await
    }
}

impl Connection {
    pub async fn get(&mut self, target: &str) -> anyhow::Result<Reply> {
        self.send("GET", target, "text/plain", &[]).await
    }

    pub async fn send_json(
        &mut self,
        method: &str,
        target: &str,
        body: &Value,
    ) -> anyhow::Result<Reply> {
        self.send(method, target, "application/json", &[body.to_string().as_bytes()]).await
    }

    /// The file is the concatenation of its pieces.
    pub async fn submit(
        &mut self,
        query: &str,
        fields: &[(&str, &str)],
        file: &[&[u8]],
    ) -> anyhow::Result<Reply> {
        let (content_type, before, after) = form_around_file(fields);
        let body = [&[before.as_bytes()], file, &[after.as_bytes()]].concat();
        self.send("POST", &format!("/v1/scan{query}"), &content_type, &body).await
    }

    /// Submits, and polls until there is a verdict.
    pub async fn scan(&mut self, fields: &[(&str, &str)], file: &[&[u8]]) -> anyhow::Result<Value> {
        let mut scan = self.submit("?wait=60", fields, file).await?.json()?;
        while scan["verdict"].is_null() {
            let id = scan["scan_id"].as_str().unwrap_or_default();
            scan = self.get(&format!("/v1/scan/{id}?wait=60")).await?.json()?;
        }
        Ok(scan)
    }

    pub async fn send(
        &mut self,
        method: &str,
        target: &str,
        content_type: &str,
        body: &[&[u8]],
    ) -> anyhow::Result<Reply> {
        let head = head(method, target, &self.headers, content_type, body);
        self.exchange(&[&[head.as_bytes()], body].concat()).await
    }

    async fn exchange(&mut self, request: &[&[u8]]) -> anyhow::Result<Reply> {
        let mut slices: Vec<IoSlice<'_>> = request.iter().copied().map(IoSlice::new).collect();
        let mut unsent: &mut [IoSlice<'_>] = &mut slices;
        while !unsent.is_empty() {
            let sent: usize = self.stream.write_vectored(unsent).await?;
            ensure!(sent > 0, "the connection closed");
            IoSlice::advance_slices(&mut unsent, sent);
        }
        self.stream.flush().await?;
        let (first_line, body) = read_message(&mut self.stream, &mut self.buffer).await?;
        Ok(Reply { status: first_line.split(' ').nth(1).context("no status")?.parse()?, body })
    }
}

/// The content type, and the text before and after the file.
pub fn form_around_file(fields: &[(&str, &str)]) -> (String, String, String) {
    let part = |name: &str| {
        format!("--{BOUNDARY}\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n")
    };
    let before: String = fields.iter().map(|(name, value)| part(name) + value + "\r\n").collect();
    let content_type = format!("multipart/form-data; boundary={BOUNDARY}");
    (content_type, before + &part("file"), format!("\r\n--{BOUNDARY}--\r\n"))
}

pub fn head(
    method: &str,
    target: &str,
    headers: &str,
    content_type: &str,
    body: &[&[u8]],
) -> String {
    let length: usize = body.iter().map(|piece| piece.len()).sum();
    format!(
        "{method} {target} HTTP/1.1\r\nhost: localhost\r\n{headers}content-type: {content_type}\r\ncontent-length: {length}\r\n\r\n"
    )
}

/// A request's or a response's first line and body.
pub async fn read_message(
    stream: &mut (impl AsyncRead + Unpin),
    buffer: &mut Vec<u8>,
) -> anyhow::Result<(String, Vec<u8>)> {
    loop {
        if let Some(end) = memchr::memmem::find(buffer, b"\r\n\r\n") {
            let head = std::str::from_utf8(&buffer[..end])?;
            let mut fields = head.lines().filter_map(|line| line.split_once(": "));
            let length = fields
                .find(|(name, _)| name.eq_ignore_ascii_case("content-length"))
                .map(|(_, value)| value);
            let total = end + 4 + length.context("no content-length")?.parse::<usize>()?;
            if buffer.len() >= total {
                let message = (
                    head.lines().next().unwrap_or_default().to_owned(),
                    buffer[end + 4..total].to_vec(),
                );
                buffer.drain(..total);
                return Ok(message);
            }
        }
        buffer.reserve(4096);
        ensure!(stream.read_buf(buffer).await? > 0, "the connection closed");
    }
}
