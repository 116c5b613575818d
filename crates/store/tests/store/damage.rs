//! A damaged database is whole when it opens, or it is refused and left as it was found.
//!
//! `DAMAGE_ROUNDS=2000` searches further.

use std::collections::BTreeMap;

use super::crashes::{complete_a_scan, copy_database};
use super::*;

const SCANS: u128 = 120;

/// A closed store, and what a kill would have left of it. Its last change replaced the key.
fn history() -> (TempDir, TempDir) {
    let (closed, killed) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let store = store_with_account(closed.path(), Plan::Pro);
    (1..=SCANS).for_each(|number| drop(complete_a_scan(&store, closed.path(), number)));
    let changes = vec![AccountChange::AddKey(ApiKey::default_key(KeyRecord::new(
        &Secret::api_key([9; 18]),
        NOW,
    )))];
    commit(&store, Commit::ChangeAccount { id: ACCOUNT, changes, now: NOW }).unwrap();
    // Damage to the very last write cannot be told from a power cut during it.
    commit(&store, Commit::SetUploadKey(SigningKey::new([3; 32]))).unwrap();
    copy_database(closed.path(), killed.path());
    (closed, killed)
}

fn files(dir: &Path) -> BTreeMap<std::path::PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir.join("db")).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.is_file())
        .map(|path| (path.clone(), fs::read(path).unwrap()))
        .collect()
}

/// Whether a copy with this change is refused. If it is not, nothing may be missing.
fn is_refused(original: &Path, file: &str, what: &str, change: impl FnOnce(&mut Vec<u8>)) -> bool {
    let dir = tempfile::tempdir_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
    copy_database(original, dir.path());
    let mut bytes = fs::read(dir.path().join(file)).unwrap();
    change(&mut bytes);
    fs::write(dir.path().join(file), bytes).unwrap();
    let found = files(dir.path());
    let problem = match Store::open(dir.path()) {
        Ok(store) => match store.check() {
            Ok(report) if report.problems.is_empty() => {
                assert_eq!(u128::from(report.scans), SCANS, "{what}");
                assert_eq!(
                    store.account_by_key(&Secret::api_key([1; 18]).hash()).unwrap(),
                    None,
                    "{what}"
                );
                return false;
            }
            other => panic!("{what}: it opened, with {:?}", other.map(|report| report.problems)),
        },
        Err(problem) => problem,
    };
    assert!(matches!(problem, StoreError::Damaged(_)), "{what}: {problem}");
    assert!(
        found.iter().all(|(path, bytes)| fs::read(path).unwrap() == *bytes),
        "{what}: files were changed"
    );
    let kept = salvage(dir.path()).unwrap_or_else(|error| panic!("{what}: {error}"));
    let report = Store::open(dir.path()).unwrap().check().unwrap();
    assert_eq!((report.scans, report.problems), (kept.scans, vec![]), "{what}");
    true
}

#[test]
fn no_flipped_bit_and_no_cut_loses_anything_in_silence() {
    let (closed, killed) = history();
    let rounds = std::env::var("DAMAGE_ROUNDS").map_or(12, |rounds| rounds.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    for (state, dir, file) in [
        ("closed", &closed, "db/db"),
        ("killed", &killed, "db/db"),
        ("killed", &killed, "db/journal"),
    ] {
        let bytes = fs::read(dir.path().join(file)).unwrap();
        let used: Vec<usize> = (0..bytes.len()).filter(|at| bytes[*at] != 0).collect();
        assert!(!is_refused(dir.path(), file, state, |_| {}));
        let mut refusals = 0;
        for round in 0..rounds {
            let (at, bit) = (used[random.usize(..used.len())], 1 << random.u8(..8));
            let is_cut = round % 4 == 0;
            let what = format!("{state} {file} at {at}, bit {bit}, cut: {is_cut}");
            let change =
                |bytes: &mut Vec<u8>| if is_cut { bytes.truncate(at) } else { bytes[at] ^= bit };
            refusals += u32::from(is_refused(dir.path(), file, &what, change));
        }
        println!("{state} {file}: {refusals} of {rounds} refused, the rest whole");
        assert!(refusals > 0, "{state} {file}");
    }
}

#[test]
fn a_record_that_fails_its_checksum_raises_the_alarm_and_keeps_the_store_shut() {
    let (dir, _) = history();
    tamper(dir.path(), |database| {
        let (key, mut value) = database
            .scan_prefix("s")
            .next()
            .unwrap()
            .map(|(key, value)| (key, value.to_vec()))
            .unwrap();
        value[20] ^= 1;
        database.insert(key, value).unwrap();
    });
    let (store, alarm) = (Store::open(dir.path()).unwrap(), Arc::new(AtomicBool::new(false)));
    let raised = Arc::clone(&alarm);
    store.on_damage(move |_| raised.store(true, Ordering::SeqCst));
    assert!(
        matches!(store.scan(key(1)), Err(StoreError::Damaged(_))) && alarm.load(Ordering::SeqCst)
    );
    drop(store);
    assert!(matches!(Store::open(dir.path()), Err(StoreError::Damaged(_))));
    assert_eq!(u128::from(salvage(dir.path()).unwrap().scans), SCANS - 1);
}

#[test]
fn a_cache_record_that_cannot_be_decoded_costs_only_a_scan() {
    let dir = TempDir::new().unwrap();
    let store = store_with_account(dir.path(), Plan::Pro);
    let (scan, _content) = pending(&store, 1);
    let hash = scan.file.as_ref().unwrap().hash;
    store.commit(&[admit(&scan), finish(&scan)]).unwrap();
    drop(store);
    tamper(dir.path(), |database| {
        let key = database.scan_prefix("c").keys().next().unwrap().unwrap();
        database.insert(key, "nonsense").unwrap();
    });
    let store = Store::open(dir.path()).unwrap();
    assert_eq!(store.cached_result(ACCOUNT, &hash, EngineKind::VIRUS).unwrap(), None);
    let again = Scan { key: key(2), ..scan };
    assert!(store.commit(&[admit(&again), finish(&again)]).unwrap().iter().all(Result::is_ok));
    assert!(store.cached_result(ACCOUNT, &hash, EngineKind::VIRUS).unwrap().is_some());
}

#[test]
fn damaged_data_of_an_older_format_is_refused_before_it_is_upgraded() {
    for (version, is_cut) in [(1, false), (2, false), (2, true)] {
        let dir = TempDir::new().unwrap();
        let archive =
            format!("{}/../../tests/fixtures/format-{version}.tar.gz", env!("CARGO_MANIFEST_DIR"));
        assert!(
            std::process::Command::new("tar")
                .args(["-xzf", &archive])
                .current_dir(&dir)
                .status()
                .unwrap()
                .success()
        );
        let data = dir.path().join("data");
        let mut bytes = fs::read(data.join("db/db")).unwrap();
        let middle = bytes.iter().rposition(|byte| *byte != 0).unwrap() / 2;
        if is_cut {
            bytes.truncate(middle)
        } else {
            bytes[middle] ^= 4
        }
        fs::write(data.join("db/db"), bytes).unwrap();
        let found = files(&data);
        assert!(matches!(Store::open(&data), Err(StoreError::Damaged(_))), "{version} {is_cut}");
        assert!(files(&data) == found);
    }
}
