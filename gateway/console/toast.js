// Short notes at the foot of the page, some with an Undo.

import { button, failure, h } from "./dom.js";
import { ignoreSecondClick } from "./steady.js";

const TOAST_MS = 15_000;
const MOST_TOASTS = 3;

/**
 * Each stays for its own time, so that one Undo does not take the place of another.
 * @param {import("./dom.js").Children} children
 */
export function toast(...children) {
  const [place, own] = [/** @type {HTMLElement} */ (document.getElementById("toast")), h("div", {}, children)];
  const lasting = [...place.children].filter((one) => one.querySelector("button")).slice(1 - MOST_TOASTS);
  place.replaceChildren(...lasting, own);
  setTimeout(() => own.remove(), TOAST_MS);
}

/**
 * @param {string} text
 * @param {() => Promise<unknown>} undo
 */
export function toastWithUndo(text, undo) {
  /** @param {Event} event */
  function onclick(event) {
    ignoreSecondClick();
    /** @type {HTMLElement} */ (event.currentTarget).parentElement?.remove();
    undo().then(
      () => toast("Undone."),
      (error) => toast(failure(error)),
    );
  }
  toast(h("span", {}, text), button("Undo", onclick));
}
