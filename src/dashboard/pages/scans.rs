//! The list of scans, with its filters and pages.

use actix_web::{HttpRequest, HttpResponse};
use cordon_domain::{Hash, ScanId, ScanKey, Status, Timestamp, Verdict, WebhookState};
use cordon_store::{ListedScan, ScanFilter, searchable};
use maud::{Markup, html};
use strum::VariantArray;

use crate::dashboard::access::{CsrfChecked, SignedIn};
use crate::dashboard::format::{ago, badge, label, outcome, plural, scan_name, size, untrusted};
use crate::dashboard::layout::{self, Section, address, redirect};
use crate::dashboard::problem::Problem;
use crate::http::query::Query;

const PATH: &str = "/dashboard/scans";
const PAGE_SCANS: usize = 25;
const MAX_COUNTED: usize = 1000;

pub async fn list(user: SignedIn, request: HttpRequest) -> Result<HttpResponse, Problem> {
    let (cordon, query) = (&user.state.cordon, Query::of(&request));
    let search = query.text("q")?.unwrap_or_default().trim().to_owned();
    let (subject, subject_scans) =
        find_subject(&user, query.text("subject")?.unwrap_or_default()).await?;
    if let Some(id) = ScanId::parse(&search.to_uppercase().replacen("SCN_", "scn_", 1))
        && cordon.scan(ScanKey { account: user.account.id, scan: id }).is_ok()
    {
        return Ok(redirect(&format!("{PATH}/{id}")).finish());
    }
    let yes_or_no = |name: &str| matches!(name, "yes" | "no").then_some(name == "yes");
    let word = |choice: Option<bool>| choice.map_or("", |is_yes| if is_yes { "yes" } else { "no" });
    let filter = ScanFilter {
        verdict: choice(&query, "verdict", |name| name.parse().ok())?,
        status: choice(&query, "status", |name| name.parse().ok())?,
        webhook: choice(&query, "webhook", |name| name.parse().ok())?,
        forwarded: choice(&query, "forwarded", yes_or_no)?,
        has_late_threat: choice(&query, "threat_found", yes_or_no)?,
        hash: Hash::parse(&search.to_lowercase()),
        name: Some(searchable(&search))
            .filter(|name| !name.is_empty() && Hash::parse(name).is_none()),
        subject: Some(subject.clone()).filter(|subject| !subject.is_empty()),
        is_broad: true,
        ..ScanFilter::default()
    };
    let cursor = choice(&query, "cursor", ScanId::parse)?;
    let page = cordon.list_scans(user.account.id, filter.clone(), cursor, PAGE_SCANS).await?;

    let menus = [
        ("verdict", names::<Verdict>(), filter.verdict.map_or("", Into::into)),
        ("status", names::<Status>(), filter.status.map_or("", Into::into)),
        ("webhook", names::<WebhookState>(), filter.webhook.map_or("", Into::into)),
        ("forwarded", vec!["yes", "no"], word(filter.forwarded)),
        ("threat_found", vec!["yes", "no"], word(filter.has_late_threat)),
    ];
    let link = |cursor: &str| {
        let chosen = menus.iter().map(|(name, _, chosen)| (*name, *chosen));
        let pairs = chosen.chain([
            ("q", search.as_str()),
            ("subject", subject.as_str()),
            ("cursor", cursor),
        ]);
        address(PATH, pairs.filter(|(_, value)| !value.is_empty()))
    };
    let is_filtered = link("") != PATH;
    let here = link(&cursor.map(|id| id.to_string()).unwrap_or_default());
    user.dashboard.sessions.change(&user.session_token, |session| session.scan_list = Some(here));
    let to_erase = match subject_scans {
        ..=MAX_COUNTED => plural(subject_scans as u64, "scan"),
        _ => format!("over {}", plural(MAX_COUNTED as u64, "scan")),
    };
    let content = html! {
        h1 { "Scans" }
        form.filters action=(PATH) role="search" {
            label.grow {
                "File name, scan id or SHA-256, or part of one"
                input type="search" name="q" value=(search) spellcheck="false" autocomplete="off";
            }
            label { "Subject" input type="search" name="subject" value=(subject) spellcheck="false" autocomplete="off"; }
            @for (name, options, chosen) in &menus { (menu(name, options, chosen)) }
            button { "Filter" }
            @if is_filtered { a.button.quiet href=(PATH) { "Clear" } }
        }
        section.card.flush {
            @if !page.scans.is_empty() {
                (table(&page.scans, cordon.now()))
            } @else if page.next.is_some() {
                p.empty { "No match among these scans. There may be one among the older ones." }
            } @else if is_filtered || cursor.is_some() {
                p.empty { "No scans match." }
            } @else {
                p.empty { "No scans yet. " a href="/dashboard" { "Scan a file" } " to see one here." }
            }
        }
        @if user.is_owner() && subject_scans > 0 {
            (layout::confirmed(&user, "erase", &format!("Erase {to_erase}"), &address("erase", [("subject", subject.as_str())]), html! {
                "Every scan of " bdi { strong { (untrusted(&subject)) } } " and its held file is deleted for good, whatever the other filters say."
            }))
        }
        nav.pager aria-label="Pages" {
            @if cursor.is_some() { a.button href=(link("")) { "Newest" } }
            @if let Some(next) = page.next {
                a.button rel="next" href=(link(&next.to_string())) { "Older" }
            }
        }
    };
    Ok(layout::page(&user, Section::Scans, "Scans", content))
}

