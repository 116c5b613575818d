//! What an operator may see and do. Nothing here sends a message to an actor.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use cordon_domain::{EngineKind, PerEngine, ScanId, Timestamp};
use cordon_engines::{Availability, EngineStatus};
use cordon_store::Store;

use super::Cordon;
use crate::capacity::Resource;
use crate::observe::Cell;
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
    pub totals: BTreeMap<ActorKind, usize>,
}

impl ActorFilter {
    fn matches(&self, view: &ActorView) -> bool {
        self.kind.is_none_or(|kind| kind == view.kind)
            && self.state.as_deref().is_none_or(|state| state == view.state)
            && self.parent.as_deref().is_none_or(|parent| Some(parent) == view.parent)
    }
}

impl Cordon {
    /// Long-lived actors first, then scans from the oldest.
    pub fn actors(&self, filter: &ActorFilter, offset: usize, limit: usize) -> ActorPage {
        let scans = self.system.live.all();
        let totals = ActorKind::ALL.into_iter().map(|kind| (kind, 0)).collect();
        let mut page = ActorPage { actors: Vec::new(), matching: 0, totals };
        for cell in self.system.long_lived_cells().chain(scans.iter().map(|live| &live.cell)) {
            *page.totals.entry(cell.kind).or_default() += 1;
            cell.read(|view| {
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

    pub fn actor(&self, id: &str) -> Result<ActorView, Error> {
        Ok(self.cell(id)?.view())
    }

    /// Ends the actor as a crash would, without spending its restart budget.
    pub async fn restart_actor(&self, id: &str) -> Result<ActorView, Error> {
        let cell: Arc<Cell> = self.cell(id)?;
        let before: u64 = cell.read(|view| view.restarts);
        cell.restart_requested.notify_one();
        let restarted = async {
            while cell.read(|view| view.restarts) == before && self.cell(id).is_ok() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        let _ = tokio::time::timeout(RESTART_CONFIRMATION, restarted).await;
        Ok(cell.view())
    }

    fn cell(&self, id: &str) -> Result<Arc<Cell>, Error> {
        let cell: Option<Arc<Cell>> = match ScanId::parse(id) {
            Some(scan) => self.system.live.by_id(scan).map(|live| Arc::clone(&live.cell)),
            None => {
                self.system.long_lived_cells().find(|cell| cell.read(|view| view.id == id)).cloned()
            }
        };
        cell.ok_or(Error::ActorNotFound)
    }

    pub fn engines(&self) -> PerEngine<EngineStatus> {
        PerEngine::from_fn(|engine| self.system.scanners[engine].status())
    }

    pub fn uses_test_signatures(&self) -> bool {
        self.system.scanners.virus.status().test_signatures
    }

    pub fn signature_age(&self, status: &EngineStatus) -> Option<Duration> {
        let built: Duration = status.signatures_built_at?.duration_since(UNIX_EPOCH).ok()?;
        Some(self.now().since(Timestamp(0) + built))
    }

    /// Webhooks that wait for a first attempt or a retry.
    pub fn webhook_backlog(&self) -> usize {
        self.system.webhook.cell.read(|view| view.queue_depth)
    }

    /// For backups and checks, which read the whole store and change nothing.
    pub fn store(&self) -> Arc<Store> {
        Arc::clone(&self.system.store)
    }

    pub fn render_metrics(&self) -> String {
        let (system, metrics) = (&self.system, &self.system.metrics);
        let gauge = |value: u64| i64::try_from(value).unwrap_or(i64::MAX);
        let held = |resource| system.capacity.held(resource, None);
        let depth = |cell: &Cell| cell.read(|view| view.queue_depth as u64);
        for (queue, waiting) in [
            ("scans", held(Resource::Scans)),
            ("uploads", held(Resource::Uploads)),
            ("waiting_requests", held(Resource::Waiters)),
            ("virus", depth(&system.pools.virus.slot.cell)),
            ("nsfw", depth(&system.pools.nsfw.slot.cell)),
            ("writer", depth(&system.writer.cell)),
            ("webhook", depth(&system.webhook.cell)),
        ] {
            metrics.queue_depth.get_or_create(&[("queue", queue)]).set(gauge(waiting));
        }
        metrics.signature_age.clear();
        for (engine, status) in self.engines().iter() {
            let label = [("engine", engine.as_str())];
            let ready: bool = status.availability == Availability::Ready;
            metrics.engine_ready.get_or_create(&label).set(ready.into());
            if let Some(age) = self.signature_age(status) {
                metrics.signature_age.get_or_create(&label).set(gauge(age.as_secs()));
            }
            if engine == EngineKind::Virus {
                metrics.test_signatures.set(status.test_signatures.into());
            }
        }
        metrics.spool_bytes.set(gauge(held(Resource::SpoolBytes)));
        metrics.disk_free_bytes.set(gauge(system.store.spool().free_bytes().unwrap_or(0)));
        metrics.render()
    }
}
