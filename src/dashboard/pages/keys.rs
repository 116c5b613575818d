//! Settings: the API keys and the webhook secret.

use actix_web::web::Path;
use actix_web::{HttpRequest, HttpResponse};
use cordon_domain::{ApiKey, KeyId, SECRET_OVERLAP, Scope, Secret};
use maud::{Markup, html};
use strum::VariantArray;

use super::settings;
use crate::dashboard::access::{CsrfChecked, Fields, Notice, SignedIn};
use crate::dashboard::format::{ago, moment, plural, untrusted};
use crate::dashboard::layout::{self, confirmed, copyable, csrf_field};
use crate::dashboard::problem::Problem;
use crate::http::query::Query;

const API_KEYS: &str = "/dashboard/settings/api-keys";

pub async fn show(user: SignedIn) -> HttpResponse {
    let keys = user.state.cordon.keys(&user.account);
    let content = html! {
        section #keys .card.flush {
            header { h2 { "API keys" } }
            (layout::table("API keys", &["Key", "Scopes", "Created", "Last used", ""], html! { @for key in &keys { (row(&user, key)) } }))
        }
        (new_key(&user))
        (webhook_secret(&user))
    };
    settings::page(&user, "API Keys", content)
}

pub async fn create(CsrfChecked(user, form): CsrfChecked) -> Result<HttpResponse, Problem> {
    let scopes =
        Scope::VARIANTS.iter().copied().filter(|scope| !form.field(scope.into_str()).is_empty());
    let (_, key) =
        user.editor().create_key(user.account.id, form.field("name"), scopes.collect()).await?;
    // If this tab never got to show its last new key, the form has been sent again, and nobody has that key.
    let target = layout::for_this_tab(API_KEYS, &form);
    let unseen = user.dashboard.sessions.take_notice(&user.session_token, &target);
    let unseen = unseen.and_then(|notice| Some(notice.secret?.1.hash()));
    for old in
        user.account.keys.iter().filter(|old| Some(old.record.hash) == unseen && !old.is_default)
    {
        user.editor().revoke_key(user.account.id, old.record.id()).await?;
    }
    Ok(show_once(&user, &form, key))
}

pub async fn regenerate(
    CsrfChecked(user, form): CsrfChecked,
    request: HttpRequest,
) -> Result<HttpResponse, Problem> {
    let replaces = Query::of(&request).parsed("replaces", || "a key's id".into(), KeyId::parse)?;
    Ok(show_once(&user, &form, user.editor().regenerate_key(user.account.id, replaces).await?))
}

fn show_once(user: &SignedIn, form: &Fields, key: Secret) -> HttpResponse {
    let sentence = "Copy your new key now. It is shown only this once.".into();
    let notice = Notice { sentence, secret: Some(("new-key", key)) };
    layout::redirect_with(user, &layout::for_this_tab(API_KEYS, form), notice)
}

pub async fn revoke(
    CsrfChecked(user, _): CsrfChecked,
    id: Path<String>,
) -> Result<HttpResponse, Problem> {
    let id = KeyId::parse(&id).ok_or_else(Problem::no_such_page)?;
    let key = user.editor().revoke_key(user.account.id, id).await?;
    let sentence =
        format!("Revoked {} ({}…). It no longer works.", untrusted(&key.name), key.record.prefix);
    Ok(layout::redirect_saying(&user, API_KEYS, sentence))
}

pub async fn rotate_secret(CsrfChecked(user, form): CsrfChecked) -> Result<HttpResponse, Problem> {
    let secret = user.editor().rotate_webhook_secret(user.account.id).await?;
    let sentence = "The webhook secret was rotated. Give this new one to your receiver.".into();
    let notice = Notice { sentence, secret: Some(("new-secret", secret)) };
    Ok(layout::redirect_with(&user, &layout::for_this_tab(API_KEYS, &form), notice))
}

fn row(user: &SignedIn, ApiKey { name, scopes, record, is_default }: &ApiKey) -> Markup {
    let (id, now) = (record.id(), user.state.cordon.now());
    let consequence = |remedy: &str| {
        html! {
            "The key " bdi { strong { (untrusted(name)) } } ", " code { (record.prefix) "…" } ", stops working at once. Every program that uses it is refused until you give it " (remedy) "."
        }
    };
    html! {
        tr {
            td.wrap title=(id) { bdi { (untrusted(name)) } br; code.nowrap id=[is_default.then_some("key-prefix")] { (record.prefix) "…" } }
            td { (Vec::from_iter(scopes.iter().map(Scope::to_string)).join(", ")) }
            td.muted.nowrap data-label="Created" { (ago(record.created_at, now)) }
            td.nowrap data-label="Last used" { @if let Some(at) = record.used_at { (ago(at, now)) } @else { span.muted { "Never" } } }
            td {
                div.row.end {
                    @if *is_default {
                        (confirmed(user, "regenerate", "Regenerate key", &format!("settings/api-keys/regenerate?replaces={id}"), consequence("the new one")))
                    }
                    (confirmed(user, &id.to_string(), "Revoke", &format!("settings/api-keys/{id}/revoke"), consequence("another")))
                }
            }
        }
    }
}

fn new_key(user: &SignedIn) -> Markup {
    let meaning = |scope: &Scope| match scope {
        Scope::Scan => "submit files, and poll their scans",
        Scope::Read => "reports, lists, usage and held files",
        Scope::Manage => "policies, decisions, redelivering and deleting",
    };
    html! {
        form #add-key .card.stack method="post" action=(API_KEYS) {
            h2 { "Add a key" }
            p.muted {
                "A program sends it in the " code { "x-api-key" } " header. To replace a key without an outage, "
                "add one, move your programs to it, and revoke the old one once it is no longer used."
            }
            (csrf_field(&user.csrf_token))
            label { "Name" input name="name" maxlength="100" required; }
            @for scope in Scope::VARIANTS {
                label.check {
                    input type="checkbox" name=(scope) checked[*scope == Scope::Scan];
                    span { code { (scope) } ": " (meaning(scope)) }
                }
            }
            div.row { button.primary { "Add key" } }
        }
    }
}

fn webhook_secret(user: &SignedIn) -> Markup {
    let now = user.state.cordon.now();
    let retiring = user.account.retiring_webhook_key.as_ref().filter(|(_, until)| now < *until);
    html! {
        section.card.stack {
            h2 { "Webhook secret" }
            p.muted {
                "Your receiver uses it to check that a webhook came from Cordon. See "
                a href="/dashboard/docs/webhooks" { "Webhooks" } "."
            }
            details {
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
