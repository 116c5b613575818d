//! A server with a long history, beside one with a short one.
//!
//! The history is copies of a real scan's record, written by the server's own store and commits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::Args;
use cordon_domain::{
    Attempt, EngineKind, Hash, NotificationKey, ScanId, ScanKey, Timestamp, Track,
};
use cordon_store::{Commit, Store};
use rustix::process::Signal;

use crate::Setup;
use crate::files::{Template, stamp};
use crate::http::{Connection, Endpoint};
use crate::load::{Samples, median_ms, rate};
use crate::server::Server;
use crate::speed::{CLEAN, VIRUS};

const FEW: u32 = 1000;
const GROUP: u32 = 64;
const NEW_HASHES: u32 = 10_000;
const ROUNDS: usize = 5;
const LOAD_TIME: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 1_000_000)]
    scans: u32,
    #[arg(long, default_value_t = 50_000)]
    pending_webhooks: u32,
}

struct Filled {
    server: Server,
    account: Endpoint,
    first: ScanId,
    first_file: Vec<u8>,
    scans: u32,
}

pub async fn run(setup: &Setup, options: &Options) -> anyhow::Result<()> {
    let (mut few, mut many) =
        (fill(setup, FEW, false).await?, fill(setup, options.scans, false).await?);
    let size = std::fs::metadata(many.server.data_dir().join("db/db"))?.len();
    println!("{} scans take {} MB on disk", options.scans, size / 1_000_000);
    few.server.start().await?;
    many.report_start("First start after writing them all in one run").await?;
    many.server.stop(Signal::TERM)?;
    many.report_start("Start after SIGTERM").await?;
    many.submission_rate().await?;
    many.server.stop(Signal::KILL)?;
    many.report_start("Start after kill -9").await?;

    for (title, among) in [("the newest 1,000", FEW), ("all of them", options.scans)] {
        let (mut short, mut long) = (Samples::default(), Samples::default());
        for _ in 0..ROUNDS {
            short.0.push(few.poll_micros(FEW).await?);
            long.0.push(many.poll_micros(among).await?);
        }
        println!(
            "A poll at random among {title}: {long} µs, against {short} with 1,000 stored: {}×",
            long.over(&short)
        );
    }
    println!("Submissions, against 1,000 stored: {}×", compare_submissions(&many, &few).await?);
    println!("Resident after that: {:.0} MB", many.server.resident_megabytes());
    many.look_back().await?;
    many.erase_and_compact().await?;
    drop(many);

    let mut backlog = fill(setup, options.pending_webhooks, true).await?;
    backlog
        .report_start(&format!("Start with {} pending retries", options.pending_webhooks))
        .await?;
    let webhook =
        backlog.server.admin()?.connect().await?.get("/admin/actors/webhook").await?.json()?;
    ensure!(
        webhook["queue_depth"] == options.pending_webhooks,
        "the retries are not pending: {webhook}"
    );
    println!("Submissions, against none pending: {}×", compare_submissions(&backlog, &few).await?);
    Ok(())
}

async fn compare_submissions(measured: &Filled, baseline: &Filled) -> anyhow::Result<Samples> {
    let mut ratios = Samples::default();
    for _ in 0..ROUNDS {
        ratios.0.push(measured.submission_rate().await? / baseline.submission_rate().await?);
    }
    Ok(ratios)
}

async fn timed_scan(connection: &mut Connection) -> anyhow::Result<Duration> {
    tokio::time::sleep(Duration::from_millis(5)).await;
    let sent = Instant::now();
    connection.submit("?wait=60", &[VIRUS], &[&stamp()]).await?.require(CLEAN)?;
    Ok(sent.elapsed())
}

