//! Runs freshclam on a schedule.
//!
//! It works on a copy in a temporary folder, where AppArmor lets it write, and what it changed
//! is then moved into `database_dir`.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_memory::{MIB, MemoryBudget, Reservation};
use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};

use super::pool::Pool;
use super::process::{FRESHCLAM, Process};
use super::scratch::Scratch;
use super::settings::{PUBLIC_MIRROR_MIN_INTERVAL_SECS, TestSignatures, VirusSettings};
use super::signatures::{self, SignatureFile, SignatureSet};
use crate::HttpProxy;
use crate::background::backoff;
use crate::fingerprint::sha256_hex;

/// freshclam notes here until when the mirror has told it to stay away.
const STATE_FILE: &str = "freshclam.dat";
const FIRST_RETRY: Duration = Duration::from_secs(60);
const RUN_TIMEOUT: Duration = Duration::from_secs(3600);
/// How long a trial waits for the first byte before it falls back to the test signatures.
const FALLBACK_TIMEOUT: Duration = Duration::from_secs(8);
/// What freshclam takes while it patches a database.
const FRESHCLAM_BYTES: u64 = 64 * MIB;
/// curl's errors of names, proxies, connections, time and certificates. Unless some bytes had
/// arrived before, the mirror has served nothing, and is owed no pause.
const UNREACHED: [u8; 8] = [5, 6, 7, 28, 35, 56, 60, 77];
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) enum UpdateState {
    FirstRun,
    Idle,
    Failed(String),
}

pub(super) struct Updater {
    pub pool: Arc<Pool>,
    pub memory: Arc<MemoryBudget>,
    pub settings: VirusSettings,
    pub proxy: Option<HttpProxy>,
    pub database_dir: PathBuf,
    pub state: Arc<Mutex<UpdateState>>,
}

impl Updater {
    pub fn run(self) {
        let interval = Duration::from_secs(self.settings.update_interval_secs);
        let mut due = Instant::now()
            + self.time_since_last_run().map_or(Duration::ZERO, |age| interval.saturating_sub(age));
        if due > Instant::now() {
            *self.state.lock() = UpdateState::Idle;
        } else if let Some(pause) = self.pause_owed_to_mirror() {
            let minutes = pause.as_secs().div_ceil(60);
            let cause =
                format!("the last try failed, and the mirror allows the next in {minutes} min");
            (due, *self.state.lock()) = (due + pause, UpdateState::Failed(cause));
        }
        let mut failures = 0;
        while self.pool.signal.pause(due.saturating_duration_since(Instant::now())) {
            if Instant::now() < due {
                continue;
            }
            let outcome = self.update();
            failures = if outcome.is_ok() { 0 } else { failures + 1 };
            let pause =
                if failures == 0 { interval } else { backoff(failures, FIRST_RETRY, interval) };
            due = Instant::now() + pause.max(self.pause_owed_to_mirror().unwrap_or_default());
            *self.state.lock() = match outcome {
                Ok(()) => UpdateState::Idle,
                Err(_) if self.pool.signal.is_stopped() => return,
                Err(error) => UpdateState::Failed(error.to_string()),
            };
            self.pool.signal.wake();
        }
    }

    /// One file for each mirror, so that a ban by one does not keep freshclam from another. Its
    /// modification time is that of the last run that reached it, so that restarts do not add requests.
    fn state_file(&self) -> PathBuf {
        self.database_dir.join(match &self.settings.mirror {
            Some(url) => format!("freshclam-{:.8}.dat", sha256_hex(url.as_bytes())),
            None => STATE_FILE.into(),
        })
    }

    /// `None` if there is nothing to scan with, which cannot wait.
    fn time_since_last_run(&self) -> Option<Duration> {
        signatures::has_official(&signatures::list(&self.database_dir).ok()?).then_some(())?;
        self.state_file().metadata().ok()?.modified().ok()?.elapsed().ok()
    }

