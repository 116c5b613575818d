//! Settings: the frame of its tabs, and the account with its plan and past periods.

use actix_web::HttpResponse;
use maud::{Markup, html};

use crate::dashboard::access::SignedIn;
use crate::dashboard::format::{count, date, dollars, label, plural};
use crate::dashboard::layout::{self, Section, fact, nav_link};
use crate::dashboard::problem::Problem;

fn plan_tab(user: &SignedIn) -> &'static str {
    if user.state.cordon.has_billing() { "Plan" } else { "Account" }
}

pub async fn plan(user: SignedIn) -> Result<HttpResponse, Problem> {
    let (cordon, account) = (&user.state.cordon, &user.account);
    let (today, periods) = (cordon.now().day(), cordon.usage_history(account)?);
    let rows = html! {
        @for usage in &periods {
            tr {
                td { span.nowrap { (date(usage.period.start)) " –" } " " span.nowrap { (date(usage.period.end)) } }
                td { (label(usage.period.plan.into_str())) }
                td { (count(usage.scans_used)) " of " (count(usage.period.quota)) }
                td {
                    (dollars(usage.overage_cents()))
                    @if usage.overage_scans() > 0 { span.muted { " for " (plural(usage.overage_scans(), "scan")) } }
                }
            }
        }
    };
    let content = html! {
        section.card.stack {
            h2 { "Account" }
            dl.facts {
                (fact("Name", html! { bdi { (account.name) } }))
                (fact("Account id", html! { code { (account.id) } }))
                (fact("Signs in as", &user.email))
                @if cordon.has_billing() {
                    (fact("Plan", html! {
                        (label(account.subscription.plan(today).into_str()))
                        @if let Some((plan, from)) = account.subscription.pending_downgrade(today) {
                            ", then " (label(plan.into_str())) " from " (date(from))
                        }
                    }))
                }
            }
            p.muted.fine { "To change any of these, or the password, ask this server's operator." }
        }
        @if cordon.has_billing() {
            section.card.flush {
                header { h2 { "Periods" } }
                (layout::table("Periods", &["Period", "Plan", "Scans", "Overage"], rows))
            }
        }
    };
    Ok(page(&user, plan_tab(&user), content))
}

pub(super) fn page(user: &SignedIn, tab: &str, content: Markup) -> HttpResponse {
    let tabs = [
        ("API Keys", "api-keys"),
        ("People", "people"),
        ("Endpoints", "endpoints"),
        (plan_tab(user), "plan"),
    ];
    let content = html! {
        h1 { "Settings" }
        div.sided {
            nav.side aria-label="Settings" {
                @for (name, href) in tabs { (nav_link(name, &format!("/dashboard/settings/{href}"), name == tab)) }
            }
            div.stack { (content) }
        }
    };
    layout::page(user, Section::Settings, tab, content)
}
