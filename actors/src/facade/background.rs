//! Starting the actors that work of their own accord: the janitor and the buckets.

use std::sync::Arc;

use actix::Arbiter;
use tokio::sync::oneshot;

use super::Cordon;
use crate::bucket::{Bucket, BucketActor};
use crate::janitor::Janitor;
use crate::support::status::ActorStatus;
use crate::support::supervision::{Child, Link, permanent};
use crate::{ActorKind, AwsNetwork, BucketSettings};

#[derive(Clone)]
pub(super) struct Background {
    janitor: Arc<ActorStatus>,
    pub(super) buckets: Vec<Arc<Bucket>>,
}

impl Background {
    pub(super) fn statuses(&self) -> impl Iterator<Item = &Arc<ActorStatus>> {
        std::iter::once(&self.janitor).chain(self.buckets.iter().map(|bucket| &bucket.status))
    }
}

impl Cordon {
    /// They run until what it returns is dropped. Only the first call counts.
    pub fn start_background(
        &self,
        buckets: Vec<BucketSettings>,
        network: AwsNetwork,
    ) -> oneshot::Sender<()> {
        let describe = |settings: BucketSettings| {
            let id: String = format!("bucket-{}", settings.name);
            Arc::new(Bucket::new(
                settings,
                ActorStatus::new(&self.0.clock, id, ActorKind::Bucket, None),
            ))
        };
        let janitor: Arc<ActorStatus> = ActorStatus::top_level(&self.0.clock, ActorKind::Janitor);
        let background =
            Background { janitor, buckets: buckets.into_iter().map(describe).collect() };
        let ((stop, stopped), cordon) = (oneshot::channel(), self.clone());
        if self.0.background.set(background.clone()).is_ok() {
            // They read the store, which the other actors' thread must not wait for.
            Arbiter::new().spawn_fn(move || {
                let buckets = background
                    .buckets
                    .into_iter()
                    .map(|it| cordon.start_bucket(it, network.clone()));
                let children: Vec<Child> =
                    buckets.chain([cordon.start_janitor(background.janitor)]).collect();
                actix::spawn(async move { drop((stopped.await, children)) });
            });
        }
        stop
    }

    fn start_janitor(&self, status: Arc<ActorStatus>) -> Child {
        let janitor = Janitor {
            cordon: self.clone(),
            status: Arc::clone(&status),
            retention: self.0.settings.retention,
        };
        self.0.supervisor.supervise(status, Link::default(), move || janitor.clone(), permanent)
    }

    fn start_bucket(&self, bucket: Arc<Bucket>, network: AwsNetwork) -> Child {
        let (cordon, status) = (self.clone(), Arc::clone(&bucket.status));
        let build = move || {
            BucketActor::new(
                Arc::clone(&bucket),
                cordon.clone(),
                &network,
                cordon.0.settings.transfer_retries.clone(),
            )
        };
        self.0.supervisor.supervise(status, Link::default(), build, permanent)
    }
}
