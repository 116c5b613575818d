//! The decoder process: takes one job at a time from the socket that is its standard input.

mod matcher;
mod watchdog;

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitCode;
use std::{fs, io, thread};

use cordon_domain::SanitizeStep;
use rustix::process::{Resource, Rlimit, setrlimit};

use self::matcher::Matcher;
use self::watchdog::Watchdog;
use crate::protocol::{self, Event, Job, JobFiles};
use crate::read_error::{self, ReadError, catch_panic};
use crate::sanitize::{Removed, bare_sink, sanitize};
use crate::sink::{Blob, Content, ReadResult};
use crate::{Confinement, Sandbox, sandbox, scratch, walk};

/// Parsers of nested formats recurse. Only the pages that they touch cost memory.
const STACK_BYTES: usize = 64 << 20;

/// The main function of a process that [`Decoders`](crate::Decoders) started. It must be the
/// process's only thread.
pub fn run_worker() -> ExitCode {
    match start() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("a decoder is started by the server, with a socket as its input: {error}");
            ExitCode::FAILURE
        }
    }
}

fn start() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.peer_addr()?;
    // A core dump would keep an upload's bytes.
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    // When the machine runs out of memory, a decoder should go before the server.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    read_error::record_panics();

    let (job, files) = protocol::receive_job(&socket)?;
    let confinement = match confine(&job, &files.upload) {
        Ok(confinement) => confinement,
        Err(why) => return protocol::send(&mut &socket, &Event::Unavailable(why)),
    };
    let watchdog = Watchdog::start(socket.try_clone()?)?;
    let jobs = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let (mut next, mut matcher) = (Ok((job, files)), None);
        // Any error here means that the server has gone.
        while next
            .and_then(|(job, files)| {
                serve(&socket, &watchdog, confinement, &mut matcher, &job, files)
            })
            .is_ok()
        {
            next = protocol::receive_job(&socket);
        }
    })?;
    jobs.join().map_err(|_| io::Error::other("the decoder panicked"))
}

/// The first job names the scratch folder, and says how much confinement is asked for.
fn confine(job: &Job, file: &File) -> Result<Confinement, String> {
    scratch::enter_own_folder(Path::new(&job.scratch_dir)).map_err(scratch::unusable)?;
    let confinement = sandbox::confine(job.limits.sandbox, job.is_only_job.then_some(file));
    match confinement.lacks().filter(|_| job.limits.sandbox == Sandbox::Required) {
        Some(lacks) => Err(format!("limits.sandbox is \"required\", but {lacks}")),
        None => Ok(confinement),
    }
}

fn serve(
    mut socket: &UnixStream,
    watchdog: &Watchdog,
    confinement: Confinement,
    matcher: &mut Option<Matcher>,
    job: &Job,
    mut files: JobFiles,
) -> io::Result<()> {
    // Compiling comes before the start, so that it takes none of the file's time.
    if job.matching.is_some() && matcher.is_none() {
        *matcher = Some(Matcher::new(files.rules.take())?);
    }
    protocol::send(&mut socket, &Event::Started(confinement))?;
    if let Some((matcher, matching)) = matcher.as_mut().zip(job.matching) {
        watchdog.watch(true);
        return matcher.run(socket, matching, files).map(|()| watchdog.watch(false));
    }
    let JobFiles { upload: file, unpacked, .. } = files;
    // A helper opens its input anew. Where the sandbox forbids that, it gets a copy.
    let is_reopenable = File::open(format!("/proc/self/fd/{}", file.as_raw_fd())).is_ok();
    let content =
        match if is_reopenable { Content::map(file) } else { Content::map_and_close(file) } {
            Ok(content) => content,
            Err(error) => return protocol::send(&mut socket, &Event::InputLost(error.to_string())),
        };
    watchdog.watch(true);
    let outcome = match (job.sanitize, unpacked) {
        (Some(step), Some(copy)) => {
            write_copy(&mut socket, job, step, content.blob(), copy).map(|()| 0)
        }
        (_, unpacked) => walk::sink(&mut socket, job, unpacked).read_file(content.blob()),
    };
    drop(content);
    watchdog.watch(false);
    let last = match outcome {
        Ok(skipped_pictures) => Event::Finished { skipped_pictures },
        Err(ReadError::Unavailable(why)) => Event::Unavailable(why),
        Err(_) => return Err(io::ErrorKind::BrokenPipe.into()),
    };
    protocol::send(&mut socket, &last)
}

/// It leaves `copy` empty if the step has nothing to do. A failure is sent as a gap.
fn write_copy(
    mut socket: &mut dyn Write,
    job: &Job,
    step: SanitizeStep,
    file: Blob<'_>,
    mut copy: File,
) -> ReadResult {
    let mut removed = Removed::new();
    match catch_panic(|| sanitize(socket, job, step, file, &mut removed)) {
        Ok(bytes) => copy.write_all(&bytes.unwrap_or_default()).map_err(ReadError::scratch)?,
        Err(ReadError::Exhausted(cause)) => {
            bare_sink(socket, job).catch_gap(|_| Err(ReadError::over_limit(cause)))?
        }
        Err(error) => bare_sink(socket, job).catch_gap(|_| Err(error))?,
    }
    let mut events = removed.into_iter().map(|words| Event::Removed(words.into()));
    events
        .try_for_each(|event| protocol::send(&mut socket, &event))
        .map_err(|_| ReadError::Disconnected)
}
