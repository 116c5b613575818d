//! The allow and block lists.

use actix_web::web::Path;
use actix_web::{HttpRequest, HttpResponse};
use cordon_actors::{DecidedFile, Error};
use cordon_domain::{Decision, DecisionId};
use cordon_store::searchable;
use maud::html;

use super::review;
use crate::dashboard::access::{CsrfChecked, SignedIn};
use crate::dashboard::format::{ago, badge, scan_name, untrusted};
use crate::dashboard::layout::{self, address, confirmed};
use crate::dashboard::problem::Problem;
use crate::http::query::Query;

const PATH: &str = "/dashboard/decisions";
const PAGE_DECISIONS: usize = 25;

pub async fn list(user: SignedIn, request: HttpRequest) -> Result<HttpResponse, Problem> {
    let (query, now) = (Query::of(&request), user.state.cordon.now());
    let cursor = query.parsed("cursor", || "a decision's id".into(), DecisionId::parse)?;
    let search = query.text("q")?.unwrap_or_default();
    let part = searchable(&search);
    let is_wanted = move |file: &DecidedFile| mentions(file, &part);
    let (page, next) =
        user.state.cordon.decided_files(user.account.id, cursor, PAGE_DECISIONS, is_wanted).await?;
    let link = |cursor: &str| {
        address(
            PATH,
            [("q", search.as_str()), ("cursor", cursor)]
                .into_iter()
                .filter(|(_, value)| !value.is_empty()),
        )
    };
    let rows = html! {
        @for DecidedFile { decision: Decision { id, sha256, pdq, review }, scan } in &page {
            tr {
                td { (badge(review.ruling.into_str())) @if !review.waive.is_empty() { div.muted.fine { "Waives " (review::rule_names(&review.waive)) } } }
                td.file {
                    @if let Some(scan) = scan {
                        a.wrap href={ "/dashboard/scans/" (scan.key.scan) } { bdi { (scan_name(scan)) } }
                        @if scan.is_held(now) && scan.picture(0).is_some() {
                            details { summary { "Picture" } (review::blurred_picture(scan, 0, None)) }
                        }
                    }
                    @if let Some(hash) = sha256 {
                        div { a href={ "/dashboard/scans?q=" (hash) } title=(hash) { code { (format!("{:.19}…", hash.to_string())) } } }
                    }
                    @if let Some(pdq) = pdq { div { code title=(pdq) { (format!("pdq:{:.12}…", pdq.to_string())) } } }
                }
                td.wrap.note { (review::note(review.note.as_deref().unwrap_or_default())) }
                td.muted.nowrap { bdi { (untrusted(&review.by)) } div { (ago(review.at, now)) } }
                td {
                    (confirmed(&user, &id.to_string(), "Remove", &format!("decisions/{id}/delete"), html! {
                        "Every scan of " bdi { (scan.as_ref().map_or("this file".into(), scan_name)) } " is judged as if nobody had decided. Flagged ones return to the queue."
                    }))
                }
            }
        }
    };
    let content = html! {
        form.filters action=(PATH) role="search" {
            label.grow { "File name, hash, note or person" input type="search" name="q" value=(search) spellcheck="false" autocomplete="off"; }
            button { "Search" }
        }
        section #decisions .card.flush {
            @if page.is_empty() && next.is_some() { p.empty { "No match among these decisions. There may be one among the older ones." } }
            @else if page.is_empty() && link("") != PATH { p.empty { "No decisions match." } }
            @else if page.is_empty() { p.empty { "No decisions yet. Allowing or blocking a scan makes one." } }
            @else { (layout::table("Decisions", &["Decision", "File", "Note", "By", ""], rows)) }
        }
        nav.pager aria-label="Pages" {
            @if cursor.is_some() { a.button href=(link("")) { "Newest" } }
            @if let Some(next) = next { a.button rel="next" href=(link(&next.to_string())) { "Older" } }
        }
    };
    Ok(review::page(&user, PATH, html! {}, content))
}

fn mentions(DecidedFile { decision, scan }: &DecidedFile, part: &str) -> bool {
    let texts = [
        scan.as_ref().map(scan_name),
        decision.sha256.map(|hash| hash.to_string()),
        decision.pdq.map(|pdq| format!("pdq:{pdq}")),
        decision.review.note.clone(),
        Some(decision.review.by.clone()),
    ];
    texts.into_iter().flatten().any(|text| searchable(&text).contains(part))
}

pub async fn delete(
    CsrfChecked(user, _): CsrfChecked,
    id: Path<String>,
) -> Result<HttpResponse, Problem> {
    let id = DecisionId::parse(&id).ok_or(Error::DecisionNotFound)?;
    user.editor().delete_decision(user.account.id, id).await?;
    Ok(layout::redirect_saying(&user, PATH, "The decision was removed.".into()))
}
