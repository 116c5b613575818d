//! One scan's report, and the button that sends its webhook again.

use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::web::Path;
use cordon_domain::{Delivery, Scan, Timestamp, Verdict};
use maud::{Markup, html};

use super::{answer, findings, parts, review, rules, sanitized};
use crate::dashboard::access::{CsrfChecked, SignedIn};
use crate::dashboard::format::{
    badge, duration, indented, label, moment, outcome, scan_name, size, untrusted,
};
use crate::dashboard::layout::{self, Section, csrf_field, fact};
use crate::dashboard::problem::Problem;
use crate::http::wire::{Report, without_password};

pub async fn show(user: SignedIn, id: Path<String>) -> Result<HttpResponse, Problem> {
    let scan = user.state.cordon.scan(user.scan_key(&id)?)?;
    let delivery = user.state.cordon.completion(scan.key)?.map(|webhook| webhook.delivery);
    let (report, name) = (Report::of(&scan, delivery.as_ref()), scan_name(&scan));
    let will_change = !scan.is_finished() || delivery.as_ref().and_then(Delivery::due_at).is_some();
    let content = html! {
        div #report .stack data-live data-changing[will_change] {
            div.heading {
                a.back href=(user.scan_list.as_deref().unwrap_or("/dashboard/scans")) { "Scans" }
                h1 { bdi { (name) } }
            }
            section #outcome .card.outcome data-state=(outcome(&scan)) {
                (badge(outcome(&scan)))
                div {
                    p { (findings::in_a_sentence(&scan)) }
                    @for note in &report.notes { p.muted.fine { (note) } }
                    @if scan.verdict() == Some(Verdict::Clean) && !scan.is_publishable() {
                        p.bad { "Even so, " a href="#answer" { "it must not be served" } "." }
                    } @else if scan.verdict() == Some(Verdict::Blocked) && scan.is_publishable() && scan.copy().is_some() {
                        p.good { a href="#sanitized" { "Its sanitized copy" } " may be served." }
                    }
                }
            }
            div.columns {
                div.stack {
                    (findings::late_threat(&scan))
                    @if scan.is_held(user.state.cordon.now()) && scan.picture(0).is_some() {
                        section.card.stack { h2 { "Picture" } (review::blurred_picture(&scan, 0, None)) }
                    }
                    (rules::violations(&scan))
                    (findings::gaps(&report))
                    (findings::engines(&scan, &report))
                    @if let Some(contents) = &report.contents { (rules::contents(contents)) }
                    (parts::tree(&report))
                    // A receiver's URL may hold a secret.
                    @if user.is_owner() { (webhook(&user, &scan, delivery.as_ref())) }
                }
                div.stack { (answer::card(&user, &scan)) (sanitized::card(&user, &scan, &report)) (review::card(&user, &scan)) (file(&scan)) (timeline(&scan, &report)) (metadata(&scan)) }
            }
        }
    };
    Ok(layout::page(&user, Section::Scans, &name, content))
}

pub async fn redeliver(
    CsrfChecked(user, _): CsrfChecked,
    id: Path<String>,
) -> Result<HttpResponse, Problem> {
    let key = user.scan_key(&id)?;
    user.editor().redeliver(key).await?;
    let sentence = "The webhook is being sent again. Its attempts are listed below.".into();
    Ok(layout::redirect_saying(&user, &format!("/dashboard/scans/{}", key.scan), sentence))
}

fn file(scan: &Scan) -> Markup {
    html! {
        section.card.stack {
            h2 { "File" }
            dl.facts.compact {
                (fact("Scan id", html! { code { (scan.key.scan) } }))
                @if let Some(subject) = &scan.subject {
                    (fact("Subject", html! {
                        a href=(layout::address("/dashboard/scans", [("subject", subject.as_str())])) { bdi { (untrusted(subject)) } }
                    }))
                }
                @if let Some(file) = &scan.file {
                    (fact("Size", size(file.size_bytes)))
                    (fact("Type", &file.media_type))
                    @if let Some(until) = scan.held_until { (fact("Held till", moment(until))) }
                    (fact("Hash", html! {
                        a href={ "/dashboard/scans?q=" (file.hash) } title="All scans of this file" {
                            code { (file.hash) }
                        }
                    }))
                } @else if let Some(expires_at) = scan.upload_expires_at {
                    (fact("Upload by", moment(expires_at)))
                }
            }
        }
    }
}

fn timeline(scan: &Scan, report: &Report) -> Markup {
    let offset = |at: &str| {
        let millis = at.parse::<jiff::Timestamp>().ok()?.as_millisecond();
        Some(duration(Timestamp(millis.try_into().ok()?).since(scan.created_at)))
    };
    html! {
        section.card.stack {
            h2 { "Timeline" }
            ol.timeline {
                @for entry in &report.timeline {
                    li {
                        span { (label(&entry.event.replace("_finished", " scan finished"))) }
                        span.muted {
                            @if entry.event == "created" { (moment(scan.created_at)) }
                            @else {
                                time datetime=(entry.at) title=(entry.at) {
                                    "+" (offset(&entry.at).unwrap_or_default())
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}

pub(super) fn metadata(scan: &Scan) -> Markup {
    let json = scan.metadata.as_json();
    html! {
        @if json != "{}" {
            section.card.stack { h2 { "Metadata" } pre #metadata .wrap { (indented(&untrusted(json))) } }
        }
    }
}

fn webhook(user: &SignedIn, scan: &Scan, delivery: Option<&Delivery>) -> Markup {
    let attempts = delivery.map_or(&[][..], |delivery| &delivery.attempts);
    let unlogged = delivery.map_or(0, |delivery| delivery.unlogged_attempts);
    let rows = html! {
        @for attempt in attempts.iter().rev() {
            tr {
                td { (moment(attempt.at)) }
                td.wrap.good[attempt.succeeded()].bad[!attempt.succeeded()] {
                    @if let Some(status) = attempt.status { "HTTP " (status) " " }
                    @if let Some(error) = &attempt.error { (error) }
                }
                td.muted.nowrap { (duration(Duration::from_millis(attempt.duration_ms))) }
            }
        }
    };
    html! {
        section #webhook .card.stack {
            header {
                h2 { "Webhook" }
                @if let Some(delivery) = delivery { (badge(delivery.state().into_str())) }
                @else if scan.webhook_url.is_none() { (badge("not_requested")) }
                @else if scan.is_finished() { (badge("not_sent")) }
                @else { span.muted { "Sent when the scan finishes" } }
            }
            @if let Some(url) = &scan.webhook_url {
                dl.facts {
                    (fact("URL", html! { code { (without_password(url)) } }))
                    @if let Some(at) = delivery.and_then(Delivery::due_at) {
                        (fact("Next attempt", moment(at)))
                    }
                }
            }
            @if !attempts.is_empty() {
                (layout::table("Webhook attempts", &["Attempt", "Answer", "Took"], rows))
                (findings::left_out(attempts.len(), attempts.len() as u32 + unlogged, "attempts"))
            }
            @if delivery.is_some() {
                form.row method="post" action={ "/dashboard/scans/" (scan.key.scan) "/redeliver" } {
                    (csrf_field(&user.csrf_token))
                    button #redeliver { "Redeliver" }
                    span.muted.fine { "Sends the same message again, with a full set of retries." }
                }
            }
        }
    }
}
