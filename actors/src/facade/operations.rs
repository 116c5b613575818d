//! What an operator may see and do. Nothing here sends a message to an actor.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use cordon_domain::{EngineKind, PerEngine, ScanId, Timestamp};
use cordon_engines::{Availability, EngineStatus, SignatureWarning};
use cordon_store::{Commit, Store};
use futures_util::future::join;

use super::editor::AuditEntry;
use super::{AuditedCordon, Cordon};
use crate::support::capacity::Resource;
use crate::support::status::ActorStatus;
use crate::{ActorKind, ActorView, Error};

/// How long a restart's reply waits to show the new incarnation.
const RESTART_CONFIRMATION: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct ActorFilter {
    pub kind: Option<ActorKind>,
    pub state: Option<String>,
    pub parent: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ActorPage {
    pub actors: Vec<ActorView>,
    /// How many pass the filter, on all pages.
    pub matching: usize,
    /// How many of each kind are alive, whatever the filter.
    pub totals: Vec<(ActorKind, usize)>,
}

impl ActorFilter {
    fn matches(&self, view: &ActorView) -> bool {
        self.kind.is_none_or(|kind| kind == view.kind)
            && self.state.as_deref().is_none_or(|state| state == view.state)
            && self
                .parent
                .as_ref()
                .is_none_or(|parent| view.parent.is_some_and(|id| id.to_string() == *parent))
    }
}

impl Cordon {
    /// Long-lived actors first, then scans from the oldest.
    pub fn actors(&self, filter: &ActorFilter, offset: usize, limit: usize) -> ActorPage {
        let scans = self.0.live.all();
        let totals = self.actor_kinds().into_iter().map(|kind| (kind, 0)).collect();
        let mut page = ActorPage { actors: Vec::new(), matching: 0, totals };
        for actor in self.long_lived_actors().chain(scans.iter().map(|live| &live.status)) {
            page.totals
                .iter_mut()
                .for_each(|(kind, total)| *total += usize::from(*kind == actor.kind));
            actor.read(|view| {
                if filter.matches(view) {
                    if page.matching >= offset && page.actors.len() < limit {
                        page.actors.push(view.clone());
                    }
                    page.matching += 1;
                }
            });
        }
        page
    }

    pub fn actor_kinds(&self) -> Vec<ActorKind> {
        ActorKind::all(&self.0.pools.kinds().collect::<Vec<EngineKind>>())
    }

    fn long_lived_actors(&self) -> impl Iterator<Item = &Arc<ActorStatus>> {
        let pools = self.0.pools.values().flat_map(|pool| pool.statuses());
        [&self.0.registry_status, &self.0.writer_status, &self.0.webhook_status]
            .into_iter()
            .chain(pools)
            .chain(self.0.background_statuses.get().into_iter().flatten())
            .chain(self.buckets().map(|bucket| &bucket.status))
    }

    pub fn actor(&self, id: &str) -> Result<ActorView, Error> {
        Ok(self.actor_status(id)?.view())
    }

    fn actor_status(&self, id: &str) -> Result<Arc<ActorStatus>, Error> {
        let actor = match ScanId::parse(id) {
            Some(scan) => self.0.live.by_id(scan).map(|live| live.status.clone()),
            None => {
                self.long_lived_actors().find(|actor| actor.read(|view| view.id == id)).cloned()
            }
        };
        actor.ok_or(Error::ActorNotFound)
    }

    pub fn engines(&self) -> PerEngine<EngineStatus> {
        self.0.pools.map(|_, pool| pool.engine_status())
    }

    /// It changes with any engine's signatures, rules or model.
    pub fn engines_fingerprint(&self) -> u64 {
        let rules = self.0.pools.values().filter_map(|pool| pool.scanner().cache_rule());
        rules.fold(0, |all, rule| all ^ rule.fingerprint.0)
    }

    /// Set while an engine lacks the official signatures.
    pub fn warning(&self) -> Option<SignatureWarning> {
        self.0.pools.values().find_map(|pool| pool.engine_status().warning)
    }

    pub fn signature_age(&self, status: &EngineStatus) -> Option<Duration> {
        let built = status.signatures_built_at?.duration_since(UNIX_EPOCH).ok()?;
        Some(self.now().since(Timestamp(0) + built))
    }

    /// Webhooks that wait for a first attempt or a retry.
    pub fn webhook_backlog(&self) -> usize {
        self.0.webhook_status.read(|view| view.queue_depth)
    }

    /// For backups and checks, which read the whole store and change nothing.
    pub fn store(&self) -> Arc<Store> {
        self.0.store.clone()
    }

    pub fn render_metrics(&self) -> String {
        let (facade, metrics) = (&self.0, self.metrics());
        let gauge = |value: u64| i64::try_from(value).unwrap_or(i64::MAX);
        let held = |resource| facade.capacity.held(resource, None);
        let depth = |actor: &ActorStatus| actor.read(|view| view.queue_depth as u64);
        for (queue, waiting) in [
            ("scans", held(Resource::Scans)),
            ("uploads", held(Resource::Uploads)),
            ("waiting_requests", held(Resource::Waiters)),
            ("writer", depth(&facade.writer_status)),
            ("webhook", depth(&facade.webhook_status)),
        ]
        .into_iter()
        .chain(facade.pools.iter().map(|(engine, pool)| (engine.0, depth(&pool.ports.status))))
        {
            metrics.queue_depth.get_or_create(&[("queue", queue)]).set(gauge(waiting));
        }
        metrics.signature_age.clear();
        for (engine, status) in self.engines().iter() {
            let label = [("engine", engine.0)];
            let ready = status.availability == Availability::Ready;
            metrics.engine_ready.get_or_create(&label).set(ready.into());
            if let Some(age) = self.signature_age(status) {
                metrics.signature_age.get_or_create(&label).set(gauge(age.as_secs()));
            }
        }
        metrics
            .rejected_signature_files
            .set(gauge(self.engines().values().map(|status| status.rejected_files as u64).sum()));
        metrics.test_signatures.set(self.warning().is_some().into());
        metrics.memory_budget_bytes.set(gauge(facade.memory.total_bytes()));
        metrics.spool_bytes.set(gauge(held(Resource::SpoolBytes)));
        metrics.disk_free_bytes.set(gauge(facade.store.spool().free_bytes().unwrap_or(0)));
        metrics.render()
    }
}

impl AuditedCordon {
    /// Ends the actor as a crash would, without spending its restart budget.
    pub async fn restart_actor(&self, id: &str) -> Result<ActorView, Error> {
        let actor = self.actor_status(id)?;
        let before = actor.read(|view| view.restarts);
        actor.restart_requested.notify_one();
        let restarted = async {
            while actor.read(|view| view.restarts) == before && self.actor_status(id).is_ok() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        // It changes no record, and must work while the writer itself is stuck.
        let entry = AuditEntry {
            action: "actor.restart",
            account: None,
            target: id.to_owned(),
            detail: None,
        };
        let editor = self.clone();
        let audited = actix::spawn(async move {
            editor.commit(entry, Commit::Barrier, Error::ActorNotFound).await
        });
        let _ = tokio::time::timeout(RESTART_CONFIRMATION, join(restarted, audited)).await;
        Ok(actor.view())
    }
}
