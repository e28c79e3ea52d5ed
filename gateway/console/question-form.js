// Writes a rule's query from a question and its blanks, and recognises a query that was written so.

import { byPlace } from "./devices.js";
import { address, card, field, h, select } from "./dom.js";
import { fitsHoursForm, hoursForm } from "./hours.js";
import { placeCondition, withOption } from "./query-text.js";
import { ALL_QUESTIONS, QUESTIONS } from "./questions.js";
import { floorName } from "./words.js";

const ROOM = "(?<room>room~?(?:, floor~?)?)";

/** @typedef {import("./questions.js").RuleQuestion} RuleQuestion */
/** @typedef {{question: RuleQuestion, values: Record<string, string | undefined>}} Filled `values` also has `where` and `when`. */

/**
 * Two floors may each have an Office. But grouping by floor leaves out the rooms that have none.
 * @param {Place[]} places
 */
function needsFloor(places) {
  const rooms = places.filter(({ room }) => room);
  return rooms.length > 0 && (rooms.every(({ floor }) => floor) || byPlace(rooms, "room").length < rooms.length);
}

/**
 * @param {Filled} filled
 * @param {Places} places
 * @param {boolean} setsDevices
 */
export function compose({ question, values }, { terms, rooms }, setsDevices) {
  const room = values.room ?? (needsFloor(rooms) ? `${terms.room}, ${terms.floor}` : terms.room);
  /** @type {Record<string, string | undefined>} */
  const all = { floor: terms.floor, by: setsDevices ? ` by ${room}` : "", ...values, room };
  const query = question.query.replace(/\{(\w+)\}/g, (_, name) => all[name] ?? question.blanks[name]?.value ?? "");
  return values.when ? withOption(query, "when", values.when) : query;
}

/**
 * @param {Places} places
 * @returns {[condition: string, label: string][]}
 */
function placeOptions({ rooms, terms }) {
  const options = byPlace(rooms, "floor").flatMap(([floor, own]) => {
    const whole = floor === null ? [] : [{ floor, room: null }];
    return [...whole, ...own.filter(({ room }) => room)].map((place) => {
      const label = [place.floor && floorName(place.floor), place.room].filter(Boolean).join(": ");
      return /** @type {[string, string]} */ ([placeCondition(place, terms), label]);
    });
  });
  return [["", "Everywhere"], ...options];
}

/**
 * @param {Rule} rule
 * @param {Places} places
 * @returns {Filled | undefined}
 */
export function recognise({ query, action }, places) {
  const [, rest = query, when = ""] = /^(.*); when=([^;]*)$/.exec(query) ?? [];
  const conditions = placeOptions(places).map(([condition]) => condition);
  const escaped = (/** @type {string} */ text) => text.replace(/[.*+?^$()|[\]\\{}]/g, "\\$&");
  const candidates = ALL_QUESTIONS.map((question) => {
    const parts = question.query.split(/\{(\w+)\}/).map((part, at) => {
      const blank = question.blanks[part];
      if (at % 2 === 0) return escaped(part);
      if (part === "where") return "(?<where>(?:, .+?)?)";
      if (!blank) return { by: `(?: by ${ROOM})?`, room: ROOM }[part] ?? "floor~?";
      return `(?<${part}>${blank.options?.map(([value]) => escaped(value)).join("|") ?? "[-\\d.]*"})`;
    });
    const found = new RegExp(`^${parts.join("")}$`).exec(rest);
    return found && { question, values: /** @type {Filled["values"]} */ ({ ...found.groups, when }) };
  });
  const setsDevices = action.some((one) => one.set !== undefined);
  /** @param {Filled | null} filled */
  const isExact = (filled) =>
    filled &&
    fitsHoursForm(when) &&
    conditions.includes(filled.values.where ?? "") &&
    compose(filled, places, setsDevices) === query;
  return candidates.find(isExact) ?? undefined;
}

/**
 * @param {Filled} filled
 * @param {Places} places
 * @param {Session} session
 */
export function questionForm({ question, values }, places, session) {
  const blanks = Object.entries(question.blanks).map(([name, { label, value, unit, min, options }]) => {
    const own = values[name] ?? value;
    const control = options
      ? select(options, own)
      : h("input", { type: "number", step: "any", required: true, min, value: own });
    return { name, control, element: field(unit ? `${label} (${unit})` : label, control) };
  });
  const [where, hours] = [select(placeOptions(places), values.where ?? ""), hoursForm(values.when ?? "", session)];
  const isReport = question.query.includes("every=");
  const element = h(
    "div",
    { class: "stack" },
    h("p", {}, question.about),
    h(
      "div",
      { class: "blanks" },
      blanks.map(({ element }) => element),
    ),
    field("Where", where),
    (!isReport || values.when) && hours.element,
  );
  const [limit, clear, unit] = ["limit", "clear", "unit"].map(
    (name) => blanks.find((one) => one.name === name)?.control,
  );
  unit?.addEventListener("input", () => {
    const degrees = Number(limit?.value);
    if (limit?.value)
      limit.value = String(Math.round(10 * (unit.value === "°F" ? 1.8 * degrees + 32 : (degrees - 32) / 1.8)) / 10);
  });

  /** @param {boolean} setsDevices */
  function read(setsDevices) {
    clear?.setCustomValidity(Number(clear.value) > Number(limit?.value) ? "It must end below where it begins." : "");
    const filled = Object.fromEntries(blanks.map(({ name, control }) => [name, control.value]));
    return compose({ question, values: { ...filled, where: where.value, when: hours.read() } }, places, setsDevices);
  }
  return { element, read, where: () => where.value };
}

/** @param {HTMLElement} root */
export function showQuestions(root) {
  const link = (/** @type {string} */ question, /** @type {string} */ title, /** @type {string} */ about) =>
    h(
      "li",
      {},
      h("a", { class: "tile", href: address("rule", { question }) }, h("b", {}, title), h("small", {}, about)),
    );
  const tiles = (/** @type {HTMLElement[]} */ links) => h("ul", { class: "question-tiles" }, links);
  root.append(
    h("h1", {}, "New rule"),
    h("p", { class: "lead" }, "What do you want to know about?"),
    ...QUESTIONS.map(([heading, own]) =>
      card(heading, null, tiles(own.map(({ id, title, about }) => link(id, title, about)))),
    ),
    card("Something else", null, tiles([link("other", "Write a query", "Anything that the query language can say.")])),
  );
}
