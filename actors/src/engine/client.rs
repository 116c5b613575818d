//! How scans and the facade reach a pool.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cordon_domain::{
    AccountId, CachedResult, CheckOptions, EngineResult, FileInfo, Hash, Timestamp,
};
use cordon_engines::{Availability, EngineStatus};
use cordon_store::Store;
use tokio::time::Instant;

use super::pool::{Pool, PoolPorts, PoolRequest};
use super::{JobOutcome, JobRequest};
use crate::Scanner;
use crate::support::status::ActorStatus;
use crate::support::supervision::Link;

/// About how long an engine takes to come back, which it cannot tell itself.
const USUAL_OUTAGE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct PoolClient {
    pub(crate) link: Link<Pool>,
    pub(crate) ports: Arc<PoolPorts>,
    next_ticket: Arc<AtomicU64>,
}

/// A scan's claim on a job. A job is cancelled, or its result forgotten, with its last ticket.
pub(crate) struct JobTicket {
    id: u64,
    pool: Link<Pool>,
}

impl PoolClient {
    pub(crate) fn new(ports: PoolPorts) -> Self {
        Self { link: Link::default(), ports: Arc::new(ports), next_ticket: Arc::default() }
    }

    pub(crate) fn ticket(&self) -> JobTicket {
        JobTicket { id: self.next_ticket.fetch_add(1, Ordering::Relaxed), pool: self.link.clone() }
    }

    /// A file that needs no work of the engine's never joins the queue.
    pub(crate) async fn scan(&self, order: impl Fn() -> JobRequest) -> JobOutcome {
        let (started, JobRequest { content, options, .. }) = (Instant::now(), order());
        match self.ports.engine.scanner.scan_if_trivial(content, options).await {
            Some(result) => {
                self.ports.supervisor.metrics.observe_stage(self.ports.kind.0, started.elapsed());
                JobOutcome::Result(result)
            }
            None => self.link.ask(|reply| PoolRequest::Submit(order(), reply)).await,
        }
    }

    /// The account's cached result for a file, if the engine still stands behind it. It blocks.
    pub(crate) fn cached(
        &self,
        store: &Store,
        account: AccountId,
        file: &Hash,
        options: &CheckOptions,
        now: Timestamp,
    ) -> Option<EngineResult> {
        // A cache that cannot be read only costs a scan.
        let CachedResult { result, at } =
            store.cached_result(account, file, self.ports.kind).ok()??;
        let rule = self.ports.engine.scanner.cache_rule()?;
        let is_fresh = rule.max_age.is_none_or(|age| now.since(at) < age);
        (is_fresh && result.fingerprint == Some(options.fingerprint(rule.fingerprint)))
            .then_some(result)
    }

    /// How long the account should have to wait for this file's result.
    pub(crate) async fn estimate(&self, account: AccountId, file: &FileInfo) -> Duration {
        let is_ready = self.ports.engine.scanner.availability() == Availability::Ready;
        let queued =
            self.link.ask(|reply| PoolRequest::EstimateWait(account, file.clone(), reply)).await;
        if is_ready { queued } else { queued + USUAL_OUTAGE }
    }

    /// Whether such a file could only fail. One that has not arrived could be anything.
    pub(crate) fn is_down_for(&self, file: Option<&FileInfo>) -> bool {
        self.ports.is_down_past_grace()
            && file.is_none_or(|file| self.ports.engine.scanner.is_needed_for(&file.media_type))
    }

    /// For work that is no scan, and joins no queue.
    pub(crate) fn scanner(&self) -> &dyn Scanner {
        &*self.ports.engine.scanner
    }

    pub(crate) fn engine_status(&self) -> EngineStatus {
        self.ports.engine.scanner.status()
    }

    /// The pool's, then its workers'.
    pub(crate) fn statuses(&self) -> impl Iterator<Item = &Arc<ActorStatus>> {
        std::iter::once(&self.ports.status)
            .chain(self.ports.workers.iter().map(|(_, status)| status))
    }
}

impl JobTicket {
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// Puts the job ahead of its account's backlog.
    pub(crate) fn prioritize(&self) {
        self.pool.tell(PoolRequest::Prioritize(self.id));
    }
}

impl Drop for JobTicket {
    fn drop(&mut self) {
        self.pool.tell(PoolRequest::Cancel(self.id));
    }
}
