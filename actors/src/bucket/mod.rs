//! One actor for each bucket. Its sweep finds every object that has no result, and events only
//! bring some of them forward. All that it must remember is in the store.

mod events;
mod object;
mod probe;
mod s3;
mod settings;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, WrapFuture};
use cordon_domain::{Hash, ObjectNeed, ObjectRecord, ObjectVersion, RetrySchedule, Stamp};
use futures_util::{StreamExt, stream};
use serde_json::Value;
use strum::VariantArray;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use self::events::{QueueMessage, Sqs, written_keys};
use self::object::{Outcome, is_folder};
pub use self::probe::probe_bucket;
use self::s3::{Page, S3};
pub use self::settings::{BucketAddress, BucketSettings, Folder};
use crate::support::status::ActorStatus;
use crate::support::watched::Watched;
use crate::{AwsNetwork, Cordon, Error, TransferError};

/// Objects under way for the sweep, and as many again for events. This keeps the engines busy,
/// and is all that an upload to the same account can have ahead of it.
pub const OBJECTS_AT_ONCE: usize = 16;
const PAGE_OBJECTS: usize = 1000;
/// Beyond this, events only start a sweep.
const MAX_ANNOUNCED: usize = 10_000;
const OUTAGE_PAUSE: Duration = Duration::from_secs(10);

/// What outlives a bucket's actor.
pub(crate) struct Bucket {
    pub(crate) settings: BucketSettings,
    pub(crate) status: Arc<ActorStatus>,
    /// Keys that events have named, oldest first.
    announced: Watched<VecDeque<String>>,
    sweep_wanted: Notify,
}

impl Bucket {
    pub(crate) fn new(settings: BucketSettings, status: Arc<ActorStatus>) -> Self {
        Self { settings, status, announced: Watched::default(), sweep_wanted: Notify::new() }
    }

    pub(crate) fn announce(&self, message: &Value) {
        let keys: Vec<String> = written_keys(&self.settings.address, message);
        self.announced.update(|announced| {
            announced.extend(keys);
            if announced.len() > MAX_ANNOUNCED {
                announced.truncate(MAX_ANNOUNCED);
                self.sweep_wanted.notify_one();
            }
            self.status.set_queue_depth(announced.len());
        });
    }
}

pub(crate) struct BucketActor(Option<Watcher>);

struct Watcher {
    bucket: Arc<Bucket>,
    cordon: Cordon,
    s3: S3,
    sqs: Option<Sqs>,
    retries: RetrySchedule,
    settling: Hash,
    /// The keys under way. Each is attended by one task at a time.
    claimed: Watched<HashSet<String>>,
}

impl BucketActor {
    pub(crate) fn new(
        bucket: Arc<Bucket>,
        cordon: Cordon,
        network: &AwsNetwork,
        retries: RetrySchedule,
    ) -> Self {
        let address: &BucketAddress = &bucket.settings.address;
        let (s3, sqs) = (S3::new(network, address), Sqs::new(network, address));
        let settling: Hash = bucket.settings.settling();
        for outcome in Outcome::VARIANTS {
            cordon.metrics().count_objects(&bucket.settings.name, outcome.into(), 0);
        }
        Self(Some(Watcher {
            bucket,
            cordon,
            s3,
            sqs,
            retries,
            settling,
            claimed: Watched::default(),
        }))
    }
}

impl Actor for BucketActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let Some(watcher) = self.0.take() else { return };
        let watch = async move {
            tokio::join!(watcher.keep_sweeping(), watcher.follow_events(), watcher.read_queue());
        };
        context.spawn(watch.into_actor(self));
    }
}

impl Watcher {
    async fn keep_sweeping(&self) {
        let (Bucket { settings, status, sweep_wanted, .. }, metrics) =
            (&*self.bucket, self.cordon.metrics());
        metrics.observe_sweep(&settings.name, None);
        loop {
            status.set_state("sweeping");
            let swept: Result<u64, TransferError> = self.sweep().await;
            status.end_work();
            let pause: Duration = match swept {
                Ok(left) => {
                    status.set_state(if left == 0 { "idle" } else { "behind" });
                    metrics.observe_sweep(&settings.name, Some((self.cordon.now(), left)));
                    settings.sweep_interval
                }
                Err(error) => {
                    status.set_state("failing");
                    self.report(format!("cannot list it: {}", error.message));
                    settings.sweep_interval.min(OUTAGE_PAUSE)
                }
            };
            let _ = timeout(pause, sweep_wanted.notified()).await;
        }
    }

