//! The operator console's frame. It holds no data: `console.js` fills it from the admin API.

use actix_web::HttpResponse;
use actix_web::web::Data;
use cordon_domain::{Plan, Scope, Status};
use maud::{Markup, html};
use strum::VariantArray;

use crate::dashboard::format::label;
use crate::dashboard::layout::{brand, copyable, document, respond, table};
use crate::http::AppState;

pub async fn show(state: Data<AppState>) -> HttpResponse {
    let has_billing = state.cordon.has_billing();
    let body = html! {
        header.top {
            div.bar {
                (brand("/console"))
                nav #sections aria-label="Sections" hidden {
                    a href="#main" { "Health" }
                    a href="#tree" { "Supervision" }
                    a href="#scan-actors" { "Scan actors" }
                    a href="#accounts" { "Accounts" }
                    a href="#monthly" { "Usage" }
                    a href="#audit" { "Audit" }
                }
                div #session .who hidden {
                    span #link-state .badge role="status" {}
                    button #lock .small { "Lock" }
                }
            }
        }
        main #main {
            (unlock_form())
            div #console .stack hidden {
                h1 { "Operator console" }
                (health()) (actors()) (accounts(has_billing)) (usage(has_billing)) (audit())
            }
        }
        (actor_dialog()) (account_dialog(has_billing)) (keys_dialog()) (confirm_dialog()) (secrets_dialog())
        p #toast role="status" {}
    };
    let warning = state.cordon.warning();
    respond(HttpResponse::Ok(), document("Operator console", "console.js", warning, body))
}

/// The field has no name, so that a browser without scripts cannot put the token in an address.
fn unlock_form() -> Markup {
    html! {
        div #locked .narrow {
            form #unlock .card.stack {
                h1 { "Unlock the operator console" }
                p #unlock-fault .notice.bad role="alert" hidden {}
                noscript.notice.bad { "The console needs JavaScript." }
                label { "Admin token" input #token type="password" autocomplete="off" required autofocus; }
                button.primary { "Unlock" }
                p.muted.fine {
                    "It is the setting " code { "admin.token" } ", or else the file "
                    code { "admin-token" } " in the data directory. Only this tab keeps it."
                }
            }
        }
    }
}

fn health() -> Markup {
    let tiles = [
        ("virus", "Virus engine"),
        ("nsfw", "NSFW engine"),
        ("unfinished", "Unfinished scans"),
        ("backlog", "Webhook backlog"),
    ];
    html! {
        div.tiles {
            @for (id, title) in tiles {
                section.card.tile id=(id) { h2 { (title) } p.figure {} p.muted {} p.muted {} }
            }
        }
    }
}

fn actors() -> Markup {
    let headings = ["Actor", "State", "Queue", "Current work", "Restarts", "Last error", "Action"];
    html! {
        section #tree .card.flush.actors {
            header { h2 { "Supervision tree" } span #actor-total .muted {} }
            (table("Supervision tree", &headings, html! {}))
        }
        section #scan-actors .card.flush.actors {
            header {
                h2 { "Scan actors " span.muted { "under the registry, oldest first" } }
                form #find-actor .row role="search" {
                    input type="search" aria-label="Open an actor by its id" placeholder="Open by id"
                        spellcheck="false";
                    select #scan-state aria-label="State" {
                        option value="" { "Any state" }
                        @for status in [Status::AwaitingUpload, Status::Pending, Status::Scanning] {
                            option value=(status) { (label(status.into_str())) }
                        }
                    }
                }
            }
            (table("Scan actors", &headings, html! {}))
            p.empty hidden { "None. A scan has an actor only until it finishes." }
            (pager())
        }
    }
}

fn accounts(has_billing: bool) -> Markup {
    let billing: &[&str] = if has_billing { &["Plan", "This period", "Overage"] } else { &[] };
    let headings = [&["Account"], billing, &["Dashboard login", "Action"]].concat();
    html! {
        section #accounts .card.flush {
            header {
                h2 { "Accounts" }
                div.row {
                    input #find-account type="search" aria-label="Filter the accounts"
                        placeholder="Name, e-mail or id";
                    button #new-account { "New account" }
                }
            }
            (table("Accounts", &headings, html! {}))
            p.empty hidden { "No accounts match." }
            (pager())
        }
    }
}

