//! Clients and an operator at work while everything fails around them.
//!
//! `SIMULATION_SEEDS=17..18` replays one seed; a wider range searches further.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cordon_actors::{ActorFilter, ActorKind, Clock, Cordon, Error};
use cordon_domain::*;
use tokio::time::sleep;

use crate::audit::{JobOutcome, Ledger, Request, SAFE, TINY};
use crate::buckets::WatchedBucket;
use crate::world::*;

const LIVES: usize = 4;
const CLIENTS: usize = 6;
const ORDINARY_FILES: [&str; 11] =
    ["banned", "huge", "plain", "", "", "", "virus", "nsfw", "virus nsfw", "encrypted", "video"];
const ACTIVE_FILES: [&str; 7] = [
    "formula",
    "formula",
    "formula huge",
    "formula nsfw",
    "formula virus",
    "formula stubborn",
    "formula unfixable",
];
const FATAL_FILES: [&str; 3] = ["poison", "killer", "hangs"];

#[derive(Clone)]
struct Simulation {
    world: Arc<World>,
    accounts: Rc<Vec<Account>>,
    ledger: Rc<RefCell<Ledger>>,
    /// Whether faults that may rightly fail a scan are injected too.
    harsh: bool,
}

/// Returns the world for its statistics, or the first promise that was broken.
fn simulate(seed: u64, plant: impl Fn(&mut Faults)) -> Result<Arc<World>, String> {
    let world = World::new(seed);
    let accounts = world.live(async |cordon| {
        let mut accounts = Vec::new();
        for plan in [Plan::Free, Plan::Starter, Plan::Pro] {
            let account = new_account(&cordon, plan).await;
            let tiny = Policy { name: TINY.into(), max_bytes: Some(1), ..Policy::default() };
            cordon.by_system().set_policy(account.id, tiny).await.unwrap();
            let (deny, sanitize) =
                (Some(vec![Denial::Formula]), Some(vec![SanitizeStep::ActiveContent]));
            let safe = Policy { name: SAFE.into(), deny, sanitize, ..Policy::default() };
            cordon.by_system().set_policy(account.id, safe).await.unwrap();
            accounts.push(account);
        }
        accounts
    });
    let owner = world.live(async |cordon| new_account(&cordon, Plan::Pro).await);
    let bucket = WatchedBucket::new(&world, owner.id);
    let harsh = seed % 2 == 1;
    let simulation = Simulation {
        world: Arc::clone(&world),
        accounts: accounts.into(),
        ledger: Rc::default(),
        harsh,
    };
    for _ in 0..LIVES {
        let mut faults = Faults {
            engine_error: if harsh { 0.15 } else { 0.0 },
            failed_commit: 0.05,
            actor_panic: if harsh { 0.03 } else { 0.004 },
            receiver_error: 0.3,
            store_fault: if harsh { 0.05 } else { 0.02 },
            ..Faults::default()
        };
        plant(&mut faults);
        *world.faults.lock() = faults;
        world.live(async |cordon| {
            for _ in 0..CLIENTS {
                actix::spawn(simulation.clone().client(cordon.clone()));
            }
            actix::spawn(simulation.clone().operator(cordon.clone()));
            actix::spawn(simulation.clone().outages());
            let _watching = bucket.watch(&cordon, secs(3));
            actix::spawn(bucket.clone().use_it(cordon.clone()));
            tokio::select! {
                biased;
                _ = cordon.failed() => {}
                () = world.stop.notified() => {}
                () = sleep(world.up_to_ms(20_000)) => {}
            }
            // On an honest disk, a scan's actor stops only if its commits overtake each other.
            let none_stopped = r#"{kind="scan",cause="replaced"} 0"#;
            let is_honest = world.faults.lock().lost_commit == 0.0;
            assert!(!is_honest || cordon.render_metrics().contains(none_stopped));
        });
        world.down_since.lock().clear();
        world.stay_off_for(if world.chance(0.2) { secs(2 * 86_400) } else { secs(1) });
    }

    *world.faults.lock() = Faults::default();
    world.live(async |cordon| {
        let _watching = bucket.watch(&cordon, secs(1000));
        sleep(secs(30 * 3600)).await;
        simulation.ledger.borrow().audit(&world, &cordon, &simulation.accounts, !harsh)?;
        bucket.audit(&cordon)
    })?;
    Ok(world)
}

