//! A scan's result in clamd's words.

use cordon_domain::{EngineResult, Phase, Scan, Track, Verdict};

/// Some clients take any reply that has "OK" in it for a pass.
pub(super) fn error(cause: impl ToString) -> String {
    format!("{}. ERROR", cause.to_string().replace("OK", "ok").replace(char::is_control, " "))
}

pub(super) fn verdict(scan: &Scan) -> String {
    let verdict: Verdict = match scan.phase {
        Phase::Complete { verdict, .. } => verdict,
        Phase::Failed { failure, .. } => return error(failure.message()),
        _ => return error("The scan has not finished"),
    };
    let named = |group: &str, name: &str| format!("Cordon.{group}.{}", in_camel_case(name));
    let finding: Option<String> = match verdict {
        Verdict::Clean => return "stream: OK".to_owned(),
        Verdict::Nsfw => scan.categories().first().map(|it| named("Nsfw", it.into_str())),
        Verdict::Blocked => scan.violations.first().map(|it| named("Blocked", it.rule.into_str())),
        // A virus counts even if the other engine gave up: some clients accept a file on ERROR.
        Verdict::Infected | Verdict::Mixed | Verdict::Failed => {
            let mut results = scan.tracks.values().filter_map(Track::result);
            let virus = results.find_map(EngineResult::threat).map(|it| it.signature.clone());
            let lasting = scan.gaps().find(|(_, gap)| !gap.reason.is_retryable());
            virus.or(lasting.map(|(_, gap)| named("Unreadable", gap.reason.into_str())))
        }
    };
    finding.map_or_else(|| error("Scan engine unavailable"), |name| format!("stream: {name} FOUND"))
}

fn in_camel_case(name: &str) -> String {
    let capitalised = |(first, rest): (&str, &str)| first.to_uppercase() + rest;
    name.split('_').filter_map(|word| word.split_at_checked(1)).map(capitalised).collect()
}
