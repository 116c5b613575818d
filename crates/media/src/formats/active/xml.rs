//! Reading XML as a series of nodes, each with its place in the text.

use std::ops::Range;

use memchr::memmem::find_iter;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::Event;
use quick_xml::name::{Namespace, ResolveResult};
use quick_xml::{NsReader, XmlVersion};
use resvg::usvg::roxmltree::{self, Document, ParsingOptions};

use crate::bytes::Fields;
use crate::sink::{ReadError, ReadResult};

/// A start tag of HTML or XML. In HTML it has no namespace and no spans.
pub(crate) struct Element {
    pub namespace: Vec<u8>,
    /// In lower case, without a prefix.
    pub name: String,
    pub attributes: Vec<Attribute>,
    pub span: Range<usize>,
}

pub(crate) struct Attribute {
    /// In lower case, with its prefix.
    pub name: String,
    /// Without its escapes.
    pub value: String,
    pub span: Range<usize>,
}

pub(crate) enum Node<'a> {
    Start(Element),
    Text(&'a str),
    /// The end tag's span, which is empty if the start tag ends the element. Every start has one.
    End(Range<usize>),
    /// A processing instruction.
    Instruction(&'a str, Range<usize>),
}

type Visit<'a> = dyn FnMut(Node<'_>) -> ReadResult + 'a;

impl Element {
    pub fn new(
        namespace: &[u8],
        name: &[u8],
        attributes: Vec<Attribute>,
        span: Range<usize>,
    ) -> Self {
        let name = without_prefix(&lower_case(name)).to_owned();
        Self { namespace: namespace.to_vec(), name, attributes, span }
    }

    pub fn find(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.local_name() == name)
    }

    /// Empty if it is absent.
    pub fn attribute(&self, name: &str) -> &str {
        self.find(name).map_or("", |attribute| &attribute.value)
    }
}

impl Attribute {
    pub fn new(name: &[u8], value: String, span: Range<usize>) -> Self {
        Self { name: lower_case(name), value, span }
    }

    pub fn local_name(&self) -> &str {
        without_prefix(&self.name)
    }
}

fn lower_case(name: &[u8]) -> String {
    String::from_utf8_lossy(name).to_ascii_lowercase()
}

fn without_prefix(name: &str) -> &str {
    name.rsplit(':').next().unwrap_or(name)
}

/// `xml` is in an encoding that is based on ASCII, and has no byte order mark.
pub(crate) fn read(xml: &[u8], visit: &mut Visit<'_>) -> ReadResult {
    if xml.holds(b"<!ENTITY") { with_entities(xml, visit) } else { streamed(xml, visit) }
}

