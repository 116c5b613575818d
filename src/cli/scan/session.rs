//! Taking files to a server and getting their reports, through overload and restarts.

use std::io::Read;
use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::Context;
use cordon_domain::{EngineKind, ScanId, Secret};
use indicatif::ProgressBar;
use serde_json::Value;
use ureq::http::request::Builder;
use ureq::http::{Response, StatusCode};
use ureq::{Body, SendBody};
use url::Url;

use super::Outcome;
use super::form::{Form, random_token};
use crate::cli::admin_client::encoded;
use crate::cli::client::{CallError, Client, remote_url, require_header_text, variable};
use crate::cli::output::{note, printable};
use crate::config::ServerConfig;

const LONGEST_POLL_SECS: u64 = 60;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// Long enough for a server to restart.
const LONGEST_ABSENCE: Duration = Duration::from_secs(30);

pub struct Session {
    client: Client,
    key: Secret,
    /// Sent with each file.
    fields: Vec<(&'static str, String)>,
    time_per_file: Duration,
    progress: ProgressBar,
    warned: OnceLock<()>,
    /// Why no further file is sent: each would fail in the same way.
    halted: OnceLock<String>,
}

impl Session {
    /// Checks the address and the key before any file is sent. No `config.toml` is read, since
    /// one among the files being scanned could then name the server that judges them.
    pub fn open(
        types: &[EngineKind],
        policy: Option<&str>,
        subject: Option<&str>,
        time_per_file: Duration,
        progress: ProgressBar,
    ) -> anyhow::Result<Self> {
        let key = variable("CORDON_API_KEY").context(
            "set CORDON_API_KEY to an account's key; `cordon account create NAME` makes one",
        )?;
        require_header_text("CORDON_API_KEY", &key)?;
        let default = Url::parse(&format!("https://{}", ServerConfig::default().listen))?;
        let mut fields = vec![("scan_types", serde_json::to_string(types)?)];
        fields.extend(policy.map(|name| ("policy", name.to_owned())));
        fields.extend(subject.map(|subject| ("subject", subject.to_owned())));
        let session = Self {
            client: Client::remote(&remote_url()?.unwrap_or(default))?,
            key: Secret::new(key),
            fields,
            time_per_file,
            progress,
            warned: OnceLock::new(),
            halted: OnceLock::new(),
        };
        match session.get("/v1/usage") {
            Ok(_)
            | Err(CallError::Refused {
                status: StatusCode::SERVICE_UNAVAILABLE | StatusCode::FORBIDDEN,
                ..
            }) => Ok(session),
            Err(error @ CallError::Refused { status: StatusCode::UNAUTHORIZED, .. }) => {
                Err(error).context("CORDON_API_KEY")
            }
            Err(CallError::Refused { status: StatusCode::NOT_FOUND, .. }) => {
                Err(session.client.not_cordon()).context("CORDON_URL")
            }
            Err(error) => Err(error.into()),
        }
    }

    pub fn scan(&self, path: &Path, on_read: &dyn Fn(u64)) -> Outcome {
        if let Some(reason) = self.halted.get() {
            return Outcome::Error(format!("not sent: {reason}"));
        }
        match self.report(path, on_read) {
            Ok(report) => Outcome::Scanned { report: Box::new(report), saved_as: None },
            Err(error) => Outcome::Error(error.to_string()),
        }
    }

    fn report(&self, path: &Path, on_read: &dyn Fn(u64)) -> Result<Value, CallError> {
        let deadline = Instant::now() + self.time_per_file;
        // With it, a repeat of a request whose answer was lost is not charged again.
        let idempotency_key = random_token();
        let mut scan =
            self.retry(deadline, || self.submit(path, &idempotency_key, deadline, on_read))?;
        let id = (scan["scan_id"].as_str().and_then(ScanId::parse))
            .ok_or_else(|| self.client.not_cordon())?;
        let mut asked_at: Option<Instant> = None;
        while scan["status"] != "complete" && scan["status"] != "failed" {
            if Instant::now() >= deadline {
                let secs = self.time_per_file.as_secs();
                return Err(CallError::Unusable(format!("no verdict on {id} within {secs} s")));
            }
            // A server that is stopping answers every poll at once.
            let since: Duration = asked_at.map_or(SHORTEST_PAUSE, |at| at.elapsed());
            std::thread::sleep(SHORTEST_PAUSE.saturating_sub(since));
            asked_at = Some(Instant::now());
            let poll = || self.get(&format!("/v1/scan/{id}?wait={}", wait_secs(deadline)));
            scan = self.retry(deadline, poll)?;
        }
        match self.retry(deadline, || self.get(&format!("/v1/scan/{id}/report"))) {
            // A key that may only scan still has the verdict.
            Err(CallError::Refused { status: StatusCode::FORBIDDEN, .. }) => Ok(scan),
            report => report,
        }
    }

