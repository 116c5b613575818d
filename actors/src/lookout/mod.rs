//! Finds malware in files whose scans have ended: by their stored hashes after each change of
//! signatures, and by a rescan of the files themselves when an account asks.

mod lookback;
mod rescan;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, WrapFuture};

use crate::support::status::ActorStatus;
use crate::{AwsConnector, Cordon};

const ERROR_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Lookout {
    pub(crate) cordon: Cordon,
    pub(crate) status: Arc<ActorStatus>,
    pub(crate) lookback: Duration,
    pub(crate) network: Rc<dyn AwsConnector>,
}

impl Actor for Lookout {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.status.set_state("idle");
        let lookout = self.clone();
        let work =
            async move { _ = tokio::join!(lookout.keep_looking_back(), lookout.keep_rescanning()) };
        context.spawn(work.into_actor(self));
    }
}

impl Lookout {
    async fn pause_after(&self, problem: String) {
        tracing::error!("{problem}");
        self.status.set_error(problem);
        tokio::time::sleep(ERROR_PAUSE).await;
    }

    fn rest(&self) {
        self.status.set_state("idle");
        self.status.end_work();
    }
}
