//! A PDF without its scripts, attachments and automatic remote actions, written as one revision.

use cordon_domain::FeatureKind::{EmbeddedFile, RemoteContent, Script};
use lopdf::{Dictionary, Document, LoadOptions, Object};

use super::{Removed, SIGNATURE, plain_words};
use crate::bytes::Fields;
use crate::formats::active::web::is_script_link;
use crate::formats::document::pdf::actions::{MAX_CHAINED_ACTIONS, REMOTE_ACTIONS};
use crate::sink::{ReadError, ReadResult};

/// What is left of a signature once the file has changed.
const SIGNATURE_KEYS: [&[u8]; 3] = [b"Perms", b"DSS", b"SigFlags"];

pub(super) fn sanitize(
    bytes: &[u8],
    max_stream_bytes: u64,
    removed: &mut Removed,
) -> ReadResult<Vec<u8>> {
    let options = LoadOptions {
        max_decompressed_size: Some(max_stream_bytes as usize),
        ..LoadOptions::default()
    };
    let mut pdf =
        Document::load_mem_with_options(bytes, options).map_err(ReadError::broken("PDF"))?;
    let catalog = pdf.catalog().map_err(ReadError::broken("PDF"))?;
    if catalog.has(b"Collection") {
        return Err(ReadError::undecodable("it is a portfolio, whose attachments are its content"));
    }
    let is_dynamic_form =
        catalog.get(b"NeedsRendering").is_ok_and(|flag| *flag == Object::Boolean(true));
    let pages = pdf.get_pages().len();
    // Whatever nothing refers to must not count as removed.
    pdf.prune_objects();
    for id in Vec::from_iter(pdf.objects.keys().copied()) {
        // It is unlinked wherever it is used, and must stay recognisable until then.
        if pdf.objects.get(&id).is_some_and(|object| active_kind(&pdf, object).is_none())
            && let Some(mut object) = pdf.objects.remove(&id)
        {
            Cleaner { pdf: &pdf, removed }.clean(&mut object);
            pdf.objects.insert(id, object);
        }
    }
    let form = pdf
        .catalog()
        .and_then(|catalog| catalog.get_deref(b"AcroForm", &pdf))
        .and_then(Object::as_dict);
    if is_dynamic_form && !form.is_ok_and(|form| form.has(b"XFA")) {
        return Err(ReadError::undecodable("it is a form whose pages only its scripts can draw"));
    }
    if pages == 0 || pdf.is_encrypted() {
        return Err(ReadError::undecodable("its pages cannot be read for rewriting"));
    }
    if pdf.was_encrypted() && !removed.is_empty() {
        removed.insert("restrictions on printing and copying");
    }
    for key in [&b"Prev"[..], b"XRefStm"] {
        pdf.trailer.remove(key);
    }
    pdf.prune_objects();
    pdf.max_id = pdf.objects.keys().next_back().map_or(0, |(number, _)| *number);
    let mut copy = Vec::new();
    pdf.save_to(&mut copy).map_err(ReadError::broken("PDF")).map(|()| copy)
}

fn dictionary<'a>(pdf: &'a Document, object: &'a Object) -> Option<&'a Dictionary> {
    pdf.dereference(object).ok()?.1.as_dict().ok()
}

fn has_name(pdf: &Document, dictionary: &Dictionary, key: &[u8], names: &[&str]) -> bool {
    let name = dictionary.get_deref(key, pdf).and_then(Object::as_name);
    name.is_ok_and(|name| names.iter().any(|wanted| wanted.as_bytes() == name))
}

/// What it is, if it must go wherever it is.
fn active_kind(pdf: &Document, object: &Object) -> Option<&'static str> {
    let own = dictionary(pdf, object)?;
    let link = own.get_deref(b"URI", pdf).and_then(Object::as_str).map(String::from_utf8_lossy);
    let has_script = own
        .get_deref(b"JS", pdf)
        .is_ok_and(|script| matches!(script, Object::String(..) | Object::Stream(_)));
    if has_script
        || has_name(pdf, own, b"S", &["JavaScript", "Launch"])
        || link.is_ok_and(|link| is_script_link(&link))
    {
        Some(plain_words(Script))
    } else if own.get_deref(b"EF", pdf).is_ok_and(|files| files.as_dict().is_ok())
        || has_name(pdf, own, b"Subtype", &["FileAttachment", "RichMedia"])
    {
        Some(plain_words(EmbeddedFile))
    } else {
        (own.has(b"ByteRange") && own.has(b"Contents")).then_some(SIGNATURE)
    }
}

