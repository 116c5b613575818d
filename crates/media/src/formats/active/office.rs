//! Macros and embedded objects in Microsoft Office and OpenDocument files.

use flate2::bufread::ZlibDecoder;

use super::Element;
use crate::bytes::Fields;
use crate::format::Format;
use crate::sink::{ReadResult, Sink};
use crate::sniff::programs::INSTALLER_CLASSES;
use cordon_domain::FeatureKind::{EmbeddedFile, Executable, Macro};

const VBA: &str = "a VBA project";
const MACRO_SHEET: &str = "an Excel 4 macro sheet";
const OPEN_MACRO: &str = "an OpenDocument macro";
const OBJECT: &str = "an embedded object";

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

pub(super) fn inspect_element(sink: &mut Sink, namespace: &[u8], element: &Element) -> ReadResult {
    let found = match element.name.as_str() {
        "relationship" if element.attribute("targetmode") != "External" => {
            let kind = element.attribute("type").to_ascii_lowercase();
            match kind.rsplit('/').next().unwrap_or_default() {
                "xlmacrosheet" | "xlintlmacrosheet" => (Macro, MACRO_SHEET),
                "oleobject" | "package" if sink.name_contains("charts/_rels/") => return Ok(()),
                "oleobject" | "package" | "afchunk" | "activexcontrolbinary" => {
                    (EmbeddedFile, OBJECT)
                }
                _ => return Ok(()),
            }
        }
        "module" if namespace.ends_with(b"openoffice.org/2000/script") => (Macro, OPEN_MACRO),
        "source-code" if namespace.holds(b"openoffice.org") => (Macro, OPEN_MACRO),
        "event-listener" if element.attribute("href").starts_with("vnd.sun.star.script:") => {
            (Macro, OPEN_MACRO)
        }
        "file-entry" => {
            let (path, kind) = (element.attribute("full-path"), element.attribute("media-type"));
            let is_object = kind == "application/vnd.sun.star.oleobject"
                || (kind.contains(".opendocument.") && !kind.ends_with(".chart") && path != "/");
            match path.starts_with("Scripts/") && !path.ends_with('/') {
                true => (Macro, OPEN_MACRO),
                false if is_object => (EmbeddedFile, OBJECT),
                false => return Ok(()),
            }
        }
        _ => return Ok(()),
    };
    sink.add_feature(found.0, found.1)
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
    let is_macro_sheet = |(kind, body): (usize, &[u8])| match kind {
        // The sheet's entry in the list of sheets, or its own beginning.
        0x85 => body.byte(5) == Some(1),
        0x409 | 0x809 => body.le16(2) == Some(0x40),
        _ => false,
    };
    if records.any(is_macro_sheet) { sink.add_feature(Macro, MACRO_SHEET) } else { Ok(()) }
}
