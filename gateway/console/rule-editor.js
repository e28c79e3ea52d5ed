// Opens a rule for editing: a saved one, one from a question, or what was typed and not saved.

import { get } from "./api.js";
import { button, failure, h } from "./dom.js";
import { draft } from "./drafts.js";
import { compose, showQuestions } from "./question-form.js";
import { ALL_QUESTIONS } from "./questions.js";
import { ruleForm } from "./rule-form.js";

/** @typedef {import("./rule-form.js").Edit} Edit */

/**
 * @param {URLSearchParams} parameters
 * @param {Places} places
 * @param {Channels["channels"]} channels
 * @returns {Edit}
 */
function newRule(parameters, places, [channel]) {
  const question = ALL_QUESTIONS.find(({ id }) => id === parameters.get("question"));
  const notifying = channel ? [{ notify: channel.name }] : [];
  if (!question) {
    const action = channel ? notifying : [{ publish: "alarms/{{source}}", payload: "{{rule}}" }];
    return { rule: { name: "", query: parameters.get("query") ?? "", action }, isFree: true };
  }
  const { title: name, when, severity, action } = question;
  const query = compose({ question, values: { when } }, places, !!action);
  return { rule: { name, query, severity, action: action ? [action] : notifying }, isFree: false };
}

/** @param {Visit} visit */
export async function ruleEditor(visit) {
  const { root, parameters, session, signal } = visit;
  const opened = parameters.get("name");
  if (opened === null && !parameters.has("question") && !parameters.has("query")) return showQuestions(root);
  /** @type {[{rules: RuleStatus[]}, Places, Channels]} */
  const [{ rules }, places, { channels }] = await Promise.all([
    opened === null ? { rules: [] } : get("rules", {}, signal),
    get("places", {}, signal),
    get("channels", {}, signal),
  ]);
  const earlier = rules.find(({ rule }) => rule.name === opened);
  /** @type {ReturnType<typeof draft<Edit>>} */
  const unsaved = draft(session, `rule ${parameters}`);
  const kept = unsaved.read();
  const fresh =
    opened === null
      ? newRule(parameters, places, channels)
      : earlier && { rule: earlier.rule, isFree: false, revision: earlier.revision };
  const edit = kept ?? fresh;
  root.append(h("h1", {}, opened === null ? "New rule" : "Edit the rule"));
  if (!edit) return root.append(failure(`there is no rule called “${opened}”. It may have been renamed or deleted.`));
  const startAgain = () => (unsaved.write(undefined), dispatchEvent(new Event("hashchange")));
  if (kept)
    root.append(
      h(
        "p",
        { class: "summary" },
        "These changes are not saved yet.",
        button("Discard them", startAgain, { class: "quiet" }),
      ),
    );
  root.append(ruleForm(visit, edit, { places, channels, isOfConfig: !!earlier?.in_config, keep: unsaved.write }));
}
