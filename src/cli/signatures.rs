//! `cordon signatures check`, and the same trial for `doctor`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::{Args, ValueHint};
use cordon_actors::FeedState;
use cordon_engines::{Diagnosis, Trial};

use super::FAILURE;
use super::output::{counted, note, printable, printable_path, say};
use super::scan::{Outcome, walk};
use crate::config::Config;
use crate::server::engine_context;

#[derive(Args)]
pub struct CheckArgs {
    /// A file of YARA rules or ClamAV signatures, or a folder of them
    #[arg(value_hint = ValueHint::AnyPath)]
    signatures: PathBuf,
    /// Files and folders in which to show what they would match
    #[arg(value_name = "PATH", value_hint = ValueHint::AnyPath)]
    paths: Vec<PathBuf>,
}

pub fn check(
    config: &Config,
    CheckArgs { signatures, paths }: &CheckArgs,
) -> anyhow::Result<ExitCode> {
    for path in paths.iter().chain([signatures]) {
        path.metadata().with_context(|| path.display().to_string())?;
    }
    let scratch = tempfile::tempdir()?;
    let mut own_clamd = config.virus.clone();
    own_clamd.clamd.clear();
    let trial =
        Trial::load(signatures, true, &own_clamd, &engine_context(config, scratch.path().into())?)?;
    for (name, cause) in &trial.problems {
        say(printable(&format!("{name} does not load: {cause}")))?;
    }
    ensure!(
        trial.loaded_files > 0 || !trial.problems.is_empty(),
        "{} has no rule or signature; such files end in .yar, .hdb, .ndb and so on",
        signatures.display()
    );
    note(format!("Loaded {}.", summary(&trial)));

    let (mut scanned, mut matched, mut unread) = (0, 0, 0);
    for entry in walk::entries(paths, true).iter().filter(|_| trial.loaded_files > 0) {
        let path = printable_path(&entry.path);
        let outcome = match &entry.known_outcome {
            Some(Outcome::Error(cause)) => Err(cause.clone()),
            Some(_) => continue,
            None => trial.scan(&entry.path).map_err(|error| error.to_string()),
        };
        let (threats, causes) = outcome.map_or_else(
            |cause| (Vec::new(), vec![cause]),
            |(threats, gaps)| (threats, gaps.into_iter().map(|gap| gap.message).collect()),
        );
        for threat in &threats {
            let rule_file = threat.rule.as_ref().map(|rule| format!(" ({})", rule.namespace));
            say(format!(
                "{path}: {}",
                printable(&format!(
                    "{}{} matches {}",
                    threat.signature,
                    rule_file.unwrap_or_default(),
                    threat.location
                ))
            ))?;
        }
        causes
            .first()
            .inspect(|cause| note(format!("{path}: not read in full: {}", printable(cause))));
        (scanned, matched, unread) = (
            scanned + 1,
            matched + usize::from(!threats.is_empty()),
            unread + usize::from(!causes.is_empty()),
        );
    }
    if !paths.is_empty() {
        note(format!(
            "{matched} of {} matched, and {unread} could not be read in full.",
            counted(scanned, "file")
        ));
    }
    Ok(ExitCode::from(if trial.problems.is_empty() { u8::from(matched > 0) } else { FAILURE }))
}

/// The custom signatures, the rules and the feeds.
pub fn diagnose(config: &Config) -> anyhow::Result<Vec<Diagnosis>> {
    let (folder, scratch) = (config.virus.database_dir(&config.data_dir), tempfile::tempdir()?);
    let (subject, mut checks) = ("custom signatures", Vec::new());
    match Trial::load(
        &folder,
        false,
        &config.virus,
        &engine_context(config, scratch.path().into())?,
    ) {
        Ok(trial) => {
            checks
                .extend((trial.loaded_files > 0).then(|| Diagnosis::ok(subject, summary(&trial))));
            let fix = "mend or remove it; until then the server uses its last good version, if it had one";
            checks.extend(trial.problems.iter().map(|(name, cause)| {
                Diagnosis::warning(subject, format!("{name} does not load: {cause}"), fix)
            }));
        }
        Err(error) => checks.push(Diagnosis::warning(
            subject,
            format!("they could not be tried: {error}"),
            "see the lines above",
        )),
    }
    checks.extend(config.feeds.keys().map(|name| diagnose_feed(&folder, name)));
    Ok(checks)
}

fn summary(trial: &Trial) -> String {
    match (counted(trial.loaded_files, "file"), trial.rule_count()) {
        (files, 0) => files,
        (files, rules) => format!("{files}, with {}", counted(rules, "YARA rule")),
    }
}

fn diagnose_feed(folder: &Path, name: &str) -> Diagnosis {
    let (subject, FeedState { succeeded_at, error, .. }) =
        (format!("feed {name}"), FeedState::read(folder, name));
    let age = succeeded_at.map_or("it has never been fetched".to_owned(), |at| {
        format!("it was last up to date at {at}")
    });
    match error {
        Some(cause) => Diagnosis::warning(
            subject,
            format!("{age}: {cause}"),
            format!("check feeds.{name}, and its source"),
        ),
        None if succeeded_at.is_none() => {
            Diagnosis::warning(subject, age, "start the server, which fetches it")
        }
        None => Diagnosis::ok(subject, age),
    }
}
