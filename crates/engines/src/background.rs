//! Stopping, waking and pacing background threads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{io, thread};

use parking_lot::{Condvar, Mutex};

/// What background threads sleep on.
#[derive(Default)]
pub(crate) struct Signal {
    stopped: AtomicBool,
    lock: Mutex<()>,
    changed: Condvar,
}

impl Signal {
    pub fn stop(&self) {
        self.stopped.store(true, Ordering::SeqCst);
        self.wake();
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst)
    }

    /// Cuts short the pauses under way.
    pub fn wake(&self) {
        let _held = self.lock.lock();
        self.changed.notify_all();
    }

    /// Sleeps for at most this long, and tells whether to carry on.
    pub fn pause(&self, longest: Duration) -> bool {
        let mut held = self.lock.lock();
        if !self.is_stopped() {
            self.changed.wait_for(&mut held, longest);
        }
        !self.is_stopped()
    }
}

pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    thread::Builder::new().name(name.into()).spawn(work)
}

/// `first` after one failure, doubling with each further one up to `longest`.
pub(crate) fn backoff(failures: u32, first: Duration, longest: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(longest)
}
