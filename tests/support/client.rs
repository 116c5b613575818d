use std::time::Duration;

use ureq::http::{HeaderMap, Request};

use super::{PATIENCE, Value, eventually, text};

pub const BOUNDARY: &str = "cordon-test-boundary-5f3a9c1e";

/// Calls one server with one set of headers, usually a credential.
#[derive(Clone)]
pub struct Client {
    agent: ureq::Agent,
    base_url: String,
    headers: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
    pub bytes: Vec<u8>,
}

impl Reply {
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.header("content-type"), "application/json", "{self:?}");
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.json()
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        self.expect(200)
    }

    /// Checks the status and that `error` is the only field, and returns the message.
    #[track_caller]
    pub fn error(&self, status: u16) -> String {
        let body = self.expect(status);
        assert_eq!(super::keys(&body), ["error"]);
        text(&body["error"])
    }

    /// Empty if the header is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

/// A multipart body with the file first, as most clients send it.
pub fn form(file: Option<(&str, &[u8])>, fields: &[(&str, &str)]) -> Vec<u8> {
    let mut body = Vec::new();
    let file = file.map(|(name, bytes)| (format!("\"file\"; filename=\"{name}\""), bytes));
    let fields = fields.iter().map(|(name, value)| (format!("\"{name}\""), value.as_bytes()));
    for (name, bytes) in file.into_iter().chain(fields) {
        body.extend(
            format!("--{BOUNDARY}\r\nContent-Disposition: form-data; name={name}\r\n\r\n").bytes(),
        );
        body.extend(bytes);
        body.extend(b"\r\n");
    }
    body.extend(format!("--{BOUNDARY}--\r\n").bytes());
    body
}

impl Client {
    pub fn new(base_url: &str, ca_pem: &[u8]) -> Self {
        let root = ureq::tls::Certificate::from_pem(ca_pem).unwrap();
        let tls = ureq::tls::TlsConfig::builder()
            .unversioned_rustls_crypto_provider(cordon_actors::crypto_provider())
            .root_certs(ureq::tls::RootCerts::new_with_certs(&[root]))
            .build();
        let config = ureq::Agent::config_builder()
            .tls_config(tls)
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(PATIENCE + Duration::from_secs(30)));
        Self { agent: config.build().into(), base_url: base_url.to_owned(), headers: Vec::new() }
    }

    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.retain(|(other, _)| other != name);
        client.headers.push((name.to_owned(), value.to_owned()));
        client
    }

    pub fn with_key(&self, key: &str) -> Self {
        self.with_header("x-api-key", key)
    }

    /// `target` is a path or a whole URL.
    pub fn try_send(&self, method: &str, target: &str, body: &[u8]) -> Result<Reply, ureq::Error> {
        let url = if target.starts_with('/') {
            format!("{}{target}", self.base_url)
        } else {
            target.into()
        };
        let mut request = Request::builder().method(method).uri(url);
        for (name, value) in &self.headers {
            request = request.header(name, value.as_bytes());
        }
        let response = match method {
            "POST" | "PUT" | "PATCH" => self.agent.run(request.body(body)?)?,
            _ => self.agent.run(request.body(())?)?,
        };
        let (head, mut body) = response.into_parts();
        let bytes = body.read_to_vec()?;
        let body = String::from_utf8_lossy(&bytes).into_owned();
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, body, bytes })
    }

    #[track_caller]
    pub fn send(&self, method: &str, target: &str, body: &[u8]) -> Reply {
        self.try_send(method, target, body).unwrap()
    }

    #[track_caller]
    pub fn get(&self, target: &str) -> Reply {
        self.send("GET", target, b"")
    }

    #[track_caller]
    pub fn post(&self, target: &str) -> Reply {
        self.send("POST", target, b"")
    }

    #[track_caller]
    pub fn send_json(&self, method: &str, target: &str, body: &Value) -> Reply {
        self.with_header("content-type", "application/json").send(
            method,
            target,
            body.to_string().as_bytes(),
        )
    }

    /// `query` is empty or starts with `?`.
    #[track_caller]
    pub fn post_form(&self, query: &str, body: &[u8]) -> Reply {
        let content_type = format!("multipart/form-data; boundary={BOUNDARY}");
        self.with_header("content-type", &content_type).send(
            "POST",
            &format!("/v1/scan{query}"),
            body,
        )
    }

    #[track_caller]
    pub fn submit(&self, query: &str, file: &[u8], fields: &[(&str, &str)]) -> Reply {
        self.post_form(query, &form(Some(("upload.bin", file)), fields))
    }

    /// Submits without waiting, and returns the scan's id.
    #[track_caller]
    pub fn start_scan(&self, file: &[u8], fields: &[(&str, &str)]) -> String {
        text(&self.submit("?wait=0", file, fields).ok()["scan_id"])
    }

    /// Submits with both types, and returns the finished scan.
    #[track_caller]
    pub fn scan(&self, file: &[u8]) -> Value {
        let scan = self.submit("?wait=60", file, &[]).ok();
        assert_eq!(scan["status"], "complete", "{scan}");
        scan
    }

    #[track_caller]
    pub fn finished(&self, scan_id: &str) -> Value {
        eventually("the scan to finish", || {
            let scan = self.get(&format!("/v1/scan/{scan_id}?wait=5")).ok();
            (scan["status"] == "complete" || scan["status"] == "failed").then_some(scan)
        })
    }

    #[track_caller]
    pub fn status(&self, scan_id: &str) -> String {
        text(&self.get(&format!("/v1/scan/{scan_id}")).ok()["status"])
    }

    #[track_caller]
    pub fn report(&self, scan_id: &str) -> Value {
        self.get(&format!("/v1/scan/{scan_id}/report")).ok()
    }

    #[track_caller]
    pub fn scans_used(&self) -> u64 {
        self.get("/v1/usage").ok()["scans_used"].as_u64().unwrap()
    }
}
