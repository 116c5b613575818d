// What the dashboard and the console share. Text only ever enters a page as a text node.

export const find = (selector, root = document) => root.querySelector(selector);
export const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

/** `attributes` that are null or undefined are left out; `children` are nodes or strings. */
export function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

/** `awaiting_upload` becomes `Awaiting upload`. */
export const label = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
export const badge = (state) => element("span", { class: "badge", "data-state": state }, label(state));

async function copy(button) {
  const source = document.getElementById(button.dataset.copies);
  try {
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(source);
    button.textContent = "Selected";
  }
  await pause(2000);
  button.textContent = "Copy";
}

// The second half of a double click would press a button again, or one that has only just come under the pointer.
const dropSecondClick = (event) => {
  if (event.detail < 2 || !event.target.closest("button:not(.pager *, .picture)")) return;
  event.preventDefault();
  event.stopPropagation();
};
document.addEventListener("click", dropSecondClick, { capture: true });

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (!button) return;
  if ("opens" in button.dataset) document.getElementById(button.dataset.opens).showModal();
  if ("closes" in button.dataset) button.closest("dialog").close();
  if ("copies" in button.dataset) copy(button);
});
