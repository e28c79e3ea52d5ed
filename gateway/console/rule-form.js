// A rule's form: what it watches, as blanks to fill in or as a query, and what it does.

import { actionForm, minutesInput, noChannels } from "./action-form.js";
import { get, poll, send } from "./api.js";
import { address, button, card, failure, field, h, select, sentence, show } from "./dom.js";
import { queryBox, withoutColumn } from "./query-box.js";
import { masked, quoted, withOption } from "./query-text.js";
import { questionForm, recognise } from "./question-form.js";
import { ruleTrial } from "./rule-trial.js";
import { toast } from "./toast.js";
import { counted } from "./words.js";

/** @typedef {{rule: Rule, isFree: boolean, revision?: string}} Edit `revision` is that of the rule that was opened. */

/** @type {[string, string][]} */
const SEVERITIES = [
  ["none", "No alarm"],
  ["low", "Low"],
  ["medium", "Medium"],
  ["high", "High"],
  ["critical", "Critical"],
];

/** @param {Action[]} actions */
const usualSeverity = (actions) =>
  actions.length > 0 && actions.every((one) => one.set !== undefined) ? "none" : "medium";

/**
 * How many devices in a place report what a question is about.
 * @param {Trial} trial
 * @param {string} where
 * @param {AbortSignal} signal
 */
async function countWatched({ predicates: [first] }, where, signal) {
  const term = !first || first.term === "*" ? "*" : `${quoted(first.term)}~`;
  /** @type {Trial} */
  const { matching, absent } = await get("trial", { query: term + where, limit: 0 }, signal);
  return matching + absent.count;
}

