// The accounts: their plans and usage, creating and changing them, and their one-time links.

import { badge, element, find, label } from "./common.js";
import { Pager, call, cell, count, onRowAction, rowButton, showRows, toastError } from "./console-api.js";

const ACCOUNTS_PER_PAGE = 25;

const section = find("#accounts");
const editor = find("#account");
const form = find("form", editor);
const issued = find("#issued");
const pager = new Pager(section, ACCOUNTS_PER_PAGE, showAccounts);
let accounts = [];
/** Null while the editor is making a new account. */
let edited = null;

function row({ account_id: id, name, plan, pending_plan, disabled, email, periods: [period] }) {
  const title = element("strong", {}, element("bdi", {}, name));
  return element(
    "tr",
    { "data-id": id },
    cell(null, [title, disabled ? badge("disabled") : "", element("code", {}, id)]),
    cell("Plan", label(plan) + (pending_plan ? `, then ${label(pending_plan)}` : "")),
    cell("Used", `${count(period.scans_used)} of ${count(period.scans_quota)}`),
    cell("Overage", period.overage_cents && `$${period.overage_cost_usd.toFixed(2)}`),
    cell("Login", email),
    cell(null, [rowButton("edit", "Edit", `Edit ${name}`), rowButton("invite", "Login link", `Login link for ${name}`)]),
  );
}

function showAccounts() {
  const wanted = find("#find-account").value.trim().toLowerCase();
  const matching = accounts.filter(({ account_id, name, email }) =>
    [account_id, name, email].some((text) => text?.toLowerCase().includes(wanted)),
  );
  pager.show(matching.length);
  showRows(section, matching.slice(pager.offset, pager.offset + ACCOUNTS_PER_PAGE).map(row));
}

export async function refreshAccounts() {
  ({ accounts } = await call("GET", "/admin/accounts"));
  showAccounts();
}

function showSecrets(title, note, { api_key = "", webhook_secret = "", url = "" }) {
  const texts = { title, note, key: api_key, secret: webhook_secret, link: url };
  for (const [part, text] of Object.entries(texts)) find(`#issued-${part}`).textContent = text;
  issued.showModal();
}

async function invite(id) {
  const link = await call("POST", `/admin/accounts/${id}/invite`);
  const { name } = accounts.find(({ account_id }) => account_id === id);
  const note = `It works once, until ${link.expires_at.slice(0, 10)}, and replaces any earlier link. Send it privately.`;
  showSecrets(`Login link for ${name}`, note, link);
}

/** What the form shows for an account. A pending plan is the one that the operator last chose. */
const asFields = ({ name, plan, pending_plan, quota_override, disabled }) => ({
  name,
  plan: pending_plan ?? plan,
  quota: quota_override,
  disabled,
});

function openEditor(account) {
  edited = account;
  form.reset();
  find("h2", editor).textContent = account ? "Edit account" : "New account";
  find("[role=alert]", editor).hidden = true;
  editor.querySelectorAll("[data-when-editing]").forEach((part) => (part.hidden = !account));
  for (const [name, value] of Object.entries(account ? asFields(account) : {})) {
    form.elements[name][name === "disabled" ? "checked" : "value"] = value ?? "";
  }
  editor.showModal();
}

async function save() {
  const { name, plan, quota, disabled } = form.elements;
  const fields = { name: name.value, plan: plan.value, quota: quota.value === "" ? null : Number(quota.value) };
  if (edited) {
    // Only what was changed is sent, so that it cannot undo another operator's change.
    const before = asFields(edited);
    const changes = Object.entries({ ...fields, disabled: disabled.checked }).filter(([key, value]) => value !== before[key]);
    await call("PATCH", `/admin/accounts/${edited.account_id}`, Object.fromEntries(changes));
    editor.close();
  } else {
    const created = await call("POST", "/admin/accounts", fields);
    editor.close();
    showSecrets(`Created ${fields.name}`, "Copy the API key now. It is shown only this once.", created);
  }
  refreshAccounts().catch(toastError);
}

onRowAction(section, { invite, edit: async (id) => openEditor(await call("GET", `/admin/accounts/${id}`)) });
find("#new-account").addEventListener("click", () => openEditor(null));
find("#find-account").addEventListener("input", () => {
  pager.offset = 0;
  showAccounts();
});
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const button = find(".primary", form);
  button.disabled = true;
  await save().catch((error) => Object.assign(find("[role=alert]", editor), { hidden: false, textContent: error.message }));
  button.disabled = false;
});
issued.addEventListener("close", () => issued.querySelectorAll("code").forEach((secret) => secret.replaceChildren()));
