//! The list of scans, with its filters and pages.

use actix_web::{HttpRequest, HttpResponse};
use cordon_domain::{Hash, ScanId, Status, Timestamp, Verdict, WebhookState};
use cordon_store::{ListedScan, ScanFilter, ScanPage};
use maud::{Markup, html};
use strum::VariantArray;

use crate::dashboard::access::SignedIn;
use crate::dashboard::format::{ago, badge, label, outcome, scan_name, size};
use crate::dashboard::layout::{self, Section, address, redirect};
use crate::dashboard::problem::Problem;
use crate::http::query::Query;

const PATH: &str = "/dashboard/scans";
const PAGE_SCANS: usize = 25;

pub async fn list(user: SignedIn, request: HttpRequest) -> Result<HttpResponse, Problem> {
    let (cordon, query) = (&user.state.cordon, Query::of(&request));
    let search: String = query.text("q")?.unwrap_or_default().trim().to_owned();
    if let Some(id) = ScanId::parse(&search) {
        return Ok(redirect(&format!("{PATH}/{id}")).finish());
    }
    let filter = ScanFilter {
        verdict: choice(&query, "verdict", |name| name.parse().ok())?,
        status: choice(&query, "status", |name| name.parse().ok())?,
        webhook: choice(&query, "webhook", |name| name.parse().ok())?,
        hash: Hash::parse(&search),
        needs_review: false,
    };
    let cursor: Option<ScanId> = choice(&query, "cursor", ScanId::parse)?;
    let is_bad_search: bool = !search.is_empty() && filter.hash.is_none();
    let page: ScanPage = if is_bad_search {
        ScanPage { scans: Vec::new(), next: None }
    } else {
        cordon.list_scans(user.account.id, filter, cursor, PAGE_SCANS).await?
    };

    let menus: [(&str, Vec<&str>, &str); 3] = [
        ("verdict", names::<Verdict>(), filter.verdict.map_or("", Into::into)),
        ("status", names::<Status>(), filter.status.map_or("", Into::into)),
        ("webhook", names::<WebhookState>(), filter.webhook.map_or("", Into::into)),
    ];
    let link = |cursor: &str| {
        let chosen = menus.iter().map(|(name, _, chosen)| (*name, *chosen));
        let pairs = chosen.chain([("q", search.as_str()), ("cursor", cursor)]);
        address(PATH, pairs.filter(|(_, value)| !value.is_empty()))
    };
    let is_filtered: bool = link("") != PATH;
    let content = html! {
        h1 { "Scans" }
        form.filters action=(PATH) role="search" {
            label.grow {
                "Scan id or SHA-256"
                input type="search" name="q" value=(search) placeholder="scn_… or sha256:…"
                    spellcheck="false" autocomplete="off";
            }
            @for (name, options, chosen) in &menus { (menu(name, options, chosen)) }
            button { "Filter" }
            @if is_filtered { a.button.quiet href=(PATH) { "Clear" } }
        }
        section.card.flush {
            @if !page.scans.is_empty() {
                (table(&page.scans, cordon.now()))
            } @else if is_bad_search {
                p.empty { "Search for a whole scan id, or the 64 hex digits of a file's SHA-256." }
            } @else if page.next.is_some() {
                p.empty { "No match among these scans. There may be one among the older ones." }
            } @else if is_filtered || cursor.is_some() {
                p.empty { "No scans match." }
            } @else {
                p.empty { "No scans yet. " a href="/dashboard" { "Scan a file" } " to see one here." }
            }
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
    let text: Option<String> = query.text(name)?.filter(|text| !text.is_empty());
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
                td { (badge(outcome(scan))) }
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
