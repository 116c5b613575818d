//! The beginnings of archives that lie inside a file of another type.

use memchr::memmem::find_iter;

use crate::bytes::{Fields, crc32};

pub(crate) const ZIP_MEMBER_MARK: &[u8] = b"PK\x03\x04";
pub(crate) const SEVEN_ZIP_MARK: &[u8] = b"7z\xbc\xaf\x27\x1c";
pub(crate) const RAR4_MARK: &[u8] = b"Rar!\x1a\x07\0";
pub(crate) const RAR5_MARK: &[u8] = b"Rar!\x1a\x07\x01\0";

pub(crate) const NSIS_MARK: &[u8] = b"\xef\xbe\xad\xdeNullsoftInst";
const DMG_MARK: &[u8] = b"koly\0\0\0\x04\0\0\x02\0";

/// Windows that share this many bytes show every header whole in one of them. RAR 5's is longest.
pub(crate) const OVERLAP_BYTES: usize = 512;
/// This much stays in the processor's cache from one search to the next.
const CACHED_BYTES: usize = 64 << 10;

/// Programs that handle archives hold the bare marks, so the header behind a mark must fit too.
pub(crate) fn holds_archive(bytes: &[u8]) -> bool {
    (0..bytes.len()).step_by(CACHED_BYTES).any(|start| {
        let window = bytes.after(start).up_to(CACHED_BYTES + OVERLAP_BYTES);
        zip_members(window).next().is_some()
            || seven_zips(window).next().is_some()
            || rars(window).next().is_some()
            || cabinets(window).next().is_some()
            || window.holds(NSIS_MARK)
            || window.holds(DMG_MARK)
    })
}

pub(crate) fn zip_members(bytes: &[u8]) -> impl Iterator<Item = usize> {
    find_iter(bytes, ZIP_MEMBER_MARK).filter(|&at| {
        let header = bytes.after(at);
        matches!(header.le16(8), Some(0..=20 | 93..=99))
            && matches!(header.le16(26), Some(1..=4096))
            && header.byte(30).is_some_and(|first_of_name| first_of_name >= b' ')
    })
}

pub(crate) fn seven_zips(bytes: &[u8]) -> impl Iterator<Item = usize> {
    find_iter(bytes, SEVEN_ZIP_MARK).filter(|&at| {
        bytes.span(at + 12, 20).is_some_and(|header| bytes.le32(at + 8) == Some(crc32(header)))
    })
}

pub(crate) fn rars(bytes: &[u8]) -> impl Iterator<Item = usize> {
    find_iter(bytes, b"Rar!\x1a\x07").filter(|&at| is_rar(bytes.after(at)) == Some(true))
}

pub(crate) fn cabinets(bytes: &[u8]) -> impl Iterator<Item = usize> {
    find_iter(bytes, b"MSCF\0\0\0\0").filter(|&at| bytes.has(at + 20, b"\0\0\0\0\x03\x01"))
}

pub(super) fn ends_as_dmg(bytes: &[u8]) -> bool {
    bytes.len() > 512 && bytes.has(bytes.len() - 512, DMG_MARK)
}

fn is_rar(archive: &[u8]) -> Option<bool> {
    if archive.starts_with(RAR5_MARK) {
        let header = archive.span(12, 1 + usize::from(archive.byte(12)?))?;
        Some(archive.le32(8)? == crc32(header))
    } else {
        let header = archive.span(9, archive.le16(12)?.clamp(7, 64) - 2)?;
        Some(archive.starts_with(RAR4_MARK) && archive.le16(7)? == crc32(header) & 0xffff)
    }
}
