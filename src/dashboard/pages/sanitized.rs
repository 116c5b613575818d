//! A scan's sanitized copy: what it lacks, and its download.

use actix_web::HttpResponse;
use actix_web::web::Path;
use cordon_domain::Scan;
use maud::{Markup, html};

use crate::dashboard::access::SignedIn;
use crate::dashboard::format::{size, untrusted};
use crate::dashboard::layout::fact;
use crate::dashboard::problem::Problem;
use crate::http::scans;
use crate::http::wire::Report;

pub(super) fn card(user: &SignedIn, scan: &Scan, report: &Report) -> Markup {
    let is_kept = scan.held_published_file(user.state.cordon.now()).is_some();
    html! {
        @if report.sanitized.is_some() || !report.sanitize_errors.is_empty() {
            section #sanitized .card.stack {
                h2 { "Sanitized copy" }
                @for error in &report.sanitize_errors { p.notice.warn { (untrusted(error)) } }
                @if let Some(copy) = &report.sanitized {
                    dl.facts.compact {
                        (fact("Removed", if copy.removed.is_empty() { "Nothing".to_owned() } else { copy.removed.join(", ") }))
                        @if let Some(name) = &copy.file_name { (fact("Name", html! { bdi { (untrusted(name)) } })) }
                        (fact("Size", size(copy.size)))
                        (fact("Type", &copy.detected_type))
                    }
                }
                @if scan.is_publishable() && !is_kept {
                    p.muted { "Cordon no longer has it." }
                } @else if scan.is_publishable() && user.is_owner() {
                    div.row { a #download .button href={ "/dashboard/scans/" (scan.key.scan) "/sanitized" } download { "Download the copy" } }
                }
            }
        }
    }
}

pub async fn download(user: SignedIn, id: Path<String>) -> Result<HttpResponse, Problem> {
    // A moderator may look at flagged pictures, but not take files away.
    if !user.is_owner() {
        return Err(Problem::Invalid("Only the account's owners may download files.".into()));
    }
    let key = user.scan_key(&id)?;
    Ok(scans::download(key, user.state.cordon.sanitized_file(key).await?))
}
