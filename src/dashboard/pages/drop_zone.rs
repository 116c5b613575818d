//! Scanning a file from the browser. `dashboard.js` uploads it, then asks for the outcome.

use std::time::Duration;

use actix_web::web::{Path, Payload};
use actix_web::{HttpRequest, HttpResponse};
use cordon_domain::{DEFAULT_POLICY, Policy};
use maud::{Markup, html};

use super::findings;
use crate::dashboard::access::{CsrfChecked, SignedIn};
use crate::dashboard::format::{self, badge, scan_name, size};
use crate::dashboard::layout::respond;
use crate::dashboard::problem::Problem;
use crate::http::error::ApiError;
use crate::http::submit::submit_as;

/// Below the usual read timeout of a proxy.
const OUTCOME_WAIT: Duration = Duration::from_secs(20);

pub fn card(user: &SignedIn, policies: &[Policy]) -> Markup {
    let max_bytes = user.state.cordon.max_upload_bytes();
    html! {
        section.card.stack.drop-card {
            header { h2 { "Scan a file" } }
            @if !policies.is_empty() {
                label {
                    "Policy"
                    select #drop-policy {
                        @if policies.iter().all(|policy| policy.name != DEFAULT_POLICY) { option value="" { "None" } }
                        @for Policy { name, .. } in policies { option selected[name == DEFAULT_POLICY] { (name) } }
                    }
                }
            }
            label #drop-zone data-csrf=(user.csrf_token.expose()) data-max-bytes=(max_bytes)
                data-max-size=(size(max_bytes)) {
                input.unseen type="file" multiple;
                svg viewBox="0 0 24 24" aria-hidden="true" {
                    path d="M12 15V4M7.5 8.5 12 4l4.5 4.5M4 15v3a2 2 0 0 0 2 2h12a2 2 0 0 0 2-2v-3" {}
                }
                strong { "Drop files here, or " span.link { "choose them" } }
                span.muted.fine { "Up to " (size(max_bytes)) " each. Every file counts as one scan." }
                noscript.bad { "This needs JavaScript." }
            }
            p #outcome-summary role="status" {}
            ul #outcomes aria-live="polite" {}
        }
    }
}

/// The same as `POST /v1/scan`, with a session in place of a key.
pub async fn upload(
    user: Result<CsrfChecked, Problem>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let CsrfChecked(user, _) = user?;
    submit_as(&user.account, false, &user.state, &request, payload).await
}

/// One item for the list under the drop zone, once the scan has finished or the wait is over.
pub async fn outcome(
    user: Result<SignedIn, Problem>,
    id: Path<String>,
) -> Result<HttpResponse, Problem> {
    let user = user.map_err(ApiError::from)?;
    let (cordon, key) = (&user.state.cordon, user.scan_key(&id)?);
    let scan = cordon.wait_for(key, OUTCOME_WAIT).await?;
    let item = html! {
        li data-finished[scan.is_finished()] {
            a.name href={ "/dashboard/scans/" (key.scan) } { bdi { (scan_name(&scan)) } }
            (badge(format::outcome(&scan)))
            p.muted.fine { (findings::in_a_sentence(&scan)) }
        }
    };
    Ok(respond(HttpResponse::Ok(), item))
}
