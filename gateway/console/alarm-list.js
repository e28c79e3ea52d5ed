// The alarms, the most pressing first, with the buttons that acknowledge and shelve them.

import { get, send } from "./api.js";
import { openDialog } from "./dialog.js";
import { button, failure, field, h, select, show } from "./dom.js";
import { deviceLink, roomLink } from "./labels.js";
import { ignoreSecondClick, steadyList } from "./steady.js";
import { toast } from "./toast.js";
import { ago, capitalised, clock, floorName } from "./words.js";

const MOST_ROWS = 60;
const STATES = {
  unacknowledged: "Not acknowledged",
  acknowledged: "Acknowledged",
  returned: "Ended, not acknowledged",
  shelved: "Shelved",
};
/** @type {[string, string][]} */
const SHELVES = [
  ["3600", "1 hour"],
  ["28800", "8 hours"],
  ["86400", "1 day"],
  ["604800", "7 days"],
  ["2678400", "31 days"],
];

/** @param {AlarmSubject} alarm */
export function alarmPlace({ device, room, floor, place }) {
  if (device) return h("div", {}, deviceLink({ device }), room && floor && h("small", {}, `, ${floorName(floor)}`));
  return room ? roomLink({ room, floor }, place ?? room) : h("span", {}, place ?? "The whole site");
}

/** @param {Signature} signature */
const signed = ({ time, user, note }) => `${user ? ` by ${user}` : ""} at ${clock(time)}${note ? `: “${note}”` : ""}`;

/**
 * Each value with its time, so that the one that raised the alarm does not pass for the present one.
 * @param {Alarm} alarm
 */
function course({ form, text, since, fired, now, active, cleared }) {
  const isAbsence = form === "silent" || form === "offline";
  const start =
    form === "command"
      ? text
      : isAbsence
        ? `${capitalised(form)} since ${clock(since)}`
        : `Raised by ${fired.text} at ${clock(fired.time)}`;
  const isKnown = !cleared?.reason || cleared.reason === "condition";
  const isNews = active && !isAbsence && form !== "command" && now;
  return [
    isNews && h("div", {}, h("b", {}, capitalised(now.text)), " ", h("small", {}, ago(now.time))),
    h(isNews ? "small" : "div", {}, start),
    cleared &&
      h(
        "small",
        {},
        `Ended at ${clock(cleared.time)}`,
        isKnown ? now && !isAbsence && `: ${now.text}` : ", but its cause may go on",
      ),
  ];
}

/**
 * @param {Session} session
 * @param {() => unknown} done
 */
export function alarmList(session, done) {
  const element = h("ul", { class: "rows fields alarms", id: "alarms" });
  const steady = steadyList(element, (/** @type {Alarm} */ alarm) => String(alarm.id));

  /**
   * @param {string} verb
   * @param {Alarm} alarm
   */
  function operate(verb, { id }) {
    ignoreSecondClick();
    send("POST", `alarms/${verb}`, { ids: [id] }).then(done, (error) => toast(failure(error)));
  }

  /** @param {Alarm} alarm */
  function shelve(alarm) {
    const [time, note] = [
      select(SHELVES, "28800"),
      h("input", { maxlength: 120, placeholder: "Such as: plumber comes tomorrow" }),
    ];
    const advice = h("p", {}, "Nobody is notified of it in that time. The rule's other actions go on.");
    openDialog(`Shelve ${alarm.rule ?? "the alarm"}`, [advice, field("For", time), field("Note", note)], "Shelve", () =>
      send("POST", "alarms/shelve", {
        ids: [alarm.id],
        seconds: Number(time.value),
        note: note.value.trim() || undefined,
      }).then(done),
    );
  }

  /** @param {{key: string, item: Alarm, isGone: boolean}} row */
  function row({ key, item: alarm, isGone }) {
    const { rule, severity, state, active, acknowledged, shelved } = alarm;
    const isWaiting = state === "unacknowledged" || state === "returned";
    const buttons = [
      isWaiting &&
        button("Acknowledge", () => operate("acknowledge", alarm), {
          class: active && "primary",
          "data-key": "acknowledge",
        }),
      state === "shelved"
        ? button("Unshelve", () => operate("unshelve", alarm))
        : button("Shelve…", () => shelve(alarm), { class: "quiet" }),
    ];
    return h(
      "li",
      { "data-key": key, class: `alarm ${active && state !== "shelved" ? severity : ""} ${isGone ? "gone" : ""}` },
      h(
        "div",
        {},
        h(
          "h3",
          {},
          rule ?? "A command has had no effect",
          " ",
          h(
            "span",
            { class: `badge ${severity === "high" || severity === "critical" ? "bad" : ""}` },
            capitalised(severity),
          ),
          " ",
          h(
            "span",
            { class: `badge ${state === "unacknowledged" && !isGone ? "warn" : ""}` },
            isGone ? "No longer listed" : STATES[state],
          ),
        ),
        alarmPlace(alarm),
        course(alarm),
        state === "acknowledged" && acknowledged && h("small", {}, `Acknowledged${signed(acknowledged)}`),
        shelved && h("small", {}, `Shelved${signed(shelved)}. It comes back at ${clock(shelved.until)}`),
      ),
      session.operator && !isGone && h("div", { class: "buttons" }, buttons),
    );
  }

  return {
    element,
    reset: steady.reset,
    /**
     * @param {Alarm[]} alarms
     * @param {AbortSignal} signal
     */
    async update(alarms, signal) {
      const rows = steady.arrange(alarms).slice(0, MOST_ROWS);
      // One that is held in its place may only have moved to another page.
      for (const held of rows.filter(({ isGone }) => isGone)) {
        /** @type {Alarms} */
        const found = await get("alarms", { id: held.key }, signal);
        Object.assign(held, found.alarms[0] && { item: found.alarms[0], isGone: false });
      }
      show(element, rows.map(row));
    },
  };
}

/** @param {Session} session */
export const noAlarms = ({ overrides_broken }) =>
  overrides_broken
    ? h("p", { class: "notice" }, "No alarm is listed, but the rules may not be working.")
    : h("p", { class: "notice good reassurance" }, "No alarm is active.");
