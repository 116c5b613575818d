//! PDF: its pictures, its attachments, and whether it opens without a password.

pub(crate) mod actions;
mod mosaics;
mod pictures;
mod raster;
mod streams;

use std::sync::Arc;

use hayro_syntax::object::{Dict, MaybeRef, Object};
use hayro_syntax::{LoadPdfError, Pdf};
use memchr::memmem;

use crate::bytes::Fields;
use crate::sink::{Blob, ReadError, ReadResult, Sink};
use crate::sniff::text::without_byte_order_mark;

/// Deeper dictionaries than this occur in no real document.
const MAX_NESTING: u32 = 32;

pub(crate) fn read(sink: &mut Sink, content: Blob<'_>) -> ReadResult {
    let bytes = content.bytes;
    // The parser wants to own its input.
    let owned = Arc::new(content.to_content()?);
    let last_stream = last_stream_start(bytes);
    let pdf = match Pdf::new(owned) {
        Ok(pdf) => pdf,
        Err(LoadPdfError::Decryption(_)) => return Err(ReadError::encrypted("PDF")),
        // Pictures and attachments are streams, so a file without one that merely has the mark hides none.
        Err(LoadPdfError::Invalid) if last_stream.is_none() => {
            sink.find_features(|sink| actions::inspect_syntax(sink, bytes))?;
            let is_pdf =
                without_byte_order_mark(bytes.up_to(1024)).trim_ascii_start().starts_with(b"%PDF-");
            return if is_pdf {
                Err(ReadError::undecodable("the PDF cannot be parsed"))
            } else {
                Ok(())
            };
        }
        Err(LoadPdfError::Invalid) if names_encryption(bytes) => {
            return Err(ReadError::encrypted("PDF"));
        }
        Err(LoadPdfError::Invalid) => {
            return Err(ReadError::undecodable("the PDF cannot be parsed"));
        }
    };
    sink.find_features(|sink| actions::inspect(sink, &pdf, bytes))?;
    sink.decode(|sink| pictures::read(sink, &pdf))?;
    streams::read(sink, &pdf, names_encryption(bytes))?;
    // The parser repairs a file by dropping what it cannot read, where a viewer may show half.
    if last_stream.is_some_and(|at| !bytes.after(at).holds(b"endstream")) {
        return Err(ReadError::undecodable("the PDF is cut short"));
    }
    Ok(())
}

fn last_stream_start(bytes: &[u8]) -> Option<usize> {
    memmem::rfind_iter(bytes, b"stream").find(|&at| {
        matches!(bytes.byte(at + 6), Some(b'\r' | b'\n'))
            && bytes.up_to(at).trim_ascii_end().ends_with(b">>")
    })
}

fn names_encryption(bytes: &[u8]) -> bool {
    memchr::memchr_iter(b'/', bytes).any(|at| after_name(bytes.after(at), "Encrypt").is_some())
}

/// What follows, if the bytes begin with this name, however it is escaped.
fn after_name<'a>(bytes: &'a [u8], wanted: &str) -> Option<&'a [u8]> {
    wanted.bytes().try_fold(bytes.strip_prefix(b"/")?, |name, letter| {
        let is_escaped = name.starts_with(b"#")
            && name.up_to(3).eq_ignore_ascii_case(format!("#{letter:02x}").as_bytes());
        if is_escaped { Some(name.after(3)) } else { name.strip_prefix(&[letter]) }
    })
}

/// Visits the dictionaries that are written inside an object, its own included.
fn each_dict<'a>(
    object: &Object<'a>,
    depth: u32,
    visit: &mut dyn FnMut(&Dict<'a>) -> ReadResult,
) -> ReadResult {
    let inside: Vec<MaybeRef<Object>> = match object {
        _ if depth > MAX_NESTING => {
            return Err(ReadError::over_limit(format!(
                "PDF objects are nested over {MAX_NESTING} deep"
            )));
        }
        Object::Array(array) => array.raw_iter().collect(),
        Object::Stream(stream) => {
            return each_dict(&Object::Dict(stream.dict().clone()), depth, visit);
        }
        Object::Dict(dict) => {
            visit(dict)?;
            dict.entries().map(|(_, value)| value).collect()
        }
        _ => return Ok(()),
    };
    inside.iter().try_for_each(|value| match value {
        MaybeRef::NotRef(object) => each_dict(object, depth + 1, visit),
        MaybeRef::Ref(_) => Ok(()),
    })
}

fn has_name(dict: &Dict<'_>, key: &str, value: &str) -> bool {
    dict.get::<hayro_syntax::object::Name>(key).is_some_and(|name| *name == *value.as_bytes())
}
