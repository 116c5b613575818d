//! Multipart bodies, read so that a part's bytes are exactly what the client sent.

pub mod head;
mod repair;

use actix_multipart::{Field, Multipart, MultipartError};
use actix_web::dev::Payload;
use actix_web::http::header::{self, HeaderMap, HeaderValue};
use bytes::Bytes;
use cordon_actors::random_id_bits;
use futures_util::StreamExt;

use self::head::{PartHead, parameter};
use self::repair::{Heads, Repair};
use super::error::ApiError;

/// The most that a body may hold beside its file.
pub(super) const MAX_OVERHEAD_BYTES: u64 = 4 << 20;
const MAX_SKIPPED_BYTES: usize = 1 << 20;
const MAX_BOUNDARY_BYTES: usize = 256;

pub struct Form {
    parts: Multipart,
    heads: Heads,
    skipped_bytes: usize,
}

pub struct Part {
    pub head: PartHead,
    field: Field,
    received_bytes: u64,
}

impl Form {
    pub fn new(content_type: &[u8], payload: Payload, max_parts: usize) -> Result<Self, ApiError> {
        let unusable =
            || ApiError::invalid("Malformed multipart body: Content-Type has no usable boundary");
        let boundary = parameter(content_type, "boundary")
            .filter(|boundary| (1..=MAX_BOUNDARY_BYTES).contains(&boundary.len()))
            .ok_or_else(unusable)?;
        let tidy_boundary = format!("{:032x}", random_id_bits());
        let tidy = format!("multipart/form-data; boundary={tidy_boundary}");
        let mut headers = HeaderMap::new();
        headers.insert(header::CONTENT_TYPE, HeaderValue::try_from(tidy).map_err(|_| unusable())?);
        let (repaired, heads) = Repair::new(payload, &boundary, tidy_boundary, max_parts);
        Ok(Self { parts: Multipart::new(&headers, repaired), heads, skipped_bytes: 0 })
    }

    /// The part before it must have been dropped.
    pub async fn next_part(&mut self) -> Result<Option<Part>, ApiError> {
        let Some(field) = self.parts.next().await.transpose()? else { return Ok(None) };
        let head = self.heads.borrow_mut().pop_front().ok_or(MultipartError::Incomplete)?;
        Ok(Some(Part { head, field, received_bytes: 0 }))
    }

    /// Forms often carry fields of their own, such as a CSRF token. A large one is more likely
    /// the file under a wrong name.
    pub(super) async fn skip(&mut self, mut part: Part) -> Result<(), ApiError> {
        self.skipped_bytes += part.read_just_over(MAX_SKIPPED_BYTES).await?.len();
        if self.skipped_bytes > MAX_SKIPPED_BYTES {
            let name = part.name();
            return Err(ApiError::invalid(format!(
                "Unexpected field {name:?}: the file must be in the field \"file\""
            )));
        }
        Ok(())
    }
}

impl Part {
    pub(super) fn name(&self) -> &str {
        &self.head.name
    }

    pub fn file_name(&self) -> Option<&str> {
        self.head.file_name.as_deref()
    }

    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, ApiError> {
        if let Some(encoding) = &self.head.transfer_encoding {
            return Err(ApiError::invalid(format!(
                "The field {:?} has Content-Transfer-Encoding {encoding:?}; send its bytes as they are",
                self.name()
            )));
        }
        let chunk = self.field.next().await.transpose()?;
        self.received_bytes += chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
        match self.head.declared_bytes {
            Some(declared) if chunk.is_none() && declared != self.received_bytes => {
                Err(ApiError::invalid(format!(
                    "The field {:?} has {} bytes, but its Content-Length says {declared}",
                    self.name(),
                    self.received_bytes
                )))
            }
            _ => Ok(chunk),
        }
    }

    /// The whole part, or else enough of it to be longer than `max_bytes`.
    pub(super) async fn read_just_over(&mut self, max_bytes: usize) -> Result<Vec<u8>, ApiError> {
        let mut bytes = Vec::new();
        while bytes.len() <= max_bytes
            && let Some(chunk) = self.next_chunk().await?
        {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }
}

impl From<MultipartError> for ApiError {
    fn from(error: MultipartError) -> Self {
        match error {
            MultipartError::Payload(error) => error.into(),
            other => Self::invalid(format!("Malformed multipart body: {other}")),
        }
    }
}
