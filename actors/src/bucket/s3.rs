//! The calls of the S3 API that a bucket needs.

use std::borrow::Cow;

use awc::http::StatusCode;
use awc::http::header::{HeaderName, HeaderValue};
use base64::prelude::{BASE64_STANDARD, Engine};
use cordon_domain::{Hash, Stamp};
use cordon_store::Content;
use md5::{Digest, Md5};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{BucketAddress, Folder};
use crate::TransferError;
use crate::https::{AwsNetwork, AwsService, Payload, Response, encodings};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');
/// A copy keeps these, and the uploader's own `x-amz-meta-` ones.
const KEPT_HEADERS: [&str; 6] = [
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
    "expires",
];

pub(super) struct S3 {
    pub(super) service: AwsService,
    /// The endpoint's own path, without a trailing slash.
    root: String,
    bucket: String,
}

/// One version of an object, as its headers describe it.
pub(super) struct Object {
    pub(super) key: String,
    pub(super) stamp: Stamp,
    /// Set in a bucket with versioning, where a request can be bound to this version.
    pub(super) version_id: Option<String>,
    /// Whether, by the store's clock, a later upload could still get the same time.
    pub(super) is_of_this_second: bool,
    pub(super) encodings: Vec<String>,
    headers: Vec<(String, String)>,
}

pub(super) struct Page {
    pub(super) objects: Vec<(String, Stamp)>,
    pub(super) next: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Tag {
    pub(super) key: String,
    #[serde(default)]
    pub(super) value: String,
}

#[derive(Serialize, Deserialize)]
struct Tagging {
    #[serde(rename = "TagSet", default)]
    set: TagSet,
}

#[derive(Default, Serialize, Deserialize)]
struct TagSet {
    #[serde(rename = "Tag", default)]
    tags: Vec<Tag>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    #[serde(default)]
    contents: Vec<Listed>,
    is_truncated: bool,
    next_continuation_token: Option<String>,
    encoding_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    key: String,
    last_modified: String,
    e_tag: String,
    size: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Versioning {
    status: Option<String>,
}

fn encode(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, RESERVED).into()
}

/// Listings and events write a key as a form does, with `+` for a space.
pub(super) fn decode_key(key: &str) -> String {
    percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned()
}

impl S3 {
    pub(super) fn new(network: &AwsNetwork, address: &BucketAddress) -> Self {
        Self {
            service: network.service("s3", &address.endpoint, address),
            root: address.endpoint.path().trim_end_matches('/').to_owned(),
            bucket: address.bucket.clone(),
        }
    }

    fn path(&self, bucket: &str, key: &str) -> String {
        format!("{}/{}/{}", self.root, encode(bucket), utf8_percent_encode(key, RESERVED_IN_PATH))
    }

    /// With the version, if it has an id, and the `part` of it that is meant.
    fn target(&self, object: &Object, part: Option<&str>) -> String {
        let version = object.version_id.as_deref().map(|id| format!("versionId={}", encode(id)));
        let query: Vec<&str> = part.into_iter().chain(version.as_deref()).collect();
        format!("{}?{}", self.path(&self.bucket, &object.key), query.join("&"))
            .trim_end_matches('?')
            .to_owned()
    }

    async fn ask(
        &self,
        method: &str,
        target: &str,
        headers: &[(&str, &str)],
    ) -> Result<Response, TransferError> {
        self.service.send(method, target, headers, Payload::Text(String::new())).await
    }

    async fn parse<T: DeserializeOwned>(&self, response: Response) -> Result<T, TransferError> {
        let unreadable =
            |error| TransferError::lasting(format!("the reply is not S3's: {error:.200}"));
        quick_xml::de::from_reader(&self.service.document(response).await?[..])
            .map_err(|error| unreadable(error.to_string()))
    }

    /// `None` if the object has gone or changed.
    async fn unless_gone(&self, response: Response) -> Result<Option<Response>, TransferError> {
        match response.status() {
            StatusCode::NOT_FOUND | StatusCode::PRECONDITION_FAILED => Ok(None),
            StatusCode::OK | StatusCode::NO_CONTENT => Ok(Some(response)),
            _ => self
                .service
                .document(response)
                .await
                .and(Err(TransferError::lasting("the reply is not S3's"))),
        }
    }

    pub(super) async fn list(
        &self,
        bucket: &str,
        prefix: &str,
        from: Option<&str>,
        most: usize,
    ) -> Result<Page, TransferError> {
        let mut target = format!(
            "{}/{}?list-type=2&encoding-type=url&max-keys={most}&prefix={}",
            self.root,
            encode(bucket),
            encode(prefix)
        );
        target.extend(from.map(|token| format!("&continuation-token={}", encode(token))));
        let listing: Listing = self.parse(self.ask("GET", &target, &[]).await?).await?;
        let read = |Listed { key, last_modified, e_tag, size }: Listed| {
            let modified: jiff::Timestamp =
                last_modified.parse().map_err(TransferError::lasting)?;
            let stamp = Stamp {
                modified_secs: modified.as_second(),
                size_bytes: size,
                etag: e_tag.replace('"', ""),
            };
            Ok((
                if listing.encoding_type.as_deref() == Some("url") {
                    decode_key(&key)
                } else {
                    key
                },
                stamp,
            ))
        };
        Ok(Page {
            objects: listing
                .contents
                .into_iter()
                .map(read)
                .collect::<Result<_, TransferError>>()?,
            next: listing.next_continuation_token.filter(|_| listing.is_truncated),
        })
    }

