//! Signed and encrypted messages, known by their first bytes.

use std::io::Read;

use flate2::bufread::DeflateDecoder;

use super::marks;
use crate::bytes::Fields;
use crate::format::Format;

/// CMS, which names its kind of content first, and OpenPGP.
pub(super) fn envelope(head: &[u8]) -> Option<Format> {
    if let [0x30, length, ..] = head {
        let kind = head.after(2 + usize::from(length.saturating_sub(0x80)));
        return match kind
            .strip_prefix(b"\x06")?
            .after(1)
            .strip_prefix(b"\x2a\x86\x48\x86\xf7\x0d\x01")?
        {
            [7, 2, ..] => Some(Format::Signed),
            [7, 3 | 6, ..] | [9, 0x10, 1, 0x17, ..] => {
                Some(Format::Encrypted(Format::Signed.mime()))
            }
            _ => None,
        };
    }
    if is_unencrypted_pgp(head) == Some(true) {
        return Some(Format::UnreadContainer("application/pgp"));
    }
    // A packet that holds the session key comes first, and then another, or the data.
    let (start, length): (usize, usize) = match head {
        [0x84 | 0x8c, length, ..] | [0xc1 | 0xc3, length @ ..192, ..] => (2, (*length).into()),
        [0x85, ..] => (3, head.be16(1)?),
        [0xc1, 192..224, ..] => (3, head.be16(1)? - (192 << 8) + 192),
        _ => return None,
    };
    let is_key = match head.after(start) {
        [4, 1..=13, 0 | 1 | 3 | 4, ..] | [5, 7..=13, 1..=3, ..] | [6, _, 7..=13, 1..=3, ..] => {
            head[0] & 0x0a != 0
        }
        [3, _, _, _, _, _, _, _, _, 1 | 2 | 8 | 16 | 18 | 25 | 26, ..] | [6, 33, 6, ..] => {
            head[0] & 0x0a == 0
        }
        _ => false,
    };
    let is_followed = matches!(
        head.byte(start + length)?,
        0x84 | 0x85 | 0x8c | 0xa4..=0xa7 | 0xc1 | 0xc3 | 0xc9 | 0xd2 | 0xd4
    );
    (is_key && is_followed).then_some(marks::PGP)
}

/// A file that was only signed, or only packed.
fn is_unencrypted_pgp(head: &[u8]) -> Option<bool> {
    let mut inflated = Vec::new();
    let packet: &[u8] = match head {
        [0xa3, 2, 0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] | [0xa3, 3, b'B', b'Z', b'h', ..] => {
            return Some(true);
        }
        [0xa3, 1, packed @ ..] => {
            // The head may end before the stream does.
            let _ = DeflateDecoder::new(packed).take(300).read_to_end(&mut inflated);
            &inflated
        }
        _ => head,
    };
    let literal: &[u8] = match packet {
        [0x90 | 0xc4, 13, 3, 0 | 1, ..] => return Some(true),
        [0xac, _, rest @ ..] | [0xad, _, _, rest @ ..] | [0xae, _, _, _, _, rest @ ..] => rest,
        [0xcb, 224..=254, rest @ ..] => rest,
        _ => return None,
    };
    let [b'b' | b't' | b'u', name_bytes, rest @ ..] = literal else { return None };
    Some(rest.span(0, (*name_bytes).into())?.iter().all(|byte| (b' '..=b'~').contains(byte)))
}
