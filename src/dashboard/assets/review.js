// The review queue's keys, and its blurred picture.

import { element, find } from "./common.js";

const picture = find("#picture");
if (picture) {
  const image = find("img", picture);
  const explain = () =>
    picture.replaceWith(element("p", { class: "empty" }, "The picture cannot be shown now. Reload the page to try again."));
  image.addEventListener("error", explain);
  if (image.complete && image.naturalWidth === 0) explain();
  picture.addEventListener("click", () => (picture.ariaPressed = String(picture.ariaPressed !== "true")));
}

document.addEventListener("keydown", (event) => {
  // A key that is held down must not decide on scans that nobody has seen.
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || !find("#item")) return;
  if (event.target.matches("textarea")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const controls = [...document.querySelectorAll("[aria-keyshortcuts]")];
  const control = controls.find((it) => it.ariaKeyShortcuts === event.key.toLowerCase());
  if (!control) return;
  event.preventDefault();
  if (control.matches("textarea")) control.focus();
  else control.click();
});