/// It takes little memory.
fn streamed(xml: &[u8], visit: &mut Visit<'_>) -> ReadResult {
    let mut reader = NsReader::from_reader(xml);
    let lenient = reader.config_mut();
    (lenient.check_end_names, lenient.allow_unmatched_ends, lenient.allow_dangling_amp) =
        (false, true, true);
    let offset = |piece: &[u8]| piece.as_ptr().addr().wrapping_sub(xml.as_ptr().addr());
    let mut depth = 0_usize;
    loop {
        let start = reader.buffer_position() as usize;
        let (namespace, event) = match reader.read_resolved_event() {
            // A tag or comment that never ends, after which no program reads anything.
            Ok((_, Event::Eof)) | Err(quick_xml::Error::Syntax(_)) => {
                return (0..depth).try_for_each(|_| visit(Node::End(xml.len()..xml.len())));
            }
            Ok((ResolveResult::Bound(Namespace(name)), event)) => (name.to_vec(), event),
            Ok((_, event)) => (Vec::new(), event),
            Err(error) => return Err(ReadError::broken("XML")(error)),
        };
        let end = reader.buffer_position() as usize;
        match &event {
            Event::Start(tag) | Event::Empty(tag) => {
                let mut attributes = tag.attributes();
                let attributes = attributes.with_checks(false).flatten().map(|mut attribute| {
                    let span = offset(attribute.key.0)
                        ..offset(&attribute.value) + attribute.value.len() + 1;
                    attribute.value =
                        String::from_utf8_lossy(&attribute.value).into_owned().into_bytes().into();
                    let value =
                        attribute.normalized_value(XmlVersion::Implicit1_0).unwrap_or_default();
                    Attribute::new(attribute.key.0, value.into_owned(), span)
                });
                visit(Node::Start(Element::new(
                    &namespace,
                    tag.name().0,
                    attributes.collect(),
                    start..end,
                )))?;
                match event {
                    Event::Empty(_) => visit(Node::End(end..end))?,
                    _ => depth += 1,
                }
            }
            Event::End(_) if depth > 0 => {
                depth -= 1;
                visit(Node::End(start..end))?;
            }
            Event::Text(text) => visit(Node::Text(&String::from_utf8_lossy(text)))?,
            Event::CData(text) => visit(Node::Text(&String::from_utf8_lossy(text)))?,
            Event::GeneralRef(reference) => {
                let named =
                    || resolve_predefined_entity(str::from_utf8(reference).ok()?).map(String::from);
                let text =
                    reference.resolve_char_ref().ok().flatten().map(String::from).or_else(named);
                visit(Node::Text(&text.unwrap_or_default()))?;
            }
            Event::PI(instruction) => {
                visit(Node::Instruction(&String::from_utf8_lossy(instruction), start..end))?
            }
            _ => {}
        }
    }
}

/// An entity can stand for a whole element, or for part of a link.
fn with_entities(xml: &[u8], visit: &mut Visit<'_>) -> ReadResult {
    // Each stray byte becomes one other byte, so that the spans stay true.
    let chunks = xml
        .utf8_chunks()
        .map(|chunk| chunk.valid().to_owned() + &"?".repeat(chunk.invalid().len()));
    let whole = String::from_iter(chunks);
    let text = whole.trim_start();
    let shifted = |span: Range<usize>| {
        span.start + whole.len() - text.len()..span.end + whole.len() - text.len()
    };
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(text, options).map_err(ReadError::broken("XML"))?;
    let tags = |node: roxmltree::Node| {
        let (span, source) = (node.range(), text.get(node.range()).unwrap_or_default());
        let after_attributes =
            node.attributes().map(|attribute| attribute.range().end).max().unwrap_or(span.start);
        let start_end = text
            .get(after_attributes..)
            .and_then(|rest| rest.find('>'))
            .map_or(span.end, |at| after_attributes + at + 1);
        let end_start = source
            .rfind("</")
            .filter(|_| start_end < span.end)
            .map_or(span.end, |at| span.start + at);
        (shifted(span.start..start_end), shifted(end_start..span.end))
    };
    let mut open = Vec::new();
    for node in document.descendants() {
        while let Some(ended) = open.pop_if(|last| node.parent() != Some(*last)) {
            visit(Node::End(tags(ended).1))?;
        }
        if let Some(instruction) = node.pi() {
            let text = format!("{} {}", instruction.target, instruction.value.unwrap_or_default());
            visit(Node::Instruction(&text, shifted(node.range())))?;
        } else if node.is_text() {
            visit(Node::Text(node.text().unwrap_or_default()))?;
        } else if node.is_element() {
            let attributes = node.attributes().map(|attribute| {
                Attribute::new(
                    attribute.name().as_bytes(),
                    attribute.value().to_owned(),
                    shifted(attribute.range()),
                )
            });
            let (namespace, name) =
                (node.tag_name().namespace().unwrap_or_default(), node.tag_name().name());
            visit(Node::Start(Element::new(
                namespace.as_bytes(),
                name.as_bytes(),
                attributes.collect(),
                tags(node).0,
            )))?;
            open.push(node);
        }
    }
    open.into_iter().rev().try_for_each(|ended| visit(Node::End(tags(ended).1)))?;
    // Browsers decode these, and then read the entity as markup. The parser above reads it as text.
    let prolog = text.as_bytes().up_to(document.root_element().range().start);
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
