//! Renewing the certificate of a running server.

use std::process::Command;

use rustix::process::Signal;

use super::tools::*;
use crate::support::*;

fn started_with(pem: &Pem) -> Server {
    let mut server = Server::prepare(&[]);
    install(&mut server, &pem.cert, &pem.key);
    server.launch();
    server
}

/// Whether a new connection meets this certificate.
fn presents(server: &Server, pem: &Pem) -> bool {
    Client::new(&server.url(), pem.cert.as_bytes()).try_send("GET", "/healthz", b"").is_ok()
}

#[test]
fn a_renewal_is_served_with_no_restart() {
    let (old, new) = (certificate("127.0.0.1", -85, 5), certificate("127.0.0.1", -1, 90));
    let mut server = started_with(&old);
    let open_connection = server.admin();
    let expiry = || {
        series(&open_connection.get("/metrics").body, "cordon_certificate_expiry_time_seconds")
            as i64
    };
    assert_eq!(expiry(), old.expires_unix_secs);
    wait_until("a reminder", || server.log().contains("the certificate needs renewing"));

    install(&mut server, &new.cert, &new.key);
    wait_until("the new certificate", || presents(&server, &new));
    assert!(!presents(&server, &old));
    assert_eq!(expiry(), new.expires_unix_secs);
}

#[test]
fn a_bad_renewal_keeps_the_old_certificate() {
    let (old, new) = (certificate("127.0.0.1", -1, 30), certificate("127.0.0.1", -1, 90));
    let (expired, early) = (certificate("127.0.0.1", -9, -1), certificate("127.0.0.1", 1, 9));
    let mut server = started_with(&old);
    for (cert, key, reason) in [
        (&*new.cert, &*old.key, "the key does not match"),
        (&new.cert[..200], &new.key, "cut short or damaged"),
        ("", &new.key, "no PEM certificate"),
        (&new.cert, &new.key[..90], "no unencrypted PEM private key"),
        (&expired.cert, &expired.key, "it expired at"),
        (&early.cert, &early.key, "it is not valid until"),
    ] {
        install(&mut server, cert, key);
        signal(server.pid(), Signal::HUP);
        wait_until(reason, || server.log().contains(reason));
        assert!(presents(&server, &old), "{reason}");
    }
    assert!(!server.log().contains(new.key.lines().nth(1).unwrap()));

    let as_on_windows = |pem: &str| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    install(&mut server, &as_on_windows(&new.cert), &as_on_windows(&new.key));
    wait_until("the mended certificate", || presents(&server, &new));
}

#[test]
fn the_client_trusts_openssls_certificates_as_themselves_or_by_their_issuer() {
    let mut server = Server::prepare(&[("tls.cert_file", "ca.pem"), ("tls.key_file", "ca.key")]);
    let folder = server.dir.path().to_owned();
    let openssl = |args: &str| {
        let mut command = Command::new("openssl");
        command.args("req -x509 -nodes -days 30 -newkey rsa:2048".split(' ')).args(args.split(' '));
        run(command.current_dir(&folder)).exits(0);
    };
    openssl("-subj /CN=ca -keyout ca.key -out ca.pem");
    openssl(
        "-subj /CN=leaf -keyout leaf.key -out leaf.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    );
    let health = |server: &Server, url: String| {
        run(server.command(&["health"]).env("CORDON_URL", url).env("CORDON_CA_FILE", "ca.pem"))
    };
    server.launch();
    wait_until("health", || health(&server, server.url()).code == Some(0));

    server.terminate();
    server.set("tls.cert_file", "leaf.pem");
    server.set("tls.key_file", "leaf.key");
    server.launch();
    wait_until("health", || health(&server, server.url()).code == Some(0));
    let misnamed = health(&server, format!("https://localhost:{}", server.port)).exits(1);
    assert_has(&misnamed.err, "is not trusted");
}
