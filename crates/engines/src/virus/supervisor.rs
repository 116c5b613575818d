//! Keeps Cordon's own clamd running, on the signatures that `database_dir` holds now.
//!
//! New signatures get a new process. clamd's `RELOAD` tells neither when it has finished nor
//! whether it worked, and holds both sets in memory meanwhile.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::freshclam::UpdateState;
use super::launch::{LaunchFailure, Launcher, Running};
use super::pool::Pool;
use super::settings::{TestSignatures, VirusSettings};
use super::signatures::{self, Selection, Snapshot};
use crate::background::backoff;

const SLOT: usize = 0;
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// A folder that never stops changing is loaded after this long, as it stands.
const LONGEST_SETTLING: Duration = Duration::from_secs(20);
/// A clamd that ran this long was not part of a crash loop.
const STEADY_UPTIME: Duration = Duration::from_secs(2);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
/// Deaths in quick succession that make a crash loop, although each clamd came up.
const LOOP_DEATHS: u32 = 5;
/// Signatures that would not load get further tries, in case the cause lay elsewhere. Each one
/// holds up scans, so they become rare.
const FIRST_RELOAD_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RELOAD_RETRY: Duration = Duration::from_secs(1800);
/// How long the old clamd gets to finish its scans before the new one competes for its memory.
const DRAIN_TIME: Duration = Duration::from_secs(1);

/// Why there is nothing to load.
enum Lack {
    Downloading,
    Missing(String),
}

struct Refusal {
    selection: Selection,
    reason: String,
    tries: u32,
    retry_at: Instant,
}

pub(super) struct Supervisor {
    pool: Arc<Pool>,
    launcher: Launcher,
    settings: VirusSettings,
    database_dir: PathBuf,
    update: Arc<Mutex<UpdateState>>,
    running: Option<Running>,
    /// Replaced, but still finishing scans.
    retiring: Vec<Running>,
    /// The last signatures that loaded, and what they were copied from.
    good: Option<(Selection, Snapshot)>,
    refusal: Option<Refusal>,
    /// The latest look at the folder, and since when it has differed from what is loaded.
    unsettled: Option<(Selection, Instant)>,
    /// Failures in a row, and the time of the first.
    failures: Option<(u32, Instant)>,
    next_launch: Instant,
    next_ping: Instant,
    warning: Option<String>,
}

impl Supervisor {
    pub fn new(
        pool: Arc<Pool>,
        launcher: Launcher,
        settings: VirusSettings,
        database_dir: PathBuf,
        update: Arc<Mutex<UpdateState>>,
    ) -> Self {
        Self {
            pool,
            launcher,
            settings,
            database_dir,
            update,
            running: None,
            retiring: Vec::new(),
            good: None,
            refusal: None,
            unsettled: None,
            failures: None,
            next_launch: Instant::now(),
            next_ping: Instant::now(),
            warning: None,
        }
    }

    /// Every clamd is started from this thread, which the parent-death signal is tied to.
    pub fn run(mut self) {
        super::scratch::sweep(&self.settings.temp_dir);
        loop {
            self.check_health();
            self.follow_signatures();
            let until_launch = self.next_launch.saturating_duration_since(Instant::now());
            let pause = if until_launch.is_zero() {
                POLL_INTERVAL
            } else {
                until_launch.min(POLL_INTERVAL)
            };
            if !self.pool.signal.pause(pause) {
                return;
            }
        }
    }

