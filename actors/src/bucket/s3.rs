//! The calls of the S3 API that a bucket needs.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use cordon_domain::Stamp;
use http::StatusCode;
use md5::{Digest, Md5};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::BucketAddress;
use super::object::{Object, ObjectName};
use crate::https::{read_document, read_refusal};
use crate::{AwsConnector, AwsEndpoint, AwsReply, Download, Payload, Retry, TransferError, Upload};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');
const NO_BODY: Payload<'_> = Payload::Text("");

pub(super) struct S3 {
    endpoint: Box<dyn AwsEndpoint>,
    /// The endpoint's own path, without a trailing slash.
    root: String,
    /// The one that is watched.
    bucket: String,
}

pub(super) struct NewObject<'a> {
    pub(super) upload: &'a Upload,
    /// A bucket with Object Lock takes no PUT without it.
    pub(super) md5: [u8; 16],
    pub(super) content_type: Option<String>,
    pub(super) headers: &'a [(String, String)],
    pub(super) tags: Vec<Tag>,
    pub(super) may_replace: bool,
}

pub(super) struct Page {
    pub(super) objects: Vec<(String, Stamp)>,
    pub(super) next: Option<String>,
    pub(super) is_from_minio: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Tag {
    pub(super) key: String,
    #[serde(default)]
    pub(super) value: String,
}

/// As an enum, it is read only from an element of this name.
#[derive(Serialize, Deserialize)]
enum TagDocument {
    Tagging {
        #[serde(rename = "TagSet")]
        set: TagSet,
    },
}

#[derive(Serialize, Deserialize)]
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

/// Versions and delete markers come mixed, among other elements.
#[derive(Deserialize)]
struct VersionListing {
    #[serde(rename = "$value", default)]
    elements: Vec<VersionElement>,
}

#[derive(Deserialize)]
#[serde(rename_all_fields = "PascalCase")]
enum VersionElement {
    Version {
        key: String,
        version_id: String,
        is_latest: bool,
    },
    #[serde(other)]
    Other,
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

async fn parse<T: DeserializeOwned>(reply: AwsReply) -> Result<T, TransferError> {
    let unreadable =
        |error| TransferError::misconfigured(format!("the reply is not S3's: {error:.200}"));
    quick_xml::de::from_reader(&read_document(reply).await?[..])
        .map_err(|error| unreadable(error.to_string()))
}

fn is_from(reply: &AwsReply, store: &str) -> bool {
    reply.headers().get("server").is_some_and(|name| name.as_bytes().starts_with(store.as_bytes()))
}

/// Without versioning, an upload to `n/child` turns its object `n` into a folder that still has the
/// bytes. That is listed as `n/`, a HEAD misses it, and once it is deleted a GET gives it with no ETag.
fn has_folders(reply: &AwsReply) -> bool {
    is_from(reply, "SeaweedFS")
}

/// `None` if the object has gone, or is not as a condition asks.
async fn unless_gone(reply: AwsReply) -> Result<Option<AwsReply>, TransferError> {
    match reply.status() {
        StatusCode::NOT_FOUND | StatusCode::PRECONDITION_FAILED => Ok(None),
        StatusCode::OK | StatusCode::NO_CONTENT => Ok(Some(reply)),
        _ => Err(read_refusal(reply).await),
    }
}

impl S3 {
    pub(super) fn new(network: &dyn AwsConnector, address: &BucketAddress) -> Self {
        Self {
            endpoint: network.connect("s3", &address.endpoint, address),
            root: address.endpoint.path().trim_end_matches('/').to_owned(),
            bucket: address.bucket.clone(),
        }
    }

    /// With the version, if it has an id, and the `part` of it that is meant.
    fn target(
        &self,
        ObjectName { bucket, key, version_id }: &ObjectName,
        part: Option<&str>,
    ) -> String {
        let version = version_id.as_deref().map(|id| format!("versionId={}", encode(id)));
        let query = Vec::from_iter(part.into_iter().chain(version.as_deref())).join("&");
        let path = format!(
            "{}/{}/{}",
            self.root,
            encode(bucket),
            utf8_percent_encode(key, RESERVED_IN_PATH)
        );
        if query.is_empty() { path } else { format!("{path}?{query}") }
    }

    async fn ask_bucket(&self, bucket: &str, query: &str) -> Result<AwsReply, TransferError> {
        self.endpoint
            .send("GET", &format!("{}/{}?{query}", self.root, encode(bucket)), &[], NO_BODY)
            .await
    }

