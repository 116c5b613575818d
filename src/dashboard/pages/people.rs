//! Settings: who can sign in to the account, and as what.

use actix_web::HttpResponse;
use actix_web::web::Path;
use cordon_domain::{LoginId, Seat};
use maud::{Markup, html};

use super::settings;
use crate::dashboard::access::{CsrfChecked, Notice, SignedIn};
use crate::dashboard::format::{date, label, untrusted};
use crate::dashboard::layout::{self, confirmed, copyable, csrf_field, redirect};
use crate::dashboard::problem::Problem;

const PATH: &str = "/dashboard/settings/people";

pub async fn show(user: SignedIn) -> HttpResponse {
    let notice = user.dashboard.sessions.take_notice(&user.session_token);
    let rows = html! { @for seat in &user.account.seats { (row(&user, seat)) } };
    let content = html! {
        section #people .card.flush {
            header { h2 { "People" } }
            (layout::table("People", &["Signs in as", "Role", ""], rows))
        }
        section.card.stack {
            h2 { "Invite someone" }
            p.muted {
                "A moderator sees scans and decides on them, and sees no keys, secrets or settings. "
                "An owner can do all that you can."
            }
            @if let Some(Notice::Invited(token)) = notice {
                div.notice.good.stack role="status" data-shown-once {
                    strong { "Send them this link. It works once, for 7 days, and is shown only now." }
                    (copyable("invitation", &user.state.invitation_url(&token)))
                }
            }
            form.filters method="post" action=(PATH) {
                (csrf_field(&user.csrf_token))
                label {
                    "Role"
                    select name="role" {
                        option value="moderator" { "Moderator" }
                        option value="owner" { "Owner" }
                    }
                }
                button #invite .primary { "Make a link" }
            }
        }
    };
    settings::page(&user, "People", content)
}

fn row(user: &SignedIn, Seat { id, role, login, invitation }: &Seat) -> Markup {
    let who = match (login, invitation) {
        (Some(login), _) => untrusted(&login.email),
        (None, Some(link)) if link.expires_at <= user.state.cordon.now() => {
            "Invitation expired".into()
        }
        (None, Some(link)) => format!("Invited, until {}", date(link.expires_at.day())),
        (None, None) => return html! {},
    };
    let is_self: bool = login.as_ref().is_some_and(|login| login.email == user.email);
    html! {
        tr {
            td.wrap { bdi { (who) } @if is_self { span.muted { " (you)" } } }
            td { (label(role.into_str())) }
            td {
                @if *id != LoginId::FIRST_OWNER && !is_self {
                    (confirmed(user, &id.to_string(), "Remove", &format!("settings/people/{id}/remove"), html! {
                        bdi { (who) } ": the login, or its link, stops working at once. Decisions stay."
                    }))
                }
            }
        }
    }
}

pub async fn invite(CsrfChecked(user, form): CsrfChecked) -> Result<HttpResponse, Problem> {
    let role = form.field("role").parse().map_err(|_| Problem::Invalid("Choose a role.".into()))?;
    let (token, _) = user.editor().invite(user.account.id, Some(role)).await?;
    user.dashboard.sessions.leave_notice(&user.session_token, Notice::Invited(token));
    Ok(redirect(PATH).finish())
}

pub async fn remove(
    CsrfChecked(user, _): CsrfChecked,
    id: Path<String>,
) -> Result<HttpResponse, Problem> {
    let id = LoginId::parse(&id).ok_or_else(Problem::no_such_page)?;
    user.editor().remove_seat(user.account.id, id).await?;
    Ok(redirect(PATH).finish())
}
