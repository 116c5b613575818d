//! Everything around the actors, with its faults drawn from one seed.
//!
//! Time is the runtime's paused clock, which jumps to the next timer whenever all tasks are idle.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use cordon_actors::*;
use cordon_domain::*;
use cordon_engines::{
    Availability, CacheRule, EngineError, EngineStatus, MemoryBudget, Reservation, SanitizeOutcome,
};
use cordon_memory::Shortage;
use cordon_store::{Commit, CommitOutcome, Content, Store, StoreError};
use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::object_store::ObjectStore;

pub const DEAD_RECEIVER: &str = "https://dead.test/hook";
pub const SLOW_RECEIVER: &str = "https://slow.test/hook";
pub const RECEIVER: &str = "https://receiver.test/hook";

/// A check that the actors have never heard of. It finds the word `banned`.
pub const BLOCKLIST: EngineKind = EngineKind("blocklist");
pub const ENGINES: [EngineKind; 3] = [EngineKind::VIRUS, EngineKind::NSFW, BLOCKLIST];
/// Begins a file that passes for a video.
pub const MP4: &str = "\0\0\0\x18ftypisom\0\0\0\0isommp41";

pub const KEEP_UNFORWARDED: Duration = Duration::from_hours(24);

pub fn secs(secs: u64) -> Duration {
    Duration::from_secs(secs)
}

/// The chance of each fault, at each opportunity for it.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    pub engine_error: f64,
    pub failed_commit: f64,
    pub actor_panic: f64,
    /// Limits `actor_panic` to the actors in this module.
    pub panic_in: &'static str,
    pub receiver_error: f64,
    /// A new upload, a refusal, a lost reply or a stop, at each request to the object store.
    pub store_fault: f64,
    /// A planted bug: the disk confirms a commit that it never made.
    pub lost_commit: f64,
    /// A planted bug: the object store heeds `If-Match` only for keys that do not exist.
    pub false_condition: bool,
}

/// What the world saw.
#[derive(Default)]
pub struct Seen {
    pub engine_runs: Vec<(EngineKind, String)>,
    /// How many commits ended each scan.
    pub endings: BTreeMap<ScanKey, u32>,
    /// By webhook id: when, the body, and whether the receiver took it.
    pub webhooks: BTreeMap<String, Vec<(Timestamp, String, bool)>>,
    /// By URL: what its destination has taken.
    pub forwarded: BTreeMap<String, String>,
    pub actor_panics: BTreeMap<&'static str, u32>,
    /// How many requests of each method went to each bucket.
    pub requests: BTreeMap<String, u32>,
    /// When a decision was last committed.
    pub decided_at: Option<Timestamp>,
    /// Promises that were broken on the way.
    pub broken: Vec<String>,
}

pub struct World {
    pub dir: TempDir,
    rng: Mutex<fastrand::Rng>,
    /// The time of day at an instant of the current runtime.
    epoch: Mutex<(Timestamp, Option<Instant>)>,
    pub faults: Mutex<Faults>,
    pub down_since: Mutex<BTreeMap<EngineKind, Timestamp>>,
    pub signatures: Mutex<u64>,
    pub seen: Mutex<Seen>,
    pub objects: Mutex<ObjectStore>,
    pub bucket_account: Mutex<Option<AccountId>>,
    /// Asks for the end of this life.
    pub stop: Notify,
    store: Mutex<Weak<Store>>,
}

impl World {
    pub fn new(seed: u64) -> Arc<Self> {
        // The actors draw their jitter from this thread's generator.
        fastrand::seed(seed);
        Arc::new(Self {
            // Syncs are free in memory, and a simulated crash loses nothing that was synced.
            dir: TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap(),
            rng: Mutex::new(fastrand::Rng::with_seed(seed)),
            epoch: Mutex::new((Day::from_ymd(2028, 1, 31).unwrap().start(), None)),
            faults: Mutex::default(),
            down_since: Mutex::default(),
            signatures: Mutex::new(1),
            seen: Mutex::default(),
            objects: Mutex::default(),
            bucket_account: Mutex::default(),
            stop: Notify::new(),
            store: Mutex::default(),
        })
    }

