//! One client's commands.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use cordon_actors::{Cordon, Error, SubmitOptions, UploadSink};
use cordon_domain::{AccountId, EngineKind, ScanKey, ScanRequest};
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::time::timeout;

use super::{Connection, replies};

const COMMANDS: &str = "PING VERSION VERSIONCOMMANDS INSTREAM IDSESSION END";
const MAX_COMMAND_BYTES: usize = 4096;
const BUFFER_BYTES: usize = 64 << 10;
/// The commands of one session that may be unanswered.
const MAX_OPEN: u32 = 32;
const VERDICT_TIME: Duration = Duration::from_secs(3600);
/// A stream may be silent for this many times `upload.stall_secs`, which by default is clamd's 120 s.
const STREAM_PATIENCE: u32 = 4;
/// How long the rest of a command without a prefix is awaited. Some clients never end it.
const BARE_TIME: Duration = Duration::from_millis(50);

pub(super) struct Service {
    pub(super) cordon: Cordon,
    pub(super) account: AccountId,
    pub(super) request: ScanRequest,
    pub(super) stall_limit: Duration,
    /// A submission may have used up the quota, or the last of some capacity.
    pub(super) submitted: Notify,
}

struct Input {
    reader: BufReader<ReadHalf<Box<dyn Connection>>>,
    stall_limit: Duration,
    /// Of the stream's current chunk. `None` once the stream has ended.
    bytes_left: Option<u32>,
}

enum Refusal {
    Service(Error),
    Client(io::Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Service(error)
    }
}

type Reply<'a> = LocalBoxFuture<'a, String>;

impl Service {
    /// In a session, files are scanned while the next are read, and each is answered when it is done.
    pub(super) async fn converse(&self, connection: Box<dyn Connection>) -> io::Result<()> {
        let (reader, mut writer) = tokio::io::split(connection);
        let reader = BufReader::with_capacity(BUFFER_BYTES, reader);
        let input = Input { reader, stall_limit: self.stall_limit, bytes_left: None };
        let (sender, mut asked) = mpsc::unbounded_channel::<Reply<'_>>();
        let answer = async {
            let mut open = FuturesUnordered::new();
            loop {
                tokio::select! {
                    Some(reply) = asked.recv() => open.push(reply),
                    Some(text) = open.next() => timeout(self.stall_limit, writer.write_all(text.as_bytes())).await??,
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
                tokio::time::sleep(self.stall_limit).await;
            };
            tokio::select! {
                waiting = input.reader.fill_buf() => drop(waiting?),
                () = idle => return Ok(()),
            }
            let (command, end) = input.command().await?;
            let place = room.clone().acquire_owned().await;
            let said = |text: String| -> Reply<'a> { Box::pin(std::future::ready(text)) };
            let reply = match command.split(' ').next().unwrap_or_default() {
                "IDSESSION" if number.is_none() => {
                    number = Some(0);
                    continue;
                }
                "END" => return Ok(()),
                "PING" => said("PONG".into()),
                "VERSION" => said(self.version()),
                "VERSIONCOMMANDS" => said(format!("{}| COMMANDS: {COMMANDS}", self.version())),
                "INSTREAM" => match self.submit(&mut input).await {
                    Ok(key) => Box::pin(async move {
                        let scan = self.cordon.wait_for(key, VERDICT_TIME).await;
                        scan.map_or_else(replies::error, |scan| replies::verdict(&scan))
                    }),
                    Err(Refusal::Client(error)) => return Err(error),
                    Err(Refusal::Service(error)) => {
                        // Most clients read no reply until they have sent all of the file.
                        timeout(VERDICT_TIME, input.skip_stream()).await??;
                        said(match error {
                            Error::TooLarge(_) => replies::error("INSTREAM size limit exceeded"),
                            other => replies::error(other),
                        })
                    }
                },
                _ => said(replies::error(
                    "UNKNOWN COMMAND, since this server takes files only by INSTREAM",
                )),
            };
            number = number.map(|last| last + 1);
            let prefix = number.map(|number| format!("{number}: ")).unwrap_or_default();
            let _ = replies.send(Box::pin(async move {
                let (text, _place) = (reply.await, place);
                format!("{prefix}{text}{end}")
            }));
            if number.is_none() {
                return Ok(());
            }
        }
    }

    /// Clients parse ClamAV's own form of it.
    fn version(&self) -> String {
        let engines = self.cordon.engines();
        engines
            .get(EngineKind::VIRUS)
            .and_then(|status| status.version.clone())
            .unwrap_or("ClamAV".into())
    }

    async fn submit(&self, input: &mut Input) -> Result<ScanKey, Refusal> {
        input.bytes_left = Some(0);
        let account = self.cordon.account(self.account)?;
        if account.disabled {
            return Err(Error::AccountDisabled.into());
        }
        let receive = async |mut sink: UploadSink| {
            while let Some(chunk) = input.chunk().await.map_err(Refusal::Client)? {
                sink.write(&chunk).await?;
            }
            Ok::<_, Refusal>((self.request.clone(), Some(sink.finish(None).await?)))
        };
        let submitted = self.cordon.submit(&account, SubmitOptions::default(), receive).await;
        self.submitted.notify_one();
        Ok(submitted?.scan.key)
    }
}

impl Input {
    /// The command, and what ends its reply. `z` before it means a NUL, and `n` a line break.
    async fn command(&mut self) -> io::Result<(String, char)> {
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
        Ok((String::from_utf8_lossy(command.trim_ascii()).into_owned(), end.into()))
    }

    /// `None` after the chunk of no length. A stream that ends otherwise is not the file.
    async fn chunk(&mut self) -> io::Result<Option<Vec<u8>>> {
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
        let chunk = arrived[..arrived.len().min(*left as usize)].to_vec();
        self.reader.consume(chunk.len());
        *left -= chunk.len() as u32;
        Ok(Some(chunk))
    }

    async fn skip_stream(&mut self) -> io::Result<()> {
        while self.chunk().await?.is_some() {}
        Ok(())
    }
}