/** @param {string} query */
function reachOf(query) {
  const text = masked(query).replaceAll("divided by", "");
  if (/\bby (?!\*|source)/.test(text))
    return "It sets those in the place concerned. Devices with no such place are not watched.";
  const isOfSite = /\bby \*|every=|^\s*(sum|avg|min|max|count|increase)\(/.test(text);
  return isOfSite ? "It sets all such devices of the site." : "It sets only the device that reported it.";
}

/**
 * @param {Visit} visit
 * @param {Edit} edit
 * @param {{places: Places, channels: Channels["channels"], isOfConfig: boolean, keep: (edit: Edit | undefined) => unknown}} setting
 */
export function ruleForm(
  { parameters, session, signal },
  { rule, isFree, revision },
  { places, channels, isOfConfig, keep },
) {
  const filled = isFree ? undefined : recognise(rule, places);
  let guided = filled && questionForm(filled, places, session);
  /** Whether what it watches has an end, as far as the gateway has said. */
  let clears = !rule.query.includes("every=");
  let [checkedQuery, timer] = ["", 0];
  const name = h("input", {
    value: rule.name,
    required: true,
    readonly: isOfConfig,
    placeholder: "Such as: Server room too hot",
  });
  const box = queryBox("What to watch for", rule.query, signal, () => (changed(), check()));
  const topics = h("input", {
    value: rule.topics === "#" ? "" : rule.topics,
    placeholder: "All of them",
    autocapitalize: "none",
    spellcheck: "false",
  });
  const [cooldown, severity] = [
    minutesInput(rule.cooldown_seconds),
    select(SEVERITIES, rule.severity ?? usualSeverity(rule.action)),
  ];
  const [advice, names, written, actions, fault] = [
    h("div", { class: "stack" }),
    h("small"),
    h("code", { id: "written" }),
    h("div", { class: "stack" }),
    h("div"),
  ];
  const alarm = field("Alarm", severity, "An alarm stays listed until it has ended and somebody has acknowledged it.");
  const [free, blanks] = [
    h("div", { class: "field" }, h("label", { for: "query" }, "What to watch for"), box.element),
    h("div", { class: "stack" }),
  ];
  /** @type {Set<ReturnType<typeof actionForm>>} */
  const forms = new Set();
  const trial = ruleTrial(() => checked(false));

  /** @param {Action} action */
  function addAction(action) {
    const own = actionForm(action, channels, () => (forms.delete(own), own.element.remove(), changed()));
    forms.add(own);
    actions.append(own.element);
  }

  /** @returns {Rule} */
  function read() {
    const action = [...forms].map((one) => one.read());
    // A rule that says no more than the first release could read keeps the overrides file at its first version.
    const isImplied = action.length > 0 && rule.severity === undefined && severity.value === usualSeverity(action);
    return {
      name: name.value.trim(),
      query: guided?.read(action.some((one) => one.set !== undefined)) ?? box.input.value.trim(),
      topics: topics.value.trim() || "#",
      cooldown_seconds: cooldown.seconds(),
      severity: clears && !isImplied ? severity.value : undefined,
      action,
    };
  }

  /** Brings the parts of the form into line with each other. */
  function update() {
    const { query, action } = read();
    [alarm.hidden, free.hidden, blanks.hidden] = [!clears, !!guided, !guided];
    [names.hidden, box.input.required] = [
      !action.some((one) => one.publish !== undefined || one.webhook !== undefined),
      !guided,
    ];
    show(written, query);
    forms.forEach((one) => one.update({ clears, isAlarm: clears && severity.value !== "none", reach: reachOf(query) }));
  }

  function changed() {
    update();
    keep({ rule: read(), isFree: !guided, revision });
    trial.reset();
    show(fault);
    clearTimeout(timer);
    if (guided && read().query !== checkedQuery) timer = setTimeout(check, 250);
  }

  /** @param {AbortSignal} round */
  async function load(round) {
    const { query } = read();
    checkedQuery = query;
    // The form itself says what is missing in a blank.
    if (!query || blanks.querySelector(":invalid")) return (box.complain(null), show(advice));
    /** @type {Trial} */
    const found = await get("trial", { query, topics: topics.value.trim() || "#", limit: 0 }, round);
    const watched = guided && (await countWatched(found, guided.where(), round));
    clears = found.clears;
    box.complain(null);
    update();
    const once = button("Act only when it begins", () => box.set(withOption(query, "on", "change")));
    const isUnbound =
      !found.predicates.some(({ term }) => term === "*") &&
      found.fields.every((lead) => lead.left_out ?? lead.score < found.options.min);
    show(
      advice,
      !found.situation && h("div", { class: "notice" }, "As it is, this acts on every reading that matches. ", once),
      !!watched &&
        h("small", { id: "watched" }, `It watches ${counted(watched, "device")} now, and any that come later.`),
      isUnbound || watched === 0
        ? h(
            "p",
            { class: "notice" },
            `No device${guided?.where() ? " there" : ""} has reported this yet. The rule will wait for one.`,
          )
        : found.warnings.map(({ term, warning }) =>
            h(
              "p",
              { class: "notice" },
              guided ? `No device gives “${term}” as this rule needs it.` : sentence(warning),
            ),
          ),
    );
    const terms = found.predicates.map(({ term }) => term).filter((term) => term !== "*");
    const offered = new Set([...terms, "text", "device_name", "source", "state", "time", "rule"]);
    show(
      names,
      "A topic or a message can hold ",
      [...offered].map((one) => [h("code", {}, `{{${one}}}`), " "]),
    );
  }

  /** @param {unknown} error */
  const complain = (error) =>
    guided ? show(advice, failure(withoutColumn(error))) : (box.complain(error), show(advice));

  /**
   * The rule, once the gateway has said what its query allows and the form has no complaint.
   * @param {boolean} needsName
   */
  async function checked(needsName) {
    const isRead = await load(signal).then(
      () => true,
      (error) => (complain(error), false),
    );
    name.required = needsName;
    const isValid = isRead && form.reportValidity();
    name.required = true;
    if (!isRead) advice.scrollIntoView({ block: "center" });
    if (!isValid) return null;
    const own = read();
    if (own.action.length > 0 || (clears && severity.value !== "none")) return own;
    refuse(`this rule would do nothing. Add an action${clears ? ", or choose an alarm" : ""}.`);
    return null;
  }

  /** @param {unknown} error */
  function refuse(error) {
    show(fault, failure(error));
    fault.scrollIntoView({ block: "nearest" });
  }

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    saving.disabled = true;
    try {
      const own = await checked(true);
      if (!own) return;
      await send(
        revision ? "PUT" : "POST",
        "rules",
        own,
        revision ? { name: parameters.get("name") ?? "", revision } : {},
      );
      keep(undefined);
      toast(
        session.saves
          ? "The rule is saved, and running."
          : "The rule runs until the gateway stops, since that has no data folder.",
      );
      location.hash = address("situations");
    } catch (error) {
      refuse(error);
    } finally {
      saving.disabled = false;
    }
  }

  function editQuery() {
    const { query } = read();
    guided = undefined;
    blanks.replaceChildren();
    box.set(query);
    box.input.focus();
  }

  if (guided)
    blanks.append(
      guided.element,
      h(
        "details",
        { class: "more" },
        h("summary", {}, "Its query"),
        h("div", { class: "stack" }, written, h("div", {}, button("Edit it as a query", editQuery))),
      ),
    );
  rule.action.forEach(addAction);
  const further = h(
    "details",
    { class: "more", open: !!(rule.cooldown_seconds || topics.value) },
    h("summary", {}, "More settings"),
    h(
      "div",
      { class: "pair-of-fields" },
      field("Cool-down (minutes)", cooldown.input, "The least time between two firings for one device or room."),
      field("Only these topics", topics, "A filter such as kitchen/#."),
    ),
  );
  const naming = field(
    "Name",
    name,
    isOfConfig && "This rule is in the config file. What you save here takes its place.",
  );
  const adding = button(
    "Add an action",
    () => (addAction(channels[0] ? { notify: channels[0].name } : { publish: "" }), changed()),
  );
  const saving = h("button", { class: "primary" }, "Save the rule");
  const cancel = h(
    "a",
    { class: "button quiet", href: address("situations"), onclick: () => keep(undefined) },
    "Cancel",
  );
  /** @type {HTMLFormElement} */
  const form = h(
    "form",
    { class: "columns even", novalidate: true, onsubmit, oninput: changed },
    h(
      "div",
      {},
      card("Watch", null, h("div", { class: "stack" }, naming, blanks, free, advice, further)),
      card(
        "Act",
        adding,
        h(
          "div",
          { class: "stack" },
          alarm,
          actions,
          guided && rule.action.length === 0 && channels.length === 0 && noChannels(),
          names,
        ),
      ),
    ),
    h("div", {}, trial.element, h("div", { class: "stack" }, fault, h("div", { class: "buttons" }, saving, cancel))),
  );
  // A field that is wrong cannot say so while it is folded away.
  form.addEventListener(
    "invalid",
    ({ target }) => further.contains(/** @type {Node} */ (target)) && (further.open = true),
    true,
  );
  update();
  const check = poll(signal, 30_000, load, complain);
  return form;
}
