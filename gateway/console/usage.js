// What the meters have counted, by floor and by day or month.

import { get, poll, saveFile } from "./api.js";
import { address, button, card, choice, empty, failure, h, remember, show, table } from "./dom.js";
import { deviceLink } from "./labels.js";
import { floorName, number } from "./words.js";

/** Each with the term for its meters. */
const MEDIA = new Map([
  ["Energy", "energy~"],
  ["Electricity", "electricity~"],
  ["Imported", "imported energy~"],
  ["Heat", "heat~"],
  ["Water", "water~"],
  ["Gas", "gas~"],
]);
const SPANS = new Map([
  ["7 days", { every: "1 d", since: "6d" }],
  ["31 days", { every: "1 d", since: "30d" }],
  ["12 months", { every: "month", since: "335d" }],
]);
const LISTED_METERS = 100;
const NOON_MS = 12 * 3_600_000;

/** @typedef {{start: number, isPartial: boolean, cells: (number | null)[]}} Period Its last cell is that of all meters. */
/** @typedef {{floors: string[], unit: string, periods: Period[]}} Sheet */

/** @param {number | null} value */
const figure = (value) => (value === null ? "–" : number(value));

/** @param {ReportRow} row */
const floorOf = ({ values }) => String(Object.values(values)[0]);

/** @param {ReportRow | undefined} row */
const used = (row) => /** @type {number | null} */ (Object.values(row?.values ?? {}).at(-1) ?? null);

/**
 * @param {TableReport[]} byFloor
 * @param {TableReport[]} whole
 * @returns {Sheet}
 */
function sheetOf(byFloor, whole) {
  const rows = byFloor.flatMap((report) => report.rows);
  const floors = [...new Map(rows.map((row) => [row.group, floorOf(row)]))];
  floors.sort(([, a], [, b]) => a.localeCompare(b, [], { numeric: true }));
  const periods = whole.map(({ from, partial, rows: [total] }) => {
    const own = byFloor.find((report) => report.from === from)?.rows ?? [];
    const cells = [...floors.map(([group]) => own.find((row) => row.group === group)), total].map(used);
    return { start: Date.parse(from), isPartial: !!partial, cells };
  });
  const [unit = ""] = whole.flatMap((report) => report.rows.flatMap((row) => Object.values(row.units ?? {})));
  const first = periods.findIndex(({ cells }) => cells.some((cell) => cell !== null));
  return { floors: floors.map(([, name]) => floorName(name)), unit, periods: first < 0 ? [] : periods.slice(first) };
}

/**
 * @param {ReportRow[]} rows One for each meter.
 * @param {string} heading
 */
function meterTable(rows, heading) {
  const largest = rows.toSorted((a, b) => (used(b) ?? 0) - (used(a) ?? 0)).slice(0, LISTED_METERS);
  const cells = largest.map((row) => [deviceLink({ device: row.device ?? row.group }), figure(used(row))]);
  return [
    table("Each meter", ["Meter", heading], cells),
    rows.length > largest.length && h("small", {}, `and ${number(rows.length - largest.length)} smaller ones`),
  ];
}

/**
 * A spreadsheet would run a text that starts as a formula does.
 * @param {string} text
 */
const csvText = (text) => `"${text.replace(/(^|;)(?=[\s"]*[=+\-@])/g, "$1'").replaceAll('"', '""')}"`;

