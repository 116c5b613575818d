//! The life of Cordon's own clamd.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::time::Duration;

use cordon_engines::{Availability, Engine, EngineError, VirusSettings};
use rustix::process::Signal;

use crate::support::Verdict::Infected;
use crate::support::files::*;
use crate::support::host::{Host, stand_in};
use crate::support::*;

const FOUND: &str = "Eicar-Test-Signature";

#[test]
fn a_killed_clamd_is_replaced_and_the_cache_rule_holds_meanwhile() {
    let site = Site::new();
    let engine = site.ready(&site.test_settings());
    let rule = engine.cache_rule().unwrap();
    for _ in 0..3 {
        let old = site.clamd();
        signal(old, Signal::KILL);
        wait_until("a new clamd", || {
            assert_eq!(engine.cache_rule(), Some(rule));
            assert!(!matches!(engine.availability(), Availability::Down(_)));
            match scan(&engine, &eicar()) {
                Ok(result) => result.threat().is_some() && site.clamd() != old,
                Err(EngineError::Unavailable(_) | EngineError::Died(_)) => false,
                Err(error) => panic!("{error:?}"),
            }
        });
    }
}

#[test]
fn a_stopped_clamd_is_killed_and_its_scans_are_interrupted() {
    let site = Site::new();
    let engine = site.ready(&VirusSettings { hang_timeout_secs: 3, ..site.test_settings() });
    let stopped = site.clamd();
    signal(stopped, Signal::STOP);
    // One scan is stuck reading and one writing. Either may get as far as the replacement.
    std::thread::scope(|scope| {
        for padding in [0, 4 << 20] {
            let engine = &engine;
            scope.spawn(move || match scan(&*engine, &[vec![0; padding], eicar()].concat()) {
                Ok(result) => assert!(result.threat().is_some()),
                Err(error) => assert!(matches!(error, EngineError::Died(_)), "{error:?}"),
            });
        }
    });
    await_ready(&*engine);
    assert_ne!(site.clamd(), stopped);
    assert_eq!(verdict(&engine, &eicar()), Infected);
}

#[test]
fn it_recovers_when_a_cleaner_empties_the_temporary_folder() {
    let site = Site::new();
    let engine = site.ready(&site.test_settings());
    for name in names_in(&site.temp_dir()) {
        fs::remove_dir_all(site.temp_dir().join(name)).unwrap();
    }
    let result = wait_for("a verdict", || scan(&engine, &zip(&[&eicar()])).ok());
    assert!(result.threat().is_some());
}

#[test]
fn a_crash_loop_is_one_outage_that_names_its_cause() {
    let site = Site::new();
    site.add_signatures("broken.ndb", "not a signature\n");
    let engine = site.start(&site.settings());
    assert_mentions(&await_down(&*engine), "broken.ndb");
    assert!(matches!(scan(&engine, HARMLESS), Err(EngineError::Unavailable(_))));
    let mut longest = Duration::ZERO;
    wait_until("several restarts", || {
        let Availability::Down(outage) = engine.availability() else {
            panic!("{:?}", engine.status())
        };
        assert!(outage >= std::mem::replace(&mut longest, outage));
        outage > Duration::from_secs(2)
    });
    site.add_signatures("broken.ndb", body_signature("Mended", &eicar()));
    await_ready(&*engine);
}

#[test]
fn a_clamd_that_hangs_while_loading_is_an_outage() {
    let site = Site::new();
    stand_in(&site, "clamd", "exec sleep 600");
    let mut host =
        Host::start(&site, &VirusSettings { hang_timeout_secs: 1, ..site.test_settings() });
    assert_mentions(&host.await_answer(b"text", "hung while loading"), "Down(");
}

#[test]
fn a_stop_leaves_no_process_and_no_folder() {
    let site = Site::new();
    let engine = site.ready(&site.test_settings());
    assert_eq!(verdict(&engine, &zip(&[&eicar()])), Infected);
    engine.shut_down();
    assert_eq!(site.processes("clamd"), []);
    assert_eq!(names_in(&site.temp_dir()), [""; 0]);
    assert!(matches!(scan(&engine, HARMLESS), Err(EngineError::Unavailable(_))));
}

