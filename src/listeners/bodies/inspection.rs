//! One body's scans, and what is put together to go on in its place.

use std::fs::File;
use std::io;
use std::pin::pin;

use bytes::Bytes;
use cordon_actors::{Error, KeptFile, SubmitOptions, Submitted};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::{HeaderName, StatusCode};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Refusal;
use crate::http::body::file_chunks;
use crate::listeners::submitter::{Submitter, VERDICT_TIME};

pub const SCAN_IDS: HeaderName = HeaderName::from_static("x-cordon-scan-ids");
/// The most that a request may hold in JSON and fields, since those are read in memory.
pub(super) const MAX_TEXT_BYTES: usize = 32 << 20;
/// A request with no more text than this is never refused for the sake of others.
const FREE_TEXT_BYTES: usize = 64 << 10;
/// Their ids still fit the 8 KiB that servers allow for a header.
const MAX_FILES: usize = 200;

/// The bytes of text that all requests together may hold.
static TEXT_MEMORY: Semaphore = Semaphore::const_new(4 * MAX_TEXT_BYTES);

pub(super) struct Inspection<'a> {
    pub(super) submitter: &'a Submitter,
    pub(super) checked: CheckedBody,
    text_bytes: usize,
}

/// A body all of whose files are publishable.
#[derive(Default)]
pub struct CheckedBody {
    pub scan_ids: Vec<String>,
    /// Whether the body that came must not be used in place of this one.
    pub is_changed: bool,
    pub(super) length: u64,
    pieces: Vec<Piece>,
    memory: Option<SemaphorePermit<'static>>,
}

enum Piece {
    Text(Vec<u8>),
    File(KeptFile),
}

impl<'a> Inspection<'a> {
    pub(super) fn new(submitter: &'a Submitter) -> Self {
        Self { submitter, checked: CheckedBody::default(), text_bytes: 0 }
    }

    /// Waits for the verdict, and gives what may be published.
    pub(super) async fn scan(
        &mut self,
        name: Option<&str>,
        chunks: impl Stream<Item = Result<Bytes, Refusal>>,
    ) -> Result<KeptFile, Refusal> {
        if self.checked.scan_ids.len() == MAX_FILES {
            let message = format!("A request may hold at most {MAX_FILES} files.");
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message));
        }
        let options = SubmitOptions { wait: VERDICT_TIME, keeps_file: true, ..Default::default() };
        let Submitted { scan, file, .. } = self.submitter.submit(options, name, chunks).await?;
        self.checked.scan_ids.push(scan.key.scan.to_string());
        let file = file.ok_or_else(|| Refusal::of(scan))?;
        self.checked.is_changed |= file.is_copy;
        Ok(file)
    }

    /// Scans a file that is in memory. Gives its sanitized copy and that copy's type, if it has one.
    pub(super) async fn scan_bytes(
        &mut self,
        bytes: &[u8],
    ) -> Result<Option<(Vec<u8>, String)>, Refusal> {
        let chunks = bytes.chunks(FREE_TEXT_BYTES).map(Bytes::copy_from_slice).map(Ok);
        let file = self.scan(None, stream::iter(chunks)).await?;
        if !file.is_copy {
            return Ok(None);
        }
        let media_type = file.info.media_type.clone();
        Ok(Some((self.read_back(file).await?, media_type)))
    }

    pub(super) async fn read_back(&mut self, file: KeptFile) -> Result<Vec<u8>, Refusal> {
        self.read_text(read(file).map_err(|error| Error::from(error).into())).await
    }

    pub(super) async fn read_text(
        &mut self,
        chunks: impl Stream<Item = Result<Bytes, Refusal>>,
    ) -> Result<Vec<u8>, Refusal> {
        let (mut chunks, mut text) = (pin!(chunks), Vec::new());
        while let Some(chunk) = chunks.try_next().await? {
            self.reserve(chunk.len())?;
            text.extend_from_slice(&chunk);
        }
        Ok(text)
    }

    /// Counts text against the request's limit and the server's.
    pub(super) fn reserve(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.text_bytes += bytes;
        if self.text_bytes > MAX_TEXT_BYTES {
            let message = format!(
                "A request may hold at most {} MiB of JSON or form fields.",
                MAX_TEXT_BYTES >> 20
            );
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message));
        }
        if self.text_bytes > FREE_TEXT_BYTES {
            let more = TEXT_MEMORY.try_acquire_many(bytes as u32);
            let more = more.map_err(|_| Error::Overloaded("large forms"))?;
            match &mut self.checked.memory {
                Some(held) => held.merge(more),
                none => *none = Some(more),
            }
        }
        Ok(())
    }

    pub(super) fn too_large(&self) -> Refusal {
        Error::TooLarge(self.submitter.cordon.max_upload_bytes()).into()
    }
}

impl CheckedBody {
    pub(super) fn add_text(&mut self, mut text: Vec<u8>) {
        self.length += text.len() as u64;
        match self.pieces.last_mut() {
            Some(Piece::Text(last)) => last.append(&mut text),
            _ if text.is_empty() => {}
            _ => self.pieces.push(Piece::Text(text)),
        }
    }

    pub(super) fn add_file(&mut self, file: KeptFile) {
        self.length += file.info.size_bytes;
        self.pieces.push(Piece::File(file));
    }

    /// No chunk is empty.
    pub fn into_chunks(self) -> BoxStream<'static, io::Result<Bytes>> {
        let memory = self.memory;
        let chunks = stream::iter(self.pieces).flat_map(move |piece| {
            let _held_until_sent = &memory;
            match piece {
                Piece::Text(text) => stream::iter([Ok(text.into())]).left_stream(),
                Piece::File(file) => read(file).right_stream(),
            }
        });
        chunks.boxed()
    }
}

fn read(file: KeptFile) -> impl Stream<Item = io::Result<Bytes>> + Send {
    let chunks = stream::iter([File::open(file.path()).map(file_chunks)]).try_flatten();
    chunks.inspect(move |_| {
        let _kept_until_sent = &file;
    })
}
