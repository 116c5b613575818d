//! OpenDocument. The copy has every member but the macros, the embedded objects and the signatures.

use cordon_domain::FeatureKind::Macro;

use super::{Package, key};
use crate::formats::active::office::find_in;
use crate::formats::active::xml::{self, Attribute, Node};
use crate::sanitize::plain_words;
use crate::sink::ReadResult;

const MANIFEST: &str = "meta-inf/manifest.xml";
const MACRO_FOLDERS: [&str; 3] = ["basic", "scripts", "dialogs"];
const SIGNATURES: [&str; 2] = ["meta-inf/documentsignatures.xml", "meta-inf/macrosignatures.xml"];

pub(super) fn sanitize(package: &mut Package<'_, '_, '_>) -> ReadResult {
    let mut dropped = Vec::from_iter(MACRO_FOLDERS.into_iter().chain(SIGNATURES).map(String::from));
    let manifest = package.read(MANIFEST)?;
    xml::read(&manifest, &mut |node| {
        if let Node::Start(entry) = node
            && let Some((kind, ..)) = find_in(&entry, MANIFEST)
        {
            package.removed.insert(plain_words(kind));
            dropped.push(key(entry.attribute("full-path").trim_end_matches('/')));
        }
        Ok(())
    })?;
    let is_dropped = |path: &str| {
        let path = key(path.trim_start_matches("./"));
        dropped.iter().any(|root| {
            path.strip_prefix(root).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        })
    };
    let is_dangling = |attribute: &Attribute| {
        matches!(attribute.local_name(), "href" | "full-path") && is_dropped(&attribute.value)
    };
    for name in Vec::from_iter(package.indexes.keys().cloned()) {
        if !is_dropped(&name) {
            package.keep(&name, Some(&is_dangling))?;
        } else if SIGNATURES.contains(&name.as_str()) {
            package.is_signed = true;
        } else if name.starts_with("basic/")
            && name.ends_with(".xml")
            && !name.contains("/script-l")
        {
            package.removed.insert(plain_words(Macro));
        }
    }
    Ok(())
}
