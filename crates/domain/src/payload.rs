//! A scan's result as clients see it, in a poll and in the `scan.complete` webhook alike.

use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;
use utoipa::openapi::{ObjectBuilder, Type};

use crate::{
    Category, EngineKind, EngineResult, Reason, Review, Rule, Ruling, Sanitized, Scan, Threat,
    Track, Verdict, Violation,
};

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct VirusSummary {
    pub engine: &'static str,
    pub clean: bool,
    #[schema(required)]
    pub signature: Option<String>,
    /// Present, and true, only if this type of scan was not requested.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skipped: bool,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct NsfwSummary {
    pub clean: bool,
    pub categories: Vec<Category>,
    /// The highest unsafe score over the file's pictures; 0 if it has none.
    #[schema(minimum = 0, maximum = 1)]
    pub confidence: f64,
    /// Present, and true, only if this type of scan was not requested.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skipped: bool,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct PolicySummary {
    /// `null` if the block list applied without a policy.
    #[schema(required)]
    pub name: Option<String>,
    pub detected_type: String,
    pub violations: Vec<Violation>,
}

/// The copy that is published in place of the file.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = Sanitized)]
pub struct SanitizedSummary {
    pub file_hash: String,
    /// In bytes.
    pub size: u64,
    pub detected_type: String,
    /// The file's name, with another extension if its type has changed.
    #[schema(required)]
    pub file_name: Option<String>,
    /// What the copy lacks, in plain words.
    pub removed: Vec<String>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = Review)]
pub struct ReviewSummary {
    pub decision: Ruling,
    /// The rules that no longer count for these bytes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waive: Vec<Rule>,
    /// Left out, with `by`, for a key that has only the scope `scan`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub note: Option<Option<String>>,
    /// A login's e-mail address, or `api`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub by: Option<String>,
    #[schema(format = DateTime)]
    pub at: String,
}

impl Review {
    pub fn summary(&self) -> ReviewSummary {
        let Self { ruling, waive, note, by, at } = self.clone();
        ReviewSummary {
            decision: ruling,
            waive,
            note: Some(note),
            by: Some(by),
            at: at.to_string(),
        }
    }
}

impl ReviewSummary {
    pub fn hiding_reviewer(self, is_hidden: bool) -> Self {
        if is_hidden { Self { note: None, by: None, ..self } } else { self }
    }
}

/// The body of the `scan.reviewed` and `scan.review_undone` webhooks.
#[derive(Serialize, ToSchema)]
pub struct ReviewedBody<'a> {
    #[schema(schema_with = review_events)]
    pub(crate) event: &'static str,
    pub(crate) scan_id: String,
    /// Only in `scan.reviewed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub(crate) review: Option<ReviewSummary>,
    /// Whether the file may be served, as of this event.
    pub(crate) publishable: bool,
    #[schema(value_type = Object)]
    pub(crate) metadata: &'a RawValue,
}

/// All absent unless the scan ran to a result.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub virus: Option<VirusSummary>,
    pub nsfw: Option<NsfwSummary>,
    pub policy: Option<PolicySummary>,
    pub file_hash: Option<String>,
}

/// The body of the `scan.complete` webhook. With the verdict `failed`, it has no results.
#[serde_with::apply(Option => #[serde(skip_serializing_if = "Option::is_none")] #[schema(nullable = false)])]
#[derive(Serialize, ToSchema)]
pub struct WebhookBody<'a> {
    #[schema(schema_with = complete_event)]
    event: &'static str,
    scan_id: String,
    verdict: Verdict,
    virus: Option<VirusSummary>,
    nsfw: Option<NsfwSummary>,
    policy: Option<PolicySummary>,
    file_hash: Option<String>,
    /// Only with a `forward_url`: whether the file was clean, and the destination took it.
    forwarded: Option<bool>,
    /// Only with a policy or a `forward_url`: whether the file may be served, as of this event.
    publishable: Option<bool>,
    /// Only with a policy, if the file is not publishable.
    reasons: Option<Vec<Reason>>,
    sanitized: Option<SanitizedSummary>,
    #[schema(value_type = Object)]
    metadata: &'a RawValue,
    #[schema(format = DateTime)]
    completed_at: String,
}

fn complete_event() -> ObjectBuilder {
    ObjectBuilder::new().schema_type(Type::String).enum_values(Some(["scan.complete"]))
}

