// The spreadsheet that says where devices are. An upload is shown as it was read before it is used.

import { get, poll, send } from "./api.js";
import { tabs } from "./devices.js";
import { openDialog } from "./dialog.js";
import { button, card, empty, failure, field, h, sentence, show, table } from "./dom.js";
import { deviceLink, forgetLabels } from "./labels.js";
import { toast } from "./toast.js";
import { counted, number, savedNote } from "./words.js";

const MOST_BYTES = 8 << 20;

/**
 * @param {string} label
 * @param {SiteReading} reading
 */
function readingOf(label, { rows, devices, kinds, warnings, notes, lost_rules, heard, unplaced }) {
  const cells = rows.map(({ device, name, room, floor }) => [
    [name ?? device, name && name !== device && h("small", { class: "block" }, device)],
    room ?? "–",
    floor ?? "–",
  ]);
  const strangers = unplaced.devices.map((device) => h("li", {}, h("div", {}, deviceLink(device))));
  const isPlacing = rows.some(({ room, floor }) => room ?? floor);
  return [
    h(
      "p",
      {},
      h("b", {}, `${counted(devices, "device")} listed.`),
      heard > 0 && ` Devices heard so far with a room: ${number(heard - unplaced.count)} of ${number(heard)}.`,
    ),
    devices === 0 &&
      kinds.length > 0 &&
      h(
        "p",
        { class: "notice" },
        `The rows are read as: ${kinds.map(({ kind, entities }) => `${kind} (${number(entities)})`).join(", ")}. If each row is a device, make Device the first column.`,
      ),
    lost_rules.length > 0 &&
      h(
        "p",
        { class: "notice bad" },
        `These rules name a room or a floor that no device then has, so they cannot fire: ${lost_rules.join(", ")}.`,
      ),
    devices > 0 &&
      !isPlacing &&
      h("p", { class: "notice" }, "No row gives a room or a floor. Call those columns Room and Floor."),
    [...warnings, ...notes].map((text) => h("p", { class: "notice" }, sentence(text))),
    rows.length > 0 && table(label, ["Device", "Room", "Floor"], cells),
    devices > rows.length && h("small", {}, `These are the first ${number(rows.length)}.`),
    unplaced.count > 0 &&
      h(
        "details",
        { class: "more" },
        h("summary", {}, `${counted(unplaced.count, "device")} heard with no room`),
        h("ul", { class: "rows" }, strangers),
        unplaced.count > strangers.length && h("small", {}, `and ${number(unplaced.count - strangers.length)} more`),
      ),
  ];
}

/**
 * @param {Session} session
 * @param {() => unknown} done
 */
export function uploadCard(session, done) {
  const [input, preview] = [h("input", { type: "file", onchange: read }), h("div", { class: "stack", id: "preview" })];
  const clear = () => ((input.value = ""), show(preview));

  async function read() {
    const [file] = input.files ?? [];
    if (!file) return clear();
    show(preview, empty("Reading it…"));
    try {
      if (file.size > MOST_BYTES)
        throw new Error("an upload may have 8 MiB. A larger file is named in the gateway's config.");
      // A copy, so that what is used is what was shown, even if the file is saved again meanwhile.
      const [content, named] = [new Blob([await file.arrayBuffer()]), { name: file.name }];
      /** @type {SiteReading} */
      const reading = await send("POST", "site/trial", content, named);
      if (file !== input.files?.[0]) return;
      const use = () =>
        send("PUT", "site", content, named).then(
          () => (
            toast(savedNote(session)),
            forgetLabels(),
            clear(),
            show(hint, `${file.name} is in use. Another file would take its place.`),
            done()
          ),
          (error) => toast(failure(error)),
        );
      show(
        preview,
        h("h3", {}, `How ${file.name} was read`),
        readingOf("The new file's devices", reading),
        h(
          "div",
          { class: "buttons" },
          button("Use this file", use, { class: "primary" }),
          button("Cancel", clear),
          h("small", {}, "Nothing has changed yet."),
        ),
      );
    } catch (error) {
      input.value = "";
      show(preview, failure(error));
    }
  }

  const example = h("pre", {}, "Device,Name,Room,Floor\nth_7,Wall sensor,Kitchen,1");
  const advice = h(
    "p",
    {},
    "A spreadsheet with a row for each device gives it a room and a floor. Under Device goes the name or id that its topic or its messages have. For example:",
  );
  const hint = h("span", {}, "xlsx or CSV, or a building model. It takes the place of an earlier upload.");
  return card(
    "Say where devices are",
    null,
    h("div", { class: "stack" }, advice, example, field("Choose the file", input, hint), preview),
  );
}

/** @param {Visit} visit */
export function site({ root, session, signal }) {
  const [present, beside] = [h("div", { class: "stack", id: "site" }, empty("Loading…")), h("div")];
  root.append(
    h("h1", {}, "Devices"),
    tabs("site", session),
    h(
      "div",
      { class: "columns even" },
      uploadCard(session, () => refresh()),
      card("In use", beside, present),
    ),
  );

  /** @param {string} name */
  function remove(name) {
    const warning = h(
      "p",
      {},
      "The devices lose the rooms and floors that it gives, and rules about those places stop seeing them.",
    );
    openDialog(`Remove ${name}`, warning, "Remove", () =>
      send("DELETE", "site").then(() => (forgetLabels(), refresh())),
    );
  }

  /** @param {AbortSignal} round */
  async function load(round) {
    /** @type {SiteReading & {uploaded: string | null, faults: string[]}} */
    const reading = await get("site", {}, round);
    const { files, uploaded, faults } = reading;
    show(beside, uploaded && button("Remove the upload…", () => remove(uploaded), { class: "quiet" }));
    show(
      present,
      faults.map(failure),
      files.length
        ? h("p", {}, files.map((name) => (name === uploaded ? `${name} (uploaded)` : name)).join(", "))
        : empty("No file is in use."),
      files.length + reading.heard > 0 && readingOf("The devices in use", reading),
    );
  }
  const refresh = poll(signal, 30_000, load, (error) => show(present, failure(error)));
}