    pub(super) async fn has_versioning(&self) -> Result<bool, TransferError> {
        let target: String = format!("{}/{}?versioning=", self.root, encode(&self.bucket));
        let Versioning { status } = self.parse(self.ask("GET", &target, &[]).await?).await?;
        Ok(status.as_deref() == Some("Enabled"))
    }

    /// The version that the key has now.
    pub(super) async fn current(&self, key: &str) -> Result<Option<Object>, TransferError> {
        let response: Response = self.ask("HEAD", &self.path(&self.bucket, key), &[]).await?;
        self.unless_gone(response).await?.map(|it| Object::of(key, &it)).transpose()
    }

    /// The reply that brings this very version's bytes.
    pub(super) async fn download(
        &self,
        object: &Object,
    ) -> Result<Option<Response>, TransferError> {
        let response: Response =
            self.ask("GET", &self.target(object, None), &[("accept-encoding", "identity")]).await?;
        let Some(response) = self.unless_gone(response).await? else { return Ok(None) };
        Ok((Object::of(&object.key, &response)?.stamp == object.stamp).then_some(response))
    }

    pub(super) async fn tags(&self, object: &Object) -> Result<Option<Vec<Tag>>, TransferError> {
        let response: Response =
            self.ask("GET", &self.target(object, Some("tagging=")), &[]).await?;
        let Some(response) = self.unless_gone(response).await? else { return Ok(None) };
        Ok(Some(self.parse::<Tagging>(response).await?.set.tags))
    }

    /// Replaces all of the tags.
    pub(super) async fn set_tags(
        &self,
        object: &Object,
        tags: Vec<Tag>,
    ) -> Result<(), TransferError> {
        let target: String = self.target(object, Some("tagging="));
        let response: Response = if tags.is_empty() {
            self.ask("DELETE", &target, &[]).await?
        } else {
            let xml: String = quick_xml::se::to_string(&Tagging { set: TagSet { tags } })
                .map_err(TransferError::lasting)?;
            let digest: String = BASE64_STANDARD.encode(Md5::digest(&xml));
            let headers = [("content-md5", digest.as_str()), ("content-type", "application/xml")];
            self.service.send("PUT", &target, &headers, Payload::Text(xml)).await?
        };
        self.unless_gone(response).await.map(drop)
    }

    /// Succeeds once the store has confirmed the copy.
    pub(super) async fn put_copy(
        &self,
        object: &Object,
        folder: &Folder,
        (content, hash): (&Content, Hash),
        tags: &[Tag],
    ) -> Result<(), TransferError> {
        let pairs: Vec<String> =
            tags.iter().map(|tag| format!("{}={}", encode(&tag.key), encode(&tag.value))).collect();
        let tagging: String = pairs.join("&");
        let kept = object.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let headers: Vec<(&str, &str)> =
            kept.chain((!tags.is_empty()).then_some(("x-amz-tagging", tagging.as_str()))).collect();
        let target: String = self.path(&folder.bucket, &format!("{}{}", folder.prefix, object.key));
        let response: Response =
            self.service.send("PUT", &target, &headers, Payload::File(content, hash)).await?;
        self.service.document(response).await.map(drop)
    }

    /// Without a version's id, only a store that honours `If-Match` spares a later upload.
    pub(super) async fn delete(&self, object: &Object) -> Result<(), TransferError> {
        let etag: String = format!("\"{}\"", object.stamp.etag);
        let condition = object.version_id.is_none().then_some(("if-match", etag.as_str()));
        let response: Response =
            self.ask("DELETE", &self.target(object, None), condition.as_slice()).await?;
        self.unless_gone(response).await.map(drop)
    }
}

impl Object {
    fn of(key: &str, response: &Response) -> Result<Self, TransferError> {
        let text = |name: &str| response.headers().get(name).and_then(|it| it.to_str().ok());
        let time = |name: &str| {
            jiff::fmt::rfc2822::parse(text(name)?).ok().map(|it| it.timestamp().as_second())
        };
        let stamp = || {
            let (size_bytes, etag) =
                (text("content-length")?.parse().ok()?, text("etag")?.replace('"', ""));
            Some(Stamp { modified_secs: time("last-modified")?, size_bytes, etag })
        };
        let stamp: Stamp =
            stamp().ok_or(TransferError::lasting("the store gave no ETag, length or time"))?;
        let kept = |(name, value): (&HeaderName, &HeaderValue)| {
            let (name, is_own) = (name.as_str(), name.as_str().starts_with("x-amz-meta-"));
            let value: String = match value.as_bytes() {
                // These must be signed, so they are written as S3 itself gives them.
                bytes if is_own && !bytes.is_ascii() => {
                    format!("=?UTF-8?B?{}?=", BASE64_STANDARD.encode(bytes))
                }
                bytes => String::from_utf8_lossy(bytes).into_owned(),
            };
            (is_own || KEPT_HEADERS.contains(&name)).then(|| (name.to_owned(), value))
        };
        Ok(Self {
            key: key.to_owned(),
            version_id: text("x-amz-version-id").filter(|id| *id != "null").map(str::to_owned),
            is_of_this_second: time("date").is_some_and(|now| now <= stamp.modified_secs),
            encodings: encodings(response),
            headers: response.headers().iter().filter_map(kept).collect(),
            stamp,
        })
    }
}
