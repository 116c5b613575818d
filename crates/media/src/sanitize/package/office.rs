//! Office Open XML. The copy has the parts that can be reached by relationships which are harmless.

use std::collections::BTreeSet;

use cordon_domain::FeatureKind::{EmbeddedFile, Macro};

use super::{Package, key, references};
use crate::formats::active::markup::Edit;
use crate::formats::active::office::{find_in, relationship_type};
use crate::formats::active::xml::{self, Attribute, Element, Node};
use crate::sanitize::{edit, plain_words};
use crate::sink::{ReadError, ReadResult};

pub(super) const CONTENT_TYPES: &str = "[content_types].xml";
const CALCULATION_ORDER: &str = "xl/calcchain.xml";
const WORKSHEET: &str =
    "http://schemas.openxmlformats.org/officeDocument/2006/relationships/worksheet";
const EMPTY_SHEET: &str = r#"<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><sheetData/></worksheet>"#;
/// Relationships that serve only macros and ActiveX controls.
const SERVANTS: [&str; 3] = ["control", "keymapcustomizations", "extensibility"];
/// The type of each main part that may have macros, and of the one that may not.
const WITHOUT_MACROS: [(&str, &str); 7] = [
    ("ms-word.document.macroEnabled", "wordprocessingml.document"),
    ("ms-word.template.macroEnabledTemplate", "wordprocessingml.template"),
    ("ms-excel.sheet.macroEnabled", "spreadsheetml.sheet"),
    ("ms-excel.template.macroEnabled", "spreadsheetml.template"),
    ("ms-powerpoint.presentation.macroEnabled", "presentationml.presentation"),
    ("ms-powerpoint.slideshow.macroEnabled", "presentationml.slideshow"),
    ("ms-powerpoint.template.macroEnabled", "presentationml.template"),
];

pub(super) fn sanitize(package: &mut Package<'_, '_, '_>) -> ReadResult {
    // The package's own relationships belong to the part with no name.
    let mut waiting = vec![String::new()];
    while let Some(part) = waiting.pop() {
        if package.kept.contains_key(&part)
            || !(part.is_empty() || package.indexes.contains_key(&part))
        {
            continue;
        }
        let dropped = keep_relationships(package, &part, &mut waiting)?;
        let is_dangling = |attribute: &Attribute| {
            attribute.name.contains(':') && dropped.contains(&attribute.value)
        };
        package.keep(&part, (!dropped.is_empty()).then_some(&is_dangling))?;
    }
    // Parts that nothing refers to go too. Only those that a rule minds are worth a word.
    for name in package
        .indexes
        .keys()
        .filter(|name| !package.kept.contains_key(*name) && !name.ends_with('/'))
    {
        let kind = [("vbaproject", Macro), ("macrosheets/", Macro), ("embeddings/", EmbeddedFile)]
            .into_iter()
            .find(|(word, _)| name.contains(word));
        package.removed.extend(kind.map(|(_, kind)| plain_words(kind)));
    }
    let types = package.read(CONTENT_TYPES)?;
    let types = edit::edited(&types, |xml| content_type_edits(package, xml))?;
    package.kept.insert(CONTENT_TYPES.to_owned(), Some(types));
    Ok(())
}

