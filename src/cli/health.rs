//! `cordon health`: what a running server's `/readyz` says.

use std::process::ExitCode;

use serde_json::Value;

use super::ConfigArgs;
use super::client::{CallError, Client, remote_url};
use super::output::{note, say, shown, table};

pub fn readiness(client: &Client) -> Result<Value, CallError> {
    let response = client.send_for_any_status(client.request("GET", "/readyz").body(()))?;
    let reply = client.read_json(response)?;
    if reply["ready"].is_boolean() { Ok(reply) } else { Err(client.not_cordon()) }
}

/// Exits 1 for a server that is not ready and for one that is not there: Docker reserves 2.
pub(super) fn run(settings: &ConfigArgs) -> anyhow::Result<ExitCode> {
    let client = match remote_url()? {
        Some(url) => Client::remote(&url)?,
        None => Client::local_unverified(&settings.load()?)?,
    };
    let reply = match readiness(&client) {
        Ok(reply) => reply,
        Err(error) => {
            note(format!("cordon: {error}"));
            return Ok(ExitCode::FAILURE);
        }
    };
    let rows = ["virus", "nsfw"].map(|name| {
        let [state, version, reason] =
            ["state", "version", "reason"].map(|field| shown(&reply["engines"][name][field]));
        [name.to_owned(), state, version, reason]
    });
    say(table(["ENGINE", "STATE", "VERSION", "REASON"], &rows))?;
    if !reply["warning"].is_null() {
        note(format!("warning: {}", shown(&reply["warning"])));
    }
    Ok(if reply["ready"] == true { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
