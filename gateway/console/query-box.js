// Where a query is typed: it offers what could follow, and shows an error where it is.

import { Refusal, get, quantities } from "./api.js";
import { completions } from "./completion.js";
import { h, sentence, show } from "./dom.js";

/** A half-typed query is not called wrong at once. */
const SETTLING_MS = 250;

/** @param {unknown} error */
export const withoutColumn = (error) =>
  String(error instanceof Error ? error.message : error).replace(/^column \d+: /, "");

/**
 * @param {string} label
 * @param {string} text
 * @param {AbortSignal} signal
 * @param {(query: string) => unknown} onchange
 */
export function queryBox(label, text, signal, onchange) {
  /** @type {import("./completion.js").Vocabulary} */
  const vocabulary = { site: { devices: 0, quantities: [], fields: [], tags: [] }, quantities: [] };
  /** @type {import("./completion.js").Completion[]} */
  let offered = [];
  let chosen = -1;
  let timer = 0;

  const list = h("ul", { id: "offers", role: "listbox", "aria-label": "Suggestions", hidden: true });
  const fault = h("div", { id: "query-fault", role: "alert" });
  const input = h("input", {
    id: "query",
    value: text,
    role: "combobox",
    "aria-label": label,
    "aria-autocomplete": "list",
    "aria-controls": "offers",
    "aria-expanded": "false",
    "aria-describedby": "query-fault",
    placeholder: "temperature~ > 26 °C",
    autocomplete: "off",
    autocapitalize: "none",
    spellcheck: "false",
    enterkeyhint: "search",
    oninput: changed,
    onclick: suggest,
    onblur: () => offer([]),
    onkeydown: (event) => press(/** @type {KeyboardEvent} */ (event)),
  });

  function changed() {
    suggest();
    clearTimeout(timer);
    timer = setTimeout(() => signal.aborted || onchange(input.value.trim()), SETTLING_MS);
  }

  function suggest() {
    offer(completions(input.value.slice(0, input.selectionStart ?? 0), vocabulary));
  }

  /** @param {typeof offered} completions */
  function offer(completions, highlighted = -1) {
    [offered, chosen] = [completions, highlighted];
    list.hidden = offered.length === 0;
    input.ariaExpanded = String(!list.hidden);
    if (chosen < 0) input.removeAttribute("aria-activedescendant");
    else input.setAttribute("aria-activedescendant", `offer-${chosen}`);
    const options = offered.map(({ text, detail }, index) => {
      // On the way down, before the input loses the focus.
      const onmousedown = (/** @type {Event} */ event) => (event.preventDefault(), take(index));
      const attributes = {
        id: `offer-${index}`,
        role: "option",
        "aria-selected": String(index === chosen),
        onmousedown,
      };
      return h("li", attributes, h("code", {}, text), h("small", {}, detail));
    });
    show(list, options);
  }

  /** @param {number} index */
  function take(index) {
    const { text = "", from = 0 } = offered[index] ?? {};
    const gap = /[^\s(@]$/.test(input.value.slice(0, from)) ? " " : "";
    const caret = input.selectionStart ?? 0;
    const restOfWord = /^[\p{L}\p{N}_~]*/u.exec(input.value.slice(caret))?.[0] ?? "";
    input.setRangeText(gap + text, from, caret + restOfWord.length, "end");
    changed();
  }

  /** @param {KeyboardEvent} event */
  function press(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      if (list.hidden) suggest();
      offer(
        offered,
        offered.length ? ((chosen < 0 && step < 0 ? 0 : chosen) + step + offered.length) % offered.length : -1,
      );
    } else if (event.key === "Enter" && chosen >= 0) {
      take(chosen);
    } else if (event.key === "Enter" || event.key === "Escape") {
      offer([]);
    } else {
      return;
    }
    event.preventDefault();
  }

  /** @param {unknown} error `null` takes the last one away. */
  function complain(error) {
    input.ariaInvalid = String(error !== null);
    if (!(error instanceof Error)) return show(fault);
    const [letters, at] = [[...input.value.trim()], ((error instanceof Refusal && error.column) || 0) - 1];
    // The suggestions hide an error in the word that they would complete, and give way to one before it.
    if (letters.slice(0, Math.max(at, 0)).join("").length < (offered[0]?.from ?? 0) - 1) offer([]);
    const word = /^\S*/u.exec(letters.slice(at).join(""))?.[0] ?? "";
    const place =
      at >= 0 &&
      h(
        "pre",
        {},
        letters.slice(0, at).join(""),
        h("mark", {}, word || " "),
        letters.slice(at).join("").slice(word.length),
      );
    show(fault, h("div", { class: "notice bad" }, place, sentence(withoutColumn(error))));
  }

  /** @type {Promise<Suggestions>} */
  const site = get("suggestions", {}, signal);
  const loaded = Promise.all([site, quantities()]).then(
    ([site, quantities]) => Object.assign(vocabulary, { site, quantities }),
    () => vocabulary,
  );
  return {
    element: h("div", { class: "query-box" }, h("div", {}, input, list), fault),
    input,
    loaded,
    complain,
    /** @param {string} query */
    set(query) {
      clearTimeout(timer);
      input.value = query;
      onchange(query);
    },
  };
}
