//! One client's commands.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cordon_actors::{Error, SubmitOptions};
use cordon_domain::{EngineKind, ScanKey};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{Stream, StreamExt, TryStreamExt};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::time::timeout;

use super::replies::Answer;
use super::{Connection, Descriptors, local_files};
use crate::http::body::file_chunks;
use crate::listeners::submitter::{Submitter, VERDICT_TIME};

const COMMANDS: &str =
    "SCAN CONTSCAN MULTISCAN FILDES PING VERSION VERSIONCOMMANDS INSTREAM IDSESSION END";
/// Longer than any path, so that one that is cut short names no file.
const MAX_COMMAND_BYTES: usize = 8192;
const BUFFER_BYTES: usize = 64 << 10;
/// The commands of one session that may be unanswered.
const MAX_OPEN: u32 = 32;
/// How many files of a folder are scanned at once.
const FILES_AT_ONCE: usize = 8;
/// A stream may be silent for this many times `upload.stall_secs`, which by default is clamd's 120 s.
const STREAM_PATIENCE: u32 = 4;
/// How long the rest of a command without a prefix is awaited. Some clients never end it.
const BARE_TIME: Duration = Duration::from_millis(50);

pub(super) struct Service {
    pub(super) submitter: Submitter,
    pub(super) roots: Arc<[PathBuf]>,
    /// A submission may have used up the quota, or the last of some capacity.
    pub(super) submitted: Notify,
}

struct Input {
    reader: BufReader<Box<dyn AsyncRead + Unpin>>,
    descriptors: Descriptors,
    stall_limit: Duration,
    /// Of the stream's current chunk. `None` once the stream has ended.
    bytes_left: Option<u32>,
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(transparent)]
    Service(#[from] Error),
    /// The file could not be read.
    #[error(transparent)]
    Source(#[from] io::Error),
}

/// The lines that answer one command.
type Reply<'a> = LocalBoxFuture<'a, Vec<String>>;

impl Service {
    /// In a session, files are scanned while the next are read, and each is answered when it is done.
    pub(super) async fn converse(self: Rc<Self>, connection: Connection) -> io::Result<()> {
        let (Connection { reader, mut writer, descriptors }, stall_limit) =
            (connection, self.submitter.stall_limit);
        let reader = BufReader::with_capacity(BUFFER_BYTES, reader);
        let input = Input { reader, descriptors, stall_limit, bytes_left: None };
        let (sender, mut asked) = mpsc::unbounded_channel::<Reply<'_>>();
        let answer = async {
            let mut open = FuturesUnordered::new();
            loop {
                tokio::select! {
                    Some(reply) = asked.recv() => open.push(reply),
                    Some(lines) = open.next() => timeout(stall_limit, writer.write_all(lines.concat().as_bytes())).await??,
                    else => return writer.shutdown().await,
                }
            }
        };
        // A client that has stopped sending still gets its answers.
        tokio::try_join!(async { self.read_commands(input, sender).await.or(Ok(())) }, answer)
            .map(drop)
    }

    async fn read_commands<'a>(
        &'a self,
        mut input: Input,
        replies: mpsc::UnboundedSender<Reply<'a>>,
    ) -> io::Result<()> {
        let room = Arc::new(Semaphore::new(MAX_OPEN as usize));
        let mut number = None;
        loop {
            let idle = async {
                drop(room.acquire_many(MAX_OPEN).await);
                tokio::time::sleep(input.stall_limit).await;
            };
            tokio::select! {
                waiting = input.reader.fill_buf() => drop(waiting?),
                () = idle => return Ok(()),
            }
            let (command, end) = input.command().await?;
            let place = room.clone().acquire_owned().await;
            let reply = match command.trim_ascii() {
                b"IDSESSION" if number.is_none() => {
                    number = Some(0);
                    continue;
                }
                b"END" => return Ok(()),
                _ => self.begin(&command, &mut input).await?,
            };
            number = number.map(|last| last + 1);
            let prefix = number.map(|number| format!("{number}: ")).unwrap_or_default();
            let _ = replies.send(Box::pin(async move {
                let (lines, _place) = (reply.await, place);
                lines.iter().map(|line| format!("{prefix}{line}{end}")).collect()
            }));
            if number.is_none() {
                return Ok(());
            }
        }
    }

    /// Reads all that belongs to the command.
    async fn begin(&self, command: &[u8], input: &mut Input) -> io::Result<Reply<'_>> {
        let said = |line: String| -> Reply<'_> { Box::pin(std::future::ready(vec![line])) };
        let mut words = command.trim_ascii_start().splitn(2, |byte| *byte == b' ');
        let verb = words.next().unwrap_or_default();
        let path = PathBuf::from(OsStr::from_bytes(words.next().unwrap_or_default()));
        Ok(match verb {
            b"PING" => said("PONG".into()),
            b"VERSION" => said(self.version()),
            b"VERSIONCOMMANDS" => said(format!("{}| COMMANDS: {COMMANDS}", self.version())),
            b"SCAN" => Box::pin(self.scan_path(path, true)),
            b"CONTSCAN" | b"MULTISCAN" | b"ALLMATCHSCAN" => Box::pin(self.scan_path(path, false)),
            b"FILDES" => match input.descriptor().await {
                Some(file) => {
                    let name = format!("fd[{}]", file.as_raw_fd());
                    let submitted = self.submit_file(None, local_files::regular(file)).await;
                    Box::pin(async move { vec![self.answer(submitted).await.about(&name)] })
                }
                None => said(Answer::error("No file descriptor received").about_stream()),
            },
            b"INSTREAM" => match self.submit(None, input.stream()).await {
                Ok(key) => Box::pin(async move { vec![self.answer(Ok(key)).await.about_stream()] }),
                Err(Refusal::Source(error)) => return Err(error),
                Err(Refusal::Service(error)) => {
                    // Most clients read no reply until they have sent all of the file.
                    timeout(VERDICT_TIME, input.skip_stream()).await??;
                    said(
                        match error {
                            Error::TooLarge(_) => Answer::error("INSTREAM size limit exceeded"),
                            other => Answer::error(other),
                        }
                        .about_stream(),
                    )
                }
            },
            _ => said(Answer::error("UNKNOWN COMMAND").about_stream()),
        })
    }

    /// Clients parse ClamAV's own form of it.
    fn version(&self) -> String {
        let engines = self.submitter.cordon.engines();
        engines
            .get(EngineKind::VIRUS)
            .and_then(|status| status.version.clone())
            .unwrap_or("ClamAV".into())
    }

    /// A line for each file that is not clean, or else one for the path.
    async fn scan_path(&self, path: PathBuf, stops_at_finding: bool) -> Vec<String> {
        let scan = async |(path, file): (PathBuf, io::Result<File>)| {
            let submitted = self.submit_file(Some(&path), file).await;
            let cannot_go_on = matches!(&submitted, Err(Refusal::Service(error)) if !matches!(error, Error::TooLarge(_)));
            (path, self.answer(submitted).await, cannot_go_on)
        };
        let files = local_files::find(path.clone(), self.roots.clone());
        let mut answers =
            pin!(files.map(scan).buffered(if stops_at_finding { 1 } else { FILES_AT_ONCE }));
        let mut lines = Vec::new();
        while let Some((path, answer, cannot_go_on)) = answers.next().await {
            if answer != Answer::Clean {
                lines.push(answer.about(&path.to_string_lossy()));
            }
            if cannot_go_on || (stops_at_finding && matches!(answer, Answer::Found(_))) {
                break;
            }
        }
        if lines.is_empty() {
            lines.push(Answer::Clean.about(&path.to_string_lossy()));
        }
        lines
    }

    async fn submit_file(
        &self,
        path: Option<&Path>,
        file: io::Result<File>,
    ) -> Result<ScanKey, Refusal> {
        let (file, max_bytes) = (file?, self.submitter.cordon.max_upload_bytes());
        if file.metadata()?.len() > max_bytes {
            return Err(Error::TooLarge(max_bytes).into());
        }
        let name = path.and_then(Path::file_name).map(OsStr::to_string_lossy);
        self.submit(name.as_deref(), file_chunks(file)).await
    }

    async fn submit(
        &self,
        name: Option<&str>,
        chunks: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<ScanKey, Refusal> {
        let chunks = chunks.map_err(Refusal::Source);
        let submitted = self.submitter.submit(SubmitOptions::default(), name, chunks).await;
        self.submitted.notify_one();
        Ok(submitted?.scan.key)
    }

    async fn answer(&self, submitted: Result<ScanKey, Refusal>) -> Answer {
        let scan = async { Ok(self.submitter.cordon.wait_for(submitted?, VERDICT_TIME).await?) };
        scan.await.map_or_else(Answer::error::<Refusal>, |scan| Answer::of(&scan))
    }
}

