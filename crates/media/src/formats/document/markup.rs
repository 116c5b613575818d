//! Pictures written into text: `data:` URLs, and the base64 parts of single-file office documents.

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use memchr::memmem::find_iter;

use crate::bytes::Fields;
use crate::file_type::Format;
use crate::formats::picture::svg;
use crate::sniff::text::{self, BINARY_ELEMENTS};
use crate::walk::{Fault, Outcome, Reach, Walker};
use crate::{GapReason, clamav_cost, formats, sniff};

pub(in crate::formats) fn read(walker: &mut Walker, format: Format, bytes: &[u8]) -> Outcome {
    let text = text::without_byte_order_mark(bytes);
    if format == Format::Xml && text::markup(&text) == Some(Format::Svg) {
        return svg::read(walker, bytes);
    }
    let mut inline = Inline::default();
    inline.read_data_urls(walker, &text)?;
    for at in BINARY_ELEMENTS.iter().flat_map(|element| find_iter(&text, element)) {
        let element = text.after(at + 1).split(|&byte| byte == b'<').next().unwrap_or_default();
        let content = element.splitn(2, |&byte| byte == b'>').nth(1).unwrap_or_default();
        inline.read(walker, &decode_base64(content))?;
    }
    Ok(())
}

/// Numbers the pictures of one text.
#[derive(Default)]
pub(in crate::formats) struct Inline(u32);

impl Inline {
    pub fn read_data_urls(&mut self, walker: &mut Walker, text: &[u8]) -> Outcome {
        let mut read_up_to = 0;
        for colon in memchr::memchr_iter(b':', text) {
            let Some(start) = colon.checked_sub(4).filter(|start| *start >= read_up_to) else {
                continue;
            };
            if !text.after(start).up_to(4).eq_ignore_ascii_case(b"data") {
                continue;
            }
            let Some(comma) = memchr::memchr(b',', text.after(colon).up_to(200)) else { continue };
            let kind = text.after(colon).up_to(comma).trim_ascii().to_ascii_lowercase();
            let is_base64 = kind.ends_with(b"base64");
            if !is_base64 && !kind.starts_with(b":image/") {
                continue;
            }
            let opener = text.up_to(start).last().copied();
            let payload = until_url_ends(text.after(colon + comma + 1), opener, is_base64);
            read_up_to = colon + comma + payload.len();
            let payload = percent_decoded(payload);
            self.read(walker, &if is_base64 { decode_base64(&payload) } else { payload })?;
        }
        Ok(())
    }

    fn read(&mut self, walker: &mut Walker, content: &[u8]) -> Outcome {
        let (format, _) = sniff::formats(content);
        if walker.is_survey() {
            return walker.passing_cost(clamav_cost::own_bytes(format, content));
        }
        if !formats::is_read(walker, format) {
            return Ok(());
        }
        self.0 += 1;
        let name = format!("inline {}", self.0);
        if format != Format::Svg {
            return walker.member(&name, Reach::Scanned, content);
        }
        // Scripts and templates build SVG URLs from pieces, which are no pictures as they stand.
        walker.enter(&name, |walker| match svg::read(walker, content) {
            Err(Fault::Gap(GapReason::Undecodable, _)) => Ok(()),
            outcome => outcome,
        })
    }
}

fn until_url_ends(rest: &[u8], opener: Option<u8>, is_base64: bool) -> &[u8] {
    let end = rest.iter().position(|&byte| match opener {
        _ if is_base64 => {
            !(byte.is_ascii_alphanumeric()
                || byte.is_ascii_whitespace()
                || b"+/=%&#;".contains(&byte))
        }
        Some(quote @ (b'"' | b'\'')) => byte == quote,
        Some(b'(') => byte == b')',
        _ => false,
    });
    rest.up_to(end.unwrap_or(rest.len()))
}

/// Also resolves numeric character references, with which editors write line breaks.
fn percent_decoded(mut text: &[u8]) -> Vec<u8> {
    let number =
        |digits: &[u8], radix| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
    let escape = |text: &[u8]| match text {
        [b'%', ..] => Some((number(text.span(1, 2)?, 16)?, 3)),
        [b'&', b'#', rest @ ..] => {
            let end = memchr::memchr(b';', rest.up_to(6))?;
            let byte = match rest.up_to(end) {
                [b'x' | b'X', digits @ ..] => number(digits, 16),
                digits => number(digits, 10),
            };
            Some((byte?, end + 3))
        }
        _ => None,
    };
    let mut decoded = Vec::with_capacity(text.len());
    while let Some(&first) = text.first() {
        let (byte, length) = escape(text).unwrap_or((first, 1));
        decoded.push(byte);
        text = text.after(length);
    }
    decoded
}

/// As forgiving as mail programs: it ignores stray characters, and goes on after padding.
pub(super) fn decode_base64(text: &[u8]) -> Vec<u8> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new()
            .with_decode_allow_trailing_bits(true)
            .with_decode_padding_mode(base64::engine::DecodePaddingMode::Indifferent),
    );
    const DIGITS_AT_ONCE: usize = 64 << 10;
    let mut decoded = Vec::with_capacity(text.len() / 4 * 3);
    for piece in text.split(|&byte| byte == b'=') {
        let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/');
        let mut rest = piece.iter().copied().filter(is_digit).peekable();
        while rest.peek().is_some() {
            let mut digits: Vec<u8> = rest.by_ref().take(DIGITS_AT_ONCE).collect();
            // One digit alone makes no byte. Nothing else can fail.
            digits.truncate(digits.len() - usize::from(digits.len() % 4 == 1));
            let _ = LENIENT.decode_vec(digits, &mut decoded);
        }
    }
    decoded
}
