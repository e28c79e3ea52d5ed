// Every alarm, and the log of what happened to them.

import { alarmList, alarmPlace, noAlarms } from "./alarm-list.js";
import { get, poll, send } from "./api.js";
import { openDialog } from "./dialog.js";
import { address, button, card, empty, failure, field, h, pager, show } from "./dom.js";
import { capitalised, clock, counted } from "./words.js";

const PAGE = 25;

/** @param {Visit} visit */
export function alarms({ root, session, signal }) {
  const list = alarmList(session, () => refresh());
  const [above, below, beside, entries] = [
    h("div", {}, empty("Loading…")),
    h("div"),
    h("div"),
    h("div", { id: "log" }),
  ];
  let offset = 0;
  /**
   * For each page of the log that was turned, the number that its entries are below.
   * @type {number[]}
   */
  const turned = [];
  root.append(
    h("h1", {}, "Alarms"),
    h(
      "div",
      { class: "columns" },
      card("Now", beside, above, list.element, below),
      card("Log", zoneNote(session), entries),
    ),
  );

  /** @param {Alarm[]} waiting */
  function acknowledgeAll(waiting) {
    const note = h("input", { maxlength: 120 });
    openDialog(`Acknowledge ${counted(waiting.length, "alarm")}`, field("Note", note), "Acknowledge", () =>
      send("POST", "alarms/acknowledge", {
        ids: waiting.map(({ id }) => id),
        note: note.value.trim() || undefined,
      }).then(refresh),
    );
  }

  /** @param {AbortSignal} round */
  async function load(round) {
    /** @type {Alarms} */
    const { count, alarms } = await get("alarms", { offset, limit: PAGE }, round);
    if (offset >= count && offset > 0) return ((offset = 0), refresh());
    const waiting = alarms.filter(({ state }) => state === "unacknowledged" || state === "returned");
    await list.update(alarms, round);
    show(
      beside,
      session.operator &&
        waiting.length > 1 &&
        button(`Acknowledge these ${waiting.length}…`, () => acknowledgeAll(waiting)),
    );
    show(above, count === 0 && noAlarms(session));
    show(
      below,
      pager({ offset, size: PAGE, count }, (to) => ((offset = to), list.reset(), refresh())),
      count === 0 &&
        session.admin &&
        empty("Alarms come from rules. ", h("a", { href: address("rule") }, "Make a rule")),
      count > 0 && !session.operator && empty("An operator or an admin can acknowledge these."),
    );
    const before = turned.at(-1);
    /** @type {AlarmLog} */
    const { log } = await get("alarms/log", { limit: PAGE + 1, ...(before && { before }) }, round);
    const last = log[PAGE - 1]?.number ?? 0;
    show(
      entries,
      log.length ? h("ul", { class: "rows" }, log.slice(0, PAGE).map(entry)) : empty("Nothing has happened yet."),
      (before || log.length > PAGE) &&
        h(
          "div",
          { class: "buttons pager" },
          button("Newer", () => (turned.pop(), refresh()), { disabled: !before }),
          button("Older", () => (turned.push(last), refresh()), { disabled: log.length <= PAGE }),
        ),
    );
  }
  const refresh = poll(signal, 1500, load, (error) => show(above, failure(error)));
}

/** @param {Session} session */
function zoneNote({ zone }) {
  const today = new Date();
  const time = (/** @type {string | undefined} */ timeZone) => today.toLocaleString([], { timeZone });
  return (
    zone && time(zone) !== time(undefined) && h("small", {}, `Times within a message are the building's (${zone}).`)
  );
}

/** @param {AlarmLog["log"][number]} logged */
function entry(logged) {
  const { number, event, rule, text, time, user, note, until } = logged;
  const what = { fired: "Raised", cleared: "Ended" }[/** @type {string} */ (event)];
  return h(
    "li",
    { "data-key": number },
    h(
      "div",
      {},
      h("div", {}, h("b", {}, what ?? capitalised(event)), user && ` by ${user}`, `: ${rule ?? "a command"}`),
      alarmPlace(logged),
      what && h("small", {}, text),
      until && h("small", {}, `Until ${clock(until)}`),
      note && h("small", {}, `“${note}”`),
    ),
    h("small", {}, clock(time)),
  );
}