struct Cleaner<'a> {
    pdf: &'a Document,
    removed: &'a mut Removed,
}

impl Cleaner<'_> {
    /// The parser bounds the depth.
    fn clean(&mut self, object: &mut Object) {
        match object {
            Object::Dictionary(own) => self.clean_dictionary(own, false),
            Object::Stream(stream) => {
                let file = stream.dict.get_deref(b"F", self.pdf);
                if file.is_ok_and(|file| matches!(file, Object::String(..) | Object::Dictionary(_)))
                {
                    self.removed.insert(plain_words(RemoteContent));
                    stream.dict.remove(b"F");
                }
                self.clean_dictionary(&mut stream.dict, false);
            }
            Object::Array(items) => items.retain_mut(|item| self.keeps(item)),
            _ => {}
        }
    }

    /// Cleans a value that can stay.
    fn keeps(&mut self, value: &mut Object) -> bool {
        let kind = active_kind(self.pdf, value);
        self.removed.extend(kind);
        if kind.is_none() {
            self.clean(value);
        }
        kind.is_none()
    }

    /// `is_automatic` is whether its values are actions that run without a click.
    fn clean_dictionary(&mut self, own: &mut Dictionary, is_automatic: bool) {
        for key in Vec::from_iter(own.iter().map(|(key, _)| key.clone())) {
            let Ok(value) = own.get_mut(&key) else { continue };
            let kind = match &key[..] {
                key if (is_automatic || key == b"OpenAction") && self.is_remote(value) => {
                    Some(RemoteContent)
                }
                b"XFA" if self.is_scripted_form(value) => Some(Script),
                b"OnInstantiate" => Some(Script),
                b"JavaScript" | b"EmbeddedFiles"
                    if let Some(tree) = dictionary(self.pdf, value) =>
                {
                    let has_names = tree.has(b"Kids")
                        || tree
                            .get_deref(b"Names", self.pdf)
                            .and_then(Object::as_array)
                            .is_ok_and(|names| !names.is_empty());
                    has_names.then_some(if key == b"JavaScript" { Script } else { EmbeddedFile })
                }
                b"AA"
                    if !is_automatic
                        && let Some(mut events) = dictionary(self.pdf, value).cloned() =>
                {
                    self.clean_dictionary(&mut events, true);
                    *value = events.into();
                    None
                }
                _ => None,
            };
            self.removed.extend(kind.map(plain_words));
            if kind.is_some() || SIGNATURE_KEYS.contains(&&key[..]) || !self.keeps(value) {
                own.remove(&key);
            }
        }
    }

    /// Whether the action, or one that is chained to it, is remote.
    fn is_remote(&self, action: &Object) -> bool {
        let mut waiting = vec![action];
        for _ in 0..MAX_CHAINED_ACTIONS {
            let Some(next) = waiting.pop() else { return false };
            let Some(action) = dictionary(self.pdf, next) else { continue };
            if has_name(self.pdf, action, b"S", &REMOTE_ACTIONS) {
                return true;
            }
            waiting.extend(action.get_deref(b"Next", self.pdf).into_iter().flat_map(one_or_list));
        }
        true
    }

    fn is_scripted_form(&self, form: &Object) -> bool {
        let parts = self.pdf.dereference(form).into_iter().flat_map(|(_, form)| one_or_list(form));
        let streams = parts.filter_map(|part| self.pdf.dereference(part).ok()?.1.as_stream().ok());
        let xml = Vec::from_iter(
            streams
                .flat_map(|stream| stream.get_plain_content().unwrap_or_default())
                .filter(|byte| *byte != 0),
        );
        xml.holds(b"<script") || xml.holds(b":script")
    }
}

fn one_or_list(object: &Object) -> &[Object] {
    object.as_array().map_or(std::slice::from_ref(object), Vec::as_slice)
}
