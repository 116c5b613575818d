//! Translates between the decoders' types and the engines'.

use cordon_domain::{Contents, Feature, FeatureKind, Gap, GapReason, Location, Pdq};
use cordon_media::{DecodeError, FileType, Place, Reading, Sighting, Source};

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
    let Place { member, page, frame, second } = place;
    Location { member, page, frame, second, ordinal: 0 }
}

pub(crate) fn place(location: &Location) -> Place {
    let Location { member, page, frame, second, .. } = location.clone();
    Place { member, page, frame, second }
}

/// Adds what the walk met.
pub(crate) fn add_contents(contents: &mut Contents, reading: &Reading) {
    for cordon_media::Feature { kind, description, place } in reading.features.iter().cloned() {
        let kind: FeatureKind = match kind {
            cordon_media::FeatureKind::Executable => FeatureKind::Executable,
            cordon_media::FeatureKind::Macro => FeatureKind::Macro,
            cordon_media::FeatureKind::Script => FeatureKind::Script,
            cordon_media::FeatureKind::ScriptIfPage => FeatureKind::ScriptIfPage,
            cordon_media::FeatureKind::EmbeddedFile => FeatureKind::EmbeddedFile,
            cordon_media::FeatureKind::Polyglot => FeatureKind::Polyglot,
        };
        contents.add(Feature { kind, description, location: location(place) });
    }
    contents.unlisted_features += reading.unlisted_features;
    contents.member_types = reading.member_types.clone();
    contents.unchecked = reading.unchecked.clone().map(gap);
}

/// Adds the picture if it is a copy of a blocked one.
pub(crate) fn add_if_blocked(contents: &mut Contents, sighting: &Sighting, blocked: &[Pdq]) {
    if sighting.hashes.is_some_and(|hashes| Pdq::any_match(&hashes.map(Pdq), blocked)) {
        contents.add(Feature {
            kind: FeatureKind::BlockedPicture,
            description: "a copy of a picture on the block list".into(),
            location: location(sighting.place.clone()),
        });
    }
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
