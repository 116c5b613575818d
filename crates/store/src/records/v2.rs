//! The records of formats 1 and 2, frozen. They are positional, and no longer written: change
//! only what they turn into.

use cordon_domain::{
    self as domain, AccountId, Category, EngineKind, Failure, Finding, Fingerprint, GapReason,
    Hash, Metadata, ScanId, Timestamp, UploadId, Verdict,
};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{BlockListState, Mirror, Totals};

mirror! {
    struct IdempotentScan = super::IdempotentScan { scan: ScanId, request: Hash, at: Timestamp }

    struct ScanKey = domain::ScanKey { account: AccountId, scan: ScanId }
    struct FileInfo = domain::FileInfo {
        upload: UploadId,
        hash: Hash,
        size_bytes: u64,
        name: Option<String>,
        media_type: String,
        received_at: Timestamp,
    }
    enum Phase = domain::Phase {
        AwaitingUpload,
        Pending,
        Scanning,
        Complete { verdict: Verdict, at: Timestamp },
        Failed { failure: Failure, at: Timestamp },
        // Never stored in these formats.
        Fetching,
        Forwarding,
        Sanitizing,
    }
    struct Gap = domain::Gap { reason: GapReason, message: String }
    struct FlaggedPicture = domain::FlaggedPicture { category: Category, score: f32, location: Location }
    struct Location = domain::Location {
        member: Option<String>,
        page: Option<u32>,
        frame: Option<u32>,
        second: Option<f64>,
        #[serde(skip)]
        region: Option<super::v3::Region>,
        #[serde(skip)]
        ordinal: u32,
    }

    enum Progress = domain::Progress { Due { at: Timestamp, failures: u32 }, Delivered, Failed }
    struct Attempt = domain::Attempt {
        at: Timestamp,
        duration_ms: u64,
        status: Option<u16>,
        error: Option<String>,
    }
}

#[derive(Deserialize)]
pub(crate) struct DayTally {
    charged: u64,
    deleted: u64,
    verdicts: [u64; 5],
}

/// Two cached results, which have lapsed, and in format 2 one scan of the file. That scan has no
/// entry in the index of files.
#[derive(Deserialize)]
pub(crate) struct FileRecord {
    _virus: IgnoredAny,
    _nsfw: IgnoredAny,
    #[serde(default)]
    pub(crate) scan: Option<ScanId>,
}

/// It holds its own webhook.
#[derive(Deserialize)]
pub(crate) struct Scan {
    key: ScanKey,
    revision: u32,
    created_at: Timestamp,
    webhook_url: Option<String>,
    metadata: Metadata,
    upload_expires_at: Option<Timestamp>,
    file: Option<FileInfo>,
    phase: Phase,
    started_at: Option<Timestamp>,
    tracks: (Track, Track),
    deduplicated: bool,
    process_restarts: u32,
    actor_crashes: u32,
    delivery: Option<Delivery>,
}

#[derive(Deserialize)]
enum Track {
    Skipped,
    Open {
        failures: u32,
        interruptions: u32,
        #[serde(default)]
        running: bool,
    },
    Done {
        result: EngineResult,
        cached: bool,
        at: Timestamp,
    },
    GaveUp {
        gap: Gap,
        at: Timestamp,
    },
}

#[derive(Deserialize)]
struct Delivery {
    progress: Progress,
    turn: u32,
    attempts: Vec<Attempt>,
}

#[derive(Deserialize)]
struct EngineResult {
    evidence: Evidence,
    gaps: Vec<Gap>,
    version: String,
    _fingerprint: Option<Fingerprint>,
}

#[derive(Deserialize)]
enum Evidence {
    Virus(Option<Threat>),
    Nsfw(Pictures),
}

/// The first two follow from `findings` and `scores`.
#[derive(Deserialize)]
struct Pictures {
    _categories: Vec<Category>,
    _confidence: f32,
    scores: Vec<(String, f32)>,
    findings: Vec<FlaggedPicture>,
    classified: u32,
    skipped: u32,
    sampled: bool,
    searched: bool,
}

/// Stands for the records that these formats did not have. Nothing decodes as one.
#[derive(Deserialize)]
pub(crate) enum Absent {}

macro_rules! absent {
    ($($value:ty),+) => {$(
        impl From<Absent> for $value {
            fn from(absent: Absent) -> Self {
                match absent {}
            }
        }
    )+};
}

