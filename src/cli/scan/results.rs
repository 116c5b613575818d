//! Showing each file's result, and adding them up.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

use base64::prelude::{BASE64_STANDARD, Engine};
use console::Style;
use cordon_domain::Region;
use cordon_domain::Verdict;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Outcome;
use crate::cli::FAILURE;
use crate::cli::output::{counted, items, printable, printable_path, shown};

const COLUMN_WIDTH: usize = 10;
const LABELS: [&str; 8] =
    ["clean", "infected", "nsfw", "mixed", "blocked", "failed", "error", "skipped"];

pub fn heading() -> String {
    console::style(format!("{:COLUMN_WIDTH$}FILE", "RESULT")).bold().to_string()
}

impl Outcome {
    /// One of `LABELS`. A scan has failed if it has no verdict that we know, or is clean but has no safe copy.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Scanned { report, .. }
                if report["verdict"] == "clean" && report["publishable"] == false =>
            {
                "failed"
            }
            Self::Scanned { report, .. } => {
                (report["verdict"].as_str().and_then(|name| name.parse().ok()))
                    .unwrap_or(Verdict::Failed)
                    .into_str()
            }
            Self::Error(_) => "error",
            Self::Skipped(_) => "skipped",
        }
    }

    pub fn as_row(&self, path: &Path) -> String {
        let label = self.label();
        let style = match label {
            "clean" => Style::new().green(),
            "skipped" => Style::new().dim(),
            "failed" | "error" => Style::new().yellow().bold(),
            _ => Style::new().red().bold(),
        };
        let details = match self {
            Self::Scanned { report, saved_as } => {
                let saved =
                    saved_as.iter().map(|copy| format!("saved as {}", printable_path(copy)));
                details(report).into_iter().chain(saved).collect()
            }
            Self::Error(message) => vec![printable(message)],
            Self::Skipped(reason) => vec![(*reason).to_owned()],
        };
        let mut row = format!("{:COLUMN_WIDTH$}{}", style.apply_to(label), printable_path(path));
        row.extend(details.iter().map(|detail| format!("\n{:COLUMN_WIDTH$}  {detail}", "")));
        row
    }

    pub fn as_json(&self, path: &Path) -> Value {
        let (report, message): (Option<&Value>, Option<&str>) = match self {
            Self::Scanned { report, .. } => (Some(report), None),
            Self::Error(message) => (None, Some(message)),
            Self::Skipped(reason) => (None, Some(reason)),
        };
        let mut line = json!({
            "path": path.to_string_lossy(),
            "result": self.label(),
            "message": message,
            "report": report,
        });
        if let Self::Scanned { saved_as: Some(copy), .. } = self {
            line["saved_as"] = copy.to_string_lossy().into();
        }
        if path.to_str().is_none() {
            line["path_base64"] = BASE64_STANDARD.encode(path.as_os_str().as_bytes()).into();
        }
        line
    }
}

fn details(report: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    let (virus, nsfw) = (&report["virus"], &report["nsfw"]);
    if !virus["signature"].is_null() {
        lines.push(format!("virus: {}{}", shown(&virus["signature"]), place(&virus["location"])));
    }
    for category in items(&nsfw["categories"]) {
        let found = items(&nsfw["findings"]).iter().filter(|one| one["category"] == *category);
        let score = |finding: &Value| finding["score"].as_f64().unwrap_or_default();
        let worst = found.max_by(|one, other| score(one).total_cmp(&score(other)));
        let evidence =
            worst.map(|worst| format!(" {:.2}{}", score(worst), place(&worst["location"])));
        lines.push(format!("nsfw: {}{}", shown(category), evidence.unwrap_or_default()));
    }
    for broken in items(&report["policy"]["violations"]) {
        let [rule, message] = ["rule", "message"].map(|key| shown(&broken[key]));
        lines.push(format!("{rule}: {message}{}", place(&broken["location"])));
    }
    for gap in items(&report["gaps"]) {
        let [engine, reason, message] = ["engine", "reason", "message"].map(|key| shown(&gap[key]));
        let advice = if gap["retryable"] == true { " (worth trying again)" } else { "" };
        lines.push(format!("not read by the {engine} engine, {reason}: {message}{advice}"));
    }
    if !report["failure"].is_null() {
        lines.push(shown(&report["failure"]["message"]));
    }
    let removed = Vec::from_iter(items(&report["sanitized"]["removed"]).iter().map(shown));
    if report["publishable"] == true && !removed.is_empty() {
        lines.push(format!("publishable as a copy without: {}", removed.join(", ")));
    }
    lines.extend(
        items(&report["sanitize_errors"])
            .iter()
            .map(|error| format!("no safe copy: {}", shown(error))),
    );
    if nsfw["sampled"] == true {
        lines.push("frames were sampled".into());
    }
    lines
}

fn place(location: &Value) -> String {
    let parts = [("member", "in"), ("page", "page"), ("frame", "frame"), ("second", "second")];
    let known = parts.into_iter().filter(|(key, _)| !location[key].is_null());
    let region = Region::deserialize(&location["region"]).map(|region| format!(", {region}"));
    known.map(|(key, word)| format!(", {word} {}", shown(&location[key]))).chain(region).collect()
}

#[derive(Default)]
pub struct Tally([usize; LABELS.len()]);

impl Tally {
    pub fn add(&mut self, outcome: &Outcome) {
        for (count, label) in self.0.iter_mut().zip(LABELS) {
            *count += usize::from(label == outcome.label());
        }
    }

    pub fn summary(&self) -> String {
        let present = self.0.iter().zip(LABELS).filter(|(count, _)| **count > 0);
        let parts: Vec<String> = present.map(|(count, label)| format!("{count} {label}")).collect();
        match self.0.iter().sum() {
            0 => "No files found.".into(),
            total => format!("{}: {}.", counted(total, "file"), parts.join(", ")),
        }
    }

    /// A failure outranks a finding, so that 1 also says that every other file was judged.
    pub fn exit_code(&self) -> ExitCode {
        let [_clean, infected, nsfw, mixed, blocked, failed, errors, _skipped] = self.0;
        match (failed + errors, infected + nsfw + mixed + blocked) {
            (0, 0) => ExitCode::SUCCESS,
            (0, _) => ExitCode::from(1),
            _ => ExitCode::from(FAILURE),
        }
    }
}
