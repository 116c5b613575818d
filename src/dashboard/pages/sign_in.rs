//! Signing in and out, and the one-time link that sets a login.

use actix_web::http::header::RETRY_AFTER;
use actix_web::web::Data;
use actix_web::{HttpRequest, HttpResponse, HttpResponseBuilder};
use cordon_actors::{Error, random_bytes};
use cordon_domain::{Account, Login, Secret};
use maud::{Markup, html};

use crate::dashboard::Dashboard;
use crate::dashboard::access::{
    CsrfChecked, MIN_PASSWORD_CHARS, SESSION_COOKIE, SIGN_IN_COOKIE, SignedIn, VisitorForm, cookie,
    expired_cookie, password_fault, set_cookie,
};
use crate::dashboard::format::plural;
use crate::dashboard::layout::{self, csrf_field, redirect, respond};
use crate::dashboard::problem::Problem;
use crate::http::AppState;
use crate::http::auth::client_address;
use crate::http::query::Query;

const HOME: &str = "/dashboard";
const MAX_EMAIL_BYTES: usize = 254;

/// A request from someone who is not signed in.
struct AnonymousRequest<'a> {
    state: &'a AppState,
    request: &'a HttpRequest,
}

pub async fn home() -> HttpResponse {
    redirect(HOME).finish()
}

pub fn show(state: &AppState, request: &HttpRequest) -> HttpResponse {
    let next = Query::of(request).text("next").ok().flatten().unwrap_or_default();
    let unsaved = Query::of(request).text("unsaved").ok().flatten();
    let fault = unsaved
        .map(|_| "Nothing was changed, because your session had ended. Sign in, and try it again.");
    AnonymousRequest { state, request }.sign_in_page(HttpResponse::Ok(), "", &next, fault)
}

pub async fn sign_in(
    state: Data<AppState>,
    dashboard: Data<Dashboard>,
    request: HttpRequest,
    VisitorForm(form): VisitorForm,
) -> Result<HttpResponse, Problem> {
    let visit = AnonymousRequest { state: &state, request: &request };
    let (email, next) = (normal_email(form.field("email")), form.field("next"));
    let refuse = |response, why: &str| Ok(visit.sign_in_page(response, &email, next, Some(why)));
    let client = client_address(&request, &state.trusted_proxies);

    // Queued first, so that a flood which is turned away cannot fill the throttle's table.
    let turn = dashboard.passwords.queue()?;
    if let Err(wait) = dashboard.throttle.attempt(&email, client, state.cordon.now()) {
        let secs = wait.as_secs() + 1;
        let mut response = HttpResponse::TooManyRequests();
        response.insert_header((RETRY_AFTER, secs));
        let why = format!("Too many attempts. Try again in {}.", plural(secs, "second"));
        return refuse(response, &why);
    }
    let account = state.cordon.account_by_email(&email)?;
    let mut logins =
        account.iter().flat_map(|account| account.seats.clone()).filter_map(|seat| seat.login);
    let stored = logins.find(|login| login.email == email);
    drop(logins);
    let password = Secret::new(form.field("password").to_owned());
    let is_right = turn.verify(password, stored.clone().map(|login| login.password_hash)).await?;
    let Some((account, login)) = account.zip(stored).filter(|_| is_right) else {
        tracing::info!(%client, "dashboard sign-in refused");
        return refuse(HttpResponse::Forbidden(), "The e-mail address or the password is wrong.");
    };
    dashboard.throttle.refund(&email, client);
    if account.disabled {
        return refuse(HttpResponse::Forbidden(), "This account is disabled. Ask the operator.");
    }
    Ok(visit.start_session(&dashboard, &account, &login, own_page(next).unwrap_or(HOME)))
}

pub async fn sign_out(CsrfChecked(user, _): CsrfChecked) -> HttpResponse {
    user.dashboard.sessions.end(&user.session_token);
    redirect(HOME).insert_header(expired_cookie(SESSION_COOKIE)).finish()
}

/// Opening the link does not use it up: mail scanners and chat previews open links too.
pub async fn show_setup(
    state: Data<AppState>,
    request: HttpRequest,
) -> Result<HttpResponse, Problem> {
    let visit = AnonymousRequest { state: &state, request: &request };
    let token = Query::of(&request).text("token")?.unwrap_or_default();
    let (account, seat) = match state.cordon.invited_seat(&token) {
        Err(error @ (Error::InvitationInvalid | Error::AccountDisabled)) => {
            return Ok(visit.useless_link_page(&error));
        }
        other => other?,
    };
    let email: &str = seat.login.as_ref().map_or("", |login| &login.email);
    Ok(visit.setup_page(HttpResponse::Ok(), &account, &token, email, None))
}

