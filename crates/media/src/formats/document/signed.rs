//! The content inside a CMS signature. The signature itself is not verified.

use yasna::{ASN1Result, BERReader, Tag};

use crate::sink::{ReadError, ReadResult, Sink};

/// Other types are the signer's own records, such as a program's digest.
const PLAIN_DATA: [u64; 7] = [1, 2, 840, 113_549, 1, 7, 1];

pub(crate) fn read(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let mut content = None;
    // The fields after the content are left unread, which the parser calls an error.
    let _ = yasna::parse_ber(bytes, |message| {
        message.read_sequence(|fields| {
            fields.next().read_oid()?;
            fields.next().read_tagged(Tag::context(0), |signed| {
                signed.read_sequence(|fields| {
                    let _version_and_digests =
                        (fields.next().read_u8()?, fields.next().read_der()?);
                    take_content(fields.next(), &mut content)
                })
            })
        })
    });
    let content = content.ok_or(ReadError::undecodable("the signed content cannot be parsed"))?;
    sink.add_member("", &content)
}

/// A detached signature has none, which counts as empty.
fn take_content(reader: BERReader<'_, '_>, content: &mut Option<Vec<u8>>) -> ASN1Result<()> {
    reader.read_sequence(|fields| {
        let is_plain = fields.next().read_oid()?.components()[..] == PLAIN_DATA;
        let read = |field: BERReader| field.read_tagged(Tag::context(0), |data| data.read_bytes());
        *content = Some(if is_plain {
            fields.read_optional(read)?.unwrap_or_default()
        } else {
            Vec::new()
        });
        Ok(())
    })
}
