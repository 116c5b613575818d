//! Connections that serve many scans. For a small file, connecting costs a tenth of the scan.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec};

pub(super) const OPENING: &[u8] = b"zIDSESSION\0";
/// Well below the time after which clamd hangs up on a silent client.
const MAX_IDLE: Duration = Duration::from_secs(5);

/// One clamd's idle sessions. There are never more than there were scans at one time.
#[derive(Default)]
pub(super) struct Sessions(Mutex<Vec<Idle>>);

struct Idle {
    socket: Arc<OwnedFd>,
    commands: u32,
    since: Instant,
}

impl Sessions {
    /// A session that is still open, and how many commands it has had.
    pub fn take(&self) -> Option<(Arc<OwnedFd>, u32)> {
        loop {
            let idle = self.0.lock().pop()?;
            // Anything to read means that clamd has hung up, which must not be blamed on a file.
            let mut sockets = [PollFd::new(&idle.socket, PollFlags::IN)];
            let is_quiet = rustix::event::poll(&mut sockets, Some(&Timespec::default())) == Ok(0);
            if is_quiet && idle.since.elapsed() < MAX_IDLE {
                return Some((idle.socket, idle.commands));
            }
        }
    }

    pub fn put_back(&self, socket: Arc<OwnedFd>, commands: u32) {
        self.0.lock().push(Idle { socket, commands, since: Instant::now() });
    }
}

/// In a session, clamd starts each reply with the number of its command.
pub(super) fn strip_number(reply: &[u8], command: u32) -> Option<&[u8]> {
    reply.strip_prefix(format!("{command}: ").as_bytes())
}
