//! What a PDF runs, and what it carries.

use hayro_syntax::Pdf;
use hayro_syntax::object::{self, Array, Dict, Stream};

use super::{each_dict, has_name, names};
use crate::FeatureKind::{EmbeddedFile, Script};
use crate::bytes::Fields;
use crate::formats::active::web::is_script_link;
use crate::walk::{Fault, Outcome, Walker};

/// The parser has decoded the names, and opened the object streams.
pub(super) fn inspect(walker: &mut Walker, pdf: &Pdf) -> Outcome {
    pdf.objects()
        .into_iter()
        .try_for_each(|object| each_dict(&object, 0, &mut |dict| inspect_dict(walker, dict)))
}

/// For a file that cannot be parsed, and has no stream in which to hide a name.
pub(super) fn inspect_stub(walker: &mut Walker, bytes: &[u8]) -> Outcome {
    let is_active: bool = ["JS", "JavaScript", "Launch"].iter().any(|name| names(bytes, name));
    if is_active { walker.note(Script, "JavaScript or a launch action") } else { Ok(()) }
}

fn inspect_dict(walker: &mut Walker, dict: &Dict<'_>) -> Outcome {
    let link: Option<object::String> = dict.get("URI");
    if dict.contains_key("JS") || has_name(dict, "S", "JavaScript") {
        walker.note(Script, "JavaScript")?;
    }
    if has_name(dict, "S", "Launch") {
        walker.note(Script, "a launch action")?;
    }
    if link.is_some_and(|link| is_script_link(&String::from_utf8_lossy(link.as_bytes()))) {
        walker.note(Script, "a link that runs a script")?;
    }
    if dict.get::<Dict>("EF").is_some() {
        walker.note(EmbeddedFile, "an attachment")?;
    }
    // An XFA form is one stream, or a list of its parts.
    let parts =
        dict.get::<Array>("XFA").map(|parts| parts.iter::<object::Object>().collect::<Vec<_>>());
    let parts = parts.into_iter().flatten().filter_map(object::Object::into_stream);
    let mut form: Vec<u8> = Vec::new();
    for part in parts.chain(dict.get::<Stream>("XFA")) {
        let xml = part.decoded().map_err(|_| Fault::undecodable("its form cannot be unpacked"))?;
        form.extend(xml.iter().filter(|byte| **byte != 0));
        walker.check_stated_size(form.len() as u64)?;
    }
    if form.holds(b"<script") || form.holds(b":script") {
        walker.note(Script, "a form with scripts")?;
    }
    Ok(())
}
