//! Cordon against the bare engines. Each round runs a baseline, then Cordon, and checks every verdict.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::ensure;
use clap::Args;

use crate::Setup;
use crate::baselines::{RawClamd, make_photos, pillow_rate};
use crate::files::{Template, eicar, in_repository, stamp};
use crate::http::{Connection, Endpoint, Framed};
use crate::load::{Samples, median_ms, rate};
use crate::receiver::Receiver;
use crate::server::Server;

pub const VIRUS: (&str, &str) = ("scan_types", r#"["virus"]"#);
const NSFW: (&str, &str) = ("scan_types", r#"["nsfw"]"#);
pub const CLEAN: &str = r#""verdict":"clean""#;
const IN_FLIGHT: usize = 32;
const IDLE_PAUSE: Duration = Duration::from_millis(5);

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 9)]
    rounds: usize,
    /// Of each side of each round
    #[arg(long, default_value_t = 3.0)]
    seconds: f64,
    /// Some of: small, large, cached, photo, big-photo, idle, poll, flow, growth
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
}

struct Bench<'a> {
    setup: &'a Setup,
    options: &'a Options,
    time: Duration,
    server: Server,
    account: Endpoint,
    socket: PathBuf,
}

pub async fn scan_unique(connection: &mut Connection, request: &Framed) -> anyhow::Result<()> {
    let reply = connection.submit_unique(request).await?;
    ensure!(!reply.contains("deduplicated"), "a unique file was answered from the cache");
    reply.require(CLEAN)
}

pub async fn run(setup: &Setup, options: &Options) -> anyhow::Result<()> {
    let mut server = Server::prepare(setup)?;
    let receiver = Receiver::start(&mut server).await?;
    server.start().await?;
    let (account, socket) = (server.new_account().await?, server.clamd_socket()?);
    let bench = Bench {
        setup,
        options,
        time: Duration::from_secs_f64(options.seconds),
        server,
        account,
        socket,
    };
    let wanted = |row: &str| options.only.is_empty() || options.only.iter().any(|only| only == row);

    println!("| Work | Cordon | Baseline | Ratio | Target | Peak MB |\n|---|---|---|---|---|---|");
    for (row, title, size, target) in [
        ("small", "Unique 4 KB files", 4096, ""),
        ("large", "Unique 1 MB files", 1_000_000, "≥ 0.90"),
        ("cached", "A repeated 1 MB file", 1_000_000, "≥ 5"),
    ] {
        if wanted(row) {
            bench.virus_row(title, size, row == "cached", target).await?;
        }
    }
    if wanted("idle") {
        bench.idle_row().await?;
    }
    if wanted("poll") {
        bench.poll_row("Polls of 2,000 finished scans in turn", 2000, "").await?;
    }
    for (row, title, file, target) in [
        ("photo", "Unique 448-pixel photos", "small.jpg", "≥ 0.9"),
        ("big-photo", "Unique 12-megapixel JPEGs", "large.jpg", "≥ 1.8"),
    ] {
        if wanted(row) {
            bench.photo_row(title, file, target).await?;
        }
    }
    if wanted("flow") {
        bench.spec_flow(&receiver).await?;
    }
    if wanted("growth") {
        growth(setup).await?;
    }
    Ok(())
}

