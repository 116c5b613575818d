//! `cordon calibrate`: the classifier's errors on the operator's own pictures.

mod rates;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{bail, ensure};
use clap::{Args, ValueHint};
use cordon_domain::{CheckOptions, DEFAULT_TILE_THRESHOLD};
use cordon_engines::{
    Availability, Caller, CheckRunner, Engine, EngineContext, NsfwEngine, Source,
};
use cordon_memory::MemoryBudget;
use indicatif::ProgressBar;
use parking_lot::Mutex;

use super::ConfigArgs;
use super::output::{note, printable, printable_path, say};
use super::scan::walk::{self, Entry};
use crate::config::{Config, cores};
use crate::server;

#[derive(Args)]
pub struct CalibrateArgs {
    /// Pictures that should pass, at any depth
    #[arg(value_hint = ValueHint::DirPath)]
    safe_folder: PathBuf,
    /// Pictures that should be flagged
    #[arg(value_hint = ValueHint::DirPath)]
    unsafe_folder: Option<PathBuf>,
    /// The share of safe pictures that the suggested policy may flag, in percent
    #[arg(long, value_name = "PERCENT", default_value_t = 1.0)]
    false_alarms: f64,
    /// Judge parts of large pictures too, as a policy with "tiles" does
    #[arg(long)]
    tiles: bool,
    /// The score from which a part counts
    #[arg(long, value_name = "SCORE", requires = "tiles", default_value_t = DEFAULT_TILE_THRESHOLD)]
    tile_threshold: f64,
    #[command(flatten)]
    config: ConfigArgs,
}

pub fn run(args: &CalibrateArgs) -> anyhow::Result<()> {
    ensure!((0.0..=100.0).contains(&args.false_alarms), "--false-alarms must be from 0 to 100");
    ensure!((0.0..=1.0).contains(&args.tile_threshold), "--tile-threshold must be from 0 to 1");
    let folders: Vec<&PathBuf> =
        [&args.safe_folder].into_iter().chain(&args.unsafe_folder).collect();
    for folder in &folders {
        ensure!(folder.is_dir(), "{} is not a folder", printable_path(folder));
    }
    let (config, scratch) = (args.config.load()?, tempfile::tempdir()?);
    let classifier = start_classifier(&config, scratch.path())?;
    let tile_threshold = args.tiles.then_some(args.tile_threshold);
    let options = CheckOptions {
        tile_threshold: tile_threshold.map(|score| score as f32),
        ..CheckOptions::default()
    };
    let scores = folders.iter().map(|folder| score_folder(&classifier, &options, folder));
    let scores: Vec<Vec<f32>> = scores.collect::<anyhow::Result<_>>()?;
    let (safe, harmful) = (&scores[0], scores.get(1).map(Vec::as_slice));
    say(rates::describe(safe, harmful, args.false_alarms, tile_threshold))
}

fn start_classifier(config: &Config, scratch: &Path) -> anyhow::Result<CheckRunner> {
    let context = EngineContext {
        data_dir: config.data_dir.clone(),
        decoders: Arc::new(server::decoders(&config.limits, scratch.into())?),
        memory: MemoryBudget::new(config.limits.memory_bytes),
        max_upload_bytes: config.upload.max_bytes,
        proxy: config.proxy()?,
    };
    let engine = NsfwEngine::start(&config.nsfw, &context)?;
    loop {
        match engine.availability() {
            Availability::Ready => return Ok(CheckRunner::new(engine, &context)),
            Availability::Starting => std::thread::sleep(Duration::from_millis(20)),
            Availability::Down(_) => bail!("{}", engine.status().reason.unwrap_or_default()),
        }
    }
}

/// Each file's highest score. One without a picture, or with a gap, would skew the rates.
fn score_folder(
    classifier: &CheckRunner,
    options: &CheckOptions,
    folder: &Path,
) -> anyhow::Result<Vec<f32>> {
    let entries = walk::entries(&[folder.to_owned()], true);
    let (next, scores) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let progress = ProgressBar::new(entries.len() as u64);
    let work = || {
        while let Some(entry) = entries.get(next.fetch_add(1, Ordering::Relaxed)) {
            match score(classifier, options, entry) {
                Ok(score) => scores.lock().push(score),
                Err(why) => progress.suspend(|| {
                    note(format!("left out {}: {}", printable_path(&entry.path), printable(&why)))
                }),
            }
            progress.inc(1);
        }
    };
    std::thread::scope(|scope| (0..cores()).for_each(|_| drop(scope.spawn(work))));
    progress.finish_and_clear();
    let scores = scores.into_inner();
    ensure!(!scores.is_empty(), "{} holds no picture that can be scored", printable_path(folder));
    Ok(scores)
}

fn score(classifier: &CheckRunner, options: &CheckOptions, entry: &Entry) -> Result<f32, String> {
    if entry.known_outcome.is_some() {
        return Err("it is not a file that can be read".into());
    }
    let (memory, cancel) = (MemoryBudget::new(0).reservation(), AtomicBool::new(false));
    let caller = Caller { account: 0, memory: &memory, cancel: &cancel };
    let result = classifier
        .run(Source::File(&entry.path), options, caller)
        .map_err(|error| error.to_string())?;
    if let Some(gap) = result.gaps.first() {
        return Err(gap.message.clone());
    }
    let pictures = result.pictures().filter(|pictures| pictures.classified + pictures.skipped > 0);
    pictures.map(|pictures| pictures.confidence()).ok_or("it holds no picture".into())
}
