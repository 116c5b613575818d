//! Keeps Cordon's own clamd running, on the signatures that `database_dir` holds now.
//!
//! New signatures get a new process, and the old one serves until that answers. clamd's `RELOAD`
//! tells neither when it has finished nor whether it worked.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_memory::Reservation;
use parking_lot::Mutex;

use super::freshclam::UpdateState;
use super::launch::{LaunchFailure, Launcher, Running};
use super::memory::{self, MemoryTracker};
use super::pool::Pool;
use super::settings::{TestSignatures, VirusSettings};
use super::signatures::{self, SignatureSet, Snapshot};
use crate::Condition;
use crate::background::backoff;
use crate::signatures::{Kind, LastGood, Problems, SignatureFile, flat_name};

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
/// costs a load, so they become rare.
const FIRST_RELOAD_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RELOAD_RETRY: Duration = Duration::from_secs(1800);
/// Where there is no room for two, how long the old clamd's scans get before they are cut short.
const DRAIN_TIME: Duration = Duration::from_secs(30);
const WAIT_INTERVAL: Duration = Duration::from_millis(20);

/// Why there is nothing to load.
enum MissingSignatures {
    Downloading,
    Missing(String),
}

struct RejectedSignatures {
    selection: SignatureSet,
    reason: String,
    tries: u32,
    retry_at: Instant,
}

