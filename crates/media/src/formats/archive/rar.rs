//! Whether a RAR archive is encrypted. Older versions of libarchive do not say so, and may pass
//! the scrambled bytes off as a member's content.

use crate::bytes::Fields;
use crate::sniff::embedded::{RAR4_MARK, RAR5_MARK};

pub(super) fn is_encrypted(archive: &[u8]) -> bool {
    let found = match archive.strip_prefix(RAR5_MARK) {
        Some(blocks) => find_in_version_5(blocks),
        None => find_in_version_4(archive.after(RAR4_MARK.len())),
    };
    found.is_some()
}

fn find_in_version_4(mut blocks: &[u8]) -> Option<()> {
    const ARCHIVE: u8 = 0x73;
    const FILE: u8 = 0x74;
    const END: u8 = 0x7b;
    loop {
        let (kind, flags) = (blocks.byte(2)?, blocks.le16(3)?);
        match kind {
            ARCHIVE if flags & 0x80 != 0 => return Some(()),
            FILE if flags & 0x04 != 0 => return Some(()),
            END => return None,
            _ => {}
        }
        let data_bytes = if kind == FILE || flags & 0x8000 != 0 { blocks.le32(7)? } else { 0 };
        blocks = blocks.after(blocks.le16(5)?.max(7) + data_bytes);
    }
}

fn find_in_version_5(mut blocks: &[u8]) -> Option<()> {
    const FILE: usize = 2;
    const ENCRYPTED_HEADERS: usize = 4;
    const END: usize = 5;
    const ENCRYPTION_RECORD: usize = 1;
    loop {
        blocks = blocks.after(4);
        let mut header = take_sized(&mut blocks)?;
        let (kind, flags) = (take_number(&mut header)?, take_number(&mut header)?);
        let extra_bytes = if flags & 1 != 0 { take_number(&mut header)? } else { 0 };
        let data_bytes = if flags & 2 != 0 { take_number(&mut header)? } else { 0 };
        let mut records = header.after(header.len().saturating_sub(extra_bytes));
        match kind {
            ENCRYPTED_HEADERS => return Some(()),
            END => return None,
            FILE => {
                while let Some(mut record) = take_sized(&mut records) {
                    if take_number(&mut record) == Some(ENCRYPTION_RECORD) {
                        return Some(());
                    }
                }
            }
            _ => {}
        }
        blocks = blocks.after(data_bytes);
    }
}

/// Seven bits a byte, lowest first.
fn take_number(bytes: &mut &[u8]) -> Option<usize> {
    let length = 1 + bytes.iter().take(10).position(|byte| byte & 0x80 == 0)?;
    let digits = bytes.split_off(..length)?;
    Some(digits.iter().rev().fold(0, |number, digit| number << 7 | usize::from(digit & 0x7f)))
}

fn take_sized<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_number(bytes)?;
    bytes.split_off(..length)
}
