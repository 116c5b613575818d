//! freshclam against mirrors on loopback, and what happens without official signatures.
//!
//! freshclam accepts only databases that Cisco has signed, so a script stands in for it where a
//! download has to succeed.

use cordon_engines::{Availability, Engine, TestSignatures, VirusSettings};

use crate::support::Verdict::{Clean, Infected};
use crate::support::files::*;
use crate::support::host::{Host, stand_in};
use crate::support::web::{Web, response};
use crate::support::*;

fn updating_from(mirror: &Web, site: &Site) -> VirusSettings {
    VirusSettings { update: true, mirror: Some(mirror.url.clone()), ..site.settings() }
}

/// Announces a new database in every answer, under this status.
fn mirror(status: u16) -> Web {
    Web::serve(move |_, _| {
        response(status, "Retry-After: 3600\r\n", &official("daily", 9, b"forged find"))
    })
}

fn add_official(site: &Site) {
    site.add_signatures("main.cud", official("main", 1, b"main find"));
    site.add_signatures("daily.cud", official("daily", 1, b"daily find"));
}

#[test]
fn a_plain_start_is_down_without_official_signatures_even_with_custom_ones() {
    let (site, mirror) = (Site::new(), mirror(404));
    site.add_signatures("marked.hsb", hash_signature(&marked()));
    let engine = site.start(&updating_from(&mirror, &site));
    assert_mentions(&await_down(&*engine), "could not be downloaded");
    assert!(mirror.requests() > 0);
    assert_eq!(engine.cache_rule(), None);
    add_official(&site);
    await_ready(&*engine);
    assert_eq!(verdict(&engine, &eicar()), Clean);
}

#[test]
fn a_trial_falls_back_without_touching_database_dir_and_moves_on_to_real_signatures() {
    let (site, mirror) = (Site::new(), mirror(403));
    let engine = site.ready(&VirusSettings {
        test_signatures: TestSignatures::Fallback,
        ..updating_from(&mirror, &site)
    });
    assert_eq!(engine.status().warning, Some(cordon_engines::SignatureWarning::TestSignatures));
    assert_mentions(&scan(&engine, HARMLESS).unwrap().version, "test signatures");
    assert_eq!(verdict(&engine, &eicar()), Infected);
    assert_mentions(&await_down(&*site.start(&site.settings())), "lacks the signatures");
    add_official(&site);
    await_status(&*engine, |status| {
        status.availability == Availability::Ready && status.warning.is_none()
    });
    assert_eq!(verdict(&engine, &eicar()), Clean);
    assert_eq!(verdict(&engine, b"a daily find"), Infected);
}

#[test]
fn a_trial_does_not_wait_for_a_slow_mirror_and_lets_the_download_go_on() {
    let (site, mirror) = (Site::new(), Web::silent());
    let engine = site.ready(&VirusSettings {
        test_signatures: TestSignatures::Fallback,
        ..updating_from(&mirror, &site)
    });
    await_reason(&*engine, "the mirror does not answer");
    assert_eq!(site.processes("freshclam").len(), 1);
}

#[test]
fn a_forged_database_is_not_installed() {
    let (site, mirror) = (Site::new(), mirror(200));
    add_official(&site);
    let engine = site.ready(&updating_from(&mirror, &site));
    await_reason(&*engine, "could not be updated");
    assert!(!names_in(&site.database_dir()).contains(&"daily.cld".into()));
    assert_eq!(verdict(&engine, b"a daily find"), Infected);
}

#[test]
fn a_rate_limit_outlasts_a_restart_but_binds_only_that_mirror() {
    let (site, limiting, other) = (Site::new(), mirror(429), mirror(404));
    let first_run = |mirror: &Web| await_down(&*site.start(&updating_from(mirror, &site)));
    assert_mentions(&first_run(&limiting), "the mirror answered 429");
    let requests = limiting.requests();
    assert_mentions(&first_run(&limiting), "pause after a 429");
    assert_eq!(limiting.requests(), requests);
    first_run(&other);
    assert!(other.requests() > 0);
}

