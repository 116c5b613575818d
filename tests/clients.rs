//! The packages in `clients/`, with their own lints and tests.

use std::process::Command;

use crate::support::*;

#[test]
fn the_python_and_typescript_clients_pass_their_tests() {
    let server = Server::start();
    let (account, file) = (server.account("pro"), |name: &str| server.dir.path().join(name));
    std::fs::write(file("receiver.key"), RECEIVER_CERT.signing_key.serialize_pem()).unwrap();
    let output = Command::new(fixture_path("../../scripts/test-clients"))
        .envs([
            ("CORDON_URL", server.url()),
            ("CORDON_API_KEY", account.key),
            ("CORDON_WEBHOOK_SECRET", account.webhook_secret),
        ])
        .envs([
            ("CORDON_CA_FILE", server.ca_file()),
            ("RECEIVER_CERT_FILE", file("receiver.pem")),
            ("RECEIVER_KEY_FILE", file("receiver.key")),
        ])
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}
