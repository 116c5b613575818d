//! The table of unfinished scans. It holds what must outlive a scan's actor, and the registry
//! too: the upload, the permits, and the flag on which requests wait.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use cordon_domain::{FileInfo, Phase, Resumption, Scan, ScanId, ScanKey, Timestamp};
use cordon_store::Content;
use parking_lot::Mutex;

use super::{HeldFile, HeldFiles, ScanActor};
use crate::Clock;
use crate::support::capacity::Permit;
use crate::support::status::{ActorKind, ActorStatus};
use crate::support::storage::Storage;
use crate::support::supervision::Link;
use crate::support::watched::Watched;

/// An upload's bytes, and the capacity that they take.
pub(crate) struct SpooledUpload {
    pub(crate) content: Arc<Content>,
    pub(crate) spool_bytes: Permit,
    pub(crate) _file: Permit,
}

/// One row of the table.
pub(crate) struct LiveScan {
    pub(crate) key: ScanKey,
    /// Whether the scan was already unfinished when this process started.
    pub(crate) is_recovered: bool,
    pub(crate) status: Arc<ActorStatus>,
    pub(crate) link: Link<ScanActor>,
    /// The file, and then its sanitized copy.
    pub(crate) uploads: Mutex<Vec<Arc<SpooledUpload>>>,
    /// Restarts that the stored snapshot does not count yet.
    pub(crate) uncounted_restarts: Mutex<Vec<Resumption>>,
    /// When an engine first took the file. Not worth a sync, so it is kept here.
    pub(super) scanning_since: Mutex<Option<Timestamp>>,
    /// Whether a request has waited for the verdict.
    pub(crate) is_awaited: AtomicBool,
    /// A new scan has its row during its first commit already, so that a repeat can wait for it.
    is_stored: AtomicBool,
    has_ended: Watched<bool>,
    permit: Mutex<Option<Permit>>,
}

impl LiveScan {
    pub(crate) fn is_stored(&self) -> bool {
        self.is_stored.load(Ordering::SeqCst)
    }

    pub(crate) fn mark_stored(&self) {
        self.is_stored.store(true, Ordering::SeqCst);
    }

    pub(crate) async fn until_ended(&self) {
        self.has_ended.until(|has_ended| has_ended.then_some(())).await;
    }

    /// Weak, because dropping the last handle deletes the file, which no actor may wait for.
    pub(super) fn content(&self, file: Option<&FileInfo>) -> Weak<Content> {
        let uploads = self.uploads.lock();
        let found =
            uploads.iter().find(|upload| Some(upload.content.id()) == file.map(|file| file.upload));
        found.map(|upload| Arc::downgrade(&upload.content)).unwrap_or_default()
    }
}

pub(crate) struct LiveScans {
    rows: Mutex<BTreeMap<ScanId, Arc<LiveScan>>>,
    /// Where an upload goes from here, if its sender asked for that.
    pub(crate) held: HeldFiles,
    storage: Storage,
    clock: Arc<dyn Clock>,
}

impl LiveScans {
    pub(crate) fn new(storage: Storage, clock: Arc<dyn Clock>) -> Self {
        Self { rows: Mutex::default(), held: HeldFiles::default(), storage, clock }
    }

    pub(crate) fn insert(
        &self,
        key: ScanKey,
        permit: Permit,
        uploads: Vec<Arc<SpooledUpload>>,
        is_recovered: bool,
    ) -> Arc<LiveScan> {
        let restart = is_recovered.then_some(Resumption::ProcessRestarted);
        let live = Arc::new(LiveScan {
            key,
            is_recovered,
            status: ActorStatus::new(
                &self.clock,
                key.scan.to_string(),
                ActorKind::Scan,
                Some(ActorKind::Registry),
            ),
            link: Link::default(),
            uploads: Mutex::new(uploads),
            uncounted_restarts: Mutex::new(restart.into_iter().collect()),
            scanning_since: Mutex::default(),
            is_awaited: AtomicBool::new(false),
            is_stored: AtomicBool::new(is_recovered),
            has_ended: Watched::default(),
            permit: Mutex::new(Some(permit)),
        });
        self.rows.lock().insert(key.scan, live.clone());
        live
    }

    pub(crate) fn by_id(&self, id: ScanId) -> Option<Arc<LiveScan>> {
        self.rows.lock().get(&id).cloned()
    }

    pub(crate) fn get(&self, key: ScanKey) -> Option<Arc<LiveScan>> {
        self.by_id(key.scan).filter(|live| live.key == key)
    }

    /// Oldest first.
    pub(crate) fn all(&self) -> Vec<Arc<LiveScan>> {
        self.rows.lock().values().cloned().collect()
    }

    /// Holds the files that `finished` says, deletes the others and returns the permits, and only then wakes those who wait.
    pub(crate) fn end(&self, id: ScanId, finished: Option<&Scan>) {
        // Under one lock, so that whoever deletes the scan finds its file in one table or the other.
        let mut rows = self.rows.lock();
        let Some(live) = rows.remove(&id) else { return };
        let uploads = std::mem::take(&mut *live.uploads.lock());
        for upload in &uploads {
            match finished.and_then(|scan| scan.end_of_hold(upload.content.id())) {
                Some(until) => {
                    let (content, _spool_bytes) =
                        (upload.content.clone(), upload.spool_bytes.successor());
                    self.held.insert(live.key, HeldFile { content, until, _spool_bytes });
                }
                None => upload.content.discard(),
            }
        }
        drop(rows);
        drop(self.storage.offload(move |_| {
            drop(uploads);
            live.permit.lock().take();
            live.has_ended.update(|has_ended| *has_ended = true);
        }));
    }

    /// Shows a stored `pending` scan as `scanning` if an engine has it, and the reverse.
    pub(crate) fn refresh(&self, scan: &mut Scan) {
        if matches!(scan.phase, Phase::Pending | Phase::Scanning)
            && let Some(live) = self.get(scan.key)
        {
            let since = *live.scanning_since.lock();
            scan.phase = if since.is_some() { Phase::Scanning } else { Phase::Pending };
            scan.started_at = scan.started_at.or(since);
        }
    }
}
