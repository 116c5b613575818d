//! What a PDF runs, and what it carries.

use hayro_syntax::Pdf;
use hayro_syntax::object::{self, Array, Dict, Stream};
use memchr::memmem::{find, find_iter};

use super::{after_name, each_dict, has_name};
use crate::bytes::Fields;
use crate::formats::active::web::is_script_link;
use crate::sink::{ReadError, ReadResult, Sink};
use cordon_domain::FeatureKind::{EmbeddedFile, Script};

pub(super) fn inspect(sink: &mut Sink, pdf: &Pdf, bytes: &[u8]) -> ReadResult {
    let mut packed = Vec::new();
    for object in pdf.objects() {
        each_dict(&object, 0, &mut |dict| inspect_dict(sink, dict))?;
        packed.extend(
            object.into_stream().filter(|stream| has_name(stream.dict(), "Type", "ObjStm")),
        );
    }
    inspect_syntax(sink, bytes)?;
    packed
        .iter()
        .filter_map(|stream| stream.decoded().ok())
        .try_for_each(|stream| inspect_syntax(sink, &stream))
}

/// Viewers mend objects that the parser drops, so actions are also sought in the text between streams.
pub(crate) fn inspect_syntax(sink: &mut Sink, mut rest: &[u8]) -> ReadResult {
    let is_action = |text: &[u8]| {
        let kind = after_name(text, "S").unwrap_or_default().trim_ascii_start();
        let script = after_name(text, "JS").unwrap_or_default().trim_ascii_start();
        after_name(kind, "JavaScript").or(after_name(kind, "Launch")).is_some()
            || script.starts_with(b"(")
    };
    while !rest.is_empty() {
        let is_start = |at: &usize| rest.up_to(*at).trim_ascii_end().ends_with(b">>");
        let start = find_iter(rest, b"stream").find(is_start).unwrap_or(rest.len());
        let text = rest.up_to(start);
        if memchr::memchr_iter(b'/', text).any(|at| is_action(text.after(at))) {
            return sink.add_feature(Script, "JavaScript or a launch action");
        }
        rest = rest.after(start + find(rest.after(start), b"endstream").unwrap_or(b"stream".len()));
    }
    Ok(())
}

fn inspect_dict(sink: &mut Sink, dict: &Dict<'_>) -> ReadResult {
    let link: Option<object::String> = dict.get("URI");
    let has_script =
        dict.get::<object::String>("JS").is_some() || dict.get::<Stream>("JS").is_some();
    if has_script || has_name(dict, "S", "JavaScript") {
        sink.add_feature(Script, "JavaScript")?;
    }
    if has_name(dict, "S", "Launch") {
        sink.add_feature(Script, "a launch action")?;
    }
    if link.is_some_and(|link| is_script_link(&String::from_utf8_lossy(link.as_bytes()))) {
        sink.add_feature(Script, "a link that runs a script")?;
    }
    if dict.get::<Dict>("EF").is_some() {
        sink.add_feature(EmbeddedFile, "an attachment")?;
    }
    // An XFA form is one stream, or a list of its parts.
    let parts =
        dict.get::<Array>("XFA").map(|parts| parts.iter::<object::Object>().collect::<Vec<_>>());
    let parts = parts.into_iter().flatten().filter_map(object::Object::into_stream);
    let mut form = Vec::new();
    for part in parts.chain(dict.get::<Stream>("XFA")) {
        let xml =
            part.decoded().map_err(|_| ReadError::undecodable("its form cannot be unpacked"))?;
        form.extend(xml.iter().filter(|byte| **byte != 0));
        sink.check_stated_size(form.len() as u64)?;
    }
    if form.holds(b"<script") || form.holds(b":script") {
        sink.add_feature(Script, "a form with scripts")?;
    }
    Ok(())
}
