//! The tree of a file's parts, with what each check did with them.

use maud::{Markup, html};

use super::findings::left_out;
use crate::dashboard::format::{label, size, untrusted};
use crate::dashboard::layout;
use crate::http::wire::{PartReport, Report};

pub fn tree(report: &Report) -> Markup {
    let mut headings = vec!["Part".to_owned(), "Size".to_owned()];
    headings.extend(report.scan_types.iter().map(|engine| label(engine.0)));
    let rows = html! {
        @for (index, part) in report.parts.iter().enumerate() {
            tr data-depth=(part.depth) {
                td {
                    div.branch {
                        @for _ in 0..part.depth { span.indent aria-hidden="true" {} }
                        div.wrap title=[part.sha256.as_ref().map(|hash| format!("SHA-256 {hash}"))] {
                            bdi { (name(part, &report.parts[..index])) }
                            @if let Some(media_type) = &part.media_type { p.muted.fine { (untrusted(media_type)) } }
                        }
                    }
                }
                td.muted.nowrap { (part.size.map(size).unwrap_or_default()) }
                @for coverage in report.scan_types.iter().filter_map(|engine| part.checks.get(engine.0)) {
                    td.nowrap.good[*coverage == "read"].muted[*coverage == "no_pictures"]
                        .warn[!matches!(*coverage, "read" | "no_pictures")] { (label(coverage)) }
                }
            }
        }
    };
    html! {
        @if !report.parts.is_empty() {
            section #parts .card.stack {
                h2 { "Parts" }
                (layout::table("Parts", &Vec::from_iter(headings.iter().map(String::as_str)), rows))
                (left_out(report.parts.len(), report.parts_total, "parts"))
            }
        }
    }
}

/// Its path from the part that holds it.
fn name(part: &PartReport, earlier: &[PartReport]) -> String {
    let Some(parent) = earlier.iter().rfind(|other| other.depth < part.depth) else {
        return "The file".into();
    };
    let [path, outer] =
        [part, parent].map(|part| part.location.member.as_deref().unwrap_or_default());
    match path.strip_prefix(outer).unwrap_or(path).trim_start_matches('/') {
        "" => "Its content".into(),
        name => untrusted(name),
    }
}
