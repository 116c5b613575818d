//! The records of formats 3 to 5. Fields are stored by name: add one with `#[serde(default)]`, and
//! never rename a field or a variant.

use std::collections::{BTreeMap, BTreeSet};

use cordon_domain::{
    self as domain, AccountId, AuditId, Category, Day, DecisionId, EngineKind, EventKind, Failure,
    Fingerprint, GapReason, Hash, LoginId, Metadata, PartHashes, Pdq, PerEngine, Plan, Policy,
    RescanId, Role, Rule, Ruling, ScanId, Scope, SigningKey, Status, Timestamp, UploadId, Verdict,
    WebhookState,
};
use parking_lot::Mutex;

use super::Mirror;

mirror! {
    struct Totals = super::Totals { writes: u64, digest: u64 }

    #[serde(from = "super::account_upgrade::AnyAccount")]
    struct Account = domain::Account {
        id: AccountId,
        name: String,
        created_at: Timestamp,
        disabled: bool,
        subscription: Subscription,
        keys: Vec<ApiKey>,
        webhook_key: SigningKey,
        retiring_webhook_key: Option<(SigningKey, Timestamp)>,
        seats: Vec<Seat>,
        created_by: Option<Hash>,
        #[serde(default, skip_serializing_if = "is_default")]
        is_erased: bool,
    }
    struct ApiKey = domain::ApiKey { name: String, scopes: Vec<Scope>, record: KeyRecord, #[serde(default)] is_default: bool }
    struct AuditEvent = domain::AuditEvent {
        id: AuditId,
        at: Timestamp,
        actor: String,
        action: String,
        target: String,
        account: Option<AccountId>,
        detail: Option<String>,
    }
    struct Seat = domain::Seat { id: LoginId, role: Role, login: Option<Login>, invitation: Option<Invitation> }
    struct Subscription = domain::Subscription { first: Term, later: Vec<Term> }
    struct Term = domain::Term { from: Day, plan: Plan, quota_override: Option<u64>, cycle_start: Day }
    struct KeyRecord = domain::KeyRecord {
        hash: Hash,
        prefix: String,
        created_at: Timestamp,
        #[serde(default)]
        used_at: Option<Timestamp>,
    }
    struct Login = domain::Login { email: String, password_hash: String }
    struct Invitation = domain::Invitation {
        token_hash: Hash,
        expires_at: Timestamp,
        #[serde(default)]
        by: Option<String>,
        #[serde(default)]
        invitee: Option<String>,
    }
    struct IdempotentScan = super::IdempotentScan { scan: ScanId, request: Hash, at: Timestamp }
    struct DayTally = domain::DayTally {
        charged: u64,
        #[serde(default, skip_serializing_if = "is_default")]
        free: u64,
        deleted: u64,
        verdicts: BTreeMap<Verdict, u64>,
    }
    enum ObjectRecord = domain::ObjectRecord {
        Refused { max_bytes: u64, #[serde(default)] settings: Option<Hash> },
        Open { scan: ScanId, scans: u32, #[serde(default)] origin: ObjectOrigin, #[serde(default)] progress: Move },
        Settled { scan: ScanId, scans: u32, #[serde(default)] origin: ObjectOrigin, settings: Hash },
        Failed { scans: u32, retry_at: Timestamp },
    }
    #[derive(Default)]
    struct ObjectOrigin = domain::ObjectOrigin { section: String, modified_secs: i64 }
    struct Move = domain::Move { step: MoveStep, changed: Option<ChangedAnswer> }
    struct ChangedAnswer = domain::ChangedAnswer { verdict: Verdict, file: Hash, copy: Option<Hash> }
    enum MoveStep = domain::MoveStep {
        Tag,
        Copy { from: Place, to: Place },
        Remove { from: Place, copy: Place },
        Done,
    }
    enum Place = domain::Place { Watched, Clean, Quarantine, Withdrawn }

    struct Scan = domain::Scan {
        key: ScanKey,
        revision: u32,
        created_at: Timestamp,
        webhook_url: Option<String>,
        metadata: Metadata,
        upload_expires_at: Option<Timestamp>,
        file: Option<FileInfo>,
        phase: Phase,
        started_at: Option<Timestamp>,
        tracks: Vec<(String, Track)>,
        deduplicated: bool,
        process_restarts: u32,
        actor_crashes: u32,
        policy: Option<Policy>,
        file_name: Option<String>,
        #[serde(rename = "standing", default, skip_serializing_if = "is_default")]
        at_arrival: ArrivalDecision,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        violations: Vec<Violation>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        overruled: Vec<Obstacle>,
        #[serde(default, skip_serializing_if = "is_default")]
        allows_unreadable: bool,
        ruling: Option<Ruling>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        waived: Vec<Rule>,
        #[serde(default, skip_serializing_if = "is_default")]
        hold_secs: u64,
        held_until: Option<Timestamp>,
        sanitized: Option<Sanitized>,
        copy_held_until: Option<Timestamp>,
        late_threat: Option<LateThreat>,
        review: Option<Review>,
        #[serde(default, skip_serializing_if = "is_default")]
        transfers: Transfers,
        forwarded: Option<bool>,
        transfer_error: Option<String>,
        subject: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        hides_reviewer: Option<bool>,
        #[serde(default, skip_serializing_if = "is_default")]
        inherits_review: bool,
    }
    #[derive(Default, PartialEq)]
    struct Transfers = domain::Transfers {
        file_url: Option<String>,
        file_headers: Vec<(String, String)>,
        forward_url: Option<String>,
        #[serde(default)]
        forward_headers: Vec<(String, String)>,
    }
    #[derive(Default, PartialEq)]
    struct ArrivalDecision = domain::ArrivalDecision { ruling: Option<Ruling>, #[serde(default)] waived: Vec<Rule> }
    enum Obstacle = domain::Obstacle { NoVerdict, Virus, Gap, Nsfw, Rule(rule: Rule), NotSanitized }

    enum Sanitized = domain::Sanitized { Unchanged, Copy { scan: Box<Scan>, removed: Vec<String> }, Failed(gap: Gap) }
    struct Violation = domain::Violation { rule: Rule, message: String, location: Location }
    struct Review = domain::Review {
        ruling: Ruling,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        waive: Vec<Rule>,
        note: Option<String>,
        by: String,
        at: Timestamp,
    }
    struct Decision = domain::Decision { id: DecisionId, sha256: Option<Hash>, pdq: Option<Pdq>, review: Review }
    struct BlockListState = super::BlockListState { revision: u64, count: u64 }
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
        Fetching,
        Pending,
        Scanning,
        Sanitizing,
        Forwarding,
        Complete { verdict: Verdict, at: Timestamp },
        Failed { failure: Failure, at: Timestamp },
    }
    struct Gap = domain::Gap { reason: GapReason, message: String }
    struct Threat = domain::Threat { signature: String, location: Location, rule: Option<Box<YaraRule>> }
    struct YaraRule = domain::YaraRule { name: String, namespace: String, author: Option<String>, description: Option<String> }
    struct LateThreat = domain::LateThreat { threat: Threat, at: Timestamp }
    struct Endpoint = domain::Endpoint { name: String, url: String, events: Vec<EventKind>, verdicts: Option<Vec<Verdict>> }
    struct Rescan = crate::Rescan {
        account: AccountId,
        id: RescanId,
        filter: ScanFilter,
        cursor: ScanId,
        progress: RescanProgress,
        created_at: Timestamp,
        finished_at: Option<Timestamp>,
    }
    struct RescanProgress = crate::RescanProgress { scanned: u64, found: u64, skipped: u64, failed: u64 }
    struct ScanFilter = crate::ScanFilter {
        verdict: Option<Verdict>,
        status: Option<Status>,
        webhook: Option<WebhookState>,
        hash: Option<Hash>,
        needs_review: bool,
        has_late_threat: Option<bool>,
        forwarded: Option<bool>,
        subject: Option<String>,
        created_after: Option<Timestamp>,
        created_before: Option<Timestamp>,
        name: Option<String>,
        is_broad: bool,
    }
    struct FlaggedPicture = domain::FlaggedPicture { category: Category, score: f32, location: Location }
    struct Location = domain::Location {
        member: Option<String>,
        page: Option<u32>,
        frame: Option<u32>,
        second: Option<f64>,
        region: Option<Region>,
        #[serde(default, skip_serializing_if = "is_default")]
        ordinal: u32,
    }
    struct Region = domain::Region { left: u32, top: u32, width: u32, height: u32 }
    enum Track = domain::Track {
        Skipped,
        Open { failures: u32, interruptions: u32, running: bool },
        Done {
            result: EngineResult,
            findings: Vec<Finding>,
            #[serde(default, skip_serializing_if = "is_default")]
            unlisted_findings: u32,
            cached: bool,
            at: Timestamp
        },
        GaveUp { gap: Gap, at: Timestamp },
    }
    enum Finding = domain::Finding { Virus(threat: Threat), Nsfw(picture: FlaggedPicture) }

    struct CachedResult = domain::CachedResult { result: EngineResult, at: Timestamp }
    struct EngineResult = domain::EngineResult {
        evidence: Evidence,
        #[serde(default, skip_serializing_if = "Contents::is_empty")]
        contents: Contents,
        #[serde(default)]
        parts: PartList,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        hashes: Vec<PartHashes>,
        gaps: Vec<Gap>,
        #[serde(default, skip_serializing_if = "is_default")]
        unlisted_gaps: u32,
        version: String,
        fingerprint: Option<Fingerprint>,
    }
    #[derive(Default)]
    struct PartList = domain::PartList { listed: Vec<ListedPart>, total: usize, unchecked: usize }
    struct ListedPart = domain::ListedPart { index: usize, part: Part, coverage: Coverage }
    struct Part = domain::Part {
        parent: Option<usize>,
        member: Option<String>,
        media_type: Option<String>,
        size_bytes: Option<u64>,
        hash: Option<Hash>,
    }
    struct Coverage = domain::Coverage {
        reading: Reading,
        gap: Option<GapReason>,
    }
    enum Reading = domain::Reading { NotChecked, Read, NoPictures }
    enum Evidence = domain::Evidence { Virus(threat: Option<Threat>), Nsfw(pictures: Pictures) }
    struct Pictures = domain::Pictures {
        labels: Vec<LabelScore>,
        highest: Vec<ScoredPicture>,
        #[serde(default, skip_serializing_if = "is_default")]
        unlisted: Vec<BTreeMap<u8, u32>>,
        classified: u32,
        #[serde(default, skip_serializing_if = "is_default")]
        discounted: u32,
        skipped: u32,
        sampled: bool,
        searched: bool,
        pdq: Option<Pdq>,
    }
    #[derive(Default)]
    struct Contents = domain::Contents {
        features: Vec<Feature>,
        unlisted_features: u32,
        member_types: BTreeMap<String, u32>,
        unchecked: Option<Gap>,
    }
    struct Feature = domain::Feature { kind: FeatureKind, description: String, location: Location }
    enum FeatureKind = domain::FeatureKind {
        Executable, Macro, Script, ScriptIfPage, EmbeddedFile, Polyglot, BlockedPicture,
        RemoteContent, RunnableName, Formula, FormulaIfTable, Location
    }
    struct LabelScore = domain::LabelScore { label: String, categories: Vec<Category>, score: f32 }
    struct ScoredPicture = domain::ScoredPicture { location: Location, scores: Vec<f32> }

    struct Notification = domain::Notification {
        key: NotificationKey,
        id: String,
        url: String,
        body: String,
        delivery: Delivery,
    }
    struct NotificationKey = domain::NotificationKey { scan: ScanKey, number: u32 }
    struct Delivery = domain::Delivery {
        progress: Progress,
        turn: u32,
        attempts: Vec<Attempt>,
        #[serde(default, skip_serializing_if = "is_default")]
        unlogged_attempts: u32,
    }
    enum Progress = domain::Progress { Due { at: Timestamp, failures: u32 }, Delivered, Failed }
    struct Attempt = domain::Attempt {
        at: Timestamp,
        duration_ms: u64,
        status: Option<u16>,
        error: Option<String>,
    }
}

impl Mirror<PerEngine<domain::Track>> for Vec<(String, Track)> {
    fn of(tracks: &PerEngine<domain::Track>) -> Self {
        tracks.iter().map(|(engine, track)| (engine.to_string(), Track::of(track))).collect()
    }

    fn restore(self) -> PerEngine<domain::Track> {
        self.into_iter().map(|(name, track)| (engine_named(name), track.restore())).collect()
    }
}

impl Default for Move {
    fn default() -> Self {
        Self::of(&domain::Move::default())
    }
}

impl Contents {
    fn is_empty(&self) -> bool {
        self.features.is_empty() && self.member_types.is_empty() && self.unchecked.is_none()
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Each name is kept for good, and there are only as many as there have been engines.
fn engine_named(name: String) -> EngineKind {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock();
    let known = names.get(name.as_str()).copied();
    let name = known.unwrap_or_else(|| name.leak());
    names.insert(name);
    EngineKind(name)
}
