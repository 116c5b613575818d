//! TIFF, whose pages are written into a new file with only the tags that describe their pixels.

use std::ops::RangeInclusive;

use super::{APPENDED, CAMERA_DETAILS, THUMBNAILS};
use crate::bytes::Fields;
use crate::formats::picture::ifd::{Entry, Tiff};
use crate::formats::picture::tiff::{is_camera_raw, may_be_camera_raw};
use crate::sanitize::Removed;

/// Size, layout, compression, orientation, resolution and colours.
const KEPT_TAGS: [RangeInclusive<usize>; 16] = [
    254..=259,
    262..=266,
    273..=274,
    277..=284,
    290..=293,
    296..=297,
    301..=301,
    317..=325,
    332..=332,
    334..=336,
    338..=342,
    347..=347,
    512..=512,
    529..=532,
    32995..=32998,
    34675..=34675,
];
/// The tags of the offsets and of the lengths: of strips, and of tiles.
const PIECES: [(usize, usize); 2] = [(273, 279), (324, 325)];
const SUBFILE_TYPE: usize = 254;
const COMPRESSION: usize = 259;
/// It keeps its tables at offsets that no two writers agree on.
const OLD_JPEG: usize = 6;
/// What a file may have beside its pages, as padding, and still count as tidy.
const SLACK_BYTES: usize = 256;

pub(super) fn strip(bytes: &[u8], removed: &mut Removed) -> Option<Vec<u8>> {
    // A camera's raw file cannot be developed without its metadata, so the step does not cover it.
    if is_camera_raw(bytes) || may_be_camera_raw(bytes) {
        return Some(Vec::new());
    }
    let tiff = Tiff::new(bytes)?;
    let mut writer = Writer {
        tiff,
        copy: bytes.span(0, 2 * tiff.offset_bytes)?.to_vec(),
        link_at: tiff.offset_bytes,
    };
    for (index, mut entries) in tiff.directories().enumerate() {
        let value = |tag| {
            entries
                .iter()
                .find(|entry| entry.tag == tag)
                .and_then(|entry| tiff.numbers(entry).next())
        };
        if index > 0 && value(SUBFILE_TYPE).is_some_and(|kind| kind & 1 == 1) {
            removed.insert(THUMBNAILS);
            continue;
        }
        (value(COMPRESSION) != Some(OLD_JPEG)).then_some(())?;
        let count = entries.len();
        entries.retain(|entry| {
            KEPT_TAGS.iter().any(|tags| tags.contains(&entry.tag)) && !entry.value.is_empty()
        });
        removed.extend((entries.len() < count).then_some(CAMERA_DETAILS));
        writer.add_page(&entries)?;
    }
    let has_page = writer.link_at > tiff.offset_bytes;
    removed.extend(
        (removed.is_empty() && bytes.len() > writer.copy.len() + SLACK_BYTES).then_some(APPENDED),
    );
    has_page.then_some(writer.copy)
}

struct Writer<'a> {
    tiff: Tiff<'a>,
    copy: Vec<u8>,
    /// Where the offset of the next directory belongs.
    link_at: usize,
}

impl<'a> Writer<'a> {
    fn field(&self, number: usize, length: usize) -> Vec<u8> {
        let mut field = number.to_le_bytes()[..length].to_vec();
        if !self.tiff.is_little_endian {
            field.reverse();
        }
        field
    }

    /// Gives the offset. Pieces that overlap in the file could make the copy any size.
    fn append(&mut self, bytes: &[u8]) -> Option<usize> {
        let start = self.copy.len().next_multiple_of(2);
        (start + bytes.len() <= 2 * self.tiff.bytes.len() + (1 << 20)).then_some(())?;
        self.copy.resize(start, 0);
        self.copy.extend(bytes);
        Some(start)
    }

    fn add_page(&mut self, entries: &[Entry<'a>]) -> Option<()> {
        let (tiff, size) = (self.tiff, self.tiff.offset_bytes);
        let mut table = self.field(entries.len(), tiff.count_bytes());
        for entry in entries {
            let (mut kind, mut value) = (entry.kind, entry.value.to_vec());
            if let Some((_, lengths_tag)) = PIECES.iter().find(|(tag, _)| *tag == entry.tag) {
                let lengths = entries
                    .iter()
                    .find(|other| other.tag == *lengths_tag && other.count == entry.count)?;
                (kind, value) = (if size == 8 { 16 } else { 4 }, Vec::new());
                for (start, length) in tiff.numbers(entry).zip(tiff.numbers(lengths)) {
                    let offset = self.append(tiff.bytes.after(start).up_to(length))?;
                    value.extend(self.field(offset, size));
                }
            }
            if value.len() > size {
                let offset = self.append(&value)?;
                value = self.field(offset, size);
            }
            value.resize(size, 0);
            table.extend(
                [
                    self.field(entry.tag, 2),
                    self.field(kind, 2),
                    self.field(entry.count, size),
                    value,
                ]
                .concat(),
            );
        }
        let start = self.append(&[table, vec![0; size]].concat())?;
        let link = self.field(start, size);
        self.copy[self.link_at..][..size].copy_from_slice(&link);
        self.link_at = self.copy.len() - size;
        Some(())
    }
}
