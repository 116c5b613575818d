//! `backup`, `restore`, `compact`, `repair` and `check`. The database is locked to one process, so while a server
//! has it, the work is done through that server.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use cordon_store::{BackupSummary, Salvage, Store, StoreError};

use super::admin_client::AdminClient;
use super::output::say;
use crate::config::Config;
use crate::server::SCRATCH_DIR;

const UNDO_AGAIN: &str = "Rotate those keys, disable those accounts and delete those scans again.";

enum Access {
    Direct(Box<Store>),
    Server(AdminClient),
}

fn access(config: &Config) -> anyhow::Result<Access> {
    match Store::open_existing(&config.data_dir) {
        Ok(store) => Ok(Access::Direct(Box::new(store))),
        Err(StoreError::InUse(_)) => Ok(Access::Server(AdminClient::local_patient(config)?)),
        Err(error) => Err(error.into()),
    }
}

/// The file appears under its name only once it has been read back and found whole.
pub fn backup(config: &Config, file: &Path) -> anyhow::Result<ExitCode> {
    let holds_other_data =
        File::open(file).is_ok_and(|existing| BackupSummary::is_foreign(existing).unwrap_or(true));
    ensure!(
        !holds_other_data,
        "{} exists and is not a Cordon backup; choose another name",
        file.display()
    );
    let access = access(config)?;
    let partial = file.with_added_extension("partial");
    let summary = write_backup(&access, &partial).and_then(|summary| {
        fs::rename(&partial, file)?;
        File::open(std::path::absolute(file)?.parent().unwrap_or(file))?.sync_all()?;
        Ok(summary)
    });
    if summary.is_err() {
        let _ = fs::remove_file(&partial);
    }
    let summary = summary.with_context(|| format!("could not write {}", file.display()))?;
    say(format!("Wrote {}: {}.", file.display(), describe(summary)))?;
    Ok(ExitCode::SUCCESS)
}

fn write_backup(access: &Access, path: &Path) -> anyhow::Result<BackupSummary> {
    let mut output =
        OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    match access {
        Access::Direct(store) => store.back_up(&mut output)?,
        Access::Server(server) => {
            std::io::copy(&mut server.get("/admin/backup")?.into_reader(), &mut output)?;
        }
    }
    output.sync_all()?;
    Ok(BackupSummary::verify(File::open(path)?)?)
}

pub fn restore(config: &Config, file: &Path) -> anyhow::Result<ExitCode> {
    let input = File::open(file).with_context(|| format!("could not read {}", file.display()))?;
    let summary = cordon_store::restore(input, &config.data_dir)?;
    say(format!("Restored {} into {}.", describe(summary), config.data_dir.display()))?;
    say(format!("Keys revoked and scans erased since the backup are back. {UNDO_AGAIN}"))?;
    Ok(ExitCode::SUCCESS)
}

pub fn compact(config: &Config) -> anyhow::Result<ExitCode> {
    match cordon_store::compact(&config.data_dir) {
        Err(StoreError::InUse(_)) => {
            drop(AdminClient::local_patient(config)?.post("/admin/compact")?)
        }
        compacted => {
            compacted?;
            // A server that was killed leaves parts of uploads there.
            let scratch = config.data_dir.join(SCRATCH_DIR);
            if scratch.exists() {
                fs::remove_dir_all(scratch)?;
            }
        }
    }
    say("The database is rewritten, without what was deleted.")?;
    let entries = fs::read_dir(&config.data_dir)?.flatten();
    let damaged: Vec<_> = entries
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"db.damaged-"))
        .collect();
    for copy in &damaged {
        say(format!(
            "{}, which `cordon repair` kept, may still hold it. Delete that folder.",
            copy.path().display()
        ))?;
    }
    Ok(if damaged.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn repair(config: &Config) -> anyhow::Result<ExitCode> {
    let Salvage { accounts, scans, damaged_copy } = cordon_store::salvage(&config.data_dir)?;
    let [accounts, scans] = [(accounts, "account"), (scans, "scan")].map(counted);
    say(format!(
        "Kept {accounts} and {scans}. The files as they were found are in {}.",
        damaged_copy.display()
    ))?;
    say(format!(
        "Later changes may be lost, so revoked keys and erased scans may be back. {UNDO_AGAIN}"
    ))?;
    Ok(ExitCode::SUCCESS)
}

fn describe(BackupSummary { accounts, scans, uploads }: BackupSummary) -> String {
    let [accounts, scans, uploads] =
        [(accounts, "account"), (scans, "scan"), (uploads, "file")].map(counted);
    format!("{accounts}, {scans} and {uploads} held or still to scan")
}

fn counted((count, noun): (u64, &str)) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn check(config: &Config) -> anyhow::Result<ExitCode> {
    let checked = access(config).and_then(|access| match access {
        Access::Direct(store) => Ok(store.migrated()?.check()?),
        Access::Server(server) => {
            Ok(serde_json::from_reader(server.get("/admin/check")?.into_reader())?)
        }
    });
    if let Some(damage @ StoreError::Damaged(_)) =
        checked.as_ref().err().and_then(anyhow::Error::downcast_ref)
    {
        say(format!("  {damage}\n1 problem."))?;
        return Ok(ExitCode::FAILURE);
    }
    let report = checked?;
    let counts = [
        (report.accounts, "account"),
        (report.scans, "scan"),
        (report.unfinished_scans, "unfinished scan"),
        (report.charged, "charge"),
        (report.pending_webhooks, "pending webhook"),
    ];
    say(counts.map(counted).join(", ") + ".")?;
    for problem in &report.problems {
        say(format!("  {problem}"))?;
    }
    say(counted((report.problem_count, "problem")) + ".")?;
    Ok(if report.problem_count == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
