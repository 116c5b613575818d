//! The watermark: a file that counts the writes which the database must hold.
//!
//! A damaged entry at the journal's end looks just like a write that a power cut tore. This file
//! tells them apart: it is written after the journal's sync and before the reply. It is synced
//! only at checkpoints, so after a power cut it may lag, but it is never ahead.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

const FILE_NAME: &str = "reach";

/// The counts are those of [`Totals::writes`](crate::records::Totals).
#[derive(Clone, Copy, Default)]
pub(super) struct Watermark {
    /// Writes that anyone may have been told of.
    pub(super) reported: u64,
    /// Writes that were in sled's own files at the last checkpoint.
    pub(super) checkpointed: u64,
    /// The length of sled's log then.
    pub(super) log_bytes: u64,
}

impl Watermark {
    /// `None` if the file is missing or damaged, which loses no data.
    pub(super) fn read(folder: &Path) -> Option<Self> {
        let bytes = fs::read(folder.join(FILE_NAME)).ok()?;
        let words: Vec<u64> = bytes.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect();
        let [reported, checkpointed, log_bytes, ..] = words[..] else { return None };
        Some(Self { reported, checkpointed, log_bytes })
            .filter(|watermark| bytes.starts_with(&watermark.encode()))
    }

    pub(super) fn open_file(folder: &Path) -> io::Result<File> {
        OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(folder.join(FILE_NAME))
    }

    pub(super) fn write(&self, file: &File) -> io::Result<()> {
        file.write_all_at(&self.encode(), 0)
    }

    fn encode(&self) -> Vec<u8> {
        let words = [self.reported, self.checkpointed, self.log_bytes].map(u64::to_be_bytes);
        [words.as_flattened(), &crc32fast::hash(words.as_flattened()).to_be_bytes()].concat()
    }
}
