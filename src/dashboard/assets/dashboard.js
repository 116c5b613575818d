// The drop zone, and the parts of a page that refresh themselves.

import { badge, element, find, label, pause } from "./common.js";
import "./review.js";

const SHORTEST_REFRESH_MS = 500;
const LONGEST_REFRESH_MS = 10_000;
const PARALLEL_SCANS = 3;
const OUTCOME_RETRIES = 10;
/** Worst first. A file that is in none of these states is still under way. */
const RESULTS = ["mixed", "infected", "nsfw", "blocked", "failed", "not_scanned", "unknown", "clean"];

/** Resolves with status 0 if there was no answer. Unlike fetch, this reports an upload's progress,
 * and parses a page without passing it through a string. */
function send(method, url, responseType, { body, csrf, onProgress } = {}) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open(method, url);
    request.responseType = responseType;
    if (csrf) request.setRequestHeader("x-csrf-token", csrf);
    if (onProgress) request.upload.onprogress = onProgress;
    request.onloadend = () => resolve(request);
    request.send(body);
  });
}

// Each live part as the server last sent it, whatever the reader has opened since.
const asSent = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.outerHTML]));
let refreshes = 0;

/** Says why the page may be out of date. Without words, it takes that back. */
function warn(...words) {
  find("#stale")?.remove();
  if (words.length > 0) find("main").prepend(element("p", { id: "stale", class: "notice warn", role: "alert" }, ...words));
}

/** False once the page is gone for good: the session has ended, or the scan was deleted. */
async function refresh() {
  const turn = ++refreshes;
  const { status, response } = await send("GET", location.href, "document");
  if (turn !== refreshes) return true;
  if (status === 404) warn("This has been deleted.");
  else if (status !== 200) warn("The server is not answering, so this page may be out of date. It keeps trying.");
  if (status !== 200) return status !== 404;
  if (!find(".who", response)) {
    // The sign-in page leads back here. Going there at once would lose a note or a list of dropped files.
    if (!find("textarea")?.value && !find("#outcomes li")) location.reload();
    warn("You have been signed out, so this page no longer updates. ", element("a", { href: location.pathname }, "Sign in again"), ".");
    return false;
  }
  warn();
  for (const [id, markup] of asSent) {
    const fresh = response.getElementById(id);
    if (!fresh || fresh.outerHTML === markup) continue;
    // A note that is being written must not vanish.
    if (find("textarea", document.getElementById(id))?.value) continue;
    asSent.set(id, fresh.outerHTML);
    const focused = document.activeElement.id;
    document.getElementById(id).replaceWith(fresh);
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  }
  return true;
}

async function followChanges() {
  for (let wait = SHORTEST_REFRESH_MS; find("[data-changing]"); wait = Math.min(wait * 1.5, LONGEST_REFRESH_MS)) {
    await pause(wait);
    if (!document.hidden && !(await refresh())) return;
  }
}

/** Puts bad results first and clean ones last, and counts them. */
function arrangeOutcomes() {
  const list = find("#outcomes");
  const state = (item) => find(".badge", item).dataset.state;
  const rank = (item) => (RESULTS.includes(state(item)) ? RESULTS.indexOf(state(item)) : RESULTS.length - 1.5);
  const items = [...list.children].sort((one, other) => rank(one) - rank(other));
  items.forEach((item, index) => list.children[index] === item || list.insertBefore(item, list.children[index]));
  const counts = RESULTS.map((result) => [items.filter((item) => state(item) === result).length, label(result).toLowerCase()]);
  counts.push([items.filter((item) => !RESULTS.includes(state(item))).length, "under way"]);
  const parts = counts.filter(([number]) => number > 0).map((part) => part.join(" ").replace("nsfw", "NSFW"));
  find("#outcome-summary").textContent = items.length > 1 ? `${items.length} files: ${parts.join(", ")}` : "";
}

/** A file's line under the drop zone, until the server's own takes its place. */
function outcomeLine(fileName) {
  const name = element("bdi", { class: "name" }, fileName);
  let item = element("li", {}, name, badge("waiting"));
  find("#outcomes").prepend(item);
  return {
    show(state, ...detail) {
      item.replaceChildren(name, badge(state), ...detail);
      arrangeOutcomes();
    },
    replace(fresh) {
      item.replaceWith(fresh);
      item = fresh;
      arrangeOutcomes();
    },
  };
}

const note = (text) => element("p", { class: "muted fine" }, text);

