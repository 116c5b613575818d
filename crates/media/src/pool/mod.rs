//! The server's side: a pool of decoder processes.

mod conversation;
mod meter;
mod preview;
mod process;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::ControlFlow;
use std::path::{self, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::thread;

use cordon_memory::{MIB, MemoryBudget, Reservation, process_bytes};
use rustix::fs::{MemfdFlags, memfd_create};

use self::conversation::{Conversation, Ending, Receiver};
use self::meter::Meter;
use self::process::Process;
use crate::protocol::{Goal, Job};
use crate::walk::IN_MEMORY_BYTES;
use crate::{
    Budget, Confinement, DecodeError, Part, Picture, Reading, Scope, Search, Source, scratch,
};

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

/// Decoder processes, started when needed and kept for the same account's next file.
///
/// Each call has a process to itself, so callers bound the number of processes.
pub struct Decoders {
    command: WorkerCommand,
    scratch_dir: PathBuf,
    budget: Budget,
    /// With their accounts, the longest idle first.
    idle: Mutex<Vec<(u128, Process)>>,
    max_idle: usize,
}

impl Decoders {
    pub fn new(command: WorkerCommand, scratch_dir: PathBuf, budget: Budget) -> Self {
        let scratch_dir = path::absolute(&scratch_dir).unwrap_or(scratch_dir);
        scratch::remove_abandoned_folders(&scratch_dir);
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let affordable =
            MemoryBudget::new(budget.memory_bytes).total_bytes().div_ceil(BUDGET_BYTES_PER_IDLE);
        let max_idle: usize = (2 * cores).min(affordable.min(32) as usize);
        Self { command, scratch_dir, budget, idle: Mutex::default(), max_idle }
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// What is in force in a decoder that is started now.
    pub fn confinement(&self) -> Result<Confinement, DecodeError> {
        let (memory, cancel) = (MemoryBudget::new(0).reservation(), AtomicBool::new(false));
        let caller = Caller { account: 0, memory: &memory, cancel: &cancel };
        let mut ignore = |_: &Part, _: &mut dyn Read| ControlFlow::Continue(());
        let reading = self.parts(Source::Bytes(b""), Scope::Survey, caller, &mut ignore);
        drop(self.take_idle(caller.account));
        Ok(reading?.confinement)
    }

    /// Hands each picture in the file to `on_picture`, as it is decoded.
    pub fn pictures(
        &self,
        source: Source<'_>,
        search: impl Into<Search>,
        caller: Caller<'_>,
        on_picture: &mut dyn FnMut(Picture) -> ControlFlow<()>,
    ) -> Result<Reading, DecodeError> {
        let search @ Search { shape, .. } = search.into();
        shape.validate().map_err(DecodeError::WorkerUnavailable)?;
        let receiver = Receiver::Pictures { rgb_bytes: shape.rgb_bytes(), on_picture };
        self.run(source, Goal::Pictures(search), caller, receiver)
    }

    /// Hands `on_part` the content in `scope`, at any depth. A part need not be read to its end.
    /// If reading one fails, this call's result says why.
    pub fn parts(
        &self,
        source: Source<'_>,
        scope: Scope,
        caller: Caller<'_>,
        on_part: &mut dyn FnMut(&Part, &mut dyn Read) -> ControlFlow<()>,
    ) -> Result<Reading, DecodeError> {
        self.run(source, Goal::Parts(scope), caller, Receiver::Parts(on_part))
    }

    fn run(
        &self,
        source: Source<'_>,
        goal: Goal,
        Caller { account, memory, cancel }: Caller<'_>,
        mut receiver: Receiver<'_>,
    ) -> Result<Reading, DecodeError> {
        let file: File = open(source).map_err(DecodeError::InputLost)?;
        let bytes: u64 = file.metadata().map_err(DecodeError::InputLost)?.len();
        let job = Job {
            goal,
            // A process costs less than a copy for each helper. Its grant keeps the file's bytes
            // on the disk, so it must end with the job.
            is_only_job: bytes > IN_MEMORY_BYTES && matches!(source, Source::File(_)),
            budget: self.budget.clone(),
            memory_ceiling_bytes: memory.ceiling_bytes(),
            scratch_dir: self.scratch_dir.clone().into(),
        };
        loop {
            if cancel.load(Ordering::Relaxed) {
                return Err(DecodeError::Cancelled);
            }
            let waiting = if job.is_only_job { None } else { self.take_idle(account) };
            let was_idle = waiting.is_some();
            let mut process = match waiting {
                Some(process) => process,
                None => self.start()?,
            };
            let meter = Meter {
                decoder: process.id(),
                max_decoder_bytes: self.budget.max_decoder_memory_bytes,
                memory,
                excess: OnceLock::new(),
            };
            let (ending, is_unharmed) = thread::scope(|scope| {
                let ((under_way, ended), meter) = (mpsc::channel(), &meter);
                let metering =
                    thread::Builder::new().spawn_scoped(scope, move || meter.run(&ended));
                let metering =
                    metering.map_err(|it| DecodeError::WorkerUnavailable(it.to_string()))?;
                let ending =
                    Conversation::new(&mut process, &job, meter, cancel).hold(&file, &mut receiver);
                drop(under_way);
                Ok((ending?, metering.join().unwrap_or(false)))
            })?;
            match ending {
                Ending::Read { reading, is_reusable } => {
                    if is_reusable && is_unharmed && !job.is_only_job {
                        self.keep(account, process);
                    }
                    return Ok(reading);
                }
                // It died while it was idle, which says nothing about a new one.
                Ending::NeverStarted(_) if was_idle => {}
                Ending::NeverStarted(why) => return Err(DecodeError::WorkerUnavailable(why)),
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
        let at: usize = idle.iter().rposition(|(owner, _)| *owner == account)?;
        Some(idle.remove(at).1)
    }

    fn keep(&self, account: u128, process: Process) {
        if process_bytes(process.id().as_raw_pid().cast_unsigned()) > MAX_IDLE_BYTES {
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

fn open(source: Source<'_>) -> io::Result<File> {
    match source {
        Source::File(path) => File::open(path),
        Source::Bytes(bytes) => {
            let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC)?);
            file.write_all(bytes).map(|()| file)
        }
    }
}
