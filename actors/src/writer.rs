//! The only actor that changes the store. Whatever arrives during one sync shares the next.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{
    Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, SpawnHandle, WrapFuture,
};
use cordon_store::{Commit, CommitOutcome, OutboxEntry, Store};
use tokio::sync::{Mutex, oneshot};

use crate::support::metrics::Metrics;
use crate::support::status::ActorStatus;
use crate::support::storage::Storage;
use crate::support::supervision::Link;
use crate::{Clock, Disk, Error};

const MAX_GROUP: usize = 512;
const RECOVERY_PAUSE: Duration = Duration::from_millis(500);
const MAX_COMMIT_PAUSE: Duration = Duration::from_secs(2);

/// The reply is dropped unanswered only if the commit took no effect, so it is safe to ask again.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Write {
    commit: Commit,
    reply: oneshot::Sender<Result<CommitOutcome, Error>>,
}

impl Link<Writer> {
    /// Answers once the commit is on disk. An error means that it took no effect.
    pub(crate) async fn commit(&self, commit: Commit) -> Result<CommitOutcome, Error> {
        self.ask(|reply| Write { commit: commit.clone(), reply }).await
    }

    /// For work that was accepted, and so must outlast a full or failing disk.
    pub(crate) async fn commit_eventually(&self, commit: Commit) -> CommitOutcome {
        let mut pause = Duration::from_millis(50);
        loop {
            if let Ok(outcome) = self.commit(commit.clone()).await {
                return outcome;
            }
            tokio::time::sleep(pause).await;
            pause = MAX_COMMIT_PAUSE.min(pause * 2);
        }
    }
}

/// What every incarnation of the writer is built from.
pub(crate) struct WriterPorts {
    pub(crate) storage: Storage,
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) status: Arc<ActorStatus>,
    /// Hears of each notification that a commit leaves due.
    pub(crate) announce: Box<dyn Fn(OutboxEntry) + Send + Sync>,
    /// Held for the length of a group, so that a rebuilt writer cannot overtake the last one's.
    pub(crate) turn: Arc<Mutex<()>>,
}

pub(crate) struct Writer {
    ports: Arc<WriterPorts>,
    queue: VecDeque<Write>,
    is_busy: bool,
    probe: Option<SpawnHandle>,
}

impl Writer {
    pub(crate) fn new(ports: Arc<WriterPorts>) -> Self {
        Self { ports, queue: VecDeque::new(), is_busy: false, probe: None }
    }

    /// The group is taken only when its turn comes, after the mailbox has been emptied into it.
    fn schedule_group(&mut self, context: &mut Context<Self>) {
        if self.queue.is_empty() || std::mem::replace(&mut self.is_busy, true) {
            return;
        }
        let turn = self.ports.turn.clone().lock_owned().into_actor(self);
        let group = turn.then(|turn, writer, _| {
            let (group, ports) = (writer.take_group(), writer.ports.clone());
            let commit = move |store: &Store| {
                let _turn = turn;
                (ports.commit_group(store, group), store.needs_repair())
            };
            writer.ports.storage.offload(commit).into_actor(writer)
        });
        context.spawn(group.map(|(result, needs_repair), writer, context| {
            if result.is_err() || needs_repair {
                writer.probe_later(context);
            }
            writer.finish_group(result, context);
        }));
    }

    fn take_group(&mut self) -> Vec<Write> {
        let (size, status) = (self.queue.len().min(MAX_GROUP), &self.ports.status);
        tracing::trace!(size, "committing a group");
        status.set_state("committing");
        status.begin_work(format!("{size} commits"), self.ports.clock.now());
        status.set_queue_depth(self.queue.len() - size);
        self.queue.drain(..size).collect()
    }

    /// The store mends itself at its next commit. While it is closed no request gets as far as
    /// sending one, so the writer sends its own.
    fn probe_later(&mut self, context: &mut Context<Self>) {
        let probe = context.run_later(RECOVERY_PAUSE, |writer, context| {
            writer.handle(Write { commit: Commit::Barrier, reply: oneshot::channel().0 }, context);
        });
        if let Some(replaced) = self.probe.replace(probe) {
            context.cancel_future(replaced);
        }
    }

    fn finish_group(&mut self, result: Result<(), Error>, context: &mut Context<Self>) {
        let status = &self.ports.status;
        status.end_work();
        status.set_state(if result.is_ok() { "idle" } else { "failing" });
        if let Err(error) = result {
            let cause = match error {
                Error::Storage(cause) => cause,
                other => other.to_string(),
            };
            tracing::error!(cause, "a commit failed");
            status.set_error(cause);
        }
        self.is_busy = false;
        self.schedule_group(context);
    }
}

impl WriterPorts {
    /// Replies and announcements go out from here, not from the actor, so that they follow every
    /// commit that reaches the disk even if the actor is gone by then.
    fn commit_group(&self, store: &Store, group: Vec<Write>) -> Result<(), Error> {
        let (commits, replies): (Vec<Commit>, Vec<_>) =
            group.into_iter().map(|write| (write.commit, write.reply)).unzip();
        let started = Instant::now();
        let result = self.disk.commit(store, &commits).map_err(Error::from);
        self.metrics.observe_commit(started.elapsed(), result.is_ok());
        for (index, reply) in replies.into_iter().enumerate() {
            let outcome = result.as_ref().map(|outcomes| outcomes[index].clone());
            outcome.iter().flatten().flatten().for_each(|entry| (self.announce)(*entry));
            let _ = reply.send(outcome.map_err(Error::clone));
        }
        result.map(drop)
    }
}

impl Actor for Writer {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        // The writer before this one may have left a failed commit to roll back.
        self.probe_later(context);
        self.ports.status.set_state("idle");
    }
}

impl Handler<Write> for Writer {
    type Result = ();

    fn handle(&mut self, write: Write, context: &mut Context<Self>) {
        self.queue.push_back(write);
        self.ports.status.set_queue_depth(self.queue.len());
        self.schedule_group(context);
    }
}
