//! Active content, which policies can forbid. What takes a container's parser is noted by that.

mod markup;
pub(super) mod office;
pub(super) mod polyglot;
pub(super) mod web;

use crate::bytes::Fields;
use crate::format::Format;
use crate::formats::document::pdf;
use crate::sink::{ReadResult, Sink};
use crate::sniff::text::without_byte_order_mark;
use crate::sniff::{self, programs};
use cordon_domain::FeatureKind::{Executable, Script, ScriptIfPage};

pub(crate) fn inspect(sink: &mut Sink, format: Format, bytes: &[u8]) -> ReadResult {
    sink.find_features(|sink| {
        let is_member = sink.member_name().is_some();
        if let Some(description) = programs::describe(format, bytes) {
            sink.add_feature(Executable, description)?;
        }
        office::inspect_member(sink, format, bytes)?;
        polyglot::inspect(sink, format, bytes)?;
        // Some viewers look further for a PDF's beginning than its readers here do.
        if (format == Format::Text || format == sniff::UNKNOWN)
            && bytes.holds(b"%PDF-")
            && bytes.holds(b"%%EOF")
        {
            pdf::actions::inspect_syntax(sink, bytes)?;
        }
        // A browser takes anything for HTML that is served as such, and an SVG once it is in a page.
        if matches!(format, Format::Html | Format::Svg) || is_named_as_page(sink) {
            web::inspect_html(sink, Script, bytes)?;
        } else if format.is_text() && !is_member {
            web::inspect_html(sink, ScriptIfPage, bytes)?;
        }
        if may_be_xml(format, bytes) || (format == Format::Html && bytes.holds(b"<!ENTITY")) {
            markup::inspect(sink, bytes)?;
        }
        Ok(())
    })
}

/// XML needs no declaration, and may name its namespaces anywhere.
fn may_be_xml(format: Format, bytes: &[u8]) -> bool {
    let start = || without_byte_order_mark(bytes.up_to(sniff::SNIFF_BYTES));
    matches!(format, Format::Xml | Format::Svg)
        || (format == Format::Text && start().trim_ascii_start().starts_with(b"<"))
}

fn is_named_as_page(sink: &Sink) -> bool {
    let name = sink.member_name().unwrap_or_default().to_ascii_lowercase();
    [".html", ".htm", ".xhtml", ".shtml", ".hta", ".svg"]
        .iter()
        .any(|extension| name.ends_with(extension))
}

/// A start tag of HTML or XML.
pub(super) struct Element {
    /// In lower case, without a prefix.
    name: String,
    /// Each name in lower case with its prefix, and each value without its escapes.
    attributes: Vec<(String, String)>,
}

impl Element {
    fn new<T: AsRef<[u8]>>(name: &[u8], attributes: impl Iterator<Item = (T, String)>) -> Self {
        let lower = |name: &[u8]| String::from_utf8_lossy(name).to_ascii_lowercase();
        Self {
            name: without_prefix(&lower(name)).to_owned(),
            attributes: attributes.map(|(name, value)| (lower(name.as_ref()), value)).collect(),
        }
    }

    /// Empty if it is absent.
    fn attribute(&self, name: &str) -> &str {
        let found = self.attributes.iter().find(|(known, _)| without_prefix(known) == name);
        found.map_or("", |(_, value)| value)
    }
}

fn without_prefix(name: &str) -> &str {
    name.rsplit(':').next().unwrap_or(name)
}
