//! Connections that serve many scans. For a small file, connecting costs a tenth of the scan.
//!
//! Nothing here blocks but [`Question::await_reply`].

use std::io::IoSlice;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendFlags};

use super::connection::{self, Address, Fault, MAX_REPLY_BYTES};
use super::protocol::{CHUNK_BYTES, INSTREAM, chunk_head};

/// One chunk, which an empty socket buffer takes at once.
pub(super) const MAX_FILE_BYTES: usize = CHUNK_BYTES;
/// Well below the time after which clamd hangs up on a silent client.
const MAX_IDLE: Duration = Duration::from_secs(5);

/// One clamd's idle sessions. There are never more than there were scans at one time.
#[derive(Default)]
pub(super) struct Sessions(Mutex<Vec<(Session, Instant)>>);

struct Session {
    socket: OwnedFd,
    commands: u32,
}

/// A file that clamd has been sent in full, and as much of the reply as has come.
pub(super) struct Question {
    session: Session,
    received: Vec<u8>,
    has_ended: bool,
}

impl Sessions {
    /// `None` if the file could not be sent whole without waiting. clamd then scans none of it.
    pub fn ask(&self, address: &Address, file: &[u8]) -> Option<Question> {
        let mut session: Session = self.take().or_else(|| Session::open(address))?;
        let opening: &[u8] = if session.commands == 0 { b"zIDSESSION\0" } else { b"" };
        let head: [u8; 4] = chunk_head(file);
        let end: &[u8] = if file.is_empty() { &[] } else { &chunk_head(&[]) };
        let pieces = [opening, INSTREAM, &head, file, end].map(IoSlice::new);
        let nothing = &mut SendAncillaryBuffer::default();
        let sent = rustix::net::sendmsg(&session.socket, &pieces, nothing, SendFlags::NOSIGNAL);
        session.commands += 1;
        (sent == Ok(pieces.iter().map(|piece| piece.len()).sum())).then(|| Question {
            session,
            received: Vec::new(),
            has_ended: false,
        })
    }

    fn take(&self) -> Option<Session> {
        loop {
            let (session, since) = self.0.lock().pop()?;
            // clamd counts commands in a signed integer. If it has hung up, sending fails.
            if since.elapsed() < MAX_IDLE && session.commands < i32::MAX as u32 {
                return Some(session);
            }
        }
    }

    /// Only after the plainest reply is it certain that clamd has nothing more to say.
    pub fn put_back(&self, question: Question) {
        if question.is_answered_ok() {
            self.0.lock().push((question.session, Instant::now()));
        }
    }
}

impl Session {
    fn open(address: &Address) -> Option<Self> {
        let Address::Unix(path) = address else { return None };
        Some(Self { socket: connection::connect_unix(path, &|| false).ok()?, commands: 0 })
    }
}

impl Question {
    /// Takes in whatever clamd has sent.
    pub fn receive(&mut self) {
        let mut piece = [0_u8; 256];
        while !self.has_ended {
            match rustix::io::read(&self.session.socket, &mut piece[..]) {
                Err(Errno::AGAIN | Errno::INTR) => return,
                Ok(0) | Err(_) => self.has_ended = true,
                Ok(length) => {
                    self.received.extend_from_slice(&piece[..length]);
                    // clamd does not hang up after a reply in a session, so its terminator ends it.
                    self.has_ended =
                        self.received.ends_with(b"\0") || self.received.len() > MAX_REPLY_BYTES;
                }
            }
        }
    }

    pub fn is_answered_ok(&self) -> bool {
        self.reply() == Some(b"stream: OK\0")
    }

    pub fn await_reply(&mut self, keep_waiting: &dyn Fn() -> bool) -> Result<&[u8], Fault> {
        while !self.has_ended {
            connection::wait_for(&self.session.socket, PollFlags::IN, keep_waiting)?;
            self.receive();
        }
        self.reply().ok_or(Fault::Dropped)
    }

    /// In a session, clamd starts each reply with the number of its command.
    fn reply(&self) -> Option<&[u8]> {
        let (number, rest) =
            self.received.split_at(self.received.iter().position(|byte| *byte == b':')?);
        let is_ours: bool = str::from_utf8(number).ok()?.parse() == Ok(self.session.commands);
        rest.strip_prefix(b": ").filter(|_| is_ours)
    }
}

impl AsFd for Question {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.session.socket.as_fd()
    }
}
