//! Calling a running server's admin API.

use std::time::Duration;

use anyhow::Context;
use cordon_domain::Secret;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::request::Builder;
use url::Url;

use super::ConfigArgs;
use super::client::{Client, is_loopback, remote_url, require_header_text, variable};
use crate::config::Config;
use crate::server::read_admin_token;

const TOKEN_VARIABLE: &str = "CORDON_ADMIN__TOKEN";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');

pub struct AdminClient {
    client: Client,
    token: Secret,
}

impl AdminClient {
    /// For the server at `CORDON_URL`, or else the one that the settings describe.
    pub(super) fn connect(settings: &ConfigArgs) -> anyhow::Result<Self> {
        let Some(url) = remote_url()? else { return Self::local(&settings.load()?) };
        if let Some(token) = variable(TOKEN_VARIABLE) {
            require_header_text(TOKEN_VARIABLE, &token)?;
            return Ok(Self { client: Client::remote(&url)?, token: Secret::new(token) });
        }
        // CORDON_URL may be set just for `cordon scan`. This host's token goes to no other server.
        let config = settings.load()?;
        anyhow::ensure!(
            is_local_server(&url, &config),
            "set {TOKEN_VARIABLE} to the admin token of {url}, or unset CORDON_URL"
        );
        Self::local(&config)
    }

    /// For the server that runs on this configuration's `data_dir`.
    pub fn local(config: &Config) -> anyhow::Result<Self> {
        let token = read_admin_token(config)?.with_context(|| {
            format!(
                "no admin token in {}. Run this where the server runs, with its --config, or set \
                 CORDON_URL and {TOKEN_VARIABLE}",
                config.data_dir.display()
            )
        })?;
        Ok(Self { client: Client::local(config)?, token })
    }

    /// The same, for work that takes as long as the data is large.
    pub fn local_patient(config: &Config) -> anyhow::Result<Self> {
        let client = Client::local_waiting(config, Duration::from_hours(24))?;
        Ok(Self { client, ..Self::local(config)? })
    }

    /// Fails, with the server's message, unless the status is 2xx.
    pub fn get(&self, path: &str) -> anyhow::Result<ureq::Body> {
        Ok(self.client.send(self.request("GET", path).body(()))?.into_body())
    }

    pub fn get_json(&self, path: &str) -> anyhow::Result<Value> {
        Ok(self.client.read_json(self.client.send(self.request("GET", path).body(()))?)?)
    }

    pub fn post(&self, path: &str) -> anyhow::Result<Value> {
        Ok(self.client.read_json(self.client.send(self.request("POST", path).body(""))?)?)
    }

    pub fn delete(&self, path: &str) -> anyhow::Result<Value> {
        Ok(self.client.read_json(self.client.send(self.request("DELETE", path).body(()))?)?)
    }

    pub fn send_json(&self, method: &str, path: &str, body: &Value) -> anyhow::Result<Value> {
        let request = self.request(method, path).header("content-type", "application/json");
        Ok(self.client.read_json(self.client.send(request.body(body.to_string()))?)?)
    }

    fn request(&self, method: &str, path: &str) -> Builder {
        let credential = format!("Bearer {}", self.token.expose());
        self.client.request(method, path).header("authorization", credential)
    }
}

/// For a command that works on this host's files, and must not seem to have reached another server's.
pub(super) fn local_settings(settings: &ConfigArgs) -> anyhow::Result<Config> {
    let config = settings.load()?;
    if let Some(url) = remote_url()?.filter(|url| !is_local_server(url, &config)) {
        anyhow::bail!(
            "this command works only on this host's data_dir, not on {url}. Run it there, or unset CORDON_URL"
        );
    }
    Ok(config)
}

fn is_local_server(url: &Url, config: &Config) -> bool {
    let public = Url::parse(&config.base_url(config.server.listen)).ok();
    public.is_some_and(|public| public.origin() == url.origin())
        || (is_loopback(url) && url.port_or_known_default() == Some(config.server.listen.port()))
}

/// For a path's segment or a query's value.
pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}
