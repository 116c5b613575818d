//! The table of unfinished scans. It holds what must outlive a scan's actor, and the registry
//! too: the upload, the permits, and the channel on which requests wait.

use std::collections::BTreeMap;
use std::sync::Arc;

use cordon_domain::{
    EngineResult, FileInfo, PerEngine, Phase, Resumption, Scan, ScanId, ScanKey, Timestamp,
};
use cordon_store::{Content, Idempotency, Refusal};
use parking_lot::Mutex;

use crate::observe::{ActorKind, Cell};
use crate::scan::ScanActor;
use crate::supervision::Link;
use crate::watched::Watched;
use crate::{Error, Permit};

/// A file that has been received in full.
pub(crate) struct Arrival {
    pub(crate) file: FileInfo,
    pub(crate) cached: PerEngine<Option<EngineResult>>,
    pub(crate) upload: Arc<HeldUpload>,
}

/// An upload's bytes, and the capacity that they take.
pub(crate) struct HeldUpload {
    pub(crate) content: Arc<Content>,
    pub(crate) _permits: Vec<Permit>,
}

/// A scan that is not in the store yet. It stands in for the snapshot until the first commit.
pub(crate) struct Draft {
    pub(crate) scan: Scan,
    pub(crate) arrival: Option<Arrival>,
    pub(crate) idempotency: Option<Idempotency>,
    /// A waiting client has been promised nothing yet, so its scan may run unstored until this
    /// moment. If it finishes by then, one commit serves for both the charge and the result.
    pub(crate) store_by: Option<Timestamp>,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Progress {
    #[default]
    Unstored,
    /// The snapshot of the first commit.
    Stored(Arc<Scan>),
    Ended(Ending),
}

#[derive(Clone, Debug)]
pub(crate) enum Ending {
    Finished(Arc<Scan>),
    Refused(Refusal),
    NotStored(Error),
    Deleted,
}

#[derive(Default)]
pub(crate) struct Belongings {
    pub(crate) draft: Option<Arc<Draft>>,
    pub(crate) upload: Option<Arc<HeldUpload>>,
    pub(crate) _permit: Option<Permit>,
    /// Restarts that the stored snapshot does not count yet.
    pub(crate) uncounted: Vec<Resumption>,
    pub(crate) has_started: bool,
    /// When an engine first took the file. Not worth a sync, so it is kept here.
    pub(crate) scanning_since: Option<Timestamp>,
}

pub(crate) struct LiveScan {
    pub(crate) key: ScanKey,
    /// Whether the scan was already unfinished when this process started.
    pub(crate) recovered: bool,
    pub(crate) cell: Arc<Cell>,
    pub(crate) link: Link<ScanActor>,
    pub(crate) progress: Watched<Progress>,
    pub(crate) belongings: Mutex<Belongings>,
}

impl LiveScan {
    pub(crate) fn new(key: ScanKey, belongings: Belongings) -> Arc<Self> {
        let parent: Option<&str> = Some(ActorKind::Registry.as_str());
        Arc::new(Self {
            key,
            recovered: belongings.draft.is_none(),
            cell: Cell::new(key.scan.to_string(), ActorKind::Scan, parent),
            link: Link::default(),
            progress: Watched::default(),
            belongings: Mutex::new(belongings),
        })
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.progress.read(|progress| matches!(progress, Progress::Ended(_)))
    }

    pub(crate) async fn until(&self, reached: impl Fn(&Progress) -> bool) -> Progress {
        self.progress.until(|progress| reached(progress).then(|| progress.clone())).await
    }

    pub(crate) async fn until_ended(&self) -> Progress {
        self.until(|progress| matches!(progress, Progress::Ended(_))).await
    }

    pub(crate) fn mark_stored(&self, scan: &Arc<Scan>) {
        self.belongings.lock().draft = None;
        self.progress.update(|progress| {
            if matches!(progress, Progress::Unstored) {
                *progress = Progress::Stored(Arc::clone(scan));
            }
        });
    }
}

#[derive(Default)]
pub(crate) struct LiveScans(Mutex<BTreeMap<ScanId, Arc<LiveScan>>>);

impl LiveScans {
    pub(crate) fn insert(&self, live: Arc<LiveScan>) {
        self.0.lock().insert(live.key.scan, live);
    }

    pub(crate) fn by_id(&self, id: ScanId) -> Option<Arc<LiveScan>> {
        self.0.lock().get(&id).cloned()
    }

    pub(crate) fn get(&self, key: ScanKey) -> Option<Arc<LiveScan>> {
        self.by_id(key.scan).filter(|live| live.key == key)
    }

    /// Oldest first.
    pub(crate) fn all(&self) -> Vec<Arc<LiveScan>> {
        self.0.lock().values().cloned().collect()
    }

    /// Deletes the upload and returns the permits, and only then wakes those who wait.
    pub(crate) fn end(&self, live: &LiveScan, ending: Ending) {
        if self.0.lock().remove(&live.key.scan).is_none() {
            return;
        }
        let belongings: Belongings = std::mem::take(&mut *live.belongings.lock());
        let drafted = belongings.draft.iter().flat_map(|draft| &draft.arrival);
        for upload in drafted.map(|arrival| &arrival.upload).chain(&belongings.upload) {
            upload.content.discard();
        }
        drop(belongings);
        live.progress.update(|progress| *progress = Progress::Ended(ending));
    }

    /// Shows a stored `pending` scan as `scanning` if an engine has it, and the reverse.
    pub(crate) fn refresh(&self, scan: &mut Scan) {
        if matches!(scan.phase, Phase::Pending | Phase::Scanning)
            && let Some(live) = self.get(scan.key)
        {
            let since: Option<Timestamp> = live.belongings.lock().scanning_since;
            scan.phase = if since.is_some() { Phase::Scanning } else { Phase::Pending };
            scan.started_at = scan.started_at.or(since);
        }
    }
}
