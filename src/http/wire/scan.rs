//! The Scan resource, its shorter forms, and usage.

use cordon_domain::{
    NsfwSummary, Plan, PolicySummary, Reason, Review, ReviewSummary, SanitizedSummary, Scan,
    Status, Summary, Usage, Verdict, VirusSummary, WebhookState,
};
use cordon_store::ScanPage;
use serde::Serialize;
use smart_default::SmartDefault;
use utoipa::ToSchema;

use super::report::ThreatFound;

/// A scan. Until it is complete it has only its id and status; with the verdict `failed` it has
/// no results.
#[serde_with::apply(Option => #[serde(skip_serializing_if = "Option::is_none")] #[schema(nullable = false)])]
#[derive(Serialize, ToSchema, SmartDefault)]
#[schema(as = Scan)]
pub struct ScanBody {
    #[schema(example = "scn_01JFXK3M9Q7W2E5R8T1Y4V6B0N")]
    scan_id: String,
    #[default(Status::Pending)]
    status: Status,
    verdict: Option<Verdict>,
    virus: Option<VirusSummary>,
    nsfw: Option<NsfwSummary>,
    /// Under a policy, or if the block list applied.
    policy: Option<PolicySummary>,
    review: Option<ReviewSummary>,
    /// `sha256:` and 64 hex digits.
    file_hash: Option<String>,
    #[schema(format = DateTime)]
    completed_at: Option<String>,
    /// Once a scan with a `forward_url` has finished: whether the destination took the file.
    forwarded: Option<bool>,
    /// Whether the file may be served now. A finished scan has it if it has a policy, a `forward_url` or a review.
    publishable: Option<bool>,
    /// Under a policy, if the file is not publishable: why not, for its uploader.
    reasons: Option<Vec<Reason>>,
    /// Under a policy with steps: the copy, of which `publishable` then speaks.
    sanitized: Option<SanitizedSummary>,
    /// Beside `publishable`, if malware was found after the scan had ended.
    threat_found: Option<ThreatFound>,
    /// In the reply to a direct upload that has not finished.
    eta_seconds: Option<u64>,
    /// In the reply to a JSON submission: where to PUT the file.
    upload_url: Option<String>,
    /// In the reply to an upload that the cache answered.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    deduplicated: bool,
}

impl ScanBody {
    fn bare(scan: &Scan, status: Status) -> Self {
        let is_finished = matches!(status, Status::Complete | Status::Failed);
        Self {
            scan_id: scan.key.scan.to_string(),
            status,
            forwarded: scan.forwarded.filter(|_| is_finished),
            publishable: scan.shown_answer().filter(|_| is_finished),
            threat_found: ThreatFound::of(scan)
                .filter(|_| is_finished && scan.shown_answer().is_some()),
            reasons: scan.reasons().filter(|_| is_finished),
            sanitized: scan.sanitized_summary().filter(|_| is_finished),
            ..Self::default()
        }
    }

    pub fn of(scan: &Scan) -> Self {
        let Summary { virus, nsfw, policy, file_hash } = scan.summary();
        let completed_at =
            scan.finished_at().filter(|_| file_hash.is_some()).map(|at| at.to_string());
        Self {
            verdict: scan.verdict(),
            virus,
            nsfw,
            policy,
            review: scan.review.as_ref().map(Review::summary),
            file_hash,
            completed_at,
            ..Self::bare(scan, scan.status())
        }
    }

    /// For the routes that the spec does not have, which always give the answer.
    pub fn with_answer(scan: &Scan) -> Self {
        Self {
            publishable: Some(scan.is_publishable()),
            threat_found: ThreatFound::of(scan),
            ..Self::of(scan)
        }
    }

    pub fn hiding_reviewer(self, is_hidden: bool) -> Self {
        Self { review: self.review.map(|review| review.hiding_reviewer(is_hidden)), ..self }
    }

    pub fn waited_for(scan: &Scan) -> Self {
        Self { deduplicated: scan.deduplicated, ..Self::of(scan) }
    }

    pub fn deduplicated(scan: &Scan) -> Self {
        Self { verdict: scan.verdict(), deduplicated: true, ..Self::bare(scan, Status::Complete) }
    }

    /// An upload's reply says `pending` even if the scan has moved on since it was accepted.
    pub fn pending(scan: &Scan, eta_seconds: Option<u64>) -> Self {
        Self { eta_seconds, ..Self::bare(scan, Status::Pending) }
    }

    pub fn awaiting_upload(scan: &Scan, upload_url: String) -> Self {
        Self { upload_url: Some(upload_url), ..Self::bare(scan, Status::AwaitingUpload) }
    }
}

#[derive(Serialize, ToSchema)]
pub struct ScanList {
    scans: Vec<ListedScan>,
    /// Pass it as `cursor` for the next page. Only `null` marks the end: a page may be short.
    #[schema(required)]
    next_cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct ListedScan {
    #[serde(flatten)]
    scan: ScanBody,
    #[schema(format = DateTime)]
    created_at: String,
    file_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<String>,
    /// `null` until the scan has finished, and for a scan with no webhook.
    webhook_state: Option<WebhookState>,
}

impl ScanList {
    pub fn of(page: &ScanPage) -> Self {
        let listed =
            |cordon_store::ListedScan { scan, webhook }: &cordon_store::ListedScan| ListedScan {
                scan: ScanBody::with_answer(scan),
                created_at: scan.created_at.to_string(),
                file_name: scan.file.as_ref().and_then(|file| file.name.clone()),
                subject: scan.subject.clone(),
                webhook_state: *webhook,
            };
        Self {
            scans: page.scans.iter().map(listed).collect(),
            next_cursor: page.next.map(|id| id.to_string()),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Deleted {
    pub scan_id: String,
    pub deleted: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Erased {
    /// How many scans.
    pub deleted: u64,
}

#[derive(Serialize, ToSchema)]
pub struct Redelivery {
    pub scan_id: String,
    pub webhook_state: WebhookState,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Usage)]
pub struct UsageBody {
    /// With a downgrade pending, still the higher plan.
    plan: Plan,
    /// Every accepted scan counts, whether it failed or came from the cache.
    scans_used: u64,
    scans_quota: u64,
    /// Always 0 on the free plan.
    overage_scans: u64,
    /// The UTC date on which the next period starts.
    #[schema(format = Date)]
    period_ends: String,
}

impl UsageBody {
    pub fn of(usage: &Usage) -> Self {
        Self {
            plan: usage.period.plan,
            scans_used: usage.scans_used,
            scans_quota: usage.period.quota,
            overage_scans: usage.overage_scans(),
            period_ends: usage.period.end.to_string(),
        }
    }
}
