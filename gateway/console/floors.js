// The floors, with a tile for each room.

import { byPlace } from "./devices.js";
import { button, h, show } from "./dom.js";
import { roomLink } from "./labels.js";
import { counted, floorName, number } from "./words.js";

/** The floors share these. The rest of a floor is shown when it is asked for. */
const MOST_TILES = 400;

/**
 * @param {RoomState} room
 * @param {ReturnType<typeof import("./scales.js").scale> | null} scale
 */
function tile(room, scale) {
  const value = scale?.of(room);
  const detail = [
    value?.range || counted(room.devices, "device"),
    room.absent > 0 && `${number(room.absent)} not heard`,
  ];
  // Devices that have no room in common have no value in common.
  const content = [
    h("span", { class: "source" }, room.room ?? "No room known"),
    room.room && h("b", {}, value?.text ?? h("small", {}, "No reading")),
    h("small", {}, (room.room ? detail : [counted(room.devices, "device")]).filter(Boolean).join(" · ")),
  ];
  return h(
    "li",
    { "data-key": room.room },
    roomLink(room, content, { class: `tile ${(room.room && value?.tone) || ""}` }),
  );
}

export function floors() {
  const element = h("div", { id: "floors" });
  /** @type {Set<string | null>} */
  const opened = new Set();

  /**
   * @param {RoomState[]} rooms
   * @param {Parameters<typeof tile>[1]} scale
   */
  function update(rooms, scale) {
    const all = byPlace(rooms, "floor");
    const share = rooms.length <= MOST_TILES ? Infinity : Math.floor(MOST_TILES / all.length);
    const sections = all.map(([floor, own]) => {
      const shown = opened.has(floor) ? own : own.slice(0, share);
      const open = () => (opened.add(floor), update(rooms, scale));
      return h(
        "section",
        { class: "floor", "data-key": floor },
        (floor !== null || all.length > 1) && h("h3", {}, floorName(floor)),
        h(
          "ul",
          { class: "room-tiles" },
          shown.map((room) => tile(room, scale)),
        ),
        shown.length < own.length && button(`Show all ${counted(own.length, "room")}`, open, { class: "quiet" }),
      );
    });
    show(element, sections);
  }
  return { element, update };
}
