//! Other classifiers, described by a manifest alone.

use cordon_engines::{NsfwEngine, NsfwSettings};

use crate::classifier::{pictures, score};
use crate::support::*;

const OPEN_NSFW: &str = include_str!("../../manifests/open-nsfw.toml");
/// open-nsfw's scores from Pillow and onnxruntime.
const REFERENCE: [(&str, f32); 3] =
    [("violence.png", 8.192e-03), ("suggestive.png", 7.434e-04), ("explicit.png", 7.479e-05)];

fn with_manifest(site: &Site, text: &str) -> NsfwSettings {
    NsfwSettings { manifest: Some(site.write("manifest.toml", text)), ..model_settings() }
}

#[test]
fn the_second_model_matches_its_reference_scores() {
    let site = Site::new();
    let engine = site.classifier(&with_manifest(&site, OPEN_NSFW));
    await_ready(&*engine);
    for (name, expected) in REFERENCE {
        let found = score(&pictures(&engine, &sample(name)), "nsfw");
        assert!((found / expected - 1.0).abs() < 0.1, "{name}: {found}, not {expected}");
    }
    assert!(scan(&engine, files::HARMLESS).unwrap().version.starts_with("open-nsfw@"));
}

#[test]
fn an_activation_is_applied_to_the_models_output() {
    let (name, raw) = REFERENCE[0];
    let sigmoid = |value: f32| 1.0 / (1.0 + (-value).exp());
    for (activation, expected) in [("sigmoid", sigmoid(raw)), ("softmax", sigmoid(2.0 * raw - 1.0))]
    {
        let site = Site::new();
        let manifest =
            OPEN_NSFW.replace("[output]", &format!("[output]\nactivation = \"{activation}\""));
        let engine = site.classifier(&with_manifest(&site, &manifest));
        await_ready(&*engine);
        let found = score(&pictures(&engine, &sample(name)), "nsfw");
        assert!((found - expected).abs() < 0.01, "{activation}: {found}, not {expected}");
    }
}

#[test]
fn a_bad_manifest_stops_the_start_and_names_the_key() {
    let site = Site::new();
    for (good, bad, key) in [
        ("layout = \"nhwc\"", "layout = \"sideways\"", "sideways"),
        ("width = 224", "widht = 224", "widht"),
        ("width = 224", "width = 0", "input.width"),
        ("[256, 256]", "[100, 256]", "input.stretch_to"),
        ("[input]", "[input]\nshort_side = 256", "input.short_side"),
        ("[input]", "[input]\nstd = [1, 0, 1]", "input.std"),
        ("[104, 117, 123]", "[nan, 0, 0]", "input.mean"),
        ("file = \"", "file = \"../", "file must"),
        ("sha256 = \"", "sha256 = \"0", "sha256"),
        ("\nnsfw = [", "\nporn = [", "porn"),
        ("\"suggestive\"", "\"rude\"", "rude"),
        ("\nnsfw = [", "\n# [", "categories"),
    ] {
        let settings = with_manifest(&site, &OPEN_NSFW.replace(good, bad));
        let message = NsfwEngine::start(&settings, &site.context()).err().unwrap().to_string();
        assert!(message.starts_with("nsfw.manifest: ") && message.contains(key), "{message}");
    }
}

#[test]
fn a_manifest_that_does_not_fit_its_model_is_an_outage() {
    for (good, bad, cause) in [
        ("[\"sfw\", ", "[\"sfw\", \"other\", ", "output.labels has 3"),
        ("nhwc", "nchw", "manifest"),
    ] {
        let site = Site::new();
        assert_mentions(
            &await_down(&*site.classifier(&with_manifest(&site, &OPEN_NSFW.replace(good, bad)))),
            cause,
        );
    }
}

#[test]
fn both_models_keep_their_scores_when_rewritten_for_the_faster_kernels() {
    let site = Site::new();
    let has_kernels = !cordon_kernels::InstructionSet::available().is_empty();
    for settings in [model_settings(), with_manifest(&site, OPEN_NSFW)] {
        let checks = format!("{:?}", NsfwEngine::diagnose(&settings, &site.data_dir()));
        assert_mentions(
            &checks,
            if has_kernels { "on Cordon's kernels" } else { "on tract's kernels" },
        );
    }
}
