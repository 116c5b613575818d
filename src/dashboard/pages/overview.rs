//! The first page: usage, the chart, the drop zone and the latest scans.

use actix_web::web::Data;
use actix_web::{HttpRequest, HttpResponse};
use cordon_domain::{Day, OVERAGE_CENTS_PER_SCAN, Usage};
use cordon_store::ScanFilter;
use maud::{Markup, html};

use super::{chart, drop_zone, scans, sign_in};
use crate::dashboard::access::SignedIn;
use crate::dashboard::format::{count, date, dollars, label, plural};
use crate::dashboard::layout::{self, Section};
use crate::dashboard::problem::Problem;
use crate::http::AppState;

const CHART_DAYS: u32 = 30;
const LATEST_SCANS: usize = 5;

pub async fn show(
    user: Result<SignedIn, Problem>,
    state: Data<AppState>,
    request: HttpRequest,
) -> Result<HttpResponse, Problem> {
    let user = match user {
        Err(Problem::SignedOut { .. }) => return Ok(sign_in::show(&state, &request)),
        other => other?,
    };
    if !user.is_owner() {
        return Ok(layout::redirect("/dashboard/review").finish());
    }
    let (cordon, account) = (&state.cordon, &user.account);
    let now = cordon.now();
    let tomorrow = Day(now.day().0 + 1);
    let first = Day(tomorrow.0.saturating_sub(CHART_DAYS));
    let tallies = cordon.daily_tallies(account.id, first, tomorrow)?;
    let latest = cordon.list_scans(account.id, ScanFilter::default(), None, LATEST_SCANS).await?;
    let late = ScanFilter { has_late_threat: Some(true), ..ScanFilter::default() };
    let mut late = cordon.list_scans(account.id, late, None, LATEST_SCANS).await?.scans;
    late.retain(|listed| {
        listed.scan.late_threat.as_ref().is_some_and(|late| late.at >= first.start())
    });
    let content = html! {
        h1 { "Overview" }
        div #late-threats data-live {
            @if !late.is_empty() {
                section.card.flush {
                    header { h2.bad { "Found infected after their scans" } a href="/dashboard/scans?threat_found=yes" { "All of them" } }
                    (scans::table(&late, now))
                }
            }
        }
        div #usage .tiles data-live {
            @if cordon.has_billing() { (usage(&user, &cordon.usage(account)?, now.day())) }
            @else {
                section.card.tile.wide {
                    h2 { "Scans in the last " (CHART_DAYS) " days" }
                    p.figure { (count(tallies.iter().map(|(_, tally)| tally.charged).sum())) }
                }
            }
        }
        div.columns {
            section #chart .card.stack data-live { (chart::scans_per_day(first, tomorrow, &tallies)) }
            (drop_zone::card(&user, &cordon.policies(account.id)?))
        }
        section #latest .card.flush data-live {
            header { h2 { "Latest scans" } a href="/dashboard/scans" { "All scans" } }
            @if latest.scans.is_empty() {
                p.empty {
                    "No scans yet. Drop a file above, or send one with the "
                    a href="/dashboard/docs" { "API" } "."
                }
            } @else {
                (scans::table(&latest.scans, now))
            }
        }
    };
    Ok(layout::page(&user, Section::Overview, "Overview", content))
}

fn usage(user: &SignedIn, usage: &Usage, today: Day) -> Markup {
    let (period, used) = (usage.period, usage.scans_used);
    let downgrade = user.account.subscription.pending_downgrade(today);
    html! {
        section.card.tile.wide {
            h2 { "Scans this period" }
            p.figure { (count(used)) span.muted { " of " (count(period.quota)) } }
            progress.full[used >= period.quota] aria-label="Quota used"
                value=(if period.quota == 0 { 1 } else { used }) max=(period.quota.max(1)) {}
            p.muted {
                (label(period.plan.into_str())) " plan · "
                @if !usage.admits_another() {
                    strong.bad { "Quota used up: new scans are refused" }
                } @else if used >= period.quota {
                    "Further scans count as overage"
                } @else {
                    (count(period.quota - used)) " left"
                }
            }
        }
        section.card.tile {
            h2 { "Overage" }
            p.figure { (dollars(usage.overage_cents())) }
            p.muted {
                @if period.plan.allows_overage() {
                    (plural(usage.overage_scans(), "scan")) " over quota, at "
                    (dollars(OVERAGE_CENTS_PER_SCAN)) " each"
                } @else {
                    "The free plan stops at its quota"
                }
            }
        }
        section.card.tile {
            h2 { "Period ends" }
            p.figure { time datetime=(period.end) { (date(period.end)) } }
            p.muted {
                "In " (plural(period.end.0.saturating_sub(today.0).into(), "day")) ", at 00:00 UTC"
                @if let Some((plan, _)) = downgrade { ". Then the " (label(plan.into_str())) " plan" }
            }
        }
    }
}