impl Simulation {
    async fn client(self, cordon: Cordon) {
        loop {
            sleep(self.world.up_to_ms(600)).await;
            let known = self.ledger.borrow().some_scan(&self.world);
            match (self.world.below(23), known) {
                (0, Some(key)) => {
                    self.ledger.borrow_mut().delete_sent.insert(key);
                    if cordon.by_system().delete_scan(key).await.is_ok() {
                        self.ledger.borrow_mut().deleted.insert(key);
                    }
                }
                (1, Some(key)) => drop(cordon.by_system().redeliver(key).await),
                (2..=7, Some(key)) => {
                    let was_deleted = self.ledger.borrow().deleted.contains(&key);
                    let polled = cordon.wait_for(key, self.world.up_to_ms(500)).await;
                    self.ledger.borrow_mut().polled(key, was_deleted, polled, self.world.now());
                }
                (9, Some(key)) => {
                    if let Ok(scan) = cordon.by_system().review(key, self.world.some_review()).await
                    {
                        self.ledger.borrow_mut().reviewed.insert(key, scan.file.unwrap().hash);
                    }
                }
                (10, Some(key)) => {
                    let (before, download) = (cordon.scan(key), cordon.held_file(key).await);
                    self.ledger.borrow_mut().downloaded(before.ok(), download, self.world.now());
                    let (before, download) = (cordon.scan(key), cordon.sanitized_file(key).await);
                    self.ledger.borrow_mut().downloaded_copy(
                        before.ok(),
                        download,
                        self.world.now(),
                    );
                }
                (11, Some(key)) => {
                    if let Some(file) = cordon.scan(key).ok().and_then(|scan| scan.file) {
                        self.ledger.borrow_mut().undo_sent.insert((key.account, file.hash));
                        let _ = cordon.by_system().undo_review(key).await;
                    }
                }
                (12 | 13, Some(key)) => {
                    let (before, sent) =
                        (cordon.scan(key), cordon.by_system().forward(key, None, None).await);
                    self.ledger.borrow_mut().forwarded(before.ok(), sent, self.world.now());
                }
                (8, _) => {
                    // As a client does that is unsure whether its request arrived.
                    let repeat = self.ledger.borrow().some_idempotent_request(&self.world);
                    if let Some(number) = repeat {
                        self.send(&cordon, number).await;
                    }
                }
                _ => self.submit(&cordon).await,
            }
        }
    }

