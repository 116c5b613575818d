//! One fault at a time, with the exact outcome that the docs promise. All times are simulated.

use std::sync::Arc;
use std::time::Duration;

use cordon_actors::{ActorFilter, ActorKind, Clock, Cordon, Error};
use cordon_domain::*;
use futures_util::FutureExt;
use tokio::time::sleep;

use crate::world::*;

const A_DAY: Duration = Duration::from_secs(86_400);

pub fn scenario(story: impl AsyncFnOnce(&Arc<World>, &Cordon, &Account)) {
    let world = World::new(7);
    world.live(async |cordon| story(&world, &cordon, &new_account(&cordon, Plan::Pro).await).await);
}

pub async fn start(cordon: &Cordon, account: &Account, file: &str) -> ScanKey {
    JobRequest::of(file).submit(cordon, account).await.unwrap().key
}

pub async fn outcome(cordon: &Cordon, key: ScanKey) -> (Option<Verdict>, Vec<GapReason>) {
    let scan = cordon.wait_for(key, A_DAY).await.unwrap();
    (scan.verdict(), scan.gaps().map(|(_, gap)| gap.reason).collect())
}

pub fn virus_runs(world: &World, file: &str) -> usize {
    world
        .seen
        .lock()
        .engine_runs
        .iter()
        .filter(|run| run.0 == EngineKind::VIRUS && run.1 == file)
        .count()
}

fn is_alive(cordon: &Cordon) -> bool {
    cordon.failed().now_or_never().is_none()
}

#[test]
fn a_file_that_breaks_an_engine_fails_after_a_few_tries_and_spends_no_budget() {
    for (word, tries, reason) in [
        ("poison", 3, GapReason::EngineUnavailable),
        ("hangs", 3, GapReason::Timeout),
        ("killer", 2, GapReason::EngineUnavailable),
    ] {
        scenario(async |world, cordon, account| {
            let mut keys = Vec::new();
            for number in 0..40 {
                keys.push(start(cordon, account, &format!("{word} {number}")).await);
            }
            for key in keys {
                assert_eq!(outcome(cordon, key).await, (Some(Verdict::Failed), vec![reason; 3]));
            }
            assert_eq!(virus_runs(world, &format!("{word} 0")), tries);
            let workers = ActorFilter {
                kind: Some(ActorKind::Engine(EngineKind::VIRUS)),
                ..ActorFilter::default()
            };
            let restarts: u64 =
                cordon.actors(&workers, 0, 100).actors.iter().map(|actor| actor.restarts).sum();
            assert_eq!(restarts, if word == "killer" { 0 } else { 40 * 3 });
            assert!(is_alive(cordon));
            assert_eq!(
                outcome(cordon, start(cordon, account, "fine").await).await.0,
                Some(Verdict::Clean)
            );
        });
    }
}

#[test]
fn an_actor_that_keeps_panicking_backs_off_and_then_ends_the_process() {
    for (module, actor) in [("writer", "writer"), ("engine::pool", "_pool"), ("webhook", "webhook")]
    {
        scenario(async |world, cordon, account| {
            *world.faults.lock() =
                Faults { actor_panic: 1.0, panic_in: module, ..Faults::default() };
            let (started, client, account) = (world.now(), cordon.clone(), account.clone());
            let order = JobRequest { webhook_url: Some(RECEIVER.into()), ..JobRequest::of("file") };
            actix::spawn(async move { order.submit(&client, &account).await });
            let reason = tokio::time::timeout(A_DAY, cordon.failed()).await.unwrap();
            assert!(reason.contains(actor), "{reason}");
            // Ten pauses that double from 10 ms.
            assert!((10..13).contains(&world.now().since(started).as_secs()), "{module}");
        });
    }
}

