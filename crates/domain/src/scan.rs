//! A scan's snapshot: everything that is known about it.

use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::{
    ArrivalDecision, Category, EngineKind, EngineResult, Finding, FlaggedPicture, Gap, Hash,
    LateThreat, Metadata, Obstacle, PerEngine, Policy, Review, Rule, Ruling, Sanitized, ScanKey,
    ScanTypes, Timestamp, Transfers, UploadId, Verdict, Violation,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Status {
    AwaitingUpload,
    Pending,
    Scanning,
    Complete,
    Failed,
}

/// Why a scan has the status `failed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[derive(strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Failure {
    UploadExpired,
    FileLost,
    KeptCrashing,
    FetchFailed,
}

impl Failure {
    pub fn message(self) -> &'static str {
        match self {
            Self::UploadExpired => "The upload URL expired before a file arrived",
            Self::FileLost => "The uploaded file was lost from the server's spool; submit it again",
            Self::FetchFailed => "The file could not be fetched in full",
            Self::KeptCrashing => "The scan kept crashing inside the server; submit it again",
        }
    }
}

pub const MAX_SUBJECT_BYTES: usize = 256;

/// What a client asks for, apart from the file.
#[derive(Clone, Debug, PartialEq, SmartDefault)]
pub struct ScanRequest {
    #[default(ScanTypes::BOTH)]
    pub types: ScanTypes,
    pub webhook_url: Option<String>,
    pub metadata: Metadata,
    /// A policy's name.
    pub policy: Option<String>,
    pub hold_secs: Option<u64>,
    /// For a file that comes without a name.
    pub file_name: Option<String>,
    pub transfers: Transfers,
    /// Names the uploader.
    pub subject: Option<String>,
    /// Set if its sender may not learn who reviewed the scan, or their note.
    pub hides_reviewer: bool,
}

impl ScanRequest {
    /// Equal for requests that an `Idempotency-Key` treats as the same.
    pub fn digest(&self, file: Option<Hash>) -> Hash {
        let fields = (self.types, &self.webhook_url, self.metadata.as_json(), file);
        // Stored digests have these three shapes, and the requests behind them are not kept.
        let json = match (&self.policy, self.hold_secs, &self.file_name) {
            more if self.transfers != Transfers::default() || self.subject.is_some() => {
                serde_json::to_vec(&(fields, more, &self.transfers, &self.subject))
            }
            (None, None, None) => serde_json::to_vec(&fields),
            more => serde_json::to_vec(&(fields, more)),
        };
        Hash::of(&json.unwrap_or_default())
    }
}

/// A file that has arrived.
#[derive(Clone, Debug, PartialEq)]
pub struct FileInfo {
    pub upload: UploadId,
    pub hash: Hash,
    pub size_bytes: u64,
    /// The client's name for the file. It is never used as a path.
    pub name: Option<String>,
    /// Detected from the content.
    pub media_type: String,
    pub received_at: Timestamp,
}

