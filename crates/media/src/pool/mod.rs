//! The server's side: a pool of decoder processes.

mod job;
mod matchers;
mod memory_monitor;
mod preview;
mod process;
mod walk;

use std::ffi::OsString;
use std::fs::File;
use std::io::Seek;
use std::ops::ControlFlow;
use std::path::{self, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::{io, thread};

use cordon_domain::{Gap, SanitizeStep};
use cordon_memory::{MIB, MemoryBudget, Reservation, process_bytes};

use self::job::{JobEnd, RunningJob};
pub use self::matchers::{Matchers, RuleMatches};
use self::memory_monitor::MemoryMonitor;
use self::process::Process;
pub use self::walk::{Source, Walk};
use crate::protocol::Job;
use crate::sink::IN_MEMORY_BYTES;
use crate::{Confinement, Picture, PictureOptions, WalkLimits, scratch};

/// A process that keeps more than this after a job is replaced, which gives the memory back.
const MAX_IDLE_BYTES: u64 = 32 * MIB;
/// Idle decoders count as the server's own memory, so a small budget keeps few.
const BUDGET_BYTES_PER_IDLE: u64 = 1024 * MIB;

/// How to start a process that calls [`run_worker`](crate::run_worker).
#[derive(Debug, Clone)]
pub struct WorkerCommand {
    pub program: PathBuf,
    pub args: Vec<OsString>,
}

/// Whom a file is read for.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    /// A process that a file has taken over must never see another account's.
    pub account: u128,
    pub memory: &'a Reservation,
    pub cancel: &'a AtomicBool,
}

/// What the caller wants of a walk. Neither option changes the parts or features that it finds.
#[derive(Debug, Clone, Copy, Default)]
pub struct WalkOptions {
    /// `None` if pictures are not to be decoded.
    pub pictures: Option<PictureOptions>,
    /// Whether unpacked parts are kept in scratch space, for [`Walk::read`].
    pub keeps_parts: bool,
}

pub enum SanitizeOutcome {
    /// The step had nothing to do.
    Unchanged,
    /// `removed` says in plain words what the copy lacks.
    Copy {
        file: File,
        removed: Vec<String>,
    },
    Failed(Gap),
}

/// Takes each picture as it is decoded, and may stop the walk.
type OnPicture<'a> = dyn FnMut(Picture) -> ControlFlow<()> + 'a;

/// A failure that says nothing about the file.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("decoding was cancelled")]
    Cancelled,
    #[error("the file could not be read: {0}")]
    InputLost(io::Error),
    /// No decoder could be started, the scratch disk is full, or the decoder was killed from
    /// outside. Another try may succeed.
    #[error("no decoder is available: {0}")]
    WorkerUnavailable(String),
    /// Other work has the memory. Another try should reserve this many bytes.
    #[error("decoding must wait for {0} bytes of memory")]
    NeedsMemory(u64),
}

/// Decoder processes, started when needed and kept for the same account's next file.
///
/// Each call has a process to itself, so callers bound the number of processes.
pub struct Decoders {
    command: WorkerCommand,
    scratch_dir: PathBuf,
    limits: WalkLimits,
    /// With their accounts, the longest idle first.
    idle: Mutex<Vec<(u128, Process)>>,
    max_idle: usize,
    max_idle_bytes: u64,
}

impl Decoders {
    pub fn new(command: WorkerCommand, scratch_dir: PathBuf, limits: WalkLimits) -> Self {
        let scratch_dir = path::absolute(&scratch_dir).unwrap_or(scratch_dir);
        scratch::remove_abandoned_folders(&scratch_dir);
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let affordable =
            MemoryBudget::new(limits.memory_bytes).total_bytes().div_ceil(BUDGET_BYTES_PER_IDLE);
        let max_idle: usize = (2 * cores).min(affordable.min(32) as usize);
        Self {
            command,
            scratch_dir,
            limits,
            idle: Mutex::default(),
            max_idle,
            max_idle_bytes: MAX_IDLE_BYTES,
        }
    }

    pub fn limits(&self) -> &WalkLimits {
        &self.limits
    }

    /// What is in force in a decoder that is started now.
    pub fn confinement(&self) -> Result<Confinement, DecodeError> {
        let (memory, cancel) = (MemoryBudget::new(0).reservation(), AtomicBool::new(false));
        let caller = Caller { account: 0, memory: &memory, cancel: &cancel };
        let mut walk = Walk::begin(Source::Bytes(b""))?;
        self.run(&mut walk, Job::default(), caller, &mut |_| ControlFlow::Continue(()))?;
        drop(self.take_idle(caller.account));
        Ok(walk.confinement)
    }

