//! Scripts in HTML, and in the elements of SVG and XHTML.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use html5gum::{Token, Tokenizer};

use super::{Element, without_prefix};
use crate::bytes::Fields;
use crate::sink::{ReadError, ReadResult, Sink};
use crate::sniff::text::without_byte_order_mark;
use cordon_domain::FeatureKind;

/// Up to the end of one of these, a browser may see text where the tokenizer sees markup.
const RAW_TEXT: [&str; 8] =
    ["style", "title", "textarea", "xmp", "iframe", "noembed", "noframes", "noscript"];
/// The attributes that a browser follows, or animates a link to.
const LINKS: [&str; 8] = ["href", "src", "action", "formaction", "data", "to", "from", "values"];
/// How often an ambiguous page is read again.
const MAX_READINGS: usize = 100;
const MAX_FRAME_DEPTH: u32 = 4;

static RAW_TEXT_ENDS: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    let ends = RAW_TEXT.iter().map(|name| format!("</{name}")).chain(["]]>".to_owned()]);
    AhoCorasick::builder().ascii_case_insensitive(true).build(ends).ok()
});

pub(crate) fn inspect_html(sink: &mut Sink, kind: FeatureKind, bytes: &[u8]) -> ReadResult {
    let mut found = script_in_page(&without_byte_order_mark(bytes), 0);
    // The one encoding that browsers know in which ASCII does not stand for itself.
    if matches!(found, Ok(None)) && bytes.holds(b"\x1b(") {
        found = script_in_page(encoding_rs::ISO_2022_JP.decode(bytes).0.as_bytes(), 0);
    }
    match found {
        Ok(Some(description)) => sink.add_feature(kind, description),
        // It is no page, as far as anyone here knows.
        Err(_) if kind == FeatureKind::ScriptIfPage => sink.add_feature(kind, "ambiguous markup"),
        other => other.map(drop),
    }
}

/// Which elements hold raw text depends on the tree around them. So if an end of raw text lies
/// inside a comment or an attribute, the page is read again from each such end.
fn script_in_page(page: &[u8], depth: u32) -> ReadResult<Option<&'static str>> {
    let ends: Vec<usize> = RAW_TEXT_ENDS
        .iter()
        .flat_map(|found| found.find_iter(page))
        .map(|found| found.start())
        .collect();
    for (reading, start) in [0].into_iter().chain(ends.iter().copied()).enumerate() {
        if reading > MAX_READINGS {
            return Err(ReadError::over_limit("its markup is too ambiguous to search for scripts"));
        }
        let mut ends_met: usize = 0;
        for token in Tokenizer::new(page.after(start)).flatten() {
            match token {
                Token::StartTag(tag) => {
                    let attributes = tag.attributes.iter().map(|(name, value)| {
                        (name.as_slice(), String::from_utf8_lossy(value).into_owned())
                    });
                    if let Some(found) = script_in(&Element::new(&tag.name, attributes), depth)? {
                        return Ok(Some(found));
                    }
                }
                Token::EndTag(tag) => {
                    ends_met += usize::from(
                        RAW_TEXT.iter().any(|name| tag.name.starts_with(name.as_bytes())),
                    );
                }
                _ => {}
            }
        }
        // Every later reading would fall in with this one.
        if ends_met + reading >= ends.len() + usize::from(reading > 0) {
            break;
        }
    }
    Ok(None)
}

pub(super) fn script_in(element: &Element, depth: u32) -> ReadResult<Option<&'static str>> {
    if element.name == "script" {
        return Ok(Some("a script element"));
    }
    for (name, value) in &element.attributes {
        if is_event_handler(name) {
            return Ok(Some("an event handler"));
        }
        let is_link = LINKS.contains(&without_prefix(name));
        let most: usize = if name == "values" { usize::MAX } else { 1 };
        let refresh = value.split_once('=').filter(|_| name == "content").map(|pair| pair.1);
        if (is_link && value.splitn(most, ';').any(is_script_link))
            || refresh.is_some_and(is_script_link)
        {
            return Ok(Some("a link that runs a script"));
        }
        if name == "srcdoc" {
            if depth == MAX_FRAME_DEPTH {
                return Err(ReadError::over_limit("its frames are nested too deep to search"));
            }
            if let Some(found) = script_in_page(value.as_bytes(), depth + 1)? {
                return Ok(Some(found));
            }
        }
    }
    Ok(None)
}

pub(super) fn is_event_handler(name: &str) -> bool {
    let event = name.strip_prefix("on").unwrap_or_default();
    event.len() >= 3 && event != "line" && event.bytes().all(|byte| byte.is_ascii_alphabetic())
}

/// Browsers ignore spaces before a link, and tabs and line breaks inside it.
pub(crate) fn is_script_link(link: &str) -> bool {
    let letters = link.bytes().filter(u8::is_ascii_graphic).map(|byte| byte.to_ascii_lowercase());
    ["javascript:", "vbscript:", "data:text/html", "data:application/xhtml"]
        .iter()
        .any(|scheme| letters.clone().take(scheme.len()).eq(scheme.bytes()))
}
