//! The verdict for every pair of outcomes.

use cordon_domain::{
    Category, EngineKind, EngineResult, Evidence, Fingerprint, Gap, GapReason, LabelScore,
    Location, MAX_LISTED, PerEngine, Pictures, Rules, Threat, Thresholds, Timestamp, Track,
    UnreadablePolicy, Verdict,
};
use strum::VariantArray;

fn scored(scores: &[f32]) -> Evidence {
    let mut pictures = Pictures::default();
    for score in scores {
        let categories = vec![Category::ExplicitNudity, Category::Suggestive];
        pictures.add(
            Location::default(),
            vec![LabelScore { label: "NSFW".into(), categories, score: *score }],
        );
    }
    Evidence::Nsfw(pictures)
}

pub fn result(engine: EngineKind, found: bool, gap: Option<GapReason>) -> EngineResult {
    let threat = || Threat { rule: None, signature: "Test".into(), location: Location::default() };
    EngineResult {
        contents: Default::default(),
        unlisted_gaps: 0,
        parts: Default::default(),
        hashes: Vec::new(),
        evidence: match engine {
            EngineKind::VIRUS => Evidence::Virus(found.then(threat)),
            _ => scored(&[if found { 0.6 } else { 0.1 }]),
        },
        gaps: Vec::from_iter(gap.map(|reason| Gap { reason, message: "unread".into() })),
        version: "1".into(),
        fingerprint: Some(Fingerprint(1)),
    }
}

/// In the order of the tables' rows and columns.
fn outcomes(engine: EngineKind, unreadable: GapReason) -> [Track; 7] {
    let at = Timestamp(0);
    let done = |found, gap| {
        let result = result(engine, found, gap);
        Track::Done {
            unlisted_findings: 0,
            findings: Rules::default().judge(&result.evidence),
            result,
            cached: false,
            at,
        }
    };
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
                let verdict: Verdict = Rules { unreadable: policy, ..Rules::default() }
                    .decide(&PerEngine::from_iter([
                        (EngineKind::VIRUS, virus.clone()),
                        (EngineKind::NSFW, nsfw),
                    ]))
                    .unwrap();
                &verdict.into_str()[..1]
            };
            outcomes(EngineKind::NSFW, reason).map(initial).join(" ")
        };
        assert_eq!(outcomes(EngineKind::VIRUS, reason).map(row), table, "{reason}");
    }
}

#[test]
fn by_default_nothing_unread_is_clean() {
    check(
        UnreadablePolicy::Fail,
        [
            "c c n f n f f", // skipped
            "c c n f n f f", // nothing found
            "i i m i m i i", // found
            "f f f f f f f", // partly unreadable
            "i i m i m i i", // found, and partly unreadable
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
            "i i m i m i i", // found
            "c c n c n f f", // partly unreadable
            "i i m i m i i", // found, and partly unreadable
            "f f f f f f f", // partly timed out
            "f f f f f f f", // no result
        ],
    );
}

#[test]
fn only_a_whole_result_of_known_signatures_is_cacheable() {
    for (engine, found) in
        EngineKind::OPTIONAL.into_iter().flat_map(|engine| [(engine, false), (engine, true)])
    {
        assert!(result(engine, found, None).is_cacheable());
        assert!(!EngineResult { fingerprint: None, ..result(engine, found, None) }.is_cacheable());
        assert!(
            GapReason::VARIANTS.iter().all(|gap| !result(engine, found, Some(*gap)).is_cacheable())
        );
    }
}

fn flagged(rules: Rules, scores: &[f32]) -> Vec<(Category, f32)> {
    let pair = |finding| match finding {
        cordon_domain::Finding::Nsfw(picture) => (picture.category, picture.score),
        other => panic!("{other:?}"),
    };
    rules.judge(&scored(scores)).into_iter().map(pair).collect()
}

#[test]
fn the_same_scores_are_judged_anew_under_other_thresholds() {
    let usual = Rules::default();
    let strict = Rules {
        thresholds: Thresholds { explicit: 0.7, suggestive: 0.2, ..usual.thresholds },
        ..usual
    };
    assert_eq!(flagged(usual, &[0.3, 0.7]), [(Category::Suggestive, 0.7)]);
    assert_eq!(
        flagged(strict, &[0.3, 0.7]),
        [(Category::ExplicitNudity, 0.7), (Category::Suggestive, 0.3)]
    );
}

#[test]
fn findings_are_the_highest_and_bounded() {
    let scores: Vec<f32> = (0..100).map(|number| 0.6 + number as f32 / 1000.0).collect();
    let found: Vec<f32> = flagged(Rules::default(), &scores).iter().map(|found| found.1).collect();
    assert_eq!(found, scores.iter().rev().take(MAX_LISTED).copied().collect::<Vec<_>>());
}
