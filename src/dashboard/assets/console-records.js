// The month's usage, and the audit log.

import { element, find } from "./common.js";
import { call, cell, showRows, toastError } from "./console-api.js";

const EVENTS_PER_PAGE = 15;
const section = find("#audit");
const month = find("#monthly input");
let cursor = null;
let nextCursor = null;
let requests = 0;

function row({ at, actor, action, target, account_id, detail }, index) {
  const owner = account_id && account_id !== target ? element("code", { class: "muted" }, account_id) : "";
  return element(
    "tr",
    { "data-id": `${at} ${index}` },
    cell(null, at.slice(0, 19).replace("T", " "), { class: "nowrap" }),
    cell("By", element("bdi", {}, actor)),
    cell(null, [action, element("span", { class: "muted" }, detail ? ` ${detail}` : "")]),
    cell(null, [element("code", {}, target), owner]),
  );
}

export async function refreshAudit() {
  const [turn, id] = [++requests, find("#find-event").value.trim()];
  const query = new URLSearchParams({ limit: EVENTS_PER_PAGE, ...(cursor && { cursor }) });
  if (id) query.set(/^acc_\w{26}$/.test(id) ? "account_id" : "target", id);
  const page = await call("GET", `/admin/audit?${query}`);
  if (turn !== requests) return;
  nextCursor = page.next_cursor;
  showRows(section, page.events.map(row));
  find("#newest-events").disabled = !cursor;
  find("#older-events").disabled = !nextCursor;
}

function turnTo(wanted) {
  cursor = wanted;
  refreshAudit().catch(toastError);
}

async function downloadUsage() {
  const file = await call("GET", `/admin/usage?${new URLSearchParams({ month: month.value, format: "csv" })}`, undefined, { asFile: true });
  element("a", { href: URL.createObjectURL(file), download: `cordon-usage-${month.value}.csv` }).click();
}

find("#find-event").addEventListener("input", () => turnTo(null));
find("#newest-events").addEventListener("click", () => turnTo(null));
find("#older-events").addEventListener("click", () => turnTo(nextCursor));
month.value = new Date().toISOString().slice(0, 7);
find("#monthly form").addEventListener("submit", (event) => {
  event.preventDefault();
  downloadUsage().catch(toastError);
});
