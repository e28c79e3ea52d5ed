// What is going on now, and the rules that act on it.

import { actionText } from "./action-form.js";
import { get, poll, send } from "./api.js";
import { address, button, card, deviceLink, empty, failure, h, sentence, show, toast } from "./dom.js";
import { ago, clock, counted, duration, number, values } from "./words.js";

/** @param {Visit} visit */
export function situations({ root, session, signal }) {
  const [active, rules] = [h("div", { id: "active" }, empty("Loading…")), h("div", { id: "rules" })];
  const add = session.admin && h("a", { class: "button primary", href: address("rule") }, "New rule");
  root.append(
    h("h1", {}, "Situations and rules"),
    h(
      "div",
      { class: "columns even" },
      h("div", {}, card("Active now", null, active)),
      h("div", {}, card("Rules", add, rules)),
    ),
  );

  /** @param {RuleStatus} status */
  async function remove({ rule, in_config }) {
    const undo = () =>
      send("PUT", "rules", rule).then(
        () => (toast("Undone."), refresh()),
        (error) => toast(failure(error)),
      );
    await send("DELETE", "rules", undefined, { name: rule.name }).then(
      () => (
        toast(in_config ? "The config file's rule is back." : "The rule is deleted.", button("Undo", undo)),
        refresh()
      ),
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
      situations.length === 0 && empty("All is quiet. A rule's situation is listed here for as long as it lasts."),
    );
    if (!session.admin) return show(rules, empty("An admin can see and change the rules."));
    /** @type {{rules: RuleStatus[]}} */
    const answer = await get("rules", {}, round);
    const rows = answer.rules.map((status) => ruleRow(status, () => remove(status)));
    show(
      rules,
      rows.length
        ? h("ul", { class: "rows fields" }, rows)
        : empty("There is no rule yet. A rule watches a query, and then publishes a message or calls a webhook."),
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
  const whose = byDevice.size === 1 && h("small", { class: "source" }, device);
  const summary = h(
    "summary",
    {},
    h("span", { class: "pairs" }, values(delivery), whose),
    h("small", {}, `since ${clock(since)}`),
  );
  return h(
    "details",
    { "data-key": device ?? source ?? topic, open },
    summary,
    h("ol", { class: "causes", "aria-label": "The events that caused it" }, causes),
  );
}

/**
 * @param {RuleStatus} status
 * @param {() => unknown} remove
 */
function ruleRow({ rule, in_config, in_overrides, firings, last, fault, warnings }, remove) {
  const deeds = rule.action.length > 0 ? rule.action.map(actionText) : ["raises an alarm"];
  const pace = rule.cooldown_seconds ? `, at most every ${duration(rule.cooldown_seconds)}` : "";
  return h(
    "li",
    { "data-key": rule.name },
    h(
      "div",
      {},
      h("h3", {}, rule.name, " ", in_config && in_overrides && h("span", { class: "badge" }, "Changed here")),
      h("code", {}, rule.query),
      h("small", {}, `It ${deeds.join(" and ")}${pace}.`),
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
      fault && h("p", { class: "notice bad" }, "An action failed ", ago(fault.time), ". ", sentence(fault.cause)),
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
