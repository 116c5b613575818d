//! A scan's report: the detail that the Scan resource leaves out.

use std::collections::BTreeMap;

use cordon_domain::{
    Attempt, Category, CheckedPart, Contents, Delivery, EngineKind, Failure, GapReason, LateThreat,
    Location, Phase, PolicySummary, Reason, Review, ReviewSummary, Rule, Ruling, Sanitized,
    SanitizedSummary, Scan, Status, Timestamp, Track, Verdict, WebhookState, YaraRule,
    rounded_score,
};
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct Report {
    pub scan_id: String,
    pub status: Status,
    pub verdict: Option<Verdict>,
    /// Whether the file may be served now. Unlike the verdict, it follows the account's decisions.
    pub publishable: bool,
    /// Under a policy, if the file is not publishable: why not, for its uploader.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasons: Option<Vec<Reason>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sanitized: Option<SanitizedSummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threat_found: Option<ThreatFound>,
    /// Why no sanitized copy could be made, or what its own scan has against it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sanitize_errors: Vec<String>,
    /// Why the status is `failed`.
    pub failure: Option<FailureReport>,
    pub deduplicated: bool,
    pub scan_types: Vec<EngineKind>,
    /// `null` until the file has arrived.
    pub file: Option<FileReport>,
    #[schema(value_type = Object)]
    pub metadata: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    pub timeline: Vec<TimelineEntry>,
    /// `null` if the engine was not asked, or has given no result.
    pub virus: Option<VirusReport>,
    pub nsfw: Option<NsfwReport>,
    /// `null` until an engine has given a result.
    pub contents: Option<ContentsReport>,
    /// The file and the things inside it, in the order in which they were met: the first 100, and
    /// later ones that have a finding or were not read in full.
    pub parts: Vec<PartReport>,
    /// How many there are.
    pub parts_total: u32,
    /// Under a policy, or if the block list applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<PolicySummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<ReviewSummary>,
    /// With a `forward_url`: whether the destination has taken the file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forwarded: Option<bool>,
    /// Why the fetch or the forwarding failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transfer_error: Option<String>,
    /// While the file is held.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(format = DateTime)]
    pub held_until: Option<String>,
    /// What an engine did not read. Empty means that everything was read.
    pub gaps: Vec<GapReport>,
    /// How many there are. `gaps` lists at most 20 for each engine.
    pub gaps_total: u32,
    /// The stated limits that apply to this file, in words.
    pub notes: Vec<&'static str>,
    /// `null` for a scan with no `webhook_url`.
    pub webhook: Option<WebhookReport>,
}

#[derive(Serialize, ToSchema)]
pub struct FailureReport {
    pub reason: Failure,
    pub message: &'static str,
}

#[derive(Serialize, ToSchema)]
pub struct FileReport {
    pub name: Option<String>,
    pub size_bytes: u64,
    pub hash: String,
    /// A media type, from the content and never the name.
    pub detected_type: String,
}

#[derive(Serialize, ToSchema)]
pub struct TimelineEntry {
    /// `created`, `uploaded`, `started`, `virus_finished`, `nsfw_finished`, `complete` or `failed`.
    pub event: &'static str,
    #[schema(format = DateTime)]
    pub at: String,
}

/// What the file holds, whatever the policy.
#[derive(Serialize, ToSchema)]
pub struct ContentsReport {
    /// How many files of each detected type lie inside, at any depth.
    pub types: BTreeMap<String, u32>,
    pub active: Vec<ActiveContent>,
    /// How many there are. `active` lists 20, and then the first of each further kind.
    pub active_total: u32,
    /// False if part of the file could not be searched.
    pub complete: bool,
}

/// The file, or something inside it, and what each check did with it.
#[derive(Serialize, ToSchema)]
#[schema(as = Part)]
pub struct PartReport {
    pub location: Location,
    /// How many parts lie around it. The nearest is the last before it with a lower depth.
    pub depth: u32,
    /// A media type, from the content. `null` if none of the part could be unpacked.
    #[serde(rename = "type")]
    pub media_type: Option<String>,
    /// In bytes. `null` unless all of the part was unpacked.
    pub size: Option<u64>,
    /// 64 hex digits. `null` unless all of the part was unpacked.
    pub sha256: Option<String>,
    /// For each engine: `read`, `no_pictures`, `not_requested`, `not_checked`, or a gap's reason.
    pub checks: BTreeMap<&'static str, &'static str>,
}

