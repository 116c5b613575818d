//! A filter ahead of actix-multipart, which replaces each part's headers with tidy ones.
//!
//! Left to itself, that parser cuts a part short at a wrong `Content-Length` without a word, and
//! refuses a file name that is not UTF-8 and a file whose own type is `multipart/*`. So it never
//! sees the client's part headers: they are read here, and queued for whoever takes the part.
//! Nor does it see the client's boundary, which a file may come close to holding, but a random one.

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

const MAX_HEAD_BYTES: usize = 16 << 10;
/// For the text before the first part, and for that after the last.
const MAX_MARGIN_BYTES: usize = 64 << 10;
const MAX_PADDING_BYTES: usize = 256;
const LINE_BREAK: &[u8] = b"\r\n";

pub(super) type Heads = Rc<RefCell<VecDeque<PartHead>>>;

#[derive(Clone, Copy)]
enum Position {
    /// In a part, or before the first. The buffer starts with this many bytes of the headers'
    /// last line break, which an empty part may share with the next delimiter.
    Content {
        borrowed_bytes: usize,
    },
    Head,
    Epilogue,
    End,
}

/// What a line that starts with the boundary turns out to be.
enum Line {
    Undecided,
    Content,
    Delimiter(Position),
}

pub(super) struct Repair {
    payload: Payload,
    has_ended: bool,
    buffer: Bytes,
    delimiter: Finder<'static>,
    tidy_boundary: String,
    position: Position,
    preamble_bytes: usize,
    parts: usize,
    max_parts: usize,
    heads: Heads,
}

impl Repair {
    pub(super) fn new(
        payload: Payload,
        boundary: &[u8],
        tidy_boundary: String,
        max_parts: usize,
    ) -> (Self, Heads) {
        let heads = Heads::default();
        let repair = Self {
            payload,
            has_ended: false,
            // The first delimiter has no line break before it; this lets one search find them all.
            buffer: LINE_BREAK.into(),
            delimiter: Finder::new(&[b"\r\n--", boundary].concat()).into_owned(),
            tidy_boundary,
            position: Position::Content { borrowed_bytes: LINE_BREAK.len() },
            preamble_bytes: 0,
            parts: 0,
            max_parts,
            heads: Rc::clone(&heads),
        };
        (repair, heads)
    }