/// A stopped server with this many finished scans.
async fn fill(setup: &Setup, scans: u32, with_pending_webhooks: bool) -> anyhow::Result<Filled> {
    let mut server = Server::prepare(setup)?;
    server.start().await?;
    let (account, first_file) = (server.new_account().await?, stamp().to_vec());
    let reply = account
        .connect()
        .await?
        .submit("?wait=60", &[("metadata", r#"{"user_id":1234}"#)], &[&first_file])
        .await?;
    let first = ScanId::parse(&reply.field("scan_id")?).context("no scan id")?;
    server.stop(Signal::TERM)?;

    let store = Store::open(&server.data_dir())?;
    let owner = store.accounts()?.pop().context("no account")?.id;
    let mut real = store.scan(ScanKey { account: owner, scan: first })?.context("no scan")?;
    ensure!(
        real.tracks.iter().all(|(_, track)| matches!(track, Track::Done { cached: false, .. }))
    );
    if with_pending_webhooks {
        real.webhook_url = Some("https://127.0.0.1:1/".to_owned());
    }
    let copy = |number: u32| {
        let mut scan = real.clone();
        scan.key.scan = ScanId(first.0 + u128::from(number));
        scan.file.iter_mut().for_each(|file| file.hash = Hash::of(&number.to_be_bytes()));
        if let Some(Track::Done { result, .. }) = scan.tracks.get_mut(EngineKind::VIRUS) {
            result.hashes.iter_mut().for_each(|part| part.hashes = [number.into(); 3]);
        }
        let failure = with_pending_webhooks.then(|| Commit::RecordAttempt {
            key: NotificationKey::completion(scan.key),
            turn: 0,
            attempt: Attempt {
                at: real.created_at,
                duration_ms: 1,
                status: Some(500),
                error: None,
            },
            retry_at: Some(Timestamp(real.created_at.0 + 3_600_000 + u64::from(number))),
        });
        [Commit::Admit { scan: Arc::new(scan), idempotency: None, object: None }]
            .into_iter()
            .chain(failure)
    };
    for start in (1..=scans).step_by(GROUP as usize) {
        let group: Vec<Commit> = (start..=scans.min(start + GROUP - 1)).flat_map(copy).collect();
        ensure!(store.commit(&group)?.iter().all(Result::is_ok), "a copy was refused");
    }
    Ok(Filled { server, account, first, first_file, scans })
}

impl Filled {
    async fn report_start(&mut self, title: &str) -> anyhow::Result<()> {
        let secs = self.server.start().await?.as_secs_f64();
        let (resident, peak) = (self.server.resident_megabytes(), self.server.peak_megabytes());
        println!(
            "{title}: ready in {secs:.2} s, {resident:.0} MB resident, {peak:.0} MB at the peak"
        );
        Ok(())
    }

    /// Adds hash signatures, of which one matches the oldest scan, and keeps scanning until that is found.
    async fn look_back(&self) -> anyhow::Result<()> {
        let mut connection = self.account.connect().await?;
        let line =
            |hash: Hash| format!("{}:{}:Bench.Late\n", hex::encode(hash.0), self.first_file.len());
        let hashes = (0..NEW_HASHES)
            .map(|number| Hash::of(&number.to_le_bytes()))
            .chain([Hash::of(&self.first_file)]);
        std::fs::create_dir_all(self.server.data_dir().join("signatures"))?;
        std::fs::write(
            self.server.data_dir().join("signatures/late.hsb"),
            String::from_iter(hashes.map(line)),
        )?;
        let (added, mut longest) = (Instant::now(), Duration::ZERO);
        while connection.get(&format!("/v1/scan/{}/report", self.first)).await?.json()?["publishable"]
            == true
        {
            ensure!(added.elapsed() < Duration::from_secs(600), "the look-back found nothing");
            longest = longest.max(timed_scan(&mut connection).await?);
        }
        println!(
            "A look-back took {:.0} s from the change of signatures. The slowest scan meanwhile took {:.2} s",
            added.elapsed().as_secs_f64(),
            longest.as_secs_f64()
        );
        Ok(())
    }

    /// Deletes one scan, and keeps scanning until the server has compacted its database by itself.
    async fn erase_and_compact(&self) -> anyhow::Result<()> {
        let mut connection = self.account.connect().await?;
        connection
            .send("DELETE", &format!("/v1/scan/{}", self.first), "text/plain", &[])
            .await?
            .ok()?;
        self.server.reset_peak_memory();
        let (erased, copy) = (Instant::now(), self.server.data_dir().join("db.compacting"));
        let (mut has_begun, mut longest) = (false, Duration::ZERO);
        while !has_begun || copy.exists() {
            ensure!(has_begun || erased.elapsed() < Duration::from_secs(60), "no compaction began");
            has_begun |= copy.exists();
            longest = longest.max(timed_scan(&mut connection).await?);
        }
        let size = std::fs::metadata(self.server.data_dir().join("db/db"))?.len();
        println!(
            "Compacted to {} MB, {:.0} s after an erasure. The slowest scan meanwhile took {:.2} s, with {:.0} MB at the peak",
            size / 1_000_000,
            erased.elapsed().as_secs_f64(),
            longest.as_secs_f64(),
            self.server.own_peak_megabytes()
        );
        Ok(())
    }

    async fn poll_micros(&self, among_newest: u32) -> anyhow::Result<f64> {
        let mut connection = self.account.connect().await?;
        let poll = async || {
            let id = ScanId(self.first.0 + u128::from(self.scans - fastrand::u32(..among_newest)));
            connection.get(&format!("/v1/scan/{id}")).await?.require(CLEAN)
        };
        Ok(median_ms(5000, Duration::ZERO, poll).await? * 1e3)
    }

    async fn submission_rate(&self) -> anyhow::Result<f64> {
        let file = Template::random(4096);
        let scan = async |connection: &mut Connection| {
            connection.submit("?wait=60", &[VIRUS], &[&file.0, &stamp()]).await?.require(CLEAN)
        };
        rate(self.account.connect_many(32).await?, LOAD_TIME, scan).await
    }
}