impl Input {
    /// The command, and what ends its reply. `z` before it means a NUL, and `n` a line break.
    async fn command(&mut self) -> io::Result<(Vec<u8>, char)> {
        let first = self.reader.read_u8().await?;
        let is_bare = !matches!(first, b'z' | b'n');
        let end: u8 = if first == b'z' { 0 } else { b'\n' };
        let mut command = if is_bare { vec![first] } else { Vec::new() };
        while command.len() < MAX_COMMAND_BYTES {
            match timeout(if is_bare { BARE_TIME } else { self.stall_limit }, self.reader.read_u8())
                .await
            {
                Ok(Ok(byte)) if byte == end => break,
                Ok(Ok(byte)) => command.push(byte),
                _ if is_bare => break,
                ended => return ended?.map(|_| Default::default()),
            }
        }
        command.pop_if(|last| end == b'\n' && *last == b'\r');
        Ok((command, end.into()))
    }

    /// It comes with one byte after its command.
    async fn descriptor(&mut self) -> Option<File> {
        let _ = timeout(self.stall_limit, self.reader.read_u8()).await;
        self.descriptors.borrow_mut().pop_front().map(File::from)
    }

    fn stream(&mut self) -> impl Stream<Item = io::Result<Bytes>> {
        self.bytes_left = Some(0);
        stream::try_unfold(self, async |input| Ok(input.chunk().await?.map(|chunk| (chunk, input))))
    }

    /// `None` after the chunk of no length. A stream that ends otherwise is not the file.
    async fn chunk(&mut self) -> io::Result<Option<Bytes>> {
        let silence = self.stall_limit * STREAM_PATIENCE;
        if self.bytes_left == Some(0) {
            let length = timeout(silence, self.reader.read_u32()).await??;
            self.bytes_left = Some(length).filter(|length| *length > 0);
        }
        let Some(left) = &mut self.bytes_left else { return Ok(None) };
        let arrived = timeout(silence, self.reader.fill_buf()).await??;
        if arrived.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let chunk = Bytes::copy_from_slice(&arrived[..arrived.len().min(*left as usize)]);
        self.reader.consume(chunk.len());
        *left -= chunk.len() as u32;
        Ok(Some(chunk))
    }

    async fn skip_stream(&mut self) -> io::Result<()> {
        while self.chunk().await?.is_some() {}
        Ok(())
    }
}