    pub fn chance(&self, probability: f64) -> bool {
        probability > 0.0 && self.rng.lock().f64() < probability
    }

    pub fn below(&self, bound: usize) -> usize {
        self.rng.lock().usize(..bound)
    }

    pub fn up_to_ms(&self, millis: u64) -> Duration {
        Duration::from_millis(self.rng.lock().u64(1..=millis))
    }

    pub fn now_secs(&self) -> i64 {
        self.now().unix_secs() as i64
    }

    pub fn some_review(&self) -> Review {
        let ruling = [Ruling::Allow, Ruling::Block][self.below(2)];
        let waives = ruling == Ruling::Allow && self.chance(0.5);
        let waive = if waives { vec![Rule::MaxBytes, Rule::BlockList] } else { Vec::new() };
        Review { ruling, waive, note: None, by: "api".into(), at: self.now() }
    }

    pub fn ruling_on(&self, account: AccountId, file: &str) -> Option<Ruling> {
        let store = self.store.lock().upgrade().unwrap();
        store.decisions_at_arrival(account, &Hash::of(file.as_bytes())).unwrap().0.ruling
    }

    pub fn stay_off_for(&self, time: Duration) {
        let mut epoch = self.epoch.lock();
        epoch.0 = epoch.0 + time;
    }

    pub fn set_clock_back(&self, time: Duration) {
        self.epoch.lock().0.0 -= time.as_millis() as u64;
    }

    /// One life of the process. When `life` returns, everything is dropped where it stands.
    pub fn live<T>(self: &Arc<Self>, life: impl AsyncFnOnce(Cordon) -> T) -> T {
        let _panics = tracing::subscriber::set_default(PanicInjector(Arc::clone(self)));
        let runtime = || {
            tokio::runtime::Builder::new_current_thread()
                .enable_time()
                .start_paused(true)
                .build()
                .unwrap()
        };
        actix::System::with_tokio_rt(runtime).block_on(async {
            self.epoch.lock().1 = Some(Instant::now());
            let engine = |kind| {
                (
                    kind,
                    EnginePort {
                        scanner: Arc::new(FakeEngine(Arc::clone(self), kind)),
                        workers: 4,
                        saturating_jobs: 4,
                    },
                )
            };
            let ports = Ports {
                store: Arc::new(Store::open(self.dir.path()).unwrap()),
                clock: Arc::clone(self) as _,
                disk: Arc::clone(self) as _,
                engines: ENGINES.map(engine).into_iter().collect(),
                sanitizer: Arc::new(FakeSanitizer(Arc::clone(self))),
                memory: MemoryBudget::new(4 << 30),
                transport: Arc::clone(self) as _,
                transfer_client: Arc::clone(self) as _,
            };
            *self.store.lock() = Arc::downgrade(&ports.store);
            let cordon = Cordon::start(settings(), ports).unwrap();
            let result = life(cordon.clone()).await;
            cordon.stop();
            let now = self.now();
            *self.epoch.lock() = (now, None);
            result
        })
    }
}

fn settings() -> Settings {
    Settings {
        enforces_quotas: true,
        retention: None,
        lookback: Duration::ZERO,
        max_upload_bytes: 1 << 20,
        upload_url_ttl: secs(900),
        rules: Rules { keep_unforwarded: KEEP_UNFORWARDED, ..Rules::default() },
        max_hold_secs: 86_400,
        max_webhooks_sending: 1024,
        engine_timeout: secs(600),
        outage_grace: secs(30),
        webhook_retries: RetrySchedule { delays: vec![secs(10), secs(60), secs(300)] },
        transfer_retries: RetrySchedule { delays: vec![secs(1); 3] },
        max_transfers: 32,
        limits: Limits { min_free_disk_bytes: 0, ..Limits::default() },
    }
}

impl Clock for World {
    fn now(&self) -> Timestamp {
        let (then, instant) = *self.epoch.lock();
        then + instant.map_or(Duration::ZERO, |instant| instant.elapsed())
    }
}

