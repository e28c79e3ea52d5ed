// How each quantity is asked for, summed up for a room, and coloured.

import { stored } from "./api.js";
import { term } from "./completion.js";
import { amount, capitalised, number, quantityName, truthNames } from "./words.js";

/**
 * @typedef {object} Measure
 * @property {string} name
 * @property {string} quantity
 * @property {string} label
 * @property {string} query
 * @property {"mean" | "least" | "most"} statistic Which value stands for a room with several readings.
 * @property {number[]} [limits] Between its colours. Without them, the colours divide what the rooms have.
 * @property {string[]} [tones]
 */

const COMFORT = ["cold", "cool", "fine", "warm", "hot"];
const WORSENING = ["fine", "warm", "hot"];
const SHADES = ["shade-0", "shade-1", "shade-2", "shade-3"];

/**
 * In the order in which they are offered.
 * @type {(Partial<Measure> & {name: string})[]}
 */
const KNOWN = [
  { name: "temperature", query: "room temperature~ as °C", limits: [16, 19, 24, 26], tones: COMFORT },
  {
    name: "fahrenheit",
    quantity: "temperature",
    label: "Temperature in °F",
    query: "room temperature~ as °F",
    limits: [61, 66, 75, 79],
    tones: COMFORT,
  },
  { name: "humidity", query: "room humidity~", limits: [20, 30, 60, 70], tones: COMFORT.toReversed() },
  { name: "co2", statistic: "most", limits: [1000, 1400], tones: WORSENING },
  { name: "occupancy", tones: ["shade-0", "shade-3"] },
  { name: "contact", label: "Doors and windows", tones: ["fine", "warm"] },
  { name: "temperature_setpoint", label: "Setpoint" },
  { name: "power", statistic: "most" },
  { name: "battery_level", statistic: "least", limits: [20, 40], tones: WORSENING.toReversed() },
  ...["leak", "smoke", "fault", "battery_low"].map((name) => ({ name, tones: ["fine", "hot"] })),
  ...["co", "voc", "pm2_5", "pm10", "radon", "sound_level"].map((name) => ({
    name,
    statistic: /** @type {const} */ ("most"),
  })),
];
/** A counter's reading says nothing about a room, and a mean of directions is no direction. */
const UNSUITED = /energy|volume|run_time|rain|wind_direction/;

/** The one that this browser last chose. */
export const lastMeasure = {
  read: () => stored.getItem("tildemq measure") ?? "temperature",
  write: (/** @type {string} */ name) => stored.setItem("tildemq measure", name),
};

/**
 * @param {string[]} quantities Those that the devices have.
 * @returns {Measure[]}
 */
export function measures(quantities) {
  const others = quantities.filter((name) => !UNSUITED.test(name) && KNOWN.every((one) => one.name !== name));
  const all = [...KNOWN, ...others.map((name) => ({ name }))].map(({ name, ...own }) => ({
    ...{ name, quantity: name, label: capitalised(quantityName(name)), query: term(name) },
    statistic: /** @type {const} */ ("mean"),
    ...own,
  }));
  return all.filter(({ quantity }) => quantities.includes(quantity));
}

/**
 * @param {Measure} measure
 * @param {Overview} overview
 */
export function scale(measure, { rooms, unit, is_flag }) {
  const statistic = is_flag ? "most" : measure.statistic;
  const values = rooms.flatMap((room) => room[statistic] ?? []);
  const [least, most] = [
    values.reduce((a, b) => Math.min(a, b), Infinity),
    values.reduce((a, b) => Math.max(a, b), -Infinity),
  ];
  const even = [1, 2, 3].map((step) => Number((least + (step * (most - least)) / 4).toPrecision(3)));
  const limits = is_flag ? [0.5] : (measure.limits ?? (least < most ? [...new Set(even)] : []));
  const tones = (measure.tones ?? (is_flag ? ["shade-0", "shade-3"] : SHADES)).slice(0, limits.length + 1);
  const truths = truthNames(measure.quantity);
  const rounded = (/** @type {number} */ value) =>
    Number(value.toFixed(Math.abs(value) >= 100 ? 0 : Math.abs(value) >= 1 ? 1 : 3));
  /** @param {number} at */
  function band(at) {
    const [from, to] = [limits[at - 1], limits[at]];
    if (is_flag) return truths[at];
    if (from === undefined) return `under ${amount(to ?? null, unit)}`;
    return to === undefined ? `from ${amount(from, unit)}` : `${number(from)} to ${number(to)}`;
  }
  return {
    legend: limits.length ? tones.map((tone, at) => ({ tone, label: band(at) })) : [],
    note: is_flag
      ? `A room says “${truths[1]}” if any of its devices does.`
      : `A room shows the ${{ mean: "mean", least: "lowest", most: "highest" }[statistic]} of its current readings.`,
    /** @param {RoomState} room */
    of(room) {
      const value = room[statistic];
      if (value === null) return null;
      const [low, high, own] = [rounded(room.least ?? value), rounded(room.most ?? value), rounded(value)];
      return {
        tone: tones[limits.filter((limit) => own >= limit).length],
        text: is_flag ? capitalised(truths[value] ?? "") : amount(own, unit),
        range: !is_flag && low < high && `${number(low)} to ${number(high)}`,
      };
    },
  };
}