fn review_events() -> ObjectBuilder {
    complete_event().enum_values(Some(["scan.reviewed", "scan.review_undone"]))
}

/// Scores are shown to four places; further digits are noise.
pub fn rounded_score(score: f32) -> f64 {
    (f64::from(score) * 1e4).round() / 1e4
}

impl Scan {
    pub fn summary(&self) -> Summary {
        if self.verdict().is_none_or(|verdict| verdict == Verdict::Failed) {
            return Summary::default();
        }
        let results = || self.tracks.values().filter_map(Track::result);
        let threat = results().find_map(EngineResult::threat);
        let pictures = results().filter_map(EngineResult::pictures);
        let categories = self.categories();
        // A blocked file need not have been read, and then must not look harmless.
        let is_shown = |engine: EngineKind| {
            self.verdict() != Some(Verdict::Blocked)
                || self.track(engine).result().is_some_and(|result| result.gaps.is_empty())
        };
        Summary {
            policy: self.policy_summary(),
            virus: is_shown(EngineKind::VIRUS).then(|| VirusSummary {
                engine: threat.map_or("clamav", Threat::engine),
                clean: threat.is_none(),
                signature: threat.map(|threat| threat.signature.clone()),
                skipped: *self.track(EngineKind::VIRUS) == Track::Skipped,
            }),
            nsfw: is_shown(EngineKind::NSFW).then(|| NsfwSummary {
                clean: categories.is_empty(),
                categories,
                confidence: rounded_score(
                    pictures.map(|pictures| pictures.confidence()).fold(0.0, f32::max),
                ),
                skipped: *self.track(EngineKind::NSFW) == Track::Skipped,
            }),
            file_hash: self.file.as_ref().map(|file| file.hash.to_string()),
        }
    }

    /// `None` for a scan that no policy and no block list bears on.
    pub fn policy_summary(&self) -> Option<PolicySummary> {
        let file =
            self.file.as_ref().filter(|_| self.policy.is_some() || !self.violations.is_empty())?;
        Some(PolicySummary {
            name: self.policy.as_ref().map(|policy| policy.name.clone()),
            detected_type: file.media_type.clone(),
            violations: self.violations.clone(),
        })
    }

    /// `None` unless the policy has steps, and nothing that they cannot repair is in the way.
    pub fn sanitized_summary(&self) -> Option<SanitizedSummary> {
        let file = self.published_file().filter(|_| self.sanitizes() && self.is_finished())?;
        self.obstacles().iter().all(|obstacle| obstacle.is_repairable()).then(|| SanitizedSummary {
            file_hash: file.hash.to_string(),
            size: file.size_bytes,
            detected_type: file.media_type.clone(),
            file_name: file.name.clone(),
            removed: match &self.sanitized {
                Some(Sanitized::Copy { removed, .. }) => removed.clone(),
                _ => Vec::new(),
            },
        })
    }

    /// The `webhook-id` of `scan.complete`.
    pub fn webhook_id(&self) -> String {
        self.key.scan.to_string().replacen("scn_", "msg_", 1)
    }

    /// The body of `scan.complete`. `None` until the scan has finished.
    pub fn webhook_body(&self) -> Option<String> {
        let Summary { virus, nsfw, policy, file_hash } = self.summary();
        let body = WebhookBody {
            event: "scan.complete",
            scan_id: self.key.scan.to_string(),
            verdict: self.verdict().unwrap_or(Verdict::Failed),
            virus,
            nsfw,
            policy,
            file_hash,
            forwarded: self.forwarded,
            publishable: self.shown_answer(),
            reasons: self.reasons(),
            sanitized: self.sanitized_summary(),
            metadata: self.metadata.as_raw(),
            completed_at: self.finished_at()?.to_string(),
        };
        serde_json::to_string(&body).ok()
    }
}

/// The body of `scan.threat_found`.
#[derive(Serialize, ToSchema)]
pub struct ThreatFoundBody<'a> {
    #[schema(example = "scan.threat_found")]
    pub(crate) event: &'static str,
    pub(crate) scan_id: String,
    pub(crate) signature: &'a str,
    pub(crate) file_hash: String,
    pub(crate) subject: Option<&'a str>,
    #[schema(value_type = Object)]
    pub(crate) metadata: &'a RawValue,
}
