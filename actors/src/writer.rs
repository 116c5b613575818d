//! The only actor that changes the store. Whatever arrives during one sync shares the next.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use actix::{
    Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, SpawnHandle, WrapFuture,
};
use cordon_domain::Timestamp;
use cordon_store::{Commit, Outcome};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::Error;
use crate::system::System;
use crate::webhook::Due;

const MAX_GROUP: usize = 512;
/// To share a sync, a result may be held back for a tenth as long as its scan took, within these.
const SHORTEST_PATIENCE: Duration = Duration::from_millis(10);
const LONGEST_PATIENCE: Duration = Duration::from_millis(100);
const RESULTS_PER_QUEUED_FILE: usize = 4;
const RECOVERY_PAUSE: Duration = Duration::from_millis(500);

/// The reply is dropped unanswered only if the commit took no effect, so it is safe to ask again.
pub(crate) struct Write {
    pub(crate) commit: Commit,
    pub(crate) reply: oneshot::Sender<Result<Outcome, Error>>,
}

impl Message for Write {
    type Result = ();
}

pub(crate) struct Writer {
    system: Arc<System>,
    queue: VecDeque<Write>,
    busy: bool,
    /// When the least patient commit in the queue must go.
    due: Option<Instant>,
    linger: Option<SpawnHandle>,
    probe: Option<SpawnHandle>,
}

impl Writer {
    pub(crate) fn new(system: Arc<System>) -> Self {
        Self { system, queue: VecDeque::new(), busy: false, due: None, linger: None, probe: None }
    }

    /// A sync costs as much processor time as a small scan. While the engines still have a
    /// queue, holding the results back idles nothing, and lets more share one sync. An idle
    /// server never waits.
    fn consider_group(&mut self, context: &mut Context<Self>) {
        let Some(due) = self.due.filter(|_| !self.busy) else { return };
        let pause: Duration = due.saturating_duration_since(Instant::now());
        let pools = self.system.pools.iter();
        let backlog = pools.map(|(_, pool)| pool.slot.cell.read(|view| view.queue_depth)).max();
        if pause.is_zero() || Some(self.queue.len() / RESULTS_PER_QUEUED_FILE) >= backlog {
            self.schedule_group(context);
        } else if self.linger.is_none() {
            self.linger = Some(context.run_later(pause, |writer, context| {
                writer.linger = None;
                writer.schedule_group(context);
            }));
        }
    }

    /// The group is taken only when its turn comes, after the mailbox has been emptied into it.
    fn schedule_group(&mut self, context: &mut Context<Self>) {
        self.busy = true;
        self.stop_lingering(context);
        let turn = Arc::clone(&self.system.commit_turn).lock_owned().into_actor(self);
        let group = turn.then(|turn, writer, _| {
            let group: Vec<Write> = writer.take_group();
            let (system, on_thread) = (Arc::clone(&writer.system), Arc::clone(&writer.system));
            let commit = move || {
                let _turn = turn;
                let result: Result<(), Error> = commit_group(&on_thread, group);
                on_thread.store.catch_up();
                (result, on_thread.store.needs_repair())
            };
            async move { system.offload(commit).await }.into_actor(writer)
        });
        context.spawn(group.map(|(result, needs_repair), writer, context| {
            if result.is_err() || needs_repair {
                writer.probe_later(context);
            }
            writer.finish_group(result, context);
        }));
    }

    fn stop_lingering(&mut self, context: &mut Context<Self>) {
        if let Some(timer) = self.linger.take() {
            context.cancel_future(timer);
        }
    }

    fn take_group(&mut self) -> Vec<Write> {
        let size: usize = self.queue.len().min(MAX_GROUP);
        self.due = (self.queue.len() > size).then(Instant::now);
        tracing::trace!(size, "committing a group");
        let (cell, now) = (&self.system.writer.cell, self.system.now());
        cell.set_state("committing", now);
        cell.begin_work(format!("{size} commits"), now);
        cell.set_queue_depth(self.queue.len() - size);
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
        let (cell, now) = (&self.system.writer.cell, self.system.now());
        cell.end_work();
        cell.set_state(if result.is_ok() { "idle" } else { "failing" }, now);
        if let Err(error) = result {
            let cause: String = match error {
                Error::Storage(cause) => cause,
                other => other.to_string(),
            };
            tracing::error!(cause, "a commit failed");
            cell.set_error(cause, now);
        }
        self.busy = false;
        self.consider_group(context);
    }
}

/// Zero, but for what merely records the end of work that has already waited in a queue.
fn patience(commit: &Commit, now: Timestamp) -> Duration {
    match commit {
        Commit::Admit { scan, .. } | Commit::Advance(scan)
            if scan.is_finished() && !scan.deduplicated =>
        {
            let taken = scan.file.as_ref().map(|file| now.since(file.received_at));
            (taken.unwrap_or_default() / 10).clamp(SHORTEST_PATIENCE, LONGEST_PATIENCE)
        }
        Commit::RecordAttempt { .. } => SHORTEST_PATIENCE,
        _ => Duration::ZERO,
    }
}

/// Replies and announcements go out from here, not from the actor, so that they follow every
/// commit that reaches the disk even if the actor is gone by then.
fn commit_group(system: &System, group: Vec<Write>) -> Result<(), Error> {
    let (commits, replies): (Vec<Commit>, Vec<_>) =
        group.into_iter().map(|write| (write.commit, write.reply)).unzip();
    let started = std::time::Instant::now();
    let result = system.disk.commit(&system.store, &commits).map_err(Error::from);
    system.metrics.observe_commit(started.elapsed(), result.is_ok());
    match result {
        Ok(outcomes) => {
            for (reply, outcome) in replies.into_iter().zip(outcomes) {
                if let Ok(Some(entry)) = outcome {
                    system.webhook.link.tell(Due(entry));
                }
                let _ = reply.send(Ok(outcome));
            }
            Ok(())
        }
        Err(error) => {
            for reply in replies {
                let _ = reply.send(Err(error.clone()));
            }
            Err(error)
        }
    }
}

impl Actor for Writer {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        // The writer before this one may have left a failed commit to roll back.
        self.probe_later(context);
        self.system.writer.cell.set_state("idle", self.system.now());
    }
}

impl Handler<Write> for Writer {
    type Result = ();

    fn handle(&mut self, write: Write, context: &mut Context<Self>) {
        let due: Instant = Instant::now() + patience(&write.commit, self.system.now());
        if self.due.is_none_or(|earliest| due < earliest) {
            self.due = Some(due);
            self.stop_lingering(context);
        }
        self.queue.push_back(write);
        self.system.writer.cell.set_queue_depth(self.queue.len());
        self.consider_group(context);
    }
}
