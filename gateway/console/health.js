// Rates, drops, clients, bridges and the disk.

import { get, now, poll } from "./api.js";
import { chart, legendEntry } from "./chart.js";
import { address, card, empty, failure, h, remember, show } from "./dom.js";
import { problemNotice } from "./problems.js";
import { bytes, counted, duration, number } from "./words.js";

/** @type {Record<string, string>} */
const REASONS = {
  "dropped/backlog_full": "A subscriber was too slow, or away too long",
  "dropped/too_large": "Too large for the subscriber",
  "dropped/expired": "Its time ran out while it waited",
  "dropped/forbidden": "The access rules changed while it waited",
  "dropped/session_ended": "Its subscriber left for good",
  "dropped/retained_full": "Delivered, but there was no room to keep it",
  "dropped/announcements_full": "No room to keep a device's announcement",
  "dropped/spool_full": "No room while a bridge was down",
  "dropped/rejected": "The other broker refused it",
  "dropped/looped": "It came back over a bridge",
  "dropped/damaged": "Damaged in the database",
  "dropped/situation_full": "A situation had too many devices in mind",
  "dropped/rule_loop": "Rules set each other off in a loop",
  "dropped/action_failed": "A rule's action failed",
  "dropped/history_full": "No room in the history",
  "dropped/history_gap": "Part of the history was gone",
  "dropped/rollups_full": "Too many readings to keep summaries of",
  "dropped/reports_full": "No room to keep a report over a restart",
  "dropped/alarms_full": "Too many alarms to list",
  "dropped/notification_failed": "A notification was given up",
  "dropped/sparql_behind": "Too fast for a standing SPARQL query",
  "dropped/sparql_failed": "A standing SPARQL query met a limit",
  "dropped/stream_full": "Too fast for a live view such as this console's",
  "dropped/entities_full": "Too many readings for Home Assistant",
  "refused/messages": "Published where that is not allowed",
  "refused/subscriptions": "A subscription was refused",
  "refused/logins": "A login was refused",
  "refused/connections": "A connection was refused",
  "refused/acknowledgements": "Could not be stored, so the sender will try again",
  "messages/undecodable": "Unreadable for queries, though delivered as it was",
};
const STORES = [
  ["storage/bytes", "Data folder"],
  ["history/bytes", "History"],
  ["retained/bytes", "Last values that are kept"],
  ["backlog/bytes", "Waiting for subscribers"],
];
/** A rate is the mean of so many seconds. */
const SMOOTHING = 10;

/** @param {Visit} visit */
export function health(visit) {
  const { root, session, signal } = visit;
  const [verdict, tiles, drops, space, links] = [
    h("div", { id: "verdict", class: "stack" }),
    h("dl", { class: "tiles" }),
    h("div", { id: "drops" }),
    h("div", { class: "stack" }),
    h("div", { id: "bridges" }),
  ];
  const rates = chart(200);
  const legend = h("ul", { class: "legend" }, legendEntry(0, "Received"), legendEntry(1, "Delivered"));
  const left = [card("Messages a second", legend, rates.element), session.admin && clientsCard(visit)];
  const right = [
    card("Drops and refusals", h("small", {}, "Since the start"), drops),
    card("Space", null, space),
    card("Bridges", null, links),
  ];
  const body = h(
    "div",
    { hidden: true },
    tiles,
    h("div", { class: "columns" }, h("div", {}, left), h("div", {}, right)),
  );
  root.append(h("h1", {}, "Health"), verdict, body);

  /** @param {AbortSignal} round */
  async function load(round) {
    /** @type {Health} */
    const health = await get("health", {}, round);
    const { figures, limits, free_bytes, problems } = health;
    const bridges = Object.keys(figures).flatMap((name) => /^bridges\/(.+)\/connected$/.exec(name)?.[1] ?? []);
    body.hidden = false;
    show(
      verdict,
      problems.map(problemNotice),
      problems.length === 0 &&
        h("p", { class: "notice good reassurance" }, `All is running. This is tildemq ${session.version}.`),
    );

    const lines = Object.entries({ Received: health.rates.received, Delivered: health.rates.delivered }).map(
      ([source, counts]) => ({ source, points: smoothed(counts) }),
    );
    const [received, delivered] = lines.map(({ points }) => number(Number((points.at(-1)?.[1] ?? 0).toPrecision(3))));
    const figuresShown = [
      ["Received / s", received],
      ["Delivered / s", delivered],
      ["Clients", number(figures.clients ?? 0)],
      ["Queries", number(figures.queries ?? 0)],
      ["Running for", duration(health.uptime_seconds)],
    ];
    show(
      tiles,
      figuresShown.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
    );
    rates.update({
      title: "Messages a second",
      unit: "a second",
      from: now() - 1000 * Math.max(60, health.rates.received.length),
      until: now(),
      step: 1000,
      lines,
      fromZero: true,
    });

    const counts = Object.entries(figures).filter(
      ([name, count]) => count > 0 && (name.startsWith("dropped/") || name in REASONS),
    );
    const rows = counts
      .sort((a, b) => b[1] - a[1])
      .map(([name, count]) =>
        h("li", {}, h("div", {}, REASONS[name] ?? name, h("small", {}, name)), h("b", {}, number(count))),
      );
    show(drops, rows.length ? h("ul", { class: "rows" }, rows) : empty("Nothing has been dropped or refused."));

    const gauges = STORES.map(([name = "", label]) => {
      const [used, most] = [figures[name] ?? 0, limits[name]];
      // A full history is as it should be.
      const warning = name === "history/bytes" ? {} : { high: 0.8 * (most ?? 0), optimum: 0 };
      return (
        !!most &&
        h(
          "div",
          { class: "gauge" },
          h("span", {}, label),
          h("small", {}, `${bytes(used)} of ${bytes(most)}`),
          h("meter", { value: used, max: most, ...warning, "aria-label": label }),
        )
      );
    });
    const disk = limits["storage/bytes"]
      ? free_bytes !== null && `${bytes(free_bytes)} is free on the disk.`
      : "There is no data folder, so a restart forgets everything.";
    show(space, gauges, h("small", {}, disk));
    show(
      links,
      bridges.length
        ? h(
            "ul",
            { class: "rows" },
            bridges.map((name) => bridge(name, figures)),
          )
        : empty("This gateway has no bridge to another broker."),
    );
  }
  poll(signal, 2000, load, (error) => show(verdict, failure(error)));
}

