//! What a kill or a power cut leaves on the disk, made by copying an open store's files.

use super::*;

pub fn copy_database(from: &Path, to: &Path) {
    fs::create_dir_all(to.join("db/blobs")).unwrap();
    for folder in ["db", "db/blobs"] {
        for entry in fs::read_dir(from.join(folder)).unwrap().map(Result::unwrap) {
            if entry.path().is_file() {
                fs::copy(entry.path(), to.join(folder).join(entry.file_name())).unwrap();
            }
        }
    }
}

/// Opens a copy of `database` with another journal. It must be sound, and hold scans 1 to N.
fn scans_after_recovery(database: &Path, journal: &[u8]) -> u128 {
    let dir = TempDir::new().unwrap();
    copy_database(database, dir.path());
    fs::write(dir.path().join("db/journal"), journal).unwrap();
    let store = Store::open(dir.path()).unwrap();
    let report = store.check().unwrap();
    assert_eq!((report.problems, report.charged), (vec![], report.scans));
    let scans = u128::from(report.scans);
    assert!((1..=scans).all(|number| store.scan(key(number)).unwrap().unwrap().is_finished()));
    scans
}

/// Returns the journal as it is afterwards.
pub fn complete_a_scan(store: &Store, dir: &Path, number: u128) -> Vec<u8> {
    let (scan, content) = pending(store, number);
    content.discard();
    assert!(store.commit(&[admit(&scan), finish(&scan)]).unwrap().iter().all(Result::is_ok));
    fs::read(dir.join("db/journal")).unwrap()
}

fn salt(journal: &[u8]) -> &[u8] {
    &journal[8..24]
}

#[test]
fn every_commit_outlives_the_loss_of_all_that_sled_had_not_synced() {
    let (live, synced) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let store = store_with_account(live.path(), Plan::Pro);
    copy_database(live.path(), synced.path());
    let (mut before, mut checkpoints) = (fs::read(live.path().join("db/journal")).unwrap(), 0);
    for number in 1..=150 {
        let journal = complete_a_scan(&store, live.path(), number);
        let is_checkpoint = salt(&journal) != salt(&before);
        if is_checkpoint {
            checkpoints += 1;
            copy_database(live.path(), synced.path());
            // sled had been synced, but the new salt had not.
            let mut uncleared = journal.clone();
            uncleared[8..24].copy_from_slice(salt(&before));
            assert_eq!(scans_after_recovery(synced.path(), &uncleared), number);
        }
        if is_checkpoint || number % 13 == 1 {
            assert_eq!(scans_after_recovery(synced.path(), &journal), number);
        }
        before = journal;
    }
    assert!(checkpoints >= 2, "{checkpoints}");
}

#[test]
fn a_torn_commit_is_dropped_whole_and_spares_those_before_it() {
    let (live, copy) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let store = store_with_account(live.path(), Plan::Pro);
    let before = complete_a_scan(&store, live.path(), 1);
    copy_database(live.path(), copy.path());
    let after = complete_a_scan(&store, live.path(), 2);
    assert_eq!(scans_after_recovery(copy.path(), &after), 2);
    let written: Vec<usize> = (0..after.len()).filter(|at| before[*at] != after[*at]).collect();
    for &at in written.iter().step_by(written.len() / 6).chain(written.last()) {
        let only_the_start = [&after[..at], &before[at..]].concat();
        let only_the_end = [&before[..=at], &after[at + 1..]].concat();
        for torn in [&only_the_start[..], &only_the_end, &after[..at]] {
            assert_eq!(scans_after_recovery(copy.path(), torn), 1, "torn at {at}");
        }
    }
}

#[test]
fn a_group_larger_than_the_journal_is_kept_and_the_journal_shrinks_again() {
    let (live, copy) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let store = store_with_account(live.path(), Plan::Pro);
    let size = || fs::metadata(live.path().join("db/journal")).unwrap().len();
    let (usual_size, (first, _content)) = (size(), pending(&store, 1));
    let metadata = Metadata::parse(&format!(r#"{{"text":"{}"}}"#, "x".repeat(4000))).unwrap();
    let scan = |number| Scan { key: key(number), metadata: metadata.clone(), ..first.clone() };
    let group: Vec<Commit> =
        (1..=200).map(scan).flat_map(|scan| [admit(&scan), finish(&scan)]).collect();
    store.commit(&group).unwrap();
    assert_eq!(size(), usual_size);
    drop(store);
    copy_database(live.path(), copy.path());
    let journal = fs::read(live.path().join("db/journal")).unwrap();
    assert_eq!(scans_after_recovery(copy.path(), &journal), 200);
}

#[test]
fn a_file_that_is_no_journal_is_refused_and_left_alone() {
    let dir = TempDir::new().unwrap();
    drop(store_with_account(dir.path(), Plan::Pro));
    let (path, foreign) = (dir.path().join("db/journal"), "a file of some other program's making");
    fs::write(&path, foreign).unwrap();
    let error = Store::open(dir.path()).err().unwrap().to_string();
    assert!(error.contains("db/journal is not a journal"), "{error}");
    assert_eq!(fs::read_to_string(path).unwrap(), foreign);
}

#[test]
fn a_release_that_knows_no_journal_finds_the_format_in_sled() {
    let (live, copy) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let _store = Store::open(live.path()).unwrap();
    copy_database(live.path(), copy.path());
    tamper(copy.path(), |database| {
        assert_eq!(database.get("mformat").unwrap().unwrap(), [FORMAT_VERSION as u8]);
    });
}
