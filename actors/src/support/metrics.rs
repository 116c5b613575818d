//! Counters, gauges and histograms, in the Prometheus text format.

use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use cordon_domain::{EngineKind, Failure, GapReason, Phase, Scan, Timestamp, Track, Verdict};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};
use strum::VariantArray;

use super::status::ActorKind;

/// Label values come from fixed sets, never from a user, which keeps the series bounded.
type Labels<const N: usize> = [(&'static str, &'static str); N];
type Histograms = Family<Labels<1>, Histogram, fn() -> Histogram>;

const BUCKET_SECS: [f64; 17] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0,
    300.0, 1800.0,
];

/// The process has one certificate, and loads it before there are any actors.
static CERTIFICATE_EXPIRY: LazyLock<Gauge> = LazyLock::new(Gauge::default);

pub struct Metrics {
    registry: Registry,
    requests: Family<Labels<3>, Counter>,
    request_seconds: Histograms,
    verdicts: Family<Labels<1>, Counter>,
    failures: Family<Labels<1>, Counter>,
    gaps: Family<Labels<2>, Counter>,
    cache_lookups: Family<Labels<2>, Counter>,
    stage_seconds: Histograms,
    commit_failures: Counter,
    restarts: Family<[(&'static str, String); 2], Counter>,
    webhook_attempts: Family<Labels<1>, Counter>,
    forwards: Family<Labels<1>, Counter>,
    bucket_objects: Family<[(&'static str, String); 2], Counter>,
    bucket_swept_at: Family<[(&'static str, String); 1], Gauge>,
    bucket_waiting: Family<[(&'static str, String); 1], Gauge>,
    pub(crate) feed_checked_at: Family<[(&'static str, String); 1], Gauge>,
    pub(crate) feed_failures: Family<[(&'static str, String); 1], Counter>,
    pub(crate) late_threats: Counter,
    pub(crate) rejected_signature_files: Gauge,
    resident_bytes: Gauge,
    open_files: Gauge,
    pub(crate) queue_depth: Family<Labels<1>, Gauge>,
    pub(crate) engine_ready: Family<Labels<1>, Gauge>,
    pub(crate) signature_age: Family<Labels<1>, Gauge>,
    pub(crate) test_signatures: Gauge,
    pub(crate) memory_budget_bytes: Gauge,
    pub(crate) spool_bytes: Gauge,
    pub(crate) disk_free_bytes: Gauge,
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn new<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    add(registry, name, help, M::default())
}

fn timer(registry: &mut Registry, name: &str, help: &str) -> Histograms {
    add(registry, name, help, Family::new_with_constructor(|| Histogram::new(BUCKET_SECS)))
}

impl Metrics {
    pub(crate) fn new(engines: &[EngineKind]) -> Self {
        let mut registry = Registry::with_prefix("cordon");
        let r = &mut registry;
        let version: Family<Labels<1>, Gauge> = new(r, "build_info", "Cordon's version");
        version.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        let started: Gauge = new(r, "start_time_seconds", "Unix time of the server's start");
        started.set(UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs().cast_signed()));
        let (name, help) =
            ("certificate_expiry_time_seconds", "Unix time of the certificate's end");
        add(r, name, help, CERTIFICATE_EXPIRY.clone());
        let metrics = Self {
            resident_bytes: new(r, "resident_bytes", "Memory in use, without child processes"),
            open_files: new(r, "open_files", "Files and sockets that are open"),
            requests: new(r, "http_requests", "HTTP requests answered"),
            request_seconds: timer(r, "http_request_seconds", "Time to answer a request"),
            verdicts: new(r, "verdicts", "Scans that completed"),
            failures: new(r, "scan_failures", "Scans that ended with the status failed"),
            gaps: new(r, "gaps", "Parts of files that an engine did not read"),
            cache_lookups: new(r, "cache_lookups", "Engine results by whether the cache gave them"),
            stage_seconds: timer(r, "stage_seconds", "Time spent in each stage of a scan"),
            commit_failures: new(r, "commit_failures", "Group commits that did not reach the disk"),
            restarts: new(r, "actor_restarts", "Actors rebuilt by their supervisor"),
            webhook_attempts: new(r, "webhook_attempts", "Webhook deliveries tried"),
            forwards: new(r, "forwards", "Files by whether they reached their forward_url"),
            bucket_objects: new(r, "bucket_objects", "Objects of a bucket by what became of them"),
            bucket_swept_at: new(r, "bucket_sweep_time_seconds", "When a bucket was last swept"),
            bucket_waiting: new(r, "bucket_waiting_objects", "Objects left by the last sweep"),
            feed_checked_at: new(r, "feed_success_time_seconds", "When a feed was last up to date"),
            feed_failures: new(r, "feed_failures", "Failed updates of a feed"),
            late_threats: new(r, "late_threats", "Scans whose files were later found infected"),
            rejected_signature_files: new(r, "rejected_signature_files", "Files that do not load"),
            queue_depth: new(r, "queue_depth", "Work waiting in each queue"),
            engine_ready: new(r, "engine_ready", "Whether an engine can scan"),
            signature_age: new(r, "signature_age_seconds", "Age of the official signatures"),
            test_signatures: new(r, "test_signatures", "1 without the official signatures"),
            memory_budget_bytes: new(r, "memory_budget_bytes", "Cordon's memory budget"),
            spool_bytes: new(r, "spool_bytes", "Bytes of uploads that wait to be scanned"),
            disk_free_bytes: new(r, "disk_free_bytes", "Free space on the data directory's disk"),
            registry,
        };
        metrics.start_series_at_zero(engines);
        metrics
    }

    /// `increase()` misses the first event of a series that did not exist before it.
    fn start_series_at_zero(&self, engines: &[EngineKind]) {
        for verdict in Verdict::VARIANTS {
            drop(self.verdicts.get_or_create(&[("verdict", verdict.into_str())]));
        }
        for engine in engines.iter().map(|engine| ("engine", engine.0)) {
            for reason in GapReason::VARIANTS {
                drop(self.gaps.get_or_create(&[engine, ("reason", reason.into_str())]));
            }
            for outcome in ["hit", "miss"] {
                drop(self.cache_lookups.get_or_create(&[engine, ("outcome", outcome)]));
            }
        }
        for kind in ActorKind::all(engines) {
            for cause in ["panic", "operator", "replaced"] {
                drop(
                    self.restarts
                        .get_or_create(&[("kind", kind.to_string()), ("cause", cause.to_owned())]),
                );
            }
        }
        for failure in Failure::VARIANTS {
            drop(self.failures.get_or_create(&[("cause", failure.into_str())]));
        }
        for outcome in ["delivered", "failed", "expired"] {
            drop(self.forwards.get_or_create(&[("outcome", outcome)]));
        }
        for outcome in ["delivered", "retrying", "failed"] {
            drop(self.webhook_attempts.get_or_create(&[("outcome", outcome)]));
        }
    }

    pub fn set_certificate_expiry(unix_secs: i64) {
        CERTIFICATE_EXPIRY.set(unix_secs);
    }

    pub fn observe_request(
        &self,
        method: &'static str,
        route: &'static str,
        status: &'static str,
        time: Duration,
    ) {
        self.requests
            .get_or_create(&[("method", method), ("route", route), ("status", status)])
            .inc();
        self.request_seconds.get_or_create(&[("route", route)]).observe(time.as_secs_f64());
    }

    pub(crate) fn observe_stage(&self, stage: &'static str, time: Duration) {
        self.stage_seconds.get_or_create(&[("stage", stage)]).observe(time.as_secs_f64());
    }

    pub(crate) fn observe_commit(&self, time: Duration, succeeded: bool) {
        self.observe_stage("commit", time);
        self.commit_failures.inc_by(u64::from(!succeeded));
    }

    pub(crate) fn observe_webhook(&self, outcome: &'static str, time: Duration) {
        self.observe_stage("webhook", time);
        self.webhook_attempts.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub(crate) fn count_forward(&self, outcome: &'static str) {
        self.forwards.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub(crate) fn count_objects(&self, bucket: &str, outcome: &str, count: u64) {
        let labels = [("bucket", bucket.to_owned()), ("outcome", outcome.to_owned())];
        self.bucket_objects.get_or_create(&labels).inc_by(count);
    }

    /// `ended` is when, and how many objects it left. Without it, the series only come to exist.
    pub(crate) fn observe_sweep(&self, bucket: &str, ended: Option<(Timestamp, u64)>) {
        let label = [("bucket", bucket.to_owned())];
        let (swept_at, waiting) =
            (self.bucket_swept_at.get_or_create(&label), self.bucket_waiting.get_or_create(&label));
        if let Some((at, left)) = ended {
            swept_at.set(at.unix_secs().cast_signed());
            waiting.set(left.cast_signed());
        }
    }

    pub(crate) fn count_restart(&self, kind: ActorKind, cause: &'static str) {
        self.restarts
            .get_or_create(&[("kind", kind.to_string()), ("cause", cause.to_owned())])
            .inc();
    }

    /// Counts and logs a scan that has just finished.
    pub(crate) fn observe_scan(&self, scan: &Scan) {
        tracing::info!(
            scan_id = %scan.key.scan,
            status = %scan.status(),
            verdict = scan.verdict().map(|verdict| verdict.into_str()),
            deduplicated = scan.deduplicated,
            gaps = scan.gaps().count(),
            "scan finished"
        );
        match scan.phase {
            Phase::Complete { verdict, .. } => {
                self.verdicts.get_or_create(&[("verdict", verdict.into_str())]).inc();
            }
            Phase::Failed { failure, .. } => {
                self.failures.get_or_create(&[("cause", failure.into_str())]).inc();
            }
            _ => {}
        }
        for (engine, gap) in scan.gaps() {
            let labels = [("engine", engine.0), ("reason", gap.reason.into_str())];
            self.gaps.get_or_create(&labels).inc();
        }
        for (engine, track) in scan.tracks.iter() {
            if let Track::Done { cached, .. } = track {
                let outcome = if *cached { "hit" } else { "miss" };
                self.cache_lookups
                    .get_or_create(&[("engine", engine.0), ("outcome", outcome)])
                    .inc();
            }
        }
        let Some(file) = &scan.file else { return };
        for (stage, until) in [("queue", scan.started_at), ("total", scan.finished_at())] {
            until.inspect(|until| self.observe_stage(stage, until.since(file.received_at)));
        }
    }

    /// The library writes OpenMetrics. The classic format differs in naming a counter's family
    /// with its `_total`, and in having no end marker.
    pub(crate) fn render(&self) -> String {
        self.resident_bytes.set(resident_bytes().unwrap_or(0));
        let open_files = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
        self.open_files.set(open_files.try_into().unwrap_or(i64::MAX));
        let mut open_metrics = String::new();
        let _ = encode(&mut open_metrics, &self.registry);
        let counters: Vec<&str> = (open_metrics.lines())
            .filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"))
            .collect();
        let classic = |line: &str| match line.split(' ').nth(2) {
            Some(name) if line.starts_with('#') && counters.contains(&name) => {
                line.replacen(name, &format!("{name}_total"), 1) + "\n"
            }
            _ => format!("{line}\n"),
        };
        open_metrics.lines().filter(|line| *line != "# EOF").map(classic).collect()
    }
}

fn resident_bytes() -> Option<i64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<i64>().ok()? * 1024)
}
