//! Running a helper program under the decoder's limits.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};

use cordon_domain::GapReason;
use rustix::process::{self, Resource, Rlimit, Signal};

use super::{Content, ReadError, ReadResult, Sink};
use crate::MissingHelper;
use crate::helpers::Helper;
use crate::scratch::{self, Outputs};

/// The name under which a helper finds its standard input. It never learns another path.
pub(crate) const INPUT_PATH: &str = "/proc/self/fd/0";

/// Enough for the last few lines, which say why a helper failed.
const LOG_TAIL_BYTES: u64 = 2048;

/// A running helper. Reading it gives its standard output.
pub(crate) struct RunningHelper {
    program: &'static str,
    child: Child,
    log: File,
    log_read_bytes: u64,
}

impl Sink<'_> {
    pub fn run(
        &self,
        helper: Helper,
        args: &[&str],
        input: impl Into<Stdio>,
    ) -> ReadResult<RunningHelper> {
        self.run_with(helper, input.into(), |command| command.args(args))
    }

    /// Runs a helper that writes files into [`Outputs::PATH`]. Gives their names and contents, which
    /// nothing can leave behind, and then how the helper ended.
    pub fn run_for_files(
        &mut self,
        helper: Helper,
        args: &[&str],
        input: File,
    ) -> ReadResult<(Vec<(String, Content)>, ReadResult)> {
        let outputs = Outputs::create().map_err(ReadError::scratch)?;
        let ending = self.run(helper, args, input)?.finish();
        let mut files = Vec::new();
        for path in
            outputs.paths().map_err(ReadError::scratch)?.iter().filter(|path| path.is_file())
        {
            let content =
                File::open(path).and_then(Content::map_and_close).map_err(ReadError::scratch)?;
            self.spend_expanded(content.as_ref().len() as u64)?;
            files.push((path.file_name().unwrap_or_default().to_string_lossy().into(), content));
        }
        Ok((files, ending))
    }

    pub fn run_with(
        &self,
        helper: Helper,
        input: Stdio,
        prepare: impl FnOnce(&mut Command) -> &mut Command,
    ) -> ReadResult<RunningHelper> {
        let MissingHelper { program, needed_for, package } = helper.description();
        let missing = || {
            let cause =
                format!("{program} is needed for {needed_for}: install the package {package}");
            // The same file passes once the operator has installed the program.
            ReadError::Gap(GapReason::EngineUnavailable, cause)
        };
        // A file, unlike a pipe, cannot fill up and stall the helper while its output is read.
        let log = scratch::unnamed_file().map_err(ReadError::scratch)?;
        let mut command = Command::new(helper.find().ok_or_else(missing)?);
        prepare(&mut command).stdin(input).stdout(Stdio::piped());
        command.stderr(log.try_clone().map_err(ReadError::scratch)?);
        let limit = |bytes| Rlimit { current: Some(bytes), maximum: Some(bytes) };
        let memory = limit(self.limits.max_decoder_memory_bytes);
        let file_size = limit(self.limits.max_expanded_bytes.max(1 << 20));
        let decoder = process::getpid();
        let confine = move || {
            // This thread lasts as long as the decoder, so the signal comes when the decoder ends.
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if process::getppid() != Some(decoder) {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            // These fail only where the operator's own limit is lower already.
            let _ = process::setrlimit(Resource::Data, memory);
            let _ = process::setrlimit(Resource::Fsize, file_size);
            Ok(())
        };
        // SAFETY: the closure only makes system calls; it neither allocates nor takes a lock.
        unsafe { command.pre_exec(confine) };
        let child = command.spawn().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => missing(),
            _ => ReadError::Unavailable(format!("{program} could not be started: {error}")),
        })?;
        Ok(RunningHelper { program, child, log, log_read_bytes: 0 })
    }
}

impl RunningHelper {
    /// What the helper has written to its standard error since the last call.
    pub fn new_log(&mut self) -> String {
        let end = self.log_bytes();
        let text = self.log_between(self.log_read_bytes.max(end.saturating_sub(1 << 20)), end);
        self.log_read_bytes = end;
        text
    }

    /// Whether its output has ended. Uses up a byte if not.
    pub fn has_no_more(&mut self) -> bool {
        matches!(self.read(&mut [0]), Ok(0))
    }

    /// Waits for the helper, and explains a failure by its log.
    pub fn finish(mut self) -> ReadResult {
        let program = self.program;
        let drained = io::copy(&mut self, &mut io::sink());
        let status = drained.and_then(|_| self.child.wait());
        let status =
            status.map_err(|error| ReadError::Unavailable(format!("{program}: {error}")))?;
        if status.success() {
            return Ok(());
        }
        let end = self.log_bytes();
        let log = self.log_between(end.saturating_sub(LOG_TAIL_BYTES), end).replace(INPUT_PATH, "");
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| log.contains(phrase));
        let died_of = |signal: Signal| status.signal() == Some(signal.as_raw());
        Err(if died_of(Signal::KILL) || died_of(Signal::TERM) {
            ReadError::Unavailable(format!("{program} was killed ({status})"))
        } else if died_of(Signal::XFSZ) {
            ReadError::over_limit(format!("{program} wrote too much (max_expanded_bytes)"))
        } else if says(&["encryption info"]) {
            ReadError::encrypted("video")
        } else if says(&["exceeds specified max pixel count"]) {
            ReadError::over_limit("the picture has too many pixels (max_pixels)")
        } else if says(&["Cannot allocate memory", "bad_alloc", "failed to map segment"]) {
            ReadError::over_limit(format!("{program} ran out of memory (max_decoder_memory_bytes)"))
        } else {
            // The first complaint is the cause, and the rest follow from it. A long log's tail
            // begins in the middle of a line.
            let mut lines = log.lines().skip(usize::from(end > LOG_TAIL_BYTES)).map(str::trim);
            let first = lines.find(|line| !line.is_empty()).map(without_address);
            let why = first.map_or(status.to_string(), str::to_owned);
            let why = why.trim_start_matches("file:").trim_start_matches([':', ' ']);
            ReadError::undecodable(format!("{program} cannot read it ({why})"))
        })
    }

    fn log_bytes(&self) -> u64 {
        self.log.metadata().map_or(0, |file| file.len())
    }

    fn log_between(&self, start: u64, end: u64) -> String {
        let mut bytes = vec![0; end.saturating_sub(start) as usize];
        let read = self.log.read_exact_at(&mut bytes, start);
        read.map(|()| String::from_utf8_lossy(&bytes).into_owned()).unwrap_or_default()
    }
}

/// ffmpeg begins a line with `[component @ address]`.
fn without_address(line: &str) -> &str {
    line.strip_prefix('[').and_then(|rest| rest.split_once("] ")).map_or(line, |(_, words)| words)
}

impl Read for RunningHelper {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.child.stdout.as_mut().map_or(Ok(0), |output| output.read(buffer))
    }
}

impl Drop for RunningHelper {
    fn drop(&mut self) {
        // The sandbox allows no signals. A helper ends when nothing reads its output.
        self.child.stdout = None;
        let _ = self.child.wait();
    }
}