#[test]
fn a_scan_that_keeps_crashing_its_actor_gets_the_status_failed() {
    scenario(async |world, cordon, account| {
        let order = JobRequest { webhook_url: Some(RECEIVER.into()), ..JobRequest::of("video") };
        let key = order.submit(cordon, account).await.unwrap().key;
        for _ in 0..MAX_ACTOR_CRASHES {
            sleep(secs(5)).await;
            *world.faults.lock() =
                Faults { actor_panic: 1.0, panic_in: "scan", ..Faults::default() };
            cordon.by_system().restart_actor(&key.scan.to_string()).await.unwrap();
            while cordon
                .actor(&key.scan.to_string())
                .unwrap()
                .last_error
                .is_none_or(|error| world.now() > error.at + secs(1))
            {
                sleep(Duration::from_millis(1)).await;
            }
            *world.faults.lock() = Faults::default();
        }
        let scan = cordon.wait_for(key, A_DAY).await.unwrap();
        assert!(
            matches!(scan.phase, Phase::Failed { failure: Failure::KeptCrashing, .. }),
            "{scan:?}"
        );
        sleep(secs(1)).await;
        assert!(
            world.seen.lock().webhooks[&scan.webhook_id()][0].1.contains(r#""verdict":"failed""#)
        );
        assert!(is_alive(cordon));
    });
}

#[test]
fn an_operators_restarts_spend_neither_budget_nor_attempts() {
    scenario(async |_, cordon, account| {
        let key = start(cordon, account, "virus video").await;
        for _ in 0..30 {
            for actor in cordon.actors(&ActorFilter::default(), 0, 100).actors {
                let before = cordon.actor(&actor.id).unwrap().restarts;
                assert!(
                    cordon.by_system().restart_actor(&actor.id).await.unwrap().restarts > before,
                    "{}",
                    actor.id
                );
                sleep(Duration::from_millis(20)).await;
            }
        }
        assert_eq!(outcome(cordon, key).await, (Some(Verdict::Infected), vec![]));
        assert!(is_alive(cordon));
    });
}

#[test]
fn long_files_that_died_with_the_engine_do_not_hold_up_another_accounts() {
    scenario(async |world, cordon, hog| {
        let other = new_account(cordon, Plan::Pro).await;
        for number in 0..4 {
            start(cordon, hog, &format!("killer video {number}")).await;
        }
        sleep(secs(310)).await;
        let started = world.now();
        assert_eq!(
            outcome(cordon, start(cordon, &other, "killer").await).await.0,
            Some(Verdict::Failed)
        );
        assert!(world.now().since(started) < secs(30));
    });
}

#[test]
fn scans_wait_through_a_short_outage_and_fail_in_a_long_one() {
    scenario(async |world, cordon, account| {
        let cached = start(cordon, account, "seen before").await;
        outcome(cordon, cached).await;

        world.down_since.lock().insert(EngineKind::VIRUS, world.now());
        let patient = start(cordon, account, "virus").await;
        sleep(secs(29)).await;
        world.down_since.lock().clear();
        assert_eq!(outcome(cordon, patient).await, (Some(Verdict::Infected), vec![]));

        world.down_since.lock().insert(EngineKind::VIRUS, world.now());
        let (started, unlucky) = (world.now(), start(cordon, account, "new").await);
        assert_eq!(
            outcome(cordon, unlucky).await,
            (Some(Verdict::Failed), vec![GapReason::EngineUnavailable])
        );
        assert_eq!(world.now().since(started).as_secs(), 30);
        assert_eq!(
            JobRequest::of("newer").submit(cordon, account).await.unwrap_err(),
            Error::EngineUnavailable
        );
        assert!(JobRequest::of("seen before").submit(cordon, account).await.unwrap().deduplicated);
        assert_eq!(cordon.usage(account).unwrap().scans_used, 4);
    });
}

#[test]
fn a_file_that_keeps_stopping_the_process_fails_but_those_queued_behind_it_do_not() {
    let world = World::new(7);
    let keys = world.live(async |cordon| {
        let (account, mut keys) = (new_account(&cordon, Plan::Pro).await, Vec::new());
        for file in ["video 1", "video 2", "video 3", "video 4", "queued"] {
            keys.push(start(&cordon, &account, file).await);
        }
        keys
    });
    for _ in 0..=MAX_PROCESS_RESTARTS {
        world.live(async |cordon| {
            sleep(secs(1)).await;
            assert!(!cordon.scan(keys[0]).unwrap().is_finished());
        });
    }
    world.live(async |cordon| {
        assert_eq!(outcome(&cordon, keys[0]).await.0, Some(Verdict::Failed));
        assert_eq!(outcome(&cordon, keys[4]).await.0, Some(Verdict::Clean));
    });
}

#[test]
fn restarts_do_not_count_against_a_scan_that_one_engine_has_done_and_the_other_not_begun() {
    let world = World::new(7);
    world.down_since.lock().insert(EngineKind::NSFW, world.now());
    let key = world.live(async |cordon| {
        let key = start(&cordon, &new_account(&cordon, Plan::Pro).await, "nsfw").await;
        sleep(secs(1)).await;
        key
    });
    for _ in 0..2 * MAX_PROCESS_RESTARTS {
        world.down_since.lock().insert(EngineKind::NSFW, world.now());
        world.live(async |_| sleep(secs(1)).await);
    }
    world.down_since.lock().clear();
    world.live(async |cordon| assert_eq!(outcome(&cordon, key).await.0, Some(Verdict::Nsfw)));
    // The first life's result was not worth a commit; the second's was.
    assert_eq!(virus_runs(&world, "nsfw"), 2);
}

#[test]
fn twins_share_a_scan_unless_the_signatures_changed_between_them() {
    scenario(async |world, cordon, account| {
        let (first, second) =
            (start(cordon, account, "video").await, start(cordon, account, "video").await);
        sleep(secs(1)).await;
        cordon.by_system().delete_scan(first).await.unwrap();
        *world.signatures.lock() += 1;
        let third = start(cordon, account, "video").await;
        assert_eq!(outcome(cordon, second).await.0, Some(Verdict::Clean));
        assert_eq!(outcome(cordon, third).await.0, Some(Verdict::Clean));
        assert_eq!(virus_runs(world, "video"), 2);
    });
}

#[test]
fn webhook_retries_keep_their_schedule_across_restarts() {
    let world = World::new(7);
    let scan = world.live(async |cordon| {
        let order = JobRequest {
            webhook_url: Some(DEAD_RECEIVER.into()),
            wait: secs(5),
            ..JobRequest::of("file")
        };
        let scan = order.submit(&cordon, &new_account(&cordon, Plan::Pro).await).await.unwrap();
        sleep(secs(1)).await;
        scan
    });
    for _ in 0..10 {
        world.live(async |_| sleep(secs(47)).await);
    }
    let times: Vec<Timestamp> =
        world.seen.lock().webhooks[&scan.webhook_id()].iter().map(|seen| seen.0).collect();
    assert_eq!(times.len(), 4);
    for (pair, delay) in times.windows(2).zip([10.0, 60.0, 300.0]) {
        assert!(
            (delay..=delay * 1.1 + 0.02).contains(&pair[1].since(pair[0]).as_secs_f64()),
            "{times:?}"
        );
    }
    world.live(async |cordon| {
        assert_eq!(webhook_state(&cordon, scan.key), Some(WebhookState::Failed))
    });
}

#[test]
fn a_clock_that_is_set_back_stalls_no_retry() {
    scenario(async |world, cordon, account| {
        let order = JobRequest {
            webhook_url: Some(DEAD_RECEIVER.into()),
            wait: secs(5),
            ..JobRequest::of("file")
        };
        let scan = order.submit(cordon, account).await.unwrap();
        for actor in ["registry", "webhook"] {
            sleep(secs(6)).await;
            world.set_clock_back(A_DAY);
            cordon.by_system().restart_actor(actor).await.unwrap();
        }
        sleep(secs(420)).await;
        assert_eq!(webhook_state(cordon, scan.key), Some(WebhookState::Failed));
    });
}

#[test]
fn a_third_check_is_run_judged_cached_and_listed_like_the_others() {
    scenario(async |_, cordon, account| {
        assert_eq!(
            outcome(cordon, start(cordon, account, "banned").await).await.0,
            Some(Verdict::Infected)
        );
        let again = JobRequest::of("banned").submit(cordon, account).await.unwrap();
        assert!(again.deduplicated && again.track(BLOCKLIST).findings().len() == 1);
        assert_eq!(
            cordon.actor("blocklist_engine_1").unwrap().parent,
            Some(ActorKind::Pool(BLOCKLIST))
        );
    });
}

#[test]
fn a_file_that_kills_an_engine_costs_two_loads_whoever_sends_it_again() {
    scenario(async |world, cordon, account| {
        let (killer, bystander) =
            (start(cordon, account, "killer").await, start(cordon, account, "fine").await);
        assert_eq!(outcome(cordon, killer).await.0, Some(Verdict::Failed));
        assert_eq!(outcome(cordon, bystander).await.0, Some(Verdict::Clean));
        cordon.by_system().restart_actor("virus_pool").await.unwrap();
        let again = start(cordon, &new_account(cordon, Plan::Pro).await, "killer").await;
        assert_eq!(outcome(cordon, again).await.0, Some(Verdict::Failed));
        assert_eq!(virus_runs(world, "killer"), 2);
    });
}

#[test]
fn a_slow_receiver_under_many_paths_delays_no_other_host() {
    scenario(async |world, cordon, account| {
        let to = |url: String| {
            JobRequest { webhook_url: Some(url), wait: secs(5), ..JobRequest::of("file") }
                .submit(cordon, account)
        };
        for first in [0, 500, 1000] {
            futures_util::future::join_all(
                (first..first + 500).map(|number| to(format!("{SLOW_RECEIVER}-{number}"))),
            )
            .await;
        }
        let scan = to(RECEIVER.into()).await.unwrap();
        sleep(Duration::from_millis(200)).await;
        assert_eq!(webhook_state(cordon, scan.key), Some(WebhookState::Delivered));
        assert_eq!((cordon.webhook_backlog(), world.seen.lock().webhooks.len()), (1500, 65));
    });
}

#[test]
fn an_unused_upload_url_fails_its_scan_at_the_moment_of_expiry() {
    scenario(async |world, cordon, account| {
        let order = JobRequest { webhook_url: Some(RECEIVER.into()), ..JobRequest::default() };
        let created = order.submit(cordon, account).await.unwrap();
        let scan = cordon.wait_for(created.key, A_DAY).await.unwrap();
        assert_eq!(
            scan.phase,
            Phase::Failed { failure: Failure::UploadExpired, at: scan.created_at + secs(900) }
        );
        assert_eq!(world.now().since(scan.created_at).as_secs(), 900);
        let late = put(cordon, scan.key, "late").await;
        assert_eq!(late.unwrap_err(), Error::UploadUrlExpired);
        assert!(
            webhook_state(cordon, scan.key).is_none()
                && cordon.usage(account).unwrap().scans_used == 1
        );
    });
}

#[test]
fn periods_turn_and_downgrades_apply_while_the_server_is_off() {
    // The world begins on 31 January of a leap year.
    let world = World::new(7);
    let id = world.live(async |cordon| {
        let account = new_account(&cordon, Plan::Starter).await;
        start(&cordon, &account, "file").await;
        let account = cordon
            .by_system()
            .change_account(account.id, vec![AccountChange::Plan(Plan::Free)])
            .await
            .unwrap();
        let usage = cordon.usage(&account).unwrap();
        assert_eq!(
            (usage.period.plan, usage.period.end.to_string()),
            (Plan::Starter, "2028-02-29".into())
        );
        account.id
    });
    world.stay_off_for(A_DAY * 45);
    world.live(async |cordon| {
        let history = cordon.usage_history(&cordon.account(id).unwrap()).unwrap();
        let rows: Vec<String> = history
            .iter()
            .map(|usage| format!("{} {} {}", usage.period.end, usage.period.plan, usage.scans_used))
            .collect();
        assert_eq!(rows, ["2028-04-01 free 0", "2028-03-01 free 0", "2028-02-29 starter 1"]);
    });
}
