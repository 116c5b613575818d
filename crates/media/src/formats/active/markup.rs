//! Active content in an XML document: SVG, XHTML, XSLT, and the parts of office files.
//!
//! Each find comes with the edits that remove it, so the rules and the sanitizer cannot disagree.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use cordon_domain::FeatureKind::{self, RemoteContent, Script};
use memchr::memmem::find_iter;
use quick_xml::escape::escape;

use super::fields::WordFields;
use super::xml::{self, Element, Node};
use super::{Found, Removal, css, office, web};
use crate::bytes::Fields;
use crate::sink::{ReadResult, Sink};
use crate::sniff::text::without_byte_order_mark;

const WEB: [&[u8]; 2] = [b"http://www.w3.org/2000/svg", b"http://www.w3.org/1999/xhtml"];
const XSLT: &[u8] = b"http://www.w3.org/1999/XSL/Transform";
/// A document with none of these, not even behind an escape, has nothing to find.
static SIGNS: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    let signs = "&#|<!ENTITY|<!ATTLIST|xml-stylesheet|Relationship|macrosheet|openoffice.org/2000/script|office:|manifest\
        |fldChar|fldSimple|nstrText|ddeLink|ppaction:|webPr|imagedata|refreshOnLoad";
    AhoCorasick::new(signs.split('|').map(str::as_bytes).chain(WEB).chain([XSLT])).ok()
});

/// Text that takes the place of a span.
pub(crate) type Edit = (Range<usize>, String);
type Report<'a> = dyn FnMut(FeatureKind, &'static str, Vec<Edit>) -> ReadResult + 'a;

pub(super) fn inspect(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let name = sink.member_name().unwrap_or_default().to_owned();
    find(&without_byte_order_mark(bytes), &name, &mut |kind, description, _| {
        sink.add_feature(kind, description)
    })
}

/// `member` is the document's name in its package.
pub(crate) fn find(xml: &[u8], member: &str, report: &mut Report<'_>) -> ReadResult {
    if SIGNS.as_ref().is_some_and(|signs| !signs.is_match(xml))
        && !office::may_hold_reaching_formula(xml)
    {
        return Ok(());
    }
    let (has_default_namespace, has_default_script) = attribute_defaults(xml);
    if has_default_script {
        report(Script, "an event handler", Vec::new())?;
    }
    let mut search = Search {
        member,
        report,
        is_all_web: has_default_namespace,
        open: Vec::new(),
        fields: WordFields::default(),
    };
    xml::read(xml, &mut |node| match node {
        Node::Start(element) => search.start(&element),
        Node::Text(text) => {
            search
                .open
                .last_mut()
                .and_then(|open| open.text.as_mut())
                .into_iter()
                .for_each(|(_, own)| own.push_str(text));
            Ok(())
        }
        Node::End(tag) => search.end(tag),
        Node::Instruction(text, span) if web::links_outside_style(text) => {
            (search.report)(RemoteContent, web::OUTSIDE_STYLE, vec![(span, String::new())])
        }
        Node::Instruction(..) => Ok(()),
    })?;
    search.end_fields(usize::MAX)
}

struct Search<'a, 'b> {
    member: &'a str,
    report: &'a mut Report<'b>,
    /// Whether elements of any namespace may end up in a web page.
    is_all_web: bool,
    open: Vec<OpenElement>,
    fields: WordFields,
}

struct OpenElement {
    start_tag: Range<usize>,
    /// What can be removed only once the element's end is known.
    found: Vec<Found>,
    /// Its own text, where that matters.
    text: Option<(TextKind, String)>,
}

#[derive(Clone, Copy)]
enum TextKind {
    Style,
    FieldCode,
    Formula,
    /// A formula in a rule for formats or for input, which cannot do without one.
    Condition,
    /// What XSLT writes into its page.
    Output,
}

