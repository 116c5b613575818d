//! The list of policies, and their editor.

mod draft;
mod thresholds;

use actix_web::http::StatusCode;
use actix_web::web::Path;
use actix_web::{HttpRequest, HttpResponse};
use cordon_actors::Error;
use cordon_domain::{DEFAULT_POLICY, Policy};
use maud::{Markup, html};
use serde::Deserialize;

use self::draft::{Draft, MEGABYTE};
use crate::dashboard::access::{CsrfChecked, SignedIn};
use crate::dashboard::format::duration;
use crate::dashboard::layout::{self, Section, confirmed, csrf_field};
use crate::dashboard::problem::Problem;
use crate::http::query::Query;

const PATH: &str = "/dashboard/policies";
const CHANGED_MEANWHILE: &str = "Someone has changed or deleted this policy since you opened it. \
    Open it again to see how it stands, or save again to replace it with what is below.";

#[derive(Deserialize)]
struct StartingPoint {
    title: String,
    purpose: String,
    policy: Policy,
}

fn starting_points() -> Vec<StartingPoint> {
    serde_json::from_str(include_str!("starting_points.json")).unwrap_or_default()
}

pub async fn list(user: SignedIn) -> Result<HttpResponse, Problem> {
    let policies = user.state.cordon.policies(user.account.id)?;
    let rows = html! {
        @for policy in &policies {
            tr {
                td { a href={ (PATH) "/" (policy.name) } { (policy.name) } }
                td.muted { (in_brief(policy)) }
            }
        }
    };
    let content = html! {
        h1 { "Policies" }
        p.muted {
            "A scan that breaks a rule of its policy is blocked. A submission names one in the field "
            code { "policy" } "; otherwise the one named " code { (DEFAULT_POLICY) } " applies, if there is one. "
            a href="/dashboard/docs/policies" { "More about policies" } "."
        }
        section #policies .card.flush {
            @if policies.is_empty() { p.empty { "No policies yet. Start from one of those below." } }
            @else { (layout::table("Policies", &["Name", "Rules"], rows)) }
        }
        div.row.spread { h2 { "Start a new one" } a href="/dashboard/new-policy" { "Start from nothing" } }
        div.tiles.starts {
            @for StartingPoint { title, purpose, policy } in starting_points() {
                a.card.tile href={ "/dashboard/new-policy?from=" (policy.name) } { strong { (title) } p.muted { (purpose) } }
            }
        }
    };
    Ok(layout::page(&user, Section::Policies, "Policies", content))
}

fn in_brief(policy: &Policy) -> String {
    let denied =
        policy.deny.iter().flatten().map(|denial| denial.rule().into_str().replace('_', " "));
    let denied: Vec<String> = denied.collect();
    let parts = [
        policy.allow_types.as_ref().map(|types| format!("types allowed: {}", types.len())),
        policy.max_bytes.map(|bytes| format!("up to {} MB", bytes as f64 / MEGABYTE)),
        (!denied.is_empty()).then(|| format!("denies {}", denied.join(", "))),
        policy.sanitize.iter().flatten().next().map(|_| "publishes a sanitized copy".to_owned()),
        policy.nsfw.map(|_| "own NSFW settings".to_owned()),
        policy
            .hold_secs
            .filter(|secs| *secs > 0)
            .map(|secs| format!("holds for {}", duration(std::time::Duration::from_secs(secs)))),
    ];
    parts.into_iter().flatten().collect::<Vec<String>>().join(" · ")
}

pub async fn new(user: SignedIn, request: HttpRequest) -> Result<HttpResponse, Problem> {
    let from = Query::of(&request).text("from")?;
    let mut policies = starting_points().into_iter().map(|start| start.policy);
    let mut policy =
        policies.find(|policy| Some(&policy.name) == from.as_ref()).unwrap_or_default();
    policy.hold_secs = policy.hold_secs.map(|secs| secs.min(user.state.cordon.max_hold_secs()));
    Ok(editor(&user, &Draft::of(&policy), true, None, "", thresholds::card(&user, &policy).await?))
}

pub async fn edit(user: SignedIn, name: Path<String>) -> Result<HttpResponse, Problem> {
    let policy = user.state.cordon.policy(user.account.id, &name)?;
    let seen = Draft::version(Some(&policy));
    Ok(editor(
        &user,
        &Draft::of(&policy),
        false,
        None,
        &seen,
        thresholds::card(&user, &policy).await?,
    ))
}

pub async fn save(CsrfChecked(user, form): CsrfChecked) -> Result<HttpResponse, Problem> {
    let (cordon, account) = (&user.state.cordon, user.account.id);
    let (draft, is_new) = (Draft::posted(&form), !form.field("new").is_empty());
    let saved: Result<String, Error> = async {
        let policy = draft.parse().map_err(Error::Invalid)?;
        let policy = thresholds::apply(policy, cordon.rules(), form.field("threshold"));
        let name = policy.name.clone();
        let (stored, seen) = (cordon.policy(account, &name).ok(), form.field("seen"));
        if !is_new && !seen.is_empty() && seen != Draft::version(stored.as_ref()) {
            return Err(Error::Invalid(CHANGED_MEANWHILE.into()));
        }
        if is_new && stored.is_some() {
            return Err(Error::Invalid(format!("name: there is already a policy named {name}")));
        }
        user.editor().set_policy(account, policy).await.map(|()| name)
    }
    .await;
    match saved {
        Ok(name) => Ok(layout::redirect_saying(
            &user,
            PATH,
            format!("Saved {name}. It applies from the next scan."),
        )),
        // What was typed comes back, whatever went wrong.
        Err(error) => {
            let (fault, now) = (
                error.to_string(),
                Draft::version(cordon.policy(account, draft.name()).ok().as_ref()),
            );
            let seen = if fault == CHANGED_MEANWHILE { &now } else { form.field("seen") };
            let mut page = editor(&user, &draft, is_new, Some(&fault), seen, html! {});
            *page.status_mut() = StatusCode::BAD_REQUEST;
            Ok(page)
        }
    }
}

pub async fn delete(
    CsrfChecked(user, _): CsrfChecked,
    name: Path<String>,
) -> Result<HttpResponse, Problem> {
    user.editor().delete_policy(user.account.id, &name).await?;
    Ok(layout::redirect_saying(&user, PATH, format!("Deleted {name}.")))
}

fn editor(
    user: &SignedIn,
    draft: &Draft,
    is_new: bool,
    fault: Option<&str>,
    seen: &str,
    reviews: Markup,
) -> HttpResponse {
    let title = if is_new { "New policy" } else { draft.name() };
    let content = html! {
        div.heading { a.back href=(PATH) { "Policies" } h1 { (title) } }
        @if let Some(fault) = fault { p.notice.bad role="alert" { "Nothing was saved. " (fault) } }
        form #editor .stack method="post" action=(PATH) {
            (csrf_field(&user.csrf_token))
            @if is_new { input type="hidden" name="new" value="yes"; }
            input type="hidden" name="seen" value=(seen);
            (draft.fields(is_new))
            div.row { button #save .primary { "Save" } a.button.quiet href=(PATH) { "Cancel" } }
            (reviews)
        }
        @if !is_new {
            (confirmed(user, "delete", "Delete policy", &format!("policies/{title}/delete"), html! {
                "Submissions that name " code { (title) } " are refused from then on."
            }))
        }
    };
    layout::page(user, Section::Policies, title, content)
}
