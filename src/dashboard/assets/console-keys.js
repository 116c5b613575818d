// One account's API keys.

import { element, find } from "./common.js";
import { call, cell, confirmed, onRowAction, openWhenLoaded, rowButton, showFault, showRows, showSecrets, toastError } from "./console-api.js";

const dialog = find("#keys");
const form = find("form", dialog);
/** One for each opening of the dialog, so that a late reply can tell whether it still belongs there. */
let shown = null;

const listKeys = async (path) => (await call("GET", `${path}/keys`)).keys;
const describe = ({ name, prefix }) => `${name} (${prefix}…)`;
const showKey = ({ name }, created) => showSecrets(`The new key of ${name}`, "Copy it now. It is shown only this once.", created);

function row({ key_id: id, name, prefix, scopes, last_used_at, is_default }) {
  const regenerate = is_default ? [rowButton("regenerate", "Regenerate…", `Regenerate ${name}`)] : [];
  return element(
    "tr",
    { "data-id": id },
    cell(null, [element("bdi", {}, name), element("br", {}), element("code", { title: id }, `${prefix}…`)]),
    cell(null, scopes.join(", ")),
    cell(null, last_used_at ? `${last_used_at.slice(0, 16).replace("T", " ")} UTC` : "Never used"),
    cell(null, [...regenerate, rowButton("revoke", "Revoke…", `Revoke ${name}`)]),
  );
}

function show(error, sentence = "") {
  showRows(dialog, shown.keys.map(row));
  showFault(dialog, error);
  Object.assign(find("[role=status]", dialog), { hidden: !sentence, textContent: sentence });
  find(".primary", form).disabled = Boolean(shown.isAdding);
}

/** `work` gets the account that is shown now, and may give a sentence that says what it did. */
async function change(work) {
  const account = shown;
  const [error, sentence] = await work(account).then((sentence) => [null, sentence], (error) => [error]);
  account.keys = await listKeys(account.path).catch(() => account.keys);
  if (account === shown && dialog.open) show(error, sentence);
  else if (error) toastError(error);
}

export function openKeys({ account_id, name }) {
  const path = `/admin/accounts/${account_id}`;
  return openWhenLoaded(listKeys(path), (keys) => {
    shown = { path, name, keys };
    form.reset();
    show(null);
    find("h2", dialog).textContent = `API keys of ${name}`;
    dialog.showModal();
  });
}

async function revoke(account, id) {
  const key = describe(account.keys.find(({ key_id }) => key_id === id));
  if (!(await confirmed("Revoke", `${account.name}'s key ${key} stops working at once.`))) return;
  await call("DELETE", `${account.path}/keys/${id}`);
  return `Revoked ${key}. It no longer works.`;
}

async function regenerate(account, id) {
  const key = describe(account.keys.find(({ key_id }) => key_id === id));
  if (!(await confirmed("Regenerate", `${account.name}'s key ${key} stops working at once, and a new one takes its place.`))) return;
  showKey(account, await call("POST", `${account.path}/regenerate-key?replaces=${id}`));
}

/** A try whose reply was lost may have made a key, which nobody has seen. */
async function revokeUnseen({ path, lostTry }) {
  const isUnseen = ({ key_id, name, last_used_at }) => name === lostTry.name && !last_used_at && !lostTry.known.includes(key_id);
  for (const { key_id } of (await listKeys(path)).filter(isUnseen)) await call("DELETE", `${path}/keys/${key_id}`);
}

async function add(account) {
  const fields = new FormData(form);
  const [name, scopes] = [fields.get("name"), fields.getAll("scopes")];
  account.isAdding = find(".primary", form).disabled = true;
  try {
    if (account.lostTry) await revokeUnseen(account);
    account.lostTry = { name, known: (await listKeys(account.path)).map(({ key_id }) => key_id) };
    showKey(account, await call("POST", `${account.path}/keys`, { name, scopes }));
    account.lostTry = null;
    if (account === shown) form.reset();
  } finally {
    account.isAdding = false;
  }
}

onRowAction(dialog, {
  revoke: (id) => change((account) => revoke(account, id)),
  regenerate: (id) => change((account) => regenerate(account, id)),
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  change(add);
});
