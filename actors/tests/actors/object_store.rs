//! A store that speaks enough of S3. Before any request it may refuse, take a new upload or stop the process.

use std::collections::BTreeMap;
use std::sync::Arc;

use cordon_actors::*;
use cordon_domain::Hash;
use futures_util::future::LocalBoxFuture;
use futures_util::stream;
use tokio::time::sleep;
use url::Url;

use crate::world::World;

pub const UPLOADS: &str = "uploads";
pub const SERVED: &str = "served";
pub const HELD: &str = "held";

#[derive(Clone, Debug, Default)]
pub struct Version {
    /// 0 without versioning.
    id: u64,
    /// `None` for a delete marker.
    pub body: Option<String>,
    modified_secs: i64,
    pub headers: BTreeMap<String, String>,
    pub tags: BTreeMap<String, String>,
}

#[derive(Debug, Default)]
pub struct ObjectStore {
    pub has_versioning: bool,
    pub honours_if_match: bool,
    pub honours_if_none_match: bool,
    /// By bucket and key, oldest first.
    pub objects: BTreeMap<(String, String), Vec<Version>>,
    /// What was last uploaded to each key.
    pub newest: BTreeMap<String, String>,
    last_id: u64,
}

type Reply = (u16, Vec<(String, String)>, String);

impl Version {
    fn etag(&self) -> String {
        format!("\"{}\"", &Hash::of(self.body.as_deref().unwrap().as_bytes()).to_string()[7..23])
    }
}

impl ObjectStore {
    pub fn current(&self, bucket: &str, key: &str) -> Option<&Version> {
        self.objects.get(&(bucket.into(), key.into()))?.last().filter(|last| last.body.is_some())
    }

    pub fn write(&mut self, bucket: &str, key: &str, mut version: Version, now_secs: i64) -> u64 {
        self.last_id += 1;
        (version.id, version.modified_secs) =
            (self.last_id * u64::from(self.has_versioning), now_secs);
        let versions = self.objects.entry((bucket.into(), key.into())).or_default();
        versions.retain(|older| older.id != version.id);
        versions.push(version);
        versions.last().unwrap().id
    }

    fn answer(
        &mut self,
        method: &str,
        url: &Url,
        headers: &BTreeMap<String, String>,
        body: String,
        now: i64,
    ) -> Reply {
        let query = BTreeMap::from_iter(url.query_pairs().into_owned());
        let Some((bucket, key)) = url.path()[1..].split_once('/') else {
            return (200, vec![], self.list(&query));
        };
        let id = query.get("versionId").map(|id| id.parse().unwrap_or(0));
        let (name, status) =
            ((bucket.to_owned(), key.to_owned()), |status| (status, vec![], String::new()));
        let naming = |id: u64| {
            Vec::from_iter((id > 0).then(|| ("x-amz-version-id".to_owned(), id.to_string())))
        };
        let versions = self.objects.entry(name.clone()).or_default();
        let found = versions.iter_mut().rfind(|version| id.is_none_or(|id| id == version.id));
        let found = found.filter(|version| version.body.is_some());
        match (method, query.contains_key("tagging"), found) {
            ("PUT", false, Some(_))
                if self.honours_if_none_match && headers.contains_key("if-none-match") =>
            {
                status(412)
            }
            ("PUT", false, _) => {
                let tags = headers.get("x-amz-tagging").map_or(&b""[..], |tags| tags.as_bytes());
                let is_kept =
                    |name: &String| name == "content-type" || name.starts_with("x-amz-meta-");
                let version = Version {
                    body: Some(body),
                    headers: headers
                        .clone()
                        .into_iter()
                        .filter(|(name, _)| is_kept(name))
                        .collect(),
                    tags: url::form_urlencoded::parse(tags).into_owned().collect(),
                    ..Version::default()
                };
                (200, naming(self.write(bucket, key, version, now)), String::new())
            }
            ("DELETE", false, found) => {
                match (headers.get("if-match").filter(|_| self.honours_if_match), id) {
                    (Some(_), _) if found.is_none() => status(404),
                    (Some(etag), _) if found.is_some_and(|version| version.etag() != *etag) => {
                        status(412)
                    }
                    (_, None) if self.has_versioning => (
                        204,
                        naming(self.write(bucket, key, Version::default(), now)),
                        String::new(),
                    ),
                    (_, id) => {
                        versions.retain(|version| version.id != id.unwrap_or(0));
                        status(204)
                    }
                }
            }
            (_, _, None) => status(404),
            ("GET", true, Some(version)) => {
                let tags = version.tags.iter().map(|(key, value)| {
                    format!("<Tag><Key>{key}</Key><Value>{value}</Value></Tag>")
                });
                (
                    200,
                    vec![],
                    format!("<Tagging><TagSet>{}</TagSet></Tagging>", String::from_iter(tags)),
                )
            }
            (_, true, Some(version)) => {
                let texts = |name: &str| {
                    Vec::from_iter(
                        body.split(&format!("<{name}>"))
                            .skip(1)
                            .map(|rest| rest.split('<').next().unwrap().to_owned()),
                    )
                };
                version.tags = texts("Key").into_iter().zip(texts("Value")).collect();
                status(200)
            }
            (_, false, Some(version)) => {
                let time = |secs| {
                    jiff::fmt::rfc2822::DateTimePrinter::new()
                        .timestamp_to_rfc9110_string(&timestamp(secs))
                        .unwrap()
                };
                let body = version.body.clone().unwrap();
                let facts = [
                    ("etag", version.etag()),
                    ("content-length", body.len().to_string()),
                    ("last-modified", time(version.modified_secs)),
                    ("date", time(now)),
                    ("x-amz-tagging-count", version.tags.len().to_string()),
                ];
                let facts = facts.map(|(name, value)| (name.to_owned(), value));
                (
                    200,
                    facts
                        .into_iter()
                        .chain(version.headers.clone())
                        .chain(naming(version.id))
                        .collect(),
                    body,
                )
            }
        }
    }