    fn check_health(&mut self) {
        let is_ping_due = Instant::now() >= self.next_ping;
        let pool = &self.pool;
        let is_sound = |running: &mut Running| {
            let problem = match running.process.exit_status() {
                Some(status) => Some(format!("clamd ended ({status})")),
                None if is_ping_due && !running.clamd.is_lost() => {
                    let ping = running
                        .clamd
                        .ping(self.launcher.hang_timeout, &|| !pool.signal.is_stopped());
                    ping.err().map(|fault| format!("clamd failed its health check: {fault}"))
                }
                None => None,
            };
            if let Some(problem) = problem.filter(|_| !pool.signal.is_stopped()) {
                pool.lose(&running.clamd, problem);
            }
            !running.clamd.is_lost()
        };
        self.retiring.retain_mut(|running| running.clamd.in_flight() > 0 && is_sound(running));
        let dead = self.running.take_if(|running| !is_sound(running));
        if is_ping_due {
            self.next_ping = Instant::now() + PING_INTERVAL;
        }
        if self
            .running
            .as_ref()
            .or(dead.as_ref())
            .is_some_and(|running| running.since.elapsed() >= STEADY_UPTIME)
        {
            self.failures = None;
        }
        if dead.is_some() {
            let (count, since) = self.count_failure();
            if count >= LOOP_DEATHS {
                self.pool.set_down(SLOT, since, "clamd keeps ending soon after it starts".into());
            }
        }
    }

    fn count_failure(&mut self) -> (u32, Instant) {
        let (count, since) = self.failures.unwrap_or((0, Instant::now()));
        let pause = if count == 0 {
            Duration::ZERO
        } else {
            backoff(count, FIRST_BACKOFF, LONGEST_BACKOFF)
        };
        self.next_launch = Instant::now() + pause;
        *self.failures.insert((count.saturating_add(1), since))
    }

    fn follow_signatures(&mut self) {
        let wanted = self.select();
        self.refusal.take_if(|refusal| wanted.as_ref().ok() != Some(&refusal.selection));
        let is_refused =
            self.refusal.as_ref().is_some_and(|refusal| Instant::now() < refusal.retry_at);
        let is_loaded =
            |selection: &Selection| self.good.as_ref().is_some_and(|(good, _)| good == selection);
        match &wanted {
            Ok(selection) if is_loaded(selection) || is_refused => self.unsettled = None,
            Ok(selection) => {
                if self.has_settled(selection) {
                    self.load(selection);
                }
            }
            Err(_) if self.good.is_some() => {}
            Err(Lack::Downloading) => {
                self.pool.set_starting(SLOT, "freshclam is downloading the signatures")
            }
            Err(Lack::Missing(reason)) => self.pool.set_down(SLOT, Instant::now(), reason.clone()),
        }
        if self.unsettled.is_none() {
            self.publish_warning(wanted.err());
        }
        if self.running.is_none() && self.unsettled.is_none() && Instant::now() >= self.next_launch
        {
            self.restart();
        }
    }

    fn select(&self) -> Result<Selection, Lack> {
        let folder = self.database_dir.display();
        let mut files = signatures::list(&self.database_dir).map_err(|error| {
            Lack::Missing(format!("cannot read {folder} (virus.database_dir): {error}"))
        })?;
        let update = self.update.lock();
        let is_enough = match self.settings.update {
            true => signatures::has_official(&files),
            false => !files.is_empty(),
        };
        let with_test_signatures = match (self.settings.test_signatures, &*update) {
            (TestSignatures::Always, _) => true,
            _ if is_enough => false,
            (_, UpdateState::FirstRun) => return Err(Lack::Downloading),
            (TestSignatures::Fallback, _) => true,
            (TestSignatures::Never, UpdateState::Failed(cause)) => {
                return Err(Lack::Missing(format!(
                    "the official signatures could not be downloaded ({cause}); set virus.mirror, or put \
                     main.cvd and daily.cvd in {folder}, or set virus.update = false to use what it holds"
                )));
            }
            (TestSignatures::Never, UpdateState::Idle) => {
                return Err(Lack::Missing(format!(
                    "{folder} lacks the signatures; put main.cvd and daily.cvd there, or let virus.update fetch them"
                )));
            }
        };
        files.retain(|file| !(with_test_signatures && file.is_official()));
        Ok(Selection { files, with_test_signatures })
    }

    /// Files that are being copied in get one poll to stop changing, unless nothing runs yet.
    fn has_settled(&mut self, selection: &Selection) -> bool {
        let (seen, since) = self.unsettled.take().unzip();
        let since = since.unwrap_or_else(Instant::now);
        let has_settled = self.running.is_none()
            || seen.as_ref() == Some(selection)
            || since.elapsed() > LONGEST_SETTLING;
        if !has_settled {
            self.unsettled = Some((selection.clone(), since));
        }
        has_settled
    }