    /// Opens the file and everything in it. A plain file visits no decoder.
    pub fn walk(
        &self,
        source: Source<'_>,
        options: WalkOptions,
        caller: Caller<'_>,
        on_picture: &mut OnPicture,
    ) -> Result<Walk, DecodeError> {
        let mut walk = Walk::begin(source)?;
        if walk.is_plain {
            return Ok(walk);
        }
        if let Some(PictureOptions { shape, .. }) = options.pictures {
            shape.validate().map_err(DecodeError::WorkerUnavailable)?;
        }
        walk.files.unpacked = options.keeps_parts.then(|| self.scratch_file()).transpose()?;
        let job = Job {
            pictures: options.pictures,
            is_only_job: needs_own_process(source, &walk),
            ..Job::default()
        };
        self.run(&mut walk, job, caller, on_picture)?;
        let members = walk.parts.iter().skip(1);
        for media_type in members.filter_map(|part| part.facts.media_type.clone()) {
            *walk.contents.member_types.entry(media_type).or_default() += 1;
        }
        Ok(walk)
    }

    /// Makes a copy of the file in scratch space.
    pub fn sanitize(
        &self,
        source: Source<'_>,
        step: SanitizeStep,
        caller: Caller<'_>,
    ) -> Result<SanitizeOutcome, DecodeError> {
        let mut walk = Walk::begin(source)?;
        walk.files.unpacked = Some(self.scratch_file()?);
        let job = Job {
            sanitize: Some(step),
            is_only_job: needs_own_process(source, &walk),
            ..Job::default()
        };
        self.run(&mut walk, job, caller, &mut |_| ControlFlow::Continue(()))?;
        Ok(match (walk.contents.unchecked, walk.files.unpacked) {
            (Some(gap), _) => SanitizeOutcome::Failed(gap),
            (None, Some(mut file)) if file.metadata().map_err(scratch_error)?.len() > 0 => {
                file.rewind().map_err(scratch_error)?;
                SanitizeOutcome::Copy { file, removed: walk.removed }
            }
            (None, _) => SanitizeOutcome::Unchanged,
        })
    }

    fn scratch_file(&self) -> Result<File, DecodeError> {
        scratch::unnamed_file_in(&self.scratch_dir).map_err(scratch_error)
    }

    fn run(
        &self,
        walk: &mut Walk,
        job: Job,
        Caller { account, memory, cancel }: Caller<'_>,
        on_picture: &mut OnPicture,
    ) -> Result<(), DecodeError> {
        let (limits, scratch_dir) = (self.limits.clone(), self.scratch_dir.clone().into());
        let job @ Job { is_only_job, .. } =
            Job { limits, scratch_dir, memory_ceiling_bytes: memory.ceiling_bytes(), ..job };
        loop {
            if cancel.load(Ordering::Relaxed) {
                return Err(DecodeError::Cancelled);
            }
            let idle = if is_only_job { None } else { self.take_idle(account) };
            let was_idle = idle.is_some();
            let mut process = idle.map_or_else(|| self.start(), Ok)?;
            let monitor = MemoryMonitor {
                decoder: process.id(),
                max_decoder_bytes: self.limits.max_decoder_memory_bytes,
                memory,
                began: Default::default(),
                excess: Default::default(),
                part_list_bytes: Default::default(),
            };
            let (end, has_priority) = thread::scope(|scope| {
                let ((under_way, ended), monitor) = (mpsc::channel(), &monitor);
                let monitoring = thread::Builder::new()
                    .spawn_scoped(scope, move || monitor.run(&ended))
                    .map_err(|error| DecodeError::WorkerUnavailable(error.to_string()))?;
                let end =
                    RunningJob::new(&mut process, &job, monitor, cancel).run(walk, on_picture);
                drop(under_way);
                Ok((end?, monitoring.join().unwrap_or(false)))
            })?;
            match end {
                JobEnd::Walked { is_process_reusable } => {
                    if is_process_reusable && has_priority && !is_only_job {
                        self.keep(account, process);
                    }
                    return Ok(());
                }
                // It died while it was idle, which says nothing about a new one.
                JobEnd::NeverStarted(_) if was_idle => {}
                JobEnd::NeverStarted(why) => return Err(DecodeError::WorkerUnavailable(why)),
            }
        }
    }

    fn start(&self) -> Result<Process, DecodeError> {
        Process::start(&self.command, &self.scratch_dir).map_err(|error| {
            let program = self.command.program.display();
            DecodeError::WorkerUnavailable(format!("{program} could not be started: {error}"))
        })
    }

    fn take_idle(&self, account: u128) -> Option<Process> {
        let mut idle = self.idle();
        let at = idle.iter().rposition(|(owner, _)| *owner == account)?;
        Some(idle.remove(at).1)
    }

    fn keep(&self, account: u128, process: Process) {
        if process_bytes(process.id().as_raw_pid().cast_unsigned()) > self.max_idle_bytes {
            return;
        }
        let mut idle = self.idle();
        idle.push((account, process));
        let evicted = (idle.len() > self.max_idle).then(|| idle.remove(0));
        // Ending a process takes too long to hold the lock.
        drop((idle, evicted));
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(u128, Process)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A process costs less than a copy of a large file for each helper. Its right to reopen the file
/// keeps the bytes on the disk, so it must end with the job.
fn needs_own_process(source: Source<'_>, walk: &Walk) -> bool {
    walk.parts[0].available_bytes() > IN_MEMORY_BYTES && matches!(source, Source::File(_))
}

fn scratch_error(error: io::Error) -> DecodeError {
    DecodeError::WorkerUnavailable(scratch::unusable(error))
}
