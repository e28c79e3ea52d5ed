// The fields that a query's terms bind, those that they nearly do, and the slider between the two.

import { card, empty, h, sentence, show } from "./dom.js";
import { deviceLink } from "./labels.js";
import { amount, counted, number } from "./words.js";

const SHOWN = 5;

/**
 * The API tells this only by its wording.
 * @param {Lead} lead
 */
export const isWithheld = (lead) => !!lead.left_out?.startsWith("It is withheld");

/** @param {(min: number) => unknown} onchange */
export function bindings(onchange) {
  /** @type {Lead[]} */
  let leads = [];
  /** @type {string[]} */
  let terms = [];
  /** @type {Trial | null} */
  let loosest = null;
  let isHeld = false;
  /** @type {HTMLInputElement} */
  const slider = h("input", {
    id: "min",
    type: "range",
    min: 0.2,
    max: 1,
    step: 0.01,
    list: "scores",
    oninput: () => ((isHeld = true), draw()),
    onchange: () => ((isHeld = false), onchange(slider.valueAsNumber)),
  });
  const [scores, verdict, taken, missed] = [
    h("datalist", { id: "scores" }),
    h("output", { for: "min" }),
    h("div", { id: "bound" }),
    h("div", { id: "missed" }),
  ];
  const control = h(
    "div",
    { class: "slider" },
    h("label", { for: "min" }, "How close a name must be"),
    slider,
    scores,
    h("small", {}, h("span", {}, "Loosely related"), h("span", {}, "The very name")),
    verdict,
  );

  function draw() {
    const isIn = (/** @type {Lead} */ lead) => !lead.left_out && lead.score >= slider.valueAsNumber - 1e-6;
    const [within, near] = [leads.filter(isIn), leads.filter((lead) => !isIn(lead))];
    const below = near.filter((lead) => !lead.left_out).length;
    const passing = loosest?.scores.filter(([score]) => score >= slider.valueAsNumber - 1e-6);
    const count = passing?.reduce((sum, [, devices]) => sum + devices, 0) ?? 0;
    const outcome = loosest
      ? ` lets in ${counted(count, "device")}${loosest.matching > count ? `, and keeps out ${number(loosest.matching - count)}` : ""}.`
      : terms.length > 1
        ? ` is reached by ${counted(within.length, "kind")} of field, each taken alone.`
        : ` lets in ${counted(within.length, "kind")} of field${below ? `, and keeps out ${number(below)}` : ""}.`;
    show(
      verdict,
      h("code", {}, `min=${slider.value}`),
      outcome,
      terms.length > 1 && " The scores of terms that go together are multiplied, and the product must reach it too.",
    );
    const byTerm = terms.filter((term) => within.some((lead) => lead.term === term));
    show(
      taken,
      byTerm.map((term) =>
        h(
          "div",
          { "data-key": term },
          terms.length > 1 && h("h3", {}, term),
          list(within.filter((lead) => lead.term === term)),
        ),
      ),
      within.length === 0 && empty("No device has such a field. Try ~ after a name, or a lower setting."),
    );
    show(missed, near.length > 0 && [h("h3", {}, "Near misses"), list(near)]);
  }

  return {
    element: card("Fields that it binds", null, control, taken, missed),
    /**
     * @param {Trial} trial
     * @param {Trial | null} atLeastMin The same query with the lowest `min`.
     */
    update(trial, atLeastMin) {
      loosest = atLeastMin;
      [leads, terms] = [trial.fields, [...new Set(trial.predicates.map(({ term }) => term))]];
      if (!isHeld) slider.value = String(trial.options.min);
      show(
        scores,
        [...new Set(leads.filter((lead) => !lead.left_out).map((lead) => Math.floor(lead.score * 100) / 100))].map(
          (value) => h("option", { value }),
        ),
      );
      draw();
    },
  };
}

/** @param {Lead[]} leads */
function list(leads) {
  const rest = leads.slice(SHOWN);
  return h(
    "div",
    { class: "leads" },
    leads.slice(0, SHOWN).map(entry),
    rest.length > 0 && h("details", { class: "more" }, h("summary", {}, `${rest.length} more`), rest.map(entry)),
  );
}

/** @param {Lead} lead */
function entry(lead) {
  const notes = [
    counted(lead.devices, "device"),
    lead.unit && !isWithheld(lead) && `sent in ${lead.unit}`,
    lead.file && `from ${lead.file}`,
  ];
  const name = h(
    "span",
    {},
    h("code", {}, lead.field, lead.value !== undefined && ` = ${lead.value}`),
    h("small", {}, notes.filter(Boolean).join(" · ")),
    lead.left_out && h("small", {}, sentence(lead.left_out)),
  );
  const score =
    !lead.left_out &&
    h("span", { class: "score" }, h("meter", { value: lead.score, "aria-hidden": "true" }), lead.score.toFixed(2));
  const examples = lead.examples.map((one) =>
    h("li", {}, deviceLink(one), !isWithheld(lead) && h("b", {}, amount(one.value, one.unit))),
  );
  const rest = lead.devices - examples.length;
  const key = JSON.stringify([lead.term, lead.field, lead.unit, lead.value, lead.score, lead.left_out]);
  return h(
    "details",
    { "data-key": key },
    h("summary", {}, name, score),
    h("ul", { class: "examples" }, examples, rest > 0 && h("li", {}, `and ${number(rest)} more`)),
  );
}
