//! The other ways in, against direct uploads of the same files, on full-size signatures.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::Args;
use cordon_domain::{MAX_OBJECT_SCANS, ObjectRecord, ObjectVersion, Stamp, Timestamp};
use cordon_store::{Commit, Store};
use rustix::process::Signal;
use serde_json::json;
use tokio::time::sleep;

use crate::files::{Template, seeded, stamp};
use crate::http::Endpoint;
use crate::listeners::Listeners;
use crate::load::Samples;
use crate::server::Server;
use crate::speed::{BOTH, IN_FLIGHT, clamd_seconds, upload_seconds};
use crate::stores::{self, Minio};
use crate::{Setup, signatures};

const POLL: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// In the bucket whose sweep finds nothing new
    #[arg(long, default_value_t = 1_000_000)]
    objects: usize,
}

pub async fn run(setup: &Setup, options: &Options) -> anyhow::Result<()> {
    compare(setup, options).await?;
    idle_sweep(setup, options.objects).await
}

async fn compare(setup: &Setup, options: &Options) -> anyhow::Result<()> {
    let mut server = Server::prepare(setup)?;
    let (minio, socket) = (Minio::start(&mut server)?, server.dir.path().join("listener"));
    stores::watch(&mut server, &minio.url);
    server.set("CORDON_CLAMD_LISTENER__LISTEN", format!("unix:{}", socket.display()));
    server.set("CORDON_CLAMD_LISTENER__SCAN_TYPES", "virus,nsfw");
    let listeners = Listeners::add_to(&mut server).await?;
    signatures::write(&server.data_dir().join("signatures"))?;
    server.start().await?;
    let account = server.new_account().await?;
    transfer(&server, &account, &minio).await?;
    listeners.print_memory(&server).await?;
    listeners.print_delays(options.rounds).await?;

    println!(
        "\n| Files | Direct uploads a second | The clamd listener | The gateway | ICAP | A bucket's backlog |\n|---|---|---|---|---|---|"
    );
    let mut objects: usize = 0;
    for (title, kind) in [("4 KB", "notes"), ("12-megapixel photos", "photos")] {
        let paths = seeded(setup, kind)?;
        // Each way keeps its account, and so its cache of verdicts.
        let new_files = || -> std::io::Result<Vec<Vec<u8>>> {
            paths.iter().map(|path| Ok([&std::fs::read(path)?, &stamp()[..]].concat())).collect()
        };
        let [mut direct, mut listened, mut relayed, mut adapted, mut swept]: [Samples; 5] =
            Default::default();
        let count = paths.len() as f64;
        for _ in 0..options.rounds {
            direct.0.push(
                count
                    / upload_seconds(account.connect_many(IN_FLIGHT).await?, BOTH, &new_files()?)
                        .await?,
            );
            listened.0.push(count / clamd_seconds(&socket, &new_files()?, IN_FLIGHT).await?);
            relayed.0.push(count / listeners.gateway_seconds(&new_files()?).await?);
            adapted.0.push(count / listeners.icap_seconds(&new_files()?).await?);
            let mut store = minio.endpoint.connect().await?;
            for file in new_files()? {
                let target = format!("/uploads/{}", stores::listed_key(objects));
                store.send("PUT", &target, "image/jpeg", &[&file]).await?.ok()?;
                objects += 1;
            }
            // An object is not read in the second of its upload.
            sleep(Duration::from_secs(1)).await;
            swept.0.push(count / sweep(&server).await?.as_secs_f64());
        }
        let ratios =
            [listened, relayed, adapted, swept].map(|rates| rates.over(&direct).to_string());
        println!("| {title} | {direct} | {} |", ratios.join(" | "));
    }
    let metrics = server.admin()?.connect().await?.get("/metrics").await?;
    metrics.require(&format!("outcome=\"settled\"}} {objects}\n"))?;
    ["failed", "nsfw", "infected"]
        .iter()
        .try_for_each(|verdict| metrics.require(&format!("verdict=\"{verdict}\"}} 0\n")))
}

/// The time of a new sweep, which must leave no object.
async fn sweep(server: &Server) -> anyhow::Result<Duration> {
    let (mut admin, started) = (server.admin()?.connect().await?, Instant::now());
    admin.send_json("POST", "/admin/actors/bucket-up/restart", &json!({})).await?.ok()?;
    loop {
        sleep(POLL).await;
        let actor = admin.get("/admin/actors/bucket-up").await?.json()?;
        ensure!(actor["last_error"].is_null(), "{actor}");
        if actor["state"] == "idle" {
            return Ok(started.elapsed());
        }
    }
}

async fn transfer(server: &Server, account: &Endpoint, minio: &Minio) -> anyhow::Result<()> {
    let file = Template::random(1 << 20);
    minio
        .endpoint
        .connect()
        .await?
        .send("PUT", "/uploads/large", "text/plain", &vec![&file.0[..]; 1024])
        .await?
        .ok()?;
    let urls = ["large", "copy"].map(|key| format!("{}/uploads/{key}", minio.url));
    let request = json!({"file_url": urls[0], "forward_url": urls[1], "scan_types": ["nsfw"]});
    server.reset_peak_memory();
    let before = server.resident_megabytes();
    account
        .connect()
        .await?
        .send_json("POST", "/v1/scan?wait=60", &request)
        .await?
        .require(r#""forwarded":true"#)?;
    println!(
        "Fetching and forwarding 1 GiB raised resident memory by {:.1} MB",
        server.own_peak_megabytes() - before
    );
    Ok(())
}

async fn idle_sweep(setup: &Setup, objects: usize) -> anyhow::Result<()> {
    println!("\n| Objects, none new | Seconds a sweep | Peak MB |\n|---|---|---|");
    for objects in [objects / 100, objects / 4, objects] {
        let mut server = Server::prepare(setup)?;
        server.start().await?;
        server.stop(Signal::TERM)?;
        let store = Store::open(&server.data_dir())?;
        let account = store.accounts()?.first().context("no account")?.id;
        let record = |number: usize| {
            let stamp = Stamp { modified_secs: 0, size_bytes: 0, etag: "e".into() };
            let version = ObjectVersion {
                account,
                bucket: "uploads".into(),
                key: stores::listed_key(number),
                stamp: stamp.digest(),
            };
            // No scan is needed to stand for one that has its result.
            let new = ObjectRecord::Failed { scans: MAX_OBJECT_SCANS, retry_at: Timestamp(0) };
            Commit::RecordObject { version, old: None, new }
        };
        for first in (0..objects).step_by(1000) {
            store.commit(&Vec::from_iter((first..objects.min(first + 1000)).map(record)))?;
        }
        drop(store);
        stores::watch(&mut server, &stores::serve_listing(objects).await?);
        server.start().await?;
        server.reset_peak_memory();
        let time = sweep(&server).await?;
        println!("| {objects} | {:.1} | {:.0} |", time.as_secs_f64(), server.own_peak_megabytes());
    }
    Ok(())
}
