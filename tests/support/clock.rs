//! Servers whose time of day is libfaketime's.

use std::path::PathBuf;
use std::process::Command;

use super::{RECEIVER_CERT, Server};

fn libfaketime() -> PathBuf {
    let folders = std::fs::read_dir("/usr/lib").unwrap().map(|entry| entry.unwrap().path());
    (folders.chain(["/usr/lib", "/usr/lib64"].map(PathBuf::from)))
        .map(|folder| folder.join("faketime/libfaketimeMT.so.1"))
        .find(|library| library.exists())
        .expect("libfaketime is missing: run scripts/install-deps --tests")
}

impl Server {
    /// One that is valid both on the server's dates and on the client's.
    pub fn use_lasting_certificate(&mut self) {
        let [cert_file, key_file] = ["cert.pem", "key.pem"].map(|name| self.dir.path().join(name));
        std::fs::write(&cert_file, RECEIVER_CERT.cert.pem()).unwrap();
        std::fs::write(&key_file, RECEIVER_CERT.signing_key.serialize_pem()).unwrap();
        self.set("tls.cert_file", cert_file.display());
        self.set("tls.key_file", key_file.display());
    }

    pub fn serve_with_faketime(&self) -> Command {
        let mut command = self.command(&["serve"]);
        command.env("LD_PRELOAD", libfaketime());
        command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").env("NO_FAKE_STAT", "1");
        command
    }

    pub fn launch_at(&mut self, utc: &str) {
        let offset = format!("{utc}Z").parse::<jiff::Timestamp>().unwrap().as_second()
            - jiff::Timestamp::now().as_second();
        let mut command = self.serve_with_faketime();
        // Fourteen hours ahead of UTC, so that a period by local time would show.
        command.env("FAKETIME", format!("{offset:+}")).env("TZ", "<+14>-14");
        self.launch_command(command);
    }
}