    /// Gives the number of objects that it had to leave. It holds one page of them at a time.
    async fn sweep(&self) -> Result<u64, TransferError> {
        let (address, started) = (&self.bucket.settings.address, self.cordon.now());
        let pages = stream::try_unfold(
            (Some(None), 0),
            async |(from, listed): (Option<Option<String>>, usize)| {
                let Some(from) = from else { return Ok(None) };
                let list = async || {
                    self.s3
                        .list(&address.bucket, &address.prefix, from.as_deref(), PAGE_OBJECTS)
                        .await
                };
                let Page { objects, next } = self.persist(list).await?;
                let listed: usize = listed + objects.len();
                self.bucket
                    .status
                    .begin_work(format!("sweeping, with {listed} objects listed"), started);
                Ok(Some((self.needy(objects)?, (next.map(Some), listed))))
            },
        );
        let batches = pages.map(|page: Result<Vec<_>, TransferError>| match page {
            Ok(needy) => needy.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        });
        let attend = async |found: Result<(String, ObjectNeed), TransferError>| {
            let (key, need) = found?;
            // While the account's quota is used up or an engine is down, an object costs no request.
            match self.cordon.admitting(&self.bucket.settings, need) {
                Ok(_) => Ok(self.attend_alone(key).await),
                Err(refusal) => {
                    self.bucket.status.set_error(format!("objects are waiting: {refusal}"));
                    Ok(false)
                }
            }
        };
        // An error waits for the objects that are under way.
        let count = async |left: Result<u64, TransferError>, done: Result<bool, TransferError>| {
            Ok(left? + u64::from(!done?))
        };
        batches
            .flat_map(stream::iter)
            .map(attend)
            .buffer_unordered(OBJECTS_AT_ONCE)
            .fold(Ok(0), count)
            .await
    }

    fn needy(&self, objects: Vec<(String, Stamp)>) -> Result<Vec<(String, ObjectNeed)>, Error> {
        let address: &BucketAddress = &self.bucket.settings.address;
        let watched = objects
            .into_iter()
            .filter(|(key, it)| address.covers(key) && !is_folder(key, it.size_bytes));
        let versions = watched.map(|(key, stamp)| self.version(key, stamp));
        versions
            .filter_map(|it| Some(self.need(&it).transpose()?.map(|need| (it.key, need))))
            .collect()
    }

    fn version(&self, key: String, stamp: Stamp) -> ObjectVersion {
        let settings: &BucketSettings = &self.bucket.settings;
        ObjectVersion {
            account: settings.account,
            bucket: settings.address.bucket.clone(),
            key,
            stamp,
        }
    }

    fn need(&self, version: &ObjectVersion) -> Result<Option<ObjectNeed>, Error> {
        let record: Option<ObjectRecord> = self.cordon.store().object(version)?;
        Ok(ObjectRecord::need(
            record,
            self.settling,
            self.cordon.max_upload_bytes(),
            self.cordon.now(),
        ))
    }

    async fn follow_events(&self) {
        let Bucket { announced, status, .. } = &*self.bucket;
        let keys = stream::unfold((), async |()| {
            // Repeats of a key that is under way wait here, and take no place from other keys.
            let next = |queue: &VecDeque<String>| {
                self.claimed.read(|claimed| queue.iter().position(|key| !claimed.contains(key)))
            };
            let at: usize = announced.until(next).await;
            let key: String = announced.update(|queue| {
                let key: Option<String> = queue.remove(at);
                queue.retain(|other| Some(other) != key.as_ref());
                status.set_queue_depth(queue.len());
                key
            })?;
            Some((key, ()))
        });
        keys.for_each_concurrent(OBJECTS_AT_ONCE, async |key| _ = self.attend_alone(key).await)
            .await;
    }

    async fn read_queue(&self) {
        let Some(sqs) = &self.sqs else { return };
        let take = async || {
            let messages: Vec<QueueMessage> = sqs.receive().await?;
            for message in messages.iter().filter_map(|it| serde_json::from_str(&it.body).ok()) {
                self.bucket.announce(&message);
            }
            sqs.delete(&messages).await
        };
        loop {
            self.bucket
                .announced
                .until(|queue| (queue.len() < MAX_ANNOUNCED / 2).then_some(()))
                .await;
            if let Err(error) = self.persist(&take).await {
                self.report(format!("cannot read its queue: {}", error.message));
                sleep(OUTAGE_PAUSE).await;
            }
        }
    }

    /// False if the object is left for the next sweep.
    async fn attend_alone(&self, key: String) -> bool {
        self.claimed.until(|claimed| (!claimed.contains(&key)).then_some(())).await;
        self.claimed.update(|claimed| claimed.insert(key.clone()));
        let attended: Result<Option<Outcome>, TransferError> =
            self.persist(async || self.attend(&key).await).await;
        self.claimed.update(|claimed| claimed.remove(&key));
        self.bucket.announced.update(|_| ());
        if let Err(error) = &attended {
            self.report(format!("{key:?}: {}", error.message));
        }
        if let Some(outcome) = attended.as_ref().map_or(Some(Outcome::Error), |outcome| *outcome) {
            self.cordon.metrics().count_objects(&self.bucket.settings.name, outcome.into(), 1);
        }
        attended.is_ok()
    }

    async fn persist<T>(
        &self,
        attempt: impl AsyncFn() -> Result<T, TransferError>,
    ) -> Result<T, TransferError> {
        TransferError::retry(&self.retries, attempt).await
    }

    fn report(&self, problem: String) {
        tracing::warn!(bucket = self.bucket.settings.name, problem, "a bucket has a problem");
        self.bucket.status.set_error(problem);
    }
}
