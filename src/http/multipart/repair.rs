//! A filter ahead of actix-multipart, which replaces each part's headers with tidy ones.
//!
//! Left to itself, that parser cuts a part short at a wrong `Content-Length` without a word, and
//! refuses a file name that is not UTF-8 and a file whose own type is `multipart/*`. So it never
//! sees the client's part headers: they are read here, and queued for whoever takes the part.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use actix_web::dev::Payload;
use actix_web::error::PayloadError;
use bytes::{Buf, Bytes, BytesMut};
use futures_util::{Stream, StreamExt};
use memchr::memmem::{self, Finder};

use super::head::PartHead;

const MAX_PARTS: usize = 100;
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_PREAMBLE_BYTES: usize = 64 << 10;
const LINE_BREAK: &[u8] = b"\r\n";
const TIDY_HEAD: &[u8] = b"\r\nContent-Disposition: form-data; name=\"part\"\r\n\r\n";

pub(super) type Heads = Rc<RefCell<VecDeque<PartHead>>>;

#[derive(Clone, Copy)]
enum Position {
    Preamble,
    AfterDelimiter,
    /// The buffer starts with this many bytes of the headers' last line break. An empty part
    /// may share that break with the next delimiter.
    Content {
        borrowed_bytes: usize,
    },
    End,
}

pub(super) struct Repair {
    payload: Payload,
    buffer: BytesMut,
    delimiter: Finder<'static>,
    position: Position,
    parts: usize,
    heads: Heads,
}

impl Repair {
    pub(super) fn new(payload: Payload, boundary: &[u8]) -> (Self, Heads) {
        let heads = Heads::default();
        let repair = Self {
            payload,
            // The first delimiter has no line break before it; this lets one search find them all.
            buffer: LINE_BREAK.into(),
            delimiter: Finder::new(&[b"\r\n--", boundary].concat()).into_owned(),
            position: Position::Preamble,
            parts: 0,
            heads: Rc::clone(&heads),
        };
        (repair, heads)
    }

    /// The next output, or `None` if that needs more input.
    fn advance(&mut self) -> Result<Option<Bytes>, &'static str> {
        let delimiter_bytes: usize = self.delimiter.needle().len();
        match self.position {
            Position::Preamble => match self.delimiter.find(&self.buffer) {
                Some(at) => {
                    self.buffer.advance(at + LINE_BREAK.len());
                    self.position = Position::AfterDelimiter;
                    Ok(Some(self.buffer.split_to(delimiter_bytes - LINE_BREAK.len()).freeze()))
                }
                None if self.buffer.len() > MAX_PREAMBLE_BYTES => {
                    Err("the boundary does not occur in it")
                }
                None => Ok(None),
            },
            Position::AfterDelimiter => self.read_head(),
            Position::Content { borrowed_bytes } => {
                let (end, skipped) = match self.delimiter.find(&self.buffer) {
                    Some(at) => {
                        self.position = Position::AfterDelimiter;
                        (at + delimiter_bytes, borrowed_bytes.min(at))
                    }
                    // The tail stays, in case it is the start of a delimiter.
                    None if self.buffer.len() > delimiter_bytes + borrowed_bytes => {
                        self.position = Position::Content { borrowed_bytes: 0 };
                        (self.buffer.len() - delimiter_bytes, borrowed_bytes)
                    }
                    None => return Ok(None),
                };
                Ok(Some(self.buffer.split_to(end).freeze().slice(skipped..)))
            }
            Position::End => Ok(None),
        }
    }

    fn read_head(&mut self) -> Result<Option<Bytes>, &'static str> {
        if let Some(rest) = self.buffer.strip_prefix(b"--") {
            if rest.first().is_some_and(|byte| !byte.is_ascii_whitespace()) {
                return Err("the boundary occurs inside a part");
            }
            self.position = Position::End;
            return Ok(Some(Bytes::from_static(b"--\r\n")));
        }
        let Some(end) =
            memmem::find(&self.buffer, b"\r\n\r\n").filter(|end| *end <= MAX_HEAD_BYTES)
        else {
            return if self.buffer.len() > MAX_HEAD_BYTES {
                Err("a part's headers are too long")
            } else {
                Ok(None)
            };
        };
        let lines: BytesMut = self.buffer.split_to(end + LINE_BREAK.len());
        let padding: usize = memmem::find(&lines, LINE_BREAK).unwrap_or(0);
        if !lines[..padding].trim_ascii().is_empty() {
            return Err("the boundary occurs inside a part");
        }
        self.parts += 1;
        if self.parts > MAX_PARTS {
            return Err("it has too many parts");
        }
        self.heads.borrow_mut().push_back(PartHead::parse(&lines)?);
        self.position = Position::Content { borrowed_bytes: LINE_BREAK.len() };
        Ok(Some(Bytes::from_static(TIDY_HEAD)))
    }

    fn fail(&mut self, reason: &str) -> PayloadError {
        self.position = Position::End;
        let message = format!("Malformed multipart body: {reason}");
        PayloadError::Io(io::Error::new(io::ErrorKind::InvalidData, message))
    }
}

impl Stream for Repair {
    type Item = Result<Bytes, PayloadError>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while !matches!(self.position, Position::End) {
            match self.advance() {
                Ok(Some(output)) => return Poll::Ready(Some(Ok(output))),
                Ok(None) => {}
                Err(reason) => return Poll::Ready(Some(Err(self.fail(reason)))),
            }
            match ready!(self.payload.poll_next_unpin(task)) {
                Some(chunk) => self.buffer.extend_from_slice(&chunk?),
                None => {
                    return Poll::Ready(Some(Err(self.fail("it ends before its closing boundary"))));
                }
            }
        }
        Poll::Ready(None)
    }
}
