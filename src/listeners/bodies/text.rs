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
const NOT_FILES: [&str; 8] = [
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
/// A name and its value, and no byte that only a binary file has.
static FORM: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[\w.~*%+:$/@,\[\]\x80-\xFF-]*(?:[=&][^\x00-\x08\x0E-\x1F]*|\s*)$"));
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
    pub(super) async fn check_json_body(
        &mut self,
        content_type: &[u8],
        body: Payload,
    ) -> Result<(), Refusal> {
        require_plain_charset(content_type)?;
        let json = self.read_text(body.err_into()).await?;
        parse_json(&json)
            .map_err(|error| Refusal::malformed(format!("Malformed JSON body: {error}.")))?;
        let edited = self.check_json(&json, 0).await?;
        self.checked.add_text(edited.unwrap_or(json));
        Ok(())
    }

    pub(super) async fn check_form(&mut self, body: Payload) -> Result<(), Refusal> {
        let mut form = self.read_text(body.err_into()).await?;
        // curl gives this type to whatever it sends, and an application may read it all the same.
        if is_json(&form) {
            form = self.check_json(&form, 0).await?.unwrap_or(form);
        } else if !FORM.is_match(&form) {
            form = self.scan_bytes(&form).await?.map_or(form, |(copy, _)| copy);
        }
        let (mut edits, mut start) = (Edits::of(&form), 0);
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
        let edited = edits.finish();
        self.checked.add_text(edited.unwrap_or(form));
        Ok(())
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
        if NOT_FILES.iter().any(|known| known.as_bytes() == name) {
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

    /// The JSON must be valid. Each string is read, so a repeated key hides nothing.
    async fn check_json(&mut self, json: &[u8], depth: usize) -> Result<Option<Vec<u8>>, Refusal> {
        if depth > MAX_NESTING {
            return Err(Refusal::malformed("JSON stands in the strings of other JSON too often."));
        }
        let (mut edits, mut previous) = (Edits::of(json), 0..0);
        for string in JSON_STRING.find_iter(json) {
            let is_after_key = json[previous.end..string.start()].trim_ascii() == b":";
            let name = if is_after_key { &json[previous.start + 1..previous.end - 1] } else { &[] };
            previous = string.range();
            // Unlike a `String`, this takes half of a surrogate pair, as JavaScript does.
            let value: ByteBuf = serde_json::from_slice(string.as_bytes())
                .map_err(|error| Refusal::malformed(format!("Malformed JSON string: {error}.")))?;
            if let Some(new) = self.check_value(name, &value, depth).await? {
                let escaped = serde_json::Value::from(String::from_utf8_lossy(&new)).to_string();
                edits.replace(string.range(), escaped.as_bytes());
            }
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
    matches!(start.trim_ascii_start(), [] | [b'{' | b'[' | 0xEF, ..])
}

pub(super) fn is_json(text: &[u8]) -> bool {
    parse_json(text).is_ok()
}

fn parse_json(text: &[u8]) -> serde_json::Result<IgnoredAny> {
    serde_json::from_slice(text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text))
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
