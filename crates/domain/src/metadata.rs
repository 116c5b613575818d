//! The client's own JSON object, returned in the webhook.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use smart_default::SmartDefault;

pub const MAX_METADATA_BYTES: usize = 4096;

/// Compact JSON text. It is never parsed into values, so numbers of any size come back as sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, SmartDefault)]
pub struct Metadata(#[default("{}")] String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MetadataError {
    #[error("metadata must be a valid JSON object")]
    NotAnObject,
    #[error("metadata must be at most {MAX_METADATA_BYTES} bytes")]
    TooLarge,
}

impl Metadata {
    /// The limit applies to the compact form.
    pub fn parse(json: &str) -> Result<Self, MetadataError> {
        let value: &RawValue =
            serde_json::from_str(json).map_err(|_| MetadataError::NotAnObject)?;
        if !value.get().starts_with('{') {
            return Err(MetadataError::NotAnObject);
        }
        let text = compact(value.get());
        if text.len() > MAX_METADATA_BYTES {
            return Err(MetadataError::TooLarge);
        }
        Ok(Self(text))
    }

    pub fn as_json(&self) -> &str {
        &self.0
    }

    pub fn as_raw(&self) -> &RawValue {
        serde_json::from_str(&self.0).unwrap_or(RawValue::NULL)
    }
}

/// Drops white space from valid JSON and undoes needless escapes, such as Python's `\u00e9`.
fn compact(json: &str) -> String {
    let mut output = String::with_capacity(json.len());
    let mut rest = json;
    while let Some(quote) = rest.find('"') {
        let (between, from_quote) = rest.split_at(quote);
        output.extend(between.split_ascii_whitespace());
        let (literal, after) = from_quote.split_at(string_literal_len(from_quote));
        // A lone surrogate has no UTF-8 form, so its string keeps its escapes.
        let shortest =
            serde_json::from_str::<String>(literal).and_then(|s| serde_json::to_string(&s));
        output.push_str(shortest.as_deref().unwrap_or(literal));
        rest = after;
    }
    output.extend(rest.split_ascii_whitespace());
    output
}

fn string_literal_len(from_quote: &str) -> usize {
    let mut escaped = false;
    for (index, byte) in from_quote.bytes().enumerate().skip(1) {
        if byte == b'"' && !escaped {
            return index + 1;
        }
        escaped = byte == b'\\' && !escaped;
    }
    from_quote.len()
}
