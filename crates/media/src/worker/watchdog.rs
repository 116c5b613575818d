//! Ends a busy decoder when its server has gone.
//!
//! A parent-death signal does not fit: it follows the thread that started the process.

use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{io, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::scratch::Outputs;

const INTERVAL: Duration = Duration::from_millis(50);

unsafe extern "C" {
    /// Unlike `exit`, runs no handlers that would free memory under the decoding thread.
    safe fn _exit(status: i32) -> !;
}

pub(super) struct Watchdog(Sender<bool>);

impl Watchdog {
    pub fn start(socket: UnixStream) -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new().spawn(move || patrol(&socket, &receiver))?;
        Ok(Self(sender))
    }

    /// An idle decoder needs no watching: it is reading the socket, and sees it close.
    pub fn watch(&self, is_busy: bool) {
        let _ = self.0.send(is_busy);
    }
}

fn patrol(socket: &UnixStream, receiver: &Receiver<bool>) {
    while let Ok(mut is_busy) = receiver.recv() {
        while is_busy {
            match receiver.recv_timeout(INTERVAL) {
                Ok(changed) => is_busy = changed,
                Err(RecvTimeoutError::Timeout) => check(socket),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }
}

fn check(socket: &UnixStream) {
    let mut watched = [PollFd::new(socket, PollFlags::RDHUP)];
    let is_orphan = poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0);
    if is_orphan {
        drop(Outputs);
        // Helpers follow, by their parent-death signal.
        _exit(0);
    }
}
