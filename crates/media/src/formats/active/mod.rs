//! Active content, which policies can forbid. What takes a container's parser is noted by that.

mod css;
pub(super) mod fields;
pub(super) mod links;
pub(crate) mod location;
pub(crate) mod markup;
pub(crate) mod office;
pub(super) mod polyglot;
pub(crate) mod tables;
pub(crate) mod web;
pub(crate) mod xml;

use std::ops::Range;

use cordon_domain::FeatureKind::{
    self, Executable, Formula, FormulaIfTable, Location, Script, ScriptIfPage,
};
use cordon_domain::{is_page_name, is_plain_text, is_table_name};

use super::document::pdf;
use crate::bytes::Fields;
use crate::format::Format;
use crate::sink::{ReadResult, Sink};
use crate::sniff::text::without_byte_order_mark;
use crate::sniff::{self, programs};

/// Something active in an element, a description of it, and how to be rid of it.
pub(crate) type Found = (FeatureKind, &'static str, Removal);

pub(crate) enum Removal {
    Element,
    /// Its start and end tags go, and its content stays.
    Tags,
    Replace(Range<usize>, String),
}

pub(crate) fn inspect(sink: &mut Sink, format: Format, bytes: &[u8]) -> ReadResult {
    sink.find_features(|sink| {
        let is_member = sink.member_name().is_some();
        if let Some(description) = programs::describe(format, bytes) {
            sink.add_feature(Executable, description)?;
        }
        office::inspect_member(sink, format, bytes)?;
        polyglot::inspect(sink, format, bytes)?;
        inspect_table(sink, format, bytes)?;
        if location::is_in(format, bytes) {
            sink.add_feature(Location, "the place where it was made")?;
        }
        // Some viewers look further for a PDF's beginning than its readers here do.
        if (format == Format::Text || format == sniff::UNKNOWN)
            && bytes.holds(b"%PDF-")
            && bytes.holds(b"%%EOF")
        {
            pdf::actions::inspect_syntax(sink, bytes)?;
        }
        // A browser takes anything for HTML that is served as such, and an SVG once it is in a page.
        if matches!(format, Format::Html | Format::Svg)
            || sink.member_name().is_some_and(is_page_name)
        {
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

fn inspect_table(sink: &mut Sink, format: Format, bytes: &[u8]) -> ReadResult {
    let (is_member, is_named) =
        (sink.member_name().is_some(), sink.member_name().is_some_and(is_table_name));
    let is_text = format.is_text() || format == Format::Mail;
    let media_type = if is_text { sniff::media_type(format, bytes) } else { format.mime() };
    let is_table = is_named || matches!(media_type, "text/csv" | "text/tab-separated-values");
    if !is_plain_text(media_type) {
        return if is_named {
            sink.add_feature(Formula, "a table that could hide a formula")
        } else {
            Ok(())
        };
    }
    if (is_table || !is_member) && !tables::formulas(&without_byte_order_mark(bytes), 1).is_empty()
    {
        sink.add_feature(
            if is_table { Formula } else { FormulaIfTable },
            "a cell that a spreadsheet would run",
        )?;
    }
    Ok(())
}
