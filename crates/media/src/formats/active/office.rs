//! Macros, embedded objects and remote content in Microsoft Office and OpenDocument files.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use cordon_domain::FeatureKind::{self, EmbeddedFile, Executable, Macro, RemoteContent};
use flate2::bufread::ZlibDecoder;

use super::fields::{Field, WordFields};
use super::links::{has_scheme, is_on_network};
use super::xml::Element;
use super::{Found, Removal};
use crate::bytes::Fields;
use crate::format::Format;
use crate::sink::{ReadResult, Sink};
use crate::sniff::programs::INSTALLER_CLASSES;

const VBA: &str = "a VBA project";
const MACRO_SHEET: &str = "an Excel 4 macro sheet";
const OPEN_MACRO: &str = "an OpenDocument macro";
const OBJECT: &str = "an embedded object";

const DDE_LINK: &str = "a DDE link";
const WEB_FORMULA: &str = "a formula that loads from elsewhere";
const PROGRAM_ACTION: &str = "an action that runs a program";
pub(crate) const TEMPLATE: &str = "a template that loads from elsewhere";
pub(crate) const LINKED_FILE: &str = "an object, frame or picture that loads from elsewhere";
/// The elements of OpenDocument whose links wait for a click, or are never followed.
const CLICKED: [&str; 7] = [
    "a",
    "text-properties",
    "button",
    "image-frame",
    "form",
    "event-listener",
    "hyperlink-behaviour",
];
/// The first word of the class of a chart or a picture, which Office stores as objects too.
const DRAWN_CLASSES: [u32; 8] =
    [0x2_0801, 0x2_0803, 0x2_0811, 0x2_0821, 0x315, 0x316, 0x319, 0x3_000a];

/// What a member's name gives away, even if nothing refers to it.
pub(super) fn inspect_member(sink: &mut Sink, format: Format, bytes: &[u8]) -> ReadResult {
    let name = sink.member_name().unwrap_or_default().to_ascii_lowercase();
    let is_under = |folder: &str| {
        ["word", "xl", "ppt"].iter().any(|root| name.starts_with(&format!("{root}/{folder}/")))
    };
    if name.rsplit('/').next() == Some("vbaproject.bin") {
        sink.add_feature(Macro, VBA)?;
    }
    let is_sylk_macro = bytes.starts_with(b"ID;P") && bytes.holds(b"\nO;E");
    if is_sylk_macro || (is_under("macrosheets") && !name.ends_with(".rels")) {
        sink.add_feature(Macro, MACRO_SHEET)?;
    }
    // The first record of an XLSB's link says what kind it is.
    if is_under("externallinks")
        && bytes.starts_with(b"\xe8\x02")
        && bytes.after(2).iter().skip_while(|byte| **byte >= 0x80).nth(1) == Some(&1)
    {
        sink.add_feature(Macro, DDE_LINK)?;
    }
    // A chart keeps its figures in a workbook there. For those, the relationships decide.
    let is_workbook = name.contains(".xls") && matches!(format, Format::Zip | Format::Compound);
    if is_under("embeddings") && !is_workbook && !bytes.is_empty() && format != Format::Compound {
        sink.add_feature(EmbeddedFile, OBJECT)?;
    }
    // Word's single-file formats keep their project and objects like this.
    if bytes.starts_with(b"ActiveMime")
        && let Some(at) = bytes.le16(0x1e)
    {
        let mut packed = ZlibDecoder::new(bytes.after(at + 46));
        sink.enter_guessed("", |sink| sink.add_stream(&mut packed))?;
    }
    Ok(())
}

