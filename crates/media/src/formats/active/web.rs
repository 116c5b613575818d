//! Scripts and remote content in HTML, and in the elements of SVG and XHTML.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use cordon_domain::FeatureKind::{self, RemoteContent, Script};
use html5gum::{Token, Tokenizer};
use quick_xml::escape::escape;

use super::links::{has_scheme, leaves_page};
use super::xml::{Attribute, Element};
use super::{Found, Removal, css};
use crate::bytes::Fields;
use crate::sink::{ReadError, ReadResult, Sink};
use crate::sniff::text::without_byte_order_mark;

/// Up to the end of one of these, a browser may see text where the tokenizer sees markup.
const RAW_TEXT: [&str; 8] =
    ["style", "title", "textarea", "xmp", "iframe", "noembed", "noframes", "noscript"];
/// The attributes that a browser follows, or animates a link to.
const LINKS: [&str; 8] = ["href", "src", "action", "formaction", "data", "to", "from", "values"];
/// Those that it fetches without a click, unless they belong to a plain link.
const SOURCES: [&str; 7] = ["href", "src", "srcset", "imagesrcset", "data", "poster", "background"];
/// How the names of the attributes begin whose values are CSS.
const STYLES: [&str; 12] = [
    "style",
    "fill",
    "stroke",
    "filter",
    "mask",
    "clip-path",
    "marker",
    "cursor",
    "to",
    "from",
    "by",
    "values",
];
/// The elements that show another document, whose scripts run.
const FRAMES: [&str; 4] = ["iframe", "frame", "object", "embed"];
/// Words in the `rel` of a `link` element that is fetched.
const FETCHED_RELATIONS: [&str; 6] =
    ["stylesheet", "icon", "prefetch", "preload", "preconnect", "prerender"];
pub(super) const OUTSIDE_STYLE: &str = "a style that loads from elsewhere";
pub(super) const WRITTEN_SCRIPT: &str = "XSLT that writes a script";
/// How often an ambiguous page is read again.
const MAX_READINGS: usize = 100;
const MAX_FRAME_DEPTH: u32 = 4;

static RAW_TEXT_ENDS: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    let ends = RAW_TEXT.iter().map(|name| format!("</{name}")).chain(["]]>".to_owned()]);
    AhoCorasick::builder().ascii_case_insensitive(true).build(ends).ok()
});

/// `kind` is what a script in it counts as. In what is not surely a page, only scripts count.
pub(crate) fn inspect_html(sink: &mut Sink, kind: FeatureKind, bytes: &[u8]) -> ReadResult {
    let mut found = Vec::new();
    let mut outcome = search_page(&without_byte_order_mark(bytes), 0, &mut found);
    // The one encoding that browsers know in which ASCII does not stand for itself.
    if bytes.holds(b"\x1b(") {
        outcome = outcome.and(search_page(
            encoding_rs::ISO_2022_JP.decode(bytes).0.as_bytes(),
            0,
            &mut found,
        ));
    }
    for (own_kind, description, _) in
        found.into_iter().filter(|found| found.0 == Script || kind == Script)
    {
        sink.add_feature(if own_kind == Script { kind } else { own_kind }, description)?;
    }
    match outcome {
        Err(_) if kind == FeatureKind::ScriptIfPage => sink.add_feature(kind, "ambiguous markup"),
        outcome => outcome,
    }
}

/// Adds the first find of each kind.
///
/// Which elements hold raw text depends on the tree around them. So if an end of raw text lies
/// inside a comment or an attribute, the page is read again from each such end.
fn search_page(page: &[u8], depth: u32, found: &mut Vec<Found>) -> ReadResult {
    let ends: Vec<usize> = RAW_TEXT_ENDS
        .iter()
        .flat_map(|found| found.find_iter(page))
        .map(|found| found.start())
        .collect();
    for (reading, start) in [0].into_iter().chain(ends.iter().copied()).enumerate() {
        if reading > MAX_READINGS && found.iter().any(|(kind, ..)| *kind == Script) {
            break;
        } else if reading > MAX_READINGS {
            return Err(ReadError::over_limit("its markup is too ambiguous to search for scripts"));
        }
        let (mut ends_met, mut is_in_style) = (0, false);
        for token in Tokenizer::new(page.after(start)).flatten() {
            let mut new = Vec::new();
            match token {
                Token::StartTag(tag) => {
                    let attributes = tag.attributes.iter().map(|(name, value)| {
                        Attribute::new(name, String::from_utf8_lossy(value).into_owned(), 0..0)
                    });
                    let element = Element::new(b"", &tag.name, attributes.collect(), 0..0);
                    is_in_style |= element.name == "style";
                    new = find_in(&element, depth)?;
                }
                Token::String(text)
                    if is_in_style
                        && css::without_outside_links(&String::from_utf8_lossy(&text))
                            .is_some() =>
                {
                    new.push((RemoteContent, OUTSIDE_STYLE, Removal::Element));
                }
                Token::EndTag(tag) => {
                    is_in_style &= !tag.name.starts_with(b"style");
                    ends_met += usize::from(
                        RAW_TEXT.iter().any(|name| tag.name.starts_with(name.as_bytes())),
                    );
                }
                _ => {}
            }
            for new in new {
                found.extend(found.iter().all(|(kind, ..)| *kind != new.0).then_some(new));
            }
            if found.len() == 2 {
                return Ok(());
            }
        }
        // Every later reading would fall in with this one.
        if ends_met + reading >= ends.len() + usize::from(reading > 0) {
            break;
        }
    }
    Ok(())
}

