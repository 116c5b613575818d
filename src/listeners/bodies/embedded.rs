//! Files that a value carries as `data:` URLs or as base64.
//!
//! A URL says that it is a file. Bare base64 does not, and most of it is tokens, so it is judged by
//! what it decodes to.

use std::ops::Range;
use std::sync::LazyLock;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig, general_purpose};
use cordon_domain::{is_plain_text, published_type};
use cordon_engines::{Source, identify};
use percent_encoding::percent_decode;
use regex::bytes::Regex;

use super::Refusal;
use super::text::pattern;

/// Bare base64 of fewer bytes is never a file.
const LEAST_FILE_BYTES: usize = 48;
/// Bare base64 of this many bytes is always one.
const SURE_FILE_BYTES: usize = 4096;
/// How much of untidy base64 is read to see whether it begins a file.
const SAMPLE_DIGITS: usize = 1024;
const FORGIVING: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// The type, and the parameters.
static URL_START: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?i)\bdata:(?:([\w.+-]+/[\w.+-]+)(;[^,"'<>\r\n]*)?|[^,"'<>\r\n]*(;\s*base64\s*)),"#)
});
static NEXT_IN_LIST: LazyLock<Regex> = LazyLock::new(|| pattern(r"[\s,;|]+data:"));
/// A label before bare base64, such as `image/png;base64,`, which an application may cut off.
static LABEL: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[^,\s]*,"));
/// An address, an id or a JSON object, which forms often carry as base64.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^(?:\{"|[\w.~:/?#@&=+%|,;"\[\]-]*$)"#));

/// A place in a value that may hold a file.
pub(super) struct Embedded<'a> {
    pub(super) range: Range<usize>,
    content: &'a [u8],
    /// A URL's type and parameters.
    url: Option<(String, String)>,
}

impl<'a> Embedded<'a> {
    /// Each `data:` URL, or else the value itself.
    pub(super) fn all_in(value: &'a [u8]) -> impl Iterator<Item = Self> {
        let bare = || {
            let start = LABEL.find(value).map_or(0, |label| label.end());
            Self { range: start..value.len(), content: &value[start..], url: None }
        };
        let first = Self::next_url(value, 0).unwrap_or_else(bare);
        std::iter::successors(Some(first), |last| Self::next_url(value, last.range.end))
    }

    fn next_url(value: &'a [u8], from: usize) -> Option<Self> {
        let found = URL_START.captures_at(value, from)?;
        let start = found.get_match().range();
        let ends: &[u8] = match &value[..start.start] {
            [] => b"",
            [.., b'"'] => b"\"",
            [.., b'\''] => b"'",
            [.., b'('] => b")\"",
            _ => b" \t\r\n\"'<>)]}|&",
        };
        let mut content = value[start.end..].split(|byte| ends.contains(byte)).next()?;
        if let Some(next) = NEXT_IN_LIST.find(content).filter(|_| found[0].ends_with(b"base64,")) {
            content = &content[..next.start()];
        }
        let text = |group: Option<regex::bytes::Match<'_>>| {
            String::from_utf8_lossy(group.map_or(&[], |group| group.as_bytes())).into_owned()
        };
        let url = Some((text(found.get(1)), text(found.get(2).or(found.get(3)))));
        // In a sentence, only base64 is a file and not an example.
        let is_example = value[..start.start].last().is_some_and(u8::is_ascii_whitespace)
            && !found[0].ends_with(b"base64,");
        let content = if is_example { &[] } else { content };
        Some(Self { range: start.start..start.end + content.len(), content, url })
    }

    /// `None` if this is no file after all.
    pub(super) fn decode(&self) -> Result<Option<Vec<u8>>, Refusal> {
        if self.url.as_ref().is_some_and(|(_, parameters)| without_base64(parameters).is_none()) {
            return Ok(
                Some(percent_decode(self.content).collect()).filter(|_| !self.content.is_empty())
            );
        }
        if self.url.is_none() && self.content.len() < LEAST_FILE_BYTES {
            return Ok(None);
        }
        let is_file = |bytes: &Vec<u8>| match self.url {
            Some(_) => !bytes.is_empty(),
            None => {
                (bytes.len() >= SURE_FILE_BYTES && is_mixed(self.content)) || begins_a_file(bytes)
            }
        };
        if let Some(bytes) = decode_tidy(self.content).filter(is_file) {
            return Ok(Some(bytes));
        }
        // Many decoders pass over stray characters, and they differ in which are stray.
        let samples = [&b"+/"[..], b"+/-_"].map(|signs| sample(self.content, signs));
        match samples.iter().any(|bytes| begins_a_file(bytes)) {
            true => {
                Err(Refusal::malformed("A field holds a file in base64 that has stray characters."))
            }
            false => Ok(None),
        }
    }

    /// The text of another file in this one's place.
    pub(super) fn encode(&self, bytes: &[u8], media_type: &str) -> String {
        match &self.url {
            Some((claimed, parameters)) => format!(
                "data:{}{};base64,{}",
                if claimed.starts_with("image/svg") {
                    media_type.into()
                } else {
                    published_type(claimed, media_type)
                },
                without_base64(parameters).unwrap_or(parameters),
                FORGIVING.encode(bytes)
            ),
            None if is_for_urls(self.content) => general_purpose::URL_SAFE.encode(bytes),
            None => FORGIVING.encode(bytes),
        }
    }
}