pub(super) struct Supervisor {
    pool: Arc<Pool>,
    launcher: Arc<Launcher>,
    settings: VirusSettings,
    database_dir: PathBuf,
    update: Arc<Mutex<UpdateState>>,
    running: Option<Running>,
    /// Replaced, but still finishing scans, each with the memory that it holds.
    retiring: Vec<(Running, Reservation)>,
    /// The last signatures that loaded.
    good: Option<Snapshot>,
    refusal: Option<RejectedSignatures>,
    /// The files that clamd has refused as they stand, and why.
    broken: BTreeMap<SignatureFile, String>,
    /// The files of which the running clamd passes some or all over.
    passed_over: Problems,
    last_good: LastGood,
    /// The latest look at the folder, and since when it has differed from what is loaded.
    unsettled: Option<(SignatureSet, Instant)>,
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
        data_dir: &Path,
        update: Arc<Mutex<UpdateState>>,
    ) -> Self {
        Self {
            pool,
            launcher: Arc::new(launcher),
            database_dir: settings.database_dir(data_dir),
            settings,
            broken: BTreeMap::new(),
            passed_over: Problems::new(),
            last_good: LastGood::new(data_dir, Kind::Custom),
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
        self.retiring.retain_mut(|(running, _)| running.clamd.in_flight() > 0 && is_sound(running));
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
        let is_loaded = |selection: &SignatureSet| {
            self.good.as_ref().is_some_and(|good| good.selection == *selection)
        };
        self.unsettled.take_if(|_| wanted.is_err());
        match &wanted {
            Ok(selection) if is_loaded(selection) || is_refused => self.unsettled = None,
            Ok(selection) => {
                if self.has_stopped_changing(selection) {
                    self.load(selection);
                }
            }
            Err(_) if self.good.is_some() => {}
            Err(MissingSignatures::Downloading) => {
                self.pool.set_starting(SLOT, "freshclam is downloading the signatures")
            }
            Err(MissingSignatures::Missing(reason)) => {
                self.pool.set_down(SLOT, Instant::now(), reason.clone())
            }
        }
        if self.unsettled.is_none() {
            self.publish_warning(wanted.err());
        }
        if self.running.is_none() && self.unsettled.is_none() && Instant::now() >= self.next_launch
        {
            self.restart();
        }
    }

    fn select(&mut self) -> Result<SignatureSet, MissingSignatures> {
        let folder = self.database_dir.display().to_string();
        let mut files = signatures::list(&self.database_dir).map_err(|error| {
            MissingSignatures::Missing(format!(
                "cannot read {folder} (virus.database_dir): {error}"
            ))
        })?;
        self.replace_broken_files(&mut files);
        let update = self.update.lock();
        let is_enough = match self.settings.update {
            true => signatures::has_official(&files),
            false => !files.is_empty(),
        };
        let with_test_signatures = match (self.settings.test_signatures, &*update) {
            (TestSignatures::Always, _) => true,
            _ if is_enough => false,
            (_, UpdateState::FirstRun) => return Err(MissingSignatures::Downloading),
            (TestSignatures::Fallback, _) => true,
            (TestSignatures::Never, UpdateState::Failed(cause)) => {
                return Err(MissingSignatures::Missing(format!(
                    "the official signatures could not be downloaded ({cause}); set virus.mirror, or put \
                     main.cvd and daily.cvd in {folder}, or set virus.update = false to use what it holds"
                )));
            }
            (TestSignatures::Never, UpdateState::Idle) => {
                return Err(MissingSignatures::Missing(format!(
                    "{folder} lacks the signatures; put main.cvd and daily.cvd there, or let virus.update fetch them"
                )));
            }
        };
        files.retain(|file| !(with_test_signatures && file.is_official()));
        Ok(SignatureSet { files, with_test_signatures })
    }

    /// Each gives way to its last good version, if it has one.
    fn replace_broken_files(&mut self, files: &mut Vec<SignatureFile>) {
        let broken = Vec::from_iter(files.extract_if(.., |file| self.broken.contains_key(file)));
        let copies =
            Vec::from_iter(broken.iter().filter_map(|file| self.last_good.get(&file.name)));
        self.broken.retain(|file, _| broken.contains(file) || copies.contains(file));
        files.extend(copies.into_iter().filter(|copy| !self.broken.contains_key(copy)));
        files.sort();
        let causes = broken.iter().map(|file| (file.name.clone(), self.broken[file].clone()));
        self.pool.set_problems(self.passed_over.clone().into_iter().chain(causes).collect());
    }

    fn adopt(&mut self, snapshot: Snapshot) {
        let (selection, old) =
            (&snapshot.selection, self.good.iter().flat_map(|good| &good.selection.files));
        let is_new = |file: &&SignatureFile| {
            file.path.starts_with(&self.database_dir) && !old.clone().any(|known| known == *file)
        };
        for file in selection.files.iter().filter(|file| !file.is_official()).filter(is_new) {
            if let Ok(content) = File::open(snapshot.folder.path().join(flat_name(&file.name))) {
                self.last_good.save(&file.name, content);
            }
        }
        self.last_good.retain(&selection.files);
        self.passed_over = self
            .running
            .iter()
            .flat_map(|running| running.skipped_signatures(selection))
            .chain(selection.unused())
            .collect();
        self.pool.set_signature_folder(snapshot.folder.path());
        (self.good, self.refusal) = (Some(snapshot), None);
    }

    /// Files that are being copied in get one poll to stop changing, unless nothing runs yet.
    fn has_stopped_changing(&mut self, selection: &SignatureSet) -> bool {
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

    fn load(&mut self, selection: &SignatureSet) {
        if self.running.is_none() && Instant::now() < self.next_launch {
            return;
        }
        match self.switch_to(selection) {
            Ok(snapshot) => self.adopt(snapshot),
            // The next round loads the others.
            Err(LaunchFailure { reason, is_refusal: true })
                if let Some((file, cause)) = selection.blame(&reason) =>
            {
                self.broken.insert(file.clone(), cause);
                self.unsettled = Some((selection.clone(), Instant::now()));
            }
            Err(failure) if self.good.is_none() => self.fail(failure),
            Err(LaunchFailure { reason, is_refusal }) => {
                let tries = self.refusal.as_ref().map_or(0, |refusal| refusal.tries) + 1;
                let first = if is_refusal { LONGEST_RELOAD_RETRY } else { FIRST_RELOAD_RETRY };
                let retry_at = Instant::now() + backoff(tries, first, LONGEST_RELOAD_RETRY);
                self.refusal = Some(RejectedSignatures {
                    selection: selection.clone(),
                    reason,
                    tries,
                    retry_at,
                });
            }
        }
    }

    fn switch_to(&mut self, selection: &SignatureSet) -> Result<Snapshot, LaunchFailure> {
        let room = self.room_for_a_second(selection);
        let snapshot = Snapshot::take(selection, &self.settings.temp_dir)?;
        let is_same = self.good.as_ref().is_some_and(|good| good.digest == snapshot.digest);
        if is_same && self.running.is_some() {
            return Ok(snapshot);
        }
        // Another try at a first start that has failed is part of the same outage.
        if room.is_none() && (self.good.is_some() || self.failures.is_none()) {
            self.pool.begin_reload(SLOT);
            let deadline = Instant::now() + DRAIN_TIME;
            self.wait_until(|supervisor| {
                supervisor.running.as_ref().is_none_or(|old| old.clamd.in_flight() == 0)
                    || Instant::now() > deadline
            });
            self.running = None;
        }
        self.launch(&snapshot, room)?;
        Ok(snapshot)
    }

    /// Waits its turn for the memory. `None` if there is no first, or the budget has no such room.
    fn room_for_a_second(&mut self, selection: &SignatureSet) -> Option<Reservation> {
        let (old, good) = (self.running.as_ref()?, self.good.as_ref()?);
        let growth = memory::estimate_bytes(&selection.files)
            .saturating_sub(memory::estimate_bytes(&good.selection.files));
        let needed = old.loaded_bytes + growth + selection.copy_bytes(&self.settings.temp_dir);
        let room = self.launcher.memory.reservation();
        if needed > room.ceiling_bytes() {
            return None;
        }
        self.wait_until(|supervisor| supervisor.running.is_none() || room.try_hold(needed));
        self.running.is_some().then_some(room)
    }

    fn wait_until(&mut self, is_reached: impl Fn(&Self) -> bool) {
        while !is_reached(self) && self.pool.signal.pause(WAIT_INTERVAL) {
            self.check_health();
        }
    }

    /// Goes back to the last signatures that loaded.
    fn restart(&mut self) {
        let Some(snapshot) = self.good.take() else { return };
        match self.launch(&snapshot, None) {
            // Something has removed the copy. The next round takes another.
            Err(_) if signatures::list(snapshot.folder.path()).unwrap_or_default().is_empty() => {
                self.refusal = None;
                return;
            }
            Err(failure) => self.fail(failure),
            Ok(()) => {}
        }
        self.good = Some(snapshot);
    }

    /// `room` is for a second clamd. It passes to the old one, once the new one serves.
    fn launch(
        &mut self,
        snapshot: &Snapshot,
        room: Option<Reservation>,
    ) -> Result<(), LaunchFailure> {
        let (launcher, pool) = (self.launcher.clone(), self.pool.clone());
        let copy_bytes = snapshot.selection.copy_bytes(&self.settings.temp_dir);
        if room.is_none() {
            launcher.memory.set_clamd_memory(
                memory::estimate_bytes(&snapshot.selection.files) + copy_bytes,
                0,
            );
        }
        let running = launcher.launch(snapshot, &pool.signal, &mut || self.check_health())?;
        let (identity, loaded_bytes) = (&running.clamd.identity, running.loaded_bytes);
        tracing::info!(version = identity.version.text, "clamd is ready");
        identity.warning.inspect(|warning| tracing::warn!("{}", warning.message()));
        if let Condition::Warning { problem, fix } | Condition::Fault { problem, fix } =
            memory::check_budget(&launcher.memory, loaded_bytes + copy_bytes).outcome
        {
            tracing::warn!("memory: {problem}; {fix}");
        }
        pool.set_ready(SLOT, running.clamd.clone());
        let (memory, clamd, pid) =
            (launcher.memory.clone(), Arc::downgrade(&running.clamd), running.process.id());
        if let Err(error) =
            (MemoryTracker { pool, memory, clamd, pid, loaded_bytes, copy_bytes }).start()
        {
            tracing::error!(%error, "clamd's memory cannot be followed");
        }
        let replaced = self.running.replace(running);
        self.retiring.extend(replaced.zip(room));
        Ok(())
    }

    fn fail(&mut self, failure: LaunchFailure) {
        let (_, since) = self.count_failure();
        self.pool.set_down(SLOT, since, failure.reason);
    }

    /// Says so when scans run on older signatures than they should.
    fn publish_warning(&mut self, missing: Option<MissingSignatures>) {
        let stale = match (&self.refusal, missing) {
            (Some(refusal), _) => Some(format!(
                "{} cannot be loaded: {}",
                self.database_dir.display(),
                refusal.reason
            )),
            (None, Some(MissingSignatures::Missing(reason))) => Some(reason),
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