pub(super) fn find_in(element: &Element, depth: u32) -> ReadResult<Vec<Found>> {
    let is_refresh = element.attribute("http-equiv").trim().eq_ignore_ascii_case("refresh");
    let animates_link =
        SOURCES.iter().any(|name| element.attribute("attributename").ends_with(name));
    let mut found = Vec::from_iter(match element.name.as_str() {
        "script" => Some((Script, "a script element", Removal::Element)),
        "form" => Some((RemoteContent, "a form", Removal::Tags)),
        "meta" if is_refresh => Some((RemoteContent, "a redirection", Removal::Element)),
        _ if animates_link
            && ["to", "from", "values"]
                .iter()
                .any(|name| element.attribute(name).split(';').any(leaves_page)) =>
        {
            Some((RemoteContent, "an animation that loads from elsewhere", Removal::Element))
        }
        _ => None,
    });
    for attribute in &element.attributes {
        let remove = || Removal::Replace(attribute.span.clone(), String::new());
        if let Some(description) = script_in(element, attribute) {
            found.push((Script, description, remove()));
        } else if is_fetched(element, attribute) {
            // Chromium asks for the document itself if this element has no link.
            let rest = if element.name == "feimage" {
                format!("{}=\"data:,\"", attribute.name)
            } else {
                String::new()
            };
            found.push((
                RemoteContent,
                "a picture, style or frame that loads from elsewhere",
                Removal::Replace(attribute.span.clone(), rest),
            ));
        } else if attribute.name == "srcdoc" {
            if depth == MAX_FRAME_DEPTH {
                return Err(ReadError::over_limit("its frames are nested too deep to search"));
            }
            let mut inside = Vec::new();
            search_page(attribute.value.as_bytes(), depth + 1, &mut inside)?;
            found.extend(
                inside.into_iter().map(|(kind, description, _)| (kind, description, remove())),
            );
        } else if STYLES.iter().any(|name| attribute.name.starts_with(name))
            && let Some(rest) = css::without_outside_links(&attribute.value)
        {
            let text = format!("{}=\"{}\"", attribute.name, escape(rest));
            found.push((
                RemoteContent,
                OUTSIDE_STYLE,
                Removal::Replace(attribute.span.clone(), text),
            ));
        }
    }
    Ok(found)
}

fn script_in(element: &Element, attribute: &Attribute) -> Option<&'static str> {
    let (name, value) = (attribute.local_name(), &attribute.value);
    let most = if name == "values" { usize::MAX } else { 1 };
    let refresh = value.split_once('=').filter(|_| name == "content").map(|pair| pair.1);
    // A document of any XML type can hold elements of XHTML.
    let is_xml_data = || {
        has_scheme(value, &["data:"])
            && value.split(',').next().is_some_and(|kind| {
                ["xml", "xsl", "html"].iter().any(|word| kind.to_ascii_lowercase().contains(word))
            })
    };
    if is_event_handler(&attribute.name) {
        Some("an event handler")
    } else if (LINKS.contains(&name) && value.splitn(most, ';').any(is_script_link))
        || refresh.is_some_and(is_script_link)
    {
        Some("a link that runs a script")
    } else {
        (FRAMES.contains(&element.name.as_str()) && LINKS.contains(&name) && is_xml_data())
            .then_some("a frame that can run a script")
    }
}

fn is_fetched(element: &Element, attribute: &Attribute) -> bool {
    let (name, value) = (attribute.local_name(), &attribute.value);
    let relation = || element.attribute("rel").to_ascii_lowercase();
    match (element.name.as_str(), name) {
        ("a" | "area", "href") => false,
        // A style sheet can link on, wherever it comes from.
        ("link", "href") => FETCHED_RELATIONS.iter().any(|word| relation().contains(word)),
        (_, "srcset" | "imagesrcset") => {
            value.split(", ").any(leaves_page)
                || value.matches(',').count() > value.matches("data:").count()
        }
        _ => SOURCES.contains(&name) && leaves_page(value),
    }
}

/// An element of XSLT that makes a script, or an element or attribute of any name.
pub(super) fn written_by_xslt(element: &Element) -> Option<Found> {
    let name = element.attribute("name").trim().to_ascii_lowercase();
    let writes_script = match element.name.as_str() {
        "element" => name.ends_with("script") || name.contains('{'),
        "attribute" => is_event_handler(&name) || name == "srcdoc" || name.contains('{'),
        _ => element.attribute("disable-output-escaping") == "yes",
    };
    writes_script.then_some((Script, WRITTEN_SCRIPT, Removal::Element))
}

/// Whether a processing instruction links to a style sheet that is not in the document.
pub(super) fn links_outside_style(instruction: &str) -> bool {
    let mut links = instruction.split("href").skip(1);
    instruction.starts_with("xml-stylesheet")
        && links.any(|rest| !rest.trim_start_matches([' ', '=', '"', '\'']).starts_with('#'))
}

pub(super) fn is_event_handler(name: &str) -> bool {
    let event = name.strip_prefix("on").unwrap_or_default();
    event.len() >= 3 && event != "line" && event.bytes().all(|byte| byte.is_ascii_alphabetic())
}

pub(crate) fn is_script_link(link: &str) -> bool {
    has_scheme(link, &["javascript:", "vbscript:", "data:text/html", "data:application/xhtml"])
}