    fn pause_owed_to_mirror(&self) -> Option<Duration> {
        let age = self.state_file().metadata().ok()?.modified().ok()?.elapsed().ok()?;
        let least = Duration::from_secs(PUBLIC_MIRROR_MIN_INTERVAL_SECS);
        least.checked_sub(age).filter(|_| self.settings.uses_public_mirror())
    }

    /// For freshclam and its copy of the databases. `None` if the engine stops first.
    fn reserve_memory(&self) -> Option<Reservation> {
        let files = signatures::list(&self.database_dir).unwrap_or_default();
        let copy =
            SignatureSet { files, with_test_signatures: false }.copy_bytes(&self.settings.temp_dir);
        let room = self.memory.reservation();
        room.mark_long();
        while !room.try_hold(FRESHCLAM_BYTES + 2 * copy) {
            self.pool.signal.pause(POLL_INTERVAL).then_some(())?;
        }
        Some(room)
    }

    fn update(&self) -> io::Result<()> {
        let in_database_dir = |error: io::Error| {
            io::Error::other(format!(
                "{} (virus.database_dir): {error}",
                self.database_dir.display()
            ))
        };
        let _room = self.reserve_memory().ok_or(io::ErrorKind::Interrupted)?;
        let folder = Scratch::create(&self.settings.temp_dir)?;
        self.copy_into(&folder).map_err(in_database_dir)?;
        let before = signatures::list(folder.path())?;
        let config = self.config(&folder);
        let mut process = Process::spawn(FRESHCLAM, folder, &config)?;
        let mut has_received = false;
        let outcome = self.wait(&mut process, signatures::has_official(&before), &mut has_received);
        let complaints = process.finish();
        let is_named = |code: &u8| complaints.contains(&format!("Download failed ({code})"));
        // After a 403 or a 429, the state holds the pause that the mirror has asked for.
        if outcome.is_err()
            && !has_received
            && !complaints.contains("cool-down")
            && UNREACHED.iter().any(is_named)
        {
            let _ = fs::remove_file(process.folder.path().join(STATE_FILE));
        }
        // freshclam puts a database in place only once it has verified it, so a run that failed
        // half way still has something worth keeping.
        self.publish(process.folder.path(), &before).map_err(in_database_dir)?;
        let cause = match outcome {
            _ if complaints.contains("still on cool-down") => {
                "the mirror's pause after a 429 or a 403 still lasts".into()
            }
            _ if complaints.contains("error code 429") => {
                "the mirror answered 429 (too many requests)".into()
            }
            _ if complaints.contains("error code 403") => {
                "the mirror answered 403 (this address is blocked, or this ClamAV is out-of-date)"
                    .into()
            }
            // freshclam exits with 0 when the mirror has told it to stay away.
            Ok(()) if complaints.contains("cool-down") => "the mirror has asked for a pause".into(),
            Ok(()) if signatures::has_official(&signatures::list(&self.database_dir)?) => {
                return Ok(());
            }
            Ok(()) => "freshclam fetched no signatures".into(),
            Err(cause) => cause,
        };
        Err(io::Error::other(if complaints.is_empty() {
            cause
        } else {
            format!("{cause}: {complaints}")
        }))
    }

    fn copy_into(&self, folder: &Scratch) -> io::Result<()> {
        fs::create_dir_all(&self.database_dir)?;
        // Better to learn now than after the download that it could not be kept.
        tempfile::tempfile_in(&self.database_dir)?;
        for file in signatures::list(&self.database_dir)?
            .iter()
            .filter(|file| file.is_official() && !file.name.contains('/'))
        {
            io::copy(&mut File::open(&file.path)?, &mut folder.create_file(&file.name)?)?;
        }
        if let Ok(mut state) = File::open(self.state_file()) {
            io::copy(&mut state, &mut folder.create_file(STATE_FILE)?)?;
        }
        Ok(())
    }