pub async fn set_up(
    state: Data<AppState>,
    dashboard: Data<Dashboard>,
    request: HttpRequest,
    VisitorForm(form): VisitorForm,
) -> Result<HttpResponse, Problem> {
    let visit = AnonymousRequest { state: &state, request: &request };
    let (token, password) = (form.field("token"), form.field("password"));
    let (account, _) = match state.cordon.invited_seat(token) {
        Err(error @ (Error::InvitationInvalid | Error::AccountDisabled)) => {
            return Ok(visit.useless_link_page(&error));
        }
        other => other?,
    };
    let email = normal_email(form.field("email"));
    let refuse =
        |response, why: &str| Ok(visit.setup_page(response, &account, token, &email, Some(why)));
    if !is_email(&email) {
        return refuse(
            HttpResponse::BadRequest(),
            "Enter an e-mail address, like you@example.com.",
        );
    }
    if let Some(fault) = password_fault(password) {
        return refuse(HttpResponse::BadRequest(), &fault);
    }
    if password != form.field("repeated") {
        return refuse(HttpResponse::BadRequest(), "The two passwords are not the same.");
    }

    // A taken address leaves the link unused, so it could otherwise try addresses without end.
    let (client, counter) =
        (client_address(&request, &state.trusted_proxies), account.id.to_string());
    let turn = dashboard.passwords.queue()?;
    if dashboard.throttle.attempt(&counter, client, state.cordon.now()).is_err() {
        return refuse(HttpResponse::TooManyRequests(), "Too many attempts. Wait a minute.");
    }
    let password_hash = turn.hash(Secret::new(password.to_owned())).await?;
    let login = Login { email: email.clone(), password_hash };
    match state.cordon.by(&email).accept_invitation(token, login.clone()).await {
        Ok(account) => {
            dashboard.throttle.refund(&counter, client);
            Ok(visit.start_session(&dashboard, &account, &login, HOME))
        }
        Err(error @ (Error::InvitationInvalid | Error::AccountDisabled)) => {
            Ok(visit.useless_link_page(&error))
        }
        Err(taken @ Error::EmailTaken) => refuse(HttpResponse::Conflict(), &format!("{taken}.")),
        Err(error) => Err(error.into()),
    }
}

fn normal_email(typed: &str) -> String {
    typed.trim().to_lowercase()
}

fn is_email(email: &str) -> bool {
    email.len() <= MAX_EMAIL_BYTES
        && !email.contains(|c: char| c.is_whitespace() || c.is_control())
        && email.rsplit_once('@').is_some_and(|(user, host)| !user.is_empty() && !host.is_empty())
}

/// So that a sign-in link cannot send anyone on to another site.
fn own_page(next: &str) -> Option<&str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/?&=_-%+:.*".contains(&byte);
    (next.starts_with("/dashboard/") && !next.contains("/.") && next.bytes().all(is_plain))
        .then_some(next)
}

impl AnonymousRequest<'_> {
    fn start_session(
        &self,
        dashboard: &Dashboard,
        account: &Account,
        login: &Login,
        next: &str,
    ) -> HttpResponse {
        let sessions = &dashboard.sessions;
        if let Some(replaced) = cookie(self.request, SESSION_COOKIE) {
            sessions.end(&replaced);
        }
        let token =
            sessions.start(account.id, SignedIn::login_digest(login), self.state.cordon.now());
        tracing::info!(account_id = %account.id, "dashboard sign-in");
        redirect(next).insert_header(set_cookie(SESSION_COOKIE, &token)).finish()
    }

    fn sign_in_page(
        &self,
        response: HttpResponseBuilder,
        email: &str,
        next: &str,
        fault: Option<&str>,
    ) -> HttpResponse {
        let fields = html! {
            @if let Some(next) = own_page(next) { input type="hidden" name="next" value=(next); }
            (email_field(email))
            label {
                "Password"
                input type="password" name="password" autocomplete="current-password" required
                    autofocus[!email.is_empty()];
            }
            button.primary { "Sign in" }
            p.muted.fine {
                "No password yet, or forgotten it? Ask this server's operator for a one-time link. "
                "Operators use the " a href="/console" { "console" } "."
            }
        };
        self.form_page(response, "Sign in", "/dashboard/sign-in", fault, fields)
    }

    fn setup_page(
        &self,
        response: HttpResponseBuilder,
        account: &Account,
        token: &str,
        email: &str,
        fault: Option<&str>,
    ) -> HttpResponse {
        let fields = html! {
            p.muted { "For the account " strong { bdi { (account.name) } } ". This link works once." }
            input type="hidden" name="token" value=(token);
            (email_field(email))
            label {
                span { "Password " span.muted { "(at least " (MIN_PASSWORD_CHARS) " characters)" } }
                input type="password" name="password" autocomplete="new-password"
                    minlength=(MIN_PASSWORD_CHARS) required;
            }
            label {
                "Password again"
                input type="password" name="repeated" autocomplete="new-password" required;
            }
            button.primary { "Save and sign in" }
        };
        self.form_page(response, "Choose your login", "/dashboard/setup", fault, fields)
    }

    fn form_page(
        &self,
        mut response: HttpResponseBuilder,
        title: &str,
        action: &str,
        fault: Option<&str>,
        fields: Markup,
    ) -> HttpResponse {
        // An existing token is kept, so that a form open in another tab stays good.
        let csrf_token =
            cookie(self.request, SIGN_IN_COOKIE).unwrap_or_else(|| Secret::token(random_bytes()));
        response.insert_header(set_cookie(SIGN_IN_COOKIE, &csrf_token));
        let content = html! {
            @if let Some(fault) = fault { p.notice.bad role="alert" { (fault) } }
            form.stack method="post" action=(action) { (csrf_field(&csrf_token)) (fields) }
        };
        respond(response, layout::narrow(title, self.state.cordon.warning(), content))
    }

    fn useless_link_page(&self, cause: &Error) -> HttpResponse {
        let (title, remedy) = match cause {
            Error::AccountDisabled => (
                "This link cannot be used yet",
                "It will work once this server's operator enables the account.",
            ),
            _ => ("This link no longer works", "Ask this server's operator for a new one."),
        };
        let content = html! {
            p.muted { (cause) ". " (remedy) }
            a.button href=(HOME) { "Go to the sign-in page" }
        };
        let warning = self.state.cordon.warning();
        let page = layout::narrow(title, warning, content);
        respond(HttpResponse::Forbidden(), page)
    }
}

fn email_field(email: &str) -> Markup {
    html! {
        label {
            "E-mail address"
            input type="email" name="email" value=(email) autocomplete="username" required
                autofocus[email.is_empty()];
        }
    }
}
