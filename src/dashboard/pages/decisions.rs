//! The allow and block lists.

use actix_web::web::Path;
use actix_web::{HttpRequest, HttpResponse};
use cordon_actors::Error;
use cordon_domain::{Decision, DecisionId};
use maud::html;

use super::review;
use crate::dashboard::access::{CsrfChecked, SignedIn};
use crate::dashboard::format::{ago, badge, untrusted};
use crate::dashboard::layout::{self, confirmed};
use crate::dashboard::problem::Problem;
use crate::http::query::Query;

const PATH: &str = "/dashboard/decisions";
const PAGE_DECISIONS: usize = 25;

pub async fn list(user: SignedIn, request: HttpRequest) -> Result<HttpResponse, Problem> {
    let cursor =
        Query::of(&request).parsed("cursor", || "a decision's id".into(), DecisionId::parse)?;
    let (page, next) = user.state.cordon.decisions(user.account.id, cursor, PAGE_DECISIONS)?;
    let rows = html! {
        @for Decision { id, sha256, pdq, review } in &page {
            tr {
                td { (badge(review.ruling.into_str())) @if !review.waive.is_empty() { div.muted.fine { "Waives " (review::rule_names(&review.waive)) } } }
                td.nowrap {
                    @if let Some(hash) = sha256 {
                        div { a href={ "/dashboard/scans?q=" (hash) } title=(hash) { code { (format!("{:.19}…", hash.to_string())) } } }
                    }
                    @if let Some(pdq) = pdq { div { code title=(pdq) { (format!("pdq:{:.12}…", pdq.to_string())) } } }
                }
                td.wrap.note { (review::note(review.note.as_deref().unwrap_or_default())) }
                td.muted.nowrap { bdi { (untrusted(&review.by)) } div { (ago(review.at, user.state.cordon.now())) } }
                td {
                    (confirmed(&user, &id.to_string(), "Remove", &format!("decisions/{id}/delete"), html! {
                        "Every scan of this file is judged as if nobody had decided. Flagged ones return to the queue."
                    }))
                }
            }
        }
    };
    let content = html! {
        (layout::done(&user))
        section #decisions .card.flush {
            @if page.is_empty() { p.empty { "No decisions yet. Allowing or blocking a scan makes one." } }
            @else { (layout::table("Decisions", &["Decision", "File", "Note", "By", ""], rows)) }
        }
        nav.pager aria-label="Pages" {
            @if cursor.is_some() { a.button href=(PATH) { "Newest" } }
            @if let Some(next) = next { a.button rel="next" href={ (PATH) "?cursor=" (next) } { "Older" } }
        }
    };
    Ok(review::page(&user, PATH, html! {}, content))
}

pub async fn delete(
    CsrfChecked(user, _): CsrfChecked,
    id: Path<String>,
) -> Result<HttpResponse, Problem> {
    let id = DecisionId::parse(&id).ok_or(Error::DecisionNotFound)?;
    user.editor().delete_decision(user.account.id, id).await?;
    Ok(layout::redirect_saying(&user, PATH, "The decision was removed.".into()))
}