    pub(super) async fn list(
        &self,
        bucket: &str,
        prefix: &str,
        from: Option<&str>,
        most: usize,
    ) -> Result<Page, TransferError> {
        let mut query =
            format!("list-type=2&encoding-type=url&max-keys={most}&prefix={}", encode(prefix));
        query.extend(from.map(|token| format!("&continuation-token={}", encode(token))));
        let reply = self.ask_bucket(bucket, &query).await?;
        let (is_from_minio, has_folders) = (is_from(&reply, "MinIO"), has_folders(&reply));
        let listing: Listing = parse(reply).await?;
        let is_encoded = listing.encoding_type.as_deref() == Some("url");
        let read = |Listed { key, last_modified, e_tag, size }: Listed| {
            let modified: jiff::Timestamp =
                last_modified.parse().map_err(TransferError::misconfigured)?;
            let stamp = Stamp {
                modified_secs: modified.as_second(),
                size_bytes: size,
                etag: e_tag.replace('"', ""),
            };
            let mut key = if is_encoded { decode_key(&key) } else { key };
            if has_folders && size > 0 && key.ends_with('/') {
                key.pop();
            }
            Ok((key, stamp))
        };
        Ok(Page {
            objects: listing
                .contents
                .into_iter()
                .map(read)
                .collect::<Result<_, TransferError>>()?,
            next: listing.next_continuation_token.filter(|_| listing.is_truncated),
            is_from_minio,
        })
    }

    pub(super) async fn has_versioning(&self) -> Result<bool, TransferError> {
        let Versioning { status } =
            parse(self.ask_bucket(&self.bucket, "versioning=").await?).await?;
        Ok(status.as_deref() == Some("Enabled"))
    }

    /// Whether deleting this version could make an older one current. Unless the store shows that
    /// it could not, the answer is yes.
    pub(super) async fn may_uncover_older(&self, name: &ObjectName) -> Result<bool, TransferError> {
        let query = format!("versions=&encoding-type=url&max-keys=4&prefix={}", encode(&name.key));
        let listing: VersionListing =
            match parse(self.ask_bucket(&name.bucket, &query).await?).await {
                Err(error) if error.retry != Retry::Soon => return Ok(true),
                listing => listing?,
            };
        let versions = listing.elements.into_iter().filter_map(|element| match element {
            VersionElement::Version { key, version_id, is_latest } => {
                Some((key, version_id, is_latest))
            }
            VersionElement::Other => None,
        });
        let of_key = Vec::from_iter(
            versions.filter(|(key, ..)| *key == name.key || decode_key(key) == name.key),
        );
        let own = of_key.iter().find(|(_, id, _)| Some(id) == name.version_id.as_ref());
        Ok(own.is_none_or(|(.., is_latest)| *is_latest && of_key.len() > 1))
    }

    /// MinIO's own stream of events, with one message on each line.
    pub(super) async fn listen(&self, prefix: &str) -> Result<Download, TransferError> {
        let events = ["CompleteMultipartUpload", "Copy", "Post", "Put"]
            .map(|name| format!("events=s3%3AObjectCreated%3A{name}"));
        let reply = self
            .ask_bucket(
                &self.bucket,
                &format!("{}&ping=5&prefix={}", events.join("&"), encode(prefix)),
            )
            .await?;
        if reply.status().is_success() {
            Ok(reply.into_body())
        } else {
            Err(read_refusal(reply).await)
        }
    }

    pub(super) async fn head(&self, name: &ObjectName) -> Result<Option<Object>, TransferError> {
        let reply = self.endpoint.send("HEAD", &self.target(name, None), &[], NO_BODY).await?;
        // Only a GET's refusal says why.
        let may_be_folder = reply.status() == StatusCode::NOT_FOUND && has_folders(&reply);
        if reply.status() == StatusCode::BAD_REQUEST || may_be_folder {
            return Ok(self.get(name).await?.map(|(object, _)| object));
        }
        unless_gone(reply).await?.map(|reply| Object::of(name, reply.headers())).transpose()
    }

    /// Whether this is still the version that its key has.
    pub(super) async fn is_current(&self, object: &Object) -> Result<bool, TransferError> {
        let current = self.head(&ObjectName { version_id: None, ..object.name.clone() }).await?;
        Ok(current.is_some_and(|current| current.stamp == object.stamp))
    }

    pub(super) async fn get(
        &self,
        name: &ObjectName,
    ) -> Result<Option<(Object, Download)>, TransferError> {
        let headers = [("accept-encoding", "identity")];
        let reply = self.endpoint.send("GET", &self.target(name, None), &headers, NO_BODY).await?;
        // For a plain GET, these mean that only the uploader has the object's key (SSE-C).
        let reply = unless_gone(reply)
            .await
            .map_err(|error| error.permanent_for(&["InvalidRequest", "InvalidArgument"]))?
            .filter(|reply| reply.headers().get("etag").is_none_or(|etag| etag != "\"\""));
        reply.map(|reply| Ok((Object::of(name, reply.headers())?, reply.into_body()))).transpose()
    }

