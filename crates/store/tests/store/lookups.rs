//! Finding scans by their file, and accounts by their key.

use super::*;

fn listed(store: &Store, hash: Hash, page_size: usize) -> Vec<u128> {
    let filter = ScanFilter { hash: Some(hash), ..ScanFilter::default() };
    let (mut numbers, mut before) = (Vec::new(), None);
    loop {
        let page = store.list_scans(ACCOUNT, &filter, before, page_size, |_| {}).unwrap();
        numbers.extend(page.scans.iter().map(|listed| listed.scan.key.scan.0));
        before = page.next;
        if before.is_none() {
            return numbers;
        }
    }
}

#[test]
fn every_scan_of_a_file_is_listed_once_whichever_came_first_or_was_deleted() {
    for first in [1, 150, 172, 173, 300] {
        let dir = TempDir::new().unwrap();
        let store = store_with_account(dir.path(), Plan::Pro);
        let (model, _content) = pending(&store, 1);
        let (hash, scan) = (model.file.as_ref().unwrap().hash, |number| Scan {
            key: key(number),
            ..model.clone()
        });
        let order = [first].into_iter().chain((1..=300).filter(|number| *number != first));
        store.commit(&order.map(|number| admit(&scan(number))).collect::<Vec<_>>()).unwrap();
        let mut expected: Vec<u128> = (1..=300).rev().collect();
        let mut apply = |commit: Commit, is_cached: bool| {
            match &commit {
                Commit::Delete(key) => expected.retain(|number| *number != key.scan.0),
                Commit::Admit { scan, .. } => expected.insert(0, scan.key.scan.0),
                _ => {}
            }
            super::commit(&store, commit).unwrap();
            assert_eq!(
                store.cached_result(ACCOUNT, &hash, EngineKind::VIRUS).unwrap().is_some(),
                is_cached
            );
            assert_eq!(listed(&store, hash, 1000), expected);
            assert_eq!(listed(&store, hash, 50), expected);
            assert_eq!(store.check().unwrap().problems, [""; 0]);
        };
        apply(finish(&scan(2)), true);
        apply(Commit::Delete(key(3)), false);
        apply(finish(&scan(first)), true);
        apply(admit(&scan(301)), true);
        apply(Commit::Delete(key(first)), false);
        apply(admit(&scan(302)), false);
    }
}

#[test]
fn a_key_that_is_in_constant_use_stops_working_with_the_commit_that_replaces_it() {
    let dir = TempDir::new().unwrap();
    let store = store_with_account(dir.path(), Plan::Pro);
    let record = |number: u8| KeyRecord::new(&Secret::api_key([number; 18]), NOW);
    for number in 1..=40 {
        let (old, new, stop) = (record(number), record(number + 1), AtomicBool::new(false));
        assert!(store.account_by_key(&old.hash).unwrap().is_some());
        std::thread::scope(|threads| {
            threads.spawn(|| {
                while !stop.load(Ordering::Relaxed) {
                    store.account_by_key(&old.hash).unwrap();
                }
            });
            let changes = vec![AccountChange::AddKey(ApiKey::default_key(new.clone()))];
            let outcome = commit(&store, Commit::ChangeAccount { id: ACCOUNT, changes, now: NOW });
            stop.store(true, Ordering::Relaxed);
            outcome.unwrap();
        });
        assert_eq!(store.account_by_key(&old.hash).unwrap(), None);
        assert_eq!(store.account_by_key(&new.hash).unwrap().unwrap().keys[0].record, new);
    }
}

#[test]
fn a_change_of_quota_applies_to_the_rest_of_its_group() {
    let dir = TempDir::new().unwrap();
    let store = store_with_account(dir.path(), Plan::Free);
    let scan = |number| admit(&pending(&store, number).0);
    let changes = vec![AccountChange::Quota(Some(1))];
    let group = [scan(1), Commit::ChangeAccount { id: ACCOUNT, changes, now: NOW }, scan(2)];
    assert_eq!(
        store.commit(&group).unwrap(),
        [Ok(vec![]), Ok(vec![]), Err(Refusal::QuotaExceeded)]
    );
}
