//! Everything that the outside may ask of the actor system.

mod accounts;
mod operations;
mod presigned;
mod scans;
mod submit;
mod upload;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use cordon_domain::{Resumption, Scan, SigningKey, Timestamp, UploadId};
use cordon_store::{Commit, Store, StoreError};
use parking_lot::Mutex;

pub use self::accounts::NewAccount;
pub use self::operations::{ActorFilter, ActorPage};
pub use self::submit::{Submission, Submitted};
pub use self::upload::{Upload, UploadSink};
use crate::capacity::Resource;
use crate::live::{Belongings, HeldUpload, LiveScan};
use crate::supervision::Child;
use crate::system::System;
use crate::{Metrics, Ports, Settings, random_bytes};

const DRAIN_POLL: Duration = Duration::from_millis(20);

/// A handle to the running system. It is cheap to clone, and works from any actix thread.
#[derive(Clone)]
pub struct Cordon {
    system: Arc<System>,
    actors: Arc<Mutex<Vec<Child>>>,
}

impl Cordon {
    /// Starts the actors on the current thread, and resumes the unfinished scans and webhooks.
    pub fn start(settings: Settings, ports: Ports) -> Result<Self, StoreError> {
        let upload_key: SigningKey = upload_key(&ports.store)?;
        let system = Arc::new(System::new(settings, ports, upload_key));
        system.store.spool().keep_free(system.settings.limits.min_free_disk_bytes);
        let unfinished: Vec<Scan> = system.store.unfinished_scans()?;
        let files = unfinished.iter().filter_map(|scan| scan.file.as_ref());
        let wanted: HashSet<UploadId> = files.map(|file| file.upload).collect();
        let orphans: usize = system.store.spool().remove_all_except(&wanted)?;
        if orphans > 0 || !unfinished.is_empty() {
            tracing::info!(resumed = unfinished.len(), orphans, "recovering from the last run");
        }
        for scan in &unfinished {
            system.live.insert(LiveScan::new(scan.key, recover(&system, scan)));
        }
        let actors = Arc::new(Mutex::new(system.spawn_actors()));
        Ok(Self { system, actors })
    }

    pub fn now(&self) -> Timestamp {
        self.system.now()
    }

    pub fn metrics(&self) -> &Metrics {
        &self.system.metrics
    }

    /// Resolves, with the reason, once supervision has given up and the process must exit.
    pub async fn failed(&self) -> String {
        self.system.failure.until(Option::clone).await
    }

    /// Whether any upload, scan or webhook is under way.
    pub fn is_busy(&self) -> bool {
        self.system.capacity.held(Resource::Files, None) > 0
            || self.system.capacity.held(Resource::Uploads, None) > 0
            || self.system.webhook.cell.read(|view| view.work.is_some())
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
        self.system.closing.update(|closing| *closing = true);
    }

    /// Ends every actor, as a crash would. The next start resumes what was left.
    pub fn stop(&self) {
        self.actors.lock().clear();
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

/// The key lives in the store, so that upload URLs stay valid across a restart.
fn upload_key(store: &Store) -> Result<SigningKey, StoreError> {
    if let Some(key) = store.upload_key()? {
        return Ok(key);
    }
    let key = SigningKey::new(random_bytes());
    store.commit(&[Commit::SetUploadKey(key.clone())])?;
    Ok(key)
}

fn recover(system: &System, scan: &Scan) -> Belongings {
    let take = |resource, amount| system.capacity.force(scan.key.account, resource, amount);
    let upload = scan.file.as_ref().map(|file| HeldUpload {
        content: Arc::new(system.store.spool().reopen(file)),
        _permits: vec![take(Resource::SpoolBytes, file.size_bytes), take(Resource::Files, 1)],
    });
    Belongings {
        upload: upload.map(Arc::new),
        _permit: Some(take(Resource::Scans, 1)),
        uncounted: vec![Resumption::ProcessRestarted],
        ..Belongings::default()
    }
}
