//! One actor for each bucket. Its sweep finds every object that has no result, and events only
//! bring some of them forward. All that it must remember is in the store.

mod events;
mod features;
mod fetching;
mod move_steps;
mod moving;
mod object;
mod probe;
mod s3;
mod scanning;
mod settings;
mod sweep;
mod tagging;

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, WrapFuture};
use cordon_domain::{Hash, ObjectNeed, ObjectRecord, ObjectVersion, RetrySchedule, Stamp};
use parking_lot::Mutex;
use strum::VariantArray;
use tokio::sync::Notify;
use tokio::time::sleep;

use self::events::Sqs;
use self::features::StoreFeatures;
pub(crate) use self::fetching::fetch_scanned_object;
pub use self::probe::probe_bucket;
use self::s3::S3;
pub use self::settings::{BucketAddress, BucketSettings, Folder};
use crate::support::status::ActorStatus;
use crate::support::watched::Watched;
use crate::{AwsConnector, Cordon, Error, TransferError};

/// Objects under way for the sweep, and as many again for events. This keeps the engines busy,
/// and is all that an upload to the same account can have ahead of it.
pub const OBJECTS_AT_ONCE: usize = 16;
const OUTAGE_PAUSE: Duration = Duration::from_secs(10);

/// What became of an object.
#[derive(Clone, Copy, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
enum ObjectOutcome {
    Settled,
    /// It cannot be scanned.
    Refused,
    /// Its scan failed, and will be repeated.
    Postponed,
    /// It is left for the next sweep.
    Error,
}

/// What outlives a bucket's actor.
pub(crate) struct Bucket {
    pub(crate) settings: BucketSettings,
    pub(crate) status: Arc<ActorStatus>,
    /// Keys that events have named, oldest first.
    announced: Watched<VecDeque<String>>,
    /// Those among them that had to be left. The next sweep takes them even if it lists none.
    missed: Mutex<BTreeSet<String>>,
    sweep_wanted: Notify,
    pub(crate) decision_made: Notify,
}

impl Bucket {
    pub(crate) fn new(settings: BucketSettings, status: Arc<ActorStatus>) -> Self {
        let (announced, missed, sweep_wanted, decision_made) = Default::default();
        Self { settings, status, announced, missed, sweep_wanted, decision_made }
    }
}

#[derive(Clone)]
pub(crate) struct BucketActor {
    pub(crate) bucket: Arc<Bucket>,
    pub(crate) cordon: Cordon,
    pub(crate) network: Rc<dyn AwsConnector>,
    pub(crate) retries: RetrySchedule,
}

/// A bucket's actor, once it has reached its store.
struct ConnectedBucket {
    bucket: Arc<Bucket>,
    cordon: Cordon,
    s3: S3,
    features: StoreFeatures,
    retries: RetrySchedule,
    /// A record that was settled under another is settled again.
    settings_hash: Hash,
    /// The keys under way. One task at a time works on each.
    claimed: Watched<HashSet<String>>,
}

impl Actor for BucketActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.spawn(self.clone().run().into_actor(self));
    }
}

impl BucketActor {
    async fn run(self) {
        let Self { bucket, cordon, network, retries } = self;
        let BucketSettings { name, address, tag, sweep_interval, .. } = &bucket.settings;
        for outcome in ObjectOutcome::VARIANTS {
            cordon.metrics().count_objects(name, outcome.into(), 0);
        }
        cordon.metrics().observe_sweep(name, None);
        bucket.status.set_state("sweeping");
        let (s3, sqs) = (S3::new(&*network, address), Sqs::new(&*network, address));
        let features = loop {
            match StoreFeatures::of(&s3, address).await {
                Ok(features) => break features,
                Err(error) => bucket.report_outage(&error),
            }
            sleep(OUTAGE_PAUSE.min(*sweep_interval)).await;
        };
        for (problem, fix) in features.unsupported_settings(&s3, address, *tag).await {
            tracing::warn!(bucket = name, "{problem}; {fix}");
        }
        let settings_hash = bucket.settings.hash(features.has_versioning);
        let watcher = ConnectedBucket {
            bucket,
            cordon,
            s3,
            features,
            retries,
            settings_hash,
            claimed: Watched::default(),
        };
        tokio::join!(
            biased;
            watcher.follow_decisions(),
            watcher.keep_sweeping(),
            watcher.follow_events(),
            watcher.read_queue(sqs),
            watcher.listen_to_minio(),
        );
    }
}

impl Bucket {
    fn report(&self, problem: String) {
        tracing::warn!(bucket = self.settings.name, problem, "a bucket has a problem");
        self.status.set_error(problem);
    }

    fn report_outage(&self, error: &TransferError) {
        self.status.set_state("failing");
        self.report(format!("cannot list it: {}", error.message));
    }
}

impl ConnectedBucket {
    /// Gives a key's uploads whatever they still need. False if some of that is left for later.
    ///
    /// `listed` is what a listing said of the key.
    async fn process(&self, key: &str, listed: Option<&Stamp>) -> bool {
        self.claimed.until(|claimed| (!claimed.contains(key)).then_some(())).await;
        self.claimed.update(|claimed| claimed.insert(key.to_owned()));
        tracing::trace!(bucket = self.bucket.settings.name, "processing a key");
        // A withdrawal must not wait for a newer upload's quota or engines.
        let earlier = self.finish_moves(key).await;
        let current = match self.retry(async || self.scan_current(key, listed).await).await {
            Ok(Some(object)) => {
                self.finish_move(&self.version(key, &object.stamp), Some(object)).await
            }
            other => other.map(drop),
        };
        self.claimed.update(|claimed| claimed.remove(key));
        self.bucket.announced.update(|_| ());
        let Err(error) = earlier.and(current) else { return true };
        self.bucket.report(format!("{key:?}: {}", error.message));
        self.count(ObjectOutcome::Error);
        false
    }

    fn version(&self, key: &str, stamp: &Stamp) -> ObjectVersion {
        let BucketSettings { account, address, .. } = &self.bucket.settings;
        ObjectVersion {
            account: *account,
            bucket: address.bucket.clone(),
            key: key.to_owned(),
            stamp: stamp.digest(),
        }
    }

    fn record(&self, version: &ObjectVersion) -> Result<Option<ObjectRecord>, Error> {
        Ok(self.cordon.store().object(version)?)
    }

    fn need(&self, record: Option<&ObjectRecord>) -> Option<ObjectNeed> {
        ObjectRecord::need(
            record,
            self.settings_hash,
            self.cordon.max_upload_bytes(),
            self.cordon.now(),
        )
    }

    async fn retry<T>(
        &self,
        attempt: impl AsyncFn() -> Result<T, TransferError>,
    ) -> Result<T, TransferError> {
        TransferError::retry(&self.retries, attempt).await
    }

    fn count(&self, outcome: ObjectOutcome) {
        self.cordon.metrics().count_objects(&self.bucket.settings.name, outcome.into(), 1);
    }
}
