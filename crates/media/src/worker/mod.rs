//! The decoder process: takes one job at a time from the socket that is its standard input.

mod watchdog;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::{fs, thread};

use rustix::process::{Resource, Rlimit, setrlimit};

use self::watchdog::Watchdog;
use crate::protocol::{self, Event, Input, Job};
use crate::walk::{self, Content, Fault, Walker};

/// Parsers of nested formats recurse. Only the pages that they touch cost memory.
const STACK_BYTES: usize = 64 << 20;

/// The main function of a process that [`Decoders`](crate::Decoders) started.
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
    walk::record_panics();
    let watchdog = Watchdog::start(socket.try_clone()?)?;
    let jobs = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        // Any error here means that the server has gone.
        while serve(&socket, &watchdog).is_ok() {}
    })?;
    jobs.join().map_err(|_| io::Error::other("the decoder panicked"))
}

fn serve(mut socket: &UnixStream, watchdog: &Watchdog) -> io::Result<()> {
    let job: Job = protocol::receive(&mut socket)?;
    let content = match &job.input {
        Input::Path(path) => File::open(path).and_then(Content::map),
        Input::Inline { bytes } => {
            let mut content = Vec::with_capacity(*bytes as usize);
            socket.take(*bytes).read_to_end(&mut content)?;
            Ok(Content::Memory(content))
        }
    };
    protocol::send(&mut socket, &Event::Started)?;
    let content = match content {
        Ok(content) => content,
        Err(error) => return protocol::send(&mut socket, &Event::InputLost(error.to_string())),
    };
    watchdog.watch(Some(job.scratch_dir.clone().into()));
    let outcome = Walker::new(socket, &job).read_file(content.blob());
    drop(content);
    watchdog.watch(None);
    let last = match outcome {
        Ok(totals) => Event::Finished(totals),
        Err(Fault::Unavailable(why)) => Event::Unavailable(why),
        Err(_) => return Err(io::ErrorKind::BrokenPipe.into()),
    };
    protocol::send(&mut socket, &last)
}
