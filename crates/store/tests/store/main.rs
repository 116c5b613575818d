#![allow(clippy::unwrap_used)]

mod answers;
mod compaction;
mod crashes;
mod damage;
mod lookups;

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cordon_domain::*;
use cordon_store::*;
use tempfile::TempDir;

const ACCOUNT: AccountId = AccountId(1);
const NOW: Timestamp = Timestamp(1_800_000_000_000);

fn store_with_account(dir: &Path, plan: Plan) -> Store {
    let account = Account {
        created_by: None,
        is_erased: false,
        id: ACCOUNT,
        name: "test".into(),
        created_at: NOW,
        disabled: false,
        subscription: Subscription::new(plan, None, NOW.day()),
        keys: vec![ApiKey::default_key(KeyRecord::new(&Secret::api_key([1; 18]), NOW))],
        webhook_key: SigningKey::new([2; 32]),
        retiring_webhook_key: None,
        seats: Vec::new(),
    };
    let store = Store::open(dir).unwrap();
    commit(&store, Commit::CreateAccount(Box::new(account))).unwrap();
    store
}

fn commit(store: &Store, commit: Commit) -> CommitOutcome {
    store.commit(&[commit]).unwrap().remove(0)
}

fn key(number: u128) -> ScanKey {
    ScanKey { account: ACCOUNT, scan: ScanId(number) }
}

/// A virus scan with its file in the spool.
fn pending(store: &Store, number: u128) -> (Scan, Content) {
    let bytes = format!("file {number}");
    let mut writer = store.spool().writer(UploadId(number));
    writer.append(bytes.as_bytes()).unwrap();
    let (content, hash) = writer.finish();
    content.keep();
    let types = ScanTypes { virus: true, nsfw: false };
    let request = ScanRequest {
        types,
        webhook_url: Some("https://example.com/".into()),
        metadata: Metadata::default(),
        ..ScanRequest::default()
    };
    let mut scan =
        Scan::new(key(number), request, None, EngineKind::OPTIONAL.into_iter(), None, NOW);
    let (upload, size_bytes) = (content.id(), content.size_bytes());
    let file = FileInfo {
        upload,
        hash,
        size_bytes,
        name: None,
        media_type: "text/plain".into(),
        received_at: NOW,
    };
    scan.step(
        Event::FileArrived {
            decision: ArrivalDecision::default(),
            file,
            cached: PerEngine::default(),
        },
        NOW,
        &Rules::default(),
    );
    (scan, content)
}

fn admit(scan: &Scan) -> Commit {
    Commit::Admit { scan: Arc::new(scan.clone()), idempotency: None, object: None }
}

fn finish(scan: &Scan) -> Commit {
    let (evidence, fingerprint) = (Evidence::Virus(None), Some(Fingerprint(1)));
    let result = EngineResult {
        contents: Default::default(),
        evidence,
        gaps: Vec::new(),
        unlisted_gaps: 0,
        parts: Default::default(),
        hashes: Vec::new(),
        version: "test".into(),
        fingerprint,
    };
    let mut scan = Scan { revision: scan.revision + 1, ..scan.clone() };
    scan.step(
        Event::EngineAnswered { engine: EngineKind::VIRUS, result, cached: false },
        NOW,
        &Rules::default(),
    );
    Commit::Advance(Arc::new(scan))
}

/// Changes a closed store behind its back.
fn tamper(dir: &Path, change: impl FnOnce(&sled::Db)) {
    // sled releases its lock a moment after it is dropped.
    let open = || {
        sled::open(dir.join("db"))
            .inspect_err(|_| std::thread::sleep(std::time::Duration::from_millis(10)))
            .ok()
    };
    let database = (0..1000).find_map(|_| open()).unwrap();
    change(&database);
    database.flush().unwrap();
}

