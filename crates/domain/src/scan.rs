//! A scan's snapshot: everything that is known about it.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::{
    Delivery, EngineKind, EngineResult, Gap, Hash, Metadata, ScanKey, Timestamp, UploadId, Verdict,
    WebhookState,
};

named_enum! {
    pub enum Status {
        AwaitingUpload = "awaiting_upload",
        Pending = "pending",
        Scanning = "scanning",
        Complete = "complete",
        Failed = "failed",
    }
}

named_enum! {
    /// Why a scan has the status `failed`.
    pub enum Failure {
        UploadExpired = "upload_expired",
        FileLost = "file_lost",
        KeptCrashing = "kept_crashing",
    }
}

impl Failure {
    pub fn message(self) -> &'static str {
        match self {
            Self::UploadExpired => "The upload URL expired before a file arrived",
            Self::FileLost => "The uploaded file was lost from the server's spool; submit it again",
            Self::KeptCrashing => "The scan kept crashing inside the server; submit it again",
        }
    }
}

/// One value for each engine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PerEngine<T> {
    pub virus: T,
    pub nsfw: T,
}

impl<T> PerEngine<T> {
    pub fn from_fn(mut make: impl FnMut(EngineKind) -> T) -> Self {
        Self { virus: make(EngineKind::Virus), nsfw: make(EngineKind::Nsfw) }
    }

    pub fn iter(&self) -> impl Iterator<Item = (EngineKind, &T)> {
        EngineKind::ALL.into_iter().map(|kind| (kind, &self[kind]))
    }
}

impl<T> Index<EngineKind> for PerEngine<T> {
    type Output = T;

    fn index(&self, kind: EngineKind) -> &T {
        match kind {
            EngineKind::Virus => &self.virus,
            EngineKind::Nsfw => &self.nsfw,
        }
    }
}

impl<T> IndexMut<EngineKind> for PerEngine<T> {
    fn index_mut(&mut self, kind: EngineKind) -> &mut T {
        match kind {
            EngineKind::Virus => &mut self.virus,
            EngineKind::Nsfw => &mut self.nsfw,
        }
    }
}

/// Which engines a client asked for.
pub type ScanTypes = PerEngine<bool>;

impl ScanTypes {
    pub const BOTH: Self = Self { virus: true, nsfw: true };

    /// `None` for an unknown name or an empty list.
    pub fn from_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        let mut types = Self::default();
        for name in names {
            types[EngineKind::from_name(name)?] = true;
        }
        (types != Self::default()).then_some(types)
    }
}

/// What a client asks for, apart from the file.
#[derive(Clone, Debug, PartialEq)]
pub struct ScanRequest {
    pub types: ScanTypes,
    pub webhook_url: Option<String>,
    pub metadata: Metadata,
}

impl ScanRequest {
    /// Equal for requests that an `Idempotency-Key` treats as the same.
    pub fn digest(&self, file: Option<Hash>) -> Hash {
        let fields = (self.types, &self.webhook_url, self.metadata.as_json(), file);
        Hash::of(&serde_json::to_vec(&fields).unwrap_or_default())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileInfo {
    pub upload: UploadId,
    pub hash: Hash,
    pub size_bytes: u64,
    /// The client's name for the file. It is only ever displayed.
    pub name: Option<String>,
    /// Detected from the content.
    pub media_type: String,
    pub received_at: Timestamp,
}

/// One engine's part in a scan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Track {
    Skipped,
    Open {
        failures: u32,
        interruptions: u32,
        /// Whether the engine has the file now, rather than in its queue.
        #[serde(default)]
        running: bool,
    },
    Done {
        result: EngineResult,
        cached: bool,
        at: Timestamp,
    },
    /// The engine never gave a result.
    GaveUp {
        gap: Gap,
        at: Timestamp,
    },
}

impl Track {
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Open { .. })
    }

    pub fn result(&self) -> Option<&EngineResult> {
        match self {
            Self::Done { result, .. } => Some(result),
            _ => None,
        }
    }

    pub fn gaps(&self) -> &[Gap] {
        match self {
            Self::Done { result, .. } => &result.gaps,
            Self::GaveUp { gap, .. } => std::slice::from_ref(gap),
            Self::Skipped | Self::Open { .. } => &[],
        }
    }

    pub fn finished_at(&self) -> Option<Timestamp> {
        match self {
            Self::Done { at, .. } | Self::GaveUp { at, .. } => Some(*at),
            Self::Skipped | Self::Open { .. } => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    AwaitingUpload,
    Pending,
    Scanning,
    Complete { verdict: Verdict, at: Timestamp },
    Failed { failure: Failure, at: Timestamp },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    pub key: ScanKey,
    /// Counts the commits of this snapshot, so that a stale one cannot overwrite a newer.
    pub revision: u32,
    pub created_at: Timestamp,
    pub webhook_url: Option<String>,
    pub metadata: Metadata,
    /// Set for a presigned scan.
    pub upload_expires_at: Option<Timestamp>,
    pub file: Option<FileInfo>,
    pub phase: Phase,
    pub started_at: Option<Timestamp>,
    pub tracks: PerEngine<Track>,
    /// Whether the cache answered in full when the file arrived.
    pub deduplicated: bool,
    /// How often the process stopped while an engine had this file.
    pub process_restarts: u32,
    pub actor_crashes: u32,
    pub delivery: Option<Delivery>,
}

impl Scan {
    /// A scan without its file. A direct upload delivers the file as its first event.
    pub fn new(
        key: ScanKey,
        request: ScanRequest,
        upload_expires_at: Option<Timestamp>,
        now: Timestamp,
    ) -> Self {
        let open = Track::Open { failures: 0, interruptions: 0, running: false };
        Self {
            key,
            revision: 0,
            created_at: now,
            webhook_url: request.webhook_url,
            metadata: request.metadata,
            upload_expires_at,
            file: None,
            phase: Phase::AwaitingUpload,
            started_at: None,
            tracks: PerEngine::from_fn(|kind| {
                if request.types[kind] { open.clone() } else { Track::Skipped }
            }),
            deduplicated: false,
            process_restarts: 0,
            actor_crashes: 0,
            delivery: None,
        }
    }

    pub fn status(&self) -> Status {
        match self.phase {
            Phase::AwaitingUpload => Status::AwaitingUpload,
            Phase::Pending => Status::Pending,
            Phase::Scanning => Status::Scanning,
            Phase::Complete { .. } => Status::Complete,
            Phase::Failed { .. } => Status::Failed,
        }
    }

    pub fn verdict(&self) -> Option<Verdict> {
        match self.phase {
            Phase::Complete { verdict, .. } => Some(verdict),
            _ => None,
        }
    }

    pub fn finished_at(&self) -> Option<Timestamp> {
        match self.phase {
            Phase::Complete { at, .. } | Phase::Failed { at, .. } => Some(at),
            _ => None,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.finished_at().is_some()
    }

    pub fn webhook_state(&self) -> Option<WebhookState> {
        self.delivery.as_ref().map(Delivery::state)
    }

    pub fn gaps(&self) -> impl Iterator<Item = (EngineKind, &Gap)> {
        self.tracks.iter().flat_map(|(kind, track)| track.gaps().iter().map(move |gap| (kind, gap)))
    }
}

/// An engine's result, kept for the next upload of the same bytes by the same account.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CachedResult {
    pub result: EngineResult,
    pub at: Timestamp,
}

pub type CacheEntry = PerEngine<Option<CachedResult>>;
