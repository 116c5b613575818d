//! Translates between the decoders' types and the engines'.

use cordon_domain::{Gap, GapReason, Location};
use cordon_media::{DecodeError, FileType, Place, Source};

use crate::{EngineError, Input};

pub(crate) fn source(input: Input<'_>) -> Source<'_> {
    match input {
        Input::Bytes(bytes) => Source::Bytes(bytes),
        Input::File(path) => Source::File(path),
    }
}

pub(crate) fn file_type(input: Input<'_>) -> Result<FileType, EngineError> {
    cordon_media::sniff_source(source(input)).map_err(input_lost)
}

pub(crate) fn size(input: Input<'_>) -> Result<u64, EngineError> {
    match input {
        Input::Bytes(bytes) => Ok(bytes.len() as u64),
        Input::File(path) => Ok(path.metadata().map_err(input_lost)?.len()),
    }
}

pub(crate) fn input_lost(error: std::io::Error) -> EngineError {
    EngineError::InputLost(format!("the upload could not be read: {error}"))
}

pub(crate) fn location(place: Place) -> Location {
    Location { member: place.member, page: place.page, frame: place.frame, second: place.second }
}

pub(crate) fn gap(gap: cordon_media::Gap) -> Gap {
    let reason = match gap.reason {
        cordon_media::GapReason::Encrypted => GapReason::Encrypted,
        cordon_media::GapReason::LimitExceeded => GapReason::LimitExceeded,
        cordon_media::GapReason::Undecodable => GapReason::Undecodable,
        // The same file passes once the operator has installed the program.
        cordon_media::GapReason::HelperMissing => GapReason::EngineUnavailable,
    };
    Gap { reason, message: gap.message }
}

pub(crate) fn error(error: DecodeError) -> EngineError {
    match error {
        DecodeError::Cancelled => EngineError::Cancelled,
        DecodeError::NeedsMemory(bytes) => EngineError::NeedsMemory(bytes),
        DecodeError::InputLost(cause) => input_lost(cause),
        DecodeError::WorkerUnavailable(_) => EngineError::Interrupted(error.to_string()),
    }
}