/// `None` if a URL with these parameters is not in base64.
fn without_base64(parameters: &str) -> Option<&str> {
    let (others, last) = parameters.rsplit_once(';')?;
    last.trim().eq_ignore_ascii_case("base64").then_some(others)
}

/// Words, hex and rows of dashes are valid base64 too, but they are not like this.
fn is_mixed(text: &[u8]) -> bool {
    let kinds = [u8::is_ascii_uppercase, u8::is_ascii_lowercase, u8::is_ascii_digit];
    !text.contains(&b' ') && kinds.iter().all(|kind| text.iter().any(kind))
}

fn is_for_urls(digits: &[u8]) -> bool {
    memchr::memchr2(b'-', b'_', digits).is_some()
}

/// One of RFC 4648's two alphabets, with or without padding and white space.
fn decode_tidy(text: &[u8]) -> Option<Vec<u8>> {
    if is_for_urls(text) && memchr::memchr2(b'+', b'/', text).is_some() {
        return None;
    }
    let digits = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    FORGIVING.decode(Vec::from_iter(digits.map(standard_digit))).ok()
}

/// What the first letters, digits and these signs decode to.
fn sample(text: &[u8], signs: &[u8]) -> Vec<u8> {
    let digits = text.iter().filter(|byte| byte.is_ascii_alphanumeric() || signs.contains(byte));
    let digits = Vec::from_iter(digits.take(SAMPLE_DIGITS).map(standard_digit));
    FORGIVING.decode(&digits[..digits.len() / 4 * 4]).unwrap_or_default()
}

fn standard_digit(digit: &u8) -> u8 {
    match digit {
        b'-' => b'+',
        b'_' => b'/',
        other => *other,
    }
}

fn begins_a_file(bytes: &[u8]) -> bool {
    bytes.len() >= LEAST_FILE_BYTES
        && match identify(Source::Bytes(bytes)) {
            // Sessions and other tokens are often zlib streams.
            Ok("application/octet-stream" | "application/zlib") | Err(_) => false,
            // Random bytes can pass for text in some encoding, but hardly for UTF-8.
            Ok(text)
                if is_plain_text(text) || text.ends_with("/html") || text.ends_with("/xml") =>
            {
                let is_utf8 = str::from_utf8(bytes)
                    .err()
                    .is_none_or(|end| end.valid_up_to() >= LEAST_FILE_BYTES);
                is_utf8 && !TOKEN.is_match(bytes)
            }
            Ok(_) => true,
        }
}
