//! An object, as a reply's headers describe it.

use base64::prelude::{BASE64_STANDARD, Engine};
use cordon_domain::{Headers, Stamp};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::TransferError;
use crate::https::encodings;

/// A copy keeps these, and the uploader's own `x-amz-meta-` ones.
const KEPT_HEADERS: [&str; 8] = [
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "expires",
    "x-amz-server-side-encryption",
    "x-amz-server-side-encryption-aws-kms-key-id",
    "x-amz-storage-class",
];
/// A copy in one of these storage classes could not be read.
const ARCHIVES: [&str; 2] = ["GLACIER", "DEEP_ARCHIVE"];

#[derive(Clone)]
pub(super) struct ObjectName {
    pub(super) bucket: String,
    pub(super) key: String,
    /// Set in a bucket with versioning, where a request can be bound to one version.
    pub(super) version_id: Option<String>,
}

/// One version of an object.
pub(super) struct Object {
    pub(super) name: ObjectName,
    pub(super) stamp: Stamp,
    /// Whether, by the store's clock, a later upload could still get the same time.
    pub(super) is_of_this_second: bool,
    pub(super) encodings: Vec<String>,
    /// As its uploader gave it.
    pub(super) content_type: Option<String>,
    pub(super) has_tags: bool,
    /// Whether Object Lock keeps it from being deleted.
    pub(super) is_locked: bool,
    /// Those that a copy keeps.
    pub(super) headers: Headers,
}

impl ObjectName {
    /// The same key, in the version that a reply is about.
    pub(super) fn in_version_of(&self, reply: &HeaderMap) -> Self {
        let id = reply.get("x-amz-version-id").and_then(|id| id.to_str().ok());
        Self { version_id: id.filter(|id| *id != "null").map(str::to_owned), ..self.clone() }
    }
}

impl Object {
    pub(super) fn of(name: &ObjectName, reply: &HeaderMap) -> Result<Self, TransferError> {
        let text = |name: &str| reply.get(name).and_then(|value| value.to_str().ok());
        let time =
            |name: &str| Some(jiff::fmt::rfc2822::parse(text(name)?).ok()?.timestamp().as_second());
        if text("x-goog-stored-content-encoding") == Some("gzip")
            && text("content-encoding").is_none()
        {
            return Err(TransferError::permanent(
                "the store unpacks it, and so sends other bytes than it has",
            ));
        }
        let stamp = || {
            let (size_bytes, etag) =
                (text("content-length")?.parse().ok()?, text("etag")?.replace('"', ""));
            Some(Stamp { modified_secs: time("last-modified")?, size_bytes, etag })
        };
        let stamp = stamp()
            .ok_or(TransferError::misconfigured("the store gave no ETag, length or time"))?;
        Ok(Self {
            name: name.in_version_of(reply),
            is_of_this_second: time("date").is_some_and(|now| now <= stamp.modified_secs),
            encodings: encodings(
                reply.get_all("content-encoding").iter().map(HeaderValue::as_bytes),
            ),
            content_type: text("content-type").map(str::to_owned),
            has_tags: text("x-amz-tagging-count").is_some_and(|count| count != "0"),
            is_locked: text("x-amz-object-lock-mode").is_some()
                || text("x-amz-object-lock-legal-hold") == Some("ON"),
            headers: reply.iter().filter_map(kept_header).collect(),
            stamp,
        })
    }
}

fn kept_header((name, value): (&HeaderName, &HeaderValue)) -> Option<(String, String)> {
    let (name, is_uploaders) = (name.as_str(), name.as_str().starts_with("x-amz-meta-"));
    let value = match value.as_bytes() {
        // These must be signed, so they are written as S3 itself gives them.
        bytes if is_uploaders && !bytes.is_ascii() => {
            format!("=?UTF-8?B?{}?=", BASE64_STANDARD.encode(bytes))
        }
        bytes => String::from_utf8_lossy(bytes).into_owned(),
    };
    let is_kept = KEPT_HEADERS.contains(&name) && !ARCHIVES.contains(&value.as_str());
    (is_uploaders || is_kept).then(|| (name.to_owned(), value))
}

/// What consoles create to show an empty folder.
pub(super) fn is_folder(key: &str, size_bytes: u64) -> bool {
    key.ends_with('/') && size_bytes == 0
}
