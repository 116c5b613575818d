//! Wiring the actors to each other, and resuming what the last process left.

use std::collections::HashSet;
use std::sync::Arc;

use cordon_domain::{EngineKind, Scan, SigningKey, UploadId};
use cordon_store::{Commit, Store, StoreError};
use parking_lot::Mutex;

use super::{Cordon, Facade};
use crate::engine::{Pool, PoolClient, PoolPorts};
use crate::intake::Intake;
use crate::registry::Registry;
use crate::scan::{HeldFile, LiveScans, ScanPorts, ScanSanitizer, ScanTransfers, SpooledUpload};
use crate::support::capacity::{Capacity, Resource};
use crate::support::status::{ActorKind, ActorStatus};
use crate::support::storage::Storage;
use crate::support::supervision::{Child, Link, Supervisor, permanent};
use crate::support::turns::Turns;
use crate::webhook::{Due, WebhookActor, WebhookPorts};
use crate::writer::{Writer, WriterPorts};
use crate::{Disk, Metrics, Ports, Settings, Transport, random_bytes};

impl Cordon {
    /// Starts the actors on the current thread, and resumes the unfinished scans and webhooks.
    pub fn start(settings: Settings, ports: Ports) -> Result<Self, StoreError> {
        let Ports { store, clock, disk, engines, sanitizer, memory, transport, transfer_client } =
            ports;
        let kinds: Vec<EngineKind> = engines.kinds().collect();
        let supervisor =
            Supervisor { metrics: Arc::new(Metrics::new(&kinds)), failure: Arc::default() };
        store.enforce_quotas(settings.enforces_quotas);
        let alarmed = supervisor.clone();
        store.on_damage(move |damage| alarmed.fail(damage.to_string()));
        let storage = Storage::new(store.clone(), disk.clone());
        let pools = engines.map(|kind, engine| {
            PoolClient::new(PoolPorts::new(
                kind,
                engine.clone(),
                &memory,
                &clock,
                &supervisor,
                &settings,
            ))
        });
        let capacity = Capacity::new(settings.limits.clone());
        let intake = Intake {
            max_bytes: settings.max_upload_bytes,
            min_free_disk_bytes: settings.limits.min_free_disk_bytes,
            rules: settings.rules,
            store: store.clone(),
            storage: storage.clone(),
            clock: clock.clone(),
            memory: memory.clone(),
            capacity: capacity.clone(),
            ids: Default::default(),
            pools: pools.clone(),
            metrics: supervisor.metrics.clone(),
        };
        let (intake, writer) = (Arc::new(intake), Link::default());
        let live = Arc::new(LiveScans::new(storage.clone(), clock.clone()));
        let local_jobs = engines.values().map(|engine| engine.saturating_jobs).min().unwrap_or(1);
        let scans = ScanPorts {
            rules: settings.rules,
            sanitizer: ScanSanitizer {
                sanitizer,
                intake: intake.clone(),
                turns: Turns::new(local_jobs, 2),
            },
            transfers: ScanTransfers::new(transfer_client, intake.clone(), &settings),
            clock: clock.clone(),
            storage: storage.clone(),
            writer: writer.clone(),
            pools: pools.clone(),
            live: live.clone(),
            metrics: supervisor.metrics.clone(),
        };
        let facade = Facade {
            intake,
            upload_key: upload_key(&store)?,
            capacity,
            ids: Default::default(),
            live,
            scans: Arc::new(scans),
            buckets: Default::default(),
            background_statuses: Default::default(),
            rescan_wanted: Default::default(),
            transport: transport.clone(),
            key_uses: Default::default(),
            closing: Default::default(),
            actors: Mutex::default(),
            writer,
            registry: Link::default(),
            registry_status: ActorStatus::top_level(&clock, ActorKind::Registry),
            writer_status: ActorStatus::top_level(&clock, ActorKind::Writer),
            webhook_status: ActorStatus::top_level(&clock, ActorKind::Webhook),
            settings,
            store,
            storage,
            clock,
            memory,
            supervisor,
            webhook: Link::default(),
            pools,
        };
        facade.recover()?;
        let webhook = facade.webhook.clone();
        let mut actors = vec![facade.start_writer(disk, webhook.clone())];
        actors.extend(facade.pools.values().map(|pool| facade.start_pool(pool)));
        actors.extend([facade.start_webhook(transport, webhook), facade.start_registry()]);
        *facade.actors.lock() = actors;
        Ok(Self(Arc::new(facade)))
    }
}

