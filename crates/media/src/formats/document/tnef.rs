//! `winmail.dat`, in which Outlook packs a message's attachments.

use memchr::memmem::find_iter;

use crate::bytes::Fields;
use crate::sink::{ReadError, ReadResult, Sink};

const ATTACHMENT_TITLE: usize = 0x8010;
const ATTACHMENT_DATA: usize = 0x800f;
const MESSAGE_PROPERTIES: usize = 0x9003;
const ATTACHMENT_PROPERTIES: usize = 0x9005;

/// The properties that hold a file, each with its count of one, and the bytes before the content:
/// an attachment, an attached message or object, and the HTML body.
const FILE_PROPERTIES: [(&[u8], usize); 3] = [
    (b"\x02\x01\x01\x37\x01\0\0\0", 0),
    (b"\x0d\0\x01\x37\x01\0\0\0", 16),
    (b"\x02\x01\x13\x10\x01\0\0\0", 0),
];

pub(crate) fn read(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let (mut rest, mut name): (&[u8], String) = (bytes.after(6), "body".into());
    while let (Some(1 | 2), Some(kind), Some(length)) = (rest.byte(0), rest.le16(1), rest.le32(5)) {
        let value = rest.after(9).up_to(length);
        match kind {
            ATTACHMENT_TITLE => name = String::from_utf8_lossy(value.up_to(1000)).replace('\0', ""),
            ATTACHMENT_DATA => sink.add_member(&name, value)?,
            MESSAGE_PROPERTIES | ATTACHMENT_PROPERTIES => {
                // The first is the outermost. Any later one lies inside it.
                let files = FILE_PROPERTIES.iter().filter_map(|(mark, skipped)| {
                    find_iter(value, mark).find_map(|at| {
                        Some((at, value.span(at + 12, value.le32(at + 8)?)?.after(*skipped)))
                    })
                });
                if let Some((_, file)) = files.min_by_key(|(at, _)| *at) {
                    sink.add_member(&name, file)?;
                }
            }
            _ => {}
        }
        rest =
            rest.get(11 + length..).ok_or(ReadError::undecodable("the TNEF file is cut short"))?;
    }
    // Mail programs leave a line break or some padding at the end.
    if rest.len() > 16 && !crate::bytes::is_all_zero(rest) {
        return Err(ReadError::undecodable("the TNEF file has a broken record"));
    }
    Ok(())
}
