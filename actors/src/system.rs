//! What all actors share, and what survives any actor's crash.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use cordon_domain::{
    AccountId, CacheEntry, EngineKind, EngineResult, Hash, PerEngine, SigningKey, Timestamp,
};
use cordon_engines::{Availability, CacheRule};
use cordon_store::{Commit, Outcome, Store};
use tokio::sync::oneshot;

use crate::capacity::{Capacity, Resource};
use crate::ids::IdSource;
use crate::live::LiveScans;
use crate::observe::{ActorKind, Cell};
use crate::pool::{Pool, PoolShared};
use crate::registry::Registry;
use crate::supervision::{Child, Link, permanent, supervise};
use crate::watched::Watched;
use crate::webhook::WebhookActor;
use crate::writer::{Write, Writer};
use crate::{Clock, Disk, Error, Metrics, Ports, Scanner, Settings, Transport};

/// A long timer is rechecked this often, in case the time of day has been changed.
const MAX_TIMER: Duration = Duration::from_secs(60);
pub(crate) const UNREADABLE_STORE_PAUSE: Duration = Duration::from_secs(1);
const MAX_COMMIT_PAUSE: Duration = Duration::from_secs(2);

/// A long-lived actor's address and published state.
pub(crate) struct Slot<A: actix::Actor> {
    pub(crate) link: Link<A>,
    pub(crate) cell: Arc<Cell>,
}

impl<A: actix::Actor> Slot<A> {
    pub(crate) fn new(kind: ActorKind) -> Self {
        Self { link: Link::default(), cell: Cell::top_level(kind) }
    }
}

pub(crate) struct System {
    pub(crate) settings: Settings,
    pub(crate) store: Arc<Store>,
    clock: Arc<dyn Clock>,
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) scanners: PerEngine<Arc<dyn Scanner>>,
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) upload_key: SigningKey,

    pub(crate) writer: Slot<Writer>,
    pub(crate) registry: Slot<Registry>,
    pub(crate) webhook: Slot<WebhookActor>,
    pub(crate) pools: PerEngine<PoolShared>,

    pub(crate) live: LiveScans,
    pub(crate) capacity: Arc<Capacity>,
    pub(crate) ids: IdSource,
    pub(crate) metrics: Metrics,
    /// Held for the length of a group commit, so that a rebuilt writer cannot overtake the
    /// last commit of the one before it.
    pub(crate) commit_turn: Arc<tokio::sync::Mutex<()>>,
    /// Set when the process is about to exit, so that waiting requests answer now.
    pub(crate) closing: Watched<bool>,
    /// Why the process must exit, once it must.
    pub(crate) failure: Watched<Option<String>>,
}

impl System {
    pub(crate) fn new(settings: Settings, ports: Ports, upload_key: SigningKey) -> Self {
        Self {
            store: ports.store,
            clock: ports.clock,
            disk: ports.disk,
            scanners: ports.scanners,
            transport: ports.transport,
            upload_key,
            writer: Slot::new(ActorKind::Writer),
            registry: Slot::new(ActorKind::Registry),
            webhook: Slot::new(ActorKind::Webhook),
            pools: PerEngine::from_fn(|engine| PoolShared::new(engine, settings.workers[engine])),
            live: LiveScans::default(),
            capacity: Capacity::new(settings.limits.clone()),
            ids: IdSource::default(),
            metrics: Metrics::new(),
            commit_turn: Arc::default(),
            closing: Watched::default(),
            failure: Watched::default(),
            settings,
        }
    }

    /// Starts the long-lived actors on the current thread.
    pub(crate) fn spawn_actors(self: &Arc<Self>) -> Vec<Child> {
        let mut children: Vec<Child> = vec![self.spawn(&self.writer, Writer::new)];
        for (engine, pool) in self.pools.iter() {
            children.push(self.spawn(&pool.slot, move |system| Pool::new(system, engine)));
        }
        children.push(self.spawn(&self.webhook, WebhookActor::new));
        children.push(self.spawn(&self.registry, Registry::new));
        children
    }

