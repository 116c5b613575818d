//! The review queue: one flagged scan at a time, newest first.

use actix_web::http::header::ContentType;
use actix_web::web::Path;
use actix_web::{HttpRequest, HttpResponse};
use cordon_domain::{
    EngineKind, FlaggedPicture, Obstacle, Review, Rule, Ruling, Scan, ScanId, ScanKey,
};
use cordon_store::ScanFilter;
use maud::{Markup, html};

use super::{findings, report, rules};
use crate::dashboard::access::{CsrfChecked, SignedIn};
use crate::dashboard::format::{ago, badge, label, moment, scan_name, size, untrusted};
use crate::dashboard::layout::{self, Section, csrf_field, fact, nav_link};
use crate::dashboard::problem::Problem;
use crate::http::query::Query;

const PATH: &str = "/dashboard/review";
/// The queue is counted only this far.
const MAX_COUNTED: usize = 100;

pub async fn queue(user: SignedIn, request: HttpRequest) -> Result<HttpResponse, Problem> {
    let (cordon, query) = (&user.state.cordon, Query::of(&request));
    let after = query.parsed("after", || "a scan's id".into(), ScanId::parse)?;
    let shown = query.number("finding", 0..=99)?.unwrap_or(0);
    let filter = ScanFilter { needs_review: true, ..ScanFilter::default() };
    let all = cordon.list_scans(user.account.id, filter.clone(), None, MAX_COUNTED).await?;
    let next = cordon.list_scans(user.account.id, filter, after, 1).await?;
    let waiting =
        format!("{}{} waiting", all.scans.len(), if all.next.is_some() { "+" } else { "" });
    let content = html! {
        (undo_last(&user).unwrap_or_default())
        @if let Some(listed) = next.scans.first() {
            (item(&user, &listed.scan, after, shown))
        } @else if all.scans.is_empty() {
            p.card.empty { "Nothing is waiting. Scans with a flagged picture come here until someone decides on them." }
        } @else {
            p.card.empty { "That was the last one. " a href=(PATH) { "Go back to those that are left" } "." }
        }
    };
    Ok(page(&user, PATH, html! { span #waiting .muted { (waiting) } }, content))
}

/// The frame that the queue shares with the list of decisions.
pub(super) fn page(user: &SignedIn, path: &str, aside: Markup, content: Markup) -> HttpResponse {
    let content = html! {
        div.row.spread {
            div.row { h1 { "Review" } (aside) }
            nav.side.tabs aria-label="Review" {
                @for (name, href) in [("Queue", PATH), ("Decisions", "/dashboard/decisions")] {
                    (nav_link(name, href, href == path))
                }
            }
        }
        (content)
    };
    layout::page(user, Section::Review, "Review", content)
}

fn item(user: &SignedIn, scan: &Scan, after: Option<ScanId>, shown: usize) -> Markup {
    let (id, now) = (scan.key.scan, user.state.cordon.now());
    let flagged: Vec<&FlaggedPicture> = scan.track(EngineKind::NSFW).flagged_pictures().collect();
    let shown = shown.min(flagged.len().saturating_sub(1));
    let is_held = scan.is_held(now);
    let rows = html! {
        @for (number, finding) in flagged.iter().enumerate() {
            tr aria-current=[(is_held && number == shown).then_some("true")] {
                td.nowrap { (label(finding.category.into_str())) }
                td { (findings::score(finding.score.into())) }
                td.wrap {
                    @if is_held && number != shown {
                        a href={ (pinned(id)) "&finding=" (number) } { (findings::place(&finding.location)) }
                    } @else { (findings::place(&finding.location)) }
                }
            }
        }
    };
    html! {
        div #item .review data-scan=(id) {
            section.card.stack {
                header {
                    h2 { a href={ "/dashboard/scans/" (id) } { bdi { (scan_name(scan)) } } }
                    span.muted { (ago(scan.created_at, now)) }
                }
                @if is_held {
                    (blurred_picture(scan, shown, Some("v")))
                } @else {
                    p #no-picture .empty {
                        "Cordon does not have this file. To see flagged pictures here, a policy must hold files."
                    }
                }
                (layout::table("Findings", &["Finding", "Score", "Where"], rows))
            }
            div.stack {
                section.card.stack.deciding {
                    h2 { "Decide" }
                    (form(user, scan, Some(after)))
                }
                (rules::violations(scan))
                @if let Some(file) = &scan.file {
                    section.card.stack {
                        h2 { "File" }
                        dl.facts.compact {
                            (fact("Type", &file.media_type))
                            (fact("Size", size(file.size_bytes)))
                            @if let Some(until) = scan.held_until { (fact("Held till", moment(until))) }
                        }
                    }
                }
                (report::metadata(scan))
            }
        }
    }
}

/// `key` shows it, as a click does.
pub(super) fn blurred_picture(scan: &Scan, number: usize, key: Option<&str>) -> Markup {
    html! {
        button.picture id=[key.map(|_| "picture")] type="button" aria-pressed="false" aria-keyshortcuts=[key] {
            img src={ "/dashboard/scans/" (scan.key.scan) "/pictures/" (number) } loading="lazy" alt="A picture from the file";
            span { "Click to show " @if let Some(key) = key { kbd { (key.to_uppercase()) } } }
        }
    }
}

/// It is offered only while the decision is still this person's own.
fn undo_last(user: &SignedIn) -> Option<Markup> {
    let scan = user
        .state
        .cordon
        .scan(ScanKey { account: user.account.id, scan: user.last_reviewed? })
        .ok()?;
    let review = scan.review.as_ref().filter(|review| review.by == user.email)?;
    Some(html! {
        form.row method="post" action={ "/dashboard/scans/" (scan.key.scan) "/review/undo" } {
            (csrf_field(&user.csrf_token))
            input type="hidden" name="from" value="queue";
            input type="hidden" name="seen" value=(review.at);
            span.muted.wrap { "Your last decision: " (review.ruling.into_str()) " " bdi { (scan_name(&scan)) } }
            button #undo .small aria-keyshortcuts="u" { "Undo " kbd { "U" } }
        }
    })
}

/// Naming the scan just above keeps this one in view, even if a newer one has come.
fn pinned(scan: ScanId) -> String {
    format!("{PATH}?after={}", ScanId(scan.0.saturating_add(1)))
}

/// `in_queue` holds the queue's cursor. Only there do keys decide.
fn form(user: &SignedIn, scan: &Scan, in_queue: Option<Option<ScanId>>) -> Markup {
    let (id, key) = (scan.key.scan, |letter: &'static str| in_queue.map(|_| letter));
    let hint =
        |letter: &'static str| html! { @if let Some(letter) = key(letter) { kbd { (letter) } } };
    let obstacles = scan.obstacles_to_allowing(&[]);
    let to_waive: Option<Vec<Rule>> = obstacles.iter().map(|obstacle| obstacle.rule()).collect();
    html! {
        form.stack method="post" action={ "/dashboard/scans/" (id) "/review" } {
            (csrf_field(&user.csrf_token))
            input type="hidden" name="seen" value=(scan.ruling.map_or("", Into::into));
            @if let Some(after) = in_queue {
                input type="hidden" name="after" value=(after.map(|id| id.to_string()).unwrap_or_default());
                input type="hidden" name="from" value="queue";
            }
            label {
                span { "Note " span.muted { "(optional) " } (hint("N")) }
                textarea #note name="note" rows="2" maxlength="1000" aria-keyshortcuts=[key("n")] {}
            }
            div.row.choices {
                @if obstacles.is_empty() {
                    button #allow .primary name="decision" value="allow" aria-keyshortcuts=[key("a")] { "Allow" (hint("A")) }
                }
                button #block .danger name="decision" value="block" aria-keyshortcuts=[key("b")] { "Block" (hint("B")) }
                @if in_queue.is_some() {
                    a #skip .button href={ (PATH) "?after=" (id) } aria-keyshortcuts="s" { "Skip" (hint("S")) }
                }
            }
            @if !obstacles.is_empty() {
                p #obstacles { "It cannot be allowed as it is: " (Obstacle::describe(&obstacles)) "." }
                @if let Some(rules) = to_waive.as_deref().map(rule_names) {
                    div.row { button #waive name="waive" value=(rules) { "Waive " (rules) " for this file" } }
                }
            }
            p.muted.fine {
                @if obstacles.is_empty() { "Allow clears these exact bytes of NSFW findings from now on. " }
                "Block refuses these bytes"
                @if scan.pdq().is_some() { ", and copies of the picture" } "."
                @if in_queue.is_some() { " " kbd { "Esc" } " leaves the note." }
            }
        }
    }
}

/// For a scan's own page, where one that was never flagged can be blocked too.
pub(super) fn card(user: &SignedIn, scan: &Scan) -> Markup {
    html! {
        @if scan.is_finished() && scan.file.is_some() {
            section #review .card.stack {
                header { h2 { "Review" } @if let Some(review) = &scan.review { (badge(review.ruling.into_str())) } }
                @if let Some(review) = &scan.review {
                    dl.facts.compact {
                        (fact("By", html! { bdi { (untrusted(&review.by)) } }))
                        (fact("When", moment(review.at)))
                        @if !review.waive.is_empty() { (fact("Waived", rule_names(&review.waive))) }
                        @if let Some(note) = &review.note { (fact("Note", self::note(note))) }
                    }
                    form.row method="post" action={ "/dashboard/scans/" (scan.key.scan) "/review/undo" } {
                        (csrf_field(&user.csrf_token))
                        input type="hidden" name="seen" value=(review.at);
                        button #undo { "Undo" }
                    }
                    details { summary { "Decide again" } (form(user, scan, None)) }
                } @else {
                    @if let Some(ruling) = scan.ruling {
                        p #decided { "These bytes are on the " (ruling.into_str()) " list already. See " a href="/dashboard/decisions" { "Decisions" } "." }
                    }
                    (form(user, scan, None))
                }
            }
        }
    }
}

pub(super) fn rule_names(rules: &[Rule]) -> String {
    Vec::from_iter(rules.iter().map(|rule| rule.into_str())).join(", ")
}

pub(super) fn note(text: &str) -> Markup {
    html! { @for line in text.lines() { div { bdi { (untrusted(line)) } } } }
}

pub async fn decide(
    CsrfChecked(user, form): CsrfChecked,
    id: Path<String>,
) -> Result<HttpResponse, Problem> {
    let unknown = |_| Problem::Invalid("Choose Allow or Block.".into());
    let waive = form
        .field("waive")
        .split_terminator(", ")
        .map(str::parse)
        .collect::<Result<Vec<Rule>, _>>()
        .map_err(unknown)?;
    let ruling = if waive.is_empty() {
        form.field("decision").parse().map_err(unknown)?
    } else {
        Ruling::Allow
    };
    let note = Some(form.field("note").replace("\r\n", "\n"));
    let review =
        Review { ruling, waive, note, by: user.email.clone(), at: user.state.cordon.now() };
    let (key, is_from_queue) = (user.scan_key(&id)?, form.field("from") == "queue");
    let target = match ScanId::parse(form.field("after")) {
        _ if !is_from_queue => format!("/dashboard/scans/{}", key.scan),
        Some(after) => format!("{PATH}?after={after}"),
        None => PATH.to_owned(),
    };
    // Two moderators may have had the same scan in view.
    let seen = user.state.cordon.scan(key)?;
    if let Some(ruling) = seen.ruling.filter(|ruling| form.field("seen") != ruling.into_str()) {
        let by = seen.review.as_ref().map_or("someone".to_owned(), |review| untrusted(&review.by));
        let (name, ruling) = (scan_name(&seen), ruling.into_str());
        let sentence = format!("Nothing was changed: {by} had already chosen to {ruling} {name}.");
        return Ok(layout::redirect_saying(&user, &target, sentence));
    }
    user.editor().review(key, review).await?;
    user.dashboard
        .sessions
        .change(&user.session_token, |session| session.last_reviewed = Some(key.scan));
    let verb = if ruling == Ruling::Allow { "Allowed" } else { "Blocked" };
    Ok(layout::redirect_saying(&user, &target, format!("{verb} {}.", scan_name(&seen))))
}

pub async fn undo(
    CsrfChecked(user, form): CsrfChecked,
    id: Path<String>,
) -> Result<HttpResponse, Problem> {
    let scan = user.state.cordon.scan(user.scan_key(&id)?)?;
    if let Some(review) =
        scan.review.iter().find(|review| form.field("seen") != review.at.to_string())
    {
        let sentence =
            format!("Nothing was changed: {} has decided on it since.", untrusted(&review.by));
        return Ok(layout::redirect_saying(
            &user,
            &format!("/dashboard/scans/{}", scan.key.scan),
            sentence,
        ));
    }
    let scan = user.editor().undo_review(scan.key).await?;
    let sentence = format!("The review of {} was undone.", scan_name(&scan));
    let target = match form.field("from") == "queue" && scan.needs_review() {
        true => pinned(scan.key.scan),
        false => format!("/dashboard/scans/{}", scan.key.scan),
    };
    Ok(layout::redirect_saying(&user, &target, sentence))
}

pub async fn picture(user: SignedIn, path: Path<(String, usize)>) -> Result<HttpResponse, Problem> {
    let png = user.state.cordon.preview(user.scan_key(&path.0)?, path.1).await?;
    Ok(HttpResponse::Ok().content_type(ContentType::png()).body(png))
}
