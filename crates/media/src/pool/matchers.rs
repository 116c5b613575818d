//! Confined processes that match one set of YARA rules against a walk's parts.
//!
//! Each must first compile the rules, which takes long. So they serve every account, as clamd does,
//! and a file rather waits for one than starts another.

use std::fs::File;
use std::io::{self, BufWriter};
use std::ops::ControlFlow;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use cordon_domain::{Gap, YaraRule};
use cordon_memory::MemoryBudget;
use rustix::fs::{MemfdFlags, memfd_create};

use super::{Caller, DecodeError, Decoders, Source, Walk};
use crate::protocol::{Job, JobFiles, Matching};
use crate::yara::Texts;

/// The most processes that are started before any file needs them.
const MAX_WARMED: usize = 4;

pub struct RuleMatches {
    /// Each with the index of its part, in the order of the walk.
    pub found: Vec<(usize, YaraRule)>,
    /// Why some parts were not matched.
    pub gap: Option<Gap>,
}

pub struct Matchers {
    processes: Decoders,
    rules: File,
    /// How many jobs run at once without waiting.
    places: usize,
    /// How long a job waits for a place. It is what starting a process takes.
    patience: Duration,
    busy: Mutex<usize>,
    freed: Condvar,
}

impl Matchers {
    pub fn new(like: &Decoders, texts: &Texts) -> io::Result<Self> {
        let mut rules = BufWriter::new(File::from(memfd_create("rules", MemfdFlags::CLOEXEC)?));
        rmp_serde::encode::write(&mut rules, texts).map_err(io::Error::other)?;
        let mut processes =
            Decoders::new(like.command.clone(), like.scratch_dir.clone(), like.limits.clone());
        processes.max_idle_bytes = like.limits.max_decoder_memory_bytes / 4;
        Ok(Self {
            places: thread::available_parallelism().map_or(1, usize::from).min(processes.max_idle),
            processes,
            rules: rules.into_inner()?,
            patience: Duration::ZERO,
            busy: Mutex::default(),
            freed: Condvar::new(),
        })
    }

    /// Starts some processes. A failure is left for the first file to meet and report.
    pub fn warm_up(&mut self, budget: &Arc<MemoryBudget>) {
        let began = Instant::now();
        let start_one = || {
            let (memory, cancel) = (budget.reservation(), AtomicBool::new(false));
            let caller = Caller { account: 0, memory: &memory, cancel: &cancel };
            let _ =
                Walk::begin(Source::Bytes(b"")).and_then(|walk| self.run(&walk, 1, false, caller));
        };
        thread::scope(|scope| {
            (0..self.places.min(MAX_WARMED)).for_each(|_| drop(scope.spawn(start_one)))
        });
        self.patience = began.elapsed();
    }

    /// Matches the first `parts` parts, whose bytes the walk must have kept.
    pub fn run(
        &self,
        walk: &Walk,
        parts: usize,
        finds_all: bool,
        caller: Caller<'_>,
    ) -> Result<RuleMatches, DecodeError> {
        let share = |file: &File| {
            file.try_clone().map_err(|error| DecodeError::WorkerUnavailable(error.to_string()))
        };
        let JobFiles { upload, unpacked, .. } = &walk.files;
        let files = JobFiles {
            upload: share(upload)?,
            unpacked: Some(share(unpacked.as_ref().unwrap_or(upload))?),
            rules: Some(share(&self.rules)?),
        };
        let mut work = Walk::of(walk.parts[..parts].to_vec(), files);
        let job = Job { matching: Some(Matching { parts, finds_all }), ..Job::default() };
        let caller = Caller { account: 0, ..caller };
        self.in_turn(|| {
            self.processes.run(&mut work, job, caller, &mut |_| ControlFlow::Continue(()))
        })?;
        Ok(RuleMatches { found: work.matches, gap: work.contents.unchecked })
    }

    fn in_turn<T>(&self, job: impl FnOnce() -> T) -> T {
        let busy = || self.busy.lock().unwrap_or_else(PoisonError::into_inner);
        let waited =
            self.freed.wait_timeout_while(busy(), self.patience, |busy| *busy >= self.places);
        *waited.unwrap_or_else(PoisonError::into_inner).0 += 1;
        let outcome = job();
        *busy() -= 1;
        self.freed.notify_one();
        outcome
    }
}
