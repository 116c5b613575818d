//! Receiving a file's bytes into the spool.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use cordon_domain::{
    AccountId, BlockList, FileInfo, Hash, PerEngine, Rules, Scan, Timestamp, UploadId,
};
use cordon_engines::{Source, identify};
use cordon_memory::MemoryBudget;
use cordon_store::{Content, SpoolWriter, Store};

use crate::engine::PoolClient;
use crate::scan::{ReceivedFile, SpooledUpload};
use crate::support::capacity::{Capacity, Permit, Resource};
use crate::support::ids::IdSource;
use crate::support::storage::Storage;
use crate::{Clock, Error, Metrics};

/// Bytes go to the disk in blocks of this size.
const BLOCK_BYTES: usize = 256 << 10;
const MAX_FILE_NAME_CHARS: usize = 255;

/// What it takes to receive a file, whether a request brings it or its scan fetches it.
pub(crate) struct Intake {
    pub(crate) max_bytes: u64,
    pub(crate) min_free_disk_bytes: u64,
    pub(crate) rules: Rules,
    pub(crate) store: Arc<Store>,
    pub(crate) storage: Storage,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) memory: Arc<MemoryBudget>,
    pub(crate) capacity: Arc<Capacity>,
    pub(crate) ids: IdSource,
    pub(crate) pools: PerEngine<PoolClient>,
    pub(crate) metrics: Arc<Metrics>,
}

/// An upload in progress. Dropping it deletes what it has received.
pub struct UploadSink {
    intake: Arc<Intake>,
    account: AccountId,
    max_bytes: u64,
    /// `None` after an error.
    writer: Option<SpoolWriter>,
    block: Vec<u8>,
    spool_bytes: Permit,
    started_at: Timestamp,
}

/// A file that has arrived in full. Dropping it deletes it.
pub struct Upload {
    content: Content,
    hash: Hash,
    name: Option<String>,
    media_type: &'static str,
    spool_bytes: Permit,
}

impl Intake {
    /// Lets `read` take a request's body, within the limits on uploads.
    pub(crate) async fn receive<T, E: From<Error>>(
        self: &Arc<Self>,
        account: AccountId,
        max_bytes: u64,
        read: impl AsyncFnOnce(UploadSink) -> Result<T, E>,
    ) -> Result<T, E> {
        self.require_memory()?;
        let _uploading = self.capacity.take(account, Resource::Uploads, 1)?;
        let started_at = self.clock.now();
        let sink = UploadSink {
            intake: Arc::clone(self),
            account,
            max_bytes,
            writer: Some(self.store.spool().writer(UploadId(self.ids.next(started_at)))),
            block: Vec::new(),
            spool_bytes: self.capacity.take(account, Resource::SpoolBytes, 0)?,
            started_at,
        };
        read(sink).await
    }

    /// Receives a file that a scan has fetched or made, and syncs it. It is deleted when dropped,
    /// unless it has been kept.
    pub(crate) async fn receive_for<E: From<Error>>(
        self: &Arc<Self>,
        scan: &Scan,
        read: impl AsyncFnOnce(UploadSink) -> Result<Upload, E>,
    ) -> Result<ReceivedFile, E> {
        let upload = self.receive(scan.key.account, self.max_bytes, read).await?;
        let (intake, scan) = (self.clone(), scan.clone());
        let make_durable = move |_: &_| {
            let arrival = intake.arrival(&scan, upload)?;
            Ok::<_, Error>(arrival.upload.content.sync().map(|()| arrival)?)
        };
        Ok(self.storage.offload(make_durable).await?)
    }

    pub(crate) fn require_memory(&self) -> Result<(), Error> {
        match self.memory.is_exhausted() {
            true => Err(Error::Overloaded("requests for the server's memory")),
            false => Ok(()),
        }
    }

    /// Beside the reserve for the database, an account must leave a quarter as much as it holds, so
    /// that it cannot fill a small disk against everyone else.
    pub(crate) fn require_disk_space(&self, account: AccountId) -> Result<(), Error> {
        let free = self.store.spool().free_bytes()?;
        let held = self.capacity.held(Resource::SpoolBytes, Some(account));
        let needed = self.min_free_disk_bytes.saturating_add(held / 4);
        if free < needed { Err(Error::DiskFull) } else { Ok(()) }
    }

