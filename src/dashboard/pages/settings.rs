//! Settings: the API key, the webhook secret, and the plan with its past periods.

use actix_web::HttpResponse;
use cordon_domain::{SECRET_OVERLAP, Secret, Timestamp, Usage};
use maud::{Markup, html};

use crate::dashboard::access::{Acting, Notice, SignedIn};
use crate::dashboard::format::{ago, count, date, dollars, label, moment, plural};
use crate::dashboard::layout::{self, Section, confirmed, copyable, fact, nav_link, redirect};
use crate::dashboard::problem::Problem;

const API_KEYS: &str = "/dashboard/settings/api-keys";
const TABS: [(&str, &str); 3] = [
    ("API Keys", API_KEYS),
    ("People", "/dashboard/settings/people"),
    ("Plan", "/dashboard/settings/plan"),
];

pub async fn api_keys(user: SignedIn) -> HttpResponse {
    let notice: Option<Notice> = user.dashboard.sessions.take_notice(&user.session_token);
    let new_key: Option<&Secret> = match &notice {
        // Someone else may have replaced it again since.
        Some(Notice::NewKey(key)) if key.hash().matches(&user.account.key.hash) => Some(key),
        _ => None,
    };
    let content = html! {
        (api_key(&user, new_key))
        (webhook_secret(&user, matches!(notice, Some(Notice::SecretRotated))))
    };
    page(&user, "API Keys", content)
}

pub async fn regenerate_key(Acting(user, _): Acting) -> Result<HttpResponse, Problem> {
    let key: Secret = user.state.cordon.regenerate_key(user.account.id).await?;
    user.dashboard.sessions.leave_notice(&user.session_token, Notice::NewKey(key));
    Ok(redirect(API_KEYS).finish())
}

pub async fn rotate_secret(Acting(user, _): Acting) -> Result<HttpResponse, Problem> {
    user.state.cordon.rotate_webhook_secret(user.account.id).await?;
    user.dashboard.sessions.leave_notice(&user.session_token, Notice::SecretRotated);
    Ok(redirect(API_KEYS).finish())
}

pub async fn plan(user: SignedIn) -> Result<HttpResponse, Problem> {
    let (cordon, account) = (&user.state.cordon, &user.account);
    let (today, periods): (_, Vec<Usage>) = (cordon.now().day(), cordon.usage_history(account)?);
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
                (fact("Plan", html! {
                    (label(account.subscription.plan(today).into_str()))
                    @if let Some((plan, from)) = account.subscription.pending_downgrade(today) {
                        ", then " (label(plan.into_str())) " from " (date(from))
                    }
                }))
            }
            p.muted.fine { "To change the plan, the e-mail address or the password, ask this server's operator." }
        }
        section.card.flush {
            header { h2 { "Periods" } }
            (layout::table("Periods", &["Period", "Plan", "Scans", "Overage"], rows))
        }
    };
    Ok(page(&user, "Plan", content))
}

pub(super) fn page(user: &SignedIn, tab: &str, content: Markup) -> HttpResponse {
    let content = html! {
        h1 { "Settings" }
        div.sided {
            nav.side aria-label="Settings" {
                @for (name, href) in TABS { (nav_link(name, href, name == tab)) }
            }
            div.stack { (content) }
        }
    };
    layout::page(user, Section::Settings, tab, content)
}

fn api_key(user: &SignedIn, new_key: Option<&Secret>) -> Markup {
    let (key, now): (_, Timestamp) = (&user.account.key, user.state.cordon.now());
    html! {
        section.card.stack {
            h2 { "API key" }
            p.muted {
                "Send it in the " code { "x-api-key" } " header. Cordon keeps only its hash, so a "
                "lost key cannot be shown again."
            }
            @if let Some(new_key) = new_key {
                div.notice.good.stack role="status" data-shown-once {
                    strong { "Copy your new key now. It is shown only this once." }
                    (copyable("new-key", new_key.expose()))
                }
            }
            dl.facts {
                (fact("Key", html! { code #key-prefix { (key.prefix) "…" } }))
                (fact("Created", html! {
                    (ago(key.created_at, now)) span.muted { " · " (date(key.created_at.day())) }
                }))
            }
            (confirmed(user, "regenerate", "Regenerate key", "settings/api-keys/regenerate", html! {
                "The key " code { (key.prefix) "…" } " stops working at once. Every program that "
                "uses it is refused until you give it the new one."
            }))
        }
    }
}

fn webhook_secret(user: &SignedIn, was_rotated: bool) -> Markup {
    let now: Timestamp = user.state.cordon.now();
    let retiring = user.account.retiring_webhook_key.as_ref().filter(|(_, until)| now < *until);
    html! {
        section.card.stack {
            h2 { "Webhook secret" }
            p.muted {
                "Your receiver uses it to check that a webhook came from Cordon. See "
                a href="/dashboard/docs/webhooks" { "Webhooks" } "."
            }
            details open[was_rotated] {
                summary { "Show the secret" }
                (copyable("webhook-secret", user.account.webhook_key.webhook_secret().expose()))
            }
            @if let Some((_, until)) = retiring {
                p.notice role="status" { "The previous secret also signs until " (moment(*until)) "." }
            }
            (confirmed(user, "rotate", "Rotate secret", "settings/webhook-secret/rotate", html! {
                "For " (plural(SECRET_OVERLAP.as_secs() / 3600, "hour")) ", webhooks are signed with "
                "both the current secret and the new one. After that, only the new one verifies."
            }))
        }
    }
}
