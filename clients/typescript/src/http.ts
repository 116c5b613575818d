// Requests to one server, with retries and a deadline.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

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

type Body = FormData | Blob;

export class Http {
  readonly #url: string;
  readonly #apiKey: string;
  readonly #retries: number;

  constructor(url: string, apiKey: string, retries: number) {
    this.#url = url.replace(/\/+$/, "");
    this.#apiKey = apiKey;
    this.#retries = retries;
  }

  /** `path` may be a whole URL, which gets no key. */
  async request<T>(
    method: string,
    path: string,
    deadline: number,
    body?: Body,
    read = (reply: Response) => reply.json() as Promise<T>,
  ): Promise<T> {
    const isOwn = path.startsWith("/");
    // One key for all tries, so that a lost reply costs no second scan.
    const headers = { ...(isOwn && { "x-api-key": this.#apiKey }), ...(method === "POST" && { "idempotency-key": randomUUID() }) };
    const signal = signalAt(deadline);
    // A redirect would take the key to another host. With any other `redirect` or `window`, fetch also
    // keeps a copy of the whole body in memory.
    const init = { method, headers, body, signal, redirect: "error", window: null } as const;
    for (let retried = 0; ; retried++) {
      let pause = Math.min(0.5 * 2 ** retried, 30) * (0.5 + Math.random() / 2);
      let error: CordonError, retryable: boolean;
      try {
        const reply = await fetch(isOwn ? this.#url + path : path, init);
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

export const now = (): number => performance.now() / 1000;
export const signalAt = (deadline: number): AbortSignal => AbortSignal.timeout(Math.max(0, Math.ceil((deadline - now()) * 1000)));
