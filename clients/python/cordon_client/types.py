"""The API's JSON, under the API's own names."""

from typing import Any, Literal

from typing_extensions import NotRequired, TypedDict

ScanType = Literal["virus", "nsfw"]
Status = Literal["awaiting_upload", "pending", "scanning", "complete", "failed"]
Verdict = Literal["clean", "infected", "nsfw", "mixed", "blocked", "failed"]
Category = Literal["explicit_nudity", "suggestive", "graphic_violence"]
Ruling = Literal["allow", "block"]
WebhookState = Literal["pending", "delivered", "failed"]
EventName = Literal["scan.complete", "scan.reviewed", "scan.review_undone", "scan.threat_found"]


class Options(TypedDict, total=False):
    file_name: str
    policy: str
    subject: str
    scan_types: list[ScanType]
    metadata: dict[str, Any]
    webhook_url: str
    hold_secs: int
    forward_url: str
    forward_headers: dict[str, str]


class Virus(TypedDict):
    engine: str
    clean: bool
    signature: str | None
    skipped: NotRequired[bool]


class Nsfw(TypedDict):
    clean: bool
    categories: list[Category]
    confidence: float
    skipped: NotRequired[bool]


class Region(TypedDict):
    left: int
    top: int
    width: int
    height: int


class Location(TypedDict, total=False):
    member: str
    page: int
    frame: int
    second: float
    region: Region


class Violation(TypedDict):
    rule: str
    message: str
    location: Location


class Policy(TypedDict):
    name: str | None
    detected_type: str
    violations: list[Violation]


class Review(TypedDict):
    """A key with only the scope `scan` gets no `note` or `by`."""

    decision: Ruling
    waive: NotRequired[list[str]]
    note: NotRequired[str | None]
    by: NotRequired[str]
    at: str


class Reason(TypedDict):
    """`message` may be shown to the uploader."""

    code: str
    message: str


class Sanitized(TypedDict):
    file_hash: str
    size: int
    detected_type: str
    file_name: str | None
    removed: list[str]


class ThreatFound(TypedDict):
    """Malware that was found after the scan had ended."""

    engine: str
    signature: str
    location: Location
    rule: NotRequired[dict[str, str | None]]
    at: str


class Results(TypedDict, total=False):
    virus: Virus
    nsfw: Nsfw
    policy: Policy
    forwarded: bool
    publishable: bool
    reasons: list[Reason]
    sanitized: Sanitized
    file_hash: str


class Scan(Results):
    scan_id: str
    status: Status
    verdict: NotRequired[Verdict]
    review: NotRequired[Review]
    threat_found: NotRequired[ThreatFound]
    completed_at: NotRequired[str]


class Upload(TypedDict):
    scan_id: str
    status: Literal["awaiting_upload"]
    upload_url: str


class ScanComplete(Results):
    event: Literal["scan.complete"]
    scan_id: str
    verdict: Verdict
    metadata: dict[str, Any]
    completed_at: str


class ScanReviewed(TypedDict):
    event: Literal["scan.reviewed"]
    scan_id: str
    review: Review
    publishable: bool
    metadata: dict[str, Any]


class ScanReviewUndone(TypedDict):
    event: Literal["scan.review_undone"]
    scan_id: str
    publishable: bool
    metadata: dict[str, Any]


class ScanThreatFound(TypedDict):
    event: Literal["scan.threat_found"]
    scan_id: str
    signature: str
    file_hash: str
    subject: str | None
    metadata: dict[str, Any]


class EndpointTest(TypedDict):
    event: Literal["endpoint.test"]
    endpoint: str


WebhookEvent = ScanComplete | ScanReviewed | ScanReviewUndone | ScanThreatFound | EndpointTest


class File(TypedDict):
    name: NotRequired[str | None]
    size_bytes: int
    hash: str
    detected_type: str


class Gap(TypedDict):
    engine: ScanType
    reason: Literal["encrypted", "limit_exceeded", "undecodable", "engine_unavailable", "timeout"]
    message: str
    retryable: bool


class Part(TypedDict):
    location: dict[str, Any]
    depth: int
    type: str | None
    size: int | None
    sha256: str | None
    checks: dict[ScanType, str]


class Failure(TypedDict):
    reason: Literal["upload_expired", "fetch_failed", "file_lost", "kept_crashing"]
    message: str


class Report(TypedDict):
    scan_id: str
    status: Status
    publishable: bool
    deduplicated: bool
    scan_types: list[ScanType]
    metadata: dict[str, Any]
    timeline: list[dict[Literal["event", "at"], str]]
    gaps: list[Gap]
    gaps_total: int
    parts: list[Part]
    parts_total: int
    notes: list[str]
    verdict: NotRequired[Verdict | None]
    subject: NotRequired[str]
    file: NotRequired[File | None]
    failure: NotRequired[Failure | None]
    policy: NotRequired[Policy | None]
    reasons: NotRequired[list[Reason]]
    sanitized: NotRequired[Sanitized]
    threat_found: NotRequired[ThreatFound]
    sanitize_errors: NotRequired[list[str]]
    review: NotRequired[Review | None]
    held_until: NotRequired[str | None]
    forwarded: NotRequired[bool | None]
    transfer_error: NotRequired[str | None]
    virus: NotRequired[dict[str, Any] | None]
    nsfw: NotRequired[dict[str, Any] | None]
    contents: NotRequired[dict[str, Any] | None]
    webhook: NotRequired[dict[str, Any] | None]


class Filters(TypedDict, total=False):
    verdict: Verdict
    status: Status
    webhook_state: WebhookState
    file_hash: str
    subject: str
    review: Literal["needed"]
    forwarded: bool
    threat_found: bool
    created_after: str
    created_before: str


class ListedScan(Scan):
    created_at: str
    file_name: str | None
    subject: NotRequired[str]
    webhook_state: WebhookState | None


class Decision(Review):
    decision_id: str
    sha256: str | None
    pdq: str | None


class NsfwRules(TypedDict, total=False):
    """A threshold of None turns its category off."""

    explicit_threshold: float | None
    suggestive_threshold: float | None
    violence_threshold: float | None
    tiles: bool
    tile_threshold: float


class PolicyRules(TypedDict, total=False):
    allow_types: list[str]
    max_bytes: int
    deny: list[str]
    sanitize: list[Literal["metadata", "reencode", "active_content"]]
    nsfw: NsfwRules
    unreadable: Literal["fail", "allow"]
    hold_secs: int


class NamedPolicy(PolicyRules):
    name: str


class KnownType(TypedDict):
    type: str
    extensions: list[str]


class Endpoint(TypedDict):
    name: NotRequired[str]
    url: str
    events: list[EventName]
    verdicts: NotRequired[list[Verdict]]


class Rescan(TypedDict):
    rescan_id: str
    status: Literal["running", "complete"]
    scanned: int
    found: int
    skipped: int
    failed: int
    created_at: str
    completed_at: str | None


class Usage(TypedDict):
    plan: Literal["free", "starter", "growth", "pro"]
    scans_used: int
    scans_quota: int
    overage_scans: int
    period_ends: str