/** @param {Visit} visit */
export async function usage(visit) {
  const { root, parameters, session, signal } = visit;
  const among = (/** @type {Map<string, unknown>} */ options, /** @type {string} */ name) =>
    [...options.keys()].find((one) => one === parameters.get(name)) ?? [...options.keys()][0] ?? "";
  /** @type {Places} */
  const { terms } = await get("places", {}, signal);
  const picker = (
    /** @type {string} */ label,
    /** @type {Map<string, unknown>} */ options,
    /** @type {string} */ name,
  ) =>
    choice(label, [...options.keys()], among(options, name), (chosen) => {
      remember(visit, { [name]: chosen });
      show(body, empty("Reading the history…"));
      show(beside);
      show(meters);
      refresh();
    });
  const [title, beside, body] = [
    h("span"),
    h("div"),
    h("div", { class: "stack", id: "usage" }, empty("Reading the history…")),
  ];
  const meters = h("div", { id: "meters" });
  /** @type {HTMLDetailsElement} */
  const byMeter = h(
    "details",
    { class: "more", hidden: true, ontoggle: () => refresh() },
    h("summary", {}, "Which meters are counted"),
    meters,
  );
  root.append(
    h("h1", {}, "Energy and water"),
    h("div", { class: "buttons choices" }, picker("What", MEDIA, "medium"), picker("How far back", SPANS, "span")),
    card(title, beside, body, byMeter),
  );

  /**
   * @param {number} start
   * @param {Intl.DateTimeFormatOptions} options
   * @param {string} [locale]
   */
  const dated = (start, options, locale) =>
    new Date(start + NOON_MS).toLocaleDateString(locale, { ...options, timeZone: session.zone ?? undefined });

  /**
   * @param {Sheet} sheet
   * @param {string} medium
   * @param {boolean} isMonthly
   */
  function download({ floors, unit, periods }, medium, isMonthly) {
    const headings = [
      isMonthly ? "Month" : "Day",
      ...[...floors, "All meters"].map((name) => `${name} (${unit})`),
      "Complete",
    ];
    const lines = periods.map(({ start, cells, isPartial }) => {
      // Swedish dates are ISO 8601's.
      const date = dated(start, {}, "sv").slice(0, isMonthly ? 7 : 10);
      return [date, ...cells.map((cell) => (cell === null ? "" : Number(cell.toFixed(6)))), isPartial ? "no" : "yes"];
    });
    // Excel needs the mark to read it as UTF-8.
    const text = `\ufeff${[headings.map(csvText), ...lines].map((line) => `${line.join(",")}\r\n`).join("")}`;
    saveFile(text, `${medium.toLowerCase().replaceAll(" ", "-")}-by-${isMonthly ? "month" : "day"}.csv`);
  }

  /** @param {AbortSignal} round */
  async function load(round) {
    const [medium, { every = "", since = "" } = {}] = [among(MEDIA, "medium"), SPANS.get(among(SPANS, "span"))];
    const [sum, isMonthly] = [`increase(${MEDIA.get(medium)})`, every === "month"];
    const query = `${sum} by ${terms.floor}; every=${every}`;
    show(title, medium);
    /** @type {(query: string) => Promise<{deliveries: TableReport[], complete: boolean, more: boolean}>} */
    const ask = (query) => get("history", { query, since, so_far: "true" }, round);
    const [byFloor, whole] = [await ask(query), await ask(`${sum}; every=${every}`)];
    const sheet = sheetOf(byFloor.deliveries, whole.deliveries);
    const { floors, unit, periods } = sheet;
    const most = Math.max(...periods.map(({ cells }) => cells.at(-1) ?? 0));
    const rows = periods
      .toReversed()
      .map(({ start, cells, isPartial }, at) => [
        [
          dated(
            start,
            isMonthly ? { month: "long", year: "numeric" } : { weekday: "short", day: "numeric", month: "short" },
          ),
          isPartial && h("small", { class: "block" }, at === 0 ? "so far" : "in part"),
        ],
        [
          h("b", {}, figure(cells.at(-1) ?? null)),
          h("meter", { value: cells.at(-1) ?? 0, max: most, "aria-hidden": "true" }),
        ],
        ...cells.slice(0, -1).map(figure),
      ]);
    show(title, medium, unit && `, ${unit}`);
    show(beside, periods.length > 0 && button("Download CSV", () => download(sheet, medium, isMonthly)));
    show(
      body,
      [byFloor, whole].some(({ complete, more }) => !complete || more) &&
        h("p", { class: "notice" }, "There was too much to read at once, so some periods are missing."),
      periods.length === 0
        ? empty("No such meter has reported in this time.")
        : [
            table(`${medium} by floor`, [isMonthly ? "Month" : "Day", "All meters", ...floors], rows),
            h(
              "small",
              {},
              "This adds up every meter of the kind, so check which those are. Generation counts too, and a plug or a submeter counts on top of its main meter unless the spreadsheet has a column “Fed by”. ",
              "“All meters” includes those with no floor. ",
              "A dash means that no meter reported. These figures are not for billing. ",
              h("a", { href: address("query", { q: query }) }, "See the query"),
            ),
          ],
    );
    byMeter.hidden = periods.length === 0;
    if (!byMeter.open) return;
    /** @type {{deliveries: TableReport[]}} */
    const latest = await get(
      "history",
      { query: `${sum} by source; every=${every}`, since: "1s", so_far: "true" },
      round,
    );
    show(meters, meterTable(latest.deliveries.at(-1)?.rows ?? [], `${isMonthly ? "This month" : "Today"}, ${unit}`));
  }
  const refresh = poll(signal, 60_000, load, (error) => show(body, failure(error)));
}
