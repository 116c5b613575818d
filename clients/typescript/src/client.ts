// One method for each route of /v1.

import { nameOf, withBlob } from "./files.js";
import { CordonTimeout, Http, now, signalAt } from "./http.js";
import type * as api from "./types.js";
import type { Content, Options, Scan, Timeout } from "./types.js";

const POLL_SECS = 30;
const FIELDS: Record<keyof Options, true> = {
  file_name: true,
  forward_headers: true,
  forward_url: true,
  hold_secs: true,
  metadata: true,
  policy: true,
  scan_types: true,
  subject: true,
  timeout_secs: true,
  webhook_url: true,
};

export class Cordon {
  readonly #http: Http;

  constructor(options: { url?: string; apiKey?: string; retries?: number } = {}) {
    requireKnown(options, ["url", "apiKey", "retries"]);
    const { url = process.env.CORDON_URL, apiKey = process.env.CORDON_API_KEY, retries = 5 } = options;
    if (!url || !apiKey) throw new TypeError("Pass url and apiKey, or set CORDON_URL and CORDON_API_KEY");
    this.#http = new Http(url, apiKey, retries);
  }

  /** Uploads a path, a Blob, bytes or a stream of bytes, and returns the finished scan. */
  async scan(file: Content, options: Options = {}): Promise<Scan> {
    requireKnown(options, Object.keys(FIELDS));
    const { timeout_secs = 600, file_name = nameOf(file), ...fields } = options;
    const form = new FormData();
    for (const [name, value] of Object.entries(fields)) {
      if (value != null) form.set(name, typeof value === "string" ? value : JSON.stringify(value));
    }
    const deadline = now() + timeout_secs;
    return withBlobUntil(file, deadline, (blob) => {
      form.set("file", blob, file_name);
      return this.#submitAndWait(form, deadline - now());
    });
  }

  /** Has the server fetch a file, and returns the finished scan. */
  async scanUrl(file_url: string, options: Options & { file_headers?: Record<string, string> } = {}): Promise<Scan> {
    requireKnown(options, [...Object.keys(FIELDS), "file_headers"]);
    const { timeout_secs = 600, ...fields } = options;
    return this.#submitAndWait(json({ ...fields, file_url }), timeout_secs);
  }

  /** Gets a URL that takes one PUT without a key. It needs `webhook_url`, `forward_url` or `hold_secs`. */
  async createUpload(options: Options): Promise<api.Upload> {
    requireKnown(options, Object.keys(FIELDS));
    return this.#send("POST", "/v1/scan", options);
  }

