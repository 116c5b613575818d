//! Starting the actors that work of their own accord: the janitor, the lookout, the feeds and the buckets.

use std::any::Any;
use std::rc::Rc;
use std::sync::Arc;

use actix::Arbiter;
use actix::{Actor, Context};
use tokio::sync::oneshot;

use super::Cordon;
use crate::bucket::{Bucket, BucketActor};
use crate::janitor::Janitor;
use crate::lookout::Lookout;
use crate::support::status::ActorStatus;
use crate::support::supervision::{Child, Link, permanent};
use crate::{ActorKind, AwsConnector, AwsNetwork, BucketSettings};
use crate::{FeedSettings, Feeds};

impl Cordon {
    /// They run until what it returns is dropped. Call it once.
    pub fn start_background(
        &self,
        buckets: Vec<BucketSettings>,
        network: AwsNetwork,
        feeds: Feeds,
    ) -> oneshot::Sender<()> {
        let janitor = ActorStatus::top_level(&self.0.clock, ActorKind::Janitor);
        let lookout = ActorStatus::top_level(&self.0.clock, ActorKind::Lookout);
        let status_of = |feed: &FeedSettings| {
            ActorStatus::new(&self.0.clock, format!("feed-{}", feed.name), ActorKind::Feed, None)
        };
        let feeds = feeds.into_actors(self, status_of);
        let of_feeds = feeds.iter().map(|feed| feed.status.clone());
        self.0.background_statuses.get_or_init(|| {
            [janitor.clone(), lookout.clone()].into_iter().chain(of_feeds).collect()
        });
        self.add_buckets(buckets);
        let ((stop, stopped), cordon) = (oneshot::channel(), self.clone());
        // They read the store, which the other actors' thread must not wait for.
        Arbiter::new().spawn_fn(move || {
            let network: Rc<dyn AwsConnector> = Rc::new(network);
            let children = (
                cordon.start_buckets(network.clone()),
                cordon.keep_running(
                    janitor.clone(),
                    Janitor {
                        cordon: cordon.clone(),
                        status: janitor,
                        retention: cordon.0.settings.retention,
                    },
                ),
                cordon.keep_running(
                    lookout.clone(),
                    Lookout {
                        cordon: cordon.clone(),
                        status: lookout,
                        lookback: cordon.0.settings.lookback,
                        network,
                    },
                ),
                Vec::from_iter(
                    feeds.into_iter().map(|feed| cordon.keep_running(feed.status.clone(), feed)),
                ),
            );
            actix::spawn(async move { drop((stopped.await, children)) });
        });
        stop
    }

    /// From now on their events are taken. Only the first call counts.
    pub fn add_buckets(&self, buckets: Vec<BucketSettings>) {
        let describe = |settings: BucketSettings| {
            let id = format!("bucket-{}", settings.name);
            Arc::new(Bucket::new(
                settings,
                ActorStatus::new(&self.0.clock, id, ActorKind::Bucket, None),
            ))
        };
        self.0.buckets.get_or_init(|| buckets.into_iter().map(describe).collect());
    }

    /// The buckets' actors run on this thread, until what it returns is dropped.
    pub fn start_buckets(&self, network: Rc<dyn AwsConnector>) -> impl Any + use<> {
        let start = |bucket: &Arc<Bucket>| {
            let actor = BucketActor {
                bucket: Arc::clone(bucket),
                cordon: self.clone(),
                network: Rc::clone(&network),
                retries: self.0.settings.transfer_retries.clone(),
            };
            self.0.supervisor.supervise(
                bucket.status.clone(),
                Link::default(),
                move || actor.clone(),
                permanent,
            )
        };
        Vec::from_iter(self.buckets().map(start))
    }

    fn keep_running<A: Actor<Context = Context<A>> + Clone>(
        &self,
        status: Arc<ActorStatus>,
        actor: A,
    ) -> Child {
        self.0.supervisor.supervise(status, Link::default(), move || actor.clone(), permanent)
    }
}
