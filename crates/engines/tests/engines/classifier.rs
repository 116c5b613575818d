//! The built-in classifier on real weights.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cordon_domain::{Category, GapReason, MAX_LISTED, Pictures};
use cordon_engines::{Budget, Engine, EngineError, Input, NsfwEngine, NsfwSettings};

use crate::support::*;

fn ready(site: &Site, settings: &NsfwSettings) -> Arc<NsfwEngine> {
    let engine = site.classifier(settings);
    await_ready(&*engine);
    engine
}

#[track_caller]
pub fn pictures(engine: &dyn Engine, bytes: &[u8]) -> Pictures {
    let result = scan(engine, bytes).unwrap();
    assert_eq!(result.gaps, []);
    result.pictures().unwrap().clone()
}

pub fn score(pictures: &Pictures, label: &str) -> f32 {
    pictures.scores.iter().find(|score| score.label == label).map_or(0.0, |score| score.score)
}

#[test]
fn every_sample_has_its_expected_categories_and_scores() {
    let site = Site::new();
    let engine = ready(&site, &model_settings());
    let table = String::from_utf8(sample("expected.tsv")).unwrap();
    assert!(table.lines().count() > 20);
    // All at once, so that scores would show if they reached the wrong scan.
    std::thread::scope(|scope| {
        for row in table.lines().skip(1) {
            let [name, _, categories, nsfl, nsfw] = row.split('\t').collect::<Vec<_>>()[..] else {
                panic!("{row}")
            };
            let engine = &*engine;
            scope.spawn(move || {
                let found = pictures(engine, &sample(name));
                let expected: Vec<_> =
                    categories.split(',').filter_map(Category::from_name).collect();
                assert_eq!(found.categories, expected, "{name}");
                let tolerance = if name.ends_with(".png") { 0.005 } else { 0.03 };
                for (label, expected) in [("NSFL", nsfl), ("NSFW", nsfw)] {
                    let miss = (score(&found, label) - expected.parse::<f32>().unwrap()).abs();
                    assert!(miss <= tolerance, "{name}: {found:?}");
                }
                assert_eq!(
                    found.confidence,
                    score(&found, "NSFL").max(score(&found, "NSFW")),
                    "{name}"
                );
                assert_eq!(
                    (found.searched, found.sampled),
                    (true, name.ends_with(".mp4")),
                    "{name}"
                );
            });
        }
    });
}

#[test]
fn findings_say_where_and_come_highest_first() {
    let site = Site::new();
    let engine = ready(&site, &model_settings());
    assert_eq!(pictures(&*engine, &sample("third-page.pdf")).findings[0].location.page, Some(3));
    let album =
        files::zip(&[&sample("suggestive.png"), &sample("violence.png"), &sample("explicit.png")]);
    let found = pictures(&*engine, &album);
    assert_eq!(found.categories, [Category::ExplicitNudity, Category::GraphicViolence]);
    let members: Vec<_> =
        found.findings.iter().map(|finding| finding.location.member.as_deref().unwrap()).collect();
    assert_eq!(members, ["member-2", "member-1", "member-0"]);
    assert_eq!(found.classified, 3);
}

#[test]
fn findings_are_bounded() {
    let site = Site::new();
    let engine = ready(
        &site,
        &NsfwSettings {
            suggestive_threshold: 0.001,
            violence_threshold: 0.001,
            ..model_settings()
        },
    );
    let noise: Vec<_> = (0..12).map(noise_bitmap).collect();
    let found =
        pictures(&*engine, &files::zip(&noise.iter().map(Vec::as_slice).collect::<Vec<_>>()));
    assert_eq!((found.classified, found.findings.len()), (12, MAX_LISTED));
    assert!(found.findings.is_sorted_by(|higher, lower| higher.score >= lower.score));
}

fn noise_bitmap(seed: u64) -> Vec<u8> {
    let (side, mut random) = (96, fastrand::Rng::with_seed(seed));
    let header = [54 + side * side * 3, 0, 54, 40, side, side, 24 << 16 | 1, 0, 0, 0, 0, 0, 0];
    let pixels = (0..side * side * 3).map(|_| random.u8(..));
    b"BM"
        .iter()
        .copied()
        .chain(header.into_iter().flat_map(u32::to_le_bytes))
        .chain(pixels)
        .collect()
}

#[test]
fn thresholds_move_the_categories() {
    let site = Site::new();
    let settings =
        NsfwSettings { explicit_threshold: 0.7, violence_threshold: 0.95, ..model_settings() };
    let engine = ready(&site, &settings);
    assert_eq!(
        pictures(&*engine, &sample("suggestive.png")).categories,
        [Category::ExplicitNudity]
    );
    assert_eq!(pictures(&*engine, &sample("violence.png")).categories, []);
}

#[test]
fn the_fingerprint_covers_policy_model_and_budget_and_nothing_else() {
    let rule = |settings: NsfwSettings, budget: Budget| {
        let settings = NsfwSettings { download: false, ..settings };
        NsfwEngine::start(&settings, &Site::new().context_with(budget))
            .unwrap()
            .cache_rule()
            .unwrap()
    };
    let usual = rule(NsfwSettings::default(), Budget::default());
    assert_eq!(rule(NsfwSettings::default(), Budget::default()), usual);
    assert_ne!(
        rule(NsfwSettings::default(), Budget { max_video_frames: 5, ..Budget::default() }),
        usual
    );
    assert_ne!(
        rule(
            NsfwSettings { violence_threshold: 0.6, ..NsfwSettings::default() },
            Budget::default()
        ),
        usual
    );
    let manifest = Some(repository_file("crates/engines/manifests/open-nsfw.toml"));
    assert_ne!(
        rule(NsfwSettings { manifest, ..NsfwSettings::default() }, Budget::default()),
        usual
    );
}

#[test]
fn unread_pictures_are_gaps_and_other_files_are_not_searched() {
    let site = Site::new();
    let engine = ready(&site, &model_settings());
    assert_eq!(pictures(&*engine, files::HARMLESS), Pictures::default());
    let result = scan(&*engine, &files::encrypted_zip(&sample("explicit.png"))).unwrap();
    assert_eq!(result.gaps[0].reason, GapReason::Encrypted);
    let cancelled = engine.scan(Input::Bytes(&sample("explicit.png")), &AtomicBool::new(true));
    assert_eq!(cancelled, Err(EngineError::Cancelled));
    engine.shut_down();
    assert!(matches!(scan(&*engine, &sample("explicit.png")), Err(EngineError::Unavailable(_))));
}
