import { Webhook } from "standardwebhooks";
import type { WebhookEvent } from "./types.js";

export { WebhookVerificationError } from "standardwebhooks";
export { Cordon } from "./client.js";
export { CordonError, CordonTimeout } from "./http.js";
export type * from "./types.js";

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
