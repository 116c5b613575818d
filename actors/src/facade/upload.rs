//! Receiving a file's bytes into the spool.

use std::sync::Arc;

use bytes::BytesMut;
use cordon_domain::{AccountId, FileInfo, Hash, Timestamp, UploadId};
use cordon_engines::{FileType, SNIFF_BYTES, sniff};
use cordon_store::{Content, SpoolWriter};

use super::Cordon;
use crate::capacity::Resource;
use crate::live::{Arrival, HeldUpload};
use crate::system::System;
use crate::{Error, Permit};

/// Bytes go to the disk in blocks of this size. A smaller file need not touch it at all.
const BLOCK_BYTES: usize = 256 << 10;
/// Nor need one of up to this size, if one of the few places in memory is free.
const MAX_IN_MEMORY_BYTES: usize = 2 << 20;
const MAX_FILE_NAME_CHARS: usize = 255;

/// An upload in progress. Dropping it deletes what it has received.
pub struct UploadSink {
    system: Arc<System>,
    account: AccountId,
    /// `None` after an error.
    writer: Option<SpoolWriter>,
    block: BytesMut,
    file_type: Option<FileType>,
    spool_bytes: Permit,
    place_in_memory: Option<Permit>,
    started_at: Timestamp,
}

/// A file that has arrived in full. Dropping it deletes it.
pub struct Upload {
    content: Content,
    hash: Hash,
    name: Option<String>,
    file_type: FileType,
    spool_bytes: Permit,
    place_in_memory: Option<Permit>,
}

impl Cordon {
    /// A request must hold this while it reads a body.
    pub fn permit_upload(&self, account: AccountId) -> Result<Permit, Error> {
        self.system.capacity.take(account, Resource::Uploads, 1)
    }

    pub fn max_upload_bytes(&self) -> u64 {
        self.system.settings.max_upload_bytes
    }

    pub fn begin_upload(&self, account: AccountId) -> Result<UploadSink, Error> {
        let started_at: Timestamp = self.now();
        let id = UploadId(self.system.ids.next(started_at));
        Ok(UploadSink {
            system: Arc::clone(&self.system),
            account,
            writer: Some(self.system.store.spool().writer(id)),
            block: BytesMut::new(),
            file_type: None,
            spool_bytes: self.system.capacity.take(account, Resource::SpoolBytes, 0)?,
            place_in_memory: None,
            started_at,
        })
    }
}

impl UploadSink {
    /// Spares a file that is to stay in memory from being moved as it grows. It is only a hint.
    pub fn expect_at_most(&mut self, bytes: u64) {
        let Ok(bytes @ ..=MAX_IN_MEMORY_BYTES) = usize::try_from(bytes) else { return };
        if bytes < BLOCK_BYTES || self.take_place_in_memory() {
            self.block.reserve(bytes);
        }
    }

    pub async fn write(&mut self, chunk: &[u8]) -> Result<(), Error> {
        let max_bytes: u64 = self.system.settings.max_upload_bytes;
        if self.spool_bytes.amount() + chunk.len() as u64 > max_bytes {
            return Err(Error::TooLarge(max_bytes));
        }
        self.spool_bytes.grow(chunk.len() as u64)?;
        self.block.extend_from_slice(chunk);
        if self.block.len() < BLOCK_BYTES || self.may_stay_in_memory() {
            self.writer.as_mut().ok_or_else(already_failed)?.hash_ahead(&self.block);
            return Ok(());
        }
        self.place_in_memory = None;
        self.detect_type();
        self.system.require_disk_space(self.account)?;
        let (mut writer, mut block) = (self.take_writer()?, std::mem::take(&mut self.block));
        let append =
            move || writer.append(&block).map(|()| block.clear()).map(|()| (writer, block));
        let (writer, block) = self.system.offload(append).await?;
        (self.writer, self.block) = (Some(writer), block);
        Ok(())
    }

    pub async fn finish(mut self, name: Option<&str>) -> Result<Upload, Error> {
        let is_on_disk: bool = !self.is_all_in_block();
        let file_type: FileType = self.detect_type();
        let (writer, last) = (self.take_writer()?, self.block.freeze());
        let (content, hash) = if is_on_disk {
            self.system.offload(move || writer.finish(last)).await?
        } else {
            writer.finish(last)?
        };
        self.system.metrics.observe_stage("upload", self.system.now().since(self.started_at));
        let name = name
            .filter(|name| !name.is_empty())
            .map(|name| name.chars().take(MAX_FILE_NAME_CHARS).collect());
        let (spool_bytes, place_in_memory) = (self.spool_bytes, self.place_in_memory);
        Ok(Upload { content, hash, name, file_type, spool_bytes, place_in_memory })
    }

    fn is_all_in_block(&self) -> bool {
        self.block.len() as u64 == self.spool_bytes.amount()
    }

    fn may_stay_in_memory(&mut self) -> bool {
        if !self.is_all_in_block() || self.block.len() > MAX_IN_MEMORY_BYTES {
            return false;
        }
        if self.place_in_memory.is_none() && self.take_place_in_memory() {
            // Growing would copy it twice more. Pages that stay unused cost nothing.
            self.block.reserve(MAX_IN_MEMORY_BYTES - self.block.len());
        }
        self.place_in_memory.is_some()
    }

    fn take_place_in_memory(&mut self) -> bool {
        self.place_in_memory =
            self.system.capacity.take(self.account, Resource::PlacesInMemory, 1).ok();
        self.place_in_memory.is_some()
    }

    fn detect_type(&mut self) -> FileType {
        let head: &[u8] = &self.block[..self.block.len().min(SNIFF_BYTES)];
        *self.file_type.get_or_insert_with(|| sniff(head))
    }

    fn take_writer(&mut self) -> Result<SpoolWriter, Error> {
        self.writer.take().ok_or_else(already_failed)
    }
}

fn already_failed() -> Error {
    Error::Storage("the upload already failed".to_owned())
}

impl Upload {
    pub(super) fn hash(&self) -> Hash {
        self.hash
    }

    /// Whether the file certainly needs the classifier. An archive or document may not.
    pub(super) fn is_picture_or_video(&self) -> bool {
        self.file_type.is_picture_or_video()
    }

    pub(super) fn into_arrival(self, system: &System, account: AccountId) -> Arrival {
        let file = FileInfo {
            upload: self.content.id(),
            hash: self.hash,
            size_bytes: self.content.size_bytes(),
            name: self.name,
            media_type: self.file_type.mime().to_owned(),
            received_at: system.now(),
        };
        let mut permits =
            vec![self.spool_bytes, system.capacity.force(account, Resource::Files, 1)];
        permits.extend(self.place_in_memory);
        let upload = Arc::new(HeldUpload { content: Arc::new(self.content), _permits: permits });
        Arrival { cached: system.cached(account, &file.hash), file, upload }
    }
}
