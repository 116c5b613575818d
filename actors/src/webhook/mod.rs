//! Delivers the outbox. The store is the truth; this actor keeps an index of it and one timer.

mod queue;

use std::sync::Arc;

use actix::{
    Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, SpawnHandle, StreamHandler,
    WrapFuture,
};
use cordon_domain::{
    Account, AccountId, Attempt, Notification, NotificationKey, RetrySchedule, Timestamp,
};
use cordon_store::{Commit, OutboxEntry, Refusal, Store};
use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio::time::Instant;

use self::queue::DeliveryQueue;
use crate::support::metrics::Metrics;
use crate::support::status::ActorStatus;
use crate::support::storage::Storage;
use crate::support::supervision::Link;
use crate::writer::Writer;
use crate::{Clock, Transport, WebhookRequest};

/// What every incarnation of the webhook actor is built from.
pub(crate) struct WebhookPorts {
    pub(crate) retries: RetrySchedule,
    pub(crate) max_sending: usize,
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) storage: Storage,
    pub(crate) writer: Link<Writer>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) status: Arc<ActorStatus>,
}

/// A commit has left this notification due.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Due(pub(crate) OutboxEntry);

/// The outbox no longer has anything of this account.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Erased(pub(crate) AccountId);

/// A turn at a notification is over; `next` is what the outbox holds for it now.
struct AttemptFinished {
    key: NotificationKey,
    next: Option<OutboxEntry>,
}

pub(crate) struct WebhookActor {
    ports: Arc<WebhookPorts>,
    queue: DeliveryQueue,
    timer: Option<(Instant, SpawnHandle)>,
    outgoing: Option<mpsc::UnboundedSender<OutboxEntry>>,
}

impl WebhookActor {
    pub(crate) fn new(ports: Arc<WebhookPorts>) -> Self {
        Self { queue: DeliveryQueue::new(ports.max_sending), ports, timer: None, outgoing: None }
    }

    /// Timers run on the monotonic clock, so setting the time of day back stalls no retry.
    fn schedule(&mut self, entry: OutboxEntry) {
        let wait = entry.due_at.since(self.ports.clock.now()).min(entry.planned_wait);
        self.queue.schedule(entry, Instant::now() + wait);
    }

    fn start_due(&mut self, context: &mut Context<Self>) {
        let now = Instant::now();
        tracing::trace!(backlog = self.queue.len(), "pumping");
        while let Some(outgoing) = &self.outgoing
            && let Some(entry) = self.queue.next(now)
        {
            let _ = outgoing.send(entry);
        }
        if let Some(due) = self.queue.earliest()
            && self.timer.is_none_or(|(set_for, _)| due < set_for)
        {
            let timer = context.run_later(due - now, |actor, context| {
                actor.timer = None;
                actor.start_due(context);
            });
            if let Some((_, replaced)) = self.timer.replace((due, timer)) {
                context.cancel_future(replaced);
            }
        }
        let (status, oldest) = (&self.ports.status, self.queue.oldest_sending());
        status.set_queue_depth(self.queue.len());
        status.set_state(if oldest.is_some() { "delivering" } else { "idle" });
        match oldest {
            Some((since, key)) => {
                let began =
                    self.ports.clock.now().0.saturating_sub((now - since).as_millis() as u64);
                status.begin_work(key.scan.scan.to_string(), Timestamp(began));
            }
            None => status.end_work(),
        }
    }
}

impl Actor for WebhookActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        // One stream with a waker for each delivery: the context would poll them all each time.
        let ((outgoing, mut entries), ports) = (mpsc::unbounded_channel(), self.ports.clone());
        let deliveries = futures_util::stream::poll_fn(move |task| entries.poll_recv(task))
            .map(move |entry| ports.clone().send_if_due(entry))
            .buffer_unordered(self.ports.max_sending);
        context.add_stream(deliveries);
        self.outgoing = Some(outgoing);

        let storage = self.ports.storage.clone();
        let load = async move { storage.read_with_retries(Store::outbox).await };
        context.wait(load.into_actor(self).map(|outbox, actor, context| {
            outbox.into_iter().for_each(|entry| actor.schedule(entry));
            actor.start_due(context);
        }));
    }
}

impl Handler<Due> for WebhookActor {
    type Result = ();

    fn handle(&mut self, Due(entry): Due, context: &mut Context<Self>) {
        self.schedule(entry);
        self.start_due(context);
    }
}

impl Handler<Erased> for WebhookActor {
    type Result = ();

    fn handle(&mut self, Erased(account): Erased, context: &mut Context<Self>) {
        self.queue.forget(account);
        self.start_due(context);
    }
}

impl StreamHandler<AttemptFinished> for WebhookActor {
    fn handle(
        &mut self,
        AttemptFinished { key, next }: AttemptFinished,
        context: &mut Context<Self>,
    ) {
        let news = self.queue.finish(key);
        next.into_iter().chain(news).for_each(|entry| self.schedule(entry));
        self.start_due(context);
    }
}

impl WebhookPorts {
    /// Sends the notification if the store still has it as the entry says.
    async fn send_if_due(self: Arc<Self>, entry: OutboxEntry) -> AttemptFinished {
        let key = entry.key;
        let load =
            move |store: &Store| Ok(store.notification(key)?.zip(store.account(key.scan.account)?));
        let next = match self.storage.read_with_retries(load).await {
            Some((stored, account)) if stored.delivery.turn == entry.turn => {
                match self.writer.commit_eventually(self.attempt(stored, &account).await).await {
                    Ok(mut due) => due.pop(),
                    Err(Refusal::Unreadable(_)) => Some(entry),
                    // Its scan was deleted meanwhile.
                    Err(_) => None,
                }
            }
            stored => stored.and_then(|(stored, _)| OutboxEntry::of(&stored)),
        };
        AttemptFinished { key, next }
    }

    /// Gives the commit that records what happened.
    async fn attempt(&self, notification: Notification, account: &Account) -> Commit {
        let Notification { key, id, url, body, delivery } = notification;
        let (started, at) = (Instant::now(), self.clock.now());
        let signature = account.webhook_signature(&id, at, &body);
        let reply = self
            .transport
            .post(WebhookRequest { url, id, unix_secs: at.unix_secs(), signature, body })
            .await;
        let taken = started.elapsed();
        let attempt = Attempt {
            at,
            duration_ms: taken.as_millis() as u64,
            status: reply.as_ref().ok().copied(),
            error: reply.err().map(|error| error.to_string()),
        };
        let delay = self.retries.delay_after(delivery.failures(), fastrand::f64());
        let outcome = match (attempt.succeeded(), delay) {
            (true, _) => "delivered",
            (false, Some(_)) => "retrying",
            (false, None) => "failed",
        };
        let (status, error) = (attempt.status, attempt.error.as_deref());
        tracing::info!(scan_id = %key.scan.scan, outcome, status, error, "webhook attempted");
        if !attempt.succeeded() {
            let answer = || format!("the receiver answered {}", status.unwrap_or_default());
            self.status.set_error(format!(
                "{} ({})",
                error.map_or_else(answer, str::to_owned),
                key.scan.scan
            ));
        }
        self.metrics.observe_webhook(outcome, taken);
        let retry_at = delay.map(|delay| at + taken + delay);
        Commit::RecordAttempt { key, turn: delivery.turn, attempt, retry_at }
    }
}