  /** Sends a file to a URL from `createUpload`. The scan that it returns has only just begun. */
  async upload(uploadUrl: string, file: Content, options: Timeout = {}): Promise<Scan> {
    const deadline = deadlineOf(options, 600);
    return withBlobUntil(file, deadline, (blob) => this.#http.request("PUT", uploadUrl, deadline, blob));
  }

  /** Returns the scan as it is now, finished or not. */
  async getScan(scanId: string, options: Timeout = {}): Promise<Scan> {
    return this.#call("GET", path("scan", scanId), options);
  }

  /** Returns the scan once its status is `complete` or `failed`. */
  async wait(scanId: string, options: Timeout = {}): Promise<Scan> {
    const deadline = deadlineOf(options, 600);
    try {
      for (;;) {
        const scan = await this.#http.request<Scan>("GET", `${path("scan", scanId)}?wait=${POLL_SECS}`, deadline);
        if (scan.status === "complete" || scan.status === "failed") return scan;
      }
    } catch (error) {
      throw error instanceof CordonTimeout ? new CordonTimeout(scanId) : error;
    }
  }

  async report(scanId: string, options: Timeout = {}): Promise<api.Report> {
    return this.#call("GET", path("scan", scanId, "report"), options);
  }

  /** Returns the file as it was uploaded, publishable or not, while it is held. */
  async heldFile(scanId: string, options: Timeout = {}): Promise<Uint8Array> {
    return this.#download(path("scan", scanId, "file"), options);
  }

  /** Returns the sanitized copy of a publishable file. The scan's `sanitized` has its name and type. */
  async sanitized(scanId: string, options: Timeout = {}): Promise<Uint8Array> {
    return this.#download(path("scan", scanId, "sanitized"), options);
  }

  /** Sends a kept file to its storage. The scan's `forwarded` says whether that took it. */
  async forward(scanId: string, options: Pick<Options, "forward_url" | "forward_headers" | "timeout_secs"> = {}): Promise<Scan> {
    return this.#send("POST", path("scan", scanId, "forward"), { timeout_secs: 600, ...options });
  }

  async redeliver(scanId: string, options: Timeout = {}): Promise<void> {
    await this.#call("POST", path("scan", scanId, "redeliver"), options);
  }

  /** Yields every scan that matches, newest first, fetching `limit` at a time. */
  scans(options: api.Filters & api.Paging = {}): AsyncGenerator<api.ListedScan> {
    return this.#pages("scans", options);
  }

  async deleteScan(scanId: string, options: Timeout = {}): Promise<void> {
    await this.#call("DELETE", path("scan", scanId), options);
  }

  /** Deletes every scan with this subject, and returns how many there were. */
  async erase(subject: string, options: Timeout = {}): Promise<number> {
    const target = `/v1/scans?subject=${encodeURIComponent(subject)}`;
    return (await this.#call<{ deleted: number }>("DELETE", target, { timeout_secs: 600, ...options })).deleted;
  }

  async review(scanId: string, decision: api.Ruling, options: api.ReviewOptions = {}): Promise<Scan> {
    return this.#send("POST", path("scan", scanId, "review"), { ...options, decision });
  }

  async undoReview(scanId: string, options: Timeout = {}): Promise<Scan> {
    return this.#call("DELETE", path("scan", scanId, "review"), options);
  }

  /** Allows or blocks a hash, with no scan. */
  async decide(decision: api.Ruling, options: api.ReviewOptions & { sha256?: string; pdq?: string }): Promise<api.Decision> {
    return this.#send("POST", "/v1/decisions", { ...options, decision });
  }

  /** Yields every decision, newest first, fetching `limit` at a time. */
  decisions(options: api.Paging = {}): AsyncGenerator<api.Decision> {
    return this.#pages("decisions", options);
  }

  async deleteDecision(decisionId: string, options: Timeout = {}): Promise<void> {
    await this.#call("DELETE", path("decisions", decisionId), options);
  }

  async setPolicy(name: string, rules: api.PolicyRules & Timeout): Promise<api.NamedPolicy> {
    return this.#send("PUT", path("policies", name), rules);
  }

  async getPolicy(name: string, options: Timeout = {}): Promise<api.NamedPolicy> {
    return this.#call("GET", path("policies", name), options);
  }

  async policies(options: Timeout = {}): Promise<api.NamedPolicy[]> {
    return this.#list("policies", options);
  }

  async deletePolicy(name: string, options: Timeout = {}): Promise<void> {
    await this.#call("DELETE", path("policies", name), options);
  }

  /** Returns the types that a policy's `allow_types` can name. */
  async types(options: Timeout = {}): Promise<api.KnownType[]> {
    return this.#list("types", options);
  }

  async setEndpoint(name: string, endpoint: api.Endpoint & Timeout): Promise<api.Endpoint> {
    return this.#send("PUT", path("endpoints", name), endpoint);
  }

  async getEndpoint(name: string, options: Timeout = {}): Promise<api.Endpoint> {
    return this.#call("GET", path("endpoints", name), options);
  }

  async endpoints(options: Timeout = {}): Promise<api.Endpoint[]> {
    return this.#list("endpoints", options);
  }

  async deleteEndpoint(name: string, options: Timeout = {}): Promise<void> {
    await this.#call("DELETE", path("endpoints", name), options);
  }

  /** Scans held files and buckets' objects again. Without filters, it takes all of them. */
  async startRescan(options: api.Filters & Timeout = {}): Promise<api.Rescan> {
    return this.#send("POST", "/v1/rescans", options);
  }

  async getRescan(rescanId: string, options: Timeout = {}): Promise<api.Rescan> {
    return this.#call("GET", path("rescans", rescanId), options);
  }

  async usage(options: Timeout = {}): Promise<api.Usage> {
    return this.#call("GET", "/v1/usage", options);
  }

  async #submitAndWait(body: FormData | Blob, timeoutSecs: number): Promise<Scan> {
    const deadline = now() + timeoutSecs;
    // wait=0 makes webhook_url optional, and gives the id at once, so that a timeout can name it.
    const { scan_id } = await this.#http.request<Scan>("POST", "/v1/scan?wait=0", deadline, body);
    return this.wait(scan_id, { timeout_secs: deadline - now() });
  }

  #call<T>(method: string, target: string, options: Timeout): Promise<T> {
    return this.#http.request(method, target, deadlineOf(options, 60));
  }

  /** Every option but the timeout goes into the body. */
  #send<T>(method: string, target: string, { timeout_secs = 60, ...fields }: Timeout & { decision?: api.Ruling }): Promise<T> {
    return this.#http.request(method, target, now() + timeout_secs, json(fields));
  }

  #download(target: string, options: Timeout): Promise<Uint8Array> {
    const read = async (reply: Response) => new Uint8Array(await reply.arrayBuffer());
    return this.#http.request("GET", target, deadlineOf(options, 600), undefined, read);
  }

  async #list<Name extends string, T>(name: Name, options: Timeout): Promise<T[]> {
    return (await this.#call<Record<Name, T[]>>("GET", path(name), options))[name];
  }

  async *#pages<Name extends string, T>(name: Name, { timeout_secs, ...filters }: api.Paging): AsyncGenerator<T> {
    const given = Object.entries(filters).filter(([, value]) => value !== undefined);
    const query = new URLSearchParams(given.map(([key, value]): [string, string] => [key, String(value)]));
    for (;;) {
      const page = await this.#call<Record<Name, T[]> & { next_cursor: string | null }>("GET", `${path(name)}?${query.toString()}`, { timeout_secs });
      yield* page[name];
      if (page.next_cursor === null) return;
      query.set("cursor", page.next_cursor);
    }
  }
}

const path = (...parts: string[]): string => `/v1/${parts.map(encodeURIComponent).join("/")}`;
const json = (value: object): Blob => new Blob([JSON.stringify(value)], { type: "application/json" });

function deadlineOf(options: Timeout, defaultSecs: number): number {
  requireKnown(options, ["timeout_secs"]);
  return now() + (options.timeout_secs ?? defaultSecs);
}

function withBlobUntil(file: Content, deadline: number, send: (blob: Blob) => Promise<Scan>): Promise<Scan> {
  const signal = signalAt(deadline);
  return withBlob(file, signal, send).catch((error: unknown) => {
    throw signal.aborted && (error as Error).name === "AbortError" ? new CordonTimeout() : error;
  });
}

/** A misspelt `policy` would let a file pass without its rules. */
function requireKnown(options: object, known: string[]): void {
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown) throw new TypeError(`Unknown option "${unknown}". The options are ${known.join(", ")}`);
}
