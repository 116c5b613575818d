//! Who goes first on a busy node. All times are simulated.

use std::time::Duration;

use cordon_actors::{ActorFilter, ActorKind, Clock, Cordon};
use cordon_domain::*;
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::scenarios::{outcome, scenario, start};
use crate::world::*;

async fn start_many(cordon: &Cordon, account: &Account, words: &str, count: usize) -> Vec<ScanKey> {
    let files: Vec<String> = (0..count).map(|number| format!("{words} {number}")).collect();
    join_all(files.iter().map(|file| start(cordon, account, file))).await
}

async fn time_of_a_photo(world: &World, cordon: &Cordon, account: &Account) -> Duration {
    let (started, photo) = (world.now(), JobRequest { wait: secs(60), ..JobRequest::of("photo") });
    assert_eq!(photo.submit(cordon, account).await.unwrap().verdict(), Some(Verdict::Clean));
    world.now().since(started)
}

fn busy_workers(cordon: &Cordon) -> usize {
    let kind = Some(ActorKind::Engine(EngineKind::NSFW));
    cordon
        .actors(&ActorFilter { kind, state: Some("scanning".into()), parent: None }, 0, 0)
        .matching
}

#[test]
fn four_accounts_long_files_do_not_hold_up_a_fifths_photo() {
    // The second kind looks short, so one has to be put off its worker.
    for (words, limit) in [(format!("{MP4} video"), secs(1)), ("video".into(), secs(3))] {
        scenario(async |world, cordon, fifth| {
            let mut keys = Vec::new();
            for _ in 0..4 {
                keys.extend(
                    start_many(cordon, &new_account(cordon, Plan::Pro).await, &words, 4).await,
                );
            }
            assert!(time_of_a_photo(world, cordon, fifth).await < limit);
            for key in keys {
                assert_eq!(outcome(cordon, key).await, (Some(Verdict::Clean), vec![]));
            }
        });
    }
}

#[test]
fn a_waiting_request_goes_ahead_of_its_own_accounts_backlog() {
    for (words, count) in
        [("backlog".into(), 500), (format!("{MP4} video"), 8), ("video".into(), 8)]
    {
        scenario(async |world, cordon, account| {
            start_many(cordon, account, &words, count).await;
            assert!(time_of_a_photo(world, cordon, account).await < secs(3), "{words}");
        });
    }
}

#[test]
fn a_long_poll_brings_its_scan_forward() {
    scenario(async |_, cordon, account| {
        start_many(cordon, account, "backlog", 500).await;
        let last = start(cordon, account, "last").await;
        sleep(secs(2)).await;
        assert!(!cordon.scan(last).unwrap().is_finished());
        assert!(cordon.wait_for(last, secs(2)).await.unwrap().is_finished());
    });
}

#[test]
fn a_backlog_uses_every_worker_and_does_not_hold_up_another_account() {
    scenario(async |world, cordon, hog| {
        start_many(cordon, hog, "backlog", 500).await;
        sleep(secs(1)).await;
        assert_eq!(busy_workers(cordon), 4);
        let (other, started) = (new_account(cordon, Plan::Free).await, world.now());
        let photo = start(cordon, &other, "photo").await;
        sleep(secs(1)).await;
        assert!(cordon.scan(photo).unwrap().finished_at().is_some_and(|at| at < started + secs(1)));
    });
}

#[test]
fn a_file_with_no_pictures_never_queues_for_the_classifier() {
    scenario(async |world, cordon, account| {
        world.down_since.lock().insert(EngineKind::NSFW, world.now());
        let order = JobRequest { wait: secs(1), ..JobRequest::of("plain") };
        assert_eq!(order.submit(cordon, account).await.unwrap().verdict(), Some(Verdict::Clean));
        assert!(
            world.seen.lock().engine_runs.iter().all(|(engine, _)| *engine != EngineKind::NSFW)
        );
    });
}

#[test]
fn files_that_need_much_memory_take_turns_and_let_small_ones_pass() {
    scenario(async |world, cordon, account| {
        let (started, keys) = (world.now(), start_many(cordon, account, "huge video", 2).await);
        assert!(time_of_a_photo(world, cordon, account).await < secs(1));
        for key in keys {
            assert_eq!(outcome(cordon, key).await, (Some(Verdict::Clean), vec![]));
        }
        // Two files in three engines, one at a time.
        assert_eq!(world.now().since(started).as_secs() / 300, 6);
    });
}

#[test]
fn the_eta_is_near_the_truth_behind_a_backlog_and_behind_videos() {
    for (words, count) in [("backlog".into(), 500), (format!("{MP4} video"), 12)] {
        scenario(async |world, cordon, account| {
            for key in start_many(cordon, account, &format!("{words} earlier"), 4).await {
                outcome(cordon, key).await;
            }
            start_many(cordon, account, &words, count).await;
            sleep(secs(1)).await;
            let last =
                JobRequest::of(&format!("{words} last")).submit(cordon, account).await.unwrap();
            let eta = cordon.eta_seconds(&last).await;
            sleep(secs(86_400)).await;
            let taken = cordon
                .scan(last.key)
                .unwrap()
                .finished_at()
                .unwrap()
                .since(last.created_at)
                .as_secs();
            assert!(
                (taken / 2..taken * 2).contains(&eta),
                "{words}: {eta} for {taken} at {}",
                world.now()
            );
        });
    }
}