    fn spawn<A: actix::Actor<Context = actix::Context<A>>>(
        self: &Arc<Self>,
        slot: &Slot<A>,
        build: impl Fn(Arc<Self>) -> A + 'static,
    ) -> Child {
        let system: Arc<Self> = Arc::clone(self);
        let build = move || build(Arc::clone(&system));
        supervise(Arc::clone(self), Arc::clone(&slot.cell), slot.link.clone(), build, permanent)
    }

    pub(crate) fn long_lived_cells(&self) -> impl Iterator<Item = &Arc<Cell>> {
        let pools = self.pools.iter().flat_map(|(_, pool)| pool.cells());
        [&self.registry.cell, &self.writer.cell, &self.webhook.cell].into_iter().chain(pools)
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// How long to set a timer for. It may end before `at`, so its handler must look at the time.
    pub(crate) fn timer_delay(&self, at: Timestamp) -> Duration {
        at.since(self.now()).min(MAX_TIMER)
    }

    pub(crate) fn fail(&self, reason: String) {
        self.failure.update(|failure| _ = failure.get_or_insert(reason));
    }

    /// Answers once the commit is on disk. An error means that it took no effect.
    pub(crate) async fn commit(&self, commit: Commit) -> Result<Outcome, Error> {
        self.writer.link.ask(|reply| Write { commit: commit.clone(), reply }).await
    }

    /// For work that was accepted, and so must outlast a full or failing disk.
    pub(crate) async fn commit_eventually(&self, commit: Commit) -> Outcome {
        let mut pause = Duration::from_millis(50);
        loop {
            if let Ok(outcome) = self.commit(commit.clone()).await {
                return outcome;
            }
            tokio::time::sleep(pause).await;
            pause = MAX_COMMIT_PAUSE.min(pause * 2);
        }
    }

    /// Runs blocking work off this thread. Its panic is the caller's.
    pub(crate) async fn offload<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (reply, answer) = oneshot::channel();
        self.disk.offload(Box::new(move || {
            let _ = reply.send(std::panic::catch_unwind(AssertUnwindSafe(work)));
        }));
        match answer.await {
            Ok(Ok(value)) => value,
            Ok(Err(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and takes this task with it.
            Err(_) => std::future::pending().await,
        }
    }

    /// The account's cached results for a file that the engines still stand behind.
    pub(crate) fn cached(
        &self,
        account: AccountId,
        file: &Hash,
    ) -> PerEngine<Option<EngineResult>> {
        // A cache that cannot be read only costs a scan.
        let mut entry: CacheEntry = self.store.cache_entry(account, file).unwrap_or_default();
        PerEngine::from_fn(|engine| {
            let cached = entry[engine].take()?;
            let rule: CacheRule = self.scanners[engine].cache_rule()?;
            let fresh: bool = rule.max_age.is_none_or(|age| self.now().since(cached.at) < age);
            (fresh && cached.result.fingerprint == Some(rule.fingerprint)).then_some(cached.result)
        })
    }

    /// Beside the reserve for the database, an account must leave a quarter as much as it holds, so
    /// that it cannot fill a small disk against everyone else.
    pub(crate) fn require_disk_space(&self, account: AccountId) -> Result<(), Error> {
        let free: u64 = self.store.spool().free_bytes()?;
        let held: u64 = self.capacity.held(Resource::SpoolBytes, Some(account));
        let needed: u64 = self.settings.limits.min_free_disk_bytes.saturating_add(held / 4);
        if free < needed { Err(Error::DiskFull) } else { Ok(()) }
    }

    pub(crate) fn is_down_past_grace(&self, engine: EngineKind) -> bool {
        matches!(self.scanners[engine].availability(),
            Availability::Down(outage) if outage >= self.settings.outage_grace)
    }
}
