//! Pools of clamds that someone else runs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cordon_domain::GapReason::{Encrypted, LimitExceeded};
use cordon_engines::{Availability, Engine, EngineError, VirusSettings};
use rustix::process::Signal;

use crate::support::Verdict::{Clean, Gap, Infected};
use crate::support::clamd::*;
use crate::support::files::*;
use crate::support::*;

#[test]
fn the_documented_configuration_is_safe_and_is_the_one_that_cordon_uses() {
    assert_eq!(documented_config(), include_str!("../../src/virus/clamd.conf"));
    let (clamd, site) = (RealClamd::start(&documented_config()), Site::new());
    let engine = site.ready(&pool_of(&[clamd.address()]));
    assert_eq!(engine.status().reason, None);
    assert_eq!(verdict(&engine, HARMLESS), Clean);
    assert_eq!(verdict(&engine, &tar_zst(&marked())), Infected);
    assert_eq!(verdict(&engine, &encrypted_zip(&marked())), Gap(Encrypted));
    assert_eq!(verdict(&engine, &nested(&marked(), 40)), Gap(LimitExceeded));
    let rule = engine.cache_rule().unwrap();
    assert_eq!(rule.max_age, Some(Duration::from_secs(3600)));
    assert_eq!(scan(&engine, HARMLESS).unwrap().fingerprint, Some(rule.fingerprint));
}

#[test]
fn a_clamd_without_alerts_is_refused_with_the_setting_to_change() {
    for (config, missing, present) in [
        ("AlertEncrypted yes\n", "AlertExceedsMax yes", "AlertEncrypted"),
        ("AlertExceedsMax yes\n", "AlertEncrypted yes", "AlertExceedsMax"),
    ] {
        let (clamd, site) = (RealClamd::start(config), Site::new());
        let engine = site.start(&pool_of(&[clamd.address()]));
        let reason = await_down(&*engine);
        assert!(reason.contains(missing) && !reason.contains(present), "{reason}");
        assert!(matches!(scan(&engine, HARMLESS), Err(EngineError::Unavailable(_))));
    }
}

#[test]
fn a_clamd_that_comes_back_is_probed_again() {
    let (mut clamd, site) = (RealClamd::start(ALERTS), Site::new());
    let engine = site.ready(&pool_of(&[clamd.address()]));
    clamd.restart("");
    await_reason(&*engine, "AlertEncrypted");
    clamd.restart(ALERTS);
    await_ready(&*engine);
}

#[test]
fn whatever_exceeds_its_limits_is_a_gap() {
    let large = vec![1; 3 << 20];
    for (limits, name, bytes) in [
        (
            "StreamMaxLength 1M",
            "a stream that clamd hangs up on",
            [vec![1; 20 << 20], eicar()].concat(),
        ),
        ("StreamMaxLength 1M", "an unpacked member", tar_zst(&large)),
        ("MaxFileSize 1M", "a file", large.clone()),
        ("MaxFileSize 1M\nMaxScanSize 1M", "a zip's member", zip(&[&large])),
        ("MaxFileSize 1M", "a zip's member, which clamd cuts short in silence", zip(&[&large])),
        ("MaxScanTime 1", "a slow scan", zip(&[&vec![1; 40 << 20], HARMLESS])),
    ] {
        let (clamd, site) = (RealClamd::start(&format!("{ALERTS}{limits}\n")), Site::new());
        let engine = site.ready(&pool_of(&[clamd.address()]));
        assert_eq!(verdict(&engine, &bytes), Gap(LimitExceeded), "{name}");
        assert_eq!(engine.availability(), Availability::Ready);
    }
}

#[test]
fn members_past_its_limit_get_scans_of_their_own() {
    let (clamd, site) = (RealClamd::start(&format!("{ALERTS}MaxFiles 50\n")), Site::new());
    let engine = site.ready(&pool_of(&[clamd.address()]));
    let members: Vec<_> =
        (0..60).map(|index| format!("member {index}").into_bytes()).chain([marked()]).collect();
    let file = zip(&members.iter().map(Vec::as_slice).collect::<Vec<_>>());
    let result = scan(&engine, &file).unwrap();
    assert_eq!(result.threat().unwrap().location.member.as_deref(), Some("member-60"));
    assert_eq!(result.gaps, []);
}

#[test]
fn a_low_file_size_limit_is_pointed_out_and_spares_smaller_members() {
    let (clamd, site) = (RealClamd::start(&format!("{ALERTS}MaxFileSize 1M\n")), Site::new());
    let engine = site.ready(&pool_of(&[clamd.address()]));
    assert_mentions(&engine.status().reason.unwrap(), "MaxFileSize (1048576 bytes)");
    assert_eq!(verdict(&engine, &zip(&[&vec![1; 900_000], &vec![2; 900_000]])), Clean);
}

