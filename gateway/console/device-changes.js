// What an admin can do to a device: rename it, join it to another, split it, or forget it.

import { get, send } from "./api.js";
import { openDialog } from "./dialog.js";
import { button, choice, field, h, select, show } from "./dom.js";
import { forgetLabels } from "./labels.js";
import { toast } from "./toast.js";
import { amount, savedNote } from "./words.js";

/** @typedef {(id: string) => void} Done It is given the device to show next, which may no longer exist. */
/** @typedef {{content: Node[], request: () => {topics?: string[], into?: string, fields?: string[]}}} Split */

const SUGGESTED = 20;

/**
 * @param {Device} device
 * @param {Session} session
 * @param {Done} follow
 */
export function changeButtons(device, session, follow) {
  /** @type {Done} */
  const done = (id) => (toast(savedNote(session)), forgetLabels(), follow(id));
  return [
    button("Rename…", () => rename(device, done)),
    button("Join…", () => join(device, done)),
    button("Split…", () => split(device, done)),
    button("Forget…", () => forget(device, done), { class: "quiet" }),
  ];
}

/**
 * @param {string} verb
 * @param {Label} device
 */
const title = (verb, { name, device }) => [verb, " ", h("span", { class: "source" }, name ?? device)];

/**
 * @param {Device} device
 * @param {Done} done
 */
function rename(device, done) {
  const name = h("input", { value: device.name });
  const content = field("Name", name, "Leave it empty for the name that the device or the site's files give.");
  openDialog(title("Rename", device), content, "Save", async () => {
    await send("PUT", "device/name", { device: device.device, name: name.value.trim() || null });
    done(device.device);
  });
  name.select();
}

/**
 * @param {Device} device
 * @param {Done} done
 */
function join(device, done) {
  const others = h("datalist", { id: "other-devices" });
  const into = h("input", { list: others.id, required: true, autocomplete: "off", oninput: suggest });
  let round = new AbortController();

  async function suggest() {
    round.abort();
    round = new AbortController();
    /** @type {DeviceList | null} */
    const found = await get("devices", { search: into.value, limit: SUGGESTED }, round.signal).catch(() => null);
    const offered = found?.devices.filter((other) => other.device !== device.device);
    if (offered)
      show(
        others,
        offered.map((other) =>
          h("option", { value: other.device }, [other.name, other.room].filter(Boolean).join(", ")),
        ),
      );
  }

  const hint = "The two become one device, with that one's id and name. Split undoes it.";
  openDialog(title("Join", device), [field("It is part of", into, hint), others], "Join", async () => {
    await send("POST", "device/join", { device: device.device, into: into.value });
    done(into.value);
  });
  void suggest();
}

/**
 * @param {Device} device
 * @param {Done} done
 */
function split(device, done) {
  const undoing = {
    content: [h("p", {}, "What was joined or moved to this device goes back, and a split by a field ends.")],
    request: () => ({}),
  };
  let chosen = byTopics(device);
  const ways = new Map([
    ["Move topics", chosen],
    ["By a field", byField(device)],
    ["Undo", undoing],
  ]);
  const details = h("div", { class: "stack" }, chosen.content);
  const way = choice("How to split it", [...ways.keys()], "Move topics", (label) => {
    chosen = ways.get(label) ?? chosen;
    details.replaceChildren(...chosen.content);
  });
  openDialog(title("Split", device), [way, details], "Split", async () => {
    await send("POST", "device/split", { device: device.device, ...chosen.request() });
    done(device.device);
  });
}

/**
 * @param {Device} device
 * @returns {Split}
 */
function byTopics({ topics, messages }) {
  const boxes = topics.map((value) => h("input", { type: "checkbox", value }));
  const labels = boxes.map((box) => {
    const isShared = messages.some(({ topic, shares_topic }) => shares_topic && topic === box.value);
    const warning = isShared && h("small", {}, " Any other devices on it move too.");
    return h("label", { class: "check" }, box, h("span", { class: "source" }, box.value, warning));
  });
  const into = h("input", { autocomplete: "off" });
  return {
    content: [
      h("fieldset", { class: "stack scrolling" }, h("legend", {}, "Topics that are another device's"), labels),
      field("That device's id", into, "A new id or a known one. If it is empty, the first of these topics is the id."),
    ],
    request() {
      const moved = boxes.filter((box) => box.checked).map((box) => box.value);
      // With no topics, the gateway would undo the joins.
      if (moved.length === 0) throw new Error("choose the topics to move");
      return { topics: moved, into: into.value.trim() || undefined };
    },
  };
}

/**
 * @param {Device} device
 * @returns {Split}
 */
function byField({ messages }) {
  const readings = messages.flatMap(({ topic, readings }) => readings.map((reading) => ({ ...reading, topic })));
  const byPath = Map.groupBy(
    readings.filter((reading) => reading.field && !reading.quantity),
    (reading) => reading.field,
  );
  const path = select(
    [...byPath].map(([path, [first]]) => [path, `${path} = ${amount(first?.value ?? null)}`]),
    "",
  );
  const hint = "Each of its values becomes a device.";
  return {
    content: [
      byPath.size
        ? field("The field that tells the devices apart", path, hint)
        : h("p", {}, "Its messages have no field that could name a device."),
    ],
    request() {
      const own = byPath.get(path.value);
      if (!own) throw new Error("there is no field to split it by");
      return { topics: [...new Set(own.map(({ topic }) => topic))], fields: [path.value] };
    },
  };
}

/**
 * @param {Label} device
 * @param {Done} done
 */
export function forget(device, done) {
  const warning = h(
    "p",
    {},
    "It leaves the list, loses the name given here, and its situations end. Its corrections and tags stay. ",
    "If it reports again, it is listed again.",
  );
  openDialog(title("Forget", device), warning, "Forget", async () => {
    await send("DELETE", "device", undefined, { device: device.device });
    done(device.device);
  });
}
