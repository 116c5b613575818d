//! Reading ICAP's requests (RFC 3507), and the HTTP messages inside them.

use std::io;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

/// For ICAP's own headers, and for those of each HTTP message.
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 256;

/// A first line, and the headers after it.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Head {
    pub(super) first_line: Vec<u8>,
    pub(super) headers: HeaderMap,
}

/// All that comes before a request's body.
#[derive(Debug, PartialEq)]
pub(super) struct Request {
    pub(super) icap: Head,
    pub(super) http_request: Option<Head>,
    pub(super) http_response: Option<Head>,
    pub(super) has_body: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Chunk {
    Data(Bytes),
    /// The end of the preview, or of the body. `ieof` says that a preview was all of the body.
    End {
        ieof: bool,
    },
}

/// Reads a chunked body.
#[derive(Default)]
pub(super) struct Chunks {
    /// Of the current chunk.
    bytes_left: u64,
}

impl Request {
    pub(super) async fn read(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Self> {
        let icap = Head::parse(&read_block(input).await?)?;
        if !icap.word(2).starts_with("ICAP/") {
            return Err(malformed("its first line must be a method, a URL and ICAP/1.0"));
        }
        let mut sections = match icap.headers.get("encapsulated") {
            Some(list) => list.to_str().ok().and_then(sections),
            None if icap.word(0) == "OPTIONS" => Some(vec![("null-body".to_owned(), 0)]),
            None => None,
        }
        .ok_or_else(|| malformed("Encapsulated must list the sections and their offsets, from 0"))?
        .into_iter()
        .peekable();
        let mut request = Self { icap, http_request: None, http_response: None, has_body: false };
        while let Some((name, offset)) = sections.next() {
            let length = sections.peek().map(|(_, next)| next.saturating_sub(offset));
            let (slot, length) = match (name.as_str(), length) {
                ("req-hdr", Some(length @ 1..=MAX_HEAD_BYTES)) => {
                    (&mut request.http_request, length)
                }
                ("res-hdr", Some(length @ 1..=MAX_HEAD_BYTES)) => {
                    (&mut request.http_response, length)
                }
                ("req-body" | "res-body" | "opt-body" | "null-body", None) => {
                    return Ok(Self { has_body: name != "null-body", ..request });
                }
                _ => break,
            };
            let mut bytes = vec![0; length];
            input.read_exact(&mut bytes).await?;
            if slot.replace(Head::parse(&bytes)?).is_some() {
                break;
            }
        }
        Err(malformed("Encapsulated must list headers of at most 64 KiB each, and then one body"))
    }
}

fn sections(list: &str) -> Option<Vec<(String, usize)>> {
    let section = |entry: &str| {
        let (name, offset) = entry.split_once('=')?;
        Some((name.trim().to_ascii_lowercase(), offset.trim().parse().ok()?))
    };
    list.split(',')
        .map(section)
        .collect::<Option<Vec<(String, usize)>>>()
        .filter(|all| all[0].1 == 0)
}

impl Head {
    fn parse(bytes: &[u8]) -> io::Result<Self> {
        let (first_line, rest) =
            bytes.split_at(memchr::memchr(b'\n', bytes).map_or(0, |at| at + 1));
        let mut slots = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let parsed = match httparse::parse_headers(rest, &mut slots).map_err(malformed)? {
            httparse::Status::Complete((length, parsed)) if length == rest.len() => parsed,
            _ => return Err(malformed("headers do not end where Encapsulated says")),
        };
        let mut headers = HeaderMap::new();
        for header in parsed {
            let name = HeaderName::try_from(header.name).map_err(malformed)?;
            headers.append(name, HeaderValue::from_bytes(header.value).map_err(malformed)?);
        }
        Ok(Self { first_line: first_line.trim_ascii().to_vec(), headers })
    }

    /// A word of the first line.
    pub(super) fn word(&self, index: usize) -> String {
        let mut words = self.first_line.split(|byte| *byte == b' ');
        String::from_utf8_lossy(words.nth(index).unwrap_or_default()).into_owned()
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [&self.first_line[..], b"\r\n"].concat();
        for (name, value) in &self.headers {
            bytes.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
        }
        bytes.extend(b"\r\n");
        bytes
    }
}

impl Chunks {
    pub(super) async fn next(
        &mut self,
        input: &mut (impl AsyncBufRead + Unpin),
    ) -> io::Result<Chunk> {
        if self.bytes_left == 0 {
            let line = read_line(input, MAX_HEAD_BYTES).await?;
            let Ok(httparse::Status::Complete((_, size))) = httparse::parse_chunk_size(&line)
            else {
                return Err(malformed("a chunk must begin with its size"));
            };
            if size == 0 {
                read_block(input).await?;
                return Ok(Chunk::End { ieof: line.trim_ascii_end().ends_with(b"ieof") });
            }
            self.bytes_left = size;
        }
        let arrived = input.fill_buf().await?;
        let length = self.bytes_left.min(arrived.len() as u64);
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let data = Bytes::copy_from_slice(&arrived[..length as usize]);
        input.consume(data.len());
        self.bytes_left -= length;
        if self.bytes_left == 0 && input.read_u16().await?.to_be_bytes() != *b"\r\n" {
            return Err(malformed("a chunk is longer than its size says"));
        }
        Ok(Chunk::Data(data))
    }
}

/// Lines, up to and with an empty one.
async fn read_block(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut block = Vec::new();
    loop {
        let line = read_line(input, MAX_HEAD_BYTES - block.len()).await?;
        block.extend_from_slice(&line);
        if line.trim_ascii().is_empty() {
            return Ok(block);
        }
    }
}

async fn read_line(
    input: &mut (impl AsyncBufRead + Unpin),
    max_bytes: usize,
) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    input.take(max_bytes as u64).read_until(b'\n', &mut line).await?;
    match line.last() {
        Some(b'\n') => Ok(line),
        _ if line.len() == max_bytes => Err(malformed("its headers are longer than 64 KiB")),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

fn malformed(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}
