//! Settings → Endpoints: the account's own webhooks.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::web::Path;
use cordon_domain::{Endpoint, EventKind, Verdict};
use maud::{Markup, html};
use strum::VariantArray;

use super::settings;
use crate::dashboard::access::{CsrfChecked, SignedIn};
use crate::dashboard::format::label;
use crate::dashboard::layout::{self, confirmed, csrf_field, fact};
use crate::dashboard::problem::Problem;
use crate::http::endpoints::with_checked_url;
use crate::http::wire::without_password;

const PATH: &str = "/dashboard/settings/endpoints";

pub async fn show(user: SignedIn) -> Result<HttpResponse, Problem> {
    let for_security = Endpoint {
        name: String::new(),
        url: String::new(),
        events: vec![EventKind::Complete, EventKind::ThreatFound],
        verdicts: Some(vec![Verdict::Infected]),
    };
    page(&user, &for_security, None)
}

pub async fn add(CsrfChecked(user, form): CsrfChecked) -> Result<HttpResponse, Problem> {
    let is_ticked = |name: &str| !form.field(name).is_empty();
    let verdicts = Vec::from_iter(
        Verdict::VARIANTS.iter().copied().filter(|verdict| is_ticked(verdict.into_str())),
    );
    let draft = Endpoint {
        name: form.field("name").trim().to_owned(),
        url: form.field("url").to_owned(),
        events: EventKind::VARIANTS
            .iter()
            .copied()
            .filter(|event| is_ticked(event.name()))
            .collect(),
        verdicts: Some(verdicts).filter(|verdicts| !verdicts.is_empty()),
    };
    let fault = match with_checked_url(&user.state, draft.clone()) {
        _ if user.state.cordon.endpoint(user.account.id, &draft.name).is_ok() => {
            format!("There is already an endpoint named {}", draft.name)
        }
        Err(error) => error.to_string(),
        Ok(endpoint) => match user.editor().set_endpoint(user.account.id, endpoint).await {
            Ok(()) => {
                return Ok(layout::redirect_saying(&user, PATH, format!("Added {}.", draft.name)));
            }
            Err(error) => error.to_string(),
        },
    };
    let mut page = page(&user, &draft, Some(&fault))?;
    *page.status_mut() = StatusCode::BAD_REQUEST;
    Ok(page)
}

pub async fn test(
    CsrfChecked(user, _): CsrfChecked,
    name: Path<String>,
) -> Result<HttpResponse, Problem> {
    let cause = match user.state.cordon.test_endpoint(user.account.id, &name).await? {
        Ok(status @ 200..300) => {
            return Ok(layout::redirect_saying(
                &user,
                PATH,
                format!("{name} took the test event, with HTTP {status}."),
            ));
        }
        Ok(status) => format!("it answered HTTP {status}"),
        Err(error) => error.to_string(),
    };
    Err(Problem::Invalid(format!("{name} did not take the test event: {cause}.")))
}

pub async fn delete(
    CsrfChecked(user, _): CsrfChecked,
    name: Path<String>,
) -> Result<HttpResponse, Problem> {
    user.editor().delete_endpoint(user.account.id, &name).await?;
    Ok(layout::redirect_saying(&user, PATH, format!("Deleted {name}.")))
}

fn page(user: &SignedIn, draft: &Endpoint, fault: Option<&str>) -> Result<HttpResponse, Problem> {
    let tick = |name: &str, title: &str, is_ticked: bool| html! { label.check { input type="checkbox" name=(name) checked[is_ticked]; (title) } };
    let content = html! {
        @if let Some(fault) = fault { p.notice.bad role="alert" { "Nothing was saved. " (fault) "." } }
        @for endpoint in user.state.cordon.endpoints(user.account.id)? { (card(user, &endpoint)) }
        form #new-endpoint .card.stack method="post" action=(PATH) {
            h2 { "Add an endpoint" }
            p.muted { "An endpoint is a " a href="/dashboard/docs/webhooks#endpoints" { "webhook" } " that hears of all this account's scans." }
            (csrf_field(&user.csrf_token))
            label { "Name" input name="name" value=(draft.name) required maxlength="64" pattern="[a-z0-9_\\-]+" title="Small letters, digits, _ and -" autocomplete="off"; }
            label { "URL" input type="url" name="url" value=(draft.url) required autocomplete="off"; }
            div.halves {
                div.stack { h3 { "Events" } @for event in EventKind::VARIANTS { (tick(event.name(), explained(*event), draft.events.contains(event))) } }
                div.stack {
                    h3 { "Verdicts " span.muted { "(none means any)" } }
                    @for verdict in Verdict::VARIANTS { (tick(verdict.into_str(), &label(verdict.into_str()), draft.verdicts.iter().flatten().any(|own| own == verdict))) }
                }
            }
            div.row { button #add .primary { "Add" } }
        }
    };
    Ok(settings::page(user, "Endpoints", content))
}

fn card(user: &SignedIn, Endpoint { name, url, events, verdicts }: &Endpoint) -> Markup {
    html! {
        section.card.stack id={ "endpoint-" (name) } {
            h2 { (name) }
            dl.facts {
                (fact("URL", html! { code { (without_password(url)) } }))
                (fact("Events", Vec::from_iter(events.iter().map(|event| event.name())).join(", ")))
                (fact("Verdicts", verdicts.as_ref().map_or("Any".into(), |list| Vec::from_iter(list.iter().map(|verdict| verdict.into_str())).join(", "))))
            }
            form.row method="post" action={ (PATH) "/" (name) "/test" } { (csrf_field(&user.csrf_token)) button { "Send a test event" } }
            (confirmed(user, &format!("delete-{name}"), "Delete endpoint", &format!("settings/endpoints/{name}/delete"), html! { code { (name) } " hears of no further event." }))
        }
    }
}

fn explained(event: EventKind) -> &'static str {
    match event {
        EventKind::Complete => "A scan ends",
        EventKind::Reviewed => "A scan is reviewed",
        EventKind::ReviewUndone => "A review is undone",
        EventKind::ThreatFound => "A file later turns out to be infected",
    }
}
