//! Starts Cordon's own clamd on a snapshot of signatures, and waits until it answers.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_memory::{MemoryBudget, process_bytes};

use super::connection::{Address, TICK};
use super::pool::{Clamd, Identity};
use super::probe::SizeLimit;
use super::process::{CLAMD, Process};
use super::protocol::{self, TickTimeout, Version};
use super::scratch::Scratch;
use super::signatures::{self, SignatureSet, Snapshot};
use super::temp_space::TempSpace;
use crate::SignatureWarning;
use crate::background::Signal;
use crate::fingerprint::fingerprint;
use crate::signatures::{Problems, has_extension};

/// The settings that shape a verdict. docs/engines.md offers the same text for external clamds.
const SCAN_SETTINGS: &str = include_str!("clamd.conf");
const LOAD_TIMEOUT: Duration = Duration::from_secs(900);

pub(super) struct Launcher {
    pub temp_dir: PathBuf,
    pub workers: usize,
    pub hang_timeout: Duration,
    pub fuzzy_hash: bool,
    /// Only then does clamd name the signatures that are meant for another version of it.
    pub is_verbose: bool,
    /// Everything on Cordon's side that shapes a result.
    pub policy: String,
    pub memory: Arc<MemoryBudget>,
}

pub(super) struct Running {
    pub process: Process,
    pub clamd: Arc<Clamd>,
    pub since: Instant,
    /// What it held when it had loaded.
    pub loaded_bytes: u64,
}

impl Running {
    /// The custom files with a signature that clamd passed over. Its warning names no file, so
    /// each is searched for the signature's name.
    pub fn skipped_signatures(&self, selection: &SignatureSet) -> Problems {
        let (warnings, mut problems) = (self.process.skipped.lock().clone(), Problems::new());
        for file in selection
            .files
            .iter()
            .filter(|file| !warnings.is_empty() && has_extension(&file.path, "ldb ndb"))
        {
            let lines = File::open(&file.path)
                .into_iter()
                .flat_map(|content| BufReader::new(content).lines().map_while(Result::ok));
            problems.extend((1..).zip(lines).find_map(|(number, line)| {
                let warning = warnings.get(line.split_once([';', ':'])?.0)?;
                Some((
                    file.name.clone(),
                    format!("line {number} is passed over, and the rest is in use: {warning}"),
                ))
            }));
        }
        problems
    }
}

pub(super) struct LaunchFailure {
    pub reason: String,
    /// clamd gave up by itself, as it does over a malformed database.
    pub is_refusal: bool,
}

impl From<std::io::Error> for LaunchFailure {
    fn from(error: std::io::Error) -> Self {
        Self { reason: error.to_string(), is_refusal: false }
    }
}

impl Launcher {
    /// Calls `meanwhile` every tick or so.
    pub fn launch(
        &self,
        snapshot: &Snapshot,
        signal: &Signal,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<Running, LaunchFailure> {
        let folder = Scratch::create(&self.temp_dir)?;
        let address = Address::Unix(folder.path().join("socket"));
        let config = self.config(&folder, snapshot);
        let mut process = Process::spawn(CLAMD, folder, &config)?;
        let mut version = self.await_answer(&mut process, &address, signal, meanwhile).map_err(
            |mut failure| {
                // The operator knows the files by their names, not by the copy's path.
                let complaints =
                    process.finish().replace(&format!("{}/", snapshot.folder.path().display()), "");
                if !complaints.is_empty() {
                    failure.reason = format!("{}: {complaints}", failure.reason);
                }
                failure
            },
        )?;
        let fingerprint =
            fingerprint(&[&self.policy, &self.scan_settings(), &snapshot.digest, &version.text]);
        let warning = if snapshot.selection.with_test_signatures {
            version.text.push_str(" (test signatures)");
            Some(SignatureWarning::TestSignatures)
        } else {
            (!signatures::has_official(&snapshot.selection.files))
                .then_some(SignatureWarning::NoOfficialSignatures)
        };
        let identity = Identity { version, fingerprint, warning };
        let room = TempSpace::watch(process.folder.path())?;
        Ok(Running {
            loaded_bytes: process_bytes(process.id()),
            process,
            clamd: Clamd::new(address, identity, SizeLimit::OWN, Some(room)),
            since: Instant::now(),
        })
    }

    /// ClamAV before 1.4 refuses the option, so it is written only to turn the hash off.
    fn scan_settings(&self) -> String {
        [SCAN_SETTINGS, if self.fuzzy_hash { "" } else { "ScanImageFuzzyHash no\n" }].concat()
    }

    fn config(&self, folder: &Scratch, snapshot: &Snapshot) -> String {
        let (folder, database) = (folder.path().display(), snapshot.folder.path().display());
        // clamd finishes a cancelled scan all the same, so it needs threads to spare.
        let threads = self.workers.max(1) * 2 + 2;
        let queue = threads * 2;
        // A thread keeps the memory of an e-mail until it ends, hence the short IdleTimeout.
        format!(
            "Foreground yes\nLocalSocket {folder}/socket\nLocalSocketMode 600\nTemporaryDirectory {folder}\n\
             DatabaseDirectory {database}\nSelfCheck 0\nIdleTimeout 1\nMaxThreads {threads}\nMaxQueue {queue}\n\
             Debug {}\n{}",
            self.is_verbose,
            self.scan_settings()
        )
    }

    fn await_answer(
        &self,
        process: &mut Process,
        address: &Address,
        signal: &Signal,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<Version, LaunchFailure> {
        let started = Instant::now();
        let (idleness, mut cpu_ticks) = (TickTimeout::new(self.hang_timeout), None);
        loop {
            if let Some(status) = process.exit_status() {
                let reason = format!("clamd ended while loading ({status})");
                return Err(LaunchFailure { reason, is_refusal: status.signal().is_none() });
            }
            let keep_waiting = || idleness.tick() && !signal.is_stopped();
            let answer = protocol::ping(address, &keep_waiting)
                .and_then(|()| protocol::version(address, &keep_waiting));
            if let Ok(version) = answer {
                return Ok(version);
            }
            meanwhile();
            // A small database loads within a tick or two, so look more often at first.
            let pause = (started.elapsed() / 8).clamp(TICK / 10, TICK);
            let ticks_now = process.cpu_ticks();
            if pause < TICK
                || ticks_now.is_none()
                || std::mem::replace(&mut cpu_ticks, ticks_now) != ticks_now
            {
                idleness.renew();
            }
            if !signal.pause(pause) || !idleness.tick() || started.elapsed() > LOAD_TIMEOUT {
                return Err(LaunchFailure {
                    reason: "clamd hung while loading".into(),
                    is_refusal: false,
                });
            }
        }
    }
}
