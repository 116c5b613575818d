//! Ends a busy decoder when its server has gone or it has outgrown its memory.
//!
//! The kernel's own means do not fit. A parent-death signal follows the thread that started the
//! process, not the server. Address-space limits count what an allocator merely reserves.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{fs, io, process, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::protocol::{EXIT_OUT_OF_MEMORY, Job};
use crate::scratch;

/// A decoder touches some tens of megabytes in this time, and can overshoot by as much.
const INTERVAL: Duration = Duration::from_millis(10);

unsafe extern "C" {
    /// Unlike `exit`, runs no handlers that would free memory under the decoding thread.
    safe fn _exit(status: i32) -> !;
}

struct Orders {
    max_memory_bytes: u64,
    scratch_dir: PathBuf,
}

pub(super) struct Watchdog(Sender<Option<Orders>>);

impl Watchdog {
    pub fn start(socket: UnixStream) -> io::Result<Self> {
        // Without a working measure there would be no limit.
        own_memory_bytes()?;
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new().spawn(move || patrol(&socket, &receiver))?;
        Ok(Self(sender))
    }

    /// An idle decoder needs no watching: it is reading the socket, and sees it close.
    pub fn watch(&self, job: Option<&Job>) {
        let _ = self.0.send(job.map(|job| Orders {
            max_memory_bytes: job.budget.max_decoder_memory_bytes,
            scratch_dir: job.scratch_dir.clone().into(),
        }));
    }
}

fn patrol(socket: &UnixStream, receiver: &Receiver<Option<Orders>>) {
    while let Ok(mut next) = receiver.recv() {
        while let Some(orders) = &next {
            match receiver.recv_timeout(INTERVAL) {
                Ok(changed) => next = changed,
                Err(RecvTimeoutError::Timeout) => check(socket, orders),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }
}

fn check(socket: &UnixStream, orders: &Orders) {
    let mut watched = [PollFd::new(socket, PollFlags::RDHUP)];
    let is_orphan = poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0);
    if is_orphan {
        scratch::remove_folder(&orders.scratch_dir, process::id());
        // Helpers follow, by their parent-death signal.
        _exit(0);
    }
    if own_memory_bytes().is_ok_and(|bytes| bytes > orders.max_memory_bytes) {
        _exit(EXIT_OUT_OF_MEMORY);
    }
}

/// Resident memory without mapped files, which the kernel can drop at any time.
pub(super) fn own_memory_bytes() -> io::Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let field = |name: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix(name))?;
        line.trim_end_matches("kB").trim().parse::<u64>().ok()
    };
    // Some sandboxes' kernels give only the total.
    let kilobytes = field("RssAnon:").or_else(|| field("VmRSS:"));
    kilobytes.map(|it| it * 1024).ok_or_else(|| io::Error::other("/proc gives no memory use"))
}
