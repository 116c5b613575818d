//! The elements of an XML document: SVG, XHTML, and the parts of office files.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use memchr::memmem::find_iter;
use quick_xml::events::Event;
use quick_xml::name::{Namespace, ResolveResult};
use quick_xml::{NsReader, XmlVersion};
use resvg::usvg::roxmltree::{Document, ParsingOptions};

use super::{Element, office, web};
use crate::bytes::Fields;
use crate::sink::{ReadError, ReadResult, Sink};
use crate::sniff::text::without_byte_order_mark;
use cordon_domain::FeatureKind::Script;

const WEB: [&[u8]; 2] = [b"http://www.w3.org/2000/svg", b"http://www.w3.org/1999/xhtml"];

/// A document with none of these, not even behind an escape, has nothing to find.
static SIGNS: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    let signs =
        "&#|<!ENTITY|<!ATTLIST|Relationship|macrosheet|openoffice.org/2000/script|office:|manifest";
    AhoCorasick::new(signs.split('|').map(str::as_bytes).chain(WEB)).ok()
});

pub(super) fn inspect(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let xml = without_byte_order_mark(bytes);
    if SIGNS.as_ref().is_some_and(|signs| !signs.is_match(&*xml)) {
        return Ok(());
    }
    let (has_default_namespace, has_default_script) = attribute_defaults(&xml);
    if has_default_script {
        sink.add_feature(Script, "an event handler")?;
    }
    let mut visit = |namespace: &[u8], element: Element| {
        let is_web = WEB.contains(&namespace) || namespace.contains(&b'&') || has_default_namespace;
        if is_web && let Some(description) = web::script_in(&element, 0)? {
            sink.add_feature(Script, description)?;
        }
        office::inspect_element(sink, namespace, &element)
    };
    if xml.holds(b"<!ENTITY") {
        with_entities(&xml, &mut visit)
    } else {
        streamed(&xml, &mut visit)
    }
}

type Visit<'a> = dyn FnMut(&[u8], Element) -> ReadResult + 'a;

/// It takes any encoding that is based on ASCII, and little memory.
fn streamed(xml: &[u8], visit: &mut Visit<'_>) -> ReadResult {
    let mut reader = NsReader::from_reader(xml);
    let lenient = reader.config_mut();
    (lenient.check_end_names, lenient.allow_unmatched_ends, lenient.allow_dangling_amp) =
        (false, true, true);
    loop {
        let (namespace, tag) = match reader.read_resolved_event() {
            Ok((namespace, Event::Start(tag) | Event::Empty(tag))) => (namespace, tag),
            // A tag or comment that never ends, after which no program reads anything.
            Ok((_, Event::Eof)) | Err(quick_xml::Error::Syntax(_)) => return Ok(()),
            Ok(_) => continue,
            Err(error) => return Err(ReadError::broken("XML")(error)),
        };
        let mut attributes = tag.attributes();
        let attributes = attributes.with_checks(false).flatten().map(|mut attribute| {
            attribute.value =
                String::from_utf8_lossy(&attribute.value).into_owned().into_bytes().into();
            let value = attribute.normalized_value(XmlVersion::Implicit1_0).unwrap_or_default();
            (attribute.key.0, value.into_owned())
        });
        let namespace =
            if let ResolveResult::Bound(Namespace(name)) = namespace { name } else { b"" };
        visit(namespace, Element::new(tag.name().0, attributes))?;
    }
}

/// An entity can stand for a whole element, or for part of a link.
fn with_entities(xml: &[u8], visit: &mut Visit<'_>) -> ReadResult {
    let text = String::from_utf8_lossy(xml);
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(text.trim_start(), options)
        .map_err(ReadError::broken("XML"))?;
    for node in document.descendants().filter(|node| node.is_element()) {
        let attributes =
            node.attributes().map(|attribute| (attribute.name(), attribute.value().to_owned()));
        let (namespace, name) =
            (node.tag_name().namespace().unwrap_or_default(), node.tag_name().name());
        visit(namespace.as_bytes(), Element::new(name.as_bytes(), attributes))?;
    }
    // Browsers decode these, and then read the entity as markup. The parser above reads it as text.
    let prolog = text.trim_start().as_bytes().up_to(document.root_element().range().start);
    let is_escaped_tag = |at: usize| {
        let number = prolog.after(at + 2).iter().filter(|digit| **digit != b'0').take(4);
        let number: Vec<u8> = number.map(u8::to_ascii_lowercase).collect();
        number.starts_with(b"6;") || number == b"x3c;"
    };
    if find_iter(prolog, b"&#").any(is_escaped_tag) {
        return Err(ReadError::undecodable("an XML entity holds escaped markup"));
    }
    Ok(())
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