/// `member` is the name of the element's document in its package.
pub(crate) fn find_in(element: &Element, member: &str) -> Option<Found> {
    let (namespace, link) = (&element.namespace, element.attribute("href"));
    let is_open_document = namespace.holds(b"opendocument") || namespace.holds(b"openoffice.org");
    let (kind, description) = match element.name.as_str() {
        "relationship" => relationship(element, member)?,
        "fldsimple" => {
            let code = element.find("instr")?;
            let (kind, description) = Field::with_code(&code.value).classify()?;
            return Some((kind, description, Removal::Tags));
        }
        "ddelink" | "dde-connection-decl" | "dde-source" | "dde-link" => (Macro, DDE_LINK),
        "dde-connection" => return Some((Macro, DDE_LINK, Removal::Tags)),
        _ if let Some(source) = element
            .find(if namespace.holds(b":vml") { "src" } else { "image-data" })
            .filter(|source| is_on_network(&source.value)) =>
        {
            return Some((
                RemoteContent,
                LINKED_FILE,
                Removal::Replace(source.span.clone(), String::new()),
            ));
        }
        "webpr" => (RemoteContent, "a query of a web page"),
        "connection"
            if let Some(refresh) = element
                .find("refreshonload")
                .filter(|flag| matches!(&*flag.value, "1" | "true")) =>
        {
            return Some((
                RemoteContent,
                "a connection that is made on opening",
                Removal::Replace(refresh.span.clone(), String::new()),
            ));
        }
        _ if ["ppaction://program", "ppaction://macro"]
            .iter()
            .any(|action| element.attribute("action").starts_with(action)) =>
        {
            (Macro, PROGRAM_ACTION)
        }
        "file-entry" => manifest_entry(element)?,
        _ if !is_open_document => return None,
        "module" | "source-code" => (Macro, OPEN_MACRO),
        "script" if namespace.holds(b":text:") => (FeatureKind::Script, "a script element"),
        _ if has_scheme(link, &["vnd.sun.star.script:", "macro:"]) => {
            return Some((Macro, OPEN_MACRO, Removal::Tags));
        }
        "event-listener" if element.attribute("action") == "execute" => (Macro, PROGRAM_ACTION),
        _ if let Some(formula) = element.find("formula") => {
            let (kind, description) = reaching_formula(&formula.value)?;
            return Some((
                kind,
                description,
                Removal::Replace(formula.span.clone(), String::new()),
            ));
        }
        name if CLICKED.contains(&name) || name.starts_with("area-") => return None,
        "template" if is_on_network(link) => (RemoteContent, TEMPLATE),
        "template" => return None,
        _ if is_on_network(link)
            || ["file:", "/", "../"].iter().any(|start| link.starts_with(start)) =>
        {
            (RemoteContent, LINKED_FILE)
        }
        _ => return None,
    };
    Some((kind, description, Removal::Element))
}

fn relationship(element: &Element, member: &str) -> Option<(FeatureKind, &'static str)> {
    let is_external = element.attribute("targetmode").eq_ignore_ascii_case("external");
    Some(match relationship_type(element).as_str() {
        "hyperlink" => return None,
        "attachedtemplate" if is_on_network(element.attribute("target")) => {
            (RemoteContent, TEMPLATE)
        }
        // A chart's link to its figures is followed only when someone edits them.
        "oleobject"
            if is_external
                && member.contains("charts/_rels/")
                && !is_on_network(element.attribute("target")) =>
        {
            return None;
        }
        "oleobject" | "package" | "frame" | "subdocument" | "afchunk" if is_external => {
            (RemoteContent, LINKED_FILE)
        }
        _ if is_on_network(element.attribute("target")) => (RemoteContent, LINKED_FILE),
        _ if is_external => return None,
        "vbaproject" => (Macro, VBA),
        "xlmacrosheet" | "xlintlmacrosheet" => (Macro, MACRO_SHEET),
        "oleobject" | "package" if member.contains("charts/_rels/") => return None,
        "oleobject" | "package" | "afchunk" | "activexcontrolbinary" => (EmbeddedFile, OBJECT),
        _ => return None,
    })
}

/// The last word of its type, in lower case.
pub(crate) fn relationship_type(element: &Element) -> String {
    element.attribute("type").rsplit('/').next().unwrap_or_default().to_ascii_lowercase()
}

fn manifest_entry(element: &Element) -> Option<(FeatureKind, &'static str)> {
    let (path, kind) = (element.attribute("full-path"), element.attribute("media-type"));
    let is_drawn = kind.ends_with(".chart") || kind.ends_with(".formula");
    let is_object = kind == "application/vnd.sun.star.oleobject"
        || (kind.contains(".opendocument.") && !is_drawn && path != "/");
    match path.starts_with("Scripts/") && !path.ends_with('/') {
        true => Some((Macro, OPEN_MACRO)),
        false => is_object.then_some((EmbeddedFile, OBJECT)),
    }
}

/// True of every sheet in which [`reaching_formula`] could find one.
pub(super) fn may_hold_reaching_formula(xml: &[u8]) -> bool {
    static SIGNS: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
        AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .build(r"webservice image dde rtd | ]! '\\ '// 'http 'ftp 'file &apos;".split(' '))
            .ok()
    });
    xml.holds(b"spreadsheetml") && SIGNS.as_ref().is_none_or(|signs| signs.is_match(xml))
}

/// A cell's formula that talks to another program, or fetches something.
pub(super) fn reaching_formula(formula: &str) -> Option<(FeatureKind, &'static str)> {
    // Every second piece is text in quotes.
    let code = String::from_iter(formula.split('"').step_by(2)).to_ascii_uppercase();
    let calls = |name: &str| {
        code.match_indices(name).any(|(at, _)| {
            !code[..at].ends_with(|letter: char| letter.is_alphanumeric())
                && code[at + name.len()..].trim_start().starts_with('(')
        })
    };
    let is_piped = code.split(['\'', '[', ']']).step_by(2).any(|bare| bare.contains('|'))
        && code.contains('!');
    let is_linked = code.split('\'').skip(1).step_by(2).any(is_on_network);
    if calls("RTD") {
        Some((Macro, "a formula that starts a program"))
    } else if calls("DDE") || is_piped || code.contains("]!'") {
        Some((Macro, DDE_LINK))
    } else {
        (calls("WEBSERVICE") || calls("IMAGE") || is_linked).then_some((RemoteContent, WEB_FORMULA))
    }
}

