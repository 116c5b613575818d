//! The soak's second part: full-size signatures, heavy files and updates, within a memory budget.

use std::cell::Cell;
use std::fs;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::ensure;
use cordon_memory::{MIB, family_bytes};
use futures_util::future::{try_join, try_join_all, try_join4};
use tokio::time::sleep;

use crate::files::{Template, output_of, stamp};
use crate::http::Connection;
use crate::server::Server;
use crate::{Setup, signatures};

const MEMORY_INTERVAL: Duration = Duration::from_millis(20);
const PROBE_INTERVAL: Duration = Duration::from_millis(250);
const MAIL_BYTES: usize = 500_000_000;

/// Copies of one file, which one account sends at once.
struct Load {
    title: &'static str,
    file: Vec<u8>,
    copies: usize,
}

pub async fn soak(setup: &Setup, memory_mib: u64) -> anyhow::Result<()> {
    let (loads, photo, note) = (loads()?, noisy_photo("4000x3000")?, Template::random(4096).0);
    let mut server = Server::prepare(setup)?;
    server.set("CORDON_LIMITS__MEMORY_BYTES", (memory_mib * MIB).to_string());
    signatures::write(&server.data_dir().join("signatures"))?;
    println!("Ready on full-size signatures after {:.0?}", server.start().await?);

    let ((measuring, stopped), pid) = (mpsc::channel::<()>(), server.pid());
    let peak = std::thread::spawn(move || {
        let looks = std::iter::from_fn(|| {
            (stopped.recv_timeout(MEMORY_INTERVAL) == Err(RecvTimeoutError::Timeout))
                .then(|| family_bytes(pid))
        });
        looks.max().unwrap_or(0) / MIB
    });
    let is_loaded = Cell::new(true);
    let work = async {
        let all =
            try_join(try_join_all(loads.iter().map(|load| load.send(&server))), update(&server))
                .await;
        is_loaded.set(false);
        all
    };
    let probes = (probe(&server, &note, &is_loaded), probe(&server, &photo, &is_loaded));
    let (_, notes, photos, unready) =
        try_join4(work, probes.0, probes.1, count_unready(&server, &is_loaded)).await?;
    drop(measuring);
    let peak_mib = peak.join().unwrap_or(u64::MAX);
    for (title, times) in [("4 KB files", notes), ("12-megapixel photos", photos)] {
        let (median, longest) = (times[times.len() / 2], times[times.len() - 1]);
        println!(
            "{} {title} meanwhile: median {median:.2?}, longest pause {longest:.2?}",
            times.len()
        );
    }
    println!("Peak memory {peak_mib} MiB of {memory_mib}; /readyz was not 200 {unready} times");
    ensure!(peak_mib <= memory_mib && unready == 0, "the soak found faults");
    Ok(())
}

fn loads() -> anyhow::Result<Vec<Load>> {
    let drawing = "color=teal:size=15000x10000,drawbox=w=iw/2:h=ih/2:color=white:t=fill";
    let video =
        ffmpeg("testsrc2=size=1280x720:duration=60", "-c:v libx264 -preset ultrafast -f matroska")?;
    let load = |title, file, copies| Load { title, file, copies };
    let mut loads = vec![
        load("50-megapixel JPEGs", noisy_photo("8160x6120")?, 8),
        load(
            "150-megapixel PNGs",
            ffmpeg(drawing, "-frames:v 1 -pix_fmt rgba -c:v png -f image2pipe")?,
            2,
        ),
        load("500 MB e-mail", mail(), 1),
    ];
    loads.extend((0..4).map(|_| load("one-minute videos", video.clone(), 2)));
    Ok(loads)
}

fn noisy_photo(size: &str) -> anyhow::Result<Vec<u8>> {
    ffmpeg(
        &format!("testsrc2=size={size},noise=alls=12"),
        "-frames:v 1 -q:v 4 -c:v mjpeg -f image2pipe",
    )
}

fn ffmpeg(source: &str, output: &str) -> anyhow::Result<Vec<u8>> {
    let mut ffmpeg = Command::new("ffmpeg");
    ffmpeg.args(["-v", "error", "-f", "lavfi", "-i", source]).args(output.split(' '));
    output_of(ffmpeg.arg("-"))
}

fn mail() -> Vec<u8> {
    let mut mail = b"From: a@example.com\r\nTo: b@example.com\r\nMIME-Version: 1.0\r\n\
        Content-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\nContent-Transfer-Encoding: base64\r\n\
        Content-Type: application/octet-stream; name=data.bin\r\n\r\n".to_vec();
    let mut random = fastrand::Rng::with_seed(1);
    while mail.len() < MAIL_BYTES {
        mail.extend((0..76).map(|_| random.alphanumeric() as u8).chain(*b"\r\n"));
    }
    mail.extend(b"--b--\r\n");
    mail
}

impl Load {
    async fn send(&self, server: &Server) -> anyhow::Result<()> {
        let (account, started) = (server.new_account().await?, Instant::now());
        let copy = async |_| require_clean(&mut account.connect().await?, &self.file).await;
        try_join_all((0..self.copies).map(copy)).await?;
        println!("{} {}: clean after {:.0?}", self.copies, self.title, started.elapsed());
        Ok(())
    }
}

async fn require_clean(connection: &mut Connection, file: &[u8]) -> anyhow::Result<()> {
    let scan = connection.scan(&[], &[file, &stamp()]).await?;
    if scan["verdict"] != "clean" {
        let report = connection
            .get(&format!("/v1/scan/{}/report", scan["scan_id"].as_str().unwrap_or_default()))
            .await?;
        anyhow::bail!("a harmless file is not clean: {}", report.json()?);
    }
    Ok(())
}

/// Two new signatures, each awaited, with a malformed file between them.
async fn update(server: &Server) -> anyhow::Result<()> {
    let mut connection = server.new_account().await?.connect().await?;
    let path = server.data_dir().join("signatures/update.ndb");
    for is_malformed in [false, true, false] {
        let (marker, started) = (stamp(), Instant::now());
        let signature = if is_malformed {
            "nonsense".to_owned()
        } else {
            format!("Bench.New:0:*:{}", hex::encode(marker))
        };
        fs::write(&path, signature + "\n")?;
        while !match is_malformed {
            true => connection.get("/readyz").await?.contains("update.ndb"),
            false => connection.scan(&[], &[&marker]).await?["verdict"] == "infected",
        } {
            sleep(PROBE_INTERVAL).await;
        }
        println!(
            "An update was {} after {:.0?}",
            if is_malformed { "refused" } else { "in force" },
            started.elapsed()
        );
    }
    Ok(())
}

/// The times of one account's scans, one after the other, sorted.
async fn probe(
    server: &Server,
    file: &[u8],
    is_loaded: &Cell<bool>,
) -> anyhow::Result<Vec<Duration>> {
    let (mut connection, mut times) = (server.new_account().await?.connect().await?, Vec::new());
    while times.is_empty() || is_loaded.get() {
        let started = Instant::now();
        require_clean(&mut connection, file).await?;
        times.push(started.elapsed());
        sleep(PROBE_INTERVAL + started.elapsed()).await;
    }
    times.sort();
    Ok(times)
}

async fn count_unready(server: &Server, is_loaded: &Cell<bool>) -> anyhow::Result<u32> {
    let anonymous = server.endpoint("")?;
    let (mut connection, mut unready) = (anonymous.connect().await?, 0);
    while is_loaded.get() {
        unready += u32::from(connection.get("/readyz").await?.status != 200);
        sleep(PROBE_INTERVAL).await;
    }
    Ok(unready)
}
