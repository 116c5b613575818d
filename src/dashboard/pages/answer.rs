//! Whether a scan's file may be served now, and the button that sends it to its storage.

use actix_web::HttpResponse;
use actix_web::web::Path;
use cordon_domain::{Obstacle, Scan};
use maud::{Markup, html};

use crate::dashboard::access::{CsrfChecked, SignedIn};
use crate::dashboard::format::{badge, scan_name, untrusted};
use crate::dashboard::layout::{self, csrf_field};
use crate::dashboard::problem::Problem;
use crate::http::transfers;

pub(super) fn answer_badge(scan: &Scan) -> Markup {
    badge(if scan.is_publishable() { "publishable" } else { "not_publishable" })
}

pub(super) fn card(user: &SignedIn, scan: &Scan) -> Markup {
    let published = if scan.copy().is_some() { "Its sanitized copy" } else { "It" };
    let has_url = scan.transfers.forward_url.is_some();
    let can_send =
        scan.is_publishable() && scan.held_published_file(user.state.cordon.now()).is_some();
    html! {
        @if scan.is_finished() {
            section #answer .card.stack {
                header {
                    h2 { "Current answer" }
                    (answer_badge(scan))
                }
                @if !scan.is_publishable() { p { "It must not be served, because " (Obstacle::describe(&scan.obstacles())) "." } }
                @if let Some(reasons) = scan.reasons() {
                    p #reasons .muted { "For its uploader: " @for reason in reasons { q { (reason.message) } " " } }
                }
                @if scan.forwarded == Some(true) {
                    p { (published) " has been sent to its storage." }
                } @else if scan.awaits_forward() {
                    p.bad {
                        "It has not reached its storage"
                        @if let Some(cause) = &scan.transfer_error { ": " (untrusted(cause)) } "."
                        @if !can_send { " Cordon no longer has it." }
                    }
                } @else if scan.is_publishable() { p { (published) " may be served." } }
                @if can_send && (has_url || user.is_owner()) {
                    form.stack method="post" action={ "/dashboard/scans/" (scan.key.scan) "/forward" } {
                        (csrf_field(&user.csrf_token))
                        @if user.is_owner() {
                            label {
                                span { "URL that takes a PUT " @if has_url { span.muted { "(empty for the scan's own)" } } }
                                input #forward-url type="url" name="forward_url" required[!has_url] autocomplete="off";
                            }
                        }
                        div.row { button #forward { "Send to storage" } }
                    }
                }
            }
        }
    }
}

pub async fn forward(
    CsrfChecked(user, form): CsrfChecked,
    id: Path<String>,
) -> Result<HttpResponse, Problem> {
    let url = transfers::url(&user.state, "forward_url", Some(form.field("forward_url")))?;
    // A moderator may look at flagged pictures, but not take files away.
    if url.is_some() && !user.is_owner() {
        return Err(Problem::Invalid(
            "Only the account's owners may choose where a file is sent.".into(),
        ));
    }
    let scan = user.editor().forward(user.scan_key(&id)?, url.map(String::from), None).await?;
    if scan.forwarded != Some(true) {
        let cause = untrusted(scan.transfer_error.as_deref().unwrap_or("no answer"));
        return Err(Problem::Invalid(format!(
            "It did not reach its storage, and is kept: {cause}."
        )));
    }
    let target = format!("/dashboard/scans/{}", scan.key.scan);
    Ok(layout::redirect_saying(&user, &target, format!("Sent {}.", scan_name(&scan))))
}