    fn config(&self, folder: &Scratch) -> String {
        let mut source = match &self.settings.mirror {
            Some(url) => format!("PrivateMirror {}", url.trim_end_matches('/')),
            None => "DatabaseMirror database.clamav.net".into(),
        };
        if let Some(HttpProxy { host, port, login }) = &self.proxy {
            source += &format!("\nHTTPProxyServer http://{host}\nHTTPProxyPort {port}");
            source.extend(login.iter().map(|(user, password)| {
                format!(
                    "\nHTTPProxyUsername \"{user}\"\nHTTPProxyPassword \"{}\"",
                    password.expose()
                )
            }));
        }
        // Its own trial load would take as much memory as a clamd. The next clamd is the trial.
        // With one attempt, it would not catch up after a mirror's stale copy.
        // freshclam heeds DatabaseOwner only as root, which it is only where no other user can be had.
        format!(
            "DatabaseDirectory {}\nDatabaseOwner root\n{source}\n\
             Foreground yes\nTestDatabases no\nMaxAttempts 3\nConnectTimeout 60\nReceiveTimeout 60\n",
            folder.path().display()
        )
    }

    fn wait(
        &self,
        process: &mut Process,
        has_official: bool,
        has_received: &mut bool,
    ) -> Result<(), String> {
        let started = Instant::now();
        let mut may_fall_back =
            !has_official && self.settings.test_signatures == TestSignatures::Fallback;
        while self.pool.signal.pause(POLL_INTERVAL) && started.elapsed() < RUN_TIMEOUT {
            match process.exit_status() {
                Some(status) if status.success() => return Ok(()),
                Some(status) => return Err(format!("freshclam ended with {status}")),
                None => {}
            }
            *has_received = *has_received || is_receiving(process.folder.path());
            if may_fall_back && !*has_received && started.elapsed() > FALLBACK_TIMEOUT {
                // The trial need not wait, but a slow name lookup may still succeed.
                may_fall_back = false;
                *self.state.lock() = UpdateState::Failed("the mirror does not answer".into());
            }
        }
        Err("freshclam did not finish in time".into())
    }

    fn publish(&self, folder: &Path, before: &[SignatureFile]) -> io::Result<()> {
        let after = signatures::list(folder)?;
        let changed = after.iter().filter(|file| {
            file.is_official() && !file.name.contains('/') && !before.contains(file)
        });
        let moves = changed.map(|file| (file.path.clone(), self.database_dir.join(&file.name)));
        let state =
            Some((folder.join(STATE_FILE), self.state_file())).filter(|(from, _)| from.exists());
        // Everything is copied before anything is renamed, so that clamd reloads once.
        let copies = moves.chain(state).map(|(from, to)| Ok((self.copy_back(&from)?, to)));
        for (copy, to) in copies.collect::<io::Result<Vec<_>>>()? {
            copy.persist(to)?;
        }
        // A patched daily.cvd becomes daily.cld, for one.
        for old in before.iter().filter(|old| after.iter().all(|new| new.path != old.path)) {
            let is_replaced = after.iter().any(|new| new.path.file_stem() == old.path.file_stem());
            if is_replaced || old.path.extension().is_some_and(|extension| extension == "sign") {
                fs::remove_file(self.database_dir.join(&old.name))?;
            }
        }
        File::open(&self.database_dir)?.sync_all()
    }

    fn copy_back(&self, path: &Path) -> io::Result<tempfile::NamedTempFile> {
        let mut content =
            File::from(rustix::fs::open(path, OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?);
        // A fixed name, so that a copy cut short by a crash is replaced rather than left.
        let name = format!(".{}.part", path.file_name().unwrap_or_default().display());
        let _ = fs::remove_file(self.database_dir.join(&name));
        let mut copy = tempfile::Builder::new()
            .prefix(&name)
            .rand_bytes(0)
            .permissions(Permissions::from_mode(0o644))
            .tempfile_in(&self.database_dir)?;
        io::copy(&mut content, copy.as_file_mut())?;
        copy.as_file().sync_all()?;
        Ok(copy)
    }
}

/// freshclam downloads into a folder inside its database folder.
fn is_receiving(folder: &Path) -> bool {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    entries(folder)
        .flat_map(|inner| entries(&inner.path()))
        .any(|file| file.metadata().is_ok_and(|found| found.len() > 0))
}
