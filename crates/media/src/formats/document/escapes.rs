//! The ways in which bytes are written as text.

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};

use crate::bytes::Fields;

/// HTML's names for the characters of a `data:` URL.
const NAMED: [(&str, u8); 11] = [
    ("sol;", b'/'),
    ("plus;", b'+'),
    ("equals;", b'='),
    ("colon;", b':'),
    ("semi;", b';'),
    ("comma;", b','),
    ("NewLine;", b'\n'),
    ("Tab;", b'\t'),
    ("quot;", b'"'),
    ("lt;", b'<'),
    ("gt;", b'>'),
];

/// Text with the escapes of URLs, HTML, JSON and CSS resolved, where they stand for one byte. A text
/// may hold all four, one inside the other, so none is ruled out by the file's type.
#[derive(Clone, Copy)]
pub(super) struct Unescaped<'a>(pub &'a [u8]);

impl Iterator for Unescaped<'_> {
    type Item = u8;

    fn next(&mut self) -> Option<u8> {
        let first = *self.0.first()?;
        let escaped = b"%&\\".contains(&first).then(|| escape(self.0)).flatten();
        let (byte, length) = escaped.unwrap_or((first, 1));
        self.0 = self.0.after(length);
        Some(byte)
    }
}

/// Text that was put inside other text has the first character of each escape escaped again.
fn escape(text: &[u8]) -> Option<(u8, usize)> {
    let again: usize = match text {
        [b'\\', rest @ ..] => rest.iter().take(6).take_while(|byte| **byte == b'\\').count(),
        [b'&', b'a', b'm', b'p', b';', ..] => 4,
        [b'%', b'2', b'5', ..] => 2,
        _ => 0,
    };
    let first = *text.first()?;
    let twice = || plain_escape(first, text.after(again)).map(|(byte, end)| (byte, again + end));
    twice().or_else(|| plain_escape(first, text))
}

/// `first` stands for the first character of `text`.
fn plain_escape(first: u8, text: &[u8]) -> Option<(u8, usize)> {
    // The number that begins at `at`, and where it ends, which may be after a `closer`.
    let number = |at: usize, most: usize, radix: u32, closer: &[u8]| {
        let digits =
            text.after(at).up_to(most).iter().map_while(|byte| char::from(*byte).to_digit(radix));
        let (value, count) = digits
            .fold((0, 0), |(value, count), digit| ((value * radix + digit).min(256), count + 1));
        let end = at + count + if text.has(at + count, closer) { closer.len() } else { 0 };
        Some((u8::try_from(value).ok().filter(|_| count > 0)?, end))
    };
    match (first, text.after(1)) {
        (b'%', _) => number(1, 2, 16, b"").filter(|(_, end)| *end == 3),
        (b'&', [b'#', b'x' | b'X', ..]) => number(3, 16, 16, b";"),
        (b'&', [b'#', ..]) => number(2, 16, 10, b";"),
        (b'&', name) => NAMED
            .iter()
            .find(|entity| name.starts_with(entity.0.as_bytes()))
            .map(|entity| (entity.1, entity.0.len() + 1)),
        (b'\\', [b'u', ..]) => number(2, 4, 16, b""),
        (b'\\', [b'x', ..]) => number(2, 2, 16, b""),
        (b'\\', [b'n' | b'r' | b't' | b'\r' | b'\n', ..]) => Some((b'\n', 2)),
        (b'\\', [byte @ (b'/' | b':' | b';' | b',' | b'+' | b'=' | b'"'), ..]) => Some((*byte, 2)),
        (b'\\', _) => number(1, 6, 16, b" "),
        _ => None,
    }
}

pub(super) fn is_base64_digit(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/')
}

/// One line of uuencode, which begins with its length. Mail may have cut its closing spaces off.
pub(super) fn decode_uu_line(line: &[u8]) -> impl Iterator<Item = u8> {
    let digit = move |at: usize| usize::from(line.byte(at).unwrap_or(b' ').wrapping_sub(b' ') & 63);
    (0..digit(0)).map(move |index| {
        let at = 1 + index / 3 * 4 + index % 3;
        ((digit(at) << 6 | digit(at + 1)) >> (4 - 2 * (index % 3))) as u8
    })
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
        let mut rest = piece.iter().copied().filter(is_base64_digit).peekable();
        while rest.peek().is_some() {
            let mut digits: Vec<u8> = rest.by_ref().take(DIGITS_AT_ONCE).collect();
            // One digit alone makes no byte. Nothing else can fail.
            digits.truncate(digits.len() - usize::from(digits.len() % 4 == 1));
            let _ = LENIENT.decode_vec(digits, &mut decoded);
        }
    }
    decoded
}