impl Search<'_, '_> {
    fn start(&mut self, element: &Element) -> ReadResult {
        let is_xslt = element.namespace == XSLT;
        self.is_all_web |= is_xslt
            || element.attributes.iter().any(|attribute| attribute.value.as_bytes() == XSLT);
        let is_web = self.is_all_web
            || WEB.contains(&&*element.namespace)
            || element.namespace.contains(&b'&');
        let mut found = if is_web { web::find_in(element, 0)? } else { Vec::new() };
        found.extend(is_xslt.then(|| web::written_by_xslt(element)).flatten());
        found.extend(office::find_in(element, self.member));
        match (element.name.as_str(), element.attribute("fldchartype")) {
            ("fldchar", "begin") => self.fields.begin(),
            ("fldchar", "separate") => self.fields.end_code(),
            ("fldchar", "end") => self.end_fields(1)?,
            _ => {}
        }
        let kind = match element.name.as_str() {
            "style" if is_web => Some(TextKind::Style),
            _ if is_xslt => Some(TextKind::Output),
            "instrtext" | "delinstrtext" => Some(TextKind::FieldCode),
            "t" if self.fields.is_in_code() => Some(TextKind::FieldCode),
            "formula" | "formula1" | "formula2" | "f"
                if element.namespace.holds(b"excel/2006")
                    || (element.name != "f" && element.namespace.holds(b"spreadsheetml")) =>
            {
                Some(TextKind::Condition)
            }
            "f" | "definedname" if element.namespace.holds(b"spreadsheetml") => {
                Some(TextKind::Formula)
            }
            _ => None,
        };
        self.open.push(OpenElement {
            start_tag: element.span.clone(),
            found,
            text: kind.map(|kind| (kind, String::new())),
        });
        Ok(())
    }

    fn end(&mut self, end_tag: Range<usize>) -> ReadResult {
        let Some(OpenElement { start_tag, mut found, text }) = self.open.pop() else {
            return Ok(());
        };
        let content = start_tag.end..end_tag.start;
        match text {
            Some((TextKind::Style, style))
                if let Some(rest) = css::without_outside_links(&style) =>
            {
                found.push((
                    RemoteContent,
                    web::OUTSIDE_STYLE,
                    Removal::Replace(content, escape(rest).into()),
                ));
            }
            Some((TextKind::FieldCode, code)) => self.fields.add_code(&code, content),
            Some((TextKind::Formula, formula)) => {
                found.extend(
                    office::reaching_formula(&formula)
                        .map(|(kind, description)| (kind, description, Removal::Element)),
                );
            }
            Some((TextKind::Condition, formula))
                if let Some((kind, description)) = office::reaching_formula(&formula) =>
            {
                found.push((kind, description, Removal::Replace(content, "0".into())));
            }
            Some((TextKind::Output, output))
                if web::is_script_link(&output)
                    || output.to_ascii_lowercase().contains("<script") =>
            {
                found.push((Script, web::WRITTEN_SCRIPT, Removal::Element));
            }
            _ => {}
        }
        found.into_iter().try_for_each(|(kind, description, removal)| {
            let edits = match removal {
                Removal::Element => vec![(start_tag.start..end_tag.end, String::new())],
                Removal::Tags => {
                    vec![(start_tag.clone(), String::new()), (end_tag.clone(), String::new())]
                }
                Removal::Replace(span, text) => vec![(span, text)],
            };
            (self.report)(kind, description, edits)
        })
    }

    fn end_fields(&mut self, most: usize) -> ReadResult {
        for field in Vec::from_iter(std::iter::from_fn(|| self.fields.end()).take(most)) {
            if let Some((kind, description)) = field.classify() {
                (self.report)(
                    kind,
                    description,
                    field.spans.into_iter().map(|span| (span, String::new())).collect(),
                )?;
            }
        }
        Ok(())
    }
}

/// Whether the DTD gives elements a default namespace, and whether a script. Neither parser applies
/// such defaults.
fn attribute_defaults(xml: &[u8]) -> (bool, bool) {
    let (mut namespace, mut script) = (false, false);
    for at in find_iter(xml, b"<!ATTLIST") {
        let declaration = xml.after(at + 1).split(|byte| *byte == b'<').next().unwrap_or_default();
        let declaration = String::from_utf8_lossy(declaration).to_ascii_lowercase();
        namespace |= declaration.contains("xmlns");
        script |= declaration.split_ascii_whitespace().any(web::is_event_handler)
            || declaration
                .split(['"', '\''])
                .any(|quoted| quoted.contains('&') || web::is_script_link(quoted));
    }
    (namespace, script)
}
