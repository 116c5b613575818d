//! Files written into text: `data:` URLs, base64 in any field of JSON, XML or a vCard, armoured
//! messages and uuencode.

use std::borrow::Cow;

use memchr::memmem::find_iter;

use super::escapes::{Unescaped, decode_base64, decode_uu_line, is_base64_digit};
use crate::bytes::Fields;
use crate::format::Format;
use crate::formats::picture::svg;
use crate::sink::{ReadError, ReadResult, Sink};
use crate::sniff;
use crate::sniff::text::{self, ARMOURS, BASE64_STARTS, BINARY_ELEMENTS};

/// Anything shorter is a placeholder, or a sample that a manual has cut short.
const LEAST_SURE_BYTES: usize = 256;

/// Stands for the character before the first.
const START: u8 = 0;

pub(crate) fn read(sink: &mut Sink, format: Format, bytes: &[u8]) -> ReadResult {
    if !text::holds_inline(format, bytes) {
        return Ok(());
    }
    // All that is sought is ASCII, so this reads UTF-16 of either order, from any position.
    let is_wide = bytes.up_to(sniff::SNIFF_BYTES).contains(&0) || text::is_utf16(bytes.up_to(2));
    let text: Cow<[u8]> = if is_wide {
        bytes.iter().copied().filter(|byte| *byte != 0).collect()
    } else {
        bytes.into()
    };
    if format == Format::Xml
        && text::markup(&text::without_byte_order_mark(bytes)) == Some(Format::Svg)
    {
        return svg::read(sink, bytes);
    }
    Inline::default().read(sink, &text)?;
    read_uuencoded(sink, &text)
}

/// Numbers the files of one text.
#[derive(Default)]
pub(crate) struct Inline(u32);

impl Inline {
    pub fn read(&mut self, sink: &mut Sink, text: &[u8]) -> ReadResult {
        let mut rest = Unescaped(text);
        let mut previous = START;
        loop {
            let mut here = rest;
            let Some(byte) = rest.next() else { return Ok(()) };
            let is_word_start = !is_base64_digit(&previous);
            let (content, is_declared) = match byte {
                b'd' | b'D' if is_word_start => (data_url(&mut here, previous), true),
                b'<' => (binary_element(&mut here), true),
                b'-' if let Some(armour) =
                    ARMOURS.iter().find(|armour| here.0.starts_with(armour)) =>
                {
                    let body = Unescaped(here.0.after(armour.len()));
                    self.read_armoured(sink, body, armour.holds(b"PGP"))?;
                    (None, false)
                }
                _ if is_word_start
                    && BASE64_STARTS
                        .iter()
                        .any(|start| start[0] == byte && begins(here, start)) =>
                {
                    (Some(base64_run(&mut here)), false)
                }
                _ => (None, false),
            };
            previous = byte;
            if let Some(content) = content {
                (rest, previous) = (here, b' ');
                self.read_file(sink, &content, is_declared)?;
            }
        }
    }

    fn read_armoured(&mut self, sink: &mut Sink, mut text: Unescaped, is_pgp: bool) -> ReadResult {
        let (mut digits, mut line) = (Vec::new(), Vec::new());
        while !line.ends_with(b"-----") {
            match text.next() {
                Some(b'\n') if line.contains(&b':') => line.clear(),
                Some(b'\n') => digits.append(&mut line),
                Some(byte) => line.push(byte),
                None => break,
            }
        }
        let content = decode_base64(&digits);
        // Source code and manuals hold the opening line without a message.
        let is_message = begins(text, b"END")
            && content.len() >= 24
            && digits.iter().all(|byte| is_base64_digit(byte) || b"=>\r\t ".contains(byte));
        if !is_message {
            return Ok(());
        }
        self.0 += 1;
        sink.enter(&format!("inline {}", self.0), |sink| {
            if is_pgp && sniff::formats(&content).0 == sniff::UNKNOWN {
                return Err(ReadError::encrypted("OpenPGP message"));
            }
            sink.add_part(content.as_slice().into())
        })
    }

    fn read_file(&mut self, sink: &mut Sink, content: &[u8], is_declared: bool) -> ReadResult {
        let (format, _) = sniff::formats(content);
        self.0 += 1;
        let name = format!("inline {}", self.0);
        let read = |sink: &mut Sink| sink.add_part(content.into());
        // Scripts and templates build SVG URLs from pieces, which are no pictures as they stand.
        if is_declared && format != Format::Svg && content.len() >= LEAST_SURE_BYTES {
            sink.enter(&name, read)
        } else {
            sink.enter_guessed(&name, read)
        }
    }
}

fn begins(text: Unescaped<'_>, start: &[u8]) -> bool {
    text.take(start.len()).eq(start.iter().copied())
}

