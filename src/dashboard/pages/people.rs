//! Settings: who can sign in to the account, and as what.

use actix_web::HttpResponse;
use actix_web::web::Path;
use cordon_domain::{Invitation, LoginId, Seat, Secret};
use maud::{Markup, html};

use super::settings;
use crate::dashboard::access::{CsrfChecked, Notice, SignedIn};
use crate::dashboard::format::{label, minute, untrusted};
use crate::dashboard::layout::{self, confirmed, csrf_field};
use crate::dashboard::problem::Problem;

const PATH: &str = "/dashboard/settings/people";
const MAX_INVITEE_CHARS: usize = 100;

pub async fn show(user: SignedIn) -> HttpResponse {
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
            form.filters method="post" action=(PATH) {
                (csrf_field(&user.csrf_token))
                label.grow { "For whom" input name="invitee" maxlength=(MAX_INVITEE_CHARS) placeholder="A name or address, to tell invitations apart"; }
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

fn who(user: &SignedIn, Seat { login, invitation, .. }: &Seat) -> Option<String> {
    if let Some(login) = login {
        return Some(untrusted(&login.email));
    }
    let Invitation { expires_at, by, invitee, .. } = invitation.as_ref()?;
    let part = |word: &str, name: &Option<String>| {
        name.as_ref().map_or(String::new(), |name| format!(" {word} {name}"))
    };
    let state = if *expires_at <= user.state.cordon.now() { "expired" } else { "open until" };
    let end = minute(*expires_at);
    Some(untrusted(&format!(
        "Invitation{}{}, {state} {end}",
        part("for", invitee),
        part("from", by)
    )))
}

fn row(user: &SignedIn, seat @ Seat { id, role, login, .. }: &Seat) -> Markup {
    let Some(who) = who(user, seat) else { return html! {} };
    let is_self: bool = login.as_ref().is_some_and(|login| login.email == user.email);
    html! {
        tr {
            td.wrap { bdi { (who) } @if is_self { span.muted { " (you)" } } }
            td { (label(role.into_str())) }
            td {
                @if *id != LoginId::FIRST_OWNER && !is_self {
                    (confirmed(user, &id.to_string(), "Remove", &format!("settings/people/{id}/remove"), html! {
                        bdi { (who) } ": the login, or its link, stops working at once, and so do the invitations that they made. Decisions stay."
                    }))
                }
            }
        }
    }
}

pub async fn invite(CsrfChecked(user, form): CsrfChecked) -> Result<HttpResponse, Problem> {
    let role = form.field("role").parse().map_err(|_| Problem::Invalid("Choose a role.".into()))?;
    let invitee = String::from_iter(form.field("invitee").trim().chars().take(MAX_INVITEE_CHARS));
    let invitee = Some(invitee).filter(|name| !name.is_empty());
    let (token, _) = user.editor().invite(user.account.id, Some(role), invitee).await?;
    // If this tab never got to show its last link, the form has been sent again, and nobody has that link.
    let target = layout::for_this_tab(PATH, &form);
    let unseen = user
        .dashboard
        .sessions
        .take_notice(&user.session_token, &target)
        .and_then(|notice| notice.secret);
    if let Some((_, link)) = unseen
        && let Some((_, old_token)) = link.expose().rsplit_once('=')
        && let Ok((_, seat)) = user.state.cordon.invited_seat(old_token)
    {
        user.editor().remove_seat(user.account.id, seat.id).await?;
    }
    let sentence = "Send them this link. It works once, for 7 days, and is shown only now.".into();
    let secret = Some(("invitation", Secret::new(user.state.invitation_url(&token))));
    Ok(layout::redirect_with(&user, &target, Notice { sentence, secret }))
}

pub async fn remove(
    CsrfChecked(user, _): CsrfChecked,
    id: Path<String>,
) -> Result<HttpResponse, Problem> {
    let id = LoginId::parse(&id).ok_or_else(Problem::no_such_page)?;
    user.editor().remove_seat(user.account.id, id).await?;
    let seat = user.account.seats.iter().find(|seat| seat.id == id);
    let who = seat.and_then(|seat| who(&user, seat)).ok_or_else(Problem::no_such_page)?;
    Ok(layout::redirect_saying(&user, PATH, format!("Removed: {who}.")))
}
