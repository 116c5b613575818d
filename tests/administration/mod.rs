//! Keys, erasure, the audit log, usage and the outgoing proxy.

mod audit;
mod erasure;
mod keys;
mod outgoing_proxy;
mod usage;

use crate::support::*;

/// Its id, and a client that uses it.
fn new_key(server: &Server, account: &TestAccount, scopes: &[&str]) -> (String, Client) {
    let path = format!("/admin/accounts/{}/keys", account.id);
    let created = server
        .admin()
        .send_json("POST", &path, &json!({"name": "a key", "scopes": scopes}))
        .expect(201);
    (text(&created["key_id"]), server.anonymous().with_key(&text(&created["api_key"])))
}

/// What `cordon ARGS` prints.
#[track_caller]
fn command(server: &Server, args: &[&str]) -> String {
    let output = server.command(args).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The same for a command that takes an account's key.
#[track_caller]
fn command_with_key(server: &Server, key: &str, args: &[&str]) -> String {
    let mut command = cordon();
    command.args(args).envs([("CORDON_URL", &*server.url()), ("CORDON_API_KEY", key)]);
    let output = command.env("CORDON_CA_FILE", server.ca_file()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn events(server: &Server, query: &str) -> Vec<Value> {
    server.admin().get(&format!("/admin/audit?limit=1000&{query}")).ok()["events"]
        .as_array()
        .unwrap()
        .clone()
}
