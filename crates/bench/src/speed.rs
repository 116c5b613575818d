//! Cordon against the bare engines, on full-size signatures. Each round takes the same files
//! through a baseline and then through Cordon, and checks every verdict.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::ensure;
use clap::Args;
use serde_json::{Value, json};

use crate::baselines::{self, ffmpeg_seconds, instream, is_clean_to_clamd, pillow_seconds};
use crate::files::{eicar, in_repository, listed, seeded};
use crate::http::{Connection, Endpoint};
use crate::load::{Samples, seconds_for};
use crate::server::Server;
use crate::{Setup, signatures};

pub const VIRUS: (&str, &str) = ("scan_types", r#"["virus"]"#);
const NSFW: (&str, &str) = ("scan_types", r#"["nsfw"]"#);
pub const BOTH: (&str, &str) = ("scan_types", r#"["virus","nsfw"]"#);
pub const CLEAN: &str = r#""verdict":"clean""#;
pub const IN_FLIGHT: usize = 16;

/// The kind of file, the row's title, the scans, and the target.
const ROWS: [(&str, &str, (&str, &str), f64); 8] = [
    ("notes", "4 KB files", BOTH, 0.85),
    ("documents", "Office files and PDFs", BOTH, 0.75),
    ("photos", "12-megapixel photos", BOTH, 0.9),
    ("documents", "Office files and PDFs, virus only", VIRUS, 0.95),
    ("photos", "12-megapixel photos, virus only", VIRUS, 0.95),
    ("avatars", "448-pixel photos, NSFW only", NSFW, 1.1),
    ("photos", "12-megapixel photos, NSFW only", NSFW, 2.5),
    ("video", "A six-minute 1080p video, NSFW only", NSFW, 1.5),
];

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Some of: notes, documents, photos, avatars, video, copies, bombs
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// A folder of real documents, in place of those from the seed
    #[arg(long)]
    documents: Option<PathBuf>,
    /// A folder of real photos, in place of those from the seed
    #[arg(long)]
    photos: Option<PathBuf>,
    /// A folder of YARA rules, which Cordon then matches and the baselines do not
    #[arg(long)]
    rules: Option<PathBuf>,
}

pub async fn run(setup: &Setup, options: &Options) -> anyhow::Result<()> {
    let mut server = Server::prepare(setup)?;
    signatures::write(&server.data_dir().join("signatures"))?;
    if let Some(rules) = &options.rules {
        std::os::unix::fs::symlink(
            fs::canonicalize(rules)?,
            server.data_dir().join("signatures/rules"),
        )?;
    }
    server.start().await?;
    require_working_engines(&server).await?;
    let wanted =
        |kind: &str| options.only.is_empty() || options.only.iter().any(|name| name == kind);
    let real = async |folder: &Option<PathBuf>, kind: &str| match folder {
        Some(folder) if wanted(kind) => clean_files(&server, folder).await.map(Some),
        _ => Ok(None),
    };
    let documents = real(&options.documents, "documents").await?;
    let photos = real(&options.photos, "photos").await?;

    println!("| Work | Cordon, files/s | Baseline | Ratio | Target |\n|---|---|---|---|---|");
    for (kind, title, scans, target) in ROWS.into_iter().filter(|row| wanted(row.0)) {
        let paths = match (kind, &documents, &photos) {
            ("documents", Some(paths), _) | ("photos", _, Some(paths)) => paths.clone(),
            _ => seeded(setup, kind)?,
        };
        let files: Vec<Vec<u8>> = paths.iter().map(fs::read).collect::<Result<_, _>>()?;
        let (mut theirs, mut ours) = (Samples::default(), Samples::default());
        for _ in 0..options.rounds {
            let baseline = match (kind, scans) {
                ("video", _) => ffmpeg_seconds(&paths)?,
                (_, NSFW) => pillow_seconds(setup, &paths)?,
                _ => clamd_seconds(&server.clamd_socket()?, &files).await?,
            };
            theirs.0.push(files.len() as f64 / baseline);
            // A new account has nothing in Cordon's caches.
            let account = server.new_account().await?;
            ours.0.push(files.len() as f64 / upload_seconds(&account, scans, &files).await?);
        }
        println!("| {title} | {ours} | {theirs} | {} | {target:.2} |", ours.over(&theirs));
    }
    if wanted("copies") {
        copies(&server, &seeded(setup, "photos")?, options.rounds).await?;
    }
    if wanted("bombs") {
        bombs(&server, &seeded(setup, "bombs")?).await?;
    }
    Ok(())
}

/// The load is all clean files, which would not show up a server that says so of everything.
async fn require_working_engines(server: &Server) -> anyhow::Result<()> {
    let picture = fs::read(in_repository("tests/fixtures/samples/explicit.png"))?;
    let mut connection = server.new_account().await?.connect().await?;
    connection.submit("?wait=60", &[], &[&picture, &eicar()]).await?.require(r#""verdict":"mixed""#)
}

/// Both sides must read each file to its end, and Cordon must not answer from its cache.
async fn clean_files(server: &Server, folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let (all, clean, socket) = (listed(folder)?, RefCell::new(Vec::new()), server.clamd_socket()?);
    let mut seen = HashSet::from([Vec::new()]);
    let mut distinct = all.clone();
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
    println!(
        "{}: {} of {} files are distinct and clean\n",
        folder.display(),
        clean.len(),
        all.len()
    );
    Ok(clean)
}

fn is_newly_clean(scan: &Value) -> bool {
    scan["verdict"] == "clean" && scan["deduplicated"] != true
}

pub async fn clamd_seconds(socket: &Path, files: &[Vec<u8>]) -> anyhow::Result<f64> {
    let commands: Vec<Vec<u8>> = files.iter().map(|file| instream(file)).collect();
    let scan =
        async |(): &mut (), command: &Vec<u8>| baselines::require_clean(socket, command).await;
    seconds_for(vec![(); IN_FLIGHT], &commands, scan).await
}

pub async fn upload_seconds(
    account: &Endpoint,
    scans: (&str, &str),
    files: &[Vec<u8>],
) -> anyhow::Result<f64> {
    let scan = async |connection: &mut Connection, file: &Vec<u8>| {
        let scan = connection.scan(&[scans], &[file]).await?;
        let is_judged = scans != NSFW || scan["nsfw"]["confidence"].as_f64() > Some(0.0);
        ensure!(is_newly_clean(&scan) && is_judged, "a harmless new file got {scan}");
        Ok(())
    };
    seconds_for(account.connect_many(IN_FLIGHT).await?, files, scan).await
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
