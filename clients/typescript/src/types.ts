// The API's JSON, under the API's own names.

export type ScanType = "virus" | "nsfw";
export type Status = "awaiting_upload" | "pending" | "scanning" | "complete" | "failed";
export type Verdict = "clean" | "infected" | "nsfw" | "mixed" | "blocked" | "failed";
export type Category = "explicit_nudity" | "suggestive" | "graphic_violence";
export type Ruling = "allow" | "block";
export type WebhookState = "pending" | "delivered" | "failed";
export type EventName = "scan.complete" | "scan.reviewed" | "scan.review_undone" | "scan.threat_found";
export type GapReason = "encrypted" | "limit_exceeded" | "undecodable" | "engine_unavailable" | "timeout";

/** A string is a path. */
export type Content = string | Blob | ArrayBufferLike | ArrayBufferView | AsyncIterable<Uint8Array>;

export interface Timeout {
  /** For the whole call, retries included. */
  timeout_secs?: number;
}

export interface Options extends Timeout {
  file_name?: string;
  policy?: string;
  subject?: string;
  scan_types?: ScanType[];
  metadata?: Record<string, unknown>;
  webhook_url?: string;
  hold_secs?: number;
  forward_url?: string;
  forward_headers?: Record<string, string>;
}

export interface Region { left: number; top: number; width: number; height: number }
export interface Location { member?: string; page?: number; frame?: number; second?: number; region?: Region }
export interface Violation { rule: string; message: string; location: Location }
export interface Policy { name: string | null; detected_type: string; violations: Violation[] }
/** A key with only the scope `scan` gets no `note` or `by`. */
export interface Review { decision: Ruling; waive?: string[]; note?: string | null; by?: string; at: string }
/** `message` may be shown to the uploader. */
export interface Reason { code: string; message: string }
export interface Sanitized {
  file_hash: string;
  size: number;
  detected_type: string;
  file_name: string | null;
  removed: string[];
}
/** Malware that was found after the scan had ended. */
export interface ThreatFound {
  engine: string;
  signature: string;
  location: Location;
  rule?: Record<string, string | null>;
  at: string;
}
export interface Upload { scan_id: string; status: "awaiting_upload"; upload_url: string }

export interface Results {
  virus?: { engine: string; clean: boolean; signature: string | null; skipped?: boolean };
  nsfw?: { clean: boolean; categories: Category[]; confidence: number; skipped?: boolean };
  policy?: Policy;
  forwarded?: boolean;
  /** Only with a policy, a `forward_url` or a review. The report always has it. */
  publishable?: boolean;
  reasons?: Reason[];
  sanitized?: Sanitized;
  file_hash?: string;
}

export interface Scan extends Results {
  scan_id: string;
  status: Status;
  verdict?: Verdict;
  review?: Review;
  threat_found?: ThreatFound;
  completed_at?: string;
}

export interface ScanComplete extends Results {
  event: "scan.complete";
  scan_id: string;
  verdict: Verdict;
  metadata: Record<string, unknown>;
  completed_at: string;
}

export interface ScanReviewed {
  event: "scan.reviewed";
  scan_id: string;
  review: Review;
  publishable: boolean;
  metadata: Record<string, unknown>;
}

export interface ScanReviewUndone {
  event: "scan.review_undone";
  scan_id: string;
  publishable: boolean;
  metadata: Record<string, unknown>;
}

export interface ScanThreatFound {
  event: "scan.threat_found";
  scan_id: string;
  signature: string;
  file_hash: string;
  subject: string | null;
  metadata: Record<string, unknown>;
}

export interface EndpointTest { event: "endpoint.test"; endpoint: string }

export type WebhookEvent = ScanComplete | ScanReviewed | ScanReviewUndone | ScanThreatFound | EndpointTest;

export interface Part {
  location: Record<string, unknown>;
  depth: number;
  type: string | null;
  size: number | null;
  sha256: string | null;
  checks: Record<ScanType, string>;
}

export interface Report {
  scan_id: string;
  status: Status;
  publishable: boolean;
  deduplicated: boolean;
  scan_types: ScanType[];
  metadata: Record<string, unknown>;
  timeline: { event: string; at: string }[];
  gaps: { engine: ScanType; reason: GapReason; message: string; retryable: boolean }[];
  gaps_total: number;
  parts: Part[];
  parts_total: number;
  notes: string[];
  verdict?: Verdict | null;
  subject?: string;
  file?: { name?: string | null; size_bytes: number; hash: string; detected_type: string } | null;
  failure?: { reason: "upload_expired" | "fetch_failed" | "file_lost" | "kept_crashing"; message: string } | null;
  policy?: Policy | null;
  reasons?: Reason[];
  sanitized?: Sanitized;
  threat_found?: ThreatFound;
  sanitize_errors?: string[];
  review?: Review | null;
  held_until?: string | null;
  forwarded?: boolean | null;
  transfer_error?: string | null;
  virus?: Record<string, unknown> | null;
  nsfw?: Record<string, unknown> | null;
  contents?: Record<string, unknown> | null;
  webhook?: Record<string, unknown> | null;
}

export interface Filters {
  verdict?: Verdict;
  status?: Status;
  webhook_state?: WebhookState;
  file_hash?: string;
  subject?: string;
  review?: "needed";
  forwarded?: boolean;
  threat_found?: boolean;
  created_after?: string;
  created_before?: string;
}

/** The timeout is for each page. */
export interface Paging extends Timeout { limit?: number }

export interface ListedScan extends Scan {
  created_at: string;
  file_name: string | null;
  subject?: string;
  webhook_state: WebhookState | null;
}

export interface ReviewOptions extends Timeout { waive?: string[]; note?: string }
export interface Decision extends Review { decision_id: string; sha256: string | null; pdq: string | null }

export interface PolicyRules {
  allow_types?: string[];
  max_bytes?: number;
  deny?: string[];
  sanitize?: ("metadata" | "reencode" | "active_content")[];
  /** A threshold of null turns its category off. */
  nsfw?: {
    explicit_threshold?: number | null;
    suggestive_threshold?: number | null;
    violence_threshold?: number | null;
    tiles?: boolean;
    tile_threshold?: number;
  };
  unreadable?: "fail" | "allow";
  hold_secs?: number;
}

export interface NamedPolicy extends PolicyRules { name: string }
export interface KnownType { type: string; extensions: string[] }
export interface Endpoint { name?: string; url: string; events: EventName[]; verdicts?: Verdict[] }

export interface Rescan {
  rescan_id: string;
  status: "running" | "complete";
  scanned: number;
  found: number;
  skipped: number;
  failed: number;
  created_at: string;
  completed_at: string | null;
}

export interface Usage {
  plan: "free" | "starter" | "growth" | "pro";
  scans_used: number;
  scans_quota: number;
  overage_scans: number;
  period_ends: string;
}
