//! Cordon against its baselines, on full-size signatures. Each round takes the same files
//! through a baseline and then through Cordon, and checks every verdict.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::ensure;
use clap::Args;
use serde_json::{Value, json};

use crate::baselines::{self, ffmpeg_seconds, instream, is_clean_to_clamd, script_seconds};
use crate::files::{eicar, in_repository, listed, seeded};
use crate::http::Connection;
use crate::load::{Samples, seconds_for};
use crate::server::Server;
use crate::{Setup, signatures};

pub const VIRUS: (&str, &str) = ("scan_types", r#"["virus"]"#);
const NSFW: (&str, &str) = ("scan_types", r#"["nsfw"]"#);
pub const BOTH: (&str, &str) = ("scan_types", r#"["virus","nsfw"]"#);
pub const CLEAN: &str = r#""verdict":"clean""#;
pub const IN_FLIGHT: usize = 16;

/// The kind of file, the row's title, and the scans.
const ROWS: [(&str, &str, (&str, &str)); 11] = [
    ("documents", "Office files and PDFs", BOTH),
    ("snapshots", "Photos of about 640 pixels", BOTH),
    ("photos", "12-megapixel photos", BOTH),
    ("letters", "Letters that share one logo", BOTH),
    ("gifs", "Six-second GIFs of 150 frames", BOTH),
    ("notes", "4 KB files, against clamd alone", BOTH),
    ("documents", "Office files and PDFs, virus only", VIRUS),
    ("photos", "12-megapixel photos, virus only", VIRUS),
    ("avatars", "448-pixel photos, NSFW only", NSFW),
    ("photos", "12-megapixel photos, NSFW only", NSFW),
    ("video", "A six-minute 1080p video, NSFW only", NSFW),
];

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Some of: documents, snapshots, photos, letters, gifs, notes, avatars, video, copies, bombs
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// A folder of real documents, in place of those from the seed
    #[arg(long)]
    documents: Option<PathBuf>,
    /// A folder of real photos of about 640 pixels, in place of those from the seed
    #[arg(long)]
    snapshots: Option<PathBuf>,
    /// A folder of real 12-megapixel photos, in place of those from the seed
    #[arg(long)]
    photos: Option<PathBuf>,
    /// A folder of YARA rules, which Cordon then matches and the baselines do not
    #[arg(long)]
    rules: Option<PathBuf>,
    /// Another binary of Cordon, which takes the same files in each round
    #[arg(long)]
    against: Option<PathBuf>,
    /// How many uploads are under way at once
    #[arg(long, default_value_t = IN_FLIGHT)]
    in_flight: usize,
}

pub async fn run(setup: &Setup, options: &Options) -> anyhow::Result<()> {
    let mut servers = vec![start(setup, options).await?];
    if let Some(cordon) = options.against.clone() {
        servers.push(start(&Setup { cordon, ..setup.clone() }, options).await?);
    }
    let server = &servers[0];
    let wanted =
        |kind: &str| options.only.is_empty() || options.only.iter().any(|name| name == kind);
    let mut real = HashMap::new();
    for (kind, folder) in [
        ("documents", &options.documents),
        ("snapshots", &options.snapshots),
        ("photos", &options.photos),
    ] {
        if let Some(folder) = folder.as_ref().filter(|_| wanted(kind)) {
            let mut paths = listed(folder)?;
            for server in &servers {
                paths = clean_files(server, &paths).await?;
            }
            real.insert(kind, paths);
        }
    }

    println!(
        "| Work | Files a second | Baseline | Ratio | Server's ms a file |\n|---|---|---|---|---|"
    );
    for (kind, title, scans) in ROWS.into_iter().filter(|row| wanted(row.0)) {
        let paths = real.get(kind).cloned().map_or_else(|| seeded(setup, kind), Ok)?;
        let files: Vec<Vec<u8>> = paths.iter().map(fs::read).collect::<Result<_, _>>()?;
        let (count, clamd) = (files.len() as f64, server.clamd_socket()?);
        let (mut theirs, mut ours) = <(Samples, [(Samples, Samples); 2])>::default();
        for _ in 0..options.rounds {
            let baseline = match (kind, scans) {
                ("video", _) => ffmpeg_seconds(&paths)?,
                ("notes", _) | (_, VIRUS) => {
                    clamd_seconds(&clamd, &files, options.in_flight).await?
                }
                _ => script_seconds(setup, (scans == BOTH).then_some(&clamd), &paths)?,
            };
            theirs.0.push(count / baseline);
            for (server, (rates, processor_ms)) in servers.iter().zip(&mut ours) {
                // A new account has nothing in Cordon's caches.
                let connections =
                    server.new_account().await?.connect_many(options.in_flight).await?;
                let before = server.processor_seconds();
                rates.0.push(count / upload_seconds(connections, scans, &files).await?);
                processor_ms.0.push(1e3 * (server.processor_seconds() - before) / count);
            }
        }
        for (title, (rates, processor_ms)) in
            [title, "The other binary"].iter().zip(&ours[..servers.len()])
        {
            println!("| {title} | {rates} | {theirs} | {} | {processor_ms} |", rates.over(&theirs));
        }
    }
    if wanted("copies") {
        copies(server, &seeded(setup, "photos")?, options.rounds).await?;
    }
    if wanted("bombs") {
        bombs(server, &seeded(setup, "bombs")?).await?;
    }
    Ok(())
}

async fn start(setup: &Setup, options: &Options) -> anyhow::Result<Server> {
    let mut server = Server::prepare(setup)?;
    let folder = server.data_dir().join("signatures");
    signatures::write(&folder)?;
    if let Some(rules) = &options.rules {
        std::os::unix::fs::symlink(fs::canonicalize(rules)?, folder.join("rules"))?;
    }
    server.start().await?;
    require_working_engines(&server).await?;
    Ok(server)
}

/// The load is all clean files, which would not show up a server that says so of everything.
async fn require_working_engines(server: &Server) -> anyhow::Result<()> {
    let picture = fs::read(in_repository("tests/fixtures/samples/explicit.png"))?;
    let mut connection = server.new_account().await?.connect().await?;
    connection.submit("?wait=60", &[], &[&picture, &eicar()]).await?.require(r#""verdict":"mixed""#)
}

/// Both sides must read each file to its end, and Cordon must not answer from its cache.
async fn clean_files(server: &Server, all: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let (clean, socket) = (RefCell::new(Vec::new()), server.clamd_socket()?);
    let mut seen = HashSet::from([Vec::new()]);
    let mut distinct = all.to_vec();
    distinct.retain(|path| fs::read(path).is_ok_and(|file| seen.insert(file)));
    let check = async |connection: &mut Connection, path: &PathBuf| {
        let file = fs::read(path)?;
        if is_newly_clean(&connection.scan(&[], &[&file]).await?)
            && is_clean_to_clamd(&socket, &instream(&file)).await?
        {
            clean.borrow_mut().push(path.clone());
        }
        Ok(())
    };
    seconds_for(server.new_account().await?.connect_many(IN_FLIGHT).await?, &distinct, check)
        .await?;
    let mut clean = clean.into_inner();
    clean.sort();
    println!("{} of {} files are distinct and clean\n", clean.len(), all.len());
    Ok(clean)
}

fn is_newly_clean(scan: &Value) -> bool {
    scan["verdict"] == "clean" && scan["deduplicated"] != true
}

pub async fn clamd_seconds(
    socket: &Path,
    files: &[Vec<u8>],
    in_flight: usize,
) -> anyhow::Result<f64> {
    let commands: Vec<Vec<u8>> = files.iter().map(|file| instream(file)).collect();
    let scan =
        async |(): &mut (), command: &Vec<u8>| baselines::require_clean(socket, command).await;
    seconds_for(vec![(); in_flight], &commands, scan).await
}

pub async fn upload_seconds(
    connections: Vec<Connection>,
    scans: (&str, &str),
    files: &[Vec<u8>],
) -> anyhow::Result<f64> {
    let scan = async |connection: &mut Connection, file: &Vec<u8>| {
        let scan = connection.scan(&[scans], &[file]).await?;
        let is_judged = scans != NSFW || scan["nsfw"]["confidence"].as_f64() > Some(0.0);
        ensure!(is_newly_clean(&scan) && is_judged, "a harmless new file got {scan}");
        Ok(())
    };
    seconds_for(connections, files, scan).await
}

/// Each photo gets a comment, so that `metadata` has a copy to make and to scan.
async fn copies(server: &Server, photos: &[PathBuf], rounds: usize) -> anyhow::Result<()> {
    let commented = |photo: Vec<u8>| [&photo[..2], b"\xff\xfe\0\x06note", &photo[2..]].concat();
    let files: Vec<Vec<u8>> =
        photos.iter().map(|path| fs::read(path).map(commented)).collect::<Result<_, _>>()?;
    let seconds_under = async |steps: &[&str]| {
        let account = server.new_account().await?;
        let policy = json!({"sanitize": steps});
        account.connect().await?.send_json("PUT", "/v1/policies/default", &policy).await?.ok()?;
        let scan = async |connection: &mut Connection, file: &Vec<u8>| {
            let scan = connection.scan(&[], &[file]).await?;
            let has_copy = scan["sanitized"]["removed"][0] == "comments";
            ensure!(
                scan["publishable"] == true && has_copy != steps.is_empty(),
                "a photo got {scan}"
            );
            Ok(())
        };
        seconds_for(account.connect_many(IN_FLIGHT).await?, &files, scan).await
    };
    println!("\n| Step, on 12-megapixel photos | Time, in plain scans |\n|---|---|");
    for step in ["metadata", "reencode"] {
        let (mut plain, mut sanitized) = (Samples::default(), Samples::default());
        for _ in 0..rounds {
            plain.0.push(seconds_under(&[]).await?);
            sanitized.0.push(seconds_under(&[step]).await?);
        }
        println!("| `{step}` | {} |", sanitized.over(&plain));
    }
    Ok(())
}

async fn bombs(server: &Server, paths: &[PathBuf]) -> anyhow::Result<()> {
    println!("\n| Bomb of 5 GiB | Seconds until it is refused |\n|---|---|");
    let mut connection = server.new_account().await?.connect().await?;
    for path in paths {
        let (bomb, started) = (fs::read(path)?, Instant::now());
        let scan = connection.scan(&[], &[&bomb]).await?;
        let seconds = started.elapsed().as_secs_f64();
        let id = scan["scan_id"].as_str().unwrap_or_default();
        connection.get(&format!("/v1/scan/{id}/report")).await?.require("limit_exceeded")?;
        ensure!(scan["verdict"] == "failed", "a bomb got {scan}");
        println!("| {} | {seconds:.1} |", path.file_name().unwrap_or_default().display());
    }
    Ok(())
}
