// Corrects a field: with one click where the choices are few, and otherwise in a dialog.

import { send } from "./api.js";
import { openDialog } from "./dialog.js";
import { button, failure, field, h, select } from "./dom.js";
import { ignoreSecondClick } from "./steady.js";
import { toast, toastWithUndo } from "./toast.js";
import { quantityName, savedNote } from "./words.js";

/** @typedef {{quantities: Quantity[], session: Session, done: () => unknown}} Setting */
/** @typedef {(change: Change, isWhole: boolean) => Promise<unknown>} Apply A change that is not whole adds to the earlier correction. */

const OTHER_UNITS = 2;

/** @type {[role: string, label: string][]} */
const ROLES = [
  ["", "What its name says"],
  ["room", "The room's air"],
  ["outdoor", "The air outside"],
  ["fridge", "A fridge"],
  ["freezer", "A freezer"],
  ["hot water", "Hot water"],
  ["supply", "A supply pipe or duct"],
  ["return", "A return pipe or duct"],
];
/** @type {Record<string, string>} */
const FRACTIONS = { 0.1: "tenths", 0.01: "hundredths", 0.001: "thousandths" };
/** @type {Record<string, string>} */
const ONE_UNIT = { "°C": "a degree", A: "an amp", V: "a volt", W: "a watt" };

/**
 * @param {Answer} answer
 * @param {boolean} namesQuantity Whether what it measures is in doubt too.
 */
function answerLabel({ quantity, unit, scale }, namesQuantity) {
  if (quantity === "none") return "It is no measurement";
  if (!unit) return `It reports ${quantityName(quantity)}${scale ? `, times ${scale}` : ""}`;
  const fraction = scale && FRACTIONS[scale];
  const step = fraction
    ? `${fraction} of ${ONE_UNIT[unit] ?? `a ${unit}`}`
    : scale
      ? `steps of ${scale} ${unit}`
      : unit;
  return `It is ${namesQuantity ? `${quantityName(quantity)} ` : ""}in ${step}`;
}

/**
 * What a withheld reading would be a measurement of.
 * @param {Withheld | undefined} withheld
 */
export const likelyQuantity = (withheld) => withheld?.likely.find((one) => one.quantity !== "none")?.quantity;

/**
 * @param {Correction} correction
 * @param {Correction | undefined} earlier What undoing brings back.
 * @param {Setting} setting
 */
export async function save(correction, earlier, setting) {
  const { topics, source, model, path } = correction;
  await saveAll([correction], [{ ...earlier, topics, source, model, path }], setting);
}

/**
 * @param {Correction[]} corrections
 * @param {Correction[]} undoing
 * @param {Setting} setting
 */
export async function saveAll(corrections, undoing, { session, done }) {
  ignoreSecondClick();
  await send("PUT", "corrections", corrections);
  ignoreSecondClick();
  const name = corrections[0]?.path;
  toastWithUndo(`${name ? `${name}: ` : ""}${savedNote(session)}`, () =>
    send("PUT", "corrections", undoing).then(done),
  );
  done();
}

/**
 * @param {Doubted} subject
 * @param {Setting} setting
 * @param {Apply} apply
 */