impl Facade {
    fn recover(&self) -> Result<(), StoreError> {
        self.store.spool().keep_free(self.settings.limits.min_free_disk_bytes);
        // A stop may have come before a decision had reached all of its file's scans.
        while self
            .store
            .commit(&[Commit::PropagateDecisions(self.clock.now())])?
            .iter()
            .all(Result::is_ok)
        {}
        let unfinished = self.store.unfinished_scans()?;
        let mut wanted: HashSet<UploadId> =
            unfinished.iter().flat_map(Scan::spooled_files).map(|file| file.upload).collect();
        let held = self.store.held_scans(|scan| {
            Vec::from_iter(
                scan.held_files().into_iter().map(|(file, until)| (scan.key, until, file.clone())),
            )
        })?;
        for (key, until, file) in held.into_iter().flatten() {
            wanted.insert(file.upload);
            let content = Arc::new(self.store.spool().reopen(&file));
            let _spool_bytes =
                self.capacity.force(key.account, Resource::SpoolBytes, file.size_bytes);
            self.live.held.insert(key, HeldFile { content, until, _spool_bytes });
        }
        let orphans = self.store.spool().remove_all_except(&wanted)?;
        if orphans > 0 || !unfinished.is_empty() {
            tracing::info!(resumed = unfinished.len(), orphans, "recovering from the last run");
        }
        for scan in unfinished {
            let take = |resource, amount| self.capacity.force(scan.key.account, resource, amount);
            let uploads = scan.spooled_files().into_iter().map(|file| SpooledUpload {
                content: Arc::new(self.store.spool().reopen(file)),
                spool_bytes: take(Resource::SpoolBytes, file.size_bytes),
                _file: take(Resource::Files, 1),
            });
            self.live.insert(
                scan.key,
                take(Resource::Scans, 1),
                uploads.map(Arc::new).collect(),
                true,
            );
        }
        Ok(())
    }

    fn start_writer(&self, disk: Arc<dyn Disk>, webhook: Link<WebhookActor>) -> Child {
        let ports = Arc::new(WriterPorts {
            storage: self.storage.clone(),
            disk,
            clock: self.clock.clone(),
            metrics: self.supervisor.metrics.clone(),
            status: self.writer_status.clone(),
            announce: Box::new(move |entry| webhook.tell(Due(entry))),
            turn: Arc::default(),
        });
        let build = move || Writer::new(ports.clone());
        self.supervisor.supervise(self.writer_status.clone(), self.writer.clone(), build, permanent)
    }

    fn start_pool(&self, pool: &PoolClient) -> Child {
        let ports = pool.ports.clone();
        let build = move || Pool::new(ports.clone());
        self.supervisor.supervise(pool.ports.status.clone(), pool.link.clone(), build, permanent)
    }

    fn start_webhook(&self, transport: Arc<dyn Transport>, link: Link<WebhookActor>) -> Child {
        let ports = Arc::new(WebhookPorts {
            retries: self.settings.webhook_retries.clone(),
            max_sending: self.settings.max_webhooks_sending,
            transport,
            clock: self.clock.clone(),
            storage: self.storage.clone(),
            writer: self.writer.clone(),
            metrics: self.supervisor.metrics.clone(),
            status: self.webhook_status.clone(),
        });
        let build = move || WebhookActor::new(ports.clone());
        self.supervisor.supervise(self.webhook_status.clone(), link, build, permanent)
    }

    fn start_registry(&self) -> Child {
        let scans = self.scans.clone();
        let (supervisor, status) = (self.supervisor.clone(), self.registry_status.clone());
        let build = move || Registry::new(supervisor.clone(), status.clone(), scans.clone());
        self.supervisor.supervise(
            self.registry_status.clone(),
            self.registry.clone(),
            build,
            permanent,
        )
    }
}

/// The key lives in the store, so that upload URLs stay valid across a restart.
fn upload_key(store: &Store) -> Result<SigningKey, StoreError> {
    if let Some(key) = store.upload_key()? {
        return Ok(key);
    }
    let key = SigningKey::new(random_bytes());
    store.commit(&[Commit::SetUploadKey(key.clone())])?;
    Ok(key)
}
