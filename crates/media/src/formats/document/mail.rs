//! E-mail: single messages and mboxes.

use std::borrow::Cow;

use mail_parser::decoders::quoted_printable::quoted_printable_decode;
use mail_parser::{MessageParser, MessagePart, MimeHeaders, PartType};
use memchr::memmem::find_iter;

use super::escapes::decode_base64;
use super::inline::Inline;
use crate::FeatureKind;
use crate::bytes::Fields;
use crate::file_type::Format;
use crate::formats::active::web;
use crate::sniff::{self, SNIFF_BYTES, text};
use crate::walk::{Fault, Outcome, Reach, Walker};

pub(in crate::formats) fn read(walker: &mut Walker, bytes: &[u8]) -> Outcome {
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).trim_ascii_start();
    let mut starts = vec![0];
    if bytes.starts_with(b"From ") {
        let lines = find_iter(bytes, b"\nFrom ").map(|at| at + 1);
        starts.extend(lines.filter(|&at| text::is_mail(bytes.after(at).up_to(SNIFF_BYTES))));
    }
    if starts.len() == 1 {
        return read_message(walker, bytes);
    }
    let ends = starts.iter().skip(1).copied().chain([bytes.len()]);
    for (number, (&start, end)) in (1_u64..).zip(starts.iter().zip(ends)) {
        let message = bytes.up_to(end).after(start);
        walker.enter(&format!("message {number}"), |walker| read_message(walker, message))?;
    }
    Ok(())
}

fn read_message(walker: &mut Walker, bytes: &[u8]) -> Outcome {
    let Some(mut message) = MessageParser::default().parse(bytes) else {
        return Err(Fault::undecodable("the e-mail cannot be parsed"));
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
                walker.attempt(|_| Err(Fault::encrypted("e-mail")))?;
            }
            continue;
        }
        let name = part.attachment_name().map_or_else(|| format!("part {number}"), String::from);
        walker.enter(&name, |walker| read_part(walker, part, &content(bytes, part)))?;
    }
    Ok(())
}

fn read_part(walker: &mut Walker, part: &MessagePart, content: &[u8]) -> Outcome {
    if is_encrypted(part) {
        return Err(Fault::encrypted("e-mail"));
    }
    let (format, _) = sniff::formats(content);
    if let PartType::Html(html) = &part.body {
        walker.inspect(|walker| web::inspect_html(walker, FeatureKind::Script, html.as_bytes()))?;
    }
    match &part.body {
        PartType::Message(_) if format != Format::Mail => return read_message(walker, content),
        PartType::Html(html) if !format.is_text() => {
            Inline::default().read(walker, html.as_bytes())?
        }
        _ => {}
    }
    // Mail parsers differ on sloppy messages, so ClamAV's is trusted with the text alone.
    let is_body = part.attachment_name().is_none() && text::is_text(content.up_to(SNIFF_BYTES));
    walker.read_content(if is_body { Reach::Scanned } else { Reach::Hidden }, content.into())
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
        kind.subtype().is_some_and(|it| it.eq_ignore_ascii_case("encrypted"))
            || purpose.contains("enveloped")
    })
}