#[test]
fn a_refused_commit_changes_nothing_and_spares_its_group() {
    let dir = TempDir::new().unwrap();
    let store = store_with_account(dir.path(), Plan::Free);
    let idempotency = |number: u8| Idempotency { key: Hash([number; 32]), request: Hash([0; 32]) };
    let group: Vec<Commit> = (1..=12)
        .map(|number| Commit::Admit {
            object: None,
            scan: pending(&store, number.into()).0.into(),
            idempotency: Some(idempotency(number)),
        })
        .collect();
    let outcomes = store.commit(&group).unwrap();
    assert_eq!(outcomes, [vec![Ok(vec![]); 10], vec![Err(Refusal::QuotaExceeded); 2]].concat());
    assert_eq!(
        store.check_idempotency(ACCOUNT, idempotency(10), NOW),
        Err(Refusal::Replay(ScanId(10)))
    );
    assert_eq!(store.check_idempotency(ACCOUNT, idempotency(11), NOW), Ok(()));
    let a_day_later = NOW + std::time::Duration::from_secs(24 * 3600);
    assert_eq!(store.check_idempotency(ACCOUNT, idempotency(10), a_day_later), Ok(()));
    let report = store.check().unwrap();
    assert_eq!((report.scans, report.charged, report.problem_count), (10, 10, 0));
}

#[test]
fn a_scan_is_charged_once_and_its_result_is_final() {
    let dir = TempDir::new().unwrap();
    let store = store_with_account(dir.path(), Plan::Pro);
    let (scan, _content) = pending(&store, 1);
    assert_eq!(
        store.commit(&[admit(&scan), admit(&scan)]).unwrap(),
        [Ok(vec![]), Err(Refusal::Stale)]
    );
    assert_eq!(commit(&store, finish(&scan)), Ok(store.outbox().unwrap()));
    assert_eq!(store.outbox().unwrap().len(), 1);
    let later = Scan { revision: 1, ..scan.clone() };
    assert_eq!(
        store.commit(&[finish(&scan), finish(&later)]).unwrap(),
        vec![Err(Refusal::Stale); 2]
    );

    let hash = scan.file.as_ref().unwrap().hash;
    assert!(store.cached_result(ACCOUNT, &hash, EngineKind::VIRUS).unwrap().is_some());
    commit(&store, Commit::Delete(scan.key)).unwrap();
    assert!(
        store.cached_result(ACCOUNT, &hash, EngineKind::VIRUS).unwrap().is_none()
            && store.outbox().unwrap().is_empty()
    );
    let report = store.check().unwrap();
    assert_eq!((report.scans, report.charged, report.problem_count), (0, 1, 0));
}

#[test]
fn backups_taken_during_commits_are_consistent() {
    let dir = TempDir::new().unwrap();
    let store = store_with_account(&dir.path().join("live"), Plan::Pro);
    let stop = AtomicBool::new(false);
    let backups: Vec<Vec<u8>> = std::thread::scope(|threads| {
        threads.spawn(|| {
            for round in (0..2000).take_while(|_| !stop.load(Ordering::Relaxed)) {
                let scans: Vec<(Scan, Content)> =
                    (0..8).map(|number| pending(&store, round * 8 + number)).collect();
                store
                    .commit(&scans.iter().map(|(scan, _)| admit(scan)).collect::<Vec<_>>())
                    .unwrap();
                store
                    .commit(&scans.iter().map(|(scan, _)| finish(scan)).collect::<Vec<_>>())
                    .unwrap();
                scans.iter().for_each(|(_, content)| content.discard());
            }
        });
        let backup = |round: u128| {
            while store.scan(key(round * 100)).unwrap().is_none() {
                std::thread::yield_now();
            }
            let mut bytes = Vec::new();
            store.back_up(&mut bytes).map(|()| bytes)
        };
        let backups: Result<_, _> = (1..=6).map(backup).collect();
        stop.store(true, Ordering::Relaxed);
        backups.unwrap()
    });
    assert_eq!(fs::read_dir(dir.path().join("live/spool")).unwrap().count(), 0);
    for (number, backup) in backups.iter().enumerate() {
        let target = dir.path().join(number.to_string());
        let summary = restore(&backup[..], &target).unwrap();
        let report = Store::open(&target).unwrap().check().unwrap();
        assert_eq!(report.problems, [""; 0]);
        assert_eq!((report.scans, report.unfinished_scans), (summary.scans, summary.uploads));
        assert!(report.scans > 100 * number as u64);
    }
}

