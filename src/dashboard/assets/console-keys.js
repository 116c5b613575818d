// One account's API keys.

import { element, find } from "./common.js";
import { call, cell, confirmed, onRowAction, rowButton, showFault, showRows, showSecrets } from "./console-api.js";

const SHOWN_ONCE = "Copy it now. It is shown only this once.";
const dialog = find("#keys");
const form = find("form", dialog);
let path = null;

function row({ key_id: id, name, prefix, scopes, last_used_at }) {
  return element(
    "tr",
    { "data-id": id },
    cell(null, [element("bdi", {}, name), element("br", {}), element("code", { title: id }, `${prefix}…`)]),
    cell(null, scopes.join(", ")),
    cell(null, last_used_at ? `${last_used_at.slice(0, 16).replace("T", " ")} UTC` : "Never used"),
    cell(null, rowButton("revoke", "Revoke…", `Revoke ${name}`)),
  );
}

const refresh = async () => showRows(dialog, (await call("GET", `${path}/keys`)).keys.map(row));

async function change(work) {
  showFault(dialog, null);
  await work().then(refresh).catch((error) => showFault(dialog, error));
}

export async function openKeys({ account_id, name }) {
  path = `/admin/accounts/${account_id}`;
  await refresh();
  form.reset();
  showFault(dialog, null);
  find("h2", dialog).textContent = `API keys of ${name}`;
  dialog.showModal();
}

onRowAction(dialog, {
  revoke: (id) => change(async () => (await confirmed("Revoke", "The key stops working at once.")) && call("DELETE", `${path}/keys/${id}`)),
});
find("#regenerate-key").addEventListener("click", () =>
  change(async () => {
    if (!(await confirmed("Regenerate", "The key named default stops working at once, and a new one takes its place."))) return;
    showSecrets("The new key", SHOWN_ONCE, await call("POST", `${path}/regenerate-key`));
  }),
);
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const [fields, button] = [new FormData(form), find(".primary", form)];
  button.disabled = true;
  await change(async () => {
    showSecrets("The new key", SHOWN_ONCE, await call("POST", `${path}/keys`, { name: fields.get("name"), scopes: fields.getAll("scopes") }));
    form.reset();
  });
  button.disabled = false;
});