#[derive(Serialize, ToSchema)]
pub struct ActiveContent {
    /// The rule that would forbid it.
    pub kind: Rule,
    pub description: String,
    pub location: Location,
}

#[derive(Serialize, ToSchema)]
pub struct VirusReport {
    pub signature_version: String,
    pub cached: bool,
    pub signature: Option<String>,
    pub location: Option<Location>,
    /// If the signature is a YARA rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Box<YaraRule>>,
}

/// Malware that was found after the scan had ended.
#[derive(Serialize, ToSchema)]
pub struct ThreatFound {
    /// `clamav` or `yara`.
    pub engine: &'static str,
    pub signature: String,
    pub location: Location,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Box<YaraRule>>,
    #[schema(format = DateTime)]
    pub at: String,
}

impl ThreatFound {
    pub fn of(scan: &Scan) -> Option<Self> {
        let LateThreat { threat, at } = scan.late_threat.clone()?;
        Some(Self {
            engine: threat.engine(),
            signature: threat.signature,
            location: threat.location,
            rule: threat.rule,
            at: at.to_string(),
        })
    }
}

#[derive(Serialize, ToSchema)]
pub struct NsfwReport {
    pub model_version: String,
    pub cached: bool,
    pub categories: Vec<Category>,
    pub confidence: f64,
    /// Each of the model's unsafe labels, with its highest score.
    pub scores: BTreeMap<String, f64>,
    /// The highest-scoring pictures that crossed a threshold.
    pub findings: Vec<FindingReport>,
    /// How many there are. `findings` lists at most 20.
    pub findings_total: u32,
    pub pictures_classified: u32,
    /// Blank, tiny or repeated pictures.
    pub pictures_skipped: u32,
    /// Whether pictures are sought in files of this type.
    pub searched: bool,
    /// Whether a video or a long animation was sampled, rather than read frame by frame.
    pub sampled: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Finding)]
pub struct FindingReport {
    pub category: Category,
    pub score: f64,
    pub location: Location,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Gap)]
pub struct GapReport {
    pub engine: EngineKind,
    pub reason: GapReason,
    pub message: String,
    /// Whether sending the same file again could help.
    pub retryable: bool,
}

#[derive(Serialize, ToSchema)]
pub struct WebhookReport {
    /// With `***` for a password.
    pub url: String,
    /// `null` until the scan has finished.
    pub state: Option<WebhookState>,
    pub next_attempt_at: Option<String>,
    /// The latest attempts, oldest first.
    pub attempts: Vec<AttemptReport>,
    /// How many were made. `attempts` lists at most 20.
    pub attempts_total: u32,
}

#[derive(Serialize, ToSchema)]
#[schema(as = WebhookAttempt)]
pub struct AttemptReport {
    #[schema(format = DateTime)]
    pub at: String,
    pub duration_ms: u64,
    /// The receiver's HTTP status, if it answered.
    pub status: Option<u16>,
    pub error: Option<String>,
}

