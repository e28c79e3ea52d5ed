// A query's values over time, on a chart that keeps up with the history.

import { get, poll } from "./api.js";
import { chart, legendEntry } from "./chart.js";
import { card, choice, empty, failure, h, remember, show } from "./dom.js";
import { deviceLink, deviceText } from "./labels.js";
import { capitalised, counted, duration, number, quantityName, truthNames } from "./words.js";

const SPANS = new Map([
  ["10 min", 600],
  ["1 h", 3600],
  ["24 h", 86_400],
  ["7 days", 604_800],
  ["30 days", 2_592_000],
]);
/** With less history than its span, the chart shows what there is, and at least this. */
const LEAST_MS = 60_000;

/** Charts load one at a time, since a browser has only six connections to the gateway. */
let loading = Promise.resolve();

/**
 * A short history would fill only a step or two of a long span, so it is asked for again in finer steps.
 * @param {string} query
 * @param {number} seconds
 * @param {AbortSignal} signal
 * @returns {Promise<Series>}
 */
async function seriesOf(query, seconds, signal) {
  /** @type {(ms: number) => Promise<Series>} */
  const ask = (ms) => get("series", { query, since: `${Math.ceil(ms / 1000)}s` }, signal);
  const whole = await ask(1000 * seconds);
  const covered = whole.until - (whole.spread[0]?.[0] ?? whole.from) + whole.step;
  if (!whole.complete || seconds <= 600 || covered > (1000 * seconds) / 8) return whole;
  return { ...(await ask(covered + LEAST_MS)), earlier: whole.earlier };
}

/**
 * How far back a page's charts go. It is kept in the address.
 * @param {Visit} visit
 * @param {string} usual
 */
export function spanChoice(visit, usual) {
  let span = [...SPANS.keys()].find((one) => one === visit.parameters.get("span")) ?? usual;
  /** @type {(() => unknown)[]} */
  const listeners = [];
  const element = choice("How far back", [...SPANS.keys()], span, (chosen) => {
    span = chosen;
    remember(visit, { span });
    listeners.forEach((listener) => listener());
  });
  return { element, listeners, chosen: () => span };
}

/**
 * @param {Visit} visit
 * @param {ReturnType<typeof spanChoice>} [shared] Without it, the chart has a choice of its own.
 * @param {string} [name] By default, that of what the query measures.
 */
export function trend(visit, shared, name) {
  const span = shared ?? spanChoice(visit, "10 min");
  let [query, round] = ["", new AbortController()];
  const [drawn, title, below] = [
    chart(shared ? 180 : 240),
    h("span", {}, name ?? "Over time"),
    h("div", { class: "notes" }),
  ];

  function restart() {
    round.abort();
    round = new AbortController();
    if (!query) return;
    const [seconds, chosen] = [SPANS.get(span.chosen()) ?? 0, span.chosen()];
    /** @param {AbortSignal} signal */
    function load(signal) {
      const own = loading.then(async () => draw(await seriesOf(query, seconds, signal), chosen));
      loading = own.catch(() => {});
      return own;
    }
    const signal = AbortSignal.any([round.signal, visit.signal]);
    poll(signal, Math.min(20_000, 3 * seconds), load, (error) => (drawn.update(null), show(below, failure(error))));
  }

  /**
   * @param {Series} series
   * @param {string} period
   */
  function draw(series, period) {
    const { term, unit, step, until, is_flag, lines, spread, sources } = series;
    const heading = name ?? (term ? capitalised(quantityName(term)) : "Over time");
    const hasOthers = sources > lines.length;
    show(title, heading, unit && `, ${unit}`);
    drawn.update(
      lines.length === 0
        ? null
        : {
            title: `${heading} over the last ${period}`,
            from: Math.min(until - LEAST_MS, ...spread.map(([time]) => time)),
            ...{ unit, until, step, lines },
            spread: hasOthers && !is_flag ? spread : [],
            truths: is_flag ? truthNames(term ?? "") : undefined,
            nameOf: deviceText,
          },
    );
    const legend = lines.map(({ source }, index) => legendEntry(index, deviceLink({ source })));
    show(
      below,
      lines.length === 0 && empty(`Nothing to draw from the last ${period}.`),
      h("ul", { class: "legend" }, legend, hasOthers && !is_flag && h("li", { class: "others" }, "the range of all")),
      h("small", {}, notes(series).join(" ")),
    );
  }

  span.listeners.push(restart);
  return {
    element: card(title, !shared && span.element, drawn.element, below),
    /** @param {string} next */
    start: (next) => ((query = next), restart()),
    stop: () => ((query = ""), restart()),
  };
}

/**
 * All that the chart leaves out or sums up.
 * @param {Series} series
 */
function notes({ lines, sources, step, is_flag, left_out, earlier, complete }) {
  const hasRanges = lines.some((line) => line.spread?.some(([, least, most]) => least < most));
  return [
    sources > lines.length && `Only ${lines.length} of ${number(sources)} devices have a line.`,
    hasRanges &&
      !is_flag &&
      `A line is the mean over ${duration(step / 1000)}, and its bars go from the lowest value to the highest.`,
    left_out > 0 && `Left off: ${counted(left_out, "device")} that matched with another reading or unit.`,
    earlier > 0 && `Left off: ${counted(earlier, "reading")} that arrived in this time with an earlier date.`,
    !complete && "There was too much to read in ten seconds, so this is the latest part.",
  ].filter(Boolean);
}