#[test]
fn scans_fail_over_until_no_clamd_is_left() {
    let (mut first, mut second, site) =
        (RealClamd::start(ALERTS), RealClamd::start(ALERTS), Site::new());
    let engine = site.start(&pool_of(&[first.address(), second.address()]));
    await_status(&*engine, |status| {
        !status.reason.as_ref().is_some_and(|reason| reason.contains("starting"))
    });
    let rule = engine.cache_rule().unwrap();
    first.kill();
    (0..4).for_each(|_| assert_eq!(verdict(&engine, &eicar()), Infected));
    assert_mentions(&engine.status().reason.unwrap(), &first.address());
    second.kill();
    assert!(matches!(scan(&engine, HARMLESS), Err(EngineError::Unavailable(_))));
    assert!(matches!(engine.availability(), Availability::Down(_)));
    assert_eq!(engine.cache_rule(), Some(rule));
    first.restart(ALERTS);
    await_ready(&*engine);
    assert_eq!(verdict(&engine, &eicar()), Infected);
}

#[test]
fn a_scan_stuck_on_a_hung_clamd_is_given_up_and_the_next_try_goes_to_another() {
    let (hung, sound, site) = (RealClamd::start(ALERTS), RealClamd::start(ALERTS), Site::new());
    let engine = site.start(&VirusSettings {
        hang_timeout_secs: 3,
        ..pool_of(&[hung.address(), sound.address()])
    });
    await_status(&*engine, |status| {
        !status.reason.as_ref().is_some_and(|reason| reason.contains("starting"))
    });
    signal(hung.pid(), Signal::STOP);
    let failures: Vec<_> = (0..4).filter_map(|_| scan(&engine, &eicar()).err()).collect();
    assert!(matches!(failures[..], [EngineError::Died(_)]), "{failures:?}");
    assert_eq!(verdict(&engine, &eicar()), Infected);
    await_reason(&*engine, "does not answer");
    signal(hung.pid(), Signal::CONT);
    await_status(&*engine, |status| {
        !status.reason.as_ref().is_some_and(|reason| reason.contains("does not answer"))
    });
}

#[test]
fn a_clamd_that_dies_with_the_file_says_so() {
    let (is_dead, site) = (AtomicBool::new(false), Site::new());
    let engine = site.ready(&pool_of(&[fake_clamd(move |request| {
        is_dead.fetch_or(matches!(request, Request::Scan(_)), Ordering::SeqCst);
        if is_dead.load(Ordering::SeqCst) { Vec::new() } else { b"PONG\0".to_vec() }
    })]));
    assert!(matches!(scan(&engine, HARMLESS), Err(EngineError::Died(_))));
    assert!(matches!(engine.availability(), Availability::Down(_)));
}

#[test]
fn no_waiver_covers_bytes_that_clamd_refused() {
    let (clamd, site) = (RealClamd::start(&format!("{ALERTS}StreamMaxLength 1M\n")), Site::new());
    let engine = site.ready(&pool_of(&[clamd.address()]));
    let unchecked = |file: &[u8]| scan(&engine, file).unwrap().parts.unchecked;
    assert_eq!(unchecked(&vec![1; 20 << 20]), 1);
    assert_eq!(unchecked(&tar_zst(&vec![1; 20 << 20])), 1);
    assert_eq!(unchecked(&encrypted_zip(HARMLESS)), 0);
    // A tar is read as its members and the bytes between them.
    let members = vec![("member", &[1; 500_000][..]); 40];
    assert_eq!(verdict(&engine, &tar(&members)), Clean);
    let named = String::from_utf8(eicar()).unwrap();
    assert_eq!(verdict(&engine, &tar(&[&members[..], &[(&named, b"text")]].concat())), Infected);
}

#[test]
fn a_new_daily_database_changes_the_rule_and_a_laggard_is_not_cached() {
    let (mut updated, laggard, site) =
        (RealClamd::start(ALERTS), RealClamd::start(ALERTS), Site::new());
    let engine = site.ready(&pool_of(&[updated.address(), laggard.address()]));
    let old = engine.cache_rule().unwrap();
    updated.site.add_signatures("daily.cud", official("daily", 7, b"official find"));
    updated.restart(ALERTS);
    wait_until("a new rule", || engine.cache_rule() != Some(old));
    let new = engine.cache_rule().unwrap().fingerprint;
    for is_from_updated in [true, false] {
        let result = wait_for("each clamd's turn", || {
            scan(&engine, b"an official find")
                .ok()
                .filter(|result| result.threat().is_some() == is_from_updated)
        });
        assert_eq!(result.fingerprint, is_from_updated.then_some(new));
    }
}
