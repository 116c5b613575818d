//! A result's fingerprint always names the signatures that produced it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use cordon_engines::{Availability, Engine, EngineContext, VirusEngine, WalkLimits};
use rustix::process::Signal;

use crate::support::Verdict::{Clean, Infected};
use crate::support::files::*;
use crate::support::*;

#[test]
fn a_new_signature_catches_what_was_clean_and_no_fingerprint_has_both_verdicts() {
    let site = Site::new();
    let engine = site.ready(&site.test_settings());
    let (old, done) = (engine.cache_rule().unwrap().fingerprint, AtomicBool::new(false));
    assert_eq!(verdict(&engine, &marked()), Clean);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                let result = scan(&engine, &marked()).unwrap();
                assert!(
                    result
                        .fingerprint
                        .is_none_or(|print| (print != old) == result.threat().is_some())
                );
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        site.add_signatures("marked.hsb", hash_signature(&marked()));
        wait_until("a new rule", || {
            engine.cache_rule().is_some_and(|rule| rule.fingerprint != old)
        });
        done.store(true, Ordering::Relaxed);
    });
    assert_eq!(verdict(&engine, &marked()), Infected);
    std::fs::remove_file(site.database_dir().join("marked.hsb")).unwrap();
    wait_until("the old rule", || engine.cache_rule().is_some_and(|rule| rule.fingerprint == old));
    assert_eq!(verdict(&engine, &marked()), Clean);
}

#[test]
fn a_scan_that_races_a_reload_finishes_but_is_not_cacheable() {
    let site = Site::new();
    let engine = site.ready(&site.test_settings());
    let (old_rule, old_clamd) = (engine.cache_rule(), site.clamd());
    signal(old_clamd, Signal::STOP);
    std::thread::scope(|scope| {
        let racing = scope.spawn(|| scan(&engine, &eicar()));
        site.add_signatures("marked.hsb", hash_signature(&marked()));
        wait_until("a new rule", || engine.cache_rule() != old_rule);
        signal(old_clamd, Signal::CONT);
        let result = racing.join().unwrap().unwrap();
        assert!(result.threat().is_some());
        assert_eq!(result.fingerprint, None);
    });
    assert_ne!(site.clamd(), old_clamd);
}

#[test]
fn the_fingerprint_survives_a_restart_and_a_rewrite_but_not_a_new_budget() {
    let site = Site::new();
    let rule_with = |budget: WalkLimits| {
        site.add_signatures("marked.hsb", hash_signature(&marked()));
        let engine = VirusEngine::start(
            &site.settings(),
            &EngineContext { data_dir: site.data_dir(), ..context(budget) },
            4,
        )
        .unwrap();
        await_ready(&*engine);
        engine.cache_rule().unwrap()
    };
    let first = rule_with(WalkLimits::default());
    assert_eq!(first.max_age, None);
    assert_eq!(rule_with(WalkLimits::default()), first);
    assert_ne!(rule_with(WalkLimits { max_depth: 3, ..WalkLimits::default() }), first);
}

#[test]
fn a_corrupt_database_is_reported_while_the_last_good_one_serves() {
    let site = Site::new();
    site.add_signatures("marked.hsb", hash_signature(&marked()));
    let engine = site.ready(&site.settings());
    let rule = engine.cache_rule();
    let await_warning = || {
        await_status(&*engine, |status| {
            let warns = status.reason.as_ref().is_some_and(|reason| reason.contains("broken.ndb"));
            warns && status.availability == Availability::Ready
        })
    };
    site.add_signatures("broken.ndb", "not a signature\n");
    assert_mentions(&await_warning().reason.unwrap(), "broken.ndb does not load: line 1");
    assert_eq!(engine.cache_rule(), rule);
    let crashed = site.clamd();
    signal(crashed, Signal::KILL);
    wait_until("a new clamd", || site.clamd() != crashed);
    await_warning();
    assert_eq!(verdict(&engine, &marked()), Infected);
    site.add_signatures("broken.ndb", body_signature("Mended", &eicar()));
    wait_until("the mended file", || verdict(&engine, &eicar()) == Infected);
    assert_eq!(engine.status().reason, None);
}

#[test]
fn an_emptied_folder_is_reported_too() {
    let site = Site::new();
    site.add_signatures("marked.hsb", hash_signature(&marked()));
    let engine = site.ready(&site.settings());
    std::fs::remove_dir_all(site.database_dir()).unwrap();
    await_reason(&*engine, "previous signatures");
    assert_eq!(verdict(&engine, &marked()), Infected);
}

#[test]
fn the_status_gives_the_daily_databases_number_and_age() {
    let site = Site::new();
    site.add_signatures("daily.cud", official("daily", 27_001, b"official find"));
    let status = site.ready(&site.settings()).status();
    assert!(status.version.unwrap().ends_with("/27001"));
    assert_eq!(
        status.signatures_built_at,
        Some(SystemTime::UNIX_EPOCH + Duration::from_secs(BUILT_AT_SECS))
    );
    assert_eq!(
        status.warning,
        Some(cordon_engines::SignatureWarning::NoOfficialSignatures),
        "main is missing"
    );
}
