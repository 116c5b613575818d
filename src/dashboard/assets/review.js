// The review queue's keys, and the blurred pictures.

import { element, find, pause } from "./common.js";

/** After a decision the next scan takes the same place, and a second press or click must not decide on it unseen. */
const SETTLE_MS = 900;

function explain(image) {
  const note = element("p", { class: "empty" }, "The picture cannot be shown now. Reload the page to try again.");
  image.closest?.(".picture")?.replaceWith(note);
}

document.addEventListener("error", ({ target }) => explain(target), { capture: true });
document.querySelectorAll(".picture img").forEach((image) => image.complete && image.currentSrc && image.naturalWidth === 0 && explain(image));
document.addEventListener("click", ({ target }) => {
  const picture = target.closest(".picture");
  if (picture) picture.ariaPressed = String(picture.ariaPressed !== "true");
});

document.addEventListener("keydown", (event) => {
  // A key that is held down must not decide on scans that nobody has seen.
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("textarea, input")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const controls = [...document.querySelectorAll("[aria-keyshortcuts]")];
  const control = controls.find((control) => control.ariaKeyShortcuts === event.key.toLowerCase());
  if (!control) return;
  event.preventDefault();
  if (control.matches("textarea")) control.focus();
  else control.click();
});

if (find("#item") && find("#done")) {
  const buttons = document.querySelectorAll(".deciding button");
  buttons.forEach((button) => (button.disabled = true));
  pause(SETTLE_MS).then(() => buttons.forEach((button) => (button.disabled = false)));
}
