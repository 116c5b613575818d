//! OneNote sections, which keep each picture and attachment whole behind a fixed identifier.

use memchr::memmem::find;

use crate::bytes::Fields;
use crate::sink::{ReadError, ReadResult, Sink};

const DESKTOP_LAYOUT: &[u8] = b"\x3f\xdd\x9a\x10\x1b\x91\xf5\x49";
const FILE_DATA: &[u8] = b"\xe7\x16\xe3\xbd\x65\x26\x11\x45\xa4\xc4\x8d\x4d\x0b\x7a\x9e\xac";

pub(crate) fn read(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    if !bytes.has(48, DESKTOP_LAYOUT) {
        return Err(ReadError::unsupported("OneNote files in the layout of OneDrive"));
    }
    let (mut rest, mut number): (&[u8], u32) = (bytes, 0);
    while let Some(at) = find(rest, FILE_DATA) {
        let file = rest.le64(at + 16).and_then(|size| rest.span(at + 36, size));
        let file = file.ok_or(ReadError::undecodable("the OneNote file is cut short"))?;
        number += 1;
        sink.add_member(&format!("file {number}"), file)?;
        rest = rest.after(at + 36 + file.len());
    }
    Ok(())
}
