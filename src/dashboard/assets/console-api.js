// Calls to the admin API, and the pieces that the console's tables share.

import { element, find } from "./common.js";

const TOKEN_KEY = "cordon-admin-token";
const TIMEOUT_MS = 10_000;
const TOAST_MS = 5000;

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

/** Throws an error with the API's own message, and its `status` and `body`. */
export async function call(method, path, json, { moreHeaders, asFile } = {}) {
  const headers = { authorization: `Bearer ${token.get()}`, "content-type": "application/json", ...moreHeaders };
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(json) }).catch(() => {
    throw new Error("The server did not answer");
  });
  if (response.ok && asFile) return response.blob();
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  const { status } = response;
  throw Object.assign(new Error(body?.error ?? `The server answered ${status}`), { status, body });
}

let toastTimer;

export function toast(message) {
  find("#toast").textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => find("#toast").replaceChildren(), TOAST_MS);
}

export const toastError = (error) => toast(error.message);
export const showFault = (dialog, error) => Object.assign(find("[role=alert]", dialog), { hidden: !error, textContent: error?.message ?? "" });

/** Resolves with whether the operator agreed. */
export function confirmed(verb, consequence) {
  const dialog = find("#confirm");
  for (const [part, text] of Object.entries({ h2: `${verb}?`, p: consequence, ".danger": verb })) find(part, dialog).textContent = text;
  dialog.returnValue = "";
  dialog.showModal();
  return closed(dialog).then(() => dialog.returnValue === "yes");
}

const closed = (dialog) => new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
let secretsShown = Promise.resolve();

/** A late reply waits its turn, since what it would replace cannot be shown again. */
export function showSecrets(title, note, { api_key = "", webhook_secret = "", url = "" }) {
  const [dialog, texts] = [find("#issued"), { title, note, key: api_key, secret: webhook_secret, link: url }];
  secretsShown = secretsShown.then(async () => {
    for (const [part, text] of Object.entries(texts)) find(`#issued-${part}`).textContent = text;
    dialog.showModal();
    await closed(dialog);
    dialog.querySelectorAll("code").forEach((secret) => secret.replaceChildren());
  });
}

let openings = 0;

/** Opens a dialog with what is being loaded, unless the operator has asked for another or opened one meanwhile. */
export async function openWhenLoaded(loading, open) {
  const turn = ++openings;
  const loaded = await loading;
  if (turn === openings && !find("dialog[open]")) open(loaded);
}

export const count = (number) => number.toLocaleString("en");

/** An id is in capitals after its prefix, however it was typed. */
export const asId = (text) => text.replace(/^([a-z]{3}_)(\w{26})$/i, (_, prefix, code) => prefix.toLowerCase() + code.toUpperCase());
export const dollars = (cents) => `$${(cents / 100).toFixed(2)}`;

export function duration(ms) {
  const units = [[86_400_000, "d"], [3_600_000, "h"], [60_000, "min"], [1000, "s"]];
  const [size, unit] = units.find(([size]) => ms >= size) ?? [1, "ms"];
  return `${Math.floor(ms / size)} ${unit}`;
}

export const withAge = ({ description, age_ms }) => `${duration(age_ms)} ago: ${description}`;

/** `name` labels the cell on a phone, where a cell with nothing to say is left out. */
export function cell(name, content, attributes = {}) {
  if (!content) return element("td", { class: "muted nothing" }, "–");
  return element("td", { "data-label": name, ...attributes }, ...[content].flat());
}

/** Changes only the cells that differ, so that a refresh takes no focus, selection or click away. */
export function showRows(section, rows) {
  const body = find("tbody", section);
  const wanted = new Set(rows.map((row) => row.dataset.id));
  [...body.rows].filter((row) => !wanted.has(row.dataset.id)).forEach((row) => row.remove());
  rows.forEach((row, index) => {
    const shown = body.rows[index];
    if (shown?.dataset.id !== row.dataset.id) return body.insertBefore(row, shown ?? null);
    [...row.cells].forEach((fresh, column) => {
      if (!fresh.isEqualNode(shown.cells[column])) shown.cells[column].replaceWith(fresh);
    });
  });
  while (body.rows.length > rows.length) body.deleteRow(-1);
  find(".empty", section)?.toggleAttribute("hidden", rows.length > 0);
}

/** Runs `actions[button's data-action]` with the row's id. */
export function onRowAction(section, actions) {
  find("tbody", section).addEventListener("click", ({ target }) => {
    const action = actions[target.closest("button")?.dataset.action];
    action?.(target.closest("tr").dataset.id).catch(toastError);
  });
}

export const rowButton = (action, text, description) =>
  element("button", { type: "button", class: "small", "data-action": action, "aria-label": description }, text);

export class Pager {
  offset = 0;

  constructor(section, size, onTurn) {
    this.size = size;
    this.footer = find(".pager", section);
    this.footer.addEventListener("click", ({ target }) => {
      if (!target.dataset.turns) return;
      this.offset = Math.max(0, this.offset + size * target.dataset.turns);
      onTurn();
    });
  }

  /** Steps back to the last page if the list has shrunk. */
  show(total) {
    if (this.offset >= total) this.offset = Math.max(0, Math.ceil(total / this.size) - 1) * this.size;
    const [range, previous, next] = this.footer.children;
    const end = Math.min(total, this.offset + this.size);
    range.textContent = `${count(this.offset + 1)}–${count(end)} of ${count(total)}`;
    previous.disabled = this.offset === 0;
    next.disabled = end === total;
    this.footer.hidden = total <= this.size;
  }
}