    fn list(&self, query: &BTreeMap<String, String>) -> String {
        if query.contains_key("versioning") {
            return format!(
                "<R>{}</R>",
                if self.has_versioning { "<Status>Enabled</Status>" } else { "" }
            );
        }
        let mut xml = String::from("<R><IsTruncated>false</IsTruncated>");
        for ((bucket, key), versions) in &self.objects {
            if bucket != UPLOADS || !key.starts_with(&query["prefix"]) {
                continue;
            }
            if query.contains_key("versions") {
                for (age, Version { id, body, .. }) in versions.iter().rev().enumerate() {
                    let element = if body.is_some() { "Version" } else { "DeleteMarker" };
                    xml += &format!(
                        "<{element}><Key>{key}</Key><VersionId>{id}</VersionId><IsLatest>{}</IsLatest></{element}>",
                        age == 0
                    );
                }
            } else if let Some(version) = self.current(bucket, key) {
                let (time, size) =
                    (timestamp(version.modified_secs), version.body.as_ref().unwrap().len());
                xml += &format!("<Contents><Key>{key}</Key><LastModified>{time}</LastModified>");
                xml += &format!("<ETag>{}</ETag><Size>{size}</Size></Contents>", version.etag());
            }
        }
        xml + "</R>"
    }
}

fn timestamp(secs: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_second(secs).unwrap()
}

/// The way to the world's store.
pub struct Network(pub Arc<World>);

impl AwsConnector for Network {
    fn connect(&self, _: &str, _: &Url, _: &BucketAddress) -> Box<dyn AwsEndpoint> {
        Box::new(Self(Arc::clone(&self.0)))
    }
}

impl AwsEndpoint for Network {
    fn send<'a>(
        &'a self,
        method: &'a str,
        target: &'a str,
        headers: &'a [(&'a str, &'a str)],
        payload: Payload<'a>,
    ) -> LocalBoxFuture<'a, Result<AwsReply, TransferError>> {
        let (world, url) = (&self.0, Url::parse(&format!("http://store.test{target}")).unwrap());
        let mut headers = BTreeMap::from_iter(
            headers.iter().map(|(name, value)| (name.to_string(), value.to_string())),
        );
        if world.faults.lock().false_condition && !target.contains("probe") {
            headers.remove("if-match");
        }
        let body = match payload {
            Payload::Text(text) => text.to_owned(),
            Payload::File(content, _) => std::fs::read_to_string(content.path()).unwrap(),
        };
        let bucket = url.path_segments().unwrap().next().unwrap();
        *world.seen.lock().requests.entry(format!("{method} {bucket}")).or_default() += 1;
        if method == "PUT" && target.starts_with(&format!("/{SERVED}/")) {
            world.require_publishable(&body);
        }
        Box::pin(async move {
            let fault = world.faults.lock().store_fault;
            sleep(world.up_to_ms(20)).await;
            if world.chance(fault) {
                world.upload_to(url.path().rsplit('/').next().unwrap());
            }
            let (status, headers, body) = match world.chance(fault) {
                true => ([503, 503, 403][world.below(3)], vec![], String::new()),
                false => {
                    world.objects.lock().answer(method, &url, &headers, body, world.now_secs())
                }
            };
            world.require_newest_uploads();
            if world.chance(fault / 8.0) {
                world.stop.notify_waiters();
            }
            sleep(world.up_to_ms(20)).await;
            if world.chance(fault / 2.0) {
                return Err(TransferError::transient("the reply was lost"));
            }
            let reply = headers
                .iter()
                .fold(http::Response::builder(), |reply, (name, value)| reply.header(name, value));
            Ok(reply
                .status(status)
                .body(Box::pin(stream::iter([Ok(body.into())])) as Download)
                .unwrap())
        })
    }
}
