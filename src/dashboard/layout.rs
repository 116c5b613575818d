//! The frame around every page, and the pieces that several pages use.

use actix_web::http::header::{ContentType, LOCATION};
use actix_web::{HttpResponse, HttpResponseBuilder};
use cordon_domain::Secret;
use cordon_engines::SignatureWarning;
use maud::{DOCTYPE, Markup, html};

use super::access::{Fields, Notice, SignedIn};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Overview,
    Scans,
    Review,
    Policies,
    Docs,
    Settings,
}

const SECTIONS: [(Section, &str, &str); 6] = [
    (Section::Overview, "Overview", "/dashboard"),
    (Section::Scans, "Scans", "/dashboard/scans"),
    (Section::Review, "Review", "/dashboard/review"),
    (Section::Policies, "Policies", "/dashboard/policies"),
    (Section::Docs, "API docs", "/dashboard/docs"),
    (Section::Settings, "Settings", "/dashboard/settings/api-keys"),
];

pub fn respond(mut response: HttpResponseBuilder, page: Markup) -> HttpResponse {
    response.content_type(ContentType::html()).body(page.into_string())
}

pub fn redirect(target: &str) -> HttpResponseBuilder {
    let mut response = HttpResponse::SeeOther();
    response.insert_header((LOCATION, target));
    response
}

pub fn address<'a>(path: &str, query: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

pub fn document(
    title: &str,
    script: &str,
    warning: Option<SignatureWarning>,
    body: Markup,
) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                meta name="robots" content="noindex";
                title { (title) " · Cordon" }
                link rel="icon" href="/dashboard/assets/icon.svg";
                link rel="stylesheet" href="/dashboard/assets/style.css";
                script type="module" src={ "/dashboard/assets/" (script) } {}
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                p #test-signatures role="alert" hidden[warning.is_none()] {
                    @match warning {
                        Some(SignatureWarning::TestSignatures) => strong { "Running on test signatures." },
                        _ => strong { "Running without the official signatures." },
                    }
                    " Real malware is reported as clean. Do not rely on this server."
                }
                (body)
            }
        }
    }
}

pub fn brand(home: &str) -> Markup {
    html! {
        a.brand href=(home) {
            img src="/dashboard/assets/icon.svg" alt="" width="26" height="26";
            "Cordon"
        }
    }
}

/// A page for someone who is not signed in.
pub fn narrow(title: &str, warning: Option<SignatureWarning>, content: Markup) -> Markup {
    let body = html! {
        main #main .narrow {
            (brand("/dashboard"))
            section.card.stack { h1 { (title) } (content) }
        }
    };
    document(title, "dashboard.js", warning, body)
}

pub fn page(user: &SignedIn, section: Section, title: &str, content: Markup) -> HttpResponse {
    let body = html! {
        header.top {
            div.bar {
                (brand("/dashboard"))
                nav aria-label="Main" {
                    @for (other, name, href) in SECTIONS {
                        @if user.is_owner() || matches!(other, Section::Scans | Section::Review | Section::Docs) {
                            (nav_link(name, href, other == section))
                        }
                    }
                }
                form.who method="post" action="/dashboard/sign-out" {
                    (csrf_field(&user.csrf_token))
                    bdi.muted { (user.account.name) }
                    button.small { "Sign out" }
                }
            }
        }
        main #main .stack { (notice(user)) (content) }
    };
    let warning = user.state.cordon.warning();
    respond(HttpResponse::Ok(), document(title, "dashboard.js", warning, body))
}

/// Goes to a page that will say what was done.
pub fn redirect_saying(user: &SignedIn, target: &str, sentence: String) -> HttpResponse {
    redirect_with(user, target, Notice { sentence, secret: None })
}

pub fn redirect_with(user: &SignedIn, target: &str, notice: Notice) -> HttpResponse {
    user.dashboard.sessions.leave_notice(&user.session_token, target, notice);
    redirect(target).finish()
}

/// The address at which only the tab that sent this form finds its notice.
pub fn for_this_tab(path: &str, form: &Fields) -> String {
    address(path, Some(("tab", form.field("tab"))).filter(|(_, tab)| !tab.is_empty()))
}

fn notice(user: &SignedIn) -> Markup {
    html! {
        @match &user.notice {
            Some(Notice { sentence, secret: Some((id, secret)) }) => div #done .notice.good.stack role="status" data-shown-once {
                strong { (sentence) }
                (copyable(id, secret.expose()))
            },
            Some(Notice { sentence, .. }) => p #done .notice.good role="status" { (sentence) },
            None => {}
        }
    }
}

/// A button that opens a dialog; only the dialog's own button posts the form.
pub fn confirmed(
    user: &SignedIn,
    id: &str,
    verb: &str,
    action: &str,
    consequence: Markup,
) -> Markup {
    html! {
        div.row { button type="button" data-opens=(id) { (verb) "…" } }
        dialog id=(id) aria-labelledby={ (id) "-title" } {
            form.stack method="post" action={ "/dashboard/" (action) } {
                h2 id={ (id) "-title" } { (verb) "?" }
                p { (consequence) }
                (csrf_field(&user.csrf_token))
                div.row.end {
                    button type="button" data-closes autofocus { "Cancel" }
                    button.danger { (verb) }
                }
            }
        }
    }
}

pub fn nav_link(name: &str, href: &str, is_current: bool) -> Markup {
    html! { a href=(href) aria-current=[is_current.then_some("page")] { (name) } }
}

pub fn csrf_field(token: &Secret) -> Markup {
    html! { input type="hidden" name="csrf" value=(token.expose()); }
}

/// One row of a `dl.facts`.
pub fn fact(name: &str, value: impl maud::Render) -> Markup {
    html! { div { dt { (name) } dd { (value) } } }
}

/// A value with a button that copies it.
pub fn copyable(id: &str, value: &str) -> Markup {
    html! {
        div.copyable {
            code id=(id) { (value) }
            button.small type="button" data-copies=(id) { "Copy" }
        }
    }
}

/// A table that scrolls sideways by itself, by keyboard too, when it is wider than the screen.
pub fn table(name: &str, headings: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll role="region" aria-label=(name) tabindex="0" {
            table {
                thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                tbody { (rows) }
            }
        }
    }
}
