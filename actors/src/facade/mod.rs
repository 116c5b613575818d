//! Everything that the outside may ask of the actor system.

mod accounts;
mod background;
mod buckets;
mod editor;
mod endpoints;
mod erasure;
mod held;
mod keys;
mod operations;
mod policies;
mod presigned;
mod rescans;
mod reviews;
mod scans;
mod start;
mod submit;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cordon_domain::{KeyId, PerEngine, SigningKey, Timestamp};
use cordon_memory::MemoryBudget;
use cordon_store::Store;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub use self::accounts::NewAccount;
pub use self::editor::AuditedCordon;
pub use self::held::KeptFile;
use self::keys::KeyUse;
pub use self::operations::{ActorFilter, ActorPage};
pub use self::reviews::DecidedFile;
pub use self::submit::{SubmitOptions, Submitted};
use crate::Transport;
use crate::bucket::Bucket;
use crate::engine::PoolClient;
use crate::intake::Intake;
use crate::registry::Registry;
use crate::scan::{LiveScans, ScanPorts};
use crate::support::capacity::{Capacity, Resource};
use crate::support::ids::IdSource;
use crate::support::status::ActorStatus;
use crate::support::storage::Storage;
use crate::support::supervision::{Child, Link, Supervisor};
use crate::support::watched::Watched;
use crate::webhook::WebhookActor;
use crate::writer::Writer;
use crate::{Clock, Metrics, Settings};

const DRAIN_POLL: Duration = Duration::from_millis(20);

/// A handle to the running system. It is cheap to clone, and works from any actix thread.
///
/// Its plain reads block the caller on the disk, so the actors' own thread must not make them.
#[derive(Clone)]
pub struct Cordon(Arc<Facade>);

struct Facade {
    settings: Settings,
    store: Arc<Store>,
    storage: Storage,
    clock: Arc<dyn Clock>,
    memory: Arc<MemoryBudget>,
    upload_key: SigningKey,
    capacity: Arc<Capacity>,
    ids: IdSource,
    intake: Arc<Intake>,
    live: Arc<LiveScans>,
    scans: Arc<ScanPorts>,
    key_uses: Mutex<HashMap<KeyId, KeyUse>>,
    /// Set when the process is about to exit, so that waiting requests answer now.
    closing: Watched<bool>,

    supervisor: Supervisor,
    actors: Mutex<Vec<Child>>,
    writer: Link<Writer>,
    registry: Link<Registry>,
    webhook: Link<WebhookActor>,
    pools: PerEngine<PoolClient>,
    buckets: OnceLock<Vec<Arc<Bucket>>>,
    /// The janitor's, the lookout's and the feeds'.
    background_statuses: OnceLock<Vec<Arc<ActorStatus>>>,
    rescan_wanted: Notify,
    transport: Arc<dyn Transport>,
    registry_status: Arc<ActorStatus>,
    writer_status: Arc<ActorStatus>,
    webhook_status: Arc<ActorStatus>,
}

impl Cordon {
    pub fn now(&self) -> Timestamp {
        self.0.clock.now()
    }

    pub fn metrics(&self) -> &Metrics {
        &self.0.supervisor.metrics
    }

    /// Resolves, with the reason, once supervision has given up or the store is damaged, and the process must exit.
    pub async fn failed(&self) -> String {
        self.0.supervisor.failure.until(Option::clone).await
    }

    /// Whether any upload, scan or webhook is under way.
    pub fn is_busy(&self) -> bool {
        self.0.capacity.held(Resource::Files, None) > 0
            || self.0.capacity.held(Resource::Uploads, None) > 0
            || self.0.webhook_status.read(|view| view.work.is_some())
    }

    /// Waits until no scan or webhook is under way, or for `bound`. False if some still are.
    pub async fn drain(&self, bound: Duration) -> bool {
        let quiet = async {
            // Twice in a row, since work passes from a scan to its webhook by a message.
            let mut quiet_polls: u32 = 0;
            while quiet_polls < 2 {
                tokio::time::sleep(DRAIN_POLL).await;
                quiet_polls = if self.is_busy() { 0 } else { quiet_polls + 1 };
            }
        };
        tokio::time::timeout(bound, quiet).await.is_ok()
    }

    /// Makes every waiting request answer now, with what is known.
    pub fn release_waiters(&self) {
        self.0.closing.update(|closing| *closing = true);
    }

    /// Ends every actor, as a crash would. The next start resumes what was left.
    pub fn stop(&self) {
        self.0.actors.lock().clear();
    }

    /// Runs `work` to its end even if the caller is dropped, as a handler is on a disconnect.
    async fn detached<T: 'static>(work: impl Future<Output = T> + 'static) -> T {
        match actix::spawn(work).await.map_err(|error| error.try_into_panic()) {
            Ok(value) => value,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and takes the caller with it.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}
