// Numbers, times and values, as people say them.

import { now } from "./api.js";
import { h } from "./dom.js";

const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const SMALL = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @type {Record<string, string>} */
const NAMES = {
  co2: "CO₂",
  co: "CO",
  voc: "VOC",
  pm1: "PM1",
  pm2_5: "PM2.5",
  pm10: "PM10",
  uv_index: "UV index",
  no2: "NO₂",
  o3: "ozone",
  cop: "efficiency (COP)",
  thermal_power: "heat output",
  thermal_energy: "heat energy",
  run_time: "running time",
};

/** @type {Record<string, string>} */
const REASONS = {
  stale: "no recent reading",
  offline: "went offline",
  removed: "device removed",
  rule: "rule changed",
};

/** @param {number} value */
export const number = (value) => (Math.abs(value) < 1 ? SMALL : NUMBER).format(value);

/** @param {string} name */
export const quantityName = (name) => (Object.hasOwn(NAMES, name) && NAMES[name]) || name.replaceAll("_", " ");

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/**
 * A number with no unit may be a room's or a serial number, and is left as it is.
 * @param {Value} value
 * @param {string | null} [unit]
 */
export function amount(value, unit) {
  if (value === null) return "no value";
  if (typeof value === "boolean") return value ? "yes" : "no";
  return typeof value === "number" && unit ? `${number(value)}\u00a0${unit}` : String(value);
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  if (seconds < 2 * 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 2 * 86_400 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86_400)} days`;
}

/** @param {string | undefined} time */
export function ago(time) {
  if (!time) return "";
  const seconds = (now() - Date.parse(time)) / 1000;
  return h(
    "time",
    { datetime: time, title: new Date(time).toLocaleString() },
    seconds < 2 ? "just now" : `${duration(seconds)} ago`,
  );
}

/**
 * With the day, unless that is today.
 * @param {string | number | undefined} time
 */
export function clock(time) {
  if (time === undefined) return "";
  const date = new Date(time);
  const day = date.toDateString() === new Date(now()).toDateString() ? {} : { day: "numeric", month: "short" };
  return date.toLocaleString([], {
    .../** @type {object} */ (day),
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
  });
}

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(count, 1)) / 3));
  return `${SMALL.format(count / 1000 ** power)}\u00a0${["bytes", "kB", "MB", "GB", "TB"][power]}`;
}

/** @param {string | null} floor */
export function floorName(floor) {
  if (floor === null) return "No floor known";
  return /^-?\d+$/.test(floor) ? `Floor ${floor}` : floor;
}

/** @param {Session} session */
export const savedNote = ({ saves }) =>
  saves ? "Saved, and in effect." : "In effect until the gateway stops, since it has no data folder.";

/** @param {Label} device */
export function presence({ online, silent, heard }) {
  if (online === false) return h("span", { class: "badge bad" }, "Offline");
  if (silent) return h("span", { class: "badge warn" }, `Silent for ${duration((now() - Date.parse(heard)) / 1000)}`);
  return online && h("span", { class: "badge good" }, "Online");
}

/** @param {string} text */
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * What false and true are called.
 * @param {string} term
 * @returns {[string, string]}
 */
export const truthNames = (term) => (/contact|window|door/i.test(term) ? ["closed", "open"] : ["no", "yes"]);

/** @param {Place} place */
export const placeName = ({ room, floor }) => [room, floor && floorName(floor)].filter(Boolean).join(", ");

/**
 * Marks a clearing. Unless its condition has ended, the trouble may well go on, so it says why and is not green.
 * @param {Delivery} delivery
 */
export function ending({ state, reason = "condition" }) {
  if (state !== "cleared") return false;
  if (reason === "condition") return h("span", { class: "badge good" }, "Ended");
  return h("span", { class: "badge" }, `Ended: ${REASONS[reason] ?? reason}`);
}

/**
 * @param {string} name
 * @param {string} value
 * @param {boolean} isStale
 */
export const pair = (name, value, isStale = false) =>
  h(
    "span",
    { class: `pair ${isStale ? "stale" : ""}` },
    h("span", {}, name),
    " ",
    h("b", {}, value),
    isStale && h("span", {}, " (old)"),
  );

/**
 * @param {Delivery} delivery
 * @param {Delivery} whole The situation that it is an event of, which has the units.
 */
export function values(delivery, whole = delivery) {
  if (!delivery.values) return h("code", {}, (delivery.payload ?? delivery.payload_hex ?? "").slice(0, 200));
  const pairs = Object.entries(delivery.values).map(([term, value]) => {
    const isTotal =
      delivery.aggregate?.value === value && (delivery.aggregate.function === "count") === (term === "count");
    const total =
      isTotal && !delivery.matches?.some((match) => match.term === term && match.file) ? delivery.aggregate : undefined;
    const unit = total ? total.unit : whole.matches?.find((match) => match.term === term)?.unit;
    const name = total && total.function !== "count" ? `${total.function} ${term}` : term;
    return pair(quantityName(name), amount(value, unit).slice(0, 200));
  });
  return h("span", { class: "pairs" }, pairs);
}