fn usage(has_billing: bool) -> Markup {
    html! {
        section #monthly .card.flush {
            header {
                h2 { "Usage by month" }
                form.row {
                    input type="month" name="month" aria-label="Month" placeholder="YYYY-MM" required;
                    button { "Download CSV" }
                }
            }
            @if has_billing {
                p.muted.fine { "Overage is listed once its billing period is over, under the month of the period's last day." }
                (table("Overage", &["Account", "Scans over the quota", "To bill"], html! {}))
                p.empty hidden { "No overage to bill for this month." }
            }
        }
    }
}

fn audit() -> Markup {
    html! {
        section #audit .card.flush {
            header {
                h2 { "Audit log" }
                input #find-event type="search" aria-label="Only the events about this id" placeholder="An account's or scan's id" spellcheck="false";
            }
            p.notice.bad role="alert" hidden {}
            (table("Audit log", &["When (UTC)", "Who", "Did", "To", "Account"], html! {}))
            p.empty hidden { "No events." }
            footer.pager { span {} button #newest-events .small { "Newest" } button #older-events .small { "Older" } }
        }
    }
}

fn pager() -> Markup {
    html! {
        footer.pager hidden {
            span.muted {}
            button.small data-turns="-1" { "Previous" }
            button.small data-turns="1" { "Next" }
        }
    }
}

fn actor_dialog() -> Markup {
    html! {
        dialog #actor aria-labelledby="actor-id" {
            div.stack {
                header { h2 { code #actor-id {} } span #actor-state .badge {} }
                p #actor-gone .notice hidden { "This actor has ended." }
                dl #actor-facts .facts {}
                h3 { "Recent transitions" }
                ol #actor-transitions .timeline {}
                div.row.end {
                    button data-closes autofocus { "Close" }
                    button #restart-actor .danger { "Restart" }
                }
            }
        }
    }
}

fn account_dialog(has_billing: bool) -> Markup {
    html! {
        dialog #account aria-labelledby="account-title" {
            form.stack {
                h2 #account-title {}
                p.notice.bad role="alert" hidden {}
                label { "Name" input name="name" maxlength="200" required; }
                @if has_billing {
                    label {
                        "Plan"
                        select name="plan" {
                            @for plan in Plan::VARIANTS {
                                option value=(plan) data-quota=(plan.quota()) data-overage[plan.allows_overage()] { (label(plan.into_str())) }
                            }
                        }
                        span.muted.fine data-when-editing { "An upgrade applies at once, a downgrade when the period ends." }
                    }
                    label { "Quota" input name="quota" type="number" min="0" placeholder="The plan's own"; }
                    p #quota-hint .notice role="status" hidden {}
                    div #periods data-when-editing { (table("Billing periods", &["Period", "Plan", "Used", "Overage"], html! {})) }
                }
                label.check data-when-editing {
                    input name="disabled" type="checkbox";
                    "Disabled: its keys and logins stop working"
                }
                div.row.end {
                    button #delete-account type="button" data-when-editing { "Delete…" }
                    button type="button" data-closes { "Cancel" }
                    button.primary { "Save" }
                }
            }
        }
    }
}

fn keys_dialog() -> Markup {
    html! {
        dialog #keys aria-labelledby="keys-title" {
            form.stack {
                h2 #keys-title {}
                (table("API keys", &["Key", "Scopes", "Last used", "Action"], html! {}))
                p.notice.bad role="alert" hidden {}
                p.notice.good role="status" hidden {}
                label { "Name of a new key" input name="name" maxlength="100" required; }
                div.row {
                    @for scope in Scope::VARIANTS {
                        label.check { input type="checkbox" name="scopes" value=(scope) checked; (scope) }
                    }
                }
                div.row.end {
                    button type="button" data-closes { "Close" }
                    button.primary { "Add key" }
                }
            }
        }
    }
}

fn confirm_dialog() -> Markup {
    html! {
        dialog #confirm aria-labelledby="confirm-title" {
            form.stack method="dialog" {
                h2 #confirm-title {}
                p {}
                div.row.end { button autofocus { "Cancel" } button.danger value="yes" {} }
            }
        }
    }
}

fn secrets_dialog() -> Markup {
    let secrets = [
        ("issued-key", "API key"),
        ("issued-secret", "Webhook secret"),
        ("issued-link", "One-time link that sets the dashboard login"),
    ];
    html! {
        dialog #issued aria-labelledby="issued-title" {
            div.stack {
                h2 #issued-title {}
                @for (id, name) in secrets { div.secret { h3 { (name) } (copyable(id, "")) } }
                p #issued-note .muted.fine {}
                div.row.end { button.primary data-closes { "Done" } }
            }
        }
    }
}
