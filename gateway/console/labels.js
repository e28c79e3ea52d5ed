// A device is shown as its name and its room. Matches carry only its id, so the rest is looked up, many at once.

import { send } from "./api.js";
import { address, breakable, h, show } from "./dom.js";
import { floorName } from "./words.js";

const FRESH_MS = 20_000;
const AT_ONCE = 200;
const KEPT = 10_000;

/** @type {Map<string, {label: Label | undefined, time: number}>} */
const known = new Map();
/** @type {Set<string>} */
const wanted = new Set();

/**
 * @param {string} key A device's id, or one of its sources.
 * @param {Label | undefined} label
 */
function keep(key, label) {
  if (known.size >= KEPT) known.clear();
  known.set(key, { label, time: performance.now() });
}

export const forgetLabels = () => known.clear();

async function lookUp() {
  const keys = [...wanted].slice(0, AT_ONCE);
  /** @type {{labels: Record<string, Label>} | null} */
  const answer = await send("POST", "devices/labels", { devices: keys }).catch(() => null);
  const labels = new Map(Object.entries(answer?.labels ?? {}));
  keys.forEach((key) => (wanted.delete(key), answer && keep(key, labels.get(key))));
  for (const element of document.querySelectorAll("[data-device]")) {
    const key = element.getAttribute("data-device") ?? "";
    if (labels.has(key)) show(element, contents(key, element.getAttribute("data-by") ?? ""));
  }
  if (wanted.size > 0) void lookUp();
}

/** @param {string} key */
function labelOf(key) {
  const found = known.get(key);
  if (!found || performance.now() - found.time > FRESH_MS) {
    if (wanted.size === 0) setTimeout(lookUp);
    wanted.add(key);
  }
  return found?.label;
}

/**
 * @param {string} key
 * @param {string} by Whether the key is a `device` or a `source`. `text` makes no link.
 */
function contents(key, by) {
  const label = labelOf(key);
  if (by === "text") return h("b", { class: "source" }, deviceText(key));
  const href = address("device", label ? { device: label.device } : { [by]: key });
  const place = label?.room ?? (label?.floor && floorName(label.floor));
  return [
    h("a", { class: "source", href, title: key }, breakable(label?.name ?? label?.device ?? key)),
    place && h("small", { class: "source" }, place),
  ];
}

/**
 * A link to a device's page, with its room.
 * @param {{device?: string, source?: string, topic?: string} | Label} sender
 */
export function deviceLink(sender) {
  if ("heard" in sender) keep(sender.device, sender);
  const { device, source, topic } = /** @type {Partial<Delivery>} */ (sender);
  const [key, by] = device ? [device, "device"] : [source ?? topic ?? "", "source"];
  return h("span", { class: "device", "data-device": key, "data-by": by }, contents(key, by));
}

/**
 * The same, for where a link may not be.
 * @param {string} key
 */
export const deviceName = (key) => h("span", { "data-device": key, "data-by": "text" }, contents(key, "text"));

/**
 * The same as plain text.
 * @param {string} key
 */
export function deviceText(key) {
  const label = labelOf(key);
  return [label?.name ?? label?.device ?? key, label?.room].filter(Boolean).join(", ");
}

/**
 * @param {Place} place
 * @param {import("./dom.js").Child} content
 * @param {import("./dom.js").Attributes} attributes
 */
export function roomLink({ room, floor }, content = room, attributes = {}) {
  return h("a", { href: address("room", { floor: floor ?? "", room: room ?? "" }), ...attributes }, content);
}