    pub(crate) fn arrival(&self, scan: &Scan, upload: Upload) -> Result<ReceivedFile, Error> {
        let account = scan.key.account;
        let (Upload { content, hash, name, media_type, spool_bytes, .. }, now) =
            (upload, self.clock.now());
        let file = FileInfo {
            upload: content.id(),
            hash,
            size_bytes: content.size_bytes(),
            name,
            media_type: media_type.to_owned(),
            received_at: now,
        };
        let (decision, revision) = self.store.decisions_at_arrival(account, &hash)?;
        // A look into the cache needs only the list's revision.
        let block_list = BlockList { revision, ..BlockList::default() };
        let cached = (self.pools.iter()).filter_map(|(engine, pool)| {
            let options = scan.check_options(engine, &self.rules, block_list.clone());
            Some((engine, pool.cached(&self.store, account, &hash, &options, now)?))
        });
        let _file = self.capacity.force(account, Resource::Files, 1);
        let upload = Arc::new(SpooledUpload { content: Arc::new(content), spool_bytes, _file });
        let cached = cached.collect();
        Ok(ReceivedFile { file, decision, cached, upload })
    }

    /// The bytes must be on disk before the record that names them.
    pub(crate) async fn make_durable(&self, upload: &SpooledUpload) -> Result<(), Error> {
        let content = upload.content.clone();
        Ok(self.storage.offload(move |_| content.sync().map(|()| content.keep())).await?)
    }
}

impl UploadSink {
    pub fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    pub async fn write(&mut self, chunk: &[u8]) -> Result<(), Error> {
        let max_bytes = self.max_bytes;
        if self.spool_bytes.amount() + chunk.len() as u64 > max_bytes {
            return Err(Error::TooLarge(max_bytes));
        }
        self.spool_bytes.grow(chunk.len() as u64)?;
        self.block.extend_from_slice(chunk);
        if self.block.len() >= BLOCK_BYTES {
            self.writer = Some(self.write_block(Ok).await?);
        }
        Ok(())
    }

    /// Takes the rest of a local file, and shows each chunk to `observe`.
    pub(crate) async fn write_file(
        &mut self,
        file: File,
        mut observe: impl FnMut(&[u8]),
    ) -> Result<(), Error> {
        let file = Arc::new(file);
        loop {
            let (file, mut chunk) = (file.clone(), Vec::with_capacity(BLOCK_BYTES));
            let read =
                move |_: &_| file.take(BLOCK_BYTES as u64).read_to_end(&mut chunk).map(|_| chunk);
            let chunk = self.intake.storage.offload(read).await?;
            if chunk.is_empty() {
                return Ok(());
            }
            observe(&chunk);
            self.write(&chunk).await?;
        }
    }

    pub async fn finish(mut self, name: Option<&str>) -> Result<Upload, Error> {
        let finish = |writer: SpoolWriter| {
            let (content, hash) = writer.finish();
            Ok((identify(Source::File(content.path()))?, content, hash))
        };
        let (media_type, content, hash) = self.write_block(finish).await?;
        self.intake.metrics.observe_stage("upload", self.intake.clock.now().since(self.started_at));
        let name = name.and_then(kept_name);
        Ok(Upload { content, hash, name, media_type, spool_bytes: self.spool_bytes })
    }

    /// `then` runs on the disk's thread too.
    async fn write_block<T: Send + 'static>(
        &mut self,
        then: fn(SpoolWriter) -> io::Result<T>,
    ) -> Result<T, Error> {
        let failed = || Error::Storage("the upload already failed".to_owned());
        let (mut writer, block) =
            (self.writer.take().ok_or_else(failed)?, std::mem::take(&mut self.block));
        self.intake.require_disk_space(self.account)?;
        let appended =
            self.intake.storage.offload(move |_| writer.append(&block).and_then(|()| then(writer)));
        Ok(appended.await?)
    }
}

impl Upload {
    pub(crate) fn hash(&self) -> Hash {
        self.hash
    }

    pub(crate) fn content(&self) -> &Content {
        &self.content
    }

    pub(crate) fn into_content(self) -> (Content, Permit) {
        (self.content, self.spool_bytes)
    }

    pub(crate) fn media_type(&self) -> &'static str {
        self.media_type
    }
}

/// A long name loses its middle, since rules go by its end.
pub(crate) fn kept_name(name: &str) -> Option<String> {
    const END_CHARS: usize = 32;
    let mut chars: Vec<char> = name.chars().collect();
    if chars.len() > MAX_FILE_NAME_CHARS {
        chars.drain(MAX_FILE_NAME_CHARS - END_CHARS..chars.len() - END_CHARS);
    }
    (!chars.is_empty()).then(|| chars.into_iter().collect())
}
