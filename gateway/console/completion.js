// What could be typed next, from the words that this site has.

import { masked, quoted, typedUnit } from "./query-text.js";
import { counted } from "./words.js";

/** @typedef {{text: string, detail: string, from: number}} Completion It takes the place of the text from `from` to the caret. */
/** @typedef {{site: Suggestions, quantities: Quantity[]}} Vocabulary */
/** @typedef {[text: string, detail: string]} Offer */

const MOST = 8;
/** `volume` by itself may be a loudspeaker's. */
const SPELLINGS = new Map([
  ["pm2_5", "pm2.5"],
  ["volume", "volume total"],
  ["temperature_setpoint", "setpoint"],
]);

/** @type {Offer[]} */
const OPTIONS = [
  ["on=change", "only when it starts or stops"],
  ["min=0.7", "only closer names"],
  ["recent=10 min", "use a device's other recent readings too"],
  ["format=value", "the bare value"],
  ["since=1 h", "the past first, then live"],
];
/** @type {Offer[]} */
const ORDERINGS = [
  ["> ", "above"],
  ["< ", "below"],
  ["= ", "equal to"],
  ["as ", "every reading, in a unit of yours"],
];
/** @type {Offer[]} */
const EQUALITIES = [
  ["= ", "is"],
  ["!= ", "is not"],
];
/** @type {Offer[]} */
const ENDINGS = [
  ["for 10 min", "once it has lasted"],
  ["and ", "and something else"],
  ["or ", "or something else"],
];

/** @type {Offer[]} */
const AFTER_OFFLINE = [
  ["for 10 min", "once it has lasted"],
  ["by room", "for each room"],
];

/** @param {string} text */
const plain = (text) => text.toLowerCase().replace(/[\s_.~"°]/g, "");

/** @param {string} name */
export const term = (name) => `${quoted(SPELLINGS.get(name) ?? name.replaceAll("_", " "))}~`;

/**
 * @param {string} before The text before the caret.
 * @param {Vocabulary} vocabulary
 * @returns {Completion[]}
 */
export function completions(before, { site, quantities }) {
  const start = [...masked(before).matchAll(/[,(;@)]|\b(?:and|or|not|by)\s/gi)].pop();
  const clause = before.slice(start ? start.index + start[0].length : 0).trimStart();
  /**
   * Those that start with what has been typed come first.
   * @param {string} typed
   * @param {Offer[]} offers
   */
  const offer = (typed, offers) => {
    const position = (/** @type {Offer} */ [text]) => plain(text).indexOf(plain(typed));
    const fitting = offers.filter((one) => position(one) >= 0 && one[0].trim() !== typed.trim());
    fitting.sort((a, b) => Math.sign(position(a)) - Math.sign(position(b)));
    return fitting.slice(0, MOST).map(([text, detail]) => ({ text, detail, from: before.length - typed.length }));
  };
  if (start?.[0] === ";") return offer(clause, OPTIONS);
  if (start?.[0] === "@")
    return offer(
      clause,
      site.tags.map((tag) => [quoted(tag.name), counted(tag.devices, "device")]),
    );
  if (/^\s*offline\s*\(.*\) $/i.test(before)) return offer("", AFTER_OFFLINE);
  if (start?.[0] === ")") {
    return before.endsWith(") ")
      ? offer("", [
          ["while (", "at the same time"],
          ["then (", "and afterwards"],
          ["by room", "for each room"],
          ["for 10 min", "once it has lasted"],
        ])
      : [];
  }

  const [, name = clause, operator, value = ""] = /^(.+?)\s*(<=|>=|!=|[<>=]|\bas\s)\s*(.*)$/.exec(clause) ?? [];
  const isNamed = (/** @type {{name: string}} */ one) => [one.name, term(one.name)].map(plain).includes(plain(name));
  const [quantity, field] = [quantities.find(isNamed), site.fields.find(isNamed)];
  /** @type {Offer[]} */
  const units = (quantity?.units ?? []).map((unit) => [typedUnit(unit), "unit"]);
  if (operator === undefined && /\s$/.test(clause) && (quantity ?? field ?? clause.includes("~"))) {
    return offer("", quantity?.is_flag || (!quantity && field?.values.length) ? EQUALITIES : ORDERINGS);
  } else if (operator === undefined) {
    /** @type {Offer[]} */
    const measured = site.quantities.map((one) => [term(one.name), counted(one.devices, "device")]);
    /** @type {Offer[]} */
    const named = site.fields.map((one) => [
      quoted(one.name.toLowerCase()),
      one.values.length ? `such as ${one.values[0]}` : counted(one.devices, "device"),
    ]);
    const isPlace = (/** @type {Offer} */ [text]) => text === "floor" || text === "room";
    const [places, others] = [named.filter(isPlace), named.filter((one) => !isPlace(one))];
    const all = start ? [...places, ...measured, ...others] : [...measured, ...places, ...others];
    const offers = all.map(([text, detail]) => /** @type {Offer} */ ([`${text} `, detail]));
    if (!start) offers.push(["offline(", "devices that have gone offline"]);
    else if (/^\s*offline\s*\(\s*\*?$/i.test(before)) offers.unshift(["*) ", "any device"]);
    return offer(clause, offers);
  } else if (operator.startsWith("as")) {
    return offer(value, units);
  }

  const [, unit] = /^-?[\d.]+\s+(.*)$/.exec(value) ?? [];
  if (unit !== undefined && units.length && !/\S\s$/.test(unit)) return offer(unit, units);
  const truths = quantity?.name === "contact" ? ["open", "closed"] : ["true", "false"];
  const known = quantity?.is_flag
    ? truths
    : [...(field?.values ?? [])].sort((a, b) => a.localeCompare(b, [], { numeric: true }));
  const found = offer(
    value,
    known.map((text) => [quoted(text), ""]),
  );
  return found.length || !/\S\s$/.test(value) || /\bfor\b/i.test(value) ? found : offer("", ENDINGS);
}
