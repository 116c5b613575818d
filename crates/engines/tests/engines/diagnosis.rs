//! What `cordon doctor` is told.

use cordon_engines::{
    Condition, Diagnosis, MemoryBudget, NsfwEngine, NsfwSettings, VirusEngine, VirusSettings,
};

use crate::support::clamd::{ALERTS, RealClamd, pool_of};
use crate::support::files::official;
use crate::support::*;

/// The last check but that of memory, as text that starts with its kind.
fn last(checks: Vec<Diagnosis>) -> String {
    format!("{:?}", checks.iter().rfind(|check| check.subject != "memory").unwrap().outcome)
}

#[track_caller]
fn check(outcome: String, kind: &str, text: &str) {
    assert!(outcome.starts_with(kind) && outcome.contains(text), "{outcome}");
}

#[test]
fn own_clamd_is_diagnosed_without_changing_anything() {
    let site = Site::new();
    let absent = site.path("absent");
    let checks = VirusEngine::diagnose(
        &VirusSettings { update: true, ..site.settings() },
        &absent,
        &MemoryBudget::new(1 << 40),
    );
    assert!(
        checks[..3].iter().all(|check| matches!(check.outcome, Condition::Ok(_))),
        "{checks:?}"
    );
    check(last(checks), "Warning", "no official signatures yet");
    check(
        last(VirusEngine::diagnose(&site.settings(), &absent, &MemoryBudget::new(1 << 40))),
        "Fault",
        "holds none",
    );
    assert!(!absent.exists() && names_in(&site.temp_dir()).is_empty());
    site.add_signatures("main.cud", official("main", 1, b"main find"));
    site.add_signatures("daily.cud", official("daily", 42, b"daily find"));
    check(
        last(VirusEngine::diagnose(
            &site.settings(),
            &site.data_dir(),
            &MemoryBudget::new(1 << 40),
        )),
        "Warning",
        "daily 42 is",
    );
}

#[test]
fn external_clamds_are_probed() {
    let site = Site::new();
    let diagnose = |clamd: &RealClamd| {
        last(VirusEngine::diagnose(
            &pool_of(&[clamd.address()]),
            &site.data_dir(),
            &MemoryBudget::new(1 << 40),
        ))
    };
    let mut clamd = RealClamd::start("");
    check(diagnose(&clamd), "Fault", "AlertExceedsMax");
    clamd.restart(ALERTS);
    check(diagnose(&clamd), "Warning", "MaxFileSize");
    clamd.kill();
    check(diagnose(&clamd), "Fault", "cannot connect");
}

#[test]
fn the_model_is_looked_for_and_tried() {
    let site = Site::new();
    let diagnose = |settings: NsfwSettings| last(NsfwEngine::diagnose(&settings, &site.data_dir()));
    check(diagnose(model_settings()), "Ok", "image-safety-classifier-s@fef443ed");
    check(diagnose(NsfwSettings::default()), "Warning", "not been downloaded");
    check(diagnose(NsfwSettings { download: false, ..NsfwSettings::default() }), "Fault", MODEL);
    assert_eq!(names_in(&site.data_dir()), ["signatures"]);
}
