//! The scan state machine, under events in any order.

use cordon_domain::*;
use proptest::prelude::*;
use proptest::sample::select;
use strum::VariantArray;

use crate::seeded;
use crate::verdicts::result;

const EXPIRY: Timestamp = Timestamp(1000);

fn new_scan(types: ScanTypes, has_webhook: bool, expiry: Option<Timestamp>) -> Scan {
    let webhook_url = has_webhook.then(|| "https://example.com/".to_owned());
    let request =
        ScanRequest { types, webhook_url, metadata: Metadata::default(), ..ScanRequest::default() };
    Scan::new(
        ScanKey { account: AccountId(1), scan: ScanId(2) },
        request,
        None,
        EngineKind::OPTIONAL.into_iter(),
        expiry,
        Timestamp(0),
    )
}

fn arrival(upload: u128, cached: PerEngine<EngineResult>) -> Event {
    let file = FileInfo {
        upload: UploadId(upload),
        hash: Hash::of(b"file"),
        size_bytes: 4,
        name: None,
        media_type: "text/plain".into(),
        received_at: Timestamp(0),
    };
    Event::FileArrived { decision: ArrivalDecision::default(), file, cached }
}

fn events() -> impl Strategy<Value = Event> {
    let engines = || select(EngineKind::OPTIONAL.to_vec());
    let cached = |engine| {
        prop::option::weighted(
            0.3,
            any::<bool>().prop_map(move |found| result(engine, found, None)),
        )
    };
    let gaps = prop::option::weighted(0.2, select(GapReason::VARIANTS.to_vec()));
    let faults = [
        EngineFault::Crashed,
        EngineFault::TimedOut,
        EngineFault::Interrupted,
        EngineFault::Unavailable,
    ]
    .map(|fault| fault("why".into()));
    let causes =
        vec![Resumption::ProcessRestarted, Resumption::ActorCrashed, Resumption::Blameless];
    prop_oneof![
        6 => (any::<u128>(), cached(EngineKind::VIRUS), cached(EngineKind::NSFW))
            .prop_map(|(upload, virus, nsfw)| arrival(upload, EngineKind::OPTIONAL.into_iter().zip([virus, nsfw]).filter_map(|(engine, result)| Some((engine, result?))).collect())),
        2 => Just(Event::UploadTimerFired),
        6 => select(causes).prop_map(Event::Resumed),
        3 => Just(Event::EngineStarted(EngineKind::VIRUS)),
        3 => Just(Event::EngineStarted(EngineKind::NSFW)),
        6 => (engines(), prop::bool::weighted(0.3), gaps).prop_map(|(engine, found, gap)| {
            Event::EngineAnswered { engine, result: result(engine, found, gap), cached: false }
        }),
        6 => (engines(), select(faults.to_vec())).prop_map(|(engine, fault)| Event::EngineFaulted { engine, fault }),
        1 => Just(Event::FileLost),
    ]
}

