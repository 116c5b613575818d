// The accounts: their plans and usage, creating, changing and deleting them, and their one-time links.

import { badge, element, find, label } from "./common.js";
import { Pager, call, cell, confirmed, count, dollars, onRowAction, openWhenLoaded, rowButton, showFault, showRows, showSecrets, toast, toastError } from "./console-api.js";
import { openKeys } from "./console-keys.js";

const ACCOUNTS_PER_PAGE = 25;

const section = find("#accounts");
const editor = find("#account");
const form = find("form", editor);
const pager = new Pager(section, ACCOUNTS_PER_PAGE, showAccounts);
let accounts = [];
let requests = 0;
/** One for each opening of the editor. Its `account` is null for a new one. */
let editing = null;

function row({ account_id: id, name, plan, pending_plan, disabled, email, unbilled, periods: [period] }) {
  const title = element("strong", {}, element("bdi", {}, name));
  const billing = [
    cell("Plan", label(plan) + (pending_plan ? `, then ${label(pending_plan)}` : "")),
    cell("Used", `${count(period.scans_used)} of ${count(period.scans_quota)}`),
    cell("Overage", period.overage_cents && dollars(period.overage_cents)),
  ];
  const buttons = Object.entries({ edit: "Edit", keys: "Keys", invite: "Login link" });
  return element(
    "tr",
    { "data-id": id },
    cell(null, [title, disabled ? badge("disabled") : "", element("code", {}, id)]),
    ...(unbilled ? [] : billing),
    cell("Login", email),
    cell(null, buttons.map(([action, text]) => rowButton(action, text, `${text}: ${name}`))),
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
  const turn = ++requests;
  const list = await call("GET", "/admin/accounts");
  if (turn !== requests) return;
  ({ accounts } = list);
  showAccounts();
}

const listed = (id) => accounts.find(({ account_id }) => account_id === id);

/** Each link ends the one before, so an account has one request at a time. */
const inviting = new Set();

async function invite(id) {
  if (inviting.has(id)) return;
  inviting.add(id);
  const { name } = listed(id);
  const link = await call("POST", `/admin/accounts/${id}/invite`).finally(() => inviting.delete(id));
  const until = link.expires_at.slice(0, 10);
  const note = link.account_disabled
    ? `This account is disabled. The link will not work until you enable it, and lapses on ${until}.`
    : `It works once, until ${until}, and replaces any earlier link. Send it privately.`;
  showSecrets(`Login link for ${name}`, note, link);
}

/** What the form shows for an account. A pending plan is the one that the operator last chose. */
const asFields = ({ name, plan, pending_plan, quota_override, disabled }) => ({
  name,
  plan: pending_plan ?? plan,
  quota: quota_override,
  disabled,
});

function hintAtQuota() {
  const { plan, quota } = form.elements;
  if (!plan) return;
  const { text, dataset } = plan.selectedOptions[0];
  const beyond = "overage" in dataset ? "count as overage" : "are refused";
  Object.assign(find("#quota-hint"), {
    hidden: quota.value === "",
    textContent: `This quota outlasts any change of plan: scans beyond ${count(Number(quota.value))} ${beyond}. Clear it to use ${text}'s own ${count(Number(dataset.quota))}.`,
  });
}

function periodRow({ period_starts, period_ends, plan, scans_used, scans_quota, overage_cents }) {
  const texts = [`${period_starts} to ${period_ends}`, label(plan), `${count(scans_used)} of ${count(scans_quota)}`, dollars(overage_cents)];
  return element("tr", { "data-id": period_starts }, ...texts.map((text) => cell(null, text)));
}

function openEditor(account) {
  // The same key with each try, so that a lost reply cannot lead to a second account.
  editing = { account, key: crypto.randomUUID() };
  form.reset();
  find("h2", editor).textContent = account ? "Edit account" : "New account";
  find(".primary", form).disabled = false;
  showFault(editor, null);
  editor.querySelectorAll("[data-when-editing]").forEach((part) => (part.hidden = !account));
  for (const [name, value] of Object.entries(account ? asFields(account) : {})) {
    if (form.elements[name]) form.elements[name][name === "disabled" ? "checked" : "value"] = value ?? "";
  }
  if (find("#periods")) showRows(find("#periods"), account?.periods.map(periodRow) ?? []);
  hintAtQuota();
  editor.showModal();
}

/** A repeat is known by its key and its name, so a name that was changed after a lost reply is set afterwards. */
async function create(attempt, fields) {
  const before = attempt.sentName;
  const name = (attempt.sentName ??= fields.name);
  const options = { moreHeaders: { "idempotency-key": attempt.key } };
  const created = await call("POST", "/admin/accounts", { ...fields, name }, options).catch((error) => {
    if (error.status === 400) attempt.sentName = before;
    throw error;
  });
  if (name !== fields.name) await call("PATCH", `/admin/accounts/${created.account_id}`, { name: fields.name });
  return { name: fields.name, ...created };
}

/** Gives the new account's secrets, if there is one. */
async function save(attempt) {
  const { account } = attempt;
  const { name, plan, quota, disabled } = form.elements;
  const fields = { name: name.value, ...(plan && { plan: plan.value, quota: quota.value === "" ? null : Number(quota.value) }) };
  if (!account) return create(attempt, fields);
  // Only what was changed is sent, so that it cannot undo another operator's change. A try whose reply was lost
  // may have taken effect, so its fields are sent again.
  const before = asFields(account);
  const changes = Object.entries({ ...fields, disabled: disabled.checked }).filter(([key, value]) => value !== before[key] || attempt.sent?.includes(key));
  attempt.sent = changes.map(([key]) => key);
  await call("PATCH", `/admin/accounts/${account.account_id}`, Object.fromEntries(changes));
}

async function deleteAccount({ account_id, name }) {
  if (!(await confirmed("Delete the account", `${name} is erased for good, with its scans, held files, keys, logins and usage.`))) return;
  editor.close();
  await call("DELETE", `/admin/accounts/${account_id}`);
  toast(`Deleted ${name}`);
  await refreshAccounts();
}

onRowAction(section, {
  invite,
  keys: (id) => openKeys(listed(id)),
  edit: (id) => openWhenLoaded(call("GET", `/admin/accounts/${id}`), openEditor),
});
find("#delete-account").addEventListener("click", () => deleteAccount(editing.account).catch(toastError));
form.addEventListener("input", hintAtQuota);
form.addEventListener("change", hintAtQuota);
find("#new-account").addEventListener("click", () => openEditor(null));
find("#find-account").addEventListener("input", () => {
  pager.offset = 0;
  showAccounts();
});
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const [saved, button] = [editing, find(".primary", form)];
  // By the time of the reply, the editor may hold another account.
  const isStillOpen = () => editing === saved && editor.open;
  button.disabled = true;
  try {
    const created = await save(saved);
    if (isStillOpen()) editor.close();
    if (!created) toast(`Saved ${saved.account.name}`);
    else showSecrets(`Created ${created.name}`, "Copy the API key now. It is shown only this once.", created);
    refreshAccounts().catch(toastError);
  } catch (error) {
    if (!isStillOpen()) return toastError(error);
    showFault(editor, error);
    button.disabled = false;
  }
});
