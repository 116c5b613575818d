//! A virus engine in a process of its own.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use cordon_engines::VirusSettings;

use super::{HELPER, Site, wait_for};

pub struct Host {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Host {
    /// Runs in the site's root folder. Programs from `stand_in` come before the real ones.
    pub fn command(site: &Site, data_dir: &str, settings: &VirusSettings) -> Command {
        // Another user may have no way into the build folder.
        let program = site.path("host");
        if !program.exists() {
            install(&["-m", "755", HELPER, program.to_str().unwrap()]);
        }
        let mut command = Command::new(program);
        command.args([data_dir, &toml::to_string(settings).unwrap()]).current_dir(site.path(""));
        command.env("PATH", format!("{}:/usr/bin:/bin", site.path("bin").display()));
        command
    }

    pub fn start(site: &Site, settings: &VirusSettings) -> Self {
        Self::spawn(&mut Self::command(site, "data", settings))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// Scans the line until the status and result, as `Debug` shows them, hold this text.
    #[track_caller]
    pub fn await_answer(&mut self, line: &[u8], text: &str) -> String {
        let mut last = String::new();
        wait_for(text, || {
            self.child.stdin.as_ref().unwrap().write_all(&[line, b"\n"].concat()).unwrap();
            let mut answer = String::new();
            self.answers.read_line(&mut answer).unwrap();
            if !answer.contains("Down(") && std::mem::replace(&mut last, answer.clone()) != answer {
                print!("{answer}");
            }
            Some(answer).filter(|answer| answer.contains(text))
        })
    }

    pub fn stop(mut self) {
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Host {
    /// This is `kill -9`.
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// Puts a shell script in a program's place, for this site's hosts.
pub fn stand_in(site: &Site, program: &str, script: &str) {
    let source =
        site.write("script", format!("#!/bin/sh\nexport PATH=/usr/sbin:/usr/bin:/bin\n{script}\n"));
    install(&["-D", source.to_str().unwrap(), site.path("bin").join(program).to_str().unwrap()]);
    std::fs::set_permissions(site.path("bin"), std::fs::Permissions::from_mode(0o755)).unwrap();
}

/// A program written by this process could be held open by another test's fork, and be "busy".
fn install(arguments: &[&str]) {
    assert!(Command::new("install").args(arguments).status().unwrap().success());
}