export function correctionButtons(subject, setting, apply) {
  const { name, quantity, unit, doubt, minor, withheld } = subject;
  const quick = (/** @type {string} */ label, /** @type {Change} */ change, attributes = {}) =>
    button(label, () => apply(change, false).catch((error) => toast(failure(error))), attributes);
  const other = (/** @type {string} */ label) => button(label, () => ask(subject, setting, apply), { class: "quiet" });
  const units = setting.quantities.find((one) => one.name === quantity)?.units ?? [];
  /** @type {import("./dom.js").Child} */
  let buttons = other("Correct…");
  if (withheld) {
    const namesQuantity = withheld.likely.some((one) => one.quantity === "none");
    // An answer is complete: the guess's scale must not outlive it.
    const answers = withheld.likely.map((answer) =>
      quick(answerLabel(answer, namesQuantity), { scale: undefined, offset: undefined, ...answer }),
    );
    buttons = [answers, other("Other…")];
  } else if (doubt === "guessed_unit" && unit) {
    const alternatives = units.filter((one) => one !== unit).slice(0, minor ? 0 : OTHER_UNITS);
    buttons = [
      quick(`${unit} is right`, { unit }),
      alternatives.map((one) => quick(`It is ${one}`, { unit: one })),
      other("Other…"),
    ];
  } else if (doubt && !minor) {
    buttons = [
      button("It measures…", () => ask(subject, setting, apply)),
      quick("Fine as it is", { quantity: "none" }),
      quick("Ignore", { ignore: true }, { class: "quiet" }),
    ];
  }
  return h("div", { class: "buttons", role: "group", "aria-label": `Correct ${name}` }, buttons);
}

/**
 * @param {Doubted} subject
 * @param {Setting} setting
 * @param {Apply} apply
 */
function ask({ name, quantity, unit, withheld, inverted, scaling, role }, setting, apply) {
  quantity ??= likelyQuantity(withheld) ?? null;
  /** @type {[string, string][]} */
  const names = setting.quantities.map((one) => [one.name, quantityName(one.name)]);
  const kind = select(
    [["none", "no measurement"], ...names.sort((a, b) => a[1].localeCompare(b[1]))],
    quantity ?? "none",
    { onchange: draw },
  );
  const scale = h("input", { type: "number", step: "any", value: scaling?.scale, placeholder: "1" });
  const [invert, ignore] = [h("input", { type: "checkbox", checked: inverted }), h("input", { type: "checkbox" })];
  const isListed = !role || ROLES.some(([value]) => value === role);
  const roles = select(isListed ? ROLES : [...ROLES, [role, role]], role ?? "");
  const hasRoles = () => ["temperature", "humidity"].includes(kind.value);
  const details = h("div", { class: "stack" });
  let units = h("select");
  const chosen = () => setting.quantities.find((one) => one.name === kind.value);

  function draw() {
    const offered = [...new Set([...(chosen()?.units ?? []), ...(kind.value === quantity && unit ? [unit] : [])])];
    units = select(
      offered.map((one) => [one, one]),
      unit ?? "",
    );
    details.replaceChildren(
      offered.length ? field("The device sends it in", units) : "",
      hasRoles()
        ? field("It is that of", roles, "Only a room's air counts for the overview and for rules about rooms.")
        : "",
      chosen()?.is_flag
        ? h("label", { class: "check" }, invert, "The device says it the other way round")
        : field("Multiply it by", scale, "Such as 0.1, if the device sends 215 for 21.5."),
    );
  }

  function submit() {
    /** @type {Change} */
    const measure = chosen()?.is_flag
      ? { invert: invert.checked }
      : {
          unit: units.value || undefined,
          scale: scale.value ? scale.valueAsNumber : undefined,
          offset: scaling?.offset,
          role: (hasRoles() ? roles.value : role) || undefined,
        };
    const change = ignore.checked ? { ignore: true } : { quantity: kind.value, ...measure };
    return apply(change, true);
  }

  draw();
  const content = [
    field("It measures", kind),
    details,
    h("label", { class: "check" }, ignore, "Ignore this field altogether"),
  ];
  openDialog(["Correct ", h("code", {}, name)], content, "Save", submit);
}

/** @param {Change} change */
export function describe({ quantity, role, unit, scale, offset, invert, ignore }) {
  const parts = [
    ignore && "ignored",
    quantity && (quantity === "none" ? "no measurement" : quantityName(quantity)),
    role,
    unit && `sent in ${unit}`,
    scale && `times ${scale}`,
    offset && `plus ${offset}`,
    invert && "the other way round",
  ];
  return parts.filter(Boolean).join(", ");
}