    pub fn sanitized(&self, id: &str) -> Result<impl Read + use<>, CallError> {
        let path = format!("/v1/scan/{}/sanitized", encoded(id));
        let get = || self.client.send(self.request("GET", &path).body(()));
        Ok(self.retry(Instant::now() + self.time_per_file, get)?.into_body().into_reader())
    }

    pub fn erase(&self, subject: &str) -> Result<Value, CallError> {
        let request = self.request("DELETE", &format!("/v1/scans?subject={}", encoded(subject)));
        self.read(self.client.send(request.body(()))?)
    }

    fn submit(
        &self,
        path: &Path,
        idempotency_key: &str,
        deadline: Instant,
        on_read: &dyn Fn(u64),
    ) -> Result<Value, CallError> {
        let unreadable = |error: std::io::Error| CallError::Unusable(error.to_string());
        let mut form = Form::open(path, &self.fields, on_read).map_err(unreadable)?;
        let request = self
            .request("POST", &format!("/v1/scan?wait={}", wait_secs(deadline)))
            .header("idempotency-key", idempotency_key)
            .header("content-type", &form.content_type)
            .header("content-length", form.length_bytes);
        let sent = self.client.send(request.body(SendBody::from_reader(&mut form)));
        match form.file_error {
            Some(error) => Err(unreadable(error)),
            None => self.read(sent?),
        }
    }

    /// Repeats a call while the server is busy, or briefly away.
    fn retry<T>(
        &self,
        deadline: Instant,
        call: impl Fn() -> Result<T, CallError>,
    ) -> Result<T, CallError> {
        let mut absent_since = None;
        loop {
            let error = match call() {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            let pause = match &error {
                CallError::Refused {
                    status: StatusCode::SERVICE_UNAVAILABLE, retry_after, ..
                } => {
                    absent_since = None;
                    retry_after.unwrap_or_default().max(SHORTEST_PAUSE)
                }
                CallError::Unreachable { .. }
                    if absent_since.get_or_insert_with(Instant::now).elapsed()
                        < LONGEST_ABSENCE =>
                {
                    SHORTEST_PAUSE
                }
                CallError::Unreachable { .. }
                | CallError::Refused {
                    status: StatusCode::UNAUTHORIZED | StatusCode::TOO_MANY_REQUESTS,
                    ..
                } => {
                    self.halted.get_or_init(|| error.to_string());
                    return Err(error);
                }
                _ => return Err(error),
            };
            if pause > deadline.saturating_duration_since(Instant::now()) {
                return Err(error);
            }
            std::thread::sleep(pause);
        }
    }

    fn request(&self, method: &str, path: &str) -> Builder {
        self.client.request(method, path).header("x-api-key", self.key.expose())
    }

    fn get(&self, path: &str) -> Result<Value, CallError> {
        self.read(self.client.send(self.request("GET", path).body(()))?)
    }

    fn read(&self, response: Response<Body>) -> Result<Value, CallError> {
        if let Some(warning) = response.headers().get("x-cordon-warning") {
            self.warned.get_or_init(|| {
                let warning = printable(&String::from_utf8_lossy(warning.as_bytes()));
                let label = console::style("warning:").for_stderr().yellow().bold();
                self.progress.suspend(|| note(format!("{label} {warning}")));
            });
        }
        self.client.read_json(response)
    }
}

fn wait_secs(deadline: Instant) -> u64 {
    (deadline.saturating_duration_since(Instant::now()).as_secs() + 1).min(LONGEST_POLL_SECS)
}