    async fn submit(&self, cordon: &Cordon) {
        let world = &self.world;
        let sanitizes = world.chance(0.25);
        let words = match world.chance(0.06) {
            _ if sanitizes && world.chance(0.75) => ACTIVE_FILES[world.below(ACTIVE_FILES.len())],
            true => FATAL_FILES[world.below(FATAL_FILES.len())],
            false => ORDINARY_FILES[world.below(ORDINARY_FILES.len())],
        };
        // Few enough files that twins meet in the cache and in flight.
        let file = format!("file {} {words}", world.below(12));
        let number = self.ledger.borrow().requests.len();
        let receivers =
            [None, Some(RECEIVER), Some(RECEIVER), Some(DEAD_RECEIVER), Some(SLOW_RECEIVER)];
        let presigned = world.chance(0.25);
        let fetched = !presigned && world.chance(0.2);
        let account = world.below(self.accounts.len());
        let order = JobRequest {
            transfers: Transfers {
                file_url: fetched.then(|| file.clone()),
                file_headers: Vec::new(),
                forward_url: world.chance(0.3).then(|| format!("storage {number}")),
                forward_headers: vec![("account".into(), self.accounts[account].id.to_string())],
            },
            file: (!presigned && !fetched).then(|| file.clone()),
            webhook_url: receivers[world.below(receivers.len())].map(String::from),
            metadata: Metadata::parse(&format!(r#"{{"request":{number}}}"#)).unwrap(),
            idempotency_key: world.chance(0.3).then(|| format!("key {number}")),
            policy: if sanitizes {
                Some(SAFE.into())
            } else {
                (!presigned && world.chance(0.15)).then(|| TINY.into())
            },
            hold_secs: world.chance(0.4).then(|| [1, 15, 86_400][world.below(3)]),
            wait: if !presigned && world.chance(0.5) {
                world.up_to_ms(1500)
            } else {
                Duration::ZERO
            },
        };
        let request = Request {
            account,
            file: file.clone(),
            order,
            first_sent: world.now(),
            answers: Vec::new(),
        };
        self.ledger.borrow_mut().requests.push(request);
        if world.chance(0.15) {
            // Timers rarely coincide, so this aims restarts at the very turns that a scan takes.
            actix::spawn(restart_one_kind_after(cordon.clone(), world.below(16), world.below(4)));
        }
        let Some(key) = self.send(cordon, number).await.filter(|_| presigned && world.chance(0.85))
        else {
            return;
        };

        let send_file = async || {
            sleep(world.up_to_ms(20)).await;
            let attached = put(cordon, key, &file).await;
            if attached.is_ok() {
                *self.ledger.borrow_mut().uploads.entry(key).or_default() += 1;
            }
        };
        futures_util::future::join(send_file(), send_file()).await;
    }

    async fn send(&self, cordon: &Cordon, number: usize) -> Option<ScanKey> {
        let (order, account, turn) = {
            let request = &mut self.ledger.borrow_mut().requests[number];
            request.answers.push(JobOutcome::None);
            (request.order.clone(), &self.accounts[request.account], request.answers.len() - 1)
        };
        let result = order.submit(cordon, account).await;
        let mut ledger = self.ledger.borrow_mut();
        ledger.requests[number].answers[turn] = match &result {
            Ok(scan) => JobOutcome::Accepted(scan.key),
            // Deleted by another client before the reply.
            Err(Error::ScanNotFound) => JobOutcome::None,
            Err(_) => JobOutcome::Refused,
        };
        result.ok().inspect(|scan| ledger.shown(scan, self.world.now())).map(|scan| scan.key)
    }

    async fn operator(self, cordon: Cordon) {
        loop {
            sleep(self.world.up_to_ms(700)).await;
            let actors = cordon.actors(&ActorFilter::default(), 0, 25).actors;
            let _ =
                cordon.by_system().restart_actor(&actors[self.world.below(actors.len())].id).await;
            *self.world.signatures.lock() += u64::from(self.world.chance(0.05));
        }
    }

    async fn outages(self) {
        loop {
            sleep(self.world.up_to_ms(10_000)).await;
            let engine = ENGINES[self.world.below(ENGINES.len())];
            // A harsh outage may be found already past its grace period.
            let head_start_ms = if self.harsh && self.world.chance(0.3) { 29_000 } else { 0 };
            self.world
                .down_since
                .lock()
                .insert(engine, Timestamp(self.world.now().0 - head_start_ms));
            sleep(self.world.up_to_ms(3_000)).await;
            self.world.down_since.lock().remove(&engine);
        }
    }
}

async fn restart_one_kind_after(cordon: Cordon, turns: usize, group: usize) {
    for _ in 0..turns {
        tokio::task::yield_now().await;
    }
    let kind = [
        ActorKind::Engine(EngineKind::VIRUS),
        ActorKind::Engine(EngineKind::NSFW),
        ActorKind::Scan,
        ActorKind::Writer,
    ][group];
    let actors =
        cordon.actors(&ActorFilter { kind: Some(kind), ..ActorFilter::default() }, 0, 100).actors;
    futures_util::future::join_all(
        actors.iter().map(async |actor| cordon.by_system().restart_actor(&actor.id).await),
    )
    .await;
}

#[test]
fn the_promises_hold_under_every_fault() {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or("0..24".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let (mut scans, mut panics) = (0, std::collections::BTreeMap::<&str, u32>::new());
    let mut requests = std::collections::BTreeMap::<String, u32>::new();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let outcome = std::panic::catch_unwind(|| simulate(seed, |_| {}));
        let world = outcome.unwrap_or_else(|_| Err("a panic".into())).unwrap_or_else(|broken| {
            panic!("seed {seed}: {broken}\nReplay it with SIMULATION_SEEDS={seed}..{}", seed + 1)
        });
        let seen = world.seen.lock();
        scans += seen.endings.len();
        seen.requests
            .iter()
            .for_each(|(kind, count)| *requests.entry(kind.clone()).or_default() += count);
        seen.actor_panics
            .iter()
            .for_each(|(module, count)| *panics.entry(module).or_default() += count);
    }
    println!(
        "seeds {seeds}: {scans} scans, these requests: {requests:?}, and these panics: {panics:?}"
    );
    if std::env::var("SIMULATION_SEEDS").is_err() {
        assert!(
            ["DELETE uploads", "DELETE served", "DELETE held"]
                .iter()
                .all(|kind| requests[*kind] > 10)
        );
        let crashed: Vec<&str> = panics.into_keys().collect();
        assert_eq!(
            crashed,
            [
                "bucket",
                "bucket::moving",
                "engine::pool",
                "engine::worker",
                "registry",
                "scan",
                "webhook",
                "writer"
            ]
        );
    }
}

#[test]
fn a_seed_replays_the_same_run() {
    let run = || {
        let world = simulate(1, |_| {}).unwrap();
        let seen = world.seen.lock();
        (seen.engine_runs.clone(), seen.actor_panics.clone(), world.now())
    };
    assert_eq!(run(), run());
}

#[test]
fn a_planted_bug_is_caught() {
    // Which check trips first depends on which commit a seed happens to lose.
    let caught: Vec<String> = (0..8)
        .filter_map(|seed| simulate(seed, |faults| faults.lost_commit = 0.05).err())
        .collect();
    println!("{caught:#?}");
    assert!(caught.iter().any(|broken| broken.contains("the accepted")), "{caught:?}");
}

#[test]
fn a_store_that_deletes_a_newer_upload_is_caught() {
    let plant = |faults: &mut Faults| (faults.false_condition, faults.store_fault) = (true, 0.1);
    let is_caught =
        |seed| simulate(seed, plant).is_err_and(|broken| broken.contains("newest upload of"));
    assert!((0..100).any(is_caught));
}