/// One engine's part in a scan.
#[derive(Clone, Debug, PartialEq)]
pub enum Track {
    Skipped,
    Open {
        failures: u32,
        interruptions: u32,
        /// Whether the engine has the file now, rather than in its queue.
        running: bool,
    },
    Done {
        result: EngineResult,
        /// What the rules made of it at the time.
        findings: Vec<Finding>,
        /// Those that `findings` has no room for.
        unlisted_findings: u32,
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

    pub fn flagged_pictures(&self) -> impl Iterator<Item = &FlaggedPicture> {
        self.findings().iter().filter_map(|finding| match finding {
            Finding::Nsfw(picture) => Some(picture),
            Finding::Virus(_) => None,
        })
    }

    pub fn findings(&self) -> &[Finding] {
        match self {
            Self::Done { findings, .. } => findings,
            _ => &[],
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    AwaitingUpload,
    Fetching,
    Pending,
    Scanning,
    /// The engines have answered, and the sanitized copy is being made or scanned.
    Sanitizing,
    /// The file is publishable, and on its way to `forward_url`.
    Forwarding,
    Complete {
        verdict: Verdict,
        at: Timestamp,
    },
    Failed {
        failure: Failure,
        at: Timestamp,
    },
}

/// One submission, from its creation to its result.
#[derive(Clone, Debug, PartialEq)]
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
    /// As it was at the submission.
    pub policy: Option<Policy>,
    /// The name that a presigned scan's file will get.
    pub file_name: Option<String>,
    /// The verdict goes by this decision, and the current answer by `ruling`.
    pub at_arrival: ArrivalDecision,
    /// Found when the scan finishes.
    pub violations: Vec<Violation>,
    /// What an `allow` kept out of the verdict. It counts again if that decision goes.
    pub overruled: Vec<Obstacle>,
    /// Whether the rules that judged it let unreadable content pass.
    pub allows_unreadable: bool,
    /// The account's decision on these bytes. Once the scan has finished, the store keeps it current.
    pub ruling: Option<Ruling>,
    /// The rules that this decision waives.
    pub waived: Vec<Rule>,
    pub hold_secs: u64,
    /// Set from the scan's end until its file is deleted.
    pub held_until: Option<Timestamp>,
    /// Under a policy with steps. It stays `None` if a virus or a gap rules a copy out.
    pub sanitized: Option<Sanitized>,
    /// Like `held_until`, for the sanitized copy.
    pub copy_held_until: Option<Timestamp>,
    pub late_threat: Option<LateThreat>,
    /// The decision, if someone has reviewed this very scan.
    pub review: Option<Review>,
    pub transfers: Transfers,
    /// Set from the start if there is a `forward_url`.
    pub forwarded: Option<bool>,
    /// Why the fetch or the forwarding failed.
    pub transfer_error: Option<String>,
    pub subject: Option<String>,
    /// As in the request. The sender chose the `webhook_url`, so it holds for events too.
    /// Format 4 did not record it.
    pub hides_reviewer: Option<bool>,
    /// Set if `review` has been overturned by a decision that was made elsewhere.
    pub inherits_review: bool,
}

impl Scan {
    /// A scan without its file. A direct upload delivers the file as its first event.
    pub fn new(
        key: ScanKey,
        request: ScanRequest,
        policy: Option<Policy>,
        engines: impl Iterator<Item = EngineKind>,
        upload_expires_at: Option<Timestamp>,
        now: Timestamp,
    ) -> Self {
        let open = Track::Open { failures: 0, interruptions: 0, running: false };
        let track =
            |engine| if request.types.includes(engine) { open.clone() } else { Track::Skipped };
        Self {
            key,
            revision: 0,
            created_at: now,
            webhook_url: request.webhook_url,
            metadata: request.metadata,
            upload_expires_at,
            file: None,
            phase: if request.transfers.file_url.is_some() {
                Phase::Fetching
            } else {
                Phase::AwaitingUpload
            },
            started_at: None,
            tracks: engines.map(|engine| (engine, track(engine))).collect(),
            deduplicated: false,
            process_restarts: 0,
            actor_crashes: 0,
            hold_secs: request
                .hold_secs
                .or(policy.as_ref().and_then(|policy| policy.hold_secs))
                .unwrap_or(0),
            policy,
            file_name: request.file_name,
            at_arrival: ArrivalDecision::default(),
            violations: Vec::new(),
            overruled: Vec::new(),
            allows_unreadable: false,
            ruling: None,
            waived: Vec::new(),
            held_until: None,
            sanitized: None,
            copy_held_until: None,
            late_threat: None,
            review: None,
            forwarded: request.transfers.forward_url.as_ref().map(|_| false),
            transfers: request.transfers,
            transfer_error: None,
            subject: request.subject,
            hides_reviewer: Some(request.hides_reviewer),
            inherits_review: false,
        }
    }

    pub fn status(&self) -> Status {
        match self.phase {
            Phase::AwaitingUpload => Status::AwaitingUpload,
            Phase::Fetching | Phase::Pending => Status::Pending,
            Phase::Scanning | Phase::Sanitizing | Phase::Forwarding => Status::Scanning,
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

    pub fn track(&self, engine: EngineKind) -> &Track {
        self.tracks.get(engine).unwrap_or(&Track::Skipped)
    }

    /// The engines that have yet to answer.
    pub fn open_engines(&self) -> impl Iterator<Item = EngineKind> {
        self.tracks.iter().filter(|(_, track)| track.is_open()).map(|(engine, _)| engine)
    }

    /// The NSFW categories that were found.
    pub fn categories(&self) -> Vec<Category> {
        let flagged = || self.tracks.values().flat_map(Track::flagged_pictures);
        Category::among(|category| flagged().any(|picture| picture.category == category))
    }

    pub fn has_virus(&self) -> bool {
        let mut results = self.tracks.values().filter_map(Track::result);
        self.late_threat.is_some() || results.any(|result| result.threat().is_some())
    }

    /// Its sender needs no telling that an upload URL went unused.
    pub fn owes_webhook(&self) -> bool {
        self.webhook_url.is_some() && self.has_completion()
    }

    pub(crate) fn has_completion(&self) -> bool {
        self.is_finished() && (self.upload_expires_at.is_none() || self.file.is_some())
    }

    /// The file and its copy, for as long as the spool must have them.
    pub fn spooled_files(&self) -> Vec<&FileInfo> {
        if self.is_finished() {
            return self.held_files().into_iter().map(|(file, _)| file).collect();
        }
        self.file.iter().chain(self.copy().and_then(|copy| copy.file.as_ref())).collect()
    }

    pub fn gaps(&self) -> impl Iterator<Item = (EngineKind, &Gap)> {
        let unchecked =
            self.unchecked_rules().filter(|(kind, gap)| !self.track(*kind).gaps().contains(gap));
        let tracks = self.tracks.iter();
        tracks
            .flat_map(|(kind, track)| track.gaps().iter().map(move |gap| (kind, gap)))
            .chain(unchecked)
    }
}

/// An engine's result, kept for the next upload of the same bytes by the same account.
#[derive(Clone, Debug, PartialEq)]
pub struct CachedResult {
    pub result: EngineResult,
    pub at: Timestamp,
}
