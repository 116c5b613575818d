//! A transport for clamav-client that can give up, and says what went wrong.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};

/// How often a waiting connection asks whether to keep waiting.
pub(super) const TICK: Duration = Duration::from_millis(50);
const TCP_CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_SOCKET_PATH_BYTES: usize = 107;
/// A caller may count each question as a [`TICK`], so small writes ask none.
const LARGE_WRITE_BYTES: usize = 32 << 10;
const MAX_REPLY_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub(super) enum Address {
    #[display("unix:{}", _0.display())]
    Unix(PathBuf),
    /// `HOST:PORT`, resolved at each connection because containers move.
    #[display("tcp:{_0}")]
    Tcp(String),
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once(':')?;
        let rest = rest.strip_prefix("//").unwrap_or(rest);
        match scheme {
            "unix" => {
                (1..=MAX_SOCKET_PATH_BYTES).contains(&rest.len()).then(|| Self::Unix(rest.into()))
            }
            "tcp" => {
                let (host, port) = rest.rsplit_once(':')?;
                let has_port = port.parse::<u16>().is_ok_and(|port| port != 0);
                (has_port && !host.is_empty()).then(|| Self::Tcp(rest.into()))
            }
            _ => None,
        }
    }
}

/// Why an exchange brought no reply.
#[derive(Debug, thiserror::Error)]
pub(super) enum ExchangeError {
    #[error("cannot connect: {0}")]
    Refused(io::Error),
    #[error("the connection ended without a reply")]
    Dropped,
    #[error("it does not answer")]
    GaveUp,
    /// Not clamd's doing: this process is out of descriptors or memory.
    #[error("no socket could be opened: {0}")]
    Local(io::Error),
    #[error("the file could not be read: {0}")]
    Input(io::Error),
}

/// What cut an exchange short. clamav-client sees only a bare I/O error.
#[derive(Default)]
struct Interruption(RefCell<Option<Result<Vec<u8>, ExchangeError>>>);

impl Interruption {
    fn set(&self, ending: Result<Vec<u8>, ExchangeError>) -> io::Error {
        self.0.replace(Some(ending));
        io::ErrorKind::ConnectionAborted.into()
    }
}

/// One command and its reply.
pub(super) struct Exchange<'a> {
    address: &'a Address,
    /// Asked before each large write and after each [`TICK`] of waiting.
    keep_waiting: &'a dyn Fn() -> bool,
    ending: Interruption,
}

impl<'a> Exchange<'a> {
    pub fn run(
        address: &'a Address,
        keep_waiting: &'a dyn Fn() -> bool,
        command: impl FnOnce(&Self) -> io::Result<Vec<u8>>,
    ) -> Result<Vec<u8>, ExchangeError> {
        let exchange = Self { address, keep_waiting, ending: Interruption::default() };
        match command(&exchange) {
            Ok(reply) if reply.is_empty() => Err(ExchangeError::Dropped),
            Ok(reply) => Ok(reply),
            Err(error) => exchange.ending.0.take().unwrap_or(Err(ExchangeError::Input(error))),
        }
    }
}

fn connect_unix(path: &Path, keep_waiting: &dyn Fn() -> bool) -> Result<OwnedFd, ExchangeError> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)
        .map_err(|errno| ExchangeError::Local(errno.into()))?;
    let address =
        SocketAddrUnix::new(path).map_err(|errno| ExchangeError::Refused(errno.into()))?;
    loop {
        match rustix::net::connect(&socket, &address) {
            Ok(()) => return Ok(socket),
            // A busy clamd's backlog is full.
            Err(Errno::AGAIN | Errno::INTR) if keep_waiting() => std::thread::sleep(TICK),
            Err(Errno::AGAIN | Errno::INTR) => return Err(ExchangeError::GaveUp),
            Err(errno) => return Err(ExchangeError::Refused(errno.into())),
        }
    }
}

