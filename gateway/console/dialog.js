// A form in a dialog, which stays open with the gateway's reason if that refuses it.

import { button, failure, h, show } from "./dom.js";
import { ignoreSecondClick } from "./steady.js";

/**
 * @param {import("./dom.js").Child} title
 * @param {import("./dom.js").Child} content
 * @param {string} verb On the button that submits it.
 * @param {() => Promise<unknown>} submit
 * @returns That button.
 */
export function openDialog(title, content, verb, submit) {
  const [fault, confirm] = [h("div"), h("button", { class: "primary" }, verb)];

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = true;
    submit().then(
      () => (ignoreSecondClick(), dialog.close()),
      (error) => ((confirm.disabled = false), show(fault, failure(error))),
    );
  }

  const cancel = button("Cancel", () => (ignoreSecondClick(), dialog.close()));
  const form = h(
    "form",
    { class: "stack", onsubmit },
    h("h2", { id: "dialog-title" }, title),
    content,
    fault,
    h("div", { class: "buttons" }, confirm, cancel),
  );
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-labelledby": "dialog-title", onclose: () => dialog.remove() }, form);
  document.querySelector("main")?.append(dialog);
  ignoreSecondClick();
  dialog.showModal();
  // With nothing to fill in, a stray Enter must not confirm.
  if (document.activeElement === confirm) cancel.focus();
  return confirm;
}
