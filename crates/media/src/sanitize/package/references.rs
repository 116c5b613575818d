//! Removing the elements that refer to a member which has gone, so that the document stays valid.

use std::ops::Range;

use crate::bytes::Fields;
use crate::formats::active::markup::Edit;
use crate::formats::active::xml::{self, Attribute, Element, Node};
use crate::sink::ReadResult;

/// These show a picture, and may have a stored one beside the link.
const PICTURES: [&str; 4] = ["blip", "svgblip", "imagedata", "fill"];
/// These are invalid once they are empty.
const WRAPPERS: [&str; 5] = ["oleobjects", "controls", "alternatecontent", "choice", "fallback"];

/// `None` if nothing has gone.
pub(super) type IsDangling<'a> = Option<&'a dyn Fn(&Attribute) -> bool>;

struct OpenElement {
    element: Element,
    is_dangling: bool,
    has_kept_child: bool,
    has_removed_child: bool,
    /// Whether an embedded object has gone from it, at any depth, and the picture that stood for that.
    lost_object: bool,
    picture: Option<Range<usize>>,
}

pub(super) fn edits(xml: &[u8], is_dangling: IsDangling<'_>) -> ReadResult<Vec<Edit>> {
    let Some(is_dangling) = is_dangling else { return Ok(Vec::new()) };
    let (mut edits, mut open) = (Vec::new(), Vec::<OpenElement>::new());
    xml::read(xml, &mut |node| {
        match node {
            Node::Start(element) => {
                let mut dangling =
                    element.attributes.iter().filter(|attribute| is_dangling(attribute));
                if PICTURES.contains(&element.name.as_str()) {
                    edits.extend(
                        dangling.by_ref().map(|attribute| (attribute.span.clone(), String::new())),
                    );
                }
                let is_dangling = dangling.next().is_some();
                let lost_object = is_dangling && element.name == "oleobj";
                open.push(OpenElement {
                    element,
                    is_dangling,
                    has_kept_child: false,
                    has_removed_child: false,
                    lost_object,
                    picture: None,
                });
            }
            Node::End(tag) if let Some(ended) = open.pop() => {
                let (name, span) = (ended.element.name.as_str(), ended.element.span.start..tag.end);
                // On a slide, the picture takes the place of the object's frame.
                let is_frame = name == "graphicframe" && ended.lost_object;
                let is_removed = ended.is_dangling
                    || (WRAPPERS.contains(&name)
                        && ended.has_removed_child
                        && !ended.has_kept_child);
                if is_frame || is_removed {
                    let picture = ended
                        .picture
                        .clone()
                        .filter(|_| is_frame)
                        .and_then(|span| xml.span(span.start, span.len()));
                    edits.push((
                        span.clone(),
                        String::from_utf8_lossy(picture.unwrap_or_default()).into(),
                    ));
                }
                if let Some(parent) = open.last_mut() {
                    *(if is_removed {
                        &mut parent.has_removed_child
                    } else {
                        &mut parent.has_kept_child
                    }) = true;
                    parent.lost_object |= ended.lost_object && !is_frame;
                    parent.picture = if name == "pic" {
                        Some(span)
                    } else {
                        ended.picture.or(parent.picture.take())
                    };
                }
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(edits)
}
