//! What the engines found, and what they could not read.

use cordon_domain::{EngineKind, LateThreat, Location, Phase, Scan, Track, Verdict, YaraRule};
use maud::{Markup, html};

use crate::dashboard::format::{badge, count, label, moment, untrusted};
use crate::dashboard::layout::{self, fact};
use crate::http::wire::{GapReport, NsfwReport, Report, VirusReport};

/// The outcome, with every caveat that a reader of "clean" needs.
pub fn in_a_sentence(scan: &Scan) -> String {
    let verdict = match scan.phase {
        Phase::AwaitingUpload => return "Waiting for the file to be uploaded.".into(),
        Phase::Fetching => return "Fetching the file.".into(),
        Phase::Sanitizing => return "A sanitized copy is being made and scanned.".into(),
        Phase::Forwarding => return "The file is publishable, and is being forwarded.".into(),
        Phase::Failed { failure, .. } if let Some(cause) = &scan.transfer_error => {
            return format!("{}: {cause}.", failure.message());
        }
        Phase::Pending => return "Waiting for an engine.".into(),
        Phase::Scanning => return "The engines are reading the file.".into(),
        Phase::Failed { failure, .. } => return format!("{}.", failure.message()),
        Phase::Complete { verdict, .. } => verdict,
    };
    let Report { virus, nsfw, gaps, .. } = Report::of(scan, None);
    let mut sentences = Vec::new();
    if verdict == Verdict::Clean {
        sentences.push(match (&virus, &nsfw) {
            (Some(_), Some(_)) => "No virus or NSFW content was found.".into(),
            (Some(_), None) => "No virus was found. The NSFW scan was not requested.".into(),
            (None, _) => "No NSFW content was found. The virus scan was not requested.".into(),
        });
    }
    sentences.extend(virus.and_then(|virus| virus.signature).map(|name| format!("Found {name}.")));
    if let Some(nsfw) = nsfw {
        let categories: Vec<String> =
            nsfw.categories.iter().map(|category| category.into_str().replace('_', " ")).collect();
        if !categories.is_empty() {
            sentences.push(format!("Pictures flagged: {}.", categories.join(", ")));
        }
        sentences.extend(nsfw.sampled.then(|| "Frames were sampled.".into()));
    }
    sentences.extend(scan.violations.first().map(|broken| format!("{}.", broken.message)));
    if let Some(gap) = gaps.first() {
        let cause = gap.message.trim_start_matches("the file: ").trim_end_matches('.');
        sentences.push(format!("The file was not read in full: {cause}."));
    }
    sentences.extend((scan.forwarded == Some(true)).then(|| "It was forwarded.".into()));
    sentences.extend(
        scan.transfer_error.as_ref().map(|cause| format!("It was not forwarded: {cause}.")),
    );
    untrusted(&sentences.join(" "))
}

/// What both engines left unread is shown once.
pub fn gaps(report: &Report) -> Markup {
    let mut places: Vec<(&GapReport, Vec<String>)> = Vec::new();
    for gap in &report.gaps {
        match places
            .iter_mut()
            .find(|(known, _)| (known.reason, &known.message) == (gap.reason, &gap.message))
        {
            Some((_, engines)) => engines.push(label(gap.engine.0)),
            None => places.push((gap, vec![label(gap.engine.0)])),
        }
    }
    html! {
        @if !report.gaps.is_empty() {
            section #gaps .card.stack {
                h2 { "Not read" }
                @for (gap, engines) in places {
                    div.notice.warn {
                        strong { (label(gap.reason.into_str())) " · " (engines.join(" and ")) " scan" }
                        p { (untrusted(&gap.message)) }
                        p.muted.fine {
                            @if gap.retryable { "Sending the file again may help." }
                            @else { "Sending the same file again will not help." }
                        }
                    }
                }
                (left_out(report.gaps.len(), report.gaps_total, "gaps, counted for each engine"))
            }
        }
    }
}

/// Says so if a list stops short.
pub fn left_out(listed: usize, total: u32, things: &str) -> Markup {
    html! {
        @if listed < total as usize {
            p.muted.fine { "These are " (listed) " of " (count(total.into())) " " (things) "." }
        }
    }
}

pub fn engines(scan: &Scan, report: &Report) -> Markup {
    let (virus_facts, nsfw_facts) =
        (report.virus.as_ref().map(virus), report.nsfw.as_ref().map(nsfw));
    html! {
        (engine("Virus scan", scan, scan.track(EngineKind::VIRUS), "infected", virus_facts))
        (engine("NSFW scan", scan, scan.track(EngineKind::NSFW), "flagged", nsfw_facts))
    }
}

