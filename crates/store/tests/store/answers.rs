//! A decision reaches every scan of its file.

use super::*;

fn block(file: Hash) -> Commit {
    let review =
        Review { ruling: Ruling::Block, waive: vec![], note: None, by: "api".into(), at: NOW };
    Commit::Decide(
        ACCOUNT,
        Box::new(Decision { id: DecisionId(1), sha256: Some(file), pdq: None, review }),
    )
}

#[test]
fn it_goes_on_in_bounded_steps_after_a_restart_and_meets_scans_that_end_later() {
    let dir = TempDir::new().unwrap();
    let store = store_with_account(dir.path(), Plan::Pro);
    let (model, _content) = pending(&store, 1);
    let scan = |number| Scan { key: key(number), ..model.clone() };
    let finished = (2..=300).flat_map(|number| [admit(&scan(number)), finish(&scan(number))]);
    store.commit(&Vec::from_iter(finished.chain([admit(&scan(1))]))).unwrap();
    let publishable = |store: &Store| {
        (1..=300)
            .filter(|number| store.scan(key(*number)).unwrap().unwrap().is_publishable())
            .count()
    };
    assert_eq!(publishable(&store), 299);

    commit(&store, block(model.file.as_ref().unwrap().hash)).unwrap();
    assert_eq!((publishable(&store), store.check().unwrap().problems), (299 - 128, vec![]));
    drop(store);
    let store = Store::open(dir.path()).unwrap();
    while commit(&store, Commit::PropagateDecisions(NOW)).is_ok() {}
    commit(&store, finish(&scan(1))).unwrap();
    assert_eq!((publishable(&store), store.check().unwrap().problems), (0, vec![]));
    assert_eq!(store.scan(key(1)).unwrap().unwrap().verdict(), Some(Verdict::Clean));
}
