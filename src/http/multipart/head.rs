//! A part's headers, as real clients write them rather than as the RFCs do.

use encoding_rs::{Encoding, WINDOWS_1252};
use percent_encoding::percent_decode;

pub struct PartHead {
    /// As the client wrote them, from the line break after the boundary.
    pub lines: Vec<u8>,
    pub(super) name: String,
    pub(super) file_name: Option<String>,
    pub(super) declared_bytes: Option<u64>,
    /// Set only for an encoding that changes the bytes.
    pub(super) transfer_encoding: Option<String>,
}

impl PartHead {
    pub(super) fn parse(lines: &[u8]) -> Result<Self, &'static str> {
        let header = |wanted: &str| header_values(lines, wanted).into_iter().next();
        let disposition = header("content-disposition").unwrap_or_default();
        let name = parameter(&disposition, "name").ok_or("a part has no name")?;
        let length = |value: Vec<u8>| {
            guess_text(&value).parse().map_err(|_| "a part's Content-Length is not a number")
        };
        Ok(Self {
            lines: lines.to_vec(),
            name: guess_text(&name),
            file_name: file_name(&disposition),
            declared_bytes: header("content-length").map(length).transpose()?,
            transfer_encoding: header("content-transfer-encoding")
                .map(|value| guess_text(&value).to_lowercase())
                .filter(|encoding| !["", "binary", "8bit", "7bit"].contains(&encoding.as_str())),
        })
    }
}

/// The file's name in a `Content-Disposition`.
pub fn file_name(disposition: &[u8]) -> Option<String> {
    // Browsers write a quote as %22.
    let plain = || Some(guess_text(&parameter(disposition, "filename")?).replace("%22", "\""));
    let name =
        parameter(disposition, "filename*").and_then(|value| extended(&value)).or_else(plain);
    Some(name?.replace(char::is_control, "\u{fffd}"))
}

/// The value of each header that has this name.
pub fn header_values(lines: &[u8], wanted: &str) -> Vec<Vec<u8>> {
    let value = |line: &Vec<u8>| {
        let (name, value) = split_once(line, b':')?;
        name.trim_ascii()
            .eq_ignore_ascii_case(wanted.as_bytes())
            .then(|| value.trim_ascii().to_vec())
    };
    unfold(lines).iter().filter_map(value).collect()
}

/// One entry for each header, with its continuation lines joined on.
fn unfold(lines: &[u8]) -> Vec<Vec<u8>> {
    let mut headers: Vec<Vec<u8>> = Vec::new();
    for line in lines.split(|byte| *byte == b'\n') {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        match headers.last_mut() {
            Some(header) if matches!(line.first(), Some(b' ' | b'\t')) => header.extend(line),
            _ => headers.push(line.to_vec()),
        }
    }
    headers
}

/// The value of `; wanted=value` or `; wanted="value"` in a header.
pub fn parameter(header: &[u8], wanted: &str) -> Option<Vec<u8>> {
    let mut rest = header;
    loop {
        let (before, after) = split_once(rest, b'=')?;
        let name = before.rsplit(|byte| *byte == b';').next()?.trim_ascii();
        let value: Vec<u8>;
        (value, rest) = match after.trim_ascii_start() {
            [b'"', quoted @ ..] => unquote(quoted),
            bare => {
                let (value, rest) = split_once(bare, b';').unwrap_or((bare, &[]));
                (value.trim_ascii().to_vec(), rest)
            }
        };
        if name.eq_ignore_ascii_case(wanted.as_bytes()) {
            return Some(value);
        }
    }
}

/// Go escapes quotes and backslashes. Browsers leave backslashes bare, even as the last character,
/// which shows in a value that does not end where its parameter does.
fn unquote(quoted: &[u8]) -> (Vec<u8>, &[u8]) {
    let ends_parameter = |rest: &[u8]| matches!(rest.trim_ascii_start(), [] | [b';', ..]);
    unescape(quoted).filter(|(_, rest)| ends_parameter(rest)).unwrap_or_else(|| {
        let (value, rest) = split_once(quoted, b'"').unwrap_or((quoted, &[]));
        (value.to_vec(), rest)
    })
}

/// `None` if there is no closing quote.
fn unescape(mut rest: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut value = Vec::new();
    loop {
        rest = match rest {
            [] => return None,
            [b'"', after @ ..] => return Some((value, after)),
            [b'\\', byte @ (b'"' | b'\\'), after @ ..] | [byte, after @ ..] => {
                value.push(*byte);
                after
            }
        };
    }
}

/// RFC 8187: `charset'language'percent-encoded`.
fn extended(value: &[u8]) -> Option<String> {
    let (charset, rest) = split_once(value, b'\'')?;
    let bytes: Vec<u8> = percent_decode(split_once(rest, b'\'')?.1).collect();
    Some(Encoding::for_label(charset)?.decode(&bytes).0.into_owned())
}

/// A name in an unstated legacy encoding may come out garbled, but it is only ever displayed.
fn guess_text(bytes: &[u8]) -> String {
    std::str::from_utf8(bytes)
        .map_or_else(|_| WINDOWS_1252.decode(bytes).0.into_owned(), String::from)
}

fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = memchr::memchr(separator, bytes)?;
    Some((&bytes[..at], &bytes[at + 1..]))
}
