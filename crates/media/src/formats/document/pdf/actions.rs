//! What a PDF runs, fetches and carries.

use cordon_domain::FeatureKind::{EmbeddedFile, RemoteContent, Script};
use hayro_syntax::Pdf;
use hayro_syntax::object::{self, Array, Dict, Stream};
use memchr::memmem::{find, find_iter};

use super::{after_name, each_dict, has_name};
use crate::bytes::Fields;
use crate::formats::active::web::is_script_link;
use crate::sink::{ReadError, ReadResult, Sink};

/// The actions that send to another place, or open something there.
pub(crate) const REMOTE_ACTIONS: [&str; 6] =
    ["SubmitForm", "ImportData", "GoToR", "GoToE", "Thread", "URI"];
/// A longer chain of actions is taken for a remote one.
pub(crate) const MAX_CHAINED_ACTIONS: usize = 100;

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
    // These run without a click: on opening, or on an event such as the turning of a page.
    let events = dict.get::<Dict>("AA");
    let on_events =
        events.iter().flat_map(|events| events.keys().filter_map(|key| events.get::<Dict>(key)));
    if dict.get::<Dict>("OpenAction").into_iter().chain(on_events).any(is_remote) {
        sink.add_feature(RemoteContent, "an action that contacts another place by itself")?;
    }
    if dict.contains_key("Length")
        && (dict.get::<object::String>("F").is_some() || dict.get::<Dict>("F").is_some())
    {
        sink.add_feature(RemoteContent, "a stream that loads from another file")?;
    }
    if dict.get::<Dict>("EF").is_some_and(|files| !is_provenance(&files)) {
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

/// Whether the action, or one that is chained to it, is remote.
fn is_remote(action: Dict<'_>) -> bool {
    let mut waiting = vec![action];
    for _ in 0..MAX_CHAINED_ACTIONS {
        let Some(action) = waiting.pop() else { return false };
        if REMOTE_ACTIONS.iter().any(|kind| has_name(&action, "S", kind)) {
            return true;
        }
        let list = action
            .get::<Array>("Next")
            .into_iter()
            .flat_map(|list| list.iter::<object::Object>().collect::<Vec<_>>());
        waiting
            .extend(list.filter_map(object::Object::into_dict).chain(action.get::<Dict>("Next")));
    }
    true
}

/// Whether each of these files is a C2PA manifest, which some programs add to all that they export.
fn is_provenance(files: &Dict<'_>) -> bool {
    files.keys().all(|key| {
        let stream = files
            .get::<Stream>(key)
            .filter(|stream| has_name(stream.dict(), "Subtype", "application/c2pa"));
        let manifest = stream.and_then(|stream| stream.decoded().ok());
        manifest.is_some_and(|manifest| {
            manifest.be32(0) == Some(manifest.len())
                && manifest.has(4, b"jumb")
                && manifest.has(12, b"jumdc2pa")
        })
    })
}
