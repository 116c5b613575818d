//! The bytes that are being read: in memory when they are few, and else in a mapped file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use memmap2::{Mmap, MmapOptions};

use super::{ReadError, ReadResult};
use crate::bytes::is_all_zero;
use crate::scratch;

/// More than this goes to scratch space, so memory does not follow a member's size.
pub(crate) const IN_MEMORY_BYTES: u64 = 4 << 20;
const CHUNK_BYTES: usize = 256 << 10;

pub(crate) enum Content {
    Memory(Vec<u8>),
    Mapped(Mmap, Backing),
}

/// The file behind mapped bytes.
pub(crate) enum Backing {
    /// A file of exactly these bytes, which saves a copy when a helper needs one.
    OwnFile(File),
    /// The file of unpacked parts, from this offset.
    Unpacked(u64),
    /// No descriptor is kept: a process has few, and a helper may not be able to use this one.
    Closed,
}

impl Content {
    pub fn map(file: File) -> io::Result<Self> {
        Ok(Self::Mapped(map_from(&file, 0)?, Backing::OwnFile(file)))
    }

    pub fn map_and_close(file: File) -> io::Result<Self> {
        Ok(Self::Mapped(map_from(&file, 0)?, Backing::Closed))
    }

    pub fn blob(&self) -> Blob<'_> {
        match self {
            Self::Memory(bytes) => bytes.as_slice().into(),
            Self::Mapped(map, backing) => Blob { bytes: map, backing },
        }
    }
}

fn map_from(file: &File, start: u64) -> io::Result<Mmap> {
    // SAFETY: the file is a finished upload or a scratch file, and nothing writes to the bytes
    // that are mapped.
    unsafe { MmapOptions::new().offset(start).map(file) }
}

impl AsRef<[u8]> for Content {
    fn as_ref(&self) -> &[u8] {
        self.blob().bytes
    }
}

/// Borrowed [`Content`].
#[derive(Clone, Copy)]
pub(crate) struct Blob<'a> {
    pub bytes: &'a [u8],
    backing: &'a Backing,
}

impl<'a> From<&'a [u8]> for Blob<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self { bytes, backing: &Backing::Closed }
    }
}

impl Blob<'_> {
    pub fn to_content(self) -> ReadResult<Content> {
        if self.bytes.len() as u64 <= IN_MEMORY_BYTES {
            return Ok(Content::Memory(self.bytes.to_vec()));
        }
        Content::map(self.to_file()?).map_err(ReadError::scratch)
    }

    pub fn to_file(self) -> ReadResult<File> {
        match self.backing {
            Backing::OwnFile(file) => file.try_clone(),
            _ => scratch::unnamed_file().and_then(|file| append(&file, self.bytes).map(|()| file)),
        }
        .map_err(ReadError::scratch)
    }

    pub(super) fn addresses(self) -> Range<usize> {
        let start = self.bytes.as_ptr().addr();
        start..start + self.bytes.len()
    }

    /// Its offset in the file of unpacked parts, to which it is appended unless it is there already.
    pub(super) fn place_in(self, mut unpacked: &File) -> io::Result<u64> {
        if let Backing::Unpacked(start) = self.backing {
            return Ok(*start);
        }
        let start = unpacked.stream_position()?;
        append(unpacked, self.bytes).map(|()| start)
    }
}

/// What a stream gave.
pub(super) struct Unpacked {
    pub content: Content,
    /// How much was taken from the stream, which is more than `content` if that is cut short.
    pub expanded_bytes: u64,
    pub is_cut_short: bool,
    /// The stream's own error, if it broke.
    pub ending: io::Result<()>,
}

/// Reads a stream to its end. Of one that is longer than `max_bytes`, it keeps `start_bytes`.
/// Large content goes straight into the file of unpacked parts, if there is one.
pub(super) fn unpack(
    stream: &mut dyn Read,
    max_bytes: u64,
    start_bytes: u64,
    unpacked: Option<&File>,
) -> io::Result<Unpacked> {
    let (mut stream, mut chunk) = (stream.take(max_bytes + 1), Vec::new());
    let mut ending = stream.by_ref().take(IN_MEMORY_BYTES).read_to_end(&mut chunk).map(drop);
    let mut spill = None;
    if chunk.len() as u64 == IN_MEMORY_BYTES {
        let mut file = unpacked.map_or_else(scratch::unnamed_file, File::try_clone)?;
        let start = file.stream_position()?;
        while !chunk.is_empty() {
            append(&file, &chunk)?;
            chunk.clear();
            let mut next = stream.by_ref().take(CHUNK_BYTES as u64);
            ending = ending.and_then(|()| next.read_to_end(&mut chunk).map(drop));
        }
        spill = Some((file, start));
    }
    let expanded_bytes = max_bytes + 1 - stream.limit();
    let is_cut_short = expanded_bytes > max_bytes;
    let kept_bytes = if is_cut_short { start_bytes } else { expanded_bytes };
    chunk.truncate(kept_bytes as usize);
    let content = match spill {
        None => Content::Memory(chunk),
        Some((file, start)) => {
            end_at(&file, SeekFrom::Start(start + kept_bytes))?;
            match unpacked {
                Some(_) => Content::Mapped(map_from(&file, start)?, Backing::Unpacked(start)),
                None => Content::map(file)?,
            }
        }
    };
    Ok(Unpacked { content, expanded_bytes, is_cut_short, ending })
}

/// Zeros, which most bombs are made of, are left as holes and take no disk.
fn append(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    bytes.chunks(CHUNK_BYTES).try_for_each(|chunk| match is_all_zero(chunk) {
        true => end_at(file, SeekFrom::Current(chunk.len() as i64)),
        false => file.write_all(chunk),
    })
}

fn end_at(mut file: &File, position: SeekFrom) -> io::Result<()> {
    let end = file.seek(position)?;
    file.set_len(end)
}
