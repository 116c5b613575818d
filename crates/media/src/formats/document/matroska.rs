//! The files attached to an MKV: fonts and cover art, or anything else.

use crate::bytes::Fields;
use crate::sink::{ReadResult, Sink};

const SEGMENT: u64 = 0x1853_8067;
const ATTACHMENTS: u64 = 0x1941_a469;
const ATTACHED_FILE: u64 = 0x61a7;
const FILE_NAME: u64 = 0x466e;
const FILE_DATA: u64 = 0x465c;

/// Other containers have none.
pub(crate) fn read_attachments(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let mut rest = if bytes.starts_with(b"\x1a\x45\xdf\xa3") { bytes } else { &[] };
    let mut name: &[u8] = &[];
    while let (Some(kind), Some(marked_size)) = (take_number(&mut rest), take_number(&mut rest)) {
        let mark: u64 = 1 << marked_size.ilog2();
        let size: usize = (marked_size - mark) as usize;
        match kind {
            // Step inside these, and inside a live recording's elements, which state no size.
            SEGMENT | ATTACHMENTS | ATTACHED_FILE => continue,
            _ if size as u64 == mark - 1 => continue,
            FILE_NAME => name = rest.up_to(size.min(1000)),
            FILE_DATA => sink.add_member(&String::from_utf8_lossy(name), rest.up_to(size))?,
            _ => {}
        }
        rest = rest.after(size);
    }
    Ok(())
}

/// The first bit that is set tells the length. It stays in the number.
fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    let length = 1 + bytes.first().filter(|first| **first != 0)?.leading_zeros();
    Some(
        bytes
            .split_off(..length as usize)?
            .iter()
            .fold(0, |number, byte| number << 8 | u64::from(*byte)),
    )
}
