// Every device that has been heard, by floor and room.

import { get, poll } from "./api.js";
import { address, button, card, deviceLink, empty, failure, h, show } from "./dom.js";
import { ago, amount, counted, floorName, number, pair, presence, quantityName } from "./words.js";

const PAGE = 100;

/**
 * @param {"devices" | "review"} current
 * @param {number} [toReview]
 */
export function tabs(current, toReview) {
  const tab = (/** @type {string} */ path, /** @type {import("./dom.js").Child} */ label) =>
    h("a", { href: address(path), "aria-current": path === current && "page" }, label);
  const count = !!toReview && h("span", { class: "badge warn" }, counted(toReview, "device"));
  return h("div", { class: "tabs" }, tab("devices", "All devices"), tab("review", ["To review ", count]));
}

/** @param {Visit} visit */
export function devices({ root, parameters, signal }) {
  let offset = Number(parameters.get("from")) || 0;
  let timer = 0;
  const search = h("input", {
    type: "search",
    value: parameters.get("search"),
    "aria-label": "Search the devices",
    placeholder: "Search by name, room, floor, reading, tag or “offline”",
    oninput: () => (clearTimeout(timer), (timer = setTimeout(() => signal.aborted || go(0), 150))),
  });
  const [head, count, list] = [
    h("div", {}, tabs("devices")),
    h("p", { class: "summary", role: "status" }),
    h("div", { id: "devices" }, empty("Loading…")),
  ];
  root.append(h("h1", {}, "Devices"), head, search, count, list);

  /** @param {number} from */
  function go(from) {
    // A click changes the address a moment before the visit ends, and the search's timer must not change it back.
    if (location.hash.split("?")[0] !== address("devices").split("?")[0]) return;
    offset = from;
    history.replaceState(null, "", address("devices", { search: search.value, from: offset ? String(offset) : "" }));
    refresh();
  }

  /** @param {AbortSignal} round */
  async function load(round) {
    /** @type {DeviceList} */
    const { heard, to_review, found, devices } = await get(
      "devices",
      { search: search.value, offset, limit: PAGE },
      round,
    );
    if (offset >= found && offset > 0) return go(0);
    const part = found > PAGE ? `${number(offset + 1)} to ${number(offset + devices.length)} of ` : "";
    const turn = (/** @type {string} */ label, /** @type {number} */ to) =>
      button(label, () => (go(to), scrollTo(0, 0)), { disabled: to < 0 || to >= found });
    show(head, tabs("devices", to_review));
    show(count, `${part}${counted(found, "device")}${found < heard ? ` found, of ${number(heard)}` : " heard"}`);
    show(
      list,
      heard === 0 && empty("No device has been heard yet. Point one at this gateway, and it will appear by itself."),
      heard > 0 && found === 0 && empty("No device fits that search."),
      byPlace(devices, "floor").map(([floor, own]) => floorCard(floor, own)),
      found > PAGE && h("div", { class: "buttons" }, turn("Previous", offset - PAGE), turn("Next", offset + PAGE)),
    );
  }
  const refresh = poll(signal, 3000, load, (error) => show(list, failure(error)));
}

/**
 * `kitchen` and `Kitchen` are one room, under the name that has capitals.
 * @param {DeviceRow[]} devices
 * @param {"floor" | "room"} kind
 * @returns {[string | null, DeviceRow[]][]}
 */
function byPlace(devices, kind) {
  const groups = Map.groupBy(devices, (device) => device[kind]?.toLowerCase().replaceAll("_", " "));
  return [...groups.values()].map((own) => [own.map((device) => device[kind]).sort()[0] ?? null, own]);
}

/**
 * @param {string | null} floor
 * @param {DeviceRow[]} devices
 */
function floorCard(floor, devices) {
  const rooms = byPlace(devices, "room");
  const isPlaced = floor !== null || rooms.some(([room]) => room !== null);
  const advice =
    floor === null &&
    h(
      "small",
      {},
      "A spreadsheet of devices, rooms and floors, given with ",
      h("code", {}, "--site"),
      ", places them.",
    );
  const groups = rooms.map(([room, own]) =>
    h(
      "div",
      { class: isPlaced && "room", "data-key": room },
      isPlaced && h("h3", {}, room ?? "No room known"),
      h("ul", { class: "rows" }, own.map(row)),
    ),
  );
  return h("div", { "data-key": floor }, card(floorName(floor), advice, groups));
}

/** @param {DeviceRow} device */
function row({ device, name, online, values, doubts, fault, heard }) {
  const pairs = values.map(({ name, value, unit, quantity }) =>
    pair(quantity ? quantityName(name) : name, amount(value, unit)),
  );
  const badge = fault
    ? h("span", { class: "badge bad", title: fault }, "Unreadable")
    : doubts > 0 && h("span", { class: "badge warn" }, `${doubts} to review`);
  return h(
    "li",
    { "data-key": device },
    h(
      "div",
      {},
      h("div", {}, deviceLink({ device }, name ?? device), " ", presence(online)),
      h("span", { class: "pairs" }, pairs),
    ),
    h("small", {}, ago(heard), badge),
  );
}
