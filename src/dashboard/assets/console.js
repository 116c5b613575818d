// The operator console: unlocking it, the engines' health, and the loop that keeps it fresh.

import { find, label, pause } from "./common.js";
import { refreshAccounts } from "./console-accounts.js";
import { refreshActors } from "./console-actors.js";
import { refreshRecords } from "./console-records.js";
import { call, count, duration, token, withAge } from "./console-api.js";

const REFRESH_MS = 1000;
/** Listing accounts reads the store, while the rest is in memory. */
const ROUNDS_PER_ACCOUNT_LIST = 10;
/** ClamAV publishes daily. */
const OLD_SIGNATURES_SECS = 3 * 86_400;

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function showTile(id, ...lines) {
  find(`#${id}`).querySelectorAll("p").forEach((line, index) => setText(line, lines[index] ?? ""));
}

function showEngines({ engines: { virus, nsfw }, warning }) {
  const age = virus.signature_age_seconds;
  const ageLine = age == null ? "No official signatures" : `Signatures are ${duration(age * 1000)} old`;
  showTile("virus", label(virus.state), virus.version, virus.reason ?? ageLine);
  showTile("nsfw", label(nsfw.state), nsfw.version, nsfw.reason);
  find("#virus p:last-child").classList.toggle("bad", age == null || age > OLD_SIGNATURES_SECS);
  find("#virus").dataset.state = virus.state;
  find("#nsfw").dataset.state = nsfw.state;
  find("#test-signatures").hidden = !warning;
}

/** A 503 from this route still describes the engines. */
function readiness() {
  return call("GET", "/readyz").catch((error) => {
    if (error.body?.engines) return error.body;
    throw error;
  });
}

function showLink(state, text) {
  find("#link-state").dataset.state = state;
  setText(find("#link-state"), text);
  find("#console").classList.toggle("stale", state !== "live");
}

function showLocked(isLocked, fault = "") {
  find("#locked").hidden = !isLocked;
  for (const part of ["#console", "#sections", "#session"]) find(part).hidden = isLocked;
  Object.assign(find("#unlock-fault"), { hidden: !fault, textContent: fault });
  if (isLocked) find("#token").focus();
}

async function refresh(round) {
  const accounts = round % ROUNDS_PER_ACCOUNT_LIST === 0 && Promise.all([refreshAccounts(), refreshRecords(round)]);
  const [{ unfinished, webhook }, health] = await Promise.all([refreshActors(), readiness(), accounts]);
  showEngines(health);
  showTile("unfinished", count(unfinished), "Each has an actor of its own");
  const cause = webhook.queue_depth > 0 && webhook.last_error;
  showTile("backlog", count(webhook.queue_depth), cause ? withAge(cause) : "Waiting to be sent or retried");
}

/** One round at a time, so that a slow server is not asked faster than it answers. */
async function run() {
  find("#locked").hidden = true;
  for (let round = 0; ; await pause(REFRESH_MS)) {
    if (document.hidden && round > 0) continue;
    try {
      await refresh(round);
      round += 1;
      showLink("live", "Live");
    } catch (error) {
      if (error.status === 401) break;
      showLink("offline", "No answer; retrying");
    }
    showLocked(false);
  }
  token.forget();
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  showLocked(true, "That is not this server's admin token.");
}

find("#unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  const typed = find("#token").value.trim();
  find("#token").value = "";
  // fetch refuses anything else in a header, which would look like a server that is down.
  if (!/^[ -~]+$/.test(typed)) return showLocked(true, "That is not this server's admin token.");
  token.set(typed);
  run();
});
find("#lock").addEventListener("click", () => {
  token.forget();
  location.reload();
});
if (token.get()) run();