/// `entries` are a compound file's, each with its path in lower case and the first word of its class.
pub(crate) fn inspect_compound(sink: &mut Sink, entries: &[(String, u32)]) -> ReadResult {
    let is_project = |path: &str| path.ends_with("/vba/dir") || path.ends_with("/vba/_vba_project");
    let has_project = entries.iter().any(|(path, _)| is_project(path));
    if has_project {
        sink.add_feature(Macro, VBA)?;
    }
    // PowerPoint packs each object, and its project too, as a compound file of its own.
    let is_packed = sink.is_within("PowerPoint Document");
    for (path, class) in entries {
        let (parent, name) = path.rsplit_once('/').unwrap_or_default();
        let is_object = match name {
            "" => is_packed && !entries.iter().any(|(path, _)| path == "/vba/dir"),
            _ => parent == "/objectpool" || (parent.is_empty() && name.starts_with("mbd")),
        };
        if is_object && !DRAWN_CLASSES.contains(class) {
            sink.add_feature(EmbeddedFile, OBJECT)?;
        }
        if name.is_empty() && INSTALLER_CLASSES.contains(class) {
            sink.add_feature(Executable, "an installer")?;
        }
    }
    Ok(())
}

/// `records` are a workbook's, each with its kind.
pub(crate) fn inspect_workbook<'a>(
    sink: &mut Sink,
    mut records: impl Iterator<Item = (usize, &'a [u8])>,
) -> ReadResult {
    records.try_for_each(|(kind, body)| {
        let found = match kind {
            // The sheet's entry in the list of sheets, or its own beginning.
            0x85 if body.byte(5) == Some(1) => Some((Macro, MACRO_SHEET)),
            0x409 | 0x809 if body.le16(2) == Some(0x40) => Some((Macro, MACRO_SHEET)),
            // A function that is newer than the format is declared by its name.
            0x18 | 0x23 if body.holds(b"_xlfn.WEBSERVICE") => Some((RemoteContent, WEB_FORMULA)),
            0x1ae => workbook_link(body),
            _ => None,
        };
        found.map_or(Ok(()), |(kind, description)| sink.add_feature(kind, description))
    })
}

/// The record has a count of sheets, and then a path in which control characters have meanings.
fn workbook_link(record: &[u8]) -> Option<(FeatureKind, &'static str)> {
    let (length, width) =
        (record.le16(2).filter(|length| *length < 256)?, 1 + usize::from(record.byte(4)? & 1));
    let path = Vec::from_iter(record.span(5, length * width)?.iter().step_by(width).copied());
    match path[..] {
        [1, 1, b'@', ..] | [1, 5, ..] => Some((RemoteContent, LINKED_FILE)),
        [b' '..=0xff, ..] if record.le16(0)? == 0 && path.contains(&3) => Some((Macro, DDE_LINK)),
        _ => is_on_network(&String::from_utf8_lossy(&path)).then_some((RemoteContent, LINKED_FILE)),
    }
}

/// The fields in a Word 97–2003 file's main stream. Its text is in pieces of one or two bytes a letter.
pub(crate) fn inspect_word_text(sink: &mut Sink, stream: &[u8]) -> ReadResult {
    let mut fields = WordFields::default();
    for (at, byte) in stream.iter().enumerate() {
        match byte {
            // The stream goes on with tables and pictures, in which a field's marks occur by chance.
            0 if stream.has(at, &[0; 3]) && fields.is_in_code() => fields.add_code(" ?", 0..0),
            0x13 => fields.begin(),
            0x14 => fields.end_code(),
            0x15 if let Some((kind, description)) =
                fields.end().and_then(|field| field.classify()) =>
            {
                sink.add_feature(kind, description)?;
            }
            b'\t' | b'\r' | b' '.. if fields.is_in_code() => {
                fields.add_code(char::from(*byte).encode_utf8(&mut [0; 2]), 0..0)
            }
            _ => {}
        }
    }
    Ok(())
}

/// The template's path is the second of the 18 strings that such a file keeps in its table stream.
pub(crate) fn inspect_word_table(sink: &mut Sink, stream: &[u8]) -> ReadResult {
    const STRINGS_MARK: &[u8] = b"\xff\xff\x12\0\0\0\0\0";
    let path = |at: usize| stream.span(at + 10, 2 * stream.le16(at + 8)?.min(1024));
    let is_remote = |path: &[u8]| is_on_network(&encoding_rs::UTF_16LE.decode(path).0);
    match memchr::memmem::find_iter(stream, STRINGS_MARK).filter_map(path).any(is_remote) {
        true => sink.add_feature(RemoteContent, TEMPLATE),
        false => Ok(()),
    }
}
