//! The server's side: a pool of decoder processes.

mod conversation;
mod meter;
mod process;

use std::ffi::OsString;
use std::io::Read;
use std::ops::ControlFlow;
use std::path::{self, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::thread;

use cordon_memory::{MIB, MemoryBudget, Reservation, process_bytes};

use self::conversation::{Conversation, Ending, Receiver};
use self::meter::Meter;
use self::process::Process;
use crate::protocol::{Goal, Input, Job};
use crate::{
    Budget, DecodeError, FileType, Part, Picture, PictureShape, Reading, Scope, Source, scratch,
    sniff_source,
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

/// Decoder processes, started when needed and kept for the next file.
///
/// Each call has a process to itself, so callers bound the number of processes.
pub struct Decoders {
    command: WorkerCommand,
    scratch_dir: PathBuf,
    budget: Budget,
    idle: Mutex<Vec<Process>>,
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

    /// Hands each distinct picture in the file to `on_picture`, as it is decoded.
    pub fn pictures(
        &self,
        source: Source<'_>,
        shape: &PictureShape,
        memory: &Reservation,
        cancel: &AtomicBool,
        on_picture: &mut dyn FnMut(Picture) -> ControlFlow<()>,
    ) -> Result<Reading, DecodeError> {
        shape.validate().map_err(DecodeError::WorkerUnavailable)?;
        if !sniff_source(source).map_err(DecodeError::InputLost)?.may_hold_pictures() {
            return Ok(Reading::default());
        }
        let receiver = Receiver::Pictures { rgb_bytes: shape.rgb_bytes(), on_picture };
        self.run(source, Goal::Pictures(*shape), memory, cancel, receiver)
    }

    /// Hands `on_part` the content in `scope`, at any depth. A part need not be read to its end.
    /// If reading one fails, this call's result says why.
    pub fn parts(
        &self,
        source: Source<'_>,
        scope: Scope,
        memory: &Reservation,
        cancel: &AtomicBool,
        on_part: &mut dyn FnMut(&Part, &mut dyn Read) -> ControlFlow<()>,
    ) -> Result<Reading, DecodeError> {
        let file_type: FileType = sniff_source(source).map_err(DecodeError::InputLost)?;
        if !(file_type.may_hide_from_clamav()
            || scope == Scope::Survey && file_type.may_be_costly_to_clamav())
        {
            return Ok(Reading::default());
        }
        self.run(source, Goal::Parts(scope), memory, cancel, Receiver::Parts(on_part))
    }

    fn run(
        &self,
        source: Source<'_>,
        goal: Goal,
        memory: &Reservation,
        cancel: &AtomicBool,
        mut receiver: Receiver<'_>,
    ) -> Result<Reading, DecodeError> {
        let (input, inline) = match source {
            Source::Bytes(bytes) => (Input::Inline { bytes: bytes.len() as u64 }, bytes),
            Source::File(path) => {
                let path = path::absolute(path).map_err(DecodeError::InputLost)?;
                (Input::Path(path.into()), &[][..])
            }
        };
        let scratch_dir = self.scratch_dir.clone().into();
        let job = Job {
            goal,
            input,
            budget: self.budget.clone(),
            memory_ceiling_bytes: memory.ceiling_bytes(),
            scratch_dir,
        };
        loop {
            if cancel.load(Ordering::Relaxed) {
                return Err(DecodeError::Cancelled);
            }
            let waiting = self.idle().pop();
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
                let ending = Conversation::new(&mut process, &job, meter, cancel)
                    .hold(inline, &mut receiver);
                drop(under_way);
                Ok((ending?, metering.join().unwrap_or(false)))
            })?;
            match ending {
                Ending::Read { reading, is_reusable } => {
                    if is_reusable && is_unharmed {
                        self.keep(process);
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

    fn keep(&self, process: Process) {
        let is_small: bool =
            process_bytes(process.id().as_raw_pid().cast_unsigned()) <= MAX_IDLE_BYTES;
        let mut idle = self.idle();
        if is_small && idle.len() < self.max_idle {
            idle.push(process);
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Process>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
