// The month's usage, and the audit log.

import { element, find } from "./common.js";
import { asId, call, cell, count, dollars, showFault, showRows, toastError } from "./console-api.js";

const EVENTS_PER_PAGE = 15;
const section = find("#audit");
const month = find("#monthly input");
let cursor = null;
let nextCursor = null;
let requests = 0;

function row({ at, actor, action, target, account_id, detail, names = {} }, index) {
  const named = (id) => (Object.hasOwn(names, id) ? [element("bdi", {}, names[id]), element("code", {}, id)] : [element("bdi", {}, id)]);
  return element(
    "tr",
    { "data-id": `${at} ${index}` },
    cell(null, at.slice(0, 19).replace("T", " "), { class: "nowrap" }),
    cell("By", named(actor)),
    cell(null, [action, element("span", { class: "muted" }, detail ? ` ${detail}` : "")]),
    cell("To", target !== account_id && named(target)),
    cell("Account", account_id && named(account_id)),
  );
}

async function refreshAudit() {
  const [turn, id] = [++requests, asId(find("#find-event").value.trim())];
  const query = new URLSearchParams({ limit: EVENTS_PER_PAGE, ...(cursor && { cursor }) });
  if (id) query.set(/^acc_\w{26}$/.test(id) ? "account_id" : "target", id);
  // A mistake in the filter is this section's own, and no sign that the server is down.
  const page = await call("GET", `/admin/audit?${query}`).catch((error) => {
    if (error.status !== 400) throw error;
    return { events: [], fault: new Error("That is not an account's id. One has 26 letters and digits after acc_.") };
  });
  if (turn !== requests) return;
  nextCursor = page.next_cursor;
  showFault(section, page.fault);
  showRows(section, page.events.map(row));
  find("#newest-events").disabled = !cursor;
  find("#older-events").disabled = !nextCursor;
}

async function showOverage() {
  if (!find("#monthly table") || !month.value) return;
  const usage = await call("GET", `/admin/usage?${new URLSearchParams({ month: month.value })}`);
  const row = ({ account_id, name, overage }) =>
    element("tr", { "data-id": account_id }, cell(null, element("bdi", {}, name)), cell("Scans over", count(overage.scans)), cell(null, dollars(overage.cents)));
  if (usage.month === month.value) showRows(find("#monthly"), usage.accounts.filter(({ overage }) => overage.scans > 0).map(row));
}

export const refreshRecords = (round) => Promise.all([refreshAudit(), round === 0 && showOverage()]);

function turnTo(wanted) {
  cursor = wanted;
  refreshAudit().catch(toastError);
}

async function downloadUsage() {
  const chosen = month.value;
  const file = await call("GET", `/admin/usage?${new URLSearchParams({ month: chosen, format: "csv" })}`, undefined, { asFile: true });
  element("a", { href: URL.createObjectURL(file), download: `cordon-usage-${chosen}.csv` }).click();
}

find("#find-event").addEventListener("input", () => turnTo(null));
find("#newest-events").addEventListener("click", () => turnTo(null));
find("#older-events").addEventListener("click", () => turnTo(nextCursor));
month.value = new Date().toISOString().slice(0, 7);
month.addEventListener("change", () => showOverage().catch(toastError));
find("#monthly form").addEventListener("submit", (event) => {
  event.preventDefault();
  downloadUsage().catch(toastError);
});
