//! The verdict for every pair of outcomes.

use cordon_domain::{
    Category, EngineKind, EngineResult, Evidence, Fingerprint, Gap, GapReason, Location, PerEngine,
    Pictures, Threat, Timestamp, Track, UnreadablePolicy, Verdict, decide,
};

pub fn result(engine: EngineKind, found: bool, gap: Option<GapReason>) -> EngineResult {
    let threat = || Threat { signature: "Test".into(), location: Location::default() };
    let categories = Vec::from_iter(found.then_some(Category::Suggestive));
    EngineResult {
        evidence: match engine {
            EngineKind::Virus => Evidence::Virus(found.then(threat)),
            EngineKind::Nsfw => Evidence::Nsfw(Pictures { categories, ..Pictures::default() }),
        },
        gaps: Vec::from_iter(gap.map(|reason| Gap { reason, message: "unread".into() })),
        version: "1".into(),
        fingerprint: Some(Fingerprint(1)),
    }
}

/// In the order of the tables' rows and columns.
fn outcomes(engine: EngineKind, unreadable: GapReason) -> [Track; 7] {
    let at = Timestamp(0);
    let done = |found, gap| Track::Done { result: result(engine, found, gap), cached: false, at };
    [
        Track::Skipped,
        done(false, None),
        done(true, None),
        done(false, Some(unreadable)),
        done(true, Some(unreadable)),
        done(false, Some(GapReason::Timeout)),
        Track::GaveUp {
            gap: Gap { reason: GapReason::EngineUnavailable, message: "down".into() },
            at,
        },
    ]
}

/// A row for each virus outcome and a column for each NSFW outcome, with a verdict's initial.
fn check(policy: UnreadablePolicy, table: [&str; 7]) {
    for reason in [GapReason::Encrypted, GapReason::LimitExceeded, GapReason::Undecodable] {
        let row = |virus: Track| {
            let initial = |nsfw: Track| {
                let verdict: Verdict =
                    decide(&PerEngine { virus: virus.clone(), nsfw }, policy).unwrap();
                &verdict.as_str()[..1]
            };
            outcomes(EngineKind::Nsfw, reason).map(initial).join(" ")
        };
        assert_eq!(outcomes(EngineKind::Virus, reason).map(row), table, "{reason}");
    }
}

#[test]
fn by_default_nothing_unread_is_clean() {
    check(
        UnreadablePolicy::Fail,
        [
            "c c n f n f f", // skipped
            "c c n f n f f", // nothing found
            "i i m i m i f", // found
            "f f f f f f f", // partly unreadable
            "i i m i m i f", // found, and partly unreadable
            "f f f f f f f", // partly timed out
            "f f f f f f f", // no result
        ],
    );
}

#[test]
fn an_operator_can_waive_unreadable_content_but_not_a_fault() {
    check(
        UnreadablePolicy::Allow,
        [
            "c c n c n f f", // skipped
            "c c n c n f f", // nothing found
            "i i m i m i f", // found
            "c c n c n f f", // partly unreadable
            "i i m i m i f", // found, and partly unreadable
            "f f f f f f f", // partly timed out
            "f f f f f f f", // no result
        ],
    );
}

#[test]
fn only_a_whole_result_of_known_signatures_is_cacheable() {
    for (engine, found) in
        EngineKind::ALL.into_iter().flat_map(|engine| [(engine, false), (engine, true)])
    {
        assert!(result(engine, found, None).is_cacheable());
        assert!(!EngineResult { fingerprint: None, ..result(engine, found, None) }.is_cacheable());
        assert!(GapReason::ALL.iter().all(|gap| !result(engine, found, Some(*gap)).is_cacheable()));
    }
}
