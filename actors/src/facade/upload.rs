//! Receiving a file's bytes into the spool.

use std::io;
use std::sync::Arc;

use cordon_domain::{AccountId, FileInfo, Hash, Scan, Standing, Timestamp, UploadId};
use cordon_engines::{FileType, SNIFF_BYTES, Source, identify, sniff};
use cordon_store::{Content, SpoolWriter};

use super::Cordon;
use crate::Error;
use crate::scan::{Arrival, SpooledUpload};
use crate::support::capacity::{Permit, Resource};

/// Bytes go to the disk in blocks of this size.
const BLOCK_BYTES: usize = 256 << 10;
const MAX_FILE_NAME_CHARS: usize = 255;

/// An upload in progress. Dropping it deletes what it has received.
pub struct UploadSink {
    cordon: Cordon,
    account: AccountId,
    max_bytes: u64,
    /// `None` after an error.
    writer: Option<SpoolWriter>,
    block: Vec<u8>,
    file_type: Option<FileType>,
    spool_bytes: Permit,
    started_at: Timestamp,
}

/// A file that has arrived in full. Dropping it deletes it.
pub struct Upload {
    content: Content,
    hash: Hash,
    name: Option<String>,
    file_type: FileType,
    media_type: &'static str,
    spool_bytes: Permit,
}

impl Cordon {
    pub fn max_upload_bytes(&self) -> u64 {
        self.0.settings.max_upload_bytes
    }

    /// Lets `read` take a request's body, within the limits on uploads.
    pub(super) async fn receive<T, E: From<Error>>(
        &self,
        account: AccountId,
        max_bytes: u64,
        read: impl AsyncFnOnce(UploadSink) -> Result<T, E>,
    ) -> Result<T, E> {
        if self.0.memory.is_exhausted() {
            return Err(Error::Overloaded("requests for the server's memory").into());
        }
        let _uploading: Permit = self.0.capacity.take(account, Resource::Uploads, 1)?;
        let started_at: Timestamp = self.now();
        let sink = UploadSink {
            cordon: self.clone(),
            account,
            max_bytes,
            writer: Some(self.0.store.spool().writer(UploadId(self.0.ids.next(started_at)))),
            block: Vec::new(),
            file_type: None,
            spool_bytes: self.0.capacity.take(account, Resource::SpoolBytes, 0)?,
            started_at,
        };
        read(sink).await
    }

    /// Beside the reserve for the database, an account must leave a quarter as much as it holds, so
    /// that it cannot fill a small disk against everyone else.
    pub(super) fn require_disk_space(&self, account: AccountId) -> Result<(), Error> {
        let free: u64 = self.0.store.spool().free_bytes()?;
        let held: u64 = self.0.capacity.held(Resource::SpoolBytes, Some(account));
        let needed: u64 = self.0.settings.limits.min_free_disk_bytes.saturating_add(held / 4);
        if free < needed { Err(Error::DiskFull) } else { Ok(()) }
    }

    pub(super) fn arrival(&self, scan: &Scan, upload: Upload) -> Result<Arrival, Error> {
        let account: AccountId = scan.key.account;
        let (Upload { content, hash, name, media_type, spool_bytes, .. }, now) =
            (upload, self.now());
        let file = FileInfo {
            upload: content.id(),
            hash,
            size_bytes: content.size_bytes(),
            name,
            media_type: media_type.to_owned(),
            received_at: now,
        };
        let standing: Standing = self.0.store.standing(account, &hash)?;
        let cached = (self.0.pools.iter()).filter_map(|(engine, pool)| {
            let inquiry = scan.inquiry(engine, standing);
            Some((engine, pool.cached(&self.0.store, account, &hash, inquiry, now)?))
        });
        let _file: Permit = self.0.capacity.force(account, Resource::Files, 1);
        let upload = Arc::new(SpooledUpload { content: Arc::new(content), spool_bytes, _file });
        Ok(Arrival { file, standing, cached: cached.collect(), upload })
    }

    /// The bytes must be on disk before the record that names them.
    pub(super) async fn make_durable(&self, upload: &SpooledUpload) -> Result<(), Error> {
        let content: Arc<Content> = Arc::clone(&upload.content);
        Ok(self.0.storage.offload(move |_| content.sync().map(|()| content.keep())).await?)
    }
}

impl UploadSink {
    pub fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    pub async fn write(&mut self, chunk: &[u8]) -> Result<(), Error> {
        let max_bytes: u64 = self.max_bytes;
        if self.spool_bytes.amount() + chunk.len() as u64 > max_bytes {
            return Err(Error::TooLarge(max_bytes));
        }
        self.spool_bytes.grow(chunk.len() as u64)?;
        self.block.extend_from_slice(chunk);
        if self.block.len() >= BLOCK_BYTES {
            self.writer = Some(self.write_block(Ok).await?.0);
        }
        Ok(())
    }

    pub async fn finish(mut self, name: Option<&str>) -> Result<Upload, Error> {
        let finish = |writer: SpoolWriter| {
            let (content, hash) = writer.finish();
            Ok((identify(Source::File(content.path()))?, content, hash))
        };
        let ((media_type, content, hash), file_type) = self.write_block(finish).await?;
        self.cordon.metrics().observe_stage("upload", self.cordon.now().since(self.started_at));
        let name: Option<String> = name.and_then(kept_name);
        Ok(Upload { content, hash, name, file_type, media_type, spool_bytes: self.spool_bytes })
    }

    /// `then` runs on the disk's thread too.
    async fn write_block<T: Send + 'static>(
        &mut self,
        then: fn(SpoolWriter) -> io::Result<T>,
    ) -> Result<(T, FileType), Error> {
        let head: &[u8] = &self.block[..self.block.len().min(SNIFF_BYTES)];
        let file_type: FileType = *self.file_type.get_or_insert_with(|| sniff(head));
        let failed = || Error::Storage("the upload already failed".to_owned());
        let (mut writer, block) =
            (self.writer.take().ok_or_else(failed)?, std::mem::take(&mut self.block));
        self.cordon.require_disk_space(self.account)?;
        let appended = self
            .cordon
            .0
            .storage
            .offload(move |_| writer.append(&block).and_then(|()| then(writer)));
        Ok((appended.await?, file_type))
    }
}

impl Upload {
    pub(super) fn hash(&self) -> Hash {
        self.hash
    }

    /// As far as the file's beginning tells.
    pub(super) fn file_type(&self) -> FileType {
        self.file_type
    }
}

/// A long name loses its middle, since rules go by its end.
pub(super) fn kept_name(name: &str) -> Option<String> {
    const END_CHARS: usize = 32;
    let mut chars: Vec<char> = name.chars().collect();
    if chars.len() > MAX_FILE_NAME_CHARS {
        chars.drain(MAX_FILE_NAME_CHARS - END_CHARS..chars.len() - END_CHARS);
    }
    (!chars.is_empty()).then(|| chars.into_iter().collect())
}
