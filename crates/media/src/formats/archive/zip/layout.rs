//! Where a zip's members lie.
//!
//! Unpackers disagree: most follow the last central directory, some the first, and streaming ones
//! the local headers. A zip library takes one of these views. A scanner needs them all.

use std::ops::Range;

use memchr::memmem;

use crate::bytes::Fields;
use crate::sniff::embedded::ZIP_MEMBER_MARK;

const DIRECTORY_MARK: &[u8] = b"PK\x01\x02";
const END_MARK: &[u8] = b"PK\x05\x06";
/// In a 32-bit field: the value is in the Zip64 extension.
const SEE_ZIP64: usize = 0xffff_ffff;

/// What a local header or a directory entry says about a member.
#[derive(Clone, Copy)]
pub(super) struct Header<'a> {
    pub name: &'a [u8],
    pub flags: usize,
    pub method: usize,
    pub crc: usize,
    pub packed_size: usize,
    pub size: usize,
    pub is_zip64: bool,
}

impl Header<'_> {
    pub fn is_encrypted(&self) -> bool {
        self.flags & 1 != 0
    }

    /// Whether the sizes and checksum follow the data, and are missing from the local header.
    pub fn is_streamed(&self) -> bool {
        self.flags & 8 != 0
    }
}

#[derive(Clone)]
pub(super) struct Directory<'a> {
    /// Each with the position of its local header, in the order of those.
    pub members: Vec<(usize, Header<'a>)>,
    /// The directory itself and its end records, without the comment.
    pub own_span: Range<usize>,
    /// Whether its offsets count from the start of the file, and fit in 32 bits.
    pub is_plain: bool,
}

/// The directories from the last to the first, leaving out those of zips stored inside another.
pub(super) fn directories(bytes: &[u8]) -> impl Iterator<Item = Directory<'_>> {
    let mut before = bytes.len();
    std::iter::from_fn(move || {
        let mut ends = memmem::rfind_iter(bytes.up_to(before), END_MARK);
        let found = ends.find_map(|end| directory(bytes, end))?;
        let first_member = found.members.first().map_or(usize::MAX, |(at, _)| *at);
        before = found.own_span.start.min(first_member);
        Some(found)
    })
}

fn directory(bytes: &[u8], end: usize) -> Option<Directory<'_>> {
    let zip64_end = zip64_end(bytes, end);
    let (stop, size, stated_start) = match zip64_end {
        Some(at) => (at, bytes.le64(at + 40)?, bytes.le64(at + 48)?),
        None => (end, bytes.le32(end + 12)?, bytes.le32(end + 16)?),
    };
    // Whatever was put before the zip has moved it away from its stated offsets.
    let (start, shift) = match stop.checked_sub(size)? {
        start if size == 0 || bytes.has(start, DIRECTORY_MARK) => {
            (start, start.wrapping_sub(stated_start))
        }
        _ if stated_start < stop && bytes.has(stated_start, DIRECTORY_MARK) => (stated_start, 0),
        _ => return None,
    };
    let mut members = Vec::new();
    // Some packers state too small a size.
    let mut rest = bytes.up_to(stop).after(start);
    while rest.starts_with(DIRECTORY_MARK) {
        let (header, offset, length) = directory_entry(rest)?;
        members.push((offset.wrapping_add(shift), header));
        rest = rest.after(length);
    }
    members.sort_by_key(|(at, _)| *at);
    Some(Directory {
        members,
        own_span: start..end + 22,
        is_plain: shift == 0 && zip64_end.is_none(),
    })
}

fn zip64_end(bytes: &[u8], end: usize) -> Option<usize> {
    let locator = end.checked_sub(20).filter(|&at| bytes.has(at, b"PK\x06\x07"))?;
    let candidates = [locator.checked_sub(56)?, bytes.le64(locator + 8)?];
    candidates.into_iter().find(|&at| at < locator && bytes.has(at, b"PK\x06\x06"))
}

/// The header, the stated offset of the local header, and the entry's length.
fn directory_entry(entry: &[u8]) -> Option<(Header<'_>, usize, usize)> {
    let mut offset = entry.le32(42)?;
    let (header, variable_bytes) = header(entry.after(8), entry.after(46), &mut offset)?;
    Some((header, offset, 46 + variable_bytes + entry.le16(32)?))
}

/// The header at `at`, and the position of the member's data.
pub(super) fn local_header(bytes: &[u8], at: usize) -> Option<(Header<'_>, usize)> {
    let local = bytes.has(at, ZIP_MEMBER_MARK).then(|| bytes.after(at))?;
    let (header, variable_bytes) = header(local.after(6), local.after(30), &mut 0)?;
    Some((header, at + 30 + variable_bytes))
}

/// Both kinds of header have the same fields from the flags on, and later a name and extensions.
fn header<'a>(fixed: &[u8], variable: &'a [u8], offset: &mut usize) -> Option<(Header<'a>, usize)> {
    let (name_bytes, extension_bytes) = (fixed.le16(20)?, fixed.le16(22)?);
    let (mut packed_size, mut size) = (fixed.le32(12)?, fixed.le32(16)?);
    let mut extensions = variable.span(name_bytes, extension_bytes)?;
    let mut is_zip64 = false;
    while let (Some(kind), Some(length)) = (extensions.le16(0), extensions.le16(2)) {
        if kind == 1 {
            let values = extensions.after(4).up_to(length).as_chunks().0;
            let fields = [&mut size, &mut packed_size, &mut *offset];
            for (field, value) in
                fields.into_iter().filter(|field| **field == SEE_ZIP64).zip(values)
            {
                *field = u64::from_le_bytes(*value) as usize;
            }
            is_zip64 = true;
        }
        extensions = extensions.after(4 + length);
    }
    let (flags, method, crc) = (fixed.le16(0)?, fixed.le16(2)?, fixed.le32(8)?);
    let name = variable.up_to(name_bytes);
    let header = Header { name, flags, method, crc, packed_size, size, is_zip64 };
    Some((header, name_bytes + extension_bytes))
}
