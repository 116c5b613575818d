//! The built-in classifier on real weights.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cordon_domain::{Category, Finding, FlaggedPicture, GapReason, Pictures, Rules};
use cordon_engines::{Engine, EngineError, NsfwEngine, NsfwSettings, Source, WalkLimits};

use crate::support::*;

fn ready(site: &Site, settings: &NsfwSettings) -> Arc<NsfwEngine> {
    let engine = site.classifier(settings);
    await_ready(&*engine);
    engine
}

#[track_caller]
pub fn pictures(engine: &Arc<NsfwEngine>, bytes: &[u8]) -> Pictures {
    let result = scan(engine, bytes).unwrap();
    assert_eq!(result.gaps, []);
    result.pictures().unwrap().clone()
}

fn findings(pictures: &Pictures) -> Vec<FlaggedPicture> {
    let judged = Rules::default().judge(&cordon_domain::Evidence::Nsfw(pictures.clone()));
    judged
        .into_iter()
        .filter_map(|found| if let Finding::Nsfw(it) = found { Some(it) } else { None })
        .collect()
}

pub fn categories(pictures: &Pictures) -> Vec<Category> {
    Category::among(|category| findings(pictures).iter().any(|found| found.category == category))
}

pub fn score(pictures: &Pictures, label: &str) -> f32 {
    pictures.labels.iter().find(|score| score.label == label).map_or(0.0, |score| score.score)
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
            let engine = &engine;
            scope.spawn(move || {
                let found = pictures(engine, &sample(name));
                let expected: Vec<_> =
                    categories.split(',').filter(|name| name.len() > 1).collect();
                assert_eq!(
                    self::categories(&found).iter().map(Category::to_string).collect::<Vec<_>>(),
                    expected,
                    "{name}"
                );
                let tolerance = if name.ends_with(".png") { 0.005 } else { 0.03 };
                for (label, expected) in [("NSFL", nsfl), ("NSFW", nsfw)] {
                    let miss = (score(&found, label) - expected.parse::<f32>().unwrap()).abs();
                    assert!(miss <= tolerance, "{name}: {found:?}");
                }
                assert_eq!(
                    found.confidence(),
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
    assert_eq!(findings(&pictures(&engine, &sample("third-page.pdf")))[0].location.page, Some(3));
    let album =
        files::zip(&[&sample("suggestive.png"), &sample("violence.png"), &sample("explicit.png")]);
    let found = pictures(&engine, &album);
    assert_eq!(categories(&found), [Category::ExplicitNudity, Category::GraphicViolence]);
    let members: Vec<_> =
        findings(&found).into_iter().map(|finding| finding.location.member.unwrap()).collect();
    assert_eq!(members, ["member-2", "member-1", "member-0"]);
    assert_eq!(found.classified, 3);
}

#[test]
fn the_kernels_can_be_turned_off_without_changing_a_score() {
    let (site, plain) = (Site::new(), NsfwSettings { fast_kernels: false, ..model_settings() });
    assert_mentions(
        &format!("{:?}", NsfwEngine::diagnose(&plain, &site.data_dir())),
        "tract's kernels",
    );
    let [fast, plain] =
        [model_settings(), plain].map(|it| pictures(&ready(&site, &it), &sample("suggestive.png")));
    assert!((fast.confidence() - plain.confidence()).abs() < 0.001 && plain.confidence() > 0.5);
}

#[test]
fn the_fingerprint_covers_model_and_budget_and_nothing_else() {
    let rule = |settings: NsfwSettings, budget: WalkLimits| {
        let settings = NsfwSettings { download: false, ..settings };
        NsfwEngine::start(&settings, &context(budget)).unwrap().cache_rule().unwrap()
    };
    let usual = rule(NsfwSettings::default(), WalkLimits::default());
    assert_eq!(rule(NsfwSettings::default(), WalkLimits::default()), usual);
    assert_ne!(
        rule(NsfwSettings::default(), WalkLimits { max_video_frames: 5, ..WalkLimits::default() }),
        usual
    );
    assert_eq!(
        rule(
            NsfwSettings { violence_threshold: 0.6, ..NsfwSettings::default() },
            WalkLimits::default()
        ),
        usual
    );
    let manifest = Some(repository_file("crates/engines/manifests/open-nsfw.toml"));
    assert_ne!(
        rule(NsfwSettings { manifest, ..NsfwSettings::default() }, WalkLimits::default()),
        usual
    );
}

#[test]
fn unread_pictures_are_gaps_and_other_files_are_not_searched() {
    let site = Site::new();
    let engine = ready(&site, &model_settings());
    assert_eq!(pictures(&engine, files::HARMLESS), Pictures::default());
    let result = scan(&engine, &files::encrypted_zip(&sample("explicit.png"))).unwrap();
    assert_eq!(result.gaps[0].reason, GapReason::Encrypted);
    let cancelled = runner(&engine).run(
        Source::Bytes(&sample("explicit.png")),
        &Default::default(),
        caller(&memory(), &AtomicBool::new(true)),
    );
    assert_eq!(cancelled, Err(EngineError::Cancelled));
    engine.shut_down();
    assert!(matches!(scan(&engine, &sample("explicit.png")), Err(EngineError::Unavailable(_))));
}