#[test]
fn kill_9_orphans_nothing_and_the_next_start_sweeps_only_what_it_left() {
    let site = Site::new();
    let neighbour = site.ready(&site.test_settings());
    let (neighbours_clamd, neighbours_folders) = (site.clamd(), names_in(&site.temp_dir()));
    // AppArmor clears the parent-death signal, as this stand-in does.
    for script in ["exec clamd \"$@\"", "exec setpriv --pdeathsig clear clamd \"$@\""] {
        stand_in(&site, "clamd", script);
        let mut host = Host::start(&site, &site.test_settings());
        host.await_answer(&eicar(), FOUND);
        assert_eq!(site.processes("clamd").len(), 2);
        drop(host);
        wait_until("clamd to die", || site.processes("clamd") == [neighbours_clamd]);
    }
    assert_ne!(names_in(&site.temp_dir()), neighbours_folders);
    site.ready(&site.test_settings()).shut_down();
    assert_eq!(names_in(&site.temp_dir()), neighbours_folders);
    assert_eq!(verdict(&neighbour, &eicar()), Infected);
}

#[test]
fn clamd_is_private_unprivileged_and_confined_to_the_temporary_folder() {
    let site = Site::new();
    site.add_signatures("marked.hsb", hash_signature(&marked()));
    let _engine = site.ready(&site.settings());
    let process = format!("/proc/{}", site.clamd().as_raw_pid());
    assert!(!fs::read_to_string(format!("{process}/status")).unwrap().contains("Uid:\t0\t"));
    let folders: Vec<_> =
        names_in(&site.temp_dir()).iter().map(|name| site.temp_dir().join(name)).collect();
    assert!(folders.iter().all(|folder| folder.metadata().unwrap().mode() & 0o077 == 0));
    let config = folders
        .iter()
        .find_map(|folder| fs::read_to_string(folder.join("clamd.conf")).ok())
        .unwrap();
    let paths: Vec<_> = config.lines().filter(|line| line.contains('/')).collect();
    assert_eq!(paths.len(), 3);
    paths.iter().for_each(|line| assert_mentions(line, site.temp_dir().to_str().unwrap()));
}

#[test]
fn it_works_as_an_ordinary_user_with_a_long_relative_data_dir() {
    let site = Site::new();
    let data_dir = format!("data/with spaces and \"quotes\"/{}", "long".repeat(50));
    let mut command = Host::command(&site, &data_dir, &site.settings());
    if rustix::process::geteuid().is_root() {
        command.uid(12_345).gid(12_345);
    }
    let mut host = Host::spawn(&mut command);
    host.await_answer(b"text", "lacks the signatures");
    let signatures = site.write("eicar.ndb", body_signature(FOUND, &eicar()));
    fs::set_permissions(&signatures, fs::Permissions::from_mode(0o644)).unwrap();
    fs::rename(signatures, site.path(&data_dir).join("signatures/eicar.ndb")).unwrap();
    host.await_answer(&eicar(), FOUND);
    host.stop();
    assert_eq!(names_in(&site.temp_dir()), [""; 0]);
}

#[test]
fn without_the_fuzzy_hash_only_its_signatures_are_lost() {
    let (site, picture) = (Site::new(), sample("benign.jpg"));
    let hashed = std::process::Command::new("sigtool")
        .arg("--fuzzy-img")
        .arg(site.write("a.jpg", &picture))
        .output();
    let hashed = String::from_utf8(hashed.unwrap().stdout).unwrap();
    let hash = hashed.split_whitespace().last().unwrap();
    site.add_signatures(
        "looks.ldb",
        format!("Test.Looks;Engine:150-255,Target:0;0;fuzzy_img#{hash}#0\n"),
    );
    let rules =
        [(true, Verdict::Infected), (false, Verdict::Clean)].map(|(fuzzy_hash, expected)| {
            let engine =
                site.ready(&cordon_engines::VirusSettings { fuzzy_hash, ..site.test_settings() });
            assert_eq!(verdict(&engine, &picture), expected);
            assert_eq!(verdict(&engine, &[picture.clone(), eicar()].concat()), Verdict::Infected);
            engine.cache_rule()
        });
    assert_ne!(rules[0], rules[1]);
}
