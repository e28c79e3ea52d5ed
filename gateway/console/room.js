// One room: its alarms, its devices, and a chart of each thing that they measure.

import { alarmList } from "./alarm-list.js";
import { get, poll } from "./api.js";
import { term } from "./completion.js";
import { deviceRow } from "./devices.js";
import { address, card, empty, failure, h, pager, show } from "./dom.js";
import { placeCondition } from "./query-text.js";
import { lastMeasure, measures } from "./scales.js";
import { spanChoice, trend } from "./trend.js";
import { floorName } from "./words.js";

const PAGE = 50;
const MOST_CHARTS = 6;
/** These are about a device, and not its room. */
const UNCHARTED = /^(battery|signal|fahrenheit)/;

/** @param {Visit} visit */
export async function room(visit) {
  const { root, parameters, session, signal } = visit;
  const place = { floor: parameters.get("floor") ?? "", room: parameters.get("room") ?? "" };
  /** @type {Places} */
  const { terms } = await get("places", {}, signal);
  const [devices, charts, span] = [
    h("div", { id: "devices" }, empty("Loading…")),
    h("div", { id: "charts" }),
    spanChoice(visit, "24 h"),
  ];
  const alarms = alarmList(session, () => refresh());
  const alarmsCard = Object.assign(card("Alarms", null, alarms.element), { hidden: true });
  /** @type {Set<string>} */
  const charted = new Set();
  let offset = 0;
  document.title = `${place.room || "No room known"} · tildemq`;
  root.append(
    h("a", { href: address("") }, "← Overview"),
    h(
      "div",
      { class: "device-title" },
      h(
        "h1",
        { class: "source" },
        place.room || "No room known",
        place.floor && h("small", {}, ` ${floorName(place.floor)}`),
      ),
      place.room && span.element,
    ),
    alarmsCard,
    h("div", { class: place.room && "columns room-columns" }, card("Devices", null, devices), charts),
  );

  /** @param {AbortSignal} round */
  async function load(round) {
    /** @type {[DeviceList, Alarms]} */
    const [{ found, devices: rows, quantities }, listed] = await Promise.all([
      get("devices", { ...place, offset, limit: PAGE }, round),
      get("alarms", { ...place, active: "true", limit: PAGE }, round),
    ]);
    await alarms.update(listed.alarms, round);
    alarmsCard.hidden = !alarms.element.hasChildNodes();
    show(
      devices,
      found ? h("ul", { class: "rows" }, rows.map(deviceRow)) : empty("No device has been heard from this room."),
      pager({ offset, size: PAGE, count: found }, (to) => ((offset = to), refresh())),
    );
    const wanted = measures(quantities).filter(({ name }) => place.room && !UNCHARTED.test(name));
    const usesFahrenheit = lastMeasure.read() === "fahrenheit";
    for (const { name, label, quantity } of wanted.filter(({ name }) => !charted.has(name))) {
      if (charted.size >= MOST_CHARTS) break;
      // Unlike the room's tile, the chart also has its fridge and its pipes.
      const query = name === "temperature" && usesFahrenheit ? `${term(quantity)} as °F` : term(quantity);
      const own = trend(visit, span, label);
      charted.add(name);
      charts.append(own.element);
      own.start(query + placeCondition(place, terms));
    }
  }
  const refresh = poll(signal, 3000, load, (error) => show(devices, failure(error)));
}