fn engine(
    title: &str,
    scan: &Scan,
    track: &Track,
    if_found: &str,
    facts: Option<Markup>,
) -> Markup {
    let state = match track {
        Track::Skipped => "not_requested",
        Track::Open { .. } if scan.is_finished() => "not_run",
        Track::Open { .. } => "pending",
        Track::GaveUp { .. } => "failed",
        Track::Done { findings, .. } if !findings.is_empty() => if_found,
        Track::Done { result, .. } if !result.gaps.is_empty() => "incomplete",
        Track::Done { .. } => "nothing_found",
    };
    html! {
        section.card.stack {
            header { h2 { (title) } (badge(state)) }
            @if let Some(facts) = facts { (facts) }
        }
    }
}

fn virus(virus: &VirusReport) -> Markup {
    html! {
        dl.facts {
            @if let Some(name) = &virus.signature { (fact("Threat", html! { code { (untrusted(name)) } })) }
            @if let Some(location) = &virus.location { (fact("Where", place(location))) }
            (rule_facts(virus.rule.as_deref()))
            (fact("Signatures", &virus.signature_version))
            @if virus.cached { (fact("Source", "An earlier scan of the same file")) }
        }
    }
}

fn rule_facts(rule: Option<&YaraRule>) -> Markup {
    html! {
        @if let Some(rule) = rule {
            (fact("YARA rule in", untrusted(&rule.namespace)))
            @if let Some(author) = &rule.author { (fact("Author", untrusted(author))) }
            @if let Some(description) = &rule.description { (fact("Description", untrusted(description))) }
        }
    }
}

pub fn late_threat(scan: &Scan) -> Markup {
    html! {
        @if let Some(LateThreat { threat, at }) = &scan.late_threat {
            section #threat-found .card.stack {
                header { h2 { "Found after the scan" } (badge("threat_found")) }
                dl.facts {
                    (fact("Threat", html! { code { (untrusted(&threat.signature)) } }))
                    (fact("Where", place(&threat.location)))
                    (rule_facts(threat.rule.as_deref()))
                    (fact("When", moment(*at)))
                }
            }
        }
    }
}

fn nsfw(nsfw: &NsfwReport) -> Markup {
    let pictures = html! {
        @if nsfw.searched {
            (count(nsfw.pictures_classified.into())) " classified"
            @if nsfw.pictures_skipped > 0 {
                ", " (count(nsfw.pictures_skipped.into())) " skipped as blank, tiny or repeated"
            }
        } @else {
            "None sought in this type of file"
        }
    };
    let findings = html! {
        @for finding in &nsfw.findings {
            tr {
                td.nowrap { (label(finding.category.into_str())) }
                td { (format!("{:.2}", finding.score)) }
                td.wrap { (place(&finding.location)) }
            }
        }
    };
    html! {
        dl.facts {
            (fact("Pictures", pictures))
            @for (name, score) in nsfw.scores.iter().filter(|_| nsfw.pictures_classified > 0) {
                (fact(&format!("Top {} score", explained(name)), self::score(*score)))
            }
            (fact("Model", &nsfw.model_version))
            @if nsfw.cached { (fact("Source", "An earlier scan of the same file")) }
        }
        @if !nsfw.findings.is_empty() {
            (layout::table("Findings", &["Finding", "Score", "Where"], findings))
            (left_out(nsfw.findings.len(), nsfw.findings_total, "findings"))
        }
    }
}

pub fn score(score: f64) -> Markup {
    html! { span.score { progress value=(score) aria-hidden="true" {} (format!("{score:.2}")) } }
}

pub fn place(Location { member, page, frame, second, region, .. }: &Location) -> String {
    let parts = [
        member.as_deref().map(untrusted),
        page.map(|page| format!("page {page}")),
        frame.map(|frame| format!("frame {frame}")),
        second.map(|second| format!("at {second:.1} s")),
        region.map(|region| region.to_string()),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    if parts.is_empty() { "The file itself".into() } else { parts.join(", ") }
}

/// The built-in model's labels in plain words. Another model's are shown as they are.
fn explained(label: &str) -> &str {
    match label {
        "NSFW" => "sexual content",
        "NSFL" => "violence",
        other => other,
    }
}