fn wait_for(
    socket: &OwnedFd,
    events: PollFlags,
    keep_waiting: &dyn Fn() -> bool,
) -> Result<PollFlags, ExchangeError> {
    let tick = Timespec { tv_sec: 0, tv_nsec: TICK.subsec_nanos().into() };
    loop {
        let mut sockets = [PollFd::new(socket, events)];
        match rustix::event::poll(&mut sockets, Some(&tick)) {
            Ok(0) | Err(Errno::INTR) if keep_waiting() => {}
            Ok(0) | Err(Errno::INTR) => return Err(ExchangeError::GaveUp),
            Ok(_) => return Ok(sockets[0].revents()),
            Err(errno) => return Err(ExchangeError::Local(errno.into())),
        }
    }
}

fn connect_tcp(host_and_port: &str) -> Result<OwnedFd, ExchangeError> {
    let mut last_error = io::Error::other("the name has no address");
    for address in host_and_port.to_socket_addrs().map_err(ExchangeError::Refused)? {
        match TcpStream::connect_timeout(&address, TCP_CONNECT_TIMEOUT) {
            Ok(stream) => {
                stream
                    .set_nodelay(true)
                    .and(stream.set_nonblocking(true))
                    .map_err(ExchangeError::Local)?;
                return Ok(stream.into());
            }
            Err(error) => last_error = error,
        }
    }
    match Errno::from_io_error(&last_error) {
        Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => Err(ExchangeError::Local(last_error)),
        _ => Err(ExchangeError::Refused(last_error)),
    }
}

impl<'a> clamav_client::TransportProtocol for &'a Exchange<'_> {
    type Stream = Stream<'a>;

    fn connect(&self) -> io::Result<Stream<'a>> {
        let socket = match self.address {
            Address::Unix(path) => connect_unix(path, self.keep_waiting),
            Address::Tcp(host_and_port) => connect_tcp(host_and_port),
        };
        Ok(Stream {
            socket: socket.map_err(|fault| self.ending.set(Err(fault)))?,
            keep_waiting: self.keep_waiting,
            ending: &self.ending,
            received_bytes: 0,
        })
    }
}

pub(super) struct Stream<'a> {
    socket: OwnedFd,
    keep_waiting: &'a dyn Fn() -> bool,
    ending: &'a Interruption,
    received_bytes: usize,
}

impl Stream<'_> {
    fn check_timeout(&self) -> io::Result<()> {
        if (self.keep_waiting)() {
            Ok(())
        } else {
            Err(self.ending.set(Err(ExchangeError::GaveUp)))
        }
    }

    fn wait_for(&self, events: PollFlags) -> io::Result<PollFlags> {
        wait_for(&self.socket, events, self.keep_waiting)
            .map_err(|fault| self.ending.set(Err(fault)))
    }

    /// clamd says why before it hangs up on a stream. Only an error can be believed then: a
    /// verdict would be about part of the file.
    fn end_early(&self) -> io::Error {
        let mut reply = vec![0; MAX_REPLY_BYTES];
        let length = rustix::io::read(&self.socket, &mut reply[..]).unwrap_or(0);
        reply.truncate(length);
        self.ending.set(if reply.ends_with(b" ERROR\0") {
            Ok(reply)
        } else {
            Err(ExchangeError::Dropped)
        })
    }
}

impl Write for Stream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() >= LARGE_WRITE_BYTES {
            self.check_timeout()?;
        }
        loop {
            match rustix::net::send(&self.socket, bytes, SendFlags::NOSIGNAL) {
                Ok(sent) => return Ok(sent),
                Err(Errno::AGAIN | Errno::INTR) => {
                    if self.wait_for(PollFlags::OUT | PollFlags::IN)?.contains(PollFlags::IN) {
                        return Err(self.end_early());
                    }
                }
                Err(_) => return Err(self.end_early()),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Stream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.received_bytes > MAX_REPLY_BYTES {
            return Err(self.ending.set(Err(ExchangeError::Dropped)));
        }
        if self.received_bytes == 0 {
            self.wait_for(PollFlags::IN)?;
        }
        loop {
            match rustix::io::read(&self.socket, &mut *buffer) {
                Ok(length) => {
                    self.received_bytes += length;
                    return Ok(length);
                }
                Err(Errno::AGAIN | Errno::INTR) => _ = self.wait_for(PollFlags::IN)?,
                // A reset ends the reply too. A cut one has no terminator, and is refused later.
                Err(_) => return Ok(0),
            }
        }
    }
}