#[test]
fn a_mirrors_password_is_not_shown() {
    let (site, mirror) = (Site::new(), mirror(500));
    let url = mirror.url.replace("://", "://user:hunter2@");
    let reason = await_down(
        &*site.start(&VirusSettings { mirror: Some(url), ..updating_from(&mirror, &site) }),
    );
    assert!(reason.contains("127.0.0.1") && !reason.contains("hunter2"), "{reason}");
}

#[test]
fn downloads_are_installed_and_loaded_on_schedule_and_a_restart_adds_none() {
    let (site, mirror) = (Site::new(), mirror(404));
    let offer = |name: &str, number, finds: &[u8]| {
        std::fs::rename(
            site.write("offer", official(name, number, finds)),
            site.path(&format!("{name}.cud")),
        )
        .unwrap();
    };
    let (root, runs) = (site.path("").display().to_string(), site.data_dir().join("runs"));
    stand_in(
        &site,
        "freshclam",
        &format!("cd \"${{2%/*}}\"; cp {root}*.cud .; : >freshclam.dat; echo >>{root}data/runs"),
    );
    offer("main", 1, b"main find");
    offer("daily", 1, b"first find");
    let mut host = Host::start(
        &site,
        &VirusSettings { update_interval_secs: 1, ..updating_from(&mirror, &site) },
    );
    host.await_answer(b"a first find", "Test.Official");
    offer("daily", 2, b"second find");
    assert_mentions(&host.await_answer(b"a second find", "Test.Official"), "/2\"");
    host.stop();
    assert_eq!(
        std::fs::read(site.database_dir().join("daily.cud")).unwrap(),
        official("daily", 2, b"second find")
    );
    std::fs::remove_file(&runs).unwrap();
    let mut host = Host::start(&site, &updating_from(&mirror, &site));
    host.await_answer(b"a second find", "Test.Official");
    host.stop();
    assert!(!runs.exists());
}

#[test]
fn freshclam_dies_with_cordon() {
    let (site, mirror) = (Site::new(), Web::silent());
    let mut host = Host::start(&site, &updating_from(&mirror, &site));
    wait_until("a request", || mirror.requests() > 0);
    assert_mentions(&host.await_answer(b"text", "downloading"), "Starting");
    assert_eq!(site.processes("freshclam").len(), 1);
    drop(host);
    wait_until("freshclam to die", || site.processes("freshclam").is_empty());
}

#[test]
fn the_public_mirror_is_not_asked_again_within_the_hour_even_after_a_failure_and_a_restart() {
    let site = Site::new();
    let runs = site.data_dir().join("runs");
    stand_in(
        &site,
        "freshclam",
        &format!("cd \"${{2%/*}}\"; : >freshclam.dat; echo >>{}; exit 1", runs.display()),
    );
    for reason in ["freshclam ended", "the mirror allows the next in 60 min"] {
        let mut host = Host::start(&site, &VirusSettings { update: true, ..site.settings() });
        host.await_answer(b"text", reason);
        host.stop();
    }
    assert_eq!(std::fs::read(runs).unwrap(), b"\n");
}

#[test]
fn only_a_try_that_the_public_mirror_served_costs_an_hour() {
    let receives = "mkdir tmp; echo bytes >tmp/part; sleep 1";
    for (first, code, is_served) in
        [(":", 5, false), (":", 28, false), (":", 60, false), (receives, 56, true)]
    {
        let site = Site::new();
        let fails = format!("echo 'ERROR: Download failed ({code})'; exit 11");
        stand_in(
            &site,
            "freshclam",
            &format!("cd \"${{2%/*}}\"; : >freshclam.dat; {first}; {fails}"),
        );
        for reason in [
            "Download failed",
            if is_served { "allows the next in 60 min" } else { "Download failed" },
        ] {
            let mut host = Host::start(&site, &VirusSettings { update: true, ..site.settings() });
            host.await_answer(b"text", reason);
            host.stop();
        }
    }
}

#[test]
fn a_403_shows_that_clamav_is_out_of_date() {
    let site = Site::new();
    let lines =
        "echo 'WARNING: Your ClamAV installation is OUTDATED!'; echo 'WARNING: error code 403'";
    stand_in(&site, "freshclam", &format!("{lines}; exit 17"));
    let mut host = Host::start(&site, &VirusSettings { update: true, ..site.settings() });
    assert_mentions(&host.await_answer(b"text", "answered 403"), "OUTDATED");
    host.stop();
}