impl Report {
    /// `delivery` is that of the scan's webhook.
    pub fn of(scan: &Scan, delivery: Option<&Delivery>) -> Self {
        let requested = scan.tracks.iter().filter(|(_, track)| **track != Track::Skipped);
        let gaps = scan.gaps().map(|(engine, gap)| GapReport {
            engine,
            reason: gap.reason,
            message: gap.message.clone(),
            retryable: gap.reason.is_retryable(),
        });
        Self {
            scan_id: scan.key.scan.to_string(),
            status: scan.status(),
            verdict: scan.verdict(),
            publishable: scan.is_publishable(),
            reasons: scan.reasons(),
            threat_found: ThreatFound::of(scan),
            sanitized: scan.sanitized_summary(),
            sanitize_errors: sanitize_errors(scan),
            failure: match scan.phase {
                Phase::Failed { failure, .. } => {
                    Some(FailureReport { reason: failure, message: failure.message() })
                }
                _ => None,
            },
            deduplicated: scan.deduplicated,
            scan_types: requested.map(|(engine, _)| engine).collect(),
            file: scan.file.as_ref().map(|file| FileReport {
                name: file.name.clone(),
                size_bytes: file.size_bytes,
                hash: file.hash.to_string(),
                detected_type: file.media_type.clone(),
            }),
            metadata: scan.metadata.as_raw().to_owned(),
            timeline: timeline(scan),
            virus: virus(scan.track(EngineKind::VIRUS)),
            nsfw: nsfw(scan),
            contents: contents(scan),
            parts: scan.checked_parts().into_iter().map(part).collect(),
            parts_total: scan.count_parts() as u32,
            policy: scan.policy_summary(),
            review: scan.review.as_ref().map(Review::summary),
            forwarded: scan.forwarded,
            transfer_error: scan.transfer_error.clone(),
            held_until: scan.held_until.map(|at| at.to_string()),
            gaps: gaps.collect(),
            gaps_total: scan.gaps().count() as u32
                + scan
                    .tracks
                    .values()
                    .filter_map(Track::result)
                    .map(|result| result.unlisted_gaps)
                    .sum::<u32>(),
            notes: notes(scan),
            subject: scan.subject.clone(),
            webhook: scan
                .webhook_url
                .as_deref()
                .map(|url| webhook(delivery, without_password(url))),
        }
    }
}

fn sanitize_errors(scan: &Scan) -> Vec<String> {
    match &scan.sanitized {
        Some(Sanitized::Failed(gap)) => vec![gap.message.clone()],
        Some(Sanitized::Copy { scan: copy, .. }) => {
            let violations = copy.violations.iter().map(|violation| violation.message.clone());
            violations.chain(copy.gaps().map(|(_, gap)| gap.message.clone())).collect()
        }
        None | Some(Sanitized::Unchanged) => Vec::new(),
    }
}

fn timeline(scan: &Scan) -> Vec<TimelineEntry> {
    let events = [
        ("created", Some(scan.created_at)),
        ("uploaded", scan.file.as_ref().map(|file| file.received_at)),
        ("started", scan.started_at),
        ("virus_finished", scan.track(EngineKind::VIRUS).finished_at()),
        ("nsfw_finished", scan.track(EngineKind::NSFW).finished_at()),
        (scan.status().into_str(), scan.finished_at()),
    ];
    let mut happened: Vec<(&str, Timestamp)> =
        events.into_iter().filter_map(|(event, at)| Some((event, at?))).collect();
    happened.sort_by_key(|(_, at)| *at);
    happened.into_iter().map(|(event, at)| TimelineEntry { event, at: at.to_string() }).collect()
}

fn contents(scan: &Scan) -> Option<ContentsReport> {
    let Contents { features, unlisted_features, member_types, unchecked } =
        scan.contents()?.clone();
    let name: Option<&str> = scan.file.as_ref()?.name.as_deref();
    let active = features.into_iter().filter_map(|feature| {
        let kind = feature.rule(name).filter(|rule| *rule != Rule::BlockList)?;
        Some(ActiveContent { kind, description: feature.description, location: feature.location })
    });
    let active: Vec<ActiveContent> = active.collect();
    let active_total = active.len() as u32 + unlisted_features;
    Some(ContentsReport {
        types: member_types,
        active,
        active_total,
        complete: unchecked.is_none(),
    })
}

fn part(CheckedPart { part, depth, checks }: CheckedPart) -> PartReport {
    PartReport {
        location: Location { member: part.member, ..Location::default() },
        depth: depth as u32,
        media_type: part.media_type,
        size: part.size_bytes,
        sha256: part.hash.map(|hash| hex::encode(hash.0)),
        checks: checks.iter().map(|(engine, coverage)| (engine.0, *coverage)).collect(),
    }
}

fn virus(track: &Track) -> Option<VirusReport> {
    let Track::Done { result, cached, .. } = track else { return None };
    Some(VirusReport {
        signature_version: result.version.clone(),
        cached: *cached,
        signature: result.threat().map(|threat| threat.signature.clone()),
        location: result.threat().map(|threat| threat.location.clone()),
        rule: result.threat().and_then(|threat| threat.rule.clone()),
    })
}