    fn load(&mut self, selection: &Selection) {
        if self.running.is_none() && Instant::now() < self.next_launch {
            return;
        }
        match self.switch_to(selection) {
            Ok(snapshot) => (self.good, self.refusal) = (Some((selection.clone(), snapshot)), None),
            Err(failure) if self.good.is_none() => self.fail(failure),
            Err(LaunchFailure { reason, is_refusal }) => {
                let tries = self.refusal.as_ref().map_or(0, |refusal| refusal.tries) + 1;
                let first = if is_refusal { LONGEST_RELOAD_RETRY } else { FIRST_RELOAD_RETRY };
                let retry_at = Instant::now() + backoff(tries, first, LONGEST_RELOAD_RETRY);
                self.refusal =
                    Some(Refusal { selection: selection.clone(), reason, tries, retry_at });
            }
        }
    }

    fn switch_to(&mut self, selection: &Selection) -> Result<Snapshot, LaunchFailure> {
        let snapshot = Snapshot::take(selection, &self.settings.temp_dir)?;
        let is_same = self.good.as_ref().is_some_and(|(_, good)| good.digest == snapshot.digest);
        if is_same && self.running.is_some() {
            return Ok(snapshot);
        }
        // Another try at a first start that has failed is part of the same outage.
        if self.good.is_some() || self.failures.is_none() {
            self.pool.begin_reload(SLOT);
        }
        if let Some(old) = self.running.take() {
            let deadline = Instant::now() + DRAIN_TIME;
            while old.clamd.in_flight() > 0 && Instant::now() < deadline {
                std::thread::sleep(DRAIN_TIME / 200);
            }
            self.retiring.extend(Some(old).filter(|old| old.clamd.in_flight() > 0));
        }
        self.launch(&snapshot)?;
        Ok(snapshot)
    }

    /// Goes back to the last signatures that loaded.
    fn restart(&mut self) {
        let Some((selection, snapshot)) = self.good.take() else { return };
        match self.launch(&snapshot) {
            // Something has removed the copy. The next round takes another.
            Err(_) if signatures::list(snapshot.folder.path()).unwrap_or_default().is_empty() => {
                self.refusal = None;
                return;
            }
            Err(failure) => self.fail(failure),
            Ok(()) => {}
        }
        self.good = Some((selection, snapshot));
    }

    fn launch(&mut self, snapshot: &Snapshot) -> Result<(), LaunchFailure> {
        let running = self.launcher.launch(snapshot, &self.pool.signal)?;
        let identity = &running.clamd.identity;
        tracing::info!(version = identity.version.text, "clamd is ready");
        if identity.test_signatures {
            tracing::warn!(
                "clamd runs on the built-in test signatures, which find no real malware"
            );
        }
        self.pool.set_ready(SLOT, running.clamd.clone());
        self.running = Some(running);
        Ok(())
    }

    fn fail(&mut self, failure: LaunchFailure) {
        let (_, since) = self.count_failure();
        self.pool.set_down(SLOT, since, failure.reason);
    }

    /// Says so when scans run on older signatures than they should.
    fn publish_warning(&mut self, lack: Option<Lack>) {
        let stale = match (&self.refusal, lack) {
            (Some(refusal), _) => Some(format!(
                "{} cannot be loaded: {}",
                self.database_dir.display(),
                refusal.reason
            )),
            (None, Some(Lack::Missing(reason))) => Some(reason),
            _ => None,
        };
        let warning = match (stale, &*self.update.lock()) {
            _ if self.good.is_none() => None,
            (Some(cause), _) => {
                Some(format!("the previous signatures stay in use, because {cause}"))
            }
            (None, UpdateState::Failed(cause)) => {
                Some(format!("the signatures could not be updated: {cause}"))
            }
            (None, _) => None,
        };
        if warning != self.warning {
            warning.iter().for_each(|warning| tracing::error!("{warning}"));
            self.pool.set_warning(warning.clone());
            self.warning = warning;
        }
    }
}
