//! A stream that hides interim (1xx) replies. awc would take one for the final reply, and leave
//! the real one for the next request on the connection.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use actix_rt::net::{ActixStream, Ready};
use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::either::Either;

use super::connector::Socket;

/// awc refuses a head past either limit.
const MAX_HEAD_BYTES: usize = 128 << 10;
const MAX_HEADERS: usize = 96;

#[derive(Debug)]
pub(super) struct FinalReplies {
    stream: Socket,
    /// Read, but not passed on yet.
    held: BytesMut,
    is_before_final_head: bool,
}

impl FinalReplies {
    pub(super) fn new(stream: Socket) -> Self {
        Self { stream, held: BytesMut::new(), is_before_final_head: false }
    }

    fn tcp(&self) -> &TcpStream {
        match &self.stream {
            Either::Left(tls) => tls.get_ref().0,
            Either::Right(plain) => plain,
        }
    }

    /// Drops whole interim heads. False while it cannot tell what the held bytes begin.
    fn reach_final_head(&mut self) -> bool {
        loop {
            let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
            let mut head = httparse::Response::new(&mut headers);
            match (head.parse(&self.held), head.code) {
                (Ok(httparse::Status::Complete(length)), Some(100 | 102..=199)) => {
                    self.held.advance(length)
                }
                (Ok(httparse::Status::Partial), _) => return self.held.len() > MAX_HEAD_BYTES,
                _ => return true,
            }
        }
    }
}

impl AsyncRead for FinalReplies {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.is_before_final_head {
            let mut chunk = [0; 4096];
            let mut chunk = ReadBuf::new(&mut chunk);
            ready!(Pin::new(&mut self.stream).poll_read(task, &mut chunk))?;
            self.held.extend_from_slice(chunk.filled());
            self.is_before_final_head = !chunk.filled().is_empty() && !self.reach_final_head();
        }
        if self.held.is_empty() {
            return Pin::new(&mut self.stream).poll_read(task, buffer);
        }
        let length = self.held.len().min(buffer.remaining());
        buffer.put_slice(&self.held.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for FinalReplies {
    fn poll_write(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.is_before_final_head = true;
        Pin::new(&mut self.stream).poll_write(task, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}

impl ActixStream for FinalReplies {
    fn poll_read_ready(&self, task: &mut Context<'_>) -> Poll<io::Result<Ready>> {
        ActixStream::poll_read_ready(self.tcp(), task)
    }

    fn poll_write_ready(&self, task: &mut Context<'_>) -> Poll<io::Result<Ready>> {
        ActixStream::poll_write_ready(self.tcp(), task)
    }
}
