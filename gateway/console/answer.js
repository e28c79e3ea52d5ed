// Shows which devices an answer in the review would change, and to what, before it is saved.

import { get, send } from "./api.js";
import { describe, saveAll } from "./correction.js";
import { openDialog } from "./dialog.js";
import { empty, failure, h, show } from "./dom.js";
import { deviceName } from "./labels.js";
import { amount, capitalised, counted, number, quantityName } from "./words.js";

/** @typedef {Question["members"][number]} Member */

/** @param {Member} member */
const keyOf = ({ topic, source }) => source ?? topic;

/** The overrides file has `?` for a `*`. */
const stored = (/** @type {string} */ text) => text.replaceAll("*", "?");

/**
 * The corrections that give an answer, and those that undo it.
 * @param {Question} question
 * @param {(earlier: Change) => Change} answer
 * @param {{isForModel: boolean, leftOut: Set<string>, saved: Correction[]}} choices
 * @returns {[Correction[], Correction[]]}
 */
function plan({ path, members, model }, answer, { isForModel, leftOut, saved }) {
  const own = saved.filter((one) => one.path === stored(path));
  if (isForModel && model) {
    return [[{ ...answer({}), path, model: { ...model, except: [...leftOut] } }], [{ path, model }]];
  }
  const byMember = new Map(own.flatMap((one) => one.topics?.map((topic) => [`${topic}#${one.source}`, one]) ?? []));
  const earlierOf = (/** @type {Member} */ { topic, source }) => byMember.get(`${stored(topic)}#${source}`);
  const chosen = members.filter((member) => !leftOut.has(keyOf(member)));
  const groups = [...Map.groupBy(chosen, (member) => earlierOf(member)).entries()].flatMap(([earlier, alike]) =>
    [...Map.groupBy(alike, (member) => member.source)].map(([source, same]) => ({
      earlier: earlier ?? {},
      scope: { path, source, topics: same.map(({ topic }) => topic) },
    })),
  );
  return [
    groups.map(({ earlier, scope }) => ({ ...answer(earlier), ...scope })),
    groups.map(({ earlier, scope }) => ({ ...earlier, ...scope })),
  ];
}

/**
 * @param {Outcome | null} outcome
 * @param {Outcome | null} other
 */
function said(outcome, other) {
  if (!outcome) return "ignored";
  const { quantity, value, unit, doubt } = outcome;
  if (doubt === "withheld") return `withheld (sent ${amount(value)})`;
  const name = quantity && quantity !== other?.quantity ? `${quantityName(quantity)} ` : "";
  return value === null ? "no valid value" : name + amount(value, unit);
}

/**
 * A device that does not belong is likeliest to be far from the others, so those come first.
 * @param {Changed[]} changes
 */
function oddestFirst(changes) {
  const value = (/** @type {Changed} */ { after }) => (typeof after?.value === "number" ? after.value : NaN);
  const numbers = changes.map(value).filter(Number.isFinite);
  const median = numbers.sort((a, b) => a - b)[numbers.length >> 1] ?? 0;
  const distance = (/** @type {Changed} */ one) =>
    one.after?.value === null ? Number.MAX_VALUE : Math.abs(value(one) - median) || 0;
  return changes.toSorted((a, b) => distance(b) - distance(a));
}

/**
 * @param {Question} question
 * @param {Change} change
 * @param {boolean} isWhole
 * @param {import("./correction.js").Setting} setting
 */
export async function confirmAnswer(question, change, isWhole, setting) {
  const { name, model, members, count } = question;
  /** @type {{corrections: Correction[]}} */
  const { corrections: saved } = await get("corrections");
  const answer = (/** @type {Change} */ earlier) => (isWhole ? change : { ...earlier, ...change });
  const forModel = h("input", { type: "checkbox", onchange: load });
  const [list, tally] = [h("div", { id: "members" }), h("p", { role: "status" })];
  /** @type {Set<string>} */
  const leftOut = new Set();
  /** @type {{count: number, changes: Changed[]}} */
  let reach = { count: 0, changes: [] };

  function drawTally() {
    const reached = reach.count - reach.changes.filter((one) => leftOut.has(keyOf(one))).length;
    const unlisted = forModel.checked ? reach.count - reach.changes.length : 0;
    const unreached = forModel.checked ? 0 : count - members.length;
    confirm.disabled = reached === 0;
    show(
      tally,
      h("b", {}, `It changes ${counted(reached, "device")}.`),
      reach.count > 1 && " Untick any that is different. The most unusual come first.",
      unlisted > 0 && ` ${number(unlisted)} of them are not listed.`,
      unreached > 0 && ` ${number(unreached)} more will be asked about next.`,
    );
  }

  /** @param {Changed} one */
  function row(one) {
    const onchange = () => (box.checked ? leftOut.delete(keyOf(one)) : leftOut.add(keyOf(one)), drawTally());
    /** @type {HTMLInputElement} */
    const box = h("input", { type: "checkbox", checked: !leftOut.has(keyOf(one)), onchange });
    const who = h("span", { class: "source" }, one.name ?? one.device, one.room && h("small", {}, ` ${one.room}`));
    const what = h("small", {}, `${said(one.before, one.after)} → `, h("b", {}, said(one.after, one.before)));
    return h("li", {}, h("label", { class: "check" }, box, h("span", { class: "member" }, who, what)));
  }

  async function load() {
    const isForModel = forModel.checked;
    confirm.disabled = true;
    list.replaceChildren(empty("Reading the devices' last messages…"));
    try {
      const [all] = plan(question, answer, { isForModel, leftOut: new Set(), saved });
      /** @type {typeof reach} */
      const found = await send("POST", "corrections/trial", all);
      if (isForModel !== forModel.checked) return;
      reach = found;
      list.replaceChildren(h("ul", { class: "rows scrolling" }, oddestFirst(reach.changes).map(row)));
      drawTally();
    } catch (error) {
      list.replaceChildren(failure(error));
    }
  }

  // A second answer for the model would take the place of the first, also on the devices that are left out of it.
  const isAnswered = saved.some(
    (one) =>
      one.path === stored(question.path) &&
      one.model?.topic === model?.topic &&
      `${one.model?.with}` === `${model?.with}`,
  );
  const future =
    model &&
    !isAnswered &&
    h("span", {}, "Also for future devices of this model", h("small", { class: "block" }, modelText(model)));
  const reason = model ? "Their model has an answer already" : "Nothing tells their model from others";
  const content = [
    h("p", {}, capitalised(describe(change)), "."),
    future
      ? h("label", { class: "check" }, forModel, future)
      : h("small", {}, `${reason}, so this is for these devices alone.`),
    tally,
    list,
  ];
  const confirm = openDialog(["Correct ", h("code", {}, name)], content, "Apply", () =>
    saveAll(...plan(question, answer, { isForModel: forModel.checked, leftOut, saved }), setting),
  );
  void load();
}

/** @param {string[]} keys Topics or sources. */
export function namesOf(keys) {
  const named = keys.slice(0, 3).map((key, at) => [at > 0 && "; ", deviceName(key)]);
  return [named, keys.length > named.length && ` and ${number(keys.length - named.length)} more`];
}

/** @param {Model} model */
export function modelText({ topic, with: keys, except }) {
  return [
    "Any device on ",
    h("code", {}, topic),
    keys.length > 0 && ` that also sends ${keys.join(", ")}`,
    except.length > 0 && [", except for ", namesOf(except)],
  ];
}
