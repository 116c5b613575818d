//! JSON and forms, whose values may hold files. All else in them goes on byte for byte.

use std::ops::Range;
use std::sync::LazyLock;

use actix_web::dev::Payload;
use encoding_rs::Encoding;
use futures_util::TryStreamExt;
use percent_encoding::percent_decode;
use regex::bytes::{Regex, RegexBuilder};
use serde::de::IgnoredAny;
use serde_bytes::ByteBuf;
use tokio::task::coop::consume_budget;

use super::embedded::Embedded;
use super::{Inspection, Refusal};
use crate::http::multipart::head::parameter;

/// Fields whose long base64 is part of signing in or of a page's state.
const TOKEN_FIELDS: [&str; 8] = [
    "SAMLRequest",
    "SAMLResponse",
    "attestationObject",
    "g-recaptcha-response",
    "h-captcha-response",
    "javax.faces.ViewState",
    "__EVENTVALIDATION",
    "__VIEWSTATE",
];
/// How often JSON may stand in a string of other JSON.
const MAX_NESTING: usize = 8;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

static JSON_STRING: LazyLock<Regex> = LazyLock::new(|| pattern(r#""(?:[^"\\]|\\.)*""#));
/// In broken JSON, whatever stands between any two quotes may be a string to some parser.
static BETWEEN_QUOTES: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?:[^"'\\]|\\.)+"#));
/// One line of names and values. Beside what browsers send, it allows the spaces, quotes and accents
/// that people give to curl, but no markup and no backslash.
static FORM: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[\w.~*%+:$/@,\[\]\x80-\xFF-]*(?:[=&][^\x00-\x1F<\\]*)?\s*$"));
static ALL_BASE64: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:data:[\w/+.;=-]*;base64,)?[\w+/\r\n-]{60,}=*\s*$"));
/// How JSON, a form or base64 begins.
static FIELDS_START: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:\s*[{\[]|[\w.%\[\]-]+=|data:|[\w+/-]{60})"));
/// A `data:` URL whose sender did not escape it, so that each `+` has become a space.
static UNESCAPED_URL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^data:[^,]*;base64,[\w/]* [\w/ ]*=*$"));

/// A text, some ranges of which are replaced, in their order.
struct Edits<'a> {
    original: &'a [u8],
    edited: Option<Vec<u8>>,
    /// How much of the original has been dealt with.
    position: usize,
}

impl Inspection<'_> {
    /// Applications often read a body whatever its type says, so this goes by what the body is. One
    /// that is not JSON, a form or base64 is also scanned as a file.
    pub(super) async fn check_fields(
        &mut self,
        body: Payload,
        is_called_form: bool,
    ) -> Result<(), Refusal> {
        let mut text = self.read_text(body.err_into()).await?;
        if ALL_BASE64.is_match(&text) {
            return self.add_field(b"", text).await;
        }
        let (is_json, is_form) = (is_json(&text), FORM.is_match(&text));
        if !is_json && !is_form {
            text = self.scan_bytes(&text).await?.map_or(text, |(copy, _)| copy);
        }
        if is_json || !is_form {
            text = self.check_json(&text, 0).await?.unwrap_or(text);
        }
        if is_form || is_called_form {
            text = self.check_form(&text).await?.unwrap_or(text);
        }
        self.checked.add_text(text);
        Ok(())
    }

    async fn check_form(&mut self, form: &[u8]) -> Result<Option<Vec<u8>>, Refusal> {
        let (mut edits, mut start) = (Edits::of(form), 0);
        for pair in form.split(|byte| *byte == b'&') {
            let range = start..start + pair.len();
            start = range.end + 1;
            let Some(equals) = memchr::memchr(b'=', pair) else { continue };
            let mut value = unescaped(&pair[equals + 1..]);
            let is_mended = UNESCAPED_URL.is_match(&value);
            if is_mended {
                value.iter_mut().filter(|byte| **byte == b' ').for_each(|byte| *byte = b'+');
                self.checked.is_changed = true;
            }
            let edited = self.check_value(&pair[..equals], &value, 0).await?;
            if let Some(new) = edited.or(is_mended.then_some(value)) {
                let escaped = String::from_iter(url::form_urlencoded::byte_serialize(&new));
                edits.replace(range.start + equals + 1..range.end, escaped.as_bytes());
            }
        }
        Ok(edits.finish())
    }

    /// Checks a value that needs no escaping, and adds it to the body.
    pub(super) async fn add_field(&mut self, name: &[u8], value: Vec<u8>) -> Result<(), Refusal> {
        let edited = self.check_value(name, &value, 0).await?;
        self.checked.add_text(edited.unwrap_or(value));
        Ok(())
    }

    /// Scans the files in a value. Gives a new value if any of them has a sanitized copy.
    async fn check_value(
        &mut self,
        name: &[u8],
        value: &[u8],
        depth: usize,
    ) -> Result<Option<Vec<u8>>, Refusal> {
        // A body may have millions of values, and other requests share the thread.
        consume_budget().await;
        if TOKEN_FIELDS.iter().any(|known| known.as_bytes() == name) {
            return Ok(None);
        }
        if may_start_json(value) && is_json(value) {
            return Box::pin(self.check_json(value, depth + 1)).await;
        }
        let mut edits = Edits::of(value);
        for found in Embedded::all_in(value) {
            consume_budget().await;
            let Some(bytes) = found.decode()? else { continue };
            if let Some((copy, media_type)) = self.scan_bytes(&bytes).await? {
                edits.replace(found.range.clone(), found.encode(&copy, &media_type).as_bytes());
            }
        }
        Ok(edits.finish())
    }

    /// Each string is read, so a repeated key hides nothing.
    pub(super) async fn check_json(
        &mut self,
        json: &[u8],
        depth: usize,
    ) -> Result<Option<Vec<u8>>, Refusal> {
        if depth > MAX_NESTING {
            return Err(Refusal::malformed("JSON stands in the strings of other JSON too often."));
        }
        let (strings, quote_bytes) =
            if is_json(json) { (&JSON_STRING, 1) } else { (&BETWEEN_QUOTES, 0) };
        let (mut edits, mut previous, mut name) = (Edits::of(json), 0, &b""[..]);
        for string in strings.find_iter(json) {
            if json[previous..string.start()].trim_ascii() != b":" {
                name = b"";
            }
            let range = string.start() + quote_bytes..string.end() - quote_bytes;
            let escaped = &json[range.clone()];
            // Unlike a `String`, this takes half of a surrogate pair, as JavaScript does.
            let value = serde_json::from_slice::<ByteBuf>(&[b"\"", escaped, b"\""].concat());
            if let Some(new) = self
                .check_value(name, value.as_deref().map_or(escaped, Vec::as_slice), depth)
                .await?
            {
                let quoted = serde_json::Value::from(String::from_utf8_lossy(&new)).to_string();
                edits.replace(range, &quoted.as_bytes()[1..quoted.len() - 1]);
            }
            (previous, name) = (string.end(), escaped);
        }
        Ok(edits.finish())
    }
}

impl<'a> Edits<'a> {
    fn of(original: &'a [u8]) -> Self {
        Self { original, edited: None, position: 0 }
    }

    fn replace(&mut self, range: Range<usize>, new: &[u8]) {
        let edited = self.edited.get_or_insert_default();
        edited.extend_from_slice(&self.original[self.position..range.start]);
        edited.extend_from_slice(new);
        self.position = range.end;
    }

    /// `None` if nothing was replaced.
    fn finish(self) -> Option<Vec<u8>> {
        let mut edited = self.edited?;
        edited.extend_from_slice(&self.original[self.position..]);
        Some(edited)
    }
}

/// A pattern over bytes.
pub(super) fn pattern(source: &'static str) -> Regex {
    RegexBuilder::new(source).unicode(false).build().expect("the patterns are constants")
}

pub(super) fn is_json_type(media_type: &str) -> bool {
    media_type == "application/json" || media_type.ends_with("+json")
}

/// Whether these first bytes may be those of a JSON object or list.
pub(super) fn may_start_json(start: &[u8]) -> bool {
    matches!(without_mark(start).trim_ascii_start(), [] | [b'{' | b'[', ..])
}

pub(super) fn may_start_fields(start: &[u8]) -> bool {
    FIELDS_START.is_match(without_mark(start))
}

pub(super) fn is_json(text: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(without_mark(text)).is_ok()
}

fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text)
}

/// In UTF-7 or UTF-16, the application would read other characters than Cordon does.
pub(super) fn require_plain_charset(content_type: &[u8]) -> Result<(), Refusal> {
    let is_plain =
        |label: &[u8]| Encoding::for_label(label).is_some_and(Encoding::is_ascii_compatible);
    let charsets =
        content_type.split(|byte| *byte == b';').filter_map(|one| parameter(one, "charset"));
    match charsets.into_iter().all(|label| is_plain(&label)) {
        true => Ok(()),
        false => {
            Err(Refusal::unsupported("Text in this charset cannot be checked. Please use UTF-8."))
        }
    }
}

fn unescaped(value: &[u8]) -> Vec<u8> {
    let spaced = Vec::from_iter(value.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }));
    percent_decode(&spaced).collect()
}