/** Returns the new scan's id, or throws with a message for the reader. */
async function upload(file, policy, line, { csrf, maxBytes, maxSize }) {
  if (file.size > Number(maxBytes)) throw new Error(`The file is larger than the limit of ${maxSize}.`);
  try {
    await file.slice(0, 1).arrayBuffer();
  } catch {
    throw new Error("The browser could not read this. If it is a folder, drop the files in it.");
  }
  const progress = element("progress", { value: 0, "aria-hidden": true });
  line.show("uploading", progress);
  const body = new FormData();
  body.append("policy", policy);
  body.append("file", file);
  const onProgress = ({ loaded, total }) => (progress.value = total ? loaded / total : 0);
  const { status, response } = await send("POST", "/dashboard/scans?wait=0", "json", { body, csrf, onProgress });
  if (status === 200) return response.scan_id;
  throw new Error(response?.error ?? (status ? `The server answered ${status}.` : "The connection was lost."));
}

async function followScan(id, line) {
  line.show("scanning");
  for (let failures = 0; failures < OUTCOME_RETRIES; ) {
    const { status, response } = await send("GET", `/dashboard/scans/${id}/outcome`, "document");
    const item = status === 200 && find("li", response);
    if (item) line.replace(item);
    if (item && "finished" in item.dataset) return;
    if (status === 401 || status === 404) break;
    failures = item ? 0 : failures + 1;
    await pause(1000);
  }
  line.show("unknown", note("The file was accepted, but its result could not be fetched. Look for it under Scans."));
}

function enableDropZone(zone) {
  const waiting = [];
  let running = 0;
  // The page's entry in the history keeps what was dropped, so that Back and a reload show it again.
  const dropped = history.state?.dropped ?? [];
  const remember = (outcome) => {
    dropped.push(outcome);
    history.replaceState({ dropped }, "");
    return outcome;
  };
  const show = ({ id, error }, line) => (id ? followScan(id, line) : line.show("not_scanned", note(error)));
  async function work() {
    for (running += 1; waiting.length > 0; ) await waiting.shift()();
    running -= 1;
  }
  function start(jobs) {
    waiting.push(...jobs);
    arrangeOutcomes();
    while (running < PARALLEL_SCANS && waiting.length > 0) work();
  }
  function uploadJob(file) {
    const [policy, line] = [find("#drop-policy")?.value ?? "", outcomeLine(file.name)];
    return async () => {
      const outcome = await upload(file, policy, line, zone.dataset).then((id) => ({ id }), ({ message }) => ({ error: message }));
      await show(remember({ name: file.name, ...outcome }), line);
      refresh();
    };
  }
  const scan = (files) => start(files.map(uploadJob));
  start(dropped.map((outcome) => show.bind(null, outcome, outcomeLine(outcome.name))));

  // Leaving the page would end the uploads.
  addEventListener("beforeunload", (event) => running > 0 && event.preventDefault());
  document.addEventListener("click", ({ target }) => {
    const link = target.closest("main a");
    if (link) link.target = running > 0 ? "_blank" : "";
  });
  find("input", zone).addEventListener("change", ({ target }) => {
    scan([...target.files]);
    target.value = "";
  });
  // The whole page takes the drop: after a near miss, the browser would open the unscanned file.
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      zone.classList.toggle("armed", type === "dragover");
      if (type === "drop") scan([...event.dataTransfer.files]);
    });
  }
}

// A double click must not post twice: a second visit to a one-time link would find it used.
document.addEventListener("submit", ({ target, submitter }) => {
  // Not at once: a disabled button's value is left out of the form.
  if (target.method === "post" && submitter) setTimeout(() => target.querySelectorAll("button").forEach((button) => (button.disabled = true)));
});
addEventListener("pageshow", ({ persisted }) => persisted && document.querySelectorAll("button").forEach((button) => (button.disabled = false)));
// What is shown only once goes to the tab that asked for it.
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.method === "post") formData.set("tab", (sessionStorage.tab ??= crypto.randomUUID()));
});
// On a phone, each cell of the manual's tables names its column.
for (const cell of document.querySelectorAll(".prose td:not(:empty)")) {
  const heading = cell.closest("table").tHead.rows[0].cells[cell.cellIndex].textContent;
  if (heading) cell.dataset.label = heading;
}
// The Back button must not bring a new key back.
addEventListener("pagehide", () => find("[data-shown-once]")?.remove());

if (find("#drop-zone")) enableDropZone(find("#drop-zone"));
followChanges();

document.querySelector("#add-key")?.addEventListener("change", ({ currentTarget: form }) => {
  form.elements.scan.setCustomValidity(form.querySelector(":checked") ? "" : "Choose at least one scope");
});