/// `opener` is the character before the URL.
fn data_url(text: &mut Unescaped<'_>, opener: u8) -> Option<Vec<u8>> {
    if !text.take(5).map(|byte| byte.to_ascii_lowercase()).eq(*b"data:") {
        return None;
    }
    let length = { *text }.take(200).position(|byte| byte == b',')?;
    let kind: Vec<u8> = text
        .take(length + 1)
        .filter(|byte| !byte.is_ascii_whitespace())
        .map(|byte| byte.to_ascii_lowercase())
        .collect();
    if kind.ends_with(b";base64,") {
        return Some(base64_run(text));
    }
    // An escaped quote is part of the picture, so the end is sought in the text as it is written.
    let closer = match opener {
        _ if !kind.contains(&b'/') || !kind.first()?.is_ascii_alphabetic() => return None,
        b'"' | b'\'' => Some(opener),
        b'(' => Some(b')'),
        _ if opener == START || kind.starts_with(b"image/") => None,
        _ => return None,
    };
    let (all, mut previous): (&[u8], u8) = (text.0, 0);
    let end = all
        .iter()
        .position(|&byte| std::mem::replace(&mut previous, byte) != b'\\' && Some(byte) == closer);
    text.0 = all.after(end.unwrap_or(all.len()));
    Some(Unescaped(all.up_to(end.unwrap_or(all.len()))).collect())
}

/// The content of an XML element whose tag declares it to be base64. It may be of any type.
fn binary_element(text: &mut Unescaped<'_>) -> Option<Vec<u8>> {
    const MAX_TAG_BYTES: usize = 1000;
    let tag = text.0.up_to(memchr::memchr(b'>', text.0.up_to(MAX_TAG_BYTES))? + 1);
    let is_declared = BINARY_ELEMENTS.iter().any(|sign| tag.holds(sign)) && !tag.starts_with(b"</");
    let rest = text.0.after(tag.len()).trim_ascii_start();
    // A tag with a `data:` URL only mentions base64.
    let mut rest = (is_declared && !tag.holds(b"data:"))
        .then_some(Unescaped(rest.strip_prefix(b"<![CDATA[").unwrap_or(rest)))?;
    let content = base64_run(&mut rest);
    let is_whole_element =
        matches!(rest.0, [] | [b'=' | b'<' | b']', ..]) || rest.0.starts_with(b"&#");
    (is_whole_element && !content.is_empty()).then(|| {
        *text = rest;
        content
    })
}

/// It may be broken over lines, or over the short strings of a JSON list. A line that begins as the
/// first did is the next file of a list.
fn base64_run(text: &mut Unescaped<'_>) -> Vec<u8> {
    const START_DIGITS: usize = 12;
    const MAX_LINE_DIGITS: usize = 128;
    let mut digits = Vec::new();
    let (mut may_be_for_urls, mut string_start): (bool, usize) = (true, 0);
    loop {
        let here = *text;
        match text.next() {
            Some(digit) if is_base64_digit(&digit) => {
                may_be_for_urls &= digit.is_ascii_alphanumeric();
                digits.push(digit);
            }
            Some(b'-') if may_be_for_urls => digits.push(b'+'),
            Some(b'_') if may_be_for_urls => digits.push(b'/'),
            Some(space) if space.is_ascii_whitespace() => {
                let start = digits
                    .get(..START_DIGITS)
                    .filter(|line| BASE64_STARTS.iter().any(|mark| line.starts_with(mark)));
                if start.is_some_and(|start| begins(*text, start)) {
                    break;
                }
            }
            Some(b'"')
                if (32..=MAX_LINE_DIGITS).contains(&(digits.len() - string_start))
                    && let Some(next) = text.0.strip_prefix(b",")
                    && let Some(next) = next.trim_ascii_start().strip_prefix(b"\"")
                    && !next.starts_with(b"data:") =>
            {
                (text.0, string_start) = (next, digits.len());
            }
            _ => {
                *text = here;
                break;
            }
        }
    }
    decode_base64(&digits)
}

fn read_uuencoded(sink: &mut Sink, text: &[u8]) -> ReadResult {
    for at in find_iter(text, b"begin ").filter(|&at| at == 0 || text.has(at - 1, b"\n")) {
        let mut lines = text.after(at + 6).split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end);
        let title = String::from_utf8_lossy(lines.next().unwrap_or_default().up_to(1000));
        let is_mode =
            |mode: &str| (3..=6).contains(&mode.len()) && u32::from_str_radix(mode, 8).is_ok();
        if let Some((_, name)) = title.split_once(' ').filter(|(mode, _)| is_mode(mode)) {
            let is_encoded = |line: &&[u8]| line.iter().all(|byte| (b' '..=b'`').contains(byte));
            let content: Vec<u8> = lines.take_while(is_encoded).flat_map(decode_uu_line).collect();
            sink.add_member(name, &content)?;
        }
    }
    Ok(())
}
