//! Changing a text in a few places, and leaving every other byte as it is.

use std::borrow::Cow;
use std::cmp::Reverse;

use super::{Removed, plain_words};
use crate::bytes::Fields;
use crate::formats::active::markup::{self, Edit};
use crate::sink::ReadResult;
use crate::sniff::text::without_byte_order_mark;

/// `find` gets the text without its byte order mark, and in UTF-8 if it was in UTF-16. An edit
/// inside another is dropped.
pub(super) fn edited(
    bytes: &[u8],
    find: impl FnOnce(&[u8]) -> ReadResult<Vec<Edit>>,
) -> ReadResult<Vec<u8>> {
    let text = without_byte_order_mark(bytes);
    let mut edits = find(&text)?;
    if edits.is_empty() {
        return Ok(bytes.to_vec());
    }
    edits.sort_by_key(|(span, _)| (span.start, !span.is_empty(), Reverse(span.end)));
    let (mut copy, mut copied_up_to) = (Vec::with_capacity(text.len()), 0);
    for (span, replacement) in edits {
        if let Some(kept) = text.get(copied_up_to..span.start) {
            copy.extend([kept, replacement.as_bytes()].concat());
            copied_up_to = span.end;
        }
    }
    copy.extend(text.after(copied_up_to));
    let unit_bytes = match bytes {
        _ if let Cow::Borrowed(text) = text => {
            return Ok([bytes.up_to(bytes.len() - text.len()), &copy].concat());
        }
        [0xff | b'<', ..] => u16::to_le_bytes,
        _ => u16::to_be_bytes,
    };
    Ok([0xfeff]
        .into_iter()
        .chain(String::from_utf8_lossy(&copy).encode_utf16())
        .flat_map(unit_bytes)
        .collect())
}

/// `member` is the document's name in its package.
pub(super) fn without_active_markup(
    xml: &[u8],
    member: &str,
    removed: &mut Removed,
) -> ReadResult<Vec<u8>> {
    edited(xml, |xml| {
        let mut all = Vec::new();
        markup::find(xml, member, &mut |kind, _, edits| {
            removed.extend(edits.first().map(|_| plain_words(kind)));
            all.extend(edits);
            Ok(())
        })?;
        Ok(all)
    })
}