/// The subject that was meant, and how many scans it has. Spaces round it count only if a scan has them too.
async fn find_subject(user: &SignedIn, typed: String) -> Result<(String, usize), Problem> {
    for subject in [&typed, typed.trim()].into_iter().filter(|subject| !subject.is_empty()) {
        let filter = ScanFilter { subject: Some(subject.to_owned()), ..ScanFilter::default() };
        let page =
            user.state.cordon.list_scans(user.account.id, filter, None, MAX_COUNTED + 1).await?;
        if !page.scans.is_empty() {
            return Ok((subject.to_owned(), page.scans.len()));
        }
    }
    Ok((typed.trim().to_owned(), 0))
}

pub async fn erase(
    CsrfChecked(user, _): CsrfChecked,
    request: HttpRequest,
) -> Result<HttpResponse, Problem> {
    let subject = Query::of(&request).text("subject")?.unwrap_or_default();
    let erased = user.editor().erase_subject(user.account.id, subject).await?;
    if erased == 0 {
        return Err(Problem::Invalid(
            "Nothing was erased, because no scan has this subject.".into(),
        ));
    }
    Ok(layout::redirect_saying(&user, PATH, format!("Erased {}.", plural(erased, "scan"))))
}

fn names<T: VariantArray + Copy + Into<&'static str>>() -> Vec<&'static str> {
    T::VARIANTS.iter().copied().map(T::into).collect()
}

/// An empty value is how the form says "any".
fn choice<T>(
    query: &Query<'_>,
    name: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, Problem> {
    let unknown =
        || Problem::Invalid(format!("The {name} in this address is not one that exists."));
    let text = query.text(name)?.filter(|text| !text.is_empty());
    text.map(|text| parse(&text).ok_or_else(unknown)).transpose()
}

fn menu(name: &str, options: &[&str], chosen: &str) -> Markup {
    html! {
        label {
            (label(name))
            select name=(name) {
                option value="" { "Any" }
                @for option in options {
                    option value=(option) selected[*option == chosen] { (label(option)) }
                }
            }
        }
    }
}

pub fn table(scans: &[ListedScan], now: Timestamp) -> Markup {
    let rows = html! {
        @for ListedScan { scan, webhook } in scans {
            tr {
                td.name { a href={ (PATH) "/" (scan.key.scan) } { bdi { (scan_name(scan)) } } }
                td {
                    (badge(outcome(scan)))
                    @if scan.late_threat.is_some() { " " (badge("threat_found")) }
                    @else if scan.is_publishable() != (scan.verdict() == Some(Verdict::Clean)) {
                        " " (super::answer::answer_badge(scan))
                    }
                    @if scan.awaits_forward() { " " (badge("not_forwarded")) }
                }
                td.muted.nowrap { (scan.file.as_ref().map_or("–".into(), |file| size(file.size_bytes))) }
                td {
                    @if let Some(state) = webhook { (badge(state.into_str())) }
                    @else { span.muted { "–" } }
                }
                td.muted.nowrap { (ago(scan.created_at, now)) }
            }
        }
    };
    let headings = ["File", "Result", "Size", "Webhook", "Submitted"];
    html! { div.scans { (layout::table("Scans", &headings, rows)) } }
}