fn nsfw(scan: &Scan) -> Option<NsfwReport> {
    let track = scan.track(EngineKind::NSFW);
    let Track::Done { result, cached, unlisted_findings, .. } = track else { return None };
    let pictures = result.pictures()?;
    let findings = track.flagged_pictures().map(|finding| FindingReport {
        category: finding.category,
        score: rounded_score(finding.score),
        location: finding.location.clone(),
    });
    Some(NsfwReport {
        model_version: result.version.clone(),
        cached: *cached,
        categories: scan.categories(),
        confidence: rounded_score(pictures.confidence()),
        scores: pictures
            .labels
            .iter()
            .map(|label| (label.label.clone(), rounded_score(label.score)))
            .collect(),
        findings: findings.collect(),
        findings_total: track.flagged_pictures().count() as u32 + unlisted_findings,
        pictures_classified: pictures.classified,
        pictures_skipped: pictures.skipped,
        searched: pictures.searched,
        sampled: pictures.sampled,
    })
}

fn notes(scan: &Scan) -> Vec<&'static str> {
    let pictures = scan.track(EngineKind::NSFW).result().and_then(|result| result.pictures());
    let waived = match scan.verdict() {
        Some(Verdict::Clean) => scan.gaps().next().is_some(),
        Some(Verdict::Nsfw) => !scan.track(EngineKind::VIRUS).gaps().is_empty(),
        _ => false,
    };
    let results = scan.tracks.values().filter_map(Track::result);
    let members = results.flat_map(|result| result.contents.member_types.keys());
    let types = Vec::from_iter(scan.file.iter().map(|file| &file.media_type).chain(members));
    let has = |kind: &str| types.iter().any(|name| name.starts_with(kind));
    let notes = [
        (
            pictures.is_some_and(|pictures| pictures.sampled),
            if has("image/") && !has("video/") {
                "A long animation was sampled: not every frame was looked at."
            } else {
                "Video was sampled: not every frame was looked at."
            },
        ),
        (
            pictures.is_some_and(|pictures| !pictures.searched),
            "As far as Cordon knows, this type of file holds no pictures, so none were sought.",
        ),
        (
            pictures.is_some_and(|pictures| pictures.discounted > 0),
            "A thumbnail, a nearly black picture or a stray frame had its score lowered, since the classifier guesses on those.",
        ),
        (
            scan.file.as_ref().is_some_and(|file| file.media_type == "application/octet-stream"),
            "Cordon does not know this type of file. It was matched as plain bytes, and searched for archives.",
        ),
        (
            waived && scan.policy.is_none(),
            "Part of the file was not read. This server is set to allow that.",
        ),
        (
            waived && scan.policy.is_some(),
            "Part of the file was not read. This server or the policy allows that.",
        ),
        (
            scan.at_arrival.ruling == Some(Ruling::Allow),
            "This file is on the allow list, so no score is an NSFW finding.",
        ),
        (
            scan.overruled.iter().any(|obstacle| obstacle.rule().is_some()),
            "This file breaks a rule that had been waived for it.",
        ),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect()
}

fn webhook(delivery: Option<&Delivery>, url: String) -> WebhookReport {
    let attempt = |attempt: &Attempt| AttemptReport {
        at: attempt.at.to_string(),
        duration_ms: attempt.duration_ms,
        status: attempt.status,
        error: attempt.error.clone(),
    };
    WebhookReport {
        url,
        state: delivery.map(Delivery::state),
        next_attempt_at: delivery.and_then(|delivery| delivery.due_at()).map(|at| at.to_string()),
        attempts_total: delivery
            .map_or(0, |delivery| delivery.attempts.len() as u32 + delivery.unlogged_attempts),
        attempts: delivery
            .into_iter()
            .flat_map(|delivery| &delivery.attempts)
            .map(attempt)
            .collect(),
    }
}

/// A user's name that stands alone is usually a token.
pub fn without_password(text: &str) -> String {
    let Ok(mut url) = url::Url::parse(text) else { return text.to_owned() };
    let _ = match (url.password(), url.username()) {
        (Some(_), _) => url.set_password(Some("***")),
        (None, "") => return text.to_owned(),
        (None, _) => url.set_username("***"),
    };
    url.into()
}
