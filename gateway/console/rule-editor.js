// Makes or changes a rule, and tries it against the history first.

import { actionForm } from "./action-form.js";
import { get, poll, send } from "./api.js";
import { address, button, card, deviceLink, empty, failure, field, h, select, sentence, show, toast } from "./dom.js";
import { queryBox } from "./query-box.js";
import { withOption } from "./query-text.js";
import { clock, counted, ending, values } from "./words.js";

/** @type {[string, string][]} */
const SPANS = [
  ["1h", "1 hour"],
  ["24h", "24 hours"],
  ["7d", "7 days"],
];
/** @type {Action} */
const USUAL_ACTION = { publish: "alarms/{{source}}", payload: "{{rule}}" };

/** @param {Visit} visit */
export async function ruleEditor({ root, parameters, session, signal }) {
  /** @type {{rules: RuleStatus[]}} */
  const { rules } = await get("rules", {}, signal);
  const earlier = rules.find(({ rule }) => rule.name === parameters.get("name"));
  /** @type {Rule} */
  const rule = earlier?.rule ?? { name: "", query: parameters.get("query") ?? "", action: [USUAL_ACTION] };

  const name = h("input", {
    value: rule.name,
    required: true,
    readonly: earlier?.in_config,
    placeholder: "Such as: Server room too hot",
  });
  const box = queryBox("What to watch for", rule.query, signal, () => check());
  const cooldown = h("input", {
    type: "number",
    min: 0,
    step: "any",
    value: rule.cooldown_seconds && rule.cooldown_seconds / 60,
    placeholder: "0",
  });
  const topics = h("input", {
    value: rule.topics,
    placeholder: "All of them",
    autocapitalize: "none",
    spellcheck: "false",
  });
  const span = select(SPANS, "24h", { "aria-label": "How far back" });
  const [pace, places, actions, fault] = [h("div"), h("small"), h("div", { class: "stack" }), h("div")];
  const outcome = h(
    "div",
    { id: "rehearsal", role: "status" },
    empty("See when this rule would have fired, and what it would have sent. Nothing is sent."),
  );
  /** @type {Set<ReturnType<typeof actionForm>>} */
  const forms = new Set();

  /** @param {Action} action */
  function addAction(action) {
    const form = actionForm(action, () => (forms.delete(form), form.element.remove()));
    forms.add(form);
    actions.append(form.element);
  }

  /** @returns {Rule} */
  const read = () => ({
    name: name.value.trim(),
    query: box.input.value.trim(),
    topics: topics.value.trim() || "#",
    cooldown_seconds: Math.round(Number(cooldown.value) * 60),
    severity: rule.severity,
    action: [...forms].map((form) => form.read()),
  });

  /** @param {AbortSignal} round */
  async function load(round) {
    const query = box.input.value.trim();
    /** @type {Trial | null} */
    const trial = query ? await get("trial", { query }, round) : null;
    box.complain(null);
    const once = button("Act only when it begins", () => box.set(withOption(query, "on", "change")));
    show(
      pace,
      trial &&
        !trial.clears &&
        h("div", { class: "notice" }, "As it is, this acts on every reading that matches. ", once),
      trial?.fields.every((lead) => lead.left_out ?? lead.score < trial.options.min)
        ? h("p", { class: "notice" }, "No device that has been heard has such a field.")
        : trial?.warnings.map(({ warning }) => h("p", { class: "notice" }, sentence(warning))),
    );
    const names = new Set([
      ...(trial?.predicates.map(({ term }) => term) ?? []).filter((term) => term !== "*"),
      "source",
      "state",
      "time",
      "rule",
    ]);
    show(
      places,
      "A topic or a message can hold ",
      [...names].map((one) => [h("code", {}, `{{${one}}}`), " "]),
    );
  }
  const check = poll(signal, 30_000, load, (error) => (box.complain(error), show(pace)));

  async function rehearse() {
    show(outcome, empty("Reading the history…"));
    const period = SPANS.find(([value]) => value === span.value)?.[1];
    try {
      /** @type {Rehearsal} */
      const { firings, latest, complete } = await send(
        "POST",
        "rules/trial",
        { ...read(), name: name.value.trim() || "New rule" },
        { since: span.value },
      );
      show(
        outcome,
        h(
          "p",
          {},
          h(
            "b",
            {},
            firings
              ? `It would have fired ${firings === 1 ? "once" : counted(firings, "time")}`
              : "It would not have fired",
          ),
          ` in the last ${period?.replace(/^1 /, "")}.`,
        ),
        !complete &&
          h("p", { class: "notice" }, "There was too much to read in ten seconds, so this is only the earliest part."),
        h("ul", { class: "rows scrolling", tabindex: latest.length > 0 && 0 }, latest.reverse().map(firing)),
      );
    } catch (error) {
      show(outcome, failure(error));
    }
  }

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await send(earlier ? "PUT" : "POST", "rules", read(), earlier ? { name: rule.name } : {});
      toast(
        session.saves
          ? "The rule is saved, and running."
          : "The rule runs until the gateway stops, since that has no data folder.",
      );
      location.hash = address("situations");
    } catch (error) {
      show(fault, failure(error));
      fault.scrollIntoView({ block: "nearest" });
    }
  }

  rule.action.forEach(addAction);
  const watching = card(
    "Watch",
    null,
    h(
      "div",
      { class: "stack" },
      field("Name", name, earlier?.in_config && "This rule is in the config file. What you save here takes its place."),
      h("div", { class: "field" }, h("label", { for: "query" }, "What to watch for"), box.element),
      pace,
      h(
        "div",
        { class: "pair-of-fields" },
        field("Cool-down, in minutes", cooldown, "The least time between two firings for one device or room."),
        field("Only these topics", topics, "A filter such as kitchen/#."),
      ),
    ),
  );
  const acting = card(
    "Act",
    button("Add an action", () => addAction(USUAL_ACTION)),
    h("div", { class: "stack" }, actions, places),
  );
  const trying = card(
    "Try it first",
    h("div", { class: "inline" }, span, button("Try against history", rehearse)),
    outcome,
  );
  const saving = h(
    "div",
    { class: "stack" },
    fault,
    h(
      "div",
      { class: "buttons" },
      h("button", { class: "primary" }, "Save the rule"),
      h("a", { class: "button quiet", href: address("situations") }, "Cancel"),
    ),
  );
  root.append(
    h("h1", {}, earlier ? "Edit the rule" : "New rule"),
    h("form", { class: "columns even", onsubmit }, h("div", {}, watching, acting), h("div", {}, trying, saving)),
  );
  if (!earlier) name.focus();
}

/** @param {Rehearsal["latest"][number]} firing */
function firing({ time, delivery, actions }) {
  /** @type {(target?: string, payload?: string) => HTMLElement} */
  const deed = (target, payload) =>
    h("small", { class: "deed" }, "→ ", h("code", {}, target), " ", payload?.slice(0, 160));
  const deeds = actions.flatMap(({ publish, webhook, notify, restore, commands, skipped, payload, error }) => {
    if (error) return [h("p", { class: "notice bad" }, sentence(error))];
    if (restore) return [deed(restore, "gets back what it had")];
    if (!commands) return [deed(publish ?? webhook ?? notify, payload)];
    const refusals = (skipped ?? []).map(({ device, reason }) =>
      h("p", { class: "notice" }, `Nothing for ${device}: ${reason}.`),
    );
    return [...commands.map((command) => deed(command.topic, command.payload)), ...refusals];
  });
  return h(
    "li",
    {},
    h("div", {}, h("div", {}, ending(delivery), values(delivery)), deviceLink(delivery), deeds),
    h("small", {}, clock(time)),
  );
}