absent!(
    domain::Notification,
    domain::CachedResult,
    domain::Policy,
    domain::Decision,
    domain::ObjectRecord,
    domain::AuditEvent,
    domain::Endpoint,
    crate::Rescan,
    BlockListState,
    Totals
);

impl From<IdempotentScan> for super::IdempotentScan {
    fn from(record: IdempotentScan) -> Self {
        record.restore()
    }
}

impl From<DayTally> for domain::DayTally {
    fn from(DayTally { charged, deleted, verdicts }: DayTally) -> Self {
        use Verdict::{Clean, Failed, Infected, Mixed, Nsfw};
        let counts = [Clean, Infected, Nsfw, Mixed, Failed].into_iter().zip(verdicts);
        Self {
            charged,
            free: 0,
            deleted,
            verdicts: counts.filter(|(_, count)| *count > 0).collect(),
        }
    }
}

impl Scan {
    pub(crate) fn into_completion(mut self) -> Option<domain::Notification> {
        let Delivery { progress, turn, attempts } = self.delivery.take()?;
        let (progress, attempts) = (progress.restore(), attempts.restore());
        let delivery = domain::Delivery { progress, turn, attempts, unlogged_attempts: 0 };
        Some(domain::Notification { delivery, ..domain::Scan::from(self).completion()? })
    }
}

impl From<Scan> for domain::Scan {
    fn from(scan: Scan) -> Self {
        let (virus, nsfw) = scan.tracks;
        let tracks = [(EngineKind::VIRUS, virus.into()), (EngineKind::NSFW, nsfw.into())];
        let request = domain::ScanRequest {
            webhook_url: scan.webhook_url,
            metadata: scan.metadata,
            ..Default::default()
        };
        let (key, no_engines) = (scan.key.restore(), std::iter::empty());
        Self {
            revision: scan.revision,
            file: scan.file.restore(),
            phase: scan.phase.restore(),
            started_at: scan.started_at,
            tracks: tracks.into_iter().collect(),
            deduplicated: scan.deduplicated,
            process_restarts: scan.process_restarts,
            actor_crashes: scan.actor_crashes,
            hides_reviewer: None,
            ..Self::new(key, request, None, no_engines, scan.upload_expires_at, scan.created_at)
        }
    }
}

impl From<Track> for domain::Track {
    fn from(track: Track) -> Self {
        match track {
            Track::Skipped => Self::Skipped,
            Track::Open { failures, interruptions, running } => {
                Self::Open { failures, interruptions, running }
            }
            Track::GaveUp { gap, at } => Self::GaveUp { gap: gap.restore(), at },
            Track::Done { result: EngineResult { evidence, gaps, version, .. }, cached, at } => {
                let (evidence, findings) = evidence.split();
                // It lacks the facts behind its findings, so it must never enter the cache.
                let (gaps, fingerprint) = (gaps.restore(), None);
                let result = domain::EngineResult {
                    evidence,
                    contents: Default::default(),
                    gaps,
                    unlisted_gaps: 0,
                    parts: Default::default(),
                    hashes: Vec::new(),
                    version,
                    fingerprint,
                };
                Self::Done { result, findings, unlisted_findings: 0, cached, at }
            }
        }
    }
}

impl Evidence {
    fn split(self) -> (domain::Evidence, Vec<Finding>) {
        match self {
            Self::Virus(threat) => {
                let threat = threat.map(Threat::restore);
                (
                    domain::Evidence::Virus(threat.clone()),
                    threat.into_iter().map(Finding::Virus).collect(),
                )
            }
            Self::Nsfw(Pictures {
                scores,
                findings,
                classified,
                skipped,
                sampled,
                searched,
                ..
            }) => {
                let label =
                    |(label, score)| domain::LabelScore { label, categories: Vec::new(), score };
                let (labels, highest) = (scores.into_iter().map(label).collect(), Vec::new());
                let pictures = domain::Pictures {
                    labels,
                    highest,
                    classified,
                    skipped,
                    sampled,
                    searched,
                    ..Default::default()
                };
                let findings = findings.into_iter().map(|picture| Finding::Nsfw(picture.restore()));
                (domain::Evidence::Nsfw(pictures), findings.collect())
            }
        }
    }
}

#[derive(Deserialize)]
struct Threat {
    signature: String,
    location: Location,
}

impl Threat {
    fn restore(self) -> domain::Threat {
        domain::Threat { signature: self.signature, location: self.location.restore(), rule: None }
    }
}