impl Disk for World {
    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        let latency = self.up_to_ms(8);
        actix::spawn(async move {
            sleep(latency).await;
            work();
        });
    }

    fn commit(&self, store: &Store, commits: &[Commit]) -> Result<Vec<CommitOutcome>, StoreError> {
        let faults = self.faults.lock().clone();
        if self.chance(faults.failed_commit) {
            return Err(StoreError::DiskFull);
        }
        if self.chance(faults.lost_commit) {
            return Ok(vec![Ok(Vec::new()); commits.len()]);
        }
        let outcomes = store.commit(commits)?;
        for (commit, outcome) in commits.iter().zip(&outcomes) {
            if let Commit::Audited(_, change) = commit
                && matches!(**change, Commit::Review(..) | Commit::UndoReview(..))
            {
                self.seen.lock().decided_at = Some(self.now());
            }
            if let (Commit::Admit { scan, .. } | Commit::Advance(scan), Ok(_)) = (commit, outcome) {
                *self.seen.lock().endings.entry(scan.key).or_default() +=
                    u32::from(scan.is_finished());
            }
        }
        Ok(outcomes)
    }
}

impl Transport for World {
    fn post(&self, request: WebhookRequest) -> LocalBoxFuture<'static, Result<u16, SendError>> {
        let flaky = self.chance(self.faults.lock().receiver_error);
        let (latency, reply) = match request.url.split(['?', '-']).next().unwrap() {
            DEAD_RECEIVER => (Duration::ZERO, Err(SendError::Unresolved)),
            SLOW_RECEIVER => (secs(15), Err(SendError::NoAnswer(15))),
            _ => (self.up_to_ms(100), Ok(if flaky { 500 } else { 200 })),
        };
        let attempt = (self.now(), request.body, matches!(reply, Ok(200)));
        self.seen.lock().webhooks.entry(request.id).or_default().push(attempt);
        Box::pin(async move {
            sleep(latency).await;
            reply
        })
    }
}

/// A file is text, and the words in it say how the engines treat it: `virus`, `nsfw`,
/// `encrypted`, `poison` (panics), `killer` (takes the engine down), `hangs`, `video` (slow),
/// `banned`, `formula`, `huge` (takes most of the memory) and `plain` (needs no classifier).
struct FakeEngine(Arc<World>, EngineKind);

impl Scanner for FakeEngine {
    fn availability(&self) -> Availability {
        let since = self.0.down_since.lock().get(&self.1).copied();
        since.map_or(Availability::Ready, |since| Availability::Down(self.0.now().since(since)))
    }

    fn status(&self) -> EngineStatus {
        let availability = self.availability();
        EngineStatus {
            signature_folder: None,
            rejected_files: 0,
            availability,
            reason: None,
            version: None,
            signatures_built_at: None,
            warning: None,
        }
    }

    fn cache_rule(&self) -> Option<CacheRule> {
        Some(CacheRule { fingerprint: Fingerprint(*self.0.signatures.lock()), max_age: None })
    }

    fn is_needed_for(&self, _: &str) -> bool {
        self.1 != EngineKind::NSFW
    }

    fn scan_if_trivial(
        &self,
        content: Weak<Content>,
        options: CheckOptions,
    ) -> LocalBoxFuture<'static, Option<EngineResult>> {
        let text =
            content.upgrade().and_then(|content| std::fs::read_to_string(content.path()).ok());
        let text = text.filter(|text| self.1 == EngineKind::NSFW && text.contains("plain"));
        Box::pin(std::future::ready(text.map(|text| {
            read(self.1, &text, options.fingerprint(self.cache_rule().unwrap().fingerprint))
        })))
    }

    fn scan(
        &self,
        _: cordon_domain::AccountId,
        content: Arc<Content>,
        options: CheckOptions,
        memory: Reservation,
    ) -> LocalBoxFuture<'static, Result<EngineResult, EngineError>> {
        let (world, kind) = (Arc::clone(&self.0), self.1);
        let (ready, rule) = (self.availability() == Availability::Ready, self.cache_rule());
        Box::pin(async move {
            if !ready {
                return Err(EngineError::Unavailable("the engine is down".into()));
            }
            let bytes = std::fs::read(content.path());
            let text = String::from_utf8(
                bytes.map_err(|error| EngineError::InputLost(error.to_string()))?,
            )
            .unwrap();
            let mut share = memory.share();
            if let Err(Shortage::Temporary(bytes)) =
                share.resize(if text.contains("huge") { 2 << 30 } else { 0 })
            {
                return Err(EngineError::NeedsMemory(bytes));
            }
            world.seen.lock().engine_runs.push((kind, text.clone()));
            let extra_secs = [("video", 300), ("hangs", 1_000_000)]
                .into_iter()
                .find(|(word, _)| text.contains(word));
            sleep(world.up_to_ms(400) + secs(extra_secs.map_or(0, |(_, extra)| extra))).await;
            if text.contains("poison") {
                std::panic::resume_unwind(Box::new("a poisoned file"));
            }
            if text.contains("killer") {
                return Err(EngineError::Died("the engine died".into()));
            }
            if world.chance(world.faults.lock().engine_error) {
                let errors = [EngineError::Failed, EngineError::Interrupted, EngineError::Timeout];
                return Err(errors[world.below(3)]("an injected error".into()));
            }
            Ok(read(kind, &text, options.fingerprint(rule.unwrap().fingerprint)))
        })
    }
}

