// Tries a rule against the history. Nothing is sent.

import { send } from "./api.js";
import { button, card, empty, failure, h, select, sentence, show } from "./dom.js";
import { deviceLink } from "./labels.js";
import { amount, clock, counted, duration, ending, values } from "./words.js";

/** @type {[seconds: string, label: string][]} */
const SPANS = [
  ["3600", "1 hour"],
  ["86400", "24 hours"],
  ["604800", "7 days"],
];

/** @param {() => Promise<Rule | null>} checked The rule as it is in the form, unless something there is wrong. */
export function ruleTrial(checked) {
  const span = select(SPANS, "86400", { "aria-label": "How far back" });
  const outcome = h("div", { id: "rehearsal", class: "stack", role: "status" });
  let round = 0;

  /** A result is only of the rule that was tried. */
  function reset() {
    round += 1;
    show(outcome, empty("See when this rule would have fired, and what it would have sent. Nothing is sent."));
  }

  async function run() {
    const rule = await checked();
    if (!rule) return;
    const own = ++round;
    show(outcome, empty("Reading the history…"));
    try {
      /** @type {Rehearsal} */
      const result = await send(
        "POST",
        "rules/trial",
        { ...rule, name: rule.name || "New rule" },
        { since: `${span.value}s` },
      );
      if (own === round) show(outcome, report(result, rule, Number(span.value)));
    } catch (error) {
      if (own === round) show(outcome, failure(error));
    }
  }

  reset();
  const controls = h("div", { class: "inline" }, span, button("Try against history", run));
  return { element: card("Try it first", controls, outcome), reset };
}

/**
 * @param {Rehearsal} result
 * @param {Rule} rule
 * @param {number} seconds
 */
function report({ firings, latest, complete, history, control }, rule, seconds) {
  const times = firings === 1 ? "once" : counted(firings, "time");
  const period = new Map(SPANS).get(String(seconds))?.replace(/^1 /, "");
  const sets = rule.action.some((action) => action.set);
  return [
    h(
      "p",
      {},
      h("b", {}, firings ? `It would have fired ${times}` : "It would not have fired"),
      history.seconds < 0.99 * seconds
        ? ` in the ${duration(history.seconds)} of history that there is.`
        : ` in the last ${period}.`,
    ),
    !complete &&
      h("p", { class: "notice" }, "There was too much to read in ten seconds, so this is only the earliest part."),
    sets &&
      control.commands.length === 0 &&
      h("p", { class: "notice" }, "It would set nothing: no such device is known to take commands."),
    control.commands.length + control.skipped.length > 0 &&
      h("div", { id: "settable" }, h("h3", {}, "What it can set"), commandLines(control)),
    latest.length > 0 && h("ul", { class: "rows scrolling", tabindex: 0 }, latest.toReversed().map(firing)),
  ];
}

/** @param {Partial<Commands>} commands */
function commandLines({ commands = [], skipped = [] }) {
  const named = (/** @type {CommandTarget} */ { device, name, room }) =>
    [name ?? device, room].filter(Boolean).join(", ");
  return [
    commands
      .slice(0, 50)
      .map((one) =>
        h(
          "small",
          { class: "block", title: one.topic },
          `→ ${named(one)}: ${typeof one.value === "boolean" ? (one.value ? "on" : "off") : amount(one.value, one.unit)}`,
        ),
      ),
    commands.length > 50 && h("small", {}, `and ${commands.length - 50} more`),
    skipped.slice(0, 10).map((one) => h("p", { class: "notice" }, `Nothing for ${named(one)}: ${one.reason}.`)),
    skipped.length > 10 && h("small", {}, `and nothing for ${skipped.length - 10} more`),
  ];
}

/** @param {Rehearsal["latest"][number]} firing */
function firing({ time, delivery, actions }) {
  /** @type {(target?: string, payload?: string) => HTMLElement} */
  const line = (target, payload) => h("small", {}, "→ ", h("code", {}, target), " ", payload?.slice(0, 160));
  const lines = actions.map(({ publish, webhook, notify, restore, commands, skipped, payload, error }) => {
    if (error) return h("p", { class: "notice bad" }, sentence(error));
    if (restore) return h("small", {}, "→ The devices get back what they had.");
    return commands ? commandLines({ commands, skipped }) : line(publish ?? webhook ?? notify, payload);
  });
  const what = delivery.topic ? [h("div", {}, ending(delivery), values(delivery)), deviceLink(delivery)] : "A report";
  return h("li", {}, h("div", {}, what, lines), h("small", {}, clock(time)));
}
