//! The directories of tags in a TIFF file, of which EXIF is made too.

use crate::bytes::Fields;

/// No ordinary directory has more, and false counts would make a search slow.
const MAX_ENTRIES: usize = 1024;
const MAX_DIRECTORIES: usize = 10_000;

#[derive(Clone, Copy)]
pub(crate) struct Tiff<'a> {
    pub bytes: &'a [u8],
    pub is_little_endian: bool,
    /// How many bytes an offset takes: 4, or 8 in BigTIFF.
    pub offset_bytes: usize,
}

pub(crate) struct Entry<'a> {
    pub tag: usize,
    pub kind: usize,
    pub count: usize,
    /// Empty if it lies outside the file.
    pub value: &'a [u8],
}

impl<'a> Tiff<'a> {
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let is_big = matches!(bytes.array(2)?, [b'+', 0] | [0, b'+']);
        Some(Self {
            bytes,
            is_little_endian: bytes.starts_with(b"II"),
            offset_bytes: if is_big { 8 } else { 4 },
        })
    }

    /// How many bytes a directory's count of entries takes.
    pub fn count_bytes(self) -> usize {
        if self.offset_bytes == 8 { 8 } else { 2 }
    }

    fn number(self, field: &[u8]) -> usize {
        let append = |number: usize, byte: &u8| number << 8 | usize::from(*byte);
        if self.is_little_endian {
            field.iter().rev().fold(0, append)
        } else {
            field.iter().fold(0, append)
        }
    }

    /// The entries at this offset, and the offset of the next directory, which is 0 after the last.
    pub fn directory(self, at: usize) -> Option<(Vec<Entry<'a>>, usize)> {
        let (size, count_bytes) = (self.offset_bytes, self.count_bytes());
        let count = Some(self.number(self.bytes.span(at, count_bytes)?))
            .filter(|count| *count <= MAX_ENTRIES)?;
        let table = self.bytes.span(at + count_bytes, count * (4 + 2 * size))?;
        let entries = table.chunks(4 + 2 * size).map(|entry| {
            let [tag, kind, count] =
                [0..2, 2..4, 4..4 + size].map(|field| self.number(&entry[field]));
            let (length, field) = (count.saturating_mul(value_bytes(kind)), &entry[4 + size..]);
            let value = field.get(..length).or_else(|| self.bytes.span(self.number(field), length));
            Entry { tag, kind, count, value: value.unwrap_or_default() }
        });
        let next = self
            .bytes
            .span(at + count_bytes + table.len(), size)
            .map_or(0, |field| self.number(field));
        Some((entries.collect(), next))
    }

    /// One for each page.
    pub fn directories(self) -> impl Iterator<Item = Vec<Entry<'a>>> {
        let mut at = self
            .bytes
            .span(self.offset_bytes, self.offset_bytes)
            .map_or(0, |field| self.number(field));
        let mut seen = std::collections::HashSet::new();
        std::iter::from_fn(move || {
            let (entries, next) = (at != 0 && seen.len() < MAX_DIRECTORIES && seen.insert(at))
                .then(|| self.directory(at))??;
            at = next;
            Some(entries)
        })
    }

    /// The values of an entry that holds whole numbers.
    pub fn numbers(self, entry: &Entry<'a>) -> impl Iterator<Item = usize> + use<'a> {
        entry.value.chunks(value_bytes(entry.kind)).map(move |field| self.number(field))
    }
}

fn value_bytes(kind: usize) -> usize {
    match kind {
        3 | 8 => 2,
        4 | 9 | 11 | 13 => 4,
        5 | 10 | 12 | 16..=18 => 8,
        _ => 1,
    }
}
