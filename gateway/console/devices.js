// Every device that has been heard, by floor and room.

import { get, poll } from "./api.js";
import { address, breakable, card, empty, failure, h, pager, remember, show } from "./dom.js";
import { draft } from "./drafts.js";
import { roomLink } from "./labels.js";
import { ago, amount, counted, floorName, number, pair, presence, quantityName } from "./words.js";

const PAGE = 100;

/**
 * @param {"devices" | "review" | "site"} current
 * @param {Session} session
 * @param {number} [toReview]
 */
export function tabs(current, session, toReview) {
  const tab = (/** @type {string} */ path, /** @type {import("./dom.js").Child} */ label) =>
    h("a", { href: address(path), "aria-current": path === current && "page" }, label);
  const count = !!toReview && h("span", { class: "badge warn" }, counted(toReview, "device"));
  return h(
    "div",
    { class: "tabs" },
    tab("devices", "All devices"),
    tab("review", ["To review ", count]),
    session.admin && tab("site", "Rooms and floors"),
  );
}

/**
 * The list's search and page, to which a device's page leads back.
 * @param {Session} session
 * @returns {ReturnType<typeof draft<Record<string, string>>>}
 */
export const lastList = (session) => draft(session, "devices");

/** @param {Visit} visit */
export function devices(visit) {
  const { root, parameters, session, signal } = visit;
  let [offset, timer] = [Number(parameters.get("from")) || 0, 0];
  const search = h("input", {
    type: "search",
    value: parameters.get("search"),
    "aria-label": "Search the devices",
    placeholder: "Search by name, room, floor, reading, tag, “offline” or “silent”",
    oninput: () => (clearTimeout(timer), note(0), (timer = setTimeout(refresh, 150))),
  });
  const [head, count, list] = [
    h("div", {}, tabs("devices", session)),
    h("p", { class: "summary", role: "status" }),
    h("div", { id: "devices" }, empty("Loading…")),
  ];
  root.append(h("h1", {}, "Devices"), head, search, count, list);

  /** @param {number} from */
  function note(from) {
    offset = from;
    const settings = { search: search.value, from: offset ? String(offset) : "" };
    remember(visit, settings);
    lastList(session).write(settings);
  }

  /** @param {AbortSignal} round */
  async function load(round) {
    /** @type {DeviceList} */
    const { heard, to_review, found, devices } = await get(
      "devices",
      { search: search.value, offset, limit: PAGE },
      round,
    );
    if (offset >= found && offset > 0) return (note(0), refresh());
    show(head, tabs("devices", session, to_review));
    show(count, `${counted(found, "device")}${found < heard ? ` found, of ${number(heard)}` : " heard"}`);
    show(
      list,
      heard === 0 && empty("No device has been heard yet. ", h("a", { href: address("") }, "Connect the first one")),
      heard > 0 && found === 0 && empty("No device fits that search."),
      byPlace(devices, "floor").map(([floor, own]) => floorCard(floor, own, session)),
      pager({ offset, size: PAGE, count: found }, (to) => (note(to), refresh(), scrollTo(0, 0))),
    );
  }
  note(offset);
  const refresh = poll(signal, 3000, load, (error) => show(list, failure(error)));
}

/**
 * `kitchen` and `Kitchen` are one room, under the name that has capitals.
 * @template {Place} T
 * @param {T[]} devices
 * @param {"floor" | "room"} kind
 * @returns {[string | null, T[]][]}
 */
export function byPlace(devices, kind) {
  const groups = Map.groupBy(devices, (device) => device[kind]?.toLowerCase().replaceAll("_", " "));
  return [...groups.values()].map((own) => [own.map((device) => device[kind]).sort()[0] ?? null, own]);
}

/**
 * @param {string | null} floor
 * @param {DeviceRow[]} devices
 * @param {Session} session
 */
function floorCard(floor, devices, session) {
  const rooms = byPlace(devices, "room");
  const isPlaced = floor !== null || rooms.some(([room]) => room !== null);
  const advice = floor === null && session.admin && h("a", { href: address("site") }, "Place them with a spreadsheet");
  const groups = rooms.map(([room, own]) =>
    h(
      "div",
      { class: isPlaced && "room", "data-key": room },
      isPlaced && h("h3", {}, room ? roomLink({ room, floor }) : "No room known"),
      h("ul", { class: "rows" }, own.map(deviceRow)),
    ),
  );
  return h("div", { "data-key": floor }, card(floorName(floor), advice, groups));
}

/** @param {DeviceRow} row */
export function deviceRow(row) {
  const { device, name, values, doubts, fault, heard } = row;
  const link = h(
    "a",
    { class: "source", href: address("device", { device }), title: device },
    breakable(name ?? device),
  );
  const pairs = values.map(({ name, value, unit, quantity, stale }) =>
    pair(quantity ? quantityName(name) : name, amount(value, unit), stale),
  );
  const badge = fault
    ? h("span", { class: "badge bad", title: fault }, "Unreadable")
    : doubts > 0 && h("span", { class: "badge warn" }, `${doubts} to review`);
  return h(
    "li",
    { "data-key": device },
    h("div", {}, h("div", {}, link, " ", presence(row)), h("span", { class: "pairs" }, pairs)),
    h("small", {}, ago(heard), badge),
  );
}
