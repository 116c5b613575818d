//! ar archives: Debian packages and static libraries. bsdtar cannot
//! rewrite the members that GNU ar stores without a file type.

use crate::bytes::Fields;
use crate::sink::{ReadError, ReadResult, Sink};

const MARK_BYTES: usize = 8;
const HEADER_BYTES: usize = 60;

pub(crate) fn read(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let mut rest = bytes.after(MARK_BYTES);
    let mut long_names: &[u8] = &[];
    while !rest.trim_ascii().is_empty() {
        let size = rest.span(48, 10).and_then(decimal).filter(|_| rest.has(58, b"`\n"));
        let size = size.ok_or(ReadError::undecodable("the ar archive has a broken header"))?;
        let field = rest.up_to(16).trim_ascii_end();
        let stored = rest.after(HEADER_BYTES).up_to(size);
        if field == b"//" {
            long_names = stored;
        }
        let (name, content) = name_and_content(field, stored, long_names);
        let name = String::from_utf8_lossy(name.up_to(4096));
        sink.add_member(name.trim_end_matches(['/', '\0']), content)?;
        if stored.len() < size {
            return Err(ReadError::undecodable("the ar archive is cut short"));
        }
        rest = rest.after(HEADER_BYTES + size.next_multiple_of(2));
    }
    Ok(())
}

/// BSD puts a long name before the content, and GNU in a table.
fn name_and_content<'a>(
    field: &'a [u8],
    stored: &'a [u8],
    table: &'a [u8],
) -> (&'a [u8], &'a [u8]) {
    if let Some(length) = field.strip_prefix(b"#1/").and_then(decimal) {
        return (stored.up_to(length), stored.after(length));
    }
    let offset = field.strip_prefix(b"/").and_then(decimal);
    let long =
        offset.and_then(|at| table.after(at).up_to(4096).split(|&byte| byte == b'\n').next());
    (long.unwrap_or(field), stored)
}

fn decimal(digits: &[u8]) -> Option<usize> {
    str::from_utf8(digits).ok()?.trim().parse().ok()
}
