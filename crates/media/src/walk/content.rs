//! The bytes being read: in memory when few, else in a mapped file.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use memmap2::Mmap;

use super::{Fault, Outcome};
use crate::bytes::is_all_zero;
use crate::scratch;

/// More than this goes to scratch space, so memory does not follow a member's size.
pub(crate) const IN_MEMORY_BYTES: u64 = 4 << 20;

pub(crate) enum Content {
    Memory(Vec<u8>),
    Mapped(Mmap, Option<File>),
}

impl Content {
    pub fn map(file: File) -> io::Result<Self> {
        Ok(Self::Mapped(Self::mapping(&file)?, Some(file)))
    }

    /// Keeps no descriptor: a process has few, and a helper may not be able to use this one.
    pub fn map_only(file: File) -> io::Result<Self> {
        Ok(Self::Mapped(Self::mapping(&file)?, None))
    }

    fn mapping(file: &File) -> io::Result<Mmap> {
        // SAFETY: the file is a finished upload or this process's own scratch file, and nothing
        // writes to either while it is mapped.
        unsafe { Mmap::map(file) }
    }

    pub fn blob(&self) -> Blob<'_> {
        match self {
            Self::Memory(bytes) => bytes.as_slice().into(),
            Self::Mapped(map, file) => Blob { bytes: map, file: file.as_ref() },
        }
    }
}

impl AsRef<[u8]> for Content {
    fn as_ref(&self) -> &[u8] {
        self.blob().bytes
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Blob<'a> {
    pub bytes: &'a [u8],
    /// A file of exactly these bytes, which saves a copy when a helper needs one.
    file: Option<&'a File>,
}

impl<'a> From<&'a [u8]> for Blob<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self { bytes, file: None }
    }
}

impl Blob<'_> {
    pub fn to_content(self) -> Outcome<Content> {
        if self.bytes.len() as u64 <= IN_MEMORY_BYTES {
            return Ok(Content::Memory(self.bytes.to_vec()));
        }
        Content::map(self.to_file()?).map_err(Fault::scratch)
    }

    pub fn to_file(self) -> Outcome<File> {
        let copy = || {
            let mut file = scratch::unnamed_file()?;
            file.write_all(self.bytes)?;
            Ok(file)
        };
        self.file.map_or_else(copy, File::try_clone).map_err(Fault::scratch)
    }
}

/// Content on its way to scratch space. Zeros, which most bombs are made of, take no disk.
pub(super) struct Spill {
    file: File,
    length: u64,
}

impl Spill {
    pub fn new() -> Outcome<Self> {
        Ok(Self { file: scratch::unnamed_file().map_err(Fault::scratch)?, length: 0 })
    }

    pub fn append(&mut self, bytes: &[u8]) -> Outcome {
        if !is_all_zero(bytes) {
            self.file.write_all_at(bytes, self.length).map_err(Fault::scratch)?;
        }
        self.length += bytes.len() as u64;
        Ok(())
    }

    pub fn finish(self) -> Outcome<Content> {
        let sized = self.file.set_len(self.length);
        sized.and_then(|()| Content::map(self.file)).map_err(Fault::scratch)
    }
}
