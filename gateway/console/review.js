// Asks about what the gateway is not sure of. The questions that settle the most withheld readings come first.

import { confirmAnswer, modelText, namesOf } from "./answer.js";
import { get, poll, quantities } from "./api.js";
import { correctionButtons, describe, likelyQuantity, save } from "./correction.js";
import { tabs } from "./devices.js";
import { button, card, empty, failure, h, sentence, show } from "./dom.js";
import { deviceLink } from "./labels.js";
import { toast } from "./toast.js";
import { amount, counted, number, quantityName } from "./words.js";

const ASKED_FIRST = 5;
const LISTED_CORRECTIONS = 100;

/** @param {Question} question */
function wording({ name, path, quantity, unit, withheld }) {
  const [field, likely] = [h("code", {}, path || name), likelyQuantity(withheld)];
  if (quantity) return ["Is ", field, ` in ${unit}?`];
  if (!likely) return ["What does ", field, " measure?"];
  const mayBeNone = withheld?.likely.some((one) => one.quantity !== likely);
  return mayBeNone ? ["Is ", field, ` a measurement of ${quantityName(likely)}?`] : ["What unit is ", field, " in?"];
}

/**
 * @param {Question} question
 * @param {import("./correction.js").Setting} setting
 */
function questionRow(question, setting) {
  const { name, path, quantity, unit, count, examples, withheld, model } = question;
  const others = model?.with.map((key) => key.split(".").at(-1));
  const shown = examples.map((one) =>
    h("li", {}, deviceLink(one), h("b", {}, withheld && "sent ", amount(one.value, one.unit))),
  );
  return h(
    "li",
    { "data-key": JSON.stringify([path, name, quantity, unit, withheld, model?.with, examples[0]?.source]) },
    h(
      "div",
      {},
      h("h3", {}, wording(question), " ", h("span", { class: "badge" }, counted(count, "device"))),
      withheld && h("small", {}, sentence(withheld.why), "."),
      h(
        "small",
        {},
        quantity && `It is taken for ${quantityName(quantity)}. `,
        !!others?.length && `It comes with ${others.join(", ")}.`,
      ),
      h(
        "ul",
        { class: "examples" },
        shown,
        count > shown.length && h("li", {}, `and ${number(count - shown.length)} more`),
      ),
    ),
    setting.session.admin &&
      correctionButtons(question, setting, (change, isWhole) => confirmAnswer(question, change, isWhole, setting)),
  );
}

/**
 * @param {Correction[]} corrections
 * @param {import("./correction.js").Setting} setting
 */
function correctionsCard(corrections, setting) {
  const rows = corrections.slice(0, LISTED_CORRECTIONS).map((correction) => {
    const { topics, source, model, path } = correction;
    const remove = () =>
      save({ topics, source, model, path }, correction, setting).catch((error) => toast(failure(error)));
    const scope = model ? modelText(model) : namesOf(source ? [source] : (topics ?? []));
    return h(
      "li",
      { "data-key": JSON.stringify([path, topics?.[0], source, model]) },
      h(
        "div",
        {},
        h("div", {}, h("code", {}, path || "The value"), `: ${describe(correction)}`),
        h("small", {}, scope),
      ),
      button("Remove", remove, { class: "quiet" }),
    );
  });
  const rest = corrections.length - rows.length;
  return card(
    "Answers in effect",
    h("small", {}, "Removing one brings its question back."),
    h("ul", { class: "rows", id: "answers" }, rows),
    rest > 0 && h("small", {}, `${number(rest)} more are on their devices' pages.`),
  );
}

/** @param {Visit} visit */
export async function review({ root, session, signal }) {
  const [body, answers] = [h("div", { id: "review" }, empty("Loading…")), h("div")];
  root.append(h("h1", {}, "Devices"), tabs("review", session), body, answers);
  const setting = { quantities: await quantities(), session, done: () => refresh() };

  /**
   * @param {string} title
   * @param {string} advice
   * @param {Question[]} own
   * @param {number} open How many are shown before the rest is asked for.
   */
  function group(title, advice, own, open = ASKED_FIRST) {
    const list = (/** @type {Question[]} */ some) =>
      h(
        "ul",
        { class: "rows fields" },
        some.map((one) => questionRow(one, setting)),
      );
    const rest = own.slice(open);
    const folded =
      rest.length > 0 &&
      h(
        "details",
        { class: "more" },
        h("summary", {}, `Show ${counted(rest.length, open ? "more question" : "question")}`),
        list(rest),
      );
    return (
      own.length > 0 &&
      h("div", { "data-key": title }, card(title, h("small", {}, advice), list(own.slice(0, open)), folded))
    );
  }

  /** @param {AbortSignal} round */
  async function load(round) {
    /** @type {Review} */
    const { found, withheld, questions, undecodable } = await get("review/questions", {}, round);
    /** @type {{corrections: Correction[]}} */
    const { corrections } = session.admin ? await get("corrections", {}, round) : { corrections: [] };
    const of = (/** @type {string} */ doubt) => questions.filter((one) => one.doubt === doubt && !one.minor);
    const first = of("withheld").slice(0, ASKED_FIRST);
    const settled = first.reduce((sum, { count }) => sum + count, 0);
    const share =
      settled < withheld
        ? `${number(settled)} of the ${number(withheld)} withheld readings`
        : counted(withheld, "withheld reading");
    const unread = undecodable.map((one) =>
      h("li", {}, h("div", {}, deviceLink(one), h("small", {}, sentence(one.fault)))),
    );
    show(
      body,
      found + unread.length === 0 && empty("Nothing to review: every unit is stated, and every field is understood."),
      withheld > 0 &&
        h("p", { class: "summary" }, h("b", {}, `${counted(first.length, "answer")} would settle ${share}.`)),
      group("Withheld", "Probably misread, so queries and rules with ~ skip these until you answer.", of("withheld")),
      group("Guessed units", "Nothing says which unit these are in.", of("guessed_unit")),
      group("Unrecognised fields", "Queries still find these by their own names.", of("unrecognised")),
      unread.length > 0 &&
        card(
          "Unreadable payloads",
          h("small", {}, "Plain subscribers still get these."),
          h("ul", { class: "rows" }, unread),
        ),
      group(
        "Almost surely fine",
        "Units with no real rival, and counters and ids.",
        questions.filter((one) => one.minor),
        0,
      ),
      found > questions.length && empty(`${number(found - questions.length)} more will follow these.`),
      !session.admin && found > 0 && empty("An admin can answer these."),
    );
    show(answers, corrections.length > 0 && correctionsCard(corrections, setting));
  }
  const refresh = poll(signal, 5000, load, (error) => show(body, failure(error)));
}
