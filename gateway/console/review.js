// What the gateway is not sure of: withheld readings, guessed units, unrecognised fields and payloads that it cannot read.

import { get, poll, quantities } from "./api.js";
import { correctionButtons, likelyQuantity } from "./correction.js";
import { tabs } from "./devices.js";
import { card, deviceLink, empty, failure, h, sentence, show } from "./dom.js";
import { amount, counted, number, quantityName } from "./words.js";

/** @param {Visit} visit */
export async function review({ root, session, signal }) {
  const body = h("div", { id: "review" }, empty("Loading…"));
  root.append(h("h1", {}, "Devices"), tabs("review"), body);
  const setting = { quantities: await quantities(), session, done: () => refresh() };

  /** @param {Review["fields"][number]} field */
  function row(field) {
    const { name, path, quantity, unit, count, topics, source, examples, withheld } = field;
    const likely = likelyQuantity(withheld);
    const taken = likely
      ? [" may be ", h("b", {}, quantityName(likely))]
      : quantity && [" is taken for ", h("b", {}, `${quantityName(quantity)} in ${unit}`)];
    const shown = examples.map((one) =>
      h("li", {}, deviceLink(one), h("b", {}, withheld && "sent ", amount(one.value, one.unit))),
    );
    const scope =
      count > topics.length
        ? `The first ${number(topics.length)} of ${counted(count, "device")}`
        : counted(count, "device");
    return h(
      "li",
      { "data-key": JSON.stringify([path, name, quantity, unit, source, withheld]) },
      h(
        "div",
        {},
        h("div", {}, h("code", {}, path || name), taken, " ", h("span", { class: "badge" }, scope)),
        withheld && h("small", {}, sentence(withheld.why)),
        h("ul", { class: "examples" }, shown),
      ),
      session.admin && correctionButtons(field, setting),
    );
  }

  /** @param {AbortSignal} round */
  async function load(round) {
    /** @type {Review} */
    const { found, fields, undecodable } = await get("review", {}, round);
    /** @type {(doubt: string, title: string, advice: string) => import("./dom.js").Child} */
    const group = (doubt, title, advice) => {
      const own = fields.filter((field) => field.doubt === doubt && !field.minor);
      return (
        own.length > 0 &&
        h(
          "div",
          { "data-key": doubt },
          card(title, h("small", {}, advice), h("ul", { class: "rows fields" }, own.map(row))),
        )
      );
    };
    const minor = fields.filter((field) => field.minor);
    const folded = h(
      "details",
      { class: "more" },
      h("summary", {}, `Show ${counted(minor.length, "field")}`),
      h("ul", { class: "rows fields" }, minor.map(row)),
    );
    const unread = undecodable.map((one) =>
      h("li", {}, h("div", {}, deviceLink(one), h("small", {}, sentence(one.fault)))),
    );
    show(
      body,
      found + unread.length === 0 && empty("Nothing to review: every unit is stated, and every field is understood."),
      group("withheld", "Withheld", "Probably misread, so queries and rules with ~ skip these until you answer."),
      group("guessed_unit", "Guessed units", "Nothing says which unit these are in."),
      group("unrecognised", "Unrecognised fields", "Queries still find these by their own names."),
      unread.length > 0 &&
        card(
          "Unreadable payloads",
          h("small", {}, "Plain subscribers still get these."),
          h("ul", { class: "rows" }, unread),
        ),
      minor.length > 0 &&
        h(
          "div",
          { "data-key": "minor" },
          card("Almost surely fine", h("small", {}, "Units with no real rival, and counters and ids."), folded),
        ),
      found > fields.length && empty(`${number(found - fields.length)} more will follow these.`),
      !session.admin && found > 0 && empty("An admin can correct these."),
    );
  }
  const refresh = poll(signal, 5000, load, (error) => show(body, failure(error)));
}
