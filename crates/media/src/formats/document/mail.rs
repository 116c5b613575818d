//! E-mail: single messages and mboxes.

use std::borrow::Cow;

use cordon_domain::FeatureKind;
use mail_parser::decoders::quoted_printable::quoted_printable_decode;
use mail_parser::{MessageParser, MessagePart, MimeHeaders, PartType};
use memchr::memmem::find_iter;

use super::escapes::decode_base64;
use super::inline::Inline;
use crate::Packing;
use crate::bytes::Fields;
use crate::format::Format;
use crate::formats::active::web;
use crate::sink::{ReadError, ReadResult, Sink};
use crate::sniff::{self, SNIFF_BYTES, text};

pub(crate) fn read(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).trim_ascii_start();
    let mut starts = vec![0];
    if bytes.starts_with(b"From ") {
        let lines = find_iter(bytes, b"\nFrom ").map(|at| at + 1);
        starts.extend(lines.filter(|&at| text::is_mail(bytes.after(at).up_to(SNIFF_BYTES))));
    }
    if starts.len() == 1 {
        return read_message(sink, bytes);
    }
    let ends = starts.iter().skip(1).copied().chain([bytes.len()]);
    for (number, (&start, end)) in (1_u64..).zip(starts.iter().zip(ends)) {
        let message = bytes.up_to(end).after(start);
        sink.enter(&format!("message {number}"), |sink| read_message(sink, message))?;
    }
    Ok(())
}

fn read_message(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let Some(mut message) = MessageParser::default().parse(bytes) else {
        return Err(ReadError::undecodable("the e-mail cannot be parsed"));
    };
    // `content` decodes each part again, and a large one must not be held twice.
    for part in &mut message.parts {
        if let PartType::Binary(body) | PartType::InlineBinary(body) = &mut part.body {
            *body = Cow::default();
        }
    }
    for (number, part) in (1_u64..).zip(&message.parts) {
        if matches!(part.body, PartType::Multipart(_)) {
            if is_encrypted(part) {
                sink.catch_gap(|_| Err(ReadError::encrypted("e-mail")))?;
            }
            continue;
        }
        let name = part.attachment_name().map_or_else(|| format!("part {number}"), String::from);
        sink.enter(&name, |sink| read_part(sink, part, &content(bytes, part)))?;
    }
    Ok(())
}

fn read_part(sink: &mut Sink, part: &MessagePart, content: &[u8]) -> ReadResult {
    if is_encrypted(part) {
        return Err(ReadError::encrypted("e-mail"));
    }
    let (format, _) = sniff::formats(content);
    if let PartType::Html(html) = &part.body {
        sink.find_features(|sink| web::inspect_html(sink, FeatureKind::Script, html.as_bytes()))?;
    }
    match &part.body {
        PartType::Message(_) if format != Format::Mail => return read_message(sink, content),
        PartType::Html(html) if !format.is_text() => {
            Inline::default().read(sink, html.as_bytes())?
        }
        _ => {}
    }
    // Mail parsers differ on sloppy messages, and agree only on where the text is.
    if part.attachment_name().is_none() && text::is_text(content.up_to(SNIFF_BYTES)) {
        sink.set_packing(Packing::MailBody);
    }
    sink.add_part(content.into())
}

/// The parser's own result will not do: it converts whatever is labelled as text to Unicode.
fn content<'a>(message: &'a [u8], part: &MessagePart) -> Cow<'a, [u8]> {
    let raw = message.up_to(part.offset_end as usize).after(part.offset_body as usize);
    let encoding = part.content_transfer_encoding().unwrap_or_default().to_ascii_lowercase();
    if encoding.contains("base64") {
        decode_base64(raw).into()
    } else if encoding.contains("quoted-printable") {
        quoted_printable_decode(raw).map_or(raw.into(), Cow::Owned)
    } else {
        raw.into()
    }
}

/// PGP/MIME, or S/MIME that says so. Other S/MIME is told by its content.
fn is_encrypted(part: &MessagePart) -> bool {
    part.content_type().is_some_and(|kind| {
        let purpose = kind.attribute("smime-type").unwrap_or_default().to_ascii_lowercase();
        kind.subtype().is_some_and(|subtype| subtype.eq_ignore_ascii_case("encrypted"))
            || purpose.contains("enveloped")
    })
}
