//! Delivers the outbox. The store is the truth; this actor keeps an index of it and one timer.

mod queue;
mod transport;

use std::sync::Arc;

use actix::{
    Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, SpawnHandle, StreamHandler,
    WrapFuture,
};
use cordon_domain::{Attempt, Timestamp};
use cordon_store::{Commit, OutboxEntry, StoreError};
use futures_util::StreamExt;
use tokio::sync::mpsc;

use self::queue::{DeliveryQueue, MAX_SENDING};
pub use self::transport::HttpsTransport;
use crate::WebhookRequest;
use crate::system::{System, UNREADABLE_STORE_PAUSE};

/// A commit has left this webhook due.
pub(crate) struct Due(pub(crate) OutboxEntry);

impl Message for Due {
    type Result = ();
}

/// A turn at an entry is over; `next` is what the outbox holds for its scan now.
struct Handled {
    entry: OutboxEntry,
    next: Option<OutboxEntry>,
}

pub(crate) struct WebhookActor {
    system: Arc<System>,
    queue: DeliveryQueue,
    timer: Option<(Timestamp, SpawnHandle)>,
    outgoing: Option<mpsc::UnboundedSender<OutboxEntry>>,
}

impl WebhookActor {
    pub(crate) fn new(system: Arc<System>) -> Self {
        Self { system, queue: DeliveryQueue::default(), timer: None, outgoing: None }
    }

    fn pump(&mut self, context: &mut Context<Self>) {
        let now: Timestamp = self.system.now();
        tracing::trace!(backlog = self.queue.len(), "pumping");
        while let Some(outgoing) = &self.outgoing
            && let Some(entry) = self.queue.next(now)
        {
            let _ = outgoing.send(entry);
        }
        if let Some(due_at) = self.queue.earliest()
            && self.timer.is_none_or(|(set_for, _)| due_at < set_for)
        {
            let timer = context.run_later(self.system.timer_delay(due_at), |actor, context| {
                actor.timer = None;
                actor.pump(context);
            });
            if let Some((_, replaced)) = self.timer.replace((due_at, timer)) {
                context.cancel_future(replaced);
            }
        }
        let cell = &self.system.webhook.cell;
        cell.set_queue_depth(self.queue.len());
        cell.set_state(if self.queue.sending() > 0 { "delivering" } else { "idle" }, now);
        match self.queue.oldest_sending() {
            Some((since, entry)) => cell.begin_work(entry.key.scan.to_string(), since),
            None => cell.end_work(),
        }
    }
}

impl Actor for WebhookActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        // One stream with a waker for each delivery: the context would poll them all each time.
        let (outgoing, mut entries) = mpsc::unbounded_channel();
        let system: Arc<System> = Arc::clone(&self.system);
        let deliveries = futures_util::stream::poll_fn(move |task| entries.poll_recv(task))
            .map(move |entry| handle(Arc::clone(&system), entry))
            .buffer_unordered(MAX_SENDING);
        context.add_stream(deliveries);
        self.outgoing = Some(outgoing);

        let system: Arc<System> = Arc::clone(&self.system);
        let load = async move {
            loop {
                let store = Arc::clone(&system.store);
                match system.offload(move || store.outbox()).await {
                    Ok(outbox) => return outbox,
                    Err(error) => tracing::error!(%error, "cannot read the outbox"),
                }
                tokio::time::sleep(UNREADABLE_STORE_PAUSE).await;
            }
        };
        context.wait(load.into_actor(self).map(|outbox, actor, context| {
            outbox.into_iter().for_each(|entry| actor.queue.schedule(entry));
            actor.pump(context);
        }));
    }
}

impl Handler<Due> for WebhookActor {
    type Result = ();

    fn handle(&mut self, Due(entry): Due, context: &mut Context<Self>) {
        self.queue.schedule(entry);
        self.pump(context);
    }
}

impl StreamHandler<Handled> for WebhookActor {
    fn handle(&mut self, Handled { entry, next }: Handled, context: &mut Context<Self>) {
        self.queue.finish(entry);
        next.into_iter().for_each(|next| self.queue.schedule(next));
        self.pump(context);
    }
}

async fn handle(system: Arc<System>, entry: OutboxEntry) -> Handled {
    let stored = attempt(&system, entry).await.and_then(|()| system.store.scan(entry.key));
    let next: Option<OutboxEntry> = match stored {
        Ok(scan) => scan.as_ref().and_then(OutboxEntry::of),
        Err(error) => {
            tracing::error!(scan_id = %entry.key.scan, %error, "cannot read a webhook");
            Some(OutboxEntry { due_at: system.now() + UNREADABLE_STORE_PAUSE, ..entry })
        }
    };
    Handled { entry, next }
}

/// Sends the webhook if the store still says that it is due, and records what happened.
async fn attempt(system: &System, entry: OutboxEntry) -> Result<(), StoreError> {
    let (key, started) = (entry.key, system.now());
    let (Some(scan), Some(account)) = (system.store.scan(key)?, system.store.account(key.account)?)
    else {
        return Ok(());
    };
    let (Some(delivery), Some(url), Some(body)) =
        (&scan.delivery, &scan.webhook_url, scan.webhook_body())
    else {
        return Ok(());
    };
    if delivery.due_at().is_none_or(|due_at| due_at > started) {
        return Ok(());
    }
    let id: String = scan.webhook_id();
    let signature: String = account.webhook_signature(&id, started, &body);
    let request =
        WebhookRequest { url: url.clone(), id, unix_secs: started.unix_secs(), signature, body };
    let reply: Result<u16, String> = system.transport.post(request).await;

    let now: Timestamp = system.now();
    let attempt = Attempt {
        at: started,
        duration_ms: now.0.saturating_sub(started.0),
        status: reply.as_ref().ok().copied(),
        error: reply.err(),
    };
    let delay = system.settings.webhook_retries.delay_after(delivery.failures(), fastrand::f64());
    let outcome: &'static str = match (attempt.succeeded(), delay) {
        (true, _) => "delivered",
        (false, Some(_)) => "retrying",
        (false, None) => "failed",
    };
    let (status, error) = (attempt.status, attempt.error.as_deref());
    tracing::info!(scan_id = %key.scan, outcome, status, error, "webhook attempted");
    system.metrics.observe_webhook(outcome, now.since(started));
    let retry_at: Option<Timestamp> = delay.map(|delay| now + delay);
    let record = Commit::RecordAttempt { key, turn: delivery.turn(), attempt, retry_at };
    // A refusal means that the scan was deleted meanwhile.
    let _ = system.commit_eventually(record).await;
    Ok(())
}