impl Bench<'_> {
    async fn compare(
        &self,
        title: &str,
        target: &str,
        mut baseline: impl AsyncFnMut() -> anyhow::Result<f64>,
        mut cordon: impl AsyncFnMut() -> anyhow::Result<f64>,
    ) -> anyhow::Result<()> {
        let (mut theirs, mut ours) = (Samples::default(), Samples::default());
        self.require_working_engines().await?;
        self.server.reset_peak_memory();
        for _ in 0..self.options.rounds {
            theirs.0.push(baseline().await?);
            ours.0.push(cordon().await?);
        }
        let (ratio, peak) = (ours.over(&theirs), self.server.peak_megabytes());
        println!("| {title} | {ours} | {theirs} | {ratio} | {target} | {peak:.0} |");
        Ok(())
    }

    /// The load is all clean files, which would not show up a server that says so of everything.
    async fn require_working_engines(&self) -> anyhow::Result<()> {
        let picture: Vec<u8> = fs::read(in_repository("tests/fixtures/samples/explicit.png"))?;
        let file: [&[u8]; 3] = [&picture, &eicar(), &stamp()];
        let reply = self.account.connect().await?.submit("?wait=60", &[], &file).await?;
        reply.require(r#""verdict":"mixed""#)
    }

    async fn virus_row(
        &self,
        title: &str,
        size: usize,
        repeated: bool,
        target: &str,
    ) -> anyhow::Result<()> {
        let file = Template::random(size);
        let raw = RawClamd::new(&self.socket, &file);
        let best: usize = raw.best_concurrency(self.time / 10).await?;
        let same: [&[u8]; 2] = [&file.0, &stamp()];
        self.account.connect().await?.submit("?wait=60", &[VIRUS], &same).await?.require(CLEAN)?;
        let unique = Framed::new(&self.account, &[VIRUS], &file);
        let scan = async |connection: &mut Connection| {
            if !repeated {
                return scan_unique(connection, &unique).await;
            }
            let reply = connection.submit("?wait=60", &[VIRUS], &same).await?;
            reply.require(CLEAN).and(reply.require(r#""deduplicated":true"#))
        };
        let cordon =
            async || rate(self.account.connect_many(IN_FLIGHT).await?, self.time, &scan).await;
        self.compare(
            &format!("{title}, verdicts/s (clamd at its best with {best} in flight)"),
            target,
            async || raw.rate(best, self.time).await,
            cordon,
        )
        .await
    }

    async fn photo_row(&self, title: &str, name: &str, target: &str) -> anyhow::Result<()> {
        let path: PathBuf = self.server.dir.path().join(name);
        if !path.exists() {
            make_photos(self.setup, self.server.dir.path())?;
        }
        let photo = Template(fs::read(&path)?);
        let scan = async |connection: &mut Connection| {
            let reply = connection.submit("?wait=60", &[NSFW], &[&photo.0, &stamp()]).await?;
            ensure!(!reply.contains("deduplicated"), "a unique photo was answered from the cache");
            ensure!(
                reply.json()?["nsfw"]["confidence"].as_f64() > Some(0.0),
                "the photo was not classified"
            );
            reply.require(CLEAN)
        };
        let cordon = async || rate(self.account.connect_many(8).await?, self.time, &scan).await;
        self.compare(
            &format!("{title}, verdicts/s"),
            target,
            async || pillow_rate(self.setup, &path, self.time),
            cordon,
        )
        .await
    }

    async fn idle_row(&self) -> anyhow::Result<()> {
        let file = Template::random(4096);
        let (raw, mut journal) = (
            RawClamd::new(&self.socket, &file),
            File::create(self.server.dir.path().join("journal"))?,
        );
        // Overwriting is cheaper to sync than appending, and it is what Cordon's journal does.
        journal.write_all(&file.0)?;
        let mut connection: Connection = self.account.connect().await?;
        let unique = Framed::new(&self.account, &[VIRUS], &file);
        let mut scan_and_sync = async || {
            raw.scan().await?;
            journal.write_all_at(&stamp(), 0)?;
            Ok(journal.sync_data()?)
        };
        let baseline = async || median_ms(150, IDLE_PAUSE, &mut scan_and_sync).await;
        let cordon = async || {
            median_ms(150, IDLE_PAUSE, async || scan_unique(&mut connection, &unique).await).await
        };
        self.compare("One 4 KB file on an idle server, ms", "≤ 3", baseline, cordon).await
    }

    async fn poll_row(&self, title: &str, scans: usize, target: &str) -> anyhow::Result<()> {
        let (mut connection, mut paths) = (self.account.connect().await?, Vec::new());
        for _ in 0..scans {
            let scan = connection.submit("?wait=60", &[], &[&stamp()]).await?;
            paths.push(format!("/v1/scan/{}", scan.field("scan_id")?));
        }
        let turn: Cell<usize> = Cell::default();
        let get = async |paths: &[String], expected: &str| {
            let request = async |connection: &mut Connection| {
                let path: &str = &paths[turn.replace(turn.get() + 1) % paths.len()];
                connection.get(path).await?.require(expected)
            };
            rate(self.account.connect_many(IN_FLIGHT).await?, self.time, request).await
        };
        let healthz = async || get(&["/healthz".to_owned()], "ok").await;
        let poll = async || get(&paths, CLEAN).await;
        self.compare(&format!("{title}, replies/s"), target, healthz, poll).await
    }

    /// As the API is meant to be used: both types, a 200 once the file is on disk, then the webhook.
    async fn spec_flow(&self, receiver: &Receiver) -> anyhow::Result<()> {
        let (file, latencies) = (Template::random(4096), RefCell::new(Samples::default()));
        let scan = async |connection: &mut Connection| {
            let (sent, mut arrived) = (Instant::now(), receiver.arrived.subscribe());
            let accepted = connection
                .submit("", &[("webhook_url", &receiver.url)], &[&file.0, &stamp()])
                .await?;
            let id: String = accepted.field("scan_id")?;
            loop {
                if let Some((at, body)) =
                    receiver.deliveries().remove(&id).and_then(|mut all| all.pop())
                {
                    ensure!(body["verdict"] == "clean", "{body}");
                    latencies.borrow_mut().0.push((at - sent).as_secs_f64() * 1e3);
                    return Ok(());
                }
                tokio::time::timeout(Duration::from_secs(60), arrived.changed()).await??;
            }
        };
        let mut rates = Samples::default();
        self.server.reset_peak_memory();
        for _ in 0..self.options.rounds {
            rates
                .0
                .push(rate(self.account.connect_many(IN_FLIGHT).await?, self.time, &scan).await?);
        }
        let (median, slowest) = (latencies.borrow().median(), latencies.borrow().percentile(0.99));
        println!(
            "\nSubmit, then webhook (4 KB, both types, {IN_FLIGHT} in flight): {rates} scans/s, \
             median {median:.1} ms, 99th percentile {slowest:.1} ms, peak {:.0} MB",
            self.server.peak_megabytes()
        );
        Ok(())
    }
}

/// On a new server, so that the memory of earlier rows does not hide any growth.
async fn growth(setup: &Setup) -> anyhow::Result<()> {
    let mut server = Server::prepare(setup)?;
    server.start().await?;
    let (account, socket) = (server.new_account().await?, server.clamd_socket()?);
    println!(
        "\n| File size | In flight | Median ms | Raw clamd, one at a time | Peak MB |\n|---|---|---|---|---|"
    );
    for (size, in_flight, repeats) in [
        (1_000_000, 1, 21),
        (10_000_000, 1, 9),
        (100_000_000, 1, 5),
        (1_000_000_000, 1, 3),
        (4096, 3, 500),
        (4096, 30, 100),
        (4096, 300, 15),
    ] {
        let file = &Template::random(size);
        let raw = RawClamd::new(&socket, file);
        let baseline: f64 = median_ms(repeats, Duration::ZERO, async || raw.scan().await).await?;
        server.reset_peak_memory();
        let unique = &Framed::new(&account, &[VIRUS], file);
        let client = |mut connection: Connection| async move {
            median_ms(repeats, Duration::ZERO, async || scan_unique(&mut connection, unique).await)
                .await
        };
        let clients = account.connect_many(in_flight).await?.into_iter().map(client);
        let median: f64 = Samples(futures_util::future::try_join_all(clients).await?).median();
        println!(
            "| {size} | {in_flight} | {median:.1} | {baseline:.1} | {:.0} |",
            server.peak_megabytes()
        );
    }
    Ok(())
}