    /// The next output, which may be empty, or `None` if that needs more input.
    fn advance(&mut self) -> Result<Option<Bytes>, &'static str> {
        match self.position {
            Position::Content { borrowed_bytes } => match self.read_content(borrowed_bytes) {
                Some(preamble) if self.parts == 0 => {
                    self.preamble_bytes += preamble.len();
                    if self.preamble_bytes > MAX_MARGIN_BYTES {
                        return Err("the boundary does not occur in it");
                    }
                    Ok(Some(Bytes::new()))
                }
                content => Ok(content),
            },
            Position::Head => self.read_head(),
            Position::Epilogue => self.read_epilogue(),
            Position::End => Ok(None),
        }
    }

    fn read_content(&mut self, borrowed_bytes: usize) -> Option<Bytes> {
        let delimiter_bytes = self.delimiter.needle().len();
        let mut searched: usize = 0;
        let (end, next) = loop {
            let Some(at) = self.delimiter.find(&self.buffer[searched..]).map(|at| searched + at)
            else {
                // A tail that may be the start of a delimiter stays.
                let tail = self.buffer.len().saturating_sub(delimiter_bytes);
                let start = memchr::memchr(b'\r', &self.buffer[tail..]);
                break (start.map_or(self.buffer.len(), |start| tail + start), None);
            };
            searched = at + delimiter_bytes;
            match self.classify(&self.buffer[searched..]) {
                Line::Content => {}
                Line::Undecided => break (at, None),
                Line::Delimiter(next) => break (at, Some(next)),
            }
        };
        if next.is_none() && end <= borrowed_bytes {
            return None;
        }
        let content = self.buffer.split_to(end).slice(borrowed_bytes.min(end)..);
        self.position = next.unwrap_or(Position::Content { borrowed_bytes: 0 });
        if next.is_some() {
            self.buffer.advance(delimiter_bytes);
        }
        Some(content)
    }

    fn classify(&self, after_boundary: &[u8]) -> Line {
        let (rest, next) = match after_boundary {
            [b'-'] => return Line::Undecided,
            [b'-', b'-', rest @ ..] => (rest, Position::Epilogue),
            rest => (rest, Position::Head),
        };
        let is_padding = |byte: &&u8| matches!(byte, b' ' | b'\t');
        let padding = rest.iter().take(MAX_PADDING_BYTES).take_while(is_padding).count();
        match (&rest[padding..], next) {
            ([b'\r', b'\n', ..], _) | ([b'\n', ..], Position::Epilogue) => Line::Delimiter(next),
            ([] | [b'\r'], _) if self.has_ended => Line::Delimiter(next),
            ([] | [b'\r'], _) => Line::Undecided,
            _ => Line::Content,
        }
    }

    fn read_head(&mut self) -> Result<Option<Bytes>, &'static str> {
        let Some(end) =
            memmem::find(&self.buffer, b"\r\n\r\n").filter(|end| *end <= MAX_HEAD_BYTES)
        else {
            return if self.buffer.len() > MAX_HEAD_BYTES {
                Err("a part's headers are too long")
            } else {
                Ok(None)
            };
        };
        if self.parts == self.max_parts {
            return Err("it has too many parts");
        }
        let lines = self.buffer.split_to(end + LINE_BREAK.len());
        self.heads.borrow_mut().push_back(PartHead::parse(&lines)?);
        let head = self.tidy_delimiter("\r\nContent-Disposition: form-data; name=\"part\"\r\n\r\n");
        self.parts += 1;
        self.position = Position::Content { borrowed_bytes: LINE_BREAK.len() };
        Ok(Some(head))
    }

    /// A file that holds the closing delimiter would otherwise be scanned only up to it.
    fn read_epilogue(&mut self) -> Result<Option<Bytes>, &'static str> {
        let is_too_long = self.buffer.len() > MAX_MARGIN_BYTES;
        if !self.has_ended && !is_too_long {
            return Ok(None);
        }
        if is_too_long || self.delimiter.find(&self.buffer).is_some() {
            return Err("it goes on after its closing boundary; does the file hold that boundary?");
        }
        self.position = Position::End;
        Ok(Some(self.tidy_delimiter("--\r\n")))
    }

    fn tidy_delimiter(&self, suffix: &str) -> Bytes {
        let line_break = if self.parts == 0 { "" } else { "\r\n" };
        format!("{line_break}--{}{suffix}", self.tidy_boundary).into()
    }

    /// Most chunks of a file find the buffer empty, and pass through without a copy.
    fn take_in(&mut self, chunk: Bytes) {
        if self.buffer.is_empty() {
            self.buffer = chunk;
        } else {
            let mut joined = BytesMut::from(std::mem::take(&mut self.buffer));
            joined.extend_from_slice(&chunk);
            self.buffer = joined.freeze();
        }
    }

    fn fail(&mut self, reason: &str) -> Poll<Option<Result<Bytes, PayloadError>>> {
        self.position = Position::End;
        let message = format!("Malformed multipart body: {reason}");
        let error = io::Error::new(io::ErrorKind::InvalidData, message);
        Poll::Ready(Some(Err(PayloadError::Io(error))))
    }
}

impl Stream for Repair {
    type Item = Result<Bytes, PayloadError>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while !matches!(self.position, Position::End) {
            match self.advance() {
                Ok(Some(output)) if output.is_empty() => {}
                Ok(Some(output)) => return Poll::Ready(Some(Ok(output))),
                Ok(None) if self.has_ended && self.parts == 0 => {
                    return self.fail("it has no part; check its boundary and its CRLF line ends");
                }
                Ok(None) if self.has_ended => {
                    return self.fail("it ends before its closing boundary");
                }
                Ok(None) => match ready!(self.payload.poll_next_unpin(task)) {
                    Some(chunk) => self.take_in(chunk?),
                    None => self.has_ended = true,
                },
                Err(reason) => return self.fail(reason),
            }
        }
        Poll::Ready(None)
    }
}
