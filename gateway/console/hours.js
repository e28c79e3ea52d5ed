// The hours in which a rule acts, as a form for `when=`.

import { field, h, select } from "./dom.js";
import { capitalised } from "./words.js";

const DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const DAY = `(?:${DAYS.join("|")})`;
const SPELLING = new RegExp(`^(not )?((?:${DAY}(?:-${DAY})?(?:, )?)*) ?(?:(\\d\\d:\\d\\d)-(\\d\\d:\\d\\d))?$`);

/** @param {string} text */
export const fitsHoursForm = (text) => SPELLING.test(text);

/**
 * @param {string} text Empty for all hours.
 * @param {Session} session
 */
export function hoursForm(text, { zone }) {
  const [, not, days = "", from = "", until = ""] = SPELLING.exec(text || "mon-fri 08:00-18:00") ?? [];
  const ranges = days.split(", ").map((range) => range.split("-").map((day) => DAYS.indexOf(day)));
  const isListed = (/** @type {number} */ day) =>
    ranges.some(([first = -1, last = first]) => (day - first + 7) % 7 <= (last - first + 7) % 7);
  const boxes = DAYS.map((_, day) => h("input", { type: "checkbox", checked: !days || isListed(day) }));
  const [start, end] = [h("input", { type: "time", value: from }), h("input", { type: "time", value: until })];
  const mode = select(
    [
      ["always", "At any time"],
      ["only", "Only in these hours"],
      ["not", "Only outside these hours"],
    ],
    !text ? "always" : not ? "not" : "only",
  );
  const labels = boxes.map((box, day) => h("label", { class: "check" }, box, capitalised(DAYS[day] ?? "")));
  const details = h(
    "div",
    { class: "stack" },
    h("div", { class: "days", role: "group", "aria-label": "Days" }, labels),
    h("div", { class: "pair-of-fields" }, field("From", start), field("Until", end)),
    h("small", {}, `Leave both empty for whole days. Times are the building's${zone ? ` (${zone})` : ""}.`),
  );

  /** Also marks what is wrong in the form. */
  function read() {
    const [isOff, marks] = [mode.value === "always", boxes.map((box) => (box.checked ? "x" : " ")).join("")];
    const runs = [...marks.matchAll(/x+/g)].map(({ 0: run, index }) =>
      run.length > 1 ? `${DAYS[index]}-${DAYS[index + run.length - 1]}` : DAYS[index],
    );
    const times = start.value && end.value && `${start.value}-${end.value}`;
    const isUneven = !start.value !== !end.value || (start.value !== "" && start.value === end.value);
    details.hidden = isOff;
    boxes[0]?.setCustomValidity(!isOff && runs.length === 0 ? "Choose at least one day." : "");
    end.setCustomValidity(!isOff && isUneven ? "Give two different times, or leave both empty." : "");
    const spans = [!(times && marks === "xxxxxxx") && runs.join(", "), times].filter(Boolean).join(" ");
    return isOff ? "" : `${mode.value === "not" ? "not " : ""}${spans}`;
  }

  read();
  return { element: h("div", { class: "stack" }, field("Hours", mode), details), read };
}
