//! A new check needs its own code and one line in the list of checks. This one reports a kind of
//! finding that exists already, so the judge and the stored record need no change either.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use cordon_actors::*;
use cordon_domain::*;
use cordon_engines::{
    Availability, CacheRule, Caller, Check, CheckRunner, Decoders, Engine, EngineContext,
    EngineError, EngineStatus, Facts, MemoryBudget, Walk, WalkLimits, WorkerCommand,
};
use cordon_store::Store;

use super::forms;

/// Objects to any part that is exactly the word "banana".
struct Toy;

impl Check for Toy {
    fn finish(
        self: Box<Self>,
        walk: &Walk,
        coverage: &mut CoverageTable,
    ) -> Result<Facts, EngineError> {
        let mut threat = None;
        for (index, part) in walk.parts.iter().enumerate() {
            let mut bytes = Vec::new();
            walk.read(index).read_to_end(&mut bytes).map_err(EngineError::input_lost)?;
            coverage.mark(index, Reading::Read);
            if bytes == b"banana" {
                let location =
                    Location { member: part.facts.member.clone(), ..Location::default() };
                threat = Some(Threat { rule: None, signature: "Toy.Banana".into(), location });
            }
        }
        Ok(Facts {
            hashes: Vec::new(),
            evidence: Evidence::Virus(threat),
            version: "1".into(),
            fingerprint: Some(Fingerprint(1)),
        })
    }
}

impl Engine for Toy {
    fn status(&self) -> EngineStatus {
        EngineStatus {
            signature_folder: None,
            rejected_files: 0,
            availability: self.availability(),
            reason: None,
            version: None,
            signatures_built_at: None,
            warning: None,
        }
    }

    fn availability(&self) -> Availability {
        Availability::Ready
    }

    fn cache_rule(&self) -> Option<CacheRule> {
        Some(CacheRule { fingerprint: Fingerprint(1), max_age: None })
    }

    fn start_check<'a>(
        &'a self,
        _: &CheckOptions,
        _: Caller<'a>,
    ) -> Result<Box<dyn Check + 'a>, EngineError> {
        Ok(Box::new(Toy))
    }
}

/// The real actors, store and decoders, with the toy as their only check.
fn start(folder: &std::path::Path) -> Cordon {
    let worker = WorkerCommand {
        program: env!("CARGO_BIN_EXE_cordon").into(),
        args: vec!["decode-worker".into()],
    };
    let context = EngineContext {
        data_dir: folder.into(),
        decoders: Arc::new(Decoders::new(worker, folder.join("scratch"), WalkLimits::default())),
        memory: MemoryBudget::new(0),
        max_upload_bytes: 1 << 20,
        proxy: None,
    };
    let scanner = Arc::new(BlockingScanner::new(CheckRunner::new(Arc::new(Toy), &context)));
    let engines = PerEngine::from_iter([(
        EngineKind("toy"),
        EnginePort { scanner, workers: 1, saturating_jobs: 1 },
    )]);
    let (minute, no_retries) = (Duration::from_secs(60), RetrySchedule { delays: Vec::new() });
    let connector = || {
        GuardedConnector::new(DestinationGuard::default(), rustls::RootCertStore::empty(), None)
            .unwrap()
    };
    let settings = Settings {
        max_upload_bytes: 1 << 20,
        upload_url_ttl: minute,
        rules: Rules::default(),
        max_hold_secs: 0,
        engine_timeout: minute,
        outage_grace: minute,
        webhook_retries: no_retries.clone(),
        max_webhooks_sending: 1,
        transfer_retries: no_retries,
        max_transfers: 1,
        enforces_quotas: false,
        retention: None,
        lookback: Duration::ZERO,
        limits: Limits::default(),
    };
    let ports = Ports {
        store: Arc::new(Store::open(&folder.join("data")).unwrap()),
        clock: Arc::new(SystemClock),
        disk: Arc::new(RealDisk),
        engines,
        sanitizer: Arc::new(cordon_actors::BlockingSanitizer(context.decoders)),
        memory: context.memory,
        transport: Arc::new(HttpsTransport::start(connector(), minute)),
        transfer_client: Arc::new(HttpsTransferClient::start(connector(), minute, minute)),
    };
    Cordon::start(settings, ports).unwrap()
}

#[test]
fn a_toy_check_gets_every_part_and_has_a_say_in_the_verdict_the_report_and_the_cache() {
    let folder = tempfile::tempdir().unwrap();
    actix_rt::System::new().block_on(async {
        let cordon = start(folder.path());
        let account = cordon
            .by_system()
            .create_account("a".into(), Plan::Pro, None, None)
            .await
            .unwrap()
            .account;
        let scan = async |file: &[u8]| {
            let options =
                SubmitOptions { wait: Duration::from_secs(60), ..SubmitOptions::default() };
            let receive = async |mut sink: UploadSink| {
                sink.write(file).await?;
                Ok::<_, Error>((ScanRequest::default(), Some(sink.finish(None).await?)))
            };
            cordon.submit(&account, options, receive).await.unwrap().scan
        };
        let packed = |word: &[u8]| forms::zip(&[("fruit", &forms::bsdtar("--zstd", word))]);
        assert_eq!(scan(&packed(b"apple")).await.verdict(), Some(Verdict::Clean));

        let file = packed(b"banana");
        let (found, again) = (scan(&file).await, scan(&file).await);
        assert_eq!(
            (found.verdict(), again.verdict(), again.deduplicated),
            (Some(Verdict::Infected), Some(Verdict::Infected), true)
        );
        let threat = found.track(EngineKind("toy")).result().unwrap().threat().unwrap();
        assert_eq!(threat.location.member.as_deref(), Some("fruit/file"));
        let rows = found
            .checked_parts()
            .into_iter()
            .map(|row| (row.depth, *row.checks.get(EngineKind("toy")).unwrap()));
        assert_eq!(Vec::from_iter(rows), [(0, "read"), (1, "read"), (2, "read"), (3, "read")]);
        cordon.stop();
    });
}
