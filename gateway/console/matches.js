// The devices that match a query now, or what a situation delivers as it comes.

import { get, now, watch } from "./api.js";
import { button, card, empty, failure, h, pager, show } from "./dom.js";
import { deviceLink } from "./labels.js";
import { withOption } from "./query-text.js";
import { steadyList } from "./steady.js";
import { ago, counted, ending, number, presence, values } from "./words.js";

export const PAGE = 25;
const KEPT_EVENTS = 10_000;
/** However fast they come, the page is drawn this often. */
const DRAWING_MS = 500;

/** @param {Delivery} delivery */
const eventKey = ({ device, source, topic, state, events }) =>
  JSON.stringify([device, source ?? topic, state, events?.[0]?.time]);

/**
 * @param {AbortSignal} signal
 * @param {() => unknown} reload Asks for the present matches again, from `offset()` on.
 */
export function matches(signal, reload) {
  /**
   * A situation's, the oldest first.
   * @type {Map<string, Delivery>}
   */
  let events = new Map();
  /** @type {Trial | null} */
  let present = null;
  let [isPaused, isLive, isSituation, dropped, offset] = [false, false, false, 0, 0];
  /** @type {unknown} */
  let fault = null;
  let round = new AbortController();
  const [rows, below, status] = [
    h("ul", { class: "rows" }),
    h("div", { class: "stack" }),
    h("div", { class: "beside" }),
  ];
  const steady = steadyList(rows, (/** @type {Delivery} */ one) =>
    isSituation ? eventKey(one) : (one.device ?? one.topic),
  );

  /** @param {Delivery} delivery */
  function keep(delivery) {
    events.delete(eventKey(delivery));
    events.set(eventKey(delivery), { time: new Date(now()).toISOString(), ...delivery });
    if (events.size > KEPT_EVENTS) events.delete(events.keys().next().value ?? "");
  }

  /** @param {number} to */
  function turn(to) {
    [offset, isPaused] = [to, false];
    steady.reset();
    if (isSituation) draw();
    else [present] = [null, reload()];
  }

  function draw() {
    const pause = button(isPaused ? "Resume" : "Pause", () => ((isPaused = !isPaused), draw()), { class: "quiet" });
    const state = isPaused ? "Paused" : isLive ? "Live" : "Connecting";
    show(status, h("span", { class: `badge ${state === "Live" ? "good reassurance" : ""}` }, state), pause);
    if (isPaused || document.hidden || !present) return;
    const count = isSituation ? events.size : present.matching;
    if (offset > 0 && offset >= count) return turn(0);
    const listed = steady.arrange(
      isSituation ? [...events.values()].reverse().slice(offset, offset + PAGE) : present.latest,
    );
    show(
      rows,
      listed.map(({ key, item, isGone }) => row(key, item, isGone && !isSituation)),
    );
    show(
      below,
      fault !== null && failure(fault),
      listed.length === 0 && empty("Nothing matches yet. Matches appear here as they come."),
      pager({ offset, size: PAGE, count }, turn),
      present.absent.count > 0 && absent(present.absent),
      dropped > 0 &&
        h("small", {}, `${number(dropped)} came too fast to be shown. Other subscribers are not affected.`),
    );
  }

  const timer = setInterval(draw, DRAWING_MS);
  signal.addEventListener("abort", () => (clearInterval(timer), round.abort()));
  return {
    element: card("Matches", status, h("div", { id: "matches" }, rows, below)),
    offset: () => (isSituation ? 0 : offset),
    stop: () => round.abort(),
    update: (/** @type {Trial} */ trial) => ((present = trial), draw()),
    /**
     * @param {string} typed
     * @param {Trial} trial
     */
    start(typed, { situation }) {
      round.abort();
      const [own, query] = [(round = new AbortController()).signal, withOption(typed, "since", null)];
      [events, isPaused, isLive, isSituation, dropped, offset] = [new Map(), false, !situation, situation, 0, 0];
      fault = null;
      steady.reset();
      if (!situation) return;
      /** @type {Promise<{deliveries: Delivery[]}>} */
      const past = get("history", { query, limit: 50 }, own);
      void watch(query, own, {
        open: () => ([isLive, fault] = [true, null]),
        delivery: keep,
        dropped: (count) => (dropped += count),
        closed: (error) => ([isLive, fault] = [false, error]),
      });
      past.then(
        ({ deliveries }) => [...deliveries, ...events.values()].forEach(keep),
        () => null,
      );
    },
  };
}

/** @param {Listing<Label>} listing */
function absent({ count, devices }) {
  const rows = devices.map((device) => h("li", {}, h("div", {}, deviceLink(device)), presence(device)));
  return h(
    "details",
    { class: "more", id: "absent" },
    h("summary", {}, `${counted(count, "silent or offline device")} matched when last heard`),
    h("ul", { class: "rows" }, rows),
    count > devices.length && h("small", {}, `and ${number(count - devices.length)} more`),
  );
}

/**
 * @param {string} key
 * @param {Delivery} delivery
 * @param {boolean} isGone
 */
function row(key, delivery, isGone) {
  const { state, score, time } = delivery;
  const badge = state === "fired" ? h("span", { class: "badge warn" }, "Began") : ending(delivery);
  const when = h("small", {}, ago(time), h("span", {}, isGone ? "No longer matches" : `score ${score.toFixed(2)}`));
  const what = h("div", {}, h("div", {}, badge, values(delivery)), deviceLink(delivery));
  return h("li", { "data-key": key, class: isGone && "gone" }, what, when);
}