/// Turns `formula` into `values`. It fails on `unfixable`, and leaves the formula in a `stubborn` file.
struct FakeSanitizer(Arc<World>);

impl Sanitizer for FakeSanitizer {
    fn sanitize(
        &self,
        _: AccountId,
        content: Arc<Content>,
        _: SanitizeStep,
        memory: Reservation,
    ) -> LocalBoxFuture<'static, Result<SanitizeOutcome, EngineError>> {
        let world = Arc::clone(&self.0);
        Box::pin(async move {
            let text = std::fs::read_to_string(content.path())
                .map_err(|error| EngineError::InputLost(error.to_string()))?;
            let mut share = memory.share();
            if let Err(Shortage::Temporary(bytes)) =
                share.resize(if text.contains("huge") { 2 << 30 } else { 0 })
            {
                return Err(EngineError::NeedsMemory(bytes));
            }
            sleep(world.up_to_ms(600)).await;
            if world.chance(world.faults.lock().engine_error) {
                return Err(EngineError::Failed("an injected error".into()));
            }
            if text.contains("unfixable") {
                return Ok(SanitizeOutcome::Failed(Gap {
                    reason: GapReason::Undecodable,
                    message: "unfixable".into(),
                }));
            }
            let file = tempfile::tempfile_in(world.dir.path()).unwrap();
            let copy = if text.contains("stubborn") {
                text + " again"
            } else {
                text.replace("formula", "values")
            };
            std::os::unix::fs::FileExt::write_all_at(&file, copy.as_bytes(), 0).unwrap();
            Ok(SanitizeOutcome::Copy { file, removed: vec!["formulas".into()] })
        })
    }
}

fn read(kind: EngineKind, text: &str, fingerprint: Fingerprint) -> EngineResult {
    let threat =
        Threat { rule: None, signature: "Simulated".into(), location: Location::default() };
    let (mut pictures, score) =
        (Pictures::default(), if text.contains("nsfw") { 0.6 } else { 0.1 });
    pictures.add(
        Location::default(),
        vec![LabelScore { label: "NSFW".into(), categories: vec![Category::Suggestive], score }],
    );
    let gap = Gap { reason: GapReason::Encrypted, message: "encrypted".into() };
    EngineResult {
        contents: Contents {
            features: Vec::from_iter(text.contains("formula").then(|| Feature {
                kind: FeatureKind::Formula,
                description: "a formula".into(),
                location: Location::default(),
            })),
            ..Contents::default()
        },
        unlisted_gaps: 0,
        parts: Default::default(),
        hashes: Vec::new(),
        evidence: match kind {
            EngineKind::VIRUS => Evidence::Virus(text.contains("virus").then_some(threat)),
            EngineKind::NSFW => Evidence::Nsfw(pictures),
            _ => Evidence::Virus(text.contains("banned").then_some(threat)),
        },
        gaps: text.contains("encrypted").then_some(gap).into_iter().collect(),
        version: "simulated".into(),
        fingerprint: Some(fingerprint),
    }
}