fn check_step(before: &Scan, after: &Scan, step: &Step, now: Timestamp) {
    if before.is_finished() {
        return assert_eq!((after, step), (before, &Step::default()));
    }
    assert_eq!(step.effects.contains(&Effect::Finish), after.is_finished());
    assert!(step.commit || !(after.is_finished() || before.file != after.file), "unsaved news");
    assert!(before.file.is_none() || before.file == after.file, "the file was replaced");
    assert_eq!(
        after.file.is_none() && !after.is_finished(),
        after.status() == Status::AwaitingUpload
    );
    if before.file.is_none() && before.upload_expires_at.is_some() && now >= EXPIRY {
        assert_eq!(after.phase, Phase::Failed { failure: Failure::UploadExpired, at: EXPIRY });
    }
    for (engine, track) in before.tracks.iter() {
        assert!(track.is_open() || *after.track(engine) == *track, "a result was replaced");
        let is_run = [Effect::Run(engine), Effect::Retry(engine)]
            .iter()
            .any(|effect| step.effects.contains(effect));
        assert!(!is_run || (after.file.is_some() && after.track(engine).is_open()));
        let has_arrived = before.file != after.file;
        assert!(!has_arrived || is_run == after.track(engine).is_open());
    }
    let is_announced = after.is_finished() && after.file.is_some() && after.webhook_url.is_some();
    assert_eq!(after.completion().is_some(), is_announced);
    assert_eq!(after.deduplicated, before.file.is_none() && after.verdict().is_some());
    if after.is_finished() && after.has_virus() {
        assert!(matches!(after.verdict(), Some(Verdict::Infected | Verdict::Mixed)), "{after:?}");
    }
    if after.verdict() == Some(Verdict::Clean) {
        let is_spotless = |result: &EngineResult| {
            result.gaps.is_empty() && Rules::default().judge(&result.evidence).is_empty()
        };
        assert!(
            after
                .tracks
                .iter()
                .all(|(_, track)| *track == Track::Skipped
                    || track.result().is_some_and(is_spotless))
        );
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn no_order_of_events_breaks_a_promise(
        (virus, nsfw) in select(vec![(true, true), (true, false), (false, true)]),
        has_webhook: bool,
        is_presigned: bool,
        events in prop::collection::vec((0_u64..400, events()), 0..30),
    ) {
        let mut scan: Scan = new_scan(ScanTypes { virus, nsfw }, has_webhook, is_presigned.then_some(EXPIRY));
        let mut now = Timestamp(0);
        for (pause_ms, event) in events {
            now = Timestamp(now.0 + pause_ms);
            let before: Scan = scan.clone();
            let step: Step = scan.step(event, now, &Rules::default());
            check_step(&before, &scan, &step, now);
        }
        // Wherever it stands, a restart takes up exactly the work that is left.
        if scan.file.is_some() && !scan.is_finished() {
            for effect in scan.step(Event::Resumed(Resumption::Blameless), now, &Rules::default()).effects {
                let Effect::Run(engine) = effect else { panic!("{effect:?}") };
                prop_assert!(!scan.is_finished());
                let result = result(engine, false, None);
                scan.step(Event::EngineAnswered { engine, result, cached: false }, now, &Rules::default());
            }
            prop_assert_eq!(scan.status(), Status::Complete);
        }
    }
}

/// How many rounds of `events` end a scan, and its status and verdict then.
fn rounds_until_finished(events: &[Event]) -> Option<(u32, Status, Option<Verdict>)> {
    let mut scan: Scan = new_scan(ScanTypes { virus: true, nsfw: false }, true, None);
    scan.step(arrival(1, PerEngine::default()), Timestamp(0), &Rules::default());
    (1..100).find_map(|round| {
        for event in events {
            scan.step(event.clone(), Timestamp(0), &Rules::default());
        }
        scan.is_finished().then(|| (round, scan.status(), scan.verdict()))
    })
}

#[test]
fn each_kind_of_trouble_has_its_own_limit() {
    let fault = |kind: fn(String) -> EngineFault| Event::EngineFaulted {
        engine: EngineKind::VIRUS,
        fault: kind("why".into()),
    };
    let failed_verdict = |rounds| Some((rounds, Status::Complete, Some(Verdict::Failed)));
    for (events, expected) in [
        (vec![fault(EngineFault::Crashed)], failed_verdict(3)),
        (vec![fault(EngineFault::TimedOut)], failed_verdict(3)),
        (vec![fault(EngineFault::Interrupted)], failed_verdict(10)),
        (vec![fault(EngineFault::Unavailable)], failed_verdict(1)),
        (
            vec![
                Event::EngineStarted(EngineKind::VIRUS),
                Event::Resumed(Resumption::ProcessRestarted),
            ],
            failed_verdict(21),
        ),
        (vec![Event::Resumed(Resumption::ActorCrashed)], Some((5, Status::Failed, None))),
        (vec![Event::FileLost], Some((1, Status::Failed, None))),
        (vec![Event::Resumed(Resumption::ProcessRestarted)], None),
        (
            vec![Event::EngineStarted(EngineKind::VIRUS), Event::Resumed(Resumption::Blameless)],
            None,
        ),
    ] {
        assert_eq!(rounds_until_finished(&events), expected, "{events:?}");
    }
}
