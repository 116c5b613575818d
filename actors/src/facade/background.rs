//! Starting the actors that work of their own accord: the janitor and the buckets.

use std::any::Any;
use std::rc::Rc;
use std::sync::Arc;

use actix::Arbiter;
use tokio::sync::oneshot;

use super::Cordon;
use crate::bucket::{Bucket, BucketActor};
use crate::janitor::Janitor;
use crate::support::status::ActorStatus;
use crate::support::supervision::{Child, Link, permanent};
use crate::{ActorKind, AwsConnector, AwsNetwork, BucketSettings};

impl Cordon {
    /// They run until what it returns is dropped. Call it once.
    pub fn start_background(
        &self,
        buckets: Vec<BucketSettings>,
        network: AwsNetwork,
    ) -> oneshot::Sender<()> {
        let janitor = ActorStatus::top_level(&self.0.clock, ActorKind::Janitor);
        self.0.janitor_status.get_or_init(|| janitor.clone());
        self.add_buckets(buckets);
        let ((stop, stopped), cordon) = (oneshot::channel(), self.clone());
        // They read the store, which the other actors' thread must not wait for.
        Arbiter::new().spawn_fn(move || {
            let children = (cordon.start_buckets(Rc::new(network)), cordon.start_janitor(janitor));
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

    fn start_janitor(&self, status: Arc<ActorStatus>) -> Child {
        let janitor = Janitor {
            cordon: self.clone(),
            status: status.clone(),
            retention: self.0.settings.retention,
        };
        self.0.supervisor.supervise(status, Link::default(), move || janitor.clone(), permanent)
    }
}
