//! Why a page was not shown, as a page.

use actix_web::http::StatusCode;
use actix_web::{HttpResponse, ResponseError};
use cordon_actors::Error;
use maud::html;

use super::layout::{self, redirect, respond};
use crate::http::error::ApiError;

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    /// `next` is the page to return to. `is_unsaved` says that a form was sent, in vain.
    #[error("Your session has ended. Reload the page and sign in again.")]
    SignedOut { next: Option<String>, is_unsaved: bool },
    #[error(
        "This form is out of date, or came from another site, so nothing was changed. \
         Reload the page and try again. The dashboard needs cookies."
    )]
    Forged,
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Api(#[from] ApiError),
}

impl Problem {
    pub fn no_such_page() -> Self {
        ApiError::new(StatusCode::NOT_FOUND, "There is no page at this address").into()
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::Api(error.into())
    }
}

/// For requests from a script, which shows the message itself.
impl From<Problem> for ApiError {
    fn from(problem: Problem) -> Self {
        Self::new(problem.status_code(), problem.to_string())
    }
}

impl ResponseError for Problem {
    fn status_code(&self) -> StatusCode {
        match self {
            Self::SignedOut { .. } => StatusCode::UNAUTHORIZED,
            Self::Forged => StatusCode::FORBIDDEN,
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Api(error) => error.status,
        }
    }

    fn error_response(&self) -> HttpResponse {
        if let Self::SignedOut { next, is_unsaved } = self {
            let pairs = next
                .iter()
                .map(|next| ("next", next.as_str()))
                .chain(is_unsaved.then_some(("unsaved", "1")));
            return redirect(&layout::address("/dashboard", pairs)).finish();
        }
        let title = match self.status_code() {
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::SERVICE_UNAVAILABLE => "Try again shortly",
            _ => "That did not work",
        };
        let content = html! {
            p.muted role="alert" { (self) }
            a.button href="/dashboard" { "Back to the dashboard" }
        };
        respond(HttpResponse::build(self.status_code()), layout::narrow(title, None, content))
    }
}

pub async fn not_found() -> HttpResponse {
    Problem::no_such_page().error_response()
}
