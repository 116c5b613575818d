// The supervision tree. Scan actors come a page at a time, so the page's work does not grow with them.

import { badge, element, find, label } from "./common.js";
import { Pager, asId, call, cell, count, duration, onRowAction, openWhenLoaded, rowButton, showRows, toast, toastError, withAge } from "./console-api.js";

const SCANS_PER_PAGE = 10;
/** Work older than this is highlighted, unless it is a wait for the client. */
const SLOW_WORK_MS = 30_000;
/** An older error is history, unless its actor is still in trouble. */
const RECENT_ERROR_MS = 10_000;

const tree = find("#tree");
const scans = find("#scan-actors");
const dialog = find("#actor");
const pager = new Pager(scans, SCANS_PER_PAGE, () => refreshScans().catch(toastError));
const path = (id) => `/admin/actors/${encodeURIComponent(id)}`;
let longLivedCount = 100;
let scanRequests = 0;
let inspected = null;

function row({ id, state, parent, kind, queue_depth, current_work: work, restarts, last_error: error }) {
  const isSlow = work?.age_ms > SLOW_WORK_MS && state !== "awaiting_upload";
  const age = work && element("strong", { class: isSlow ? "bad" : null }, duration(work.age_ms));
  const isCurrent = error?.age_ms < RECENT_ERROR_MS || ["failing", "behind", "waiting_for_engine"].includes(state);
  return element(
    "tr",
    { "data-id": id, class: parent && kind !== "scan" ? "child" : null },
    cell(null, element("button", { class: "actor", "data-action": "inspect" }, id)),
    cell(null, badge(state)),
    cell("Queue", queue_depth && count(queue_depth)),
    cell(null, work && [age, ` · ${work.description}`], { title: work?.description }),
    cell("Restarts", restarts && count(restarts)),
    cell("Last error", error && withAge(error), { class: isCurrent ? "bad" : "muted", title: error?.description }),
    cell(null, rowButton("restart", "Restart", `Restart ${id}`)),
  );
}

/** The list puts long-lived actors first, so a short page holds them all. */
async function refreshTree() {
  const { actors, total, totals } = await call("GET", `/admin/actors?limit=${longLivedCount}`);
  const wasCut = total - totals.scan > longLivedCount;
  longLivedCount = total - totals.scan;
  if (wasCut) return refreshTree();
  const longLived = actors.filter(({ kind }) => kind !== "scan");
  const under = (id) => longLived.filter(({ parent }) => parent === id).flatMap((actor) => [actor, ...under(actor.id)]);
  showRows(tree, under(null).map(row));
  find("#actor-total").textContent = `${count(total)} actors`;
  return { unfinished: totals.scan, webhook: longLived.find(({ kind }) => kind === "webhook") };
}

async function refreshScans() {
  const [turn, state, { offset }] = [++scanRequests, find("#scan-state").value, pager];
  const query = new URLSearchParams({ kind: "scan", offset, limit: SCANS_PER_PAGE, ...(state && { state }) });
  const { actors, total } = await call("GET", `/admin/actors?${query}`);
  if (turn !== scanRequests) return;
  pager.show(total);
  if (pager.offset !== offset) return refreshScans();
  showRows(scans, actors.map(row));
}

const unlessGone = (error) => {
  if (error.status !== 404) throw error;
};

/** A scan outlasts its actor, so either may be missing. */
async function load(id) {
  const scan = id.startsWith("scn_") && call("GET", `/admin/scans/${encodeURIComponent(id)}`).catch(unlessGone);
  return Promise.all([call("GET", path(id)).catch(unlessGone), scan]);
}

function actorFacts({ kind, parent, queue_depth, current_work: work, restarts, last_error: error }) {
  return {
    Kind: kind,
    Supervisor: parent ?? "the process",
    "Queue depth": count(queue_depth),
    "Current work": work ? `${work.description}, for ${duration(work.age_ms)}` : "none",
    Restarts: count(restarts),
    "Last error": error ? withAge(error) : "none",
  };
}

function scanFacts({ account_id, account_name, verdict, failure, finished_at }) {
  const ending = finished_at && { Result: label(verdict ?? failure), Ended: `${finished_at.slice(0, 19).replace("T", " ")} UTC` };
  return { Account: `${account_name} (${account_id})`, ...ending };
}

function showDetail(id, actor, scan) {
  const state = actor?.state ?? scan?.verdict ?? scan?.status ?? "deleted";
  find("#actor-id").textContent = id;
  find("#actor-state").textContent = label(state);
  find("#actor-state").dataset.state = state;
  find("#actor-gone").hidden = Boolean(actor);
  find("#restart-actor").disabled = !actor;
  const fact = ([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value));
  const transition = ({ state, at }) => {
    const time = element("time", { class: "muted", datetime: at, title: at }, `${at.slice(11, -1)} UTC`);
    return element("li", { "data-state": state }, label(state), time);
  };
  find("#actor-facts").replaceChildren(...Object.entries({ ...(scan && scanFacts(scan)), ...(actor && actorFacts(actor)) }).map(fact));
  if (actor || id !== inspected) find("#actor-transitions").replaceChildren(...(actor?.transitions ?? []).toReversed().map(transition));
}

const inspect = (id) =>
  openWhenLoaded(load(id), ([actor, scan]) => {
    if (!actor && !scan) throw new Error("No actor or scan has this id");
    showDetail(id, actor, scan);
    inspected = id;
    dialog.showModal();
  });

async function refreshDetail() {
  const id = inspected;
  // The two replies may straddle the scan's end, so it is asked for until it shows its result.
  if (!dialog.open || (!find("#actor-gone").hidden && !["pending", "scanning"].includes(find("#actor-state").dataset.state))) return;
  const [actor, scan] = await load(id);
  if (id === inspected) showDetail(id, actor, scan);
}

async function restart(id) {
  await call("POST", `${path(id)}/restart`);
  toast(`Restart of ${id} requested`);
  await refreshActors();
}

export async function refreshActors() {
  const [totals] = await Promise.all([refreshTree(), refreshScans(), refreshDetail()]);
  return totals;
}

for (const section of [tree, scans]) onRowAction(section, { inspect, restart });
find("#restart-actor").addEventListener("click", () => restart(inspected).catch(toastError));
find("#scan-state").addEventListener("change", () => {
  pager.offset = 0;
  refreshScans().catch(toastError);
});
find("#find-actor").addEventListener("submit", (event) => {
  event.preventDefault();
  const id = find("input", event.target).value.trim();
  if (id) inspect(asId(id)).catch(toastError);
});