    /// A store that has no tags may send the object itself, and would overwrite it with new ones.
    pub(super) async fn tags(&self, name: &ObjectName) -> Result<Option<Vec<Tag>>, TransferError> {
        let reply =
            self.endpoint.send("GET", &self.target(name, Some("tagging=")), &[], NO_BODY).await?;
        let Some(reply) = unless_gone(reply).await? else { return Ok(None) };
        let no_tags = || TransferError::permanent("the store has no tags");
        if reply.headers().contains_key("etag") && reply.headers().contains_key("last-modified") {
            return Err(no_tags());
        }
        match parse(reply).await {
            Ok(TagDocument::Tagging { set }) => Ok(Some(set.tags)),
            Err(error) if error.retry == Retry::Soon => Err(error),
            Err(_) => Err(no_tags()),
        }
    }

    /// Replaces all of the tags. Call it only once [`Self::tags`] has shown that the store has them.
    pub(super) async fn set_tags(
        &self,
        name: &ObjectName,
        tags: Vec<Tag>,
    ) -> Result<(), TransferError> {
        let target = self.target(name, Some("tagging="));
        let reply = if tags.is_empty() {
            self.endpoint.send("DELETE", &target, &[], NO_BODY).await?
        } else {
            let xml = quick_xml::se::to_string(&TagDocument::Tagging { set: TagSet { tags } })
                .map_err(TransferError::misconfigured)?;
            let digest = BASE64_STANDARD.encode(Md5::digest(&xml));
            let headers = [("content-md5", digest.as_str()), ("content-type", "application/xml")];
            self.endpoint.send("PUT", &target, &headers, Payload::Text(&xml)).await?
        };
        unless_gone(reply).await.map(drop)
    }

    /// True once the store has confirmed the object, and false if it may not replace the one that is there.
    pub(super) async fn put(
        &self,
        name: &ObjectName,
        new: NewObject<'_>,
    ) -> Result<bool, TransferError> {
        let pairs =
            new.tags.iter().map(|tag| format!("{}={}", encode(&tag.key), encode(&tag.value)));
        let (tagging, md5) = (Vec::from_iter(pairs).join("&"), BASE64_STANDARD.encode(new.md5));
        let own = [
            Some(("content-md5", md5.as_str())),
            new.content_type.as_deref().map(|media_type| ("content-type", media_type)),
            (!tagging.is_empty()).then_some(("x-amz-tagging", tagging.as_str())),
            (!new.may_replace).then_some(("if-none-match", "*")),
        ];
        let kept = new.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let headers = Vec::from_iter(kept.chain(own.into_iter().flatten()));
        let payload = Payload::File(new.upload.content(), new.upload.hash());
        Ok(self.send_put(name, &headers, payload).await?.is_some())
    }

    /// The version that it wrote, or `None` if the store refused to replace an object.
    pub(super) async fn create_empty(
        &self,
        name: &ObjectName,
    ) -> Result<Option<ObjectName>, TransferError> {
        let md5 = BASE64_STANDARD.encode(Md5::digest([]));
        self.send_put(name, &[("content-md5", &md5), ("if-none-match", "*")], NO_BODY).await
    }

    async fn send_put(
        &self,
        name: &ObjectName,
        headers: &[(&str, &str)],
        payload: Payload<'_>,
    ) -> Result<Option<ObjectName>, TransferError> {
        let reply = self.endpoint.send("PUT", &self.target(name, None), headers, payload).await?;
        if reply.status() == StatusCode::PRECONDITION_FAILED {
            return Ok(None);
        }
        let written = name.in_version_of(reply.headers());
        read_document(reply).await.map(|_| Some(written))
    }

    /// False if the store refused because the object has gone, or has another ETag.
    pub(super) async fn delete(
        &self,
        name: &ObjectName,
        if_match: Option<&str>,
    ) -> Result<bool, TransferError> {
        Ok(self.send_delete(name, if_match).await?.is_some())
    }

    /// Deletes a key that does not exist, and then the delete marker that this may have left.
    pub(super) async fn delete_absent(
        &self,
        name: &ObjectName,
        if_match: Option<&str>,
    ) -> Result<bool, TransferError> {
        let Some(marker) = self.send_delete(name, if_match).await? else { return Ok(false) };
        if marker.version_id.is_some() {
            let _harmless_if_left = self.delete(&marker, None).await;
        }
        Ok(true)
    }

    async fn send_delete(
        &self,
        name: &ObjectName,
        if_match: Option<&str>,
    ) -> Result<Option<ObjectName>, TransferError> {
        let etag = if_match.map(|etag| format!("\"{etag}\""));
        let condition = etag.as_deref().map(|etag| ("if-match", etag));
        let reply = self
            .endpoint
            .send("DELETE", &self.target(name, None), condition.as_slice(), NO_BODY)
            .await?;
        Ok(unless_gone(reply).await?.map(|reply| name.in_version_of(reply.headers())))
    }
}