/// Adds the parts that the harmless ones lead to, and gives the ids of the others.
fn keep_relationships(
    package: &mut Package<'_, '_, '_>,
    part: &str,
    reached: &mut Vec<String>,
) -> ReadResult<BTreeSet<String>> {
    let (folder, file) = part.split_at(part.rfind('/').map_or(0, |slash| slash + 1));
    let (name, mut dropped) = (format!("{folder}_rels/{file}.rels"), BTreeSet::new());
    let original = package.read(&name)?;
    let content = edit::edited(&original, |xml| {
        let mut edits = Vec::new();
        for element in elements(xml, &["relationship"])? {
            let (kind, id) = (relationship_type(&element), element.attribute("id"));
            let (target, found) =
                (resolve(folder, element.attribute("target")), find_in(&element, &name));
            package.removed.extend(found.as_ref().map(|(kind, ..)| plain_words(*kind)));
            package.is_signed |= kind == "origin";
            let mut set = |name: &str, value: &str| {
                edits.extend(
                    element
                        .find(&name.to_ascii_lowercase())
                        .map(|old| (old.span.clone(), format!("{name}=\"{value}\""))),
                );
            };
            match (kind.as_str(), found) {
                ("afchunk", Some((EmbeddedFile, ..))) => {
                    return Err(ReadError::undecodable(
                        "part of its text is an embedded file, which would be lost",
                    ));
                }
                // Sheets and linked workbooks are referred to by their places in a list, so each keeps its place.
                ("xlmacrosheet" | "xlintlmacrosheet", _) => {
                    let sheet = format!("xl/worksheets/emptied{}.xml", package.kept.len());
                    set("Type", WORKSHEET);
                    set("Target", &format!("/{sheet}"));
                    package.kept.insert(sheet, Some(EMPTY_SHEET.into()));
                }
                ("externallinkpath" | "xlpathmissing", Some(_)) => set("Target", "unlinked.xlsx"),
                // Excel works out a new order, and minds one that names a formula which has gone.
                (kind, found)
                    if found.is_some()
                        || kind == "origin"
                        || SERVANTS.contains(&kind)
                        || target == CALCULATION_ORDER =>
                {
                    dropped.insert(id.to_owned());
                }
                _ => reached.push(target),
            }
        }
        let is_dropped =
            |attribute: &Attribute| attribute.name == "id" && dropped.contains(&attribute.value);
        Ok([edits, references::edits(xml, Some(&is_dropped))?].concat())
    })?;
    package.kept.insert(name, Some(content).filter(|content| *content != original));
    Ok(dropped)
}

fn content_type_edits(package: &Package<'_, '_, '_>, xml: &[u8]) -> ReadResult<Vec<Edit>> {
    let is_gone = |attribute: &Attribute| match attribute.name.as_str() {
        "partname" => !package.kept.contains_key(&resolve("", &attribute.value)),
        name => name == "contenttype" && attribute.value.ends_with("vbaProject"),
    };
    let mut edits = references::edits(xml, Some(&is_gone))?;
    for element in elements(xml, &["types", "override", "default"])? {
        let Some(old) = element.find("contenttype") else {
            let new_sheets = package.kept.iter().filter(|(name, content)| {
                content.is_some() && !package.indexes.contains_key(*name)
            });
            let entries = new_sheets.map(|(name, _)| {
                format!(r#"<Override PartName="/{name}" ContentType="application/vnd.openxmlformats-officedocument.spreadsheetml.worksheet+xml"/>"#)
            });
            edits.push((element.span.end..element.span.end, entries.collect()));
            continue;
        };
        if let Some((_, plain)) = WITHOUT_MACROS
            .iter()
            .find(|(enabled, _)| old.value == format!("application/vnd.{enabled}.main+xml"))
        {
            edits.push((old.span.clone(), format!(r#"ContentType="application/vnd.openxmlformats-officedocument.{plain}.main+xml""#)));
        }
    }
    Ok(edits)
}

fn elements(xml: &[u8], names: &[&str]) -> ReadResult<Vec<Element>> {
    let mut found = Vec::new();
    xml::read(xml, &mut |node| {
        if let Node::Start(element) = node
            && names.contains(&element.name.as_str())
        {
            found.push(element);
        }
        Ok(())
    })?;
    Ok(found)
}

/// The name of the part that a link from this folder leads to.
fn resolve(folder: &str, target: &str) -> String {
    let target = key(target);
    let mut path = Vec::new();
    for segment in
        (if target.starts_with('/') { "" } else { folder }).split('/').chain(target.split('/'))
    {
        match segment {
            "" | "." => {}
            ".." => drop(path.pop()),
            _ => path.push(segment),
        }
    }
    path.join("/")
}
