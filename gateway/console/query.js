// A query, what it binds, and what it delivers.

import { Refusal, get, poll } from "./api.js";
import { bindings, isWithheld } from "./bindings.js";
import { term } from "./completion.js";
import { address, button, empty, h, remember, sentence, show } from "./dom.js";
import { draft } from "./drafts.js";
import { PAGE, matches } from "./matches.js";
import { queryBox } from "./query-box.js";
import { quoted, typedUnit, withOption } from "./query-text.js";
import { snippets } from "./snippets.js";
import { trend } from "./trend.js";
import { counted, number } from "./words.js";

/** Each is offered if the site has that quantity. */
const EXAMPLES = [
  ["temperature", "Hot rooms", "temperature~ > 26 °C"],
  ["co2", "Stuffy air", "co2~ > 1000 ppm"],
  ["battery_level", "Low batteries", "battery level~ < 20 %"],
  ["contact", "Open windows", "contact~ = open"],
  ["power", "Heavy loads", "power~ > 1 kW"],
  ["temperature", "Silent sensors", "silent(temperature~) for 30 min"],
];

/**
 * A situation's chart is of the first quantity that it reads.
 * @param {Trial} trial
 */
function firstReadings({ predicates }) {
  const first =
    predicates.find((one) => one.quantity) ?? predicates.find((one) => one.operator !== "=") ?? predicates[0];
  if (!first || first.term === "*") return "*";
  return `${quoted(first.term)}${first.approximate ? "~" : ""}${first.unit ? ` as ${typedUnit(first.unit)}` : ""}`;
}

/** @param {[term: string, leads: Lead[]]} withheld */
function withheldNotice([term, leads]) {
  const count = leads.reduce((sum, lead) => sum + lead.devices, 0);
  return h(
    "p",
    { class: "notice" },
    h("code", {}, term),
    ` leaves out ${counted(count, "withheld reading")}, probably misread. `,
    h("a", { href: address("review") }, "Review withheld readings"),
  );
}

/** @param {Visit} visit */
export async function query(visit) {
  const { root, parameters, session, signal } = visit;
  /** @type {ReturnType<typeof draft<string>>} */
  const last = draft(session, "query");
  let text = parameters.get("q") ?? last.read() ?? "";
  /** The query that the results are of. */
  let shown = "";
  const box = queryBox("Query", text, signal, (typed) => {
    text = typed;
    last.write(text);
    remember(visit, { q: text });
    retry();
  });
  const [examples, summary] = [h("div", { class: "chips" }), h("p", { class: "summary" })];
  const [chart, live] = [trend(visit), matches(signal, () => retry())];
  const bound = bindings((min) => box.set(withOption(box.input.value, "min", min === 0.5 ? null : String(min))));
  const uses = snippets(session);
  const results = h(
    "div",
    { class: "columns", hidden: true },
    h("div", {}, chart.element, live.element, uses.element),
    h("div", {}, bound.element),
  );
  const advice = h("div", { id: "advice" });
  const hint = h(
    "p",
    { class: "lead" },
    "Name a reading in your own words and units. ",
    h("code", {}, "~"),
    " means “or whatever means the same”.",
  );
  root.append(h("h1", {}, "Try a query"), hint, box.element, examples, summary, advice, results);

  /** @param {AbortSignal} round */
  async function load(round) {
    results.hidden ||= !text;
    if (!text) return (box.complain(null), show(summary), show(advice), live.stop(), chart.stop(), (shown = ""));
    /** @type {Trial} */
    const trial = await get("trial", { query: text, offset: shown === text ? live.offset() : 0, limit: PAGE }, round);
    // The scores of several terms are multiplied, so only whole matches show what a `min` lets in.
    /** @type {Trial | null} */
    const loosest =
      trial.predicates.length > 1 && !trial.situation
        ? await get("trial", { query: withOption(text, "min", "0.2"), limit: 0 }, round)
        : null;
    box.complain(null);
    [results.hidden, results.inert] = [false, false];
    const found = trial.situation
      ? "A situation: it is told once when it begins."
      : `${number(trial.matching)} of ${counted(trial.devices, "device")} ${trial.matching === 1 ? "matches" : "match"} now.`;
    const rule =
      session.admin &&
      h("a", { href: address("rule", { query: withOption(text, "since", null) }) }, "Make a rule of this");
    show(
      summary,
      h("b", {}, found, !trial.complete && " There was no time to look at the rest."),
      h("span", {}, "Read as ", h("code", {}, trial.read_as)),
      rule,
    );
    show(
      advice,
      trial.devices === 0 &&
        empty("No device has been heard yet. Point one at this gateway, and it will appear by itself."),
      [...Map.groupBy(trial.fields.filter(isWithheld), (lead) => lead.term)].map(withheldNotice),
      trial.devices > 0 &&
        !trial.fields.some(isWithheld) &&
        trial.warnings.map(({ warning }) => h("p", { class: "notice" }, sentence(warning))),
    );
    bound.update(trial, loosest);
    if (shown !== text) {
      shown = text;
      live.start(text, trial);
      chart.start(trial.situation ? firstReadings(trial) : withOption(withOption(text, "since", null), "format", null));
      uses.update(text);
    }
    live.update(trial);
  }
  const retry = poll(signal, 1000, load, (error) => {
    box.complain(error);
    results.inert = error instanceof Refusal && error.status === 400;
    show(summary);
    show(advice);
  });

  const { site } = await box.loaded;
  const offers = EXAMPLES.filter(([needed]) => site.quantities.some(({ name }) => name === needed));
  const [floor] = site.fields.find(({ name }) => name === "floor")?.values ?? [];
  const [commonest] = site.quantities;
  const usual = site.quantities.find(({ name }) => name === "temperature") ?? commonest;
  if (usual && floor) offers.splice(1, 0, ["", "One floor", `${term(usual.name)}, floor = ${quoted(floor)}`]);
  if (site.devices > 0) offers.push(["", "Offline devices", "offline(*)"]);
  show(
    examples,
    offers.map(([, label = "", example = ""]) => button(label, () => box.set(example), { title: example })),
  );
  if (!box.input.value && !signal.aborted) box.set(usual ? term(usual.name) : "*");
  if (matchMedia("(pointer: fine)").matches && document.activeElement === root) {
    box.input.focus();
    box.input.setSelectionRange(box.input.value.length, box.input.value.length);
  }
}
