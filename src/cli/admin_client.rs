//! Calling a running server's admin API, with the address and token that its settings give.

use std::path::PathBuf;

use anyhow::{Context, bail};
use cordon_domain::Secret;
use serde_json::Value;
use ureq::http::Response;

use crate::config::Config;
use crate::server::{CertificateFiles, read_admin_token};

pub struct AdminClient {
    agent: ureq::Agent,
    base_url: String,
    token: Secret,
}

impl AdminClient {
    /// For the server that runs on this configuration's `data_dir`.
    pub fn local(config: &Config) -> anyhow::Result<Self> {
        let ca_file: PathBuf = std::env::var_os("CORDON_CA_FILE")
            .map_or_else(|| CertificateFiles::of(config).cert, PathBuf::from);
        let ca: Option<Vec<u8>> = std::fs::read(ca_file).ok();
        let token: Secret = read_admin_token(config)?
            .context("no admin token: set admin.token, or run this with the server's data_dir")?;
        let agent: ureq::Agent = cordon_engines::https_agent(ca.as_deref())?;
        Ok(Self { agent, base_url: config.base_url(config.server.listen), token })
    }

    /// Fails, with the server's message, unless the status is 2xx.
    pub fn get(&self, path: &str) -> anyhow::Result<ureq::Body> {
        let request = self.agent.get(format!("{}{path}", self.base_url));
        let response: Response<ureq::Body> = request
            .header("authorization", format!("Bearer {}", self.token.expose()))
            .call()
            .with_context(|| format!("could not reach the server at {}", self.base_url))?;
        let (head, body) = response.into_parts();
        if !head.status.is_success() {
            let reply: Value = serde_json::from_reader(body.into_reader()).unwrap_or_default();
            bail!(
                "the server answered {}: {}",
                head.status,
                reply["error"].as_str().unwrap_or_default()
            );
        }
        Ok(body)
    }
}
