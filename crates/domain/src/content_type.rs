//! The `Content-Type` under which a file is published.

use crate::{is_plain_text, with_broader_types};

/// These say nothing of the content, so every file may have them.
const UNTYPED: [&str; 2] = ["application/octet-stream", "binary/octet-stream"];
/// Kinds of plain text that no browser runs, so that any plain text may claim to be one.
const PLAIN_TEXT: [&str; 10] = [
    "application/json",
    "application/vnd.apple.mpegurl",
    "application/x-mpegurl",
    "application/x-subrip",
    "text/calendar",
    "text/css",
    "text/csv",
    "text/markdown",
    "text/tab-separated-values",
    "text/vtt",
];

/// The type that was claimed for a file, if its content has that type, or else a true one.
///
/// A false claim never turns into a type that a browser would run as a page.
pub fn published_type(claimed: &str, detected: &str) -> String {
    let mut fields = claimed.split(';').map(|field| field.trim().to_ascii_lowercase());
    let (essence, parameters) = (fields.next().unwrap_or_default(), Vec::from_iter(fields));
    let is_text = is_plain_text(detected);
    let is_true = with_broader_types(detected).any(|name| essence.eq_ignore_ascii_case(name))
        || UNTYPED.contains(&essence.as_str())
        || (is_text && PLAIN_TEXT.contains(&essence.as_str()));
    // A browser takes the last type after a comma, and a page reads differently in another charset.
    let is_harmless = |parameter: &String| {
        let charset = parameter.strip_prefix("charset=").unwrap_or(",");
        charset == "utf-8" || (is_text && !charset.contains([',', '"']))
    };
    let is_page = detected.ends_with("html") || detected.ends_with("xml");
    match is_true {
        true if parameters.iter().all(is_harmless) => claimed.to_owned(),
        true => essence,
        false if is_page => UNTYPED[0].to_owned(),
        false => detected.to_owned(),
    }
}
