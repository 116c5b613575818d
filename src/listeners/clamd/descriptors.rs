//! Reading a Unix socket, with the open files that its client passes along.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use tokio::io::{AsyncRead, Interest, ReadBuf};
use tokio::net::unix::OwnedReadHalf;

/// A read ends at each descriptor, so a client that sends one for each `FILDES` has no more waiting.
const MAX_WAITING: usize = 2;

/// Those that have arrived, and that no command has taken yet.
pub(super) type Descriptors = Rc<RefCell<VecDeque<OwnedFd>>>;

pub(super) struct DescriptorReader {
    pub(super) socket: OwnedReadHalf,
    pub(super) received: Descriptors,
}

impl DescriptorReader {
    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_WAITING))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(buffer)];
        let message =
            recvmsg(self.socket.as_ref(), buffers, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        let mut received = self.received.borrow_mut();
        for item in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = item {
                received.extend(descriptors);
            }
        }
        match received.len() {
            0..=MAX_WAITING => Ok(message.bytes),
            _ => Err(io::Error::other("the client sent descriptors without commands")),
        }
    }
}

impl AsyncRead for DescriptorReader {
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let socket = self.socket.as_ref();
        loop {
            ready!(socket.poll_read_ready(task))?;
            match socket.try_io(Interest::READABLE, || self.receive(buffer.initialize_unfilled())) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return Poll::Ready(outcome.map(|length| buffer.advance(length))),
            }
        }
    }
}