#[test]
fn a_damaged_backup_restores_nothing() {
    let dir = TempDir::new().unwrap();
    let store = store_with_account(&dir.path().join("live"), Plan::Pro);
    commit(&store, admit(&pending(&store, 1).0)).unwrap();
    let mut backup = Vec::new();
    store.back_up(&mut backup).unwrap();
    for at in 0..backup.len() {
        let mut flipped = backup.clone();
        flipped[at] ^= 0x40;
        assert!(
            BackupSummary::verify(&flipped[..]).is_err()
                && BackupSummary::verify(&backup[..at]).is_err()
        );
    }
    let target = dir.path().join("restored");
    let error = restore(&backup[..backup.len() - 1], &target).unwrap_err();
    assert!(error.to_string().contains("cut short"), "{error}");
    assert!(matches!(Store::open_existing(&target), Err(StoreError::Missing(_))));
    restore(&backup[..], &target).unwrap();
    assert!(matches!(restore(&backup[..], &target), Err(StoreError::NotEmpty(_))));
}

#[test]
fn check_notices_the_loss_of_any_record_that_another_relies_on() {
    // Account, credential, tally, scan, unfinished, outbox and hash index.
    for kind in b"aktsuoh" {
        let dir = TempDir::new().unwrap();
        let store = store_with_account(dir.path(), Plan::Pro);
        let ((first, _), (second, _)) = (pending(&store, 1), pending(&store, 2));
        store.commit(&[admit(&first), admit(&second), finish(&second)]).unwrap();
        drop(store);
        tamper(dir.path(), |database| {
            database
                .remove(database.scan_prefix([*kind]).keys().next_back().unwrap().unwrap())
                .unwrap();
        });
        assert!(
            Store::open(dir.path()).unwrap().check().unwrap().problem_count > 0,
            "{}",
            *kind as char
        );
    }
}

#[test]
fn check_notices_a_missing_upload_and_orphans_are_removed() {
    let dir = TempDir::new().unwrap();
    let store = store_with_account(dir.path(), Plan::Pro);
    let ((scan, content), _orphan) = (pending(&store, 1), pending(&store, 2));
    commit(&store, admit(&scan)).unwrap();
    assert_eq!(store.spool().remove_all_except(&HashSet::from([content.id()])).unwrap(), 1);
    assert_eq!(store.check().unwrap().problem_count, 0);
    fs::write(content.path(), "cut").unwrap();
    assert!(store.check().unwrap().problems[0].contains("its upload is missing"));
}

#[test]
fn no_upload_is_written_into_the_reserve() {
    let dir = TempDir::new().unwrap();
    let store = Store::open(dir.path()).unwrap();
    store.spool().keep_free(u64::MAX);
    let refusal = store.spool().writer(UploadId(1)).append(b"the first block").unwrap_err();
    assert_eq!(refusal.kind(), std::io::ErrorKind::StorageFull);
    assert_eq!(fs::read_dir(dir.path().join("spool")).unwrap().count(), 0);
}

#[test]
fn a_newer_or_foreign_database_is_refused_and_left_alone() {
    let dir = TempDir::new().unwrap();
    drop(store_with_account(dir.path(), Plan::Pro));
    let newer = u8::try_from(FORMAT_VERSION + 1).unwrap();
    tamper(dir.path(), |database| drop(database.insert("mformat", &[newer]).unwrap()));
    let error = Store::open(dir.path()).err().unwrap().to_string();
    assert!(error.contains(&format!("format version {newer}")), "{error}");

    tamper(dir.path(), |database| {
        assert_eq!(database.remove("mformat").unwrap().unwrap(), [newer])
    });
    assert!(Store::open(dir.path()).err().unwrap().to_string().contains("no format version"));
}