/// The verdict that a file must get when nothing else goes wrong.
pub fn true_verdict(text: &str) -> Verdict {
    match (text.contains("virus") || text.contains("banned"), text.contains("nsfw")) {
        _ if ["poison", "killer", "hangs"].iter().any(|word| text.contains(word)) => {
            Verdict::Failed
        }
        (true, true) => Verdict::Mixed,
        (true, false) => Verdict::Infected,
        _ if text.contains("encrypted") => Verdict::Failed,
        (false, true) => Verdict::Nsfw,
        (false, false) => Verdict::Clean,
    }
}

/// Every actor logs as it handles a message. Panicking there crashes it in the middle of real
/// work, with no hook in its code.
struct PanicInjector(Arc<World>);

impl tracing::Subscriber for PanicInjector {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        metadata.target().starts_with("cordon_actors::")
            && *metadata.level() >= tracing::Level::DEBUG
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let module = event.metadata().target().trim_start_matches("cordon_actors::");
        let faults = self.0.faults.lock().clone();
        if (faults.panic_in.is_empty() || faults.panic_in == module)
            && self.0.chance(faults.actor_panic)
        {
            *self.0.seen.lock().actor_panics.entry(module).or_default() += 1;
            std::panic::resume_unwind(Box::new("an injected panic"));
        }
    }

    fn new_span(&self, _: &tracing::span::Attributes<'_>) -> tracing::Id {
        tracing::Id::from_u64(1)
    }

    fn record(&self, _: &tracing::Id, _: &tracing::span::Record<'_>) {}

    fn record_follows_from(&self, _: &tracing::Id, _: &tracing::Id) {}

    fn enter(&self, _: &tracing::Id) {}

    fn exit(&self, _: &tracing::Id) {}
}

/// A submission, as the HTTP layer would make it.
#[derive(Clone, Debug, Default)]
pub struct JobRequest {
    /// `None` asks for an upload URL.
    pub file: Option<String>,
    pub webhook_url: Option<String>,
    pub metadata: Metadata,
    pub idempotency_key: Option<String>,
    pub wait: Duration,
    pub policy: Option<String>,
    pub hold_secs: Option<u64>,
    pub transfers: Transfers,
}

impl JobRequest {
    pub fn of(file: &str) -> Self {
        Self { file: Some(file.to_owned()), ..Self::default() }
    }

    pub async fn submit(self, cordon: &Cordon, account: &Account) -> Result<Arc<Scan>, Error> {
        let request = ScanRequest {
            subject: None,
            hides_reviewer: false,
            types: ScanTypes::BOTH,
            webhook_url: self.webhook_url,
            metadata: self.metadata,
            policy: self.policy,
            hold_secs: self.hold_secs,
            file_name: None,
            transfers: self.transfers,
        };
        let idempotency_key = self.idempotency_key.map(String::into_bytes);
        let receive = async |sink| match &self.file {
            Some(file) => Ok::<_, Error>((request, Some(upload(sink, file).await?))),
            None => Ok((request, None)),
        };
        Ok(cordon
            .submit(
                account,
                SubmitOptions { idempotency_key, wait: self.wait, ..Default::default() },
                receive,
            )
            .await?
            .scan)
    }
}

async fn upload(mut sink: UploadSink, file: &str) -> Result<Upload, Error> {
    sink.write(file.as_bytes()).await?;
    sink.finish(None).await
}

pub async fn put(cordon: &Cordon, key: ScanKey, file: &str) -> Result<Arc<Scan>, Error> {
    let expiry = cordon.scan(key)?.upload_expires_at.unwrap();
    cordon
        .attach(key, expiry, cordon.sign_upload(key, expiry).expose(), async |sink| {
            upload(sink, file).await
        })
        .await
}

pub fn webhook_state(cordon: &Cordon, key: ScanKey) -> Option<WebhookState> {
    cordon.completion(key).unwrap().map(|webhook| webhook.delivery.state())
}

pub async fn new_account(cordon: &Cordon, plan: Plan) -> Account {
    cordon.by_system().create_account(plan.to_string(), plan, None, None).await.unwrap().account
}
