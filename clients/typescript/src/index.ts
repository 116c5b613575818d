import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Webhook } from "standardwebhooks";
import { nameOf, withBlob } from "./files.js";
import type { Content, Options, Report, Scan, Timeout, Upload, WebhookEvent } from "./types.js";

export { WebhookVerificationError } from "standardwebhooks";
export type * from "./types.js";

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
const RETRIED_STATUSES = [408, 502, 503];
// Certificate errors have dozens of codes, so this lists what is retried.
const LOST_CONNECTION = /^(ECONN\w+|EPIPE|ETIMEDOUT|EAI_AGAIN|E\w+UNREACH|UND_ERR_(SOCKET|\w+_TIMEOUT|RES_\w+))$/;

/** A failed request. `status` is undefined if no reply could be used. */
export class CordonError extends Error {
  override name = "CordonError";
  constructor(message: string, readonly status?: number, options?: ErrorOptions) {
    super(message, options);
  }
}

/** The time ran out. If `scan_id` is set, that scan goes on, and `wait` can pick it up. */
export class CordonTimeout extends CordonError {
  override name = "CordonTimeout";
  constructor(readonly scan_id?: string) {
    super(`Timed out waiting for ${scan_id ?? "the server"}`);
  }
}

export class Cordon {
  readonly #url: string;
  readonly #apiKey: string;
  readonly #retries: number;

  constructor(options: { url?: string; apiKey?: string; retries?: number } = {}) {
    requireKnown(options, ["url", "apiKey", "retries"]);
    const { url = process.env.CORDON_URL, apiKey = process.env.CORDON_API_KEY, retries = 5 } = options;
    if (!url || !apiKey) throw new TypeError("Pass url and apiKey, or set CORDON_URL and CORDON_API_KEY");
    this.#url = url.replace(/\/+$/, "");
    this.#apiKey = apiKey;
    this.#retries = retries;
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
    const signal = signalAt(deadline);
    const submit = (blob: Blob) => {
      form.set("file", blob, file_name);
      return this.#submitAndWait(form, deadline - now());
    };
    return withBlob(file, signal, submit).catch((error: unknown) => {
      throw signal.aborted && (error as Error).name === "AbortError" ? new CordonTimeout() : error;
    });
  }

  /** Has the server fetch a file, and returns the finished scan. */
  async scanUrl(file_url: string, options: Options & { file_headers?: Record<string, string> } = {}): Promise<Scan> {
    requireKnown(options, [...Object.keys(FIELDS), "file_headers"]);
    const { timeout_secs = 600, ...fields } = options;
    return this.#submitAndWait(json({ ...fields, file_url }), timeout_secs);
  }

  /** Gets a URL that takes one PUT without a key. It needs `webhook_url`, `forward_url` or `hold_secs`. */
  async createUpload(options: Options): Promise<Upload> {
    requireKnown(options, Object.keys(FIELDS));
    const { timeout_secs = 60, ...fields } = options;
    return this.#request("/v1/scan", now() + timeout_secs, json(fields));
  }

  /** Returns the scan once its status is `complete` or `failed`. */
  async wait(scanId: string, options: Timeout = {}): Promise<Scan> {
    requireKnown(options, ["timeout_secs"]);
    const deadline = now() + (options.timeout_secs ?? 600);
    try {
      for (;;) {
        const scan = await this.#request<Scan>(`/v1/scan/${encodeURIComponent(scanId)}?wait=${POLL_SECS}`, deadline);
        if (scan.status === "complete" || scan.status === "failed") return scan;
      }
    } catch (error) {
      throw error instanceof CordonTimeout ? new CordonTimeout(scanId) : error;
    }
  }

  async report(scanId: string, options: Timeout = {}): Promise<Report> {
    requireKnown(options, ["timeout_secs"]);
    return this.#request(`/v1/scan/${encodeURIComponent(scanId)}/report`, now() + (options.timeout_secs ?? 60));
  }

  /** Returns the sanitized copy of a publishable file. The scan's `sanitized` has its name and type. */
  async sanitized(scanId: string, options: Timeout = {}): Promise<Uint8Array> {
    requireKnown(options, ["timeout_secs"]);
    const path = `/v1/scan/${encodeURIComponent(scanId)}/sanitized`;
    const read = async (reply: Response) => new Uint8Array(await reply.arrayBuffer());
    return this.#request(path, now() + (options.timeout_secs ?? 600), undefined, read);
  }

  async #submitAndWait(body: FormData | Blob, timeoutSecs: number): Promise<Scan> {
    const deadline = now() + timeoutSecs;
    // wait=0 makes webhook_url optional, and gives the id at once, so that a timeout can name it.
    const { scan_id } = await this.#request<Scan>("/v1/scan?wait=0", deadline, body);
    return this.wait(scan_id, { timeout_secs: deadline - now() });
  }

  async #request<T>(
    path: string,
    deadline: number,
    body?: FormData | Blob,
    read = (reply: Response) => reply.json() as Promise<T>,
  ): Promise<T> {
    // One key for all tries, so that a lost reply costs no second scan.
    const headers = { "x-api-key": this.#apiKey, ...(body && { "idempotency-key": randomUUID() }) };
    const signal = signalAt(deadline);
    // A redirect would take the key to another host. With any other `redirect` or `window`, fetch also
    // keeps a copy of the whole body in memory.
    const init = { method: body ? "POST" : "GET", headers, body, signal, redirect: "error", window: null } as const;
    for (let retried = 0; ; retried++) {
      let pause = Math.min(0.5 * 2 ** retried, 30) * (0.5 + Math.random() / 2);
      let error: CordonError, retryable: boolean;
      try {
        const reply = await fetch(this.#url + path, init);
        if (reply.ok) return await read(reply);
        // A proxy's own page is not JSON.
        const refusal = (await reply.json().catch(() => null)) as { error?: string } | null;
        error = new CordonError(refusal?.error ?? `HTTP ${reply.status}`, reply.status);
        retryable = RETRIED_STATUSES.includes(reply.status);
        pause += Number(reply.headers.get("retry-after")) || 0;
      } catch (thrown) {
        if (signal.aborted) throw new CordonTimeout();
        const cause = ((thrown as Error).cause ?? thrown) as NodeJS.ErrnoException;
        error = new CordonError(cause.message || (cause.code ?? "The request failed"), undefined, { cause });
        retryable = LOST_CONNECTION.test(cause.code ?? "");
      }
      if (!retryable || retried >= this.#retries || now() + pause >= deadline) throw error;
      await sleep(pause * 1000);
    }
  }
}

/** Returns the event in a raw body, or throws WebhookVerificationError if it is forged or five minutes off. */
export function verifyWebhook(
  body: string | Uint8Array,
  headers: Headers | Record<string, string | string[] | undefined>,
  secret: string,
): WebhookEvent {
  const entries = headers instanceof Headers ? [...headers] : Object.entries(headers);
  const plain = Object.fromEntries(entries.map(([name, value]) => [name, [value].flat().join(" ")]));
  return new Webhook(secret).verify(Buffer.from(body), plain) as WebhookEvent;
}

const now = () => performance.now() / 1000;
const json = (value: object) => new Blob([JSON.stringify(value)], { type: "application/json" });
const signalAt = (deadline: number) => AbortSignal.timeout(Math.max(0, Math.ceil((deadline - now()) * 1000)));

/** A misspelt `policy` would let a file pass without its rules. */
function requireKnown(options: object, known: string[]): void {
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown) throw new TypeError(`Unknown option "${unknown}". The options are ${known.join(", ")}`);
}
