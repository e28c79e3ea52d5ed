// The rules, and what is active of each.

import { actionText } from "./action-form.js";
import { get, poll, send } from "./api.js";
import { address, button, card, empty, failure, h, sentence, show } from "./dom.js";
import { deviceLink, deviceName } from "./labels.js";
import { ignoreSecondClick } from "./steady.js";
import { toast, toastWithUndo } from "./toast.js";
import { ago, clock, counted, duration, number, values } from "./words.js";

/** @param {Visit} visit */
export function rules({ root, session, signal }) {
  const [active, list] = [h("div", { id: "active" }, empty("Loading…")), h("div", { id: "rules" })];
  const add = session.admin && h("a", { class: "button primary", href: address("rule") }, "New rule");
  root.append(
    h("h1", {}, "Rules"),
    h(
      "div",
      { class: "columns even" },
      h("div", {}, card("All rules", add, list)),
      h("div", {}, card("Active now", null, active)),
    ),
  );

  /** @param {RuleStatus} status */
  async function remove({ rule, in_config }) {
    const undo = () => send(in_config ? "PUT" : "POST", "rules", rule).then(refresh);
    const text = in_config ? `“${rule.name}” is as in the config file again.` : `“${rule.name}” is deleted.`;
    ignoreSecondClick();
    await send("DELETE", "rules", undefined, { name: rule.name }).then(
      () => (ignoreSecondClick(), toastWithUndo(text, undo), refresh()),
      (error) => toast(failure(error)),
    );
  }

  /** @param {AbortSignal} round */
  async function load(round) {
    /** @type {{situations: Situation[]}} */
    const { situations } = await get("situations", {}, round);
    show(
      active,
      situations.map(situation),
      situations.length === 0 &&
        (session.overrides_broken
          ? h("p", { class: "notice" }, "Nothing is listed, but the rules may not be working.")
          : h(
              "p",
              { class: "empty reassurance" },
              "All is quiet. What a rule watches for is listed here for as long as it lasts.",
            )),
    );
    if (!session.admin) return show(list, empty("An admin can see and change the rules."));
    /** @type {{rules: RuleStatus[]}} */
    const answer = await get("rules", {}, round);
    const rows = answer.rules.map((status) => ruleRow(status, () => remove(status)));
    show(
      list,
      rows.length
        ? h("ul", { class: "rows fields" }, rows)
        : empty(
            "There is no rule yet. A rule watches for something, and then raises an alarm, notifies somebody or sets a device.",
          ),
    );
  }
  const refresh = poll(signal, 1500, load, (error) => show(active, failure(error)));
}

/** @param {Situation} situation */
function situation({ rule, client, query, count, active }) {
  const title = rule ? [rule] : [h("code", {}, query), h("small", {}, ` for the client ${client}`)];
  return h(
    "div",
    { class: "situation", "data-key": rule ?? query },
    h("h3", {}, title, " ", count > 1 && h("span", { class: "badge warn" }, number(count))),
    active.map((delivery) => occurrence(delivery, active.length === 1)),
    count > active.length && h("small", {}, `and ${number(count - active.length)} more`),
  );
}

/**
 * @param {Delivery} delivery
 * @param {boolean} open
 */
function occurrence(delivery, open) {
  const { events = [], device, source, topic, time } = delivery;
  const byDevice = Map.groupBy(events, (event) => event.device ?? event.source);
  // It holds from when the last of its devices joined in.
  const since = [...byDevice.values()].at(-1)?.[0]?.time ?? time;
  const causes = events.map((event) =>
    h("li", {}, h("small", {}, clock(event.time)), h("div", {}, values(event, delivery), deviceLink(event))),
  );
  const key = device ?? source ?? topic;
  const summary = h(
    "summary",
    {},
    h(
      "span",
      { class: "member" },
      deviceName(key),
      h("span", {}, h("small", {}, `When it began, at ${clock(since)}: `), values(delivery)),
    ),
  );
  return h(
    "details",
    { "data-key": key, open },
    summary,
    h("ol", { class: "causes", "aria-label": "The events that caused it" }, causes),
  );
}

/**
 * @param {RuleStatus} status
 * @param {() => unknown} remove
 */
function ruleRow({ rule, in_config, in_overrides, firings, last, fault, warnings }, remove) {
  const raises = rule.severity && rule.severity !== "none" ? [`raises a ${rule.severity} alarm`] : [];
  const effects = [...raises, ...rule.action.map(actionText)];
  const pace = rule.cooldown_seconds ? `, at most every ${duration(rule.cooldown_seconds)}` : "";
  return h(
    "li",
    { "data-key": rule.name },
    h(
      "div",
      {},
      h("h3", {}, rule.name, " ", in_config && in_overrides && h("span", { class: "badge" }, "Changed here")),
      h("code", {}, rule.query),
      h("small", {}, `It ${effects.join(" and ")}${pace}.`),
      h(
        "div",
        { class: "record" },
        last
          ? [
              h("span", { class: "badge good" }, `Fired ${firings === 1 ? "once" : counted(firings, "time")}`),
              h("small", {}, "last ", ago(last.time), last.delivery.source && [" for ", deviceLink(last.delivery)]),
            ]
          : h("span", { class: "badge" }, "Has not fired"),
      ),
      (warnings ?? []).map(({ warning }) => h("p", { class: "notice" }, sentence(warning))),
      fault &&
        (fault.recovered
          ? h("small", {}, "An action failed ", ago(fault.time), ", and works again.")
          : h("p", { class: "notice bad" }, "An action failed ", ago(fault.time), ". ", sentence(fault.cause))),
    ),
    h(
      "div",
      { class: "buttons" },
      h(
        "a",
        { class: "button", href: address("rule", { name: rule.name }), "aria-label": `Edit ${rule.name}` },
        "Edit",
      ),
      in_overrides &&
        button(in_config ? "Revert" : "Delete", remove, {
          class: "quiet",
          "aria-label": `${in_config ? "Revert" : "Delete"} ${rule.name}`,
        }),
    ),
  );
}
