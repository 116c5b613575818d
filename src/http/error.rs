//! Every error is a status and `{"error": "..."}`.

use std::borrow::Cow;

use actix_web::error::PayloadError;
use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, ResponseError};
use cordon_actors::Error;
use cordon_domain::{DestinationError, ForwardRefused, MetadataError};
use serde::Serialize;
use utoipa::ToSchema;

pub const RETRY_AFTER_SECS: u32 = 5;

#[derive(Debug, Serialize, ToSchema, thiserror::Error)]
#[schema(as = Error)]
#[error("{error}")]
pub struct ApiError {
    #[serde(skip)]
    pub status: StatusCode,
    /// A message for people.
    #[schema(value_type = String)]
    pub error: Cow<'static, str>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<Cow<'static, str>>) -> Self {
        Self { status, error: message.into() }
    }

    pub fn invalid(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl ResponseError for ApiError {
    fn status_code(&self) -> StatusCode {
        self.status
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status);
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            response.insert_header((header::RETRY_AFTER, RETRY_AFTER_SECS));
        }
        response.json(self)
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::ScanNotFound
            | Error::AccountNotFound
            | Error::ActorNotFound
            | Error::KeyNotFound
            | Error::PolicyNotFound
            | Error::DecisionNotFound
            | Error::NotHeld
            | Error::NotSanitizing
            | Error::EndpointNotFound
            | Error::RescanNotFound
            | Error::CopyNotKept
            | Error::NotReviewed
            | Error::Forward(ForwardRefused::NotKept)
            | Error::NoPreview => StatusCode::NOT_FOUND,
            Error::Invalid(_) | Error::Forward(ForwardRefused::NoUrl) => StatusCode::BAD_REQUEST,
            Error::QuotaExceeded => StatusCode::TOO_MANY_REQUESTS,
            Error::EngineUnavailable => StatusCode::BAD_GATEWAY,
            Error::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Error::Overloaded(_) | Error::DiskFull => StatusCode::SERVICE_UNAVAILABLE,
            Error::Storage(cause) => {
                tracing::error!(cause, "storage failed");
                StatusCode::SERVICE_UNAVAILABLE
            }
            Error::UploadUrlInvalid
            | Error::UploadUrlExpired
            | Error::InvitationInvalid
            | Error::AccountDisabled => StatusCode::FORBIDDEN,
            Error::IdempotencyConflict
            | Error::KeyChanged
            | Error::AlreadyUploaded
            | Error::NoWebhook
            | Error::NotReviewable
            | Error::Unpublishable(_)
            | Error::Forward(ForwardRefused::NotPublishable(_))
            | Error::Full(..)
            | Error::EmailTaken => StatusCode::CONFLICT,
        };
        Self::new(status, error.to_string())
    }
}

impl From<PayloadError> for ApiError {
    fn from(error: PayloadError) -> Self {
        match error {
            PayloadError::Io(error) if error.kind() == std::io::ErrorKind::TimedOut => {
                Self::new(StatusCode::REQUEST_TIMEOUT, "The request body stalled")
            }
            PayloadError::Io(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                Self::invalid(error.to_string())
            }
            PayloadError::Overflow => {
                Self::new(StatusCode::PAYLOAD_TOO_LARGE, "The request body is too large")
            }
            _ => Self::invalid("The request body ended early, or its framing is broken"),
        }
    }
}

impl From<DestinationError> for ApiError {
    fn from(error: DestinationError) -> Self {
        Self::invalid(error.to_string())
    }
}

impl From<MetadataError> for ApiError {
    fn from(error: MetadataError) -> Self {
        Self::invalid(error.to_string())
    }
}