/**
 * @param {number[]} counts One for each second, up to now.
 * @returns {Point[]}
 */
function smoothed(counts) {
  return counts.map((_, index) => {
    const last = counts.slice(Math.max(0, index + 1 - SMOOTHING), index + 1);
    return [now() - 1000 * (counts.length - 1 - index), last.reduce((sum, count) => sum + count) / last.length];
  });
}

/**
 * @param {string} name
 * @param {Record<string, number>} figures
 */
function bridge(name, figures) {
  const figure = (/** @type {string} */ key) => figures[`bridges/${name}/${key}`] ?? 0;
  const backlog = `${counted(figure("spool/messages"), "message")} waiting, ${bytes(figure("spool/bytes"))}`;
  const state = h(
    "span",
    { class: `badge ${figure("connected") ? "good" : "bad"}` },
    figure("connected") ? "Connected" : "Down",
  );
  return h(
    "li",
    {},
    h(
      "div",
      {},
      h("b", {}, name),
      backlog,
      h("small", {}, `${number(figure("sent"))} sent, ${number(figure("received"))} received`),
    ),
    state,
  );
}

/** @param {Visit} visit */
function clientsCard(visit) {
  const list = h("div", { id: "clients" });
  /** @type {HTMLInputElement} */
  const search = h("input", {
    type: "search",
    "aria-label": "Search the clients",
    placeholder: "Search",
    value: visit.parameters.get("search"),
    oninput: () => (remember(visit, { search: search.value }), refresh()),
  });
  /** @param {AbortSignal} round */
  async function load(round) {
    /** @type {{found: number, clients: Client[]}} */
    const { found, clients } = await get("clients", { search: search.value, limit: 12 }, round);
    show(
      list,
      found ? h("ul", { class: "rows" }, clients.map(client)) : empty("No client."),
      found > clients.length && h("small", {}, `and ${number(found - clients.length)} more, which a search will find`),
    );
  }
  const refresh = poll(visit.signal, 4000, load, (error) => show(list, failure(error)));
  return card("Clients and their queries", h("div", {}, search), list);
}

/** @param {Client} client */
function client({ id, user, connected, waiting_bytes, subscriptions, filters }) {
  const shown = filters.slice(0, 8).map((filter) => {
    const [, query] = /\$match\/([^/]+)/.exec(filter) ?? [];
    const code = h("code", {}, filter);
    return query ? h("a", { href: address("query", { q: query }) }, code) : code;
  });
  const notes = [
    user && `user ${user}`,
    subscriptions > shown.length && counted(subscriptions, "subscription"),
    waiting_bytes > 0 && `${bytes(waiting_bytes)} waiting`,
  ];
  const state = h("span", { class: `badge ${connected ? "good" : "warn"}` }, connected ? "Connected" : "Away");
  return h(
    "li",
    { "data-key": id },
    h("div", {}, h("span", { class: "source" }, id), shown, h("small", {}, notes.filter(Boolean).join(" · "))),
    state,
  );
}
