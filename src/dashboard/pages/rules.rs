//! What a file holds, and which of its policy's rules that breaks.

use cordon_domain::Scan;
use maud::{Markup, html};

use super::findings::{left_out, place};
use crate::dashboard::format::{badge, count, label};
use crate::dashboard::layout::{self, fact};
use crate::http::wire::ContentsReport;

pub fn violations(scan: &Scan) -> Markup {
    html! {
        @if let Some(policy) = scan.policy_summary().filter(|_| scan.verdict().is_some()) {
            section #policy .card.stack {
                header {
                    h2 { @if let Some(name) = &policy.name { "Policy " code { (name) } } @else { "Block list" } }
                    @if !policy.violations.is_empty() { (badge("blocked")) }
                    @else if scan.unchecked_rules().is_some() { (badge("incomplete")) }
                    @else { (badge("nothing_found")) }
                }
                @for broken in &policy.violations {
                    div.notice {
                        strong { (label(broken.rule.into_str())) }
                        p { (broken.message) }
                        @if broken.location != Default::default() { p.muted.fine { (place(&broken.location)) } }
                    }
                }
            }
        }
    }
}

pub fn contents(ContentsReport { types, active, active_total, .. }: &ContentsReport) -> Markup {
    let rows = html! {
        @for one in active { tr { td { (label(&one.description)) } td.wrap { (place(&one.location)) } } }
    };
    html! {
        @if !types.is_empty() || !active.is_empty() {
            section #contents .card.stack {
                h2 { "Contents" }
                @if !active.is_empty() {
                    (layout::table("Active content", &["Active content", "Where"], rows))
                    (left_out(active.len(), *active_total, "places with active content"))
                }
                dl.facts.compact { @for (name, files) in types { (fact(&format!("{} ×", count((*files).into())), name)) } }
            }
        }
    }
}
