//! The media types that Cordon detects, and the patterns in a policy that match them.

use serde::Serialize;
use utoipa::ToSchema;

/// One type a line, and then its extensions, the most usual first.
const CATALOGUE: &str = include_str!("types.txt");

/// The types that are special cases of others. A policy that admits the second admits the first.
const BROADER_TYPES: [(&str, &str); 17] = [
    ("text/csv", "text/plain"),
    ("text/tab-separated-values", "text/plain"),
    ("application/json", "text/plain"),
    ("application/vnd.apple.pages", "application/zip"),
    ("application/vnd.apple.numbers", "application/zip"),
    ("application/vnd.apple.keynote", "application/zip"),
    ("audio/mp4", "video/mp4"),
    ("audio/mp4", "video/quicktime"),
    ("audio/webm", "video/webm"),
    ("audio/x-matroska", "video/x-matroska"),
    ("audio/x-ms-wma", "video/x-ms-asf"),
    ("audio/mpeg", UNKNOWN_TYPE),
    ("audio/aac", UNKNOWN_TYPE),
    ("audio/amr", UNKNOWN_TYPE),
    ("audio/basic", UNKNOWN_TYPE),
    ("audio/midi", UNKNOWN_TYPE),
    ("audio/x-caf", UNKNOWN_TYPE),
];
const UNKNOWN_TYPE: &str = "application/octet-stream";

/// A type that Cordon can detect.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct KnownType {
    #[serde(rename = "type")]
    pub media_type: &'static str,
    /// Without the dot. The first is the most usual.
    pub extensions: Vec<&'static str>,
}

pub fn known_types() -> impl Iterator<Item = KnownType> {
    CATALOGUE.lines().filter_map(|line| {
        let mut words = line.split(' ');
        Some(KnownType { media_type: words.next()?, extensions: words.collect() })
    })
}

pub fn usual_extension(media_type: &str) -> Option<&'static str> {
    let known = known_types().find(|known| known.media_type.eq_ignore_ascii_case(media_type))?;
    known.extensions.first().copied()
}

/// The type itself, and those of which it is a special case.
pub fn with_broader_types(media_type: &str) -> impl Iterator<Item = &str> {
    let rows = BROADER_TYPES.iter().filter(move |(narrow, _)| *narrow == media_type);
    [media_type].into_iter().chain(rows.map(|(_, broad)| *broad))
}

/// Whether it is text that no browser runs, or nothing at all.
pub fn is_plain_text(media_type: &str) -> bool {
    with_broader_types(media_type).any(|name| matches!(name, "text/plain" | "application/x-empty"))
}

/// `pattern` is a type, or a family such as `image/*`.
pub(crate) fn matches_type(pattern: &str, media_type: &str) -> bool {
    match pattern.strip_suffix("/*") {
        // An SVG is a document that can run scripts, and must be asked for by name.
        Some(_) if media_type == "image/svg+xml" => false,
        Some(family) => {
            media_type.split('/').next().is_some_and(|own| own.eq_ignore_ascii_case(family))
        }
        None => pattern.eq_ignore_ascii_case(media_type),
    }
}

/// What was probably meant by a pattern that matches no type.
pub(crate) fn nearest_pattern(pattern: &str) -> String {
    let pattern = pattern.trim().to_ascii_lowercase();
    // People write `audio/mp3`, `audio/x-wav` and `.docx`.
    let last_word = pattern.rsplit(['/', '.', '-']).next().unwrap_or_default();
    let mut candidates =
        Vec::from_iter(known_types().filter(|known| known.extensions.contains(&last_word)));
    if candidates.is_empty() {
        candidates.extend(known_types());
    }
    let written = |known: KnownType| match known.media_type.split_once('/') {
        Some((family, _)) if pattern.ends_with('*') => format!("{family}/*"),
        _ => known.media_type.to_owned(),
    };
    let distance = |candidate: &String| strsim::damerau_levenshtein(&pattern, candidate);
    candidates.into_iter().map(written).min_by_key(distance).unwrap_or_default()
}
