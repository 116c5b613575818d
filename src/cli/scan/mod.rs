//! `cordon scan`: the client.

mod form;
mod results;
mod saving;
mod session;
pub(super) mod walk;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Context;
use clap::{Args, ValueHint, value_parser};
use cordon_domain::{EngineKind, Policy};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;

use self::results::Tally;
use self::saving::Destination;
use self::session::Session;
use self::walk::Entry;
use super::client::MAX_CONNECTIONS;
use super::one_of;
use super::output::{counted, note, say, say_json};

const PROGRESS_TEMPLATE: &str = "{spinner} {msg} {wide_bar} {bytes}/{total_bytes} {elapsed}";
const MAX_TIMEOUT_SECS: u64 = 7 * 24 * 3600;

#[derive(Args)]
pub struct ScanArgs {
    /// Files, and folders to search at any depth
    #[arg(required = true, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    paths: Vec<PathBuf>,
    /// What to look for, separated by commas
    #[arg(long, value_delimiter = ',', default_value = "virus,nsfw")]
    #[arg(value_parser = one_of(&EngineKind::OPTIONAL, |engine| engine.0))]
    types: Vec<EngineKind>,
    /// One of the account's policies [default: the one named "default", if there is one]
    #[arg(long, value_name = "NAME", value_parser = policy_name)]
    policy: Option<String>,
    /// Save each publishable file's sanitized copy in this folder. The policy must have steps
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    save_to: Option<PathBuf>,
    /// Names the uploader, for listing and erasing
    #[arg(long)]
    subject: Option<String>,
    /// Print one line of JSON for each file, with its whole report
    #[arg(long)]
    json: bool,
    /// Leave clean files out of the output
    #[arg(short, long)]
    quiet: bool,
    /// How many files to have in flight at once
    #[arg(short, long, value_name = "N", default_value_t = 8)]
    #[arg(value_parser = value_parser!(u16).range(1..=i64::from(MAX_CONNECTIONS)))]
    jobs: u16,
    /// How long to wait for one file's verdict, retries included
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    #[arg(value_parser = value_parser!(u64).range(1..=MAX_TIMEOUT_SECS))]
    timeout: u64,
    /// Skip the symbolic links inside folders
    #[arg(long)]
    no_follow_links: bool,
}

#[derive(Clone)]
pub enum Outcome {
    Scanned {
        report: Box<Value>,
        saved_as: Option<PathBuf>,
    },
    /// The file needed a verdict or a saved copy, and got none.
    Error(String),
    /// There was nothing to scan.
    Skipped(&'static str),
}

/// What the workers share. Each takes the next entry until none is left.
struct Batch {
    session: Session,
    entries: Vec<Entry>,
    destination: Option<Destination>,
    next: AtomicUsize,
    progress: ProgressBar,
}

fn policy_name(text: &str) -> Result<String, &'static str> {
    Policy::is_name(text).then(|| text.to_owned()).ok_or("a name is 1 to 64 of a-z, 0-9, _ and -")
}

/// `cordon erase`.
pub fn erase(subject: &str) -> anyhow::Result<()> {
    let session = Session::open(&[], None, None, Duration::ZERO, ProgressBar::hidden())?;
    let erased = session.erase(subject)?["deleted"].as_u64().unwrap_or_default();
    if erased == 0 {
        return say(format!("Nothing was erased, because no scan has the subject {subject:?}."));
    }
    say(format!("Erased {}.", counted(erased as usize, "scan")))
}

pub fn run(mut args: ScanArgs) -> anyhow::Result<ExitCode> {
    args.types.sort_unstable();
    args.types.dedup();
    // It draws only on a terminal.
    let progress = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template(PROGRESS_TEMPLATE)?)
        .with_finish(ProgressFinish::AndClear);
    let timeout = Duration::from_secs(args.timeout);
    let session = Session::open(
        &args.types,
        args.policy.as_deref(),
        args.subject.as_deref(),
        timeout,
        progress.clone(),
    )?;
    let entries = walk::entries(&args.paths, !args.no_follow_links);
    progress.set_length(entries.iter().fold(0, |sum, entry| entry.size_bytes.saturating_add(sum)));
    progress.set_message(format!("0/{} files", entries.len()));
    progress.enable_steady_tick(Duration::from_millis(100));

    let destination =
        args.save_to.clone().map(|folder| Destination { folder, roots: args.paths.clone() });
    let batch =
        Arc::new(Batch { session, entries, destination, next: AtomicUsize::new(0), progress });
    let (sender, outcomes) = mpsc::sync_channel::<(usize, Outcome)>(args.jobs.into());
    for _ in 0..batch.entries.len().min(args.jobs.into()) {
        let (batch, sender) = (batch.clone(), sender.clone());
        // Never joined, so that a closed pipe ends the command without waiting for long polls.
        std::thread::Builder::new().spawn(move || batch.work(&sender))?;
    }
    drop(sender);
    let tally = batch.show(&outcomes, &args);
    batch.progress.finish_and_clear();
    let tally = tally?;
    note(tally.summary());
    Ok(tally.exit_code())
}

impl Batch {
    fn work(&self, outcomes: &mpsc::SyncSender<(usize, Outcome)>) {
        loop {
            let index = self.next.fetch_add(1, Ordering::Relaxed);
            let Some(entry) = self.entries.get(index) else { return };
            // An upload that is repeated counts once.
            let furthest = Cell::new(0);
            let advance = |read_bytes: u64| {
                let reached = read_bytes.min(entry.size_bytes).max(furthest.get());
                self.progress.inc(reached - furthest.replace(reached));
            };
            let scan = || self.save_copy(&entry.path, self.session.scan(&entry.path, &advance));
            let outcome = entry.known_outcome.clone().unwrap_or_else(scan);
            advance(entry.size_bytes);
            if outcomes.send((index, outcome)).is_err() {
                return;
            }
        }
    }

    fn save_copy(&self, path: &Path, outcome: Outcome) -> Outcome {
        match (&self.destination, outcome) {
            // A clean file may still lack a copy, and the server then says why.
            (Some(destination), Outcome::Scanned { report, .. })
                if report["publishable"] == true || report["verdict"] == "clean" =>
            {
                match destination.save(&self.session, path, &report) {
                    Ok(copy) => Outcome::Scanned { report, saved_as: Some(copy) },
                    Err(error) => Outcome::Error(format!("no copy was saved: {error:#}")),
                }
            }
            (_, outcome) => outcome,
        }
    }

    /// In the order of the entries, each as soon as those before it are done.
    fn show(
        &self,
        outcomes: &mpsc::Receiver<(usize, Outcome)>,
        args: &ScanArgs,
    ) -> anyhow::Result<Tally> {
        let mut tally = Tally::default();
        let mut ahead = BTreeMap::new();
        let mut heading = Some(results::heading() + "\n");
        for (index, Entry { path, .. }) in self.entries.iter().enumerate() {
            let outcome = loop {
                if let Some(outcome) = ahead.remove(&index) {
                    break outcome;
                }
                let (done, outcome) = outcomes.recv().context("a worker stopped")?;
                ahead.insert(done, outcome);
                let (finished, total) = (index + ahead.len(), self.entries.len());
                self.progress.set_message(format!("{finished}/{total} files"));
            };
            tally.add(&outcome);
            if args.quiet && outcome.label() == "clean" {
                continue;
            }
            self.progress.suspend(|| match args.json {
                true => say_json(&outcome.as_json(path)),
                false => say(heading.take().unwrap_or_default() + &outcome.as_row(path)),
            })?;
        }
        Ok(tally)
    }
}
