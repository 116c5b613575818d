//! Why a file is not publishable, in sentences for the person who uploaded it.
//!
//! None names a signature, a score or a threshold, which would help someone to get round them.

use serde::Serialize;
use utoipa::ToSchema;

use crate::types::usual_extension;
use crate::{Failure, GapReason, Obstacle, Phase, Policy, Rule, Sanitized, Scan};

/// A message lists the accepted types only if there are at most this many.
const MAX_NAMED_TYPES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Reason {
    /// A rule's name, or `virus`, `nsfw`, `password`, `damaged`, `too_complex`, `not_sanitized`,
    /// `not_uploaded` or `try_again`.
    pub code: &'static str,
    /// A sentence that the uploader may be shown.
    pub message: String,
}

impl Scan {
    /// `None` unless the scan has a policy, has finished, and is not publishable.
    pub fn reasons(&self) -> Option<Vec<Reason>> {
        let is_shown = self.policy.is_some() && self.is_finished();
        is_shown.then(|| self.all_reasons()).filter(|reasons| !reasons.is_empty())
    }

    /// The same for any scan. A publishable one has none.
    pub fn all_reasons(&self) -> Vec<Reason> {
        let policy = self.policy.clone().unwrap_or_default();
        let mut reasons = Vec::new();
        for reason in self.obstacles().into_iter().map(|obstacle| self.reason(obstacle, &policy)) {
            if !reasons.contains(&reason) {
                reasons.push(reason);
            }
        }
        reasons
    }

    fn reason(&self, obstacle: Obstacle, policy: &Policy) -> Reason {
        let has_gap = |reason| self.innermost().gaps().any(|(_, gap)| gap.reason == reason);
        let (code, message) = match obstacle {
            Obstacle::Virus => ("virus", "The file contains malware."),
            Obstacle::Nsfw => ("nsfw", "The file shows something that is not allowed here."),
            Obstacle::Rule(Rule::AllowTypes) if self.may_be_admitted_once_unlocked() => PASSWORD,
            // Only the copy is too large, or of the wrong type, and the uploader cannot mend that.
            Obstacle::Rule(rule)
                if self.copy().is_some()
                    && rule != Rule::BlockList
                    && self.violations.iter().all(|own| own.rule != rule) =>
            {
                NOT_SANITIZED
            }
            Obstacle::Rule(rule) => {
                return Reason { code: rule.into_str(), message: explain(rule, policy) };
            }
            Obstacle::NoVerdict
                if matches!(
                    self.phase,
                    Phase::Failed { failure: Failure::UploadExpired | Failure::FetchFailed, .. }
                ) =>
            {
                ("not_uploaded", "The file did not arrive. Please upload it again.")
            }
            Obstacle::Gap if has_gap(GapReason::Encrypted) => PASSWORD,
            Obstacle::Gap if has_gap(GapReason::LimitExceeded) => {
                ("too_complex", "The file is too large or too complex to be checked.")
            }
            Obstacle::Gap if has_gap(GapReason::Undecodable) => DAMAGED,
            Obstacle::Gap if !self.may_pass_later() => DAMAGED,
            Obstacle::NotSanitized if !self.may_pass_later() => NOT_SANITIZED,
            Obstacle::NoVerdict | Obstacle::Gap | Obstacle::NotSanitized => {
                ("try_again", "The file could not be checked just now. Please try again.")
            }
        };
        Reason { code, message: message.to_owned() }
    }

    /// Whether a fault of the service kept the file, or its copy, from being checked or made.
    pub(crate) fn may_pass_later(&self) -> bool {
        match &self.sanitized {
            Some(Sanitized::Failed(gap)) => gap.reason.is_retryable(),
            Some(Sanitized::Copy { scan, .. }) => scan.verdict().is_none() || scan.may_pass_later(),
            None | Some(Sanitized::Unchanged) => {
                self.gaps().any(|(_, gap)| gap.reason.is_retryable())
            }
        }
    }
}

const PASSWORD: (&str, &str) = (
    "password",
    "The file is protected by a password, so it cannot be checked. Please remove the password.",
);
const NOT_SANITIZED: (&str, &str) = (
    "not_sanitized",
    "The file could not be made safe to publish. Please save it again, or in another format.",
);
const DAMAGED: (&str, &str) =
    ("damaged", "The file is damaged, or in a form that cannot be checked. Please save it again.");

fn explain(rule: Rule, policy: &Policy) -> String {
    let sentence = match rule {
        Rule::AllowTypes => {
            return format!("This type of file is not accepted.{}", accepted_types(policy));
        }
        Rule::MaxBytes => {
            return format!(
                "The file is too large. The limit is {}.",
                size(policy.max_bytes.unwrap_or(0))
            );
        }
        Rule::Executable => "The file is a program, or contains one.",
        Rule::Macro => "The file contains macros. Please save it without them.",
        Rule::Script => "The file contains a script.",
        Rule::EmbeddedFile => "The file has another file inside it. Please remove that.",
        Rule::Polyglot => "The file has data of another kind hidden in it. Please save it again.",
        Rule::ExtensionMismatch => {
            "The file's name does not match its type. Please save it under the right ending."
        }
        Rule::RemoteContent => {
            "The file contacts another computer when it is opened. Please remove its links to outside content."
        }
        Rule::RunnableName => "The file, or one inside it, has the name of a program or script.",
        Rule::Formula => "The table contains formulas. Please save it with values only.",
        Rule::Location => "The file records where it was made. Please remove the location.",
        Rule::BlockList => "The file is not allowed here.",
    };
    sentence.to_owned()
}

fn accepted_types(policy: &Policy) -> String {
    let name = |pattern: &String| match pattern.strip_suffix("/*") {
        Some("image") => Some("a picture".to_owned()),
        Some("application") => None,
        Some(family) => Some(family.to_ascii_lowercase()),
        None => usual_extension(pattern).map(str::to_uppercase),
    };
    let names = policy.allow_types.iter().flatten().map(name).collect::<Option<Vec<_>>>();
    match names.filter(|names| names.len() <= MAX_NAMED_TYPES).as_deref() {
        None | Some([]) => String::new(),
        Some([only]) => format!(" Please use {only}."),
        Some([others @ .., last]) => format!(" Please use {} or {last}.", others.join(", ")),
    }
}

/// Rounded down, in whichever kind of unit the limit was written.
fn size(bytes: u64) -> String {
    let unit: u64 =
        if bytes.is_multiple_of(1024) && !bytes.is_multiple_of(1000) { 1024 } else { 1000 };
    let scales = [(unit.pow(3), "GB"), (unit.pow(2), "MB"), (unit, "KB")];
    let (scale, name) =
        scales.into_iter().find(|(scale, _)| bytes >= *scale).unwrap_or((1, "bytes"));
    format!("{} {name}", (bytes as f64 * 10.0 / scale as f64).floor() / 10.0)
}
