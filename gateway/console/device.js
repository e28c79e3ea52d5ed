// One device: its state, its points and topics, its last messages, and its corrections.

import { download, get, poll, quantities, send } from "./api.js";
import { describe, save } from "./correction.js";
import { changeButtons } from "./device-changes.js";
import { messageCard } from "./device-message.js";
import { lastList } from "./devices.js";
import { openDialog } from "./dialog.js";
import { address, breakable, button, card, empty, failure, field, h, sentence, show } from "./dom.js";
import { roomLink } from "./labels.js";
import { steadyList } from "./steady.js";
import { toast } from "./toast.js";
import { ago, amount, clock, pair, placeName, presence, quantityName } from "./words.js";

/** @param {Visit} visit */
export async function device({ root, parameters, session, signal }) {
  const key = parameters.has("device") ? "device" : "source";
  const setting = { quantities: await quantities(), session, done: () => refresh() };
  const asked = { [key]: parameters.get(key) ?? "" };
  let tagEdits = Promise.resolve();
  const tag = h("input", { "aria-label": "A new tag", placeholder: "A new tag", maxlength: 64, required: true });
  const [title, changes] = [h("h1", { class: "source" }, parameters.get(key)), h("div", { class: "buttons" })];
  const [state, tags, body] = [h("p", { class: "summary" }), h("div", { class: "chips", id: "tags" }), h("div")];

  const steadyTags = steadyList(tags, (/** @type {string} */ name) => name);

  /**
   * Each change waits for the last, and starts from the tags as they then are.
   * @param {(tags: string[]) => string[]} change
   */
  function editTags(change) {
    const edit = async () => {
      /** @type {Device} */
      const device = await get("device", asked);
      const tags = change(device.own_tags);
      await Promise.all(scopes(device).map((scope) => send("PUT", "tags", { ...scope, tags })));
      refresh();
    };
    tagEdits = tagEdits.then(edit).catch((error) => toast(failure(error)));
  }

  /**
   * After a change, shows this device, or the list if there is no longer such a one.
   * @param {string} device
   */
  async function follow(device) {
    const next = await get("device", { device }).then(
      () => address("device", { device }),
      () => address("devices"),
    );
    if (signal.aborted) return;
    if (next === location.hash) refresh();
    else location.replace(next);
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    const added = tag.value.split(",").filter((one) => one.trim());
    tag.value = "";
    editTags((tags) => [...tags, ...added]);
  }
  const form = session.admin && h("form", { class: "inline", onsubmit }, tag, h("button", {}, "Add"));
  const tagging = h("div", { class: "tagging", hidden: true }, tags, form);
  if (signal.aborted) return;
  root.append(
    h("a", { href: address("devices", lastList(session).read()) }, "← Devices"),
    h("div", { class: "device-title" }, title, changes),
    state,
    tagging,
    body,
  );

  /** @param {AbortSignal} round */
  async function load(round) {
    /** @type {Device} */
    const device = await get("device", asked, round);
    const { name, own_tags, messages, corrections } = device;
    show(title, name ?? device.device);
    show(changes, session.admin && changeButtons(device, session, follow));
    show(state, summary(device));
    tagging.hidden = false;
    const chips = steadyTags.arrange(device.tags).map(({ key, isGone }) => {
      const remove = () => editTags((tags) => tags.filter((one) => one !== key));
      const isRemovable = session.admin && (isGone || own_tags.includes(key));
      const removal = isRemovable && button("×", remove, { "aria-label": `Remove the tag ${key}`, disabled: isGone });
      return h("span", { class: `tag ${isGone ? "gone" : ""}`, "data-key": key }, key, removal);
    });
    show(tags, chips);
    show(
      body,
      h("div", { class: "columns" }, pointsCard(device), topicsCard(device)),
      messages.map((message) => messageCard(message, device, setting)),
      corrections.length > 0 && correctionsCard(device, setting),
    );
  }
  const refresh = poll(signal, 2000, load, (error) => {
    tagging.hidden = true;
    show(changes);
    show(state);
    show(body, failure(error));
  });
}

/**
 * Where a device's tags go: on its own topics, and on its source alone where it shares a topic.
 * @param {Device} device
 */
function scopes(device) {
  const pairs = device.topics.flatMap((topic) => {
    const shared = sharedSources(device, topic);
    return (shared.length ? shared : [null]).map((source) => ({ topic, source }));
  });
  const bySource = Map.groupBy(pairs, ({ source }) => source);
  return [...bySource].map(([source, own]) => ({ source, topics: own.map(({ topic }) => topic) }));
}

/**
 * The sources by which a device is told from others on a topic.
 * @param {Device} device
 * @param {string} topic
 */
function sharedSources({ messages, sources, shares_topic }, topic) {
  const own = messages.filter((message) => message.topic === topic);
  // Only the latest messages are given. A shared source is its topic followed by an id.
  if (own.length === 0) return sources.filter((source) => shares_topic && source.startsWith(`${topic}/`));
  return [...new Set(own.filter((message) => message.shares_topic).map(({ source }) => source))];
}

/** @param {Device} device */
function summary(device) {
  const { name, floor, room, heard, online, online_changed, silent, context } = device;
  const others = context.filter(([name]) => !/^(floor|room)$/i.test(name)).slice(0, 12);
  return [
    (room ?? floor) && roomLink(device, placeName(device)),
    (silent || online !== null) &&
      h("span", {}, presence(device), online_changed && !(silent && online) && ` since ${clock(online_changed)}`),
    h("span", {}, "Heard ", ago(heard)),
    others.map(([name, value]) => pair(name, value)),
    name !== null && name !== device.device && h("code", {}, device.device),
  ];
}

/** @param {Device} device */
function pointsCard({ points }) {
  const rows = points.map(({ point, quantity, value, unit, time, topic, stale }) => {
    const mark = value === null && h("span", { class: "badge warn" }, "Suspect");
    const sample = h("div", {}, pair(quantityName(quantity), amount(value, unit), stale), mark);
    return h(
      "li",
      { "data-key": point },
      h("div", {}, sample, h("small", {}, h("code", { title: topic }, point))),
      h("small", {}, ago(time)),
    );
  });
  return card(
    "Points",
    null,
    rows.length
      ? h("ul", { class: "rows scrolling", id: "points", tabindex: 0 }, rows)
      : empty("None of its fields is known to be a measurement."),
  );
}

/** @param {Device} device */
function topicsCard(device) {
  const rows = device.topics.map((topic) =>
    h(
      "li",
      { "data-key": topic },
      h("div", {}, h("span", { class: "source" }, breakable(topic))),
      sharedSources(device, topic).length > 0 &&
        h("span", { class: "badge", title: "An id in the payload says which device a message is from" }, "Shared"),
    ),
  );
  return card("Topics", null, h("ul", { class: "rows scrolling", id: "topics", tabindex: 0 }, rows));
}

/**
 * @param {Device} device
 * @param {import("./correction.js").Setting} setting
 */
function correctionsCard(device, setting) {
  const rows = device.corrections.map((correction) => {
    const { topics = [], source, path } = correction;
    const [topic = ""] = topics;
    const remove = () => save({ topics, source, path }, correction, setting).catch((error) => toast(failure(error)));
    const isForAll = !source && sharedSources(device, topic).length > 0;
    const scope = isForAll ? `For every device on ${topic}` : path && device.sources.length > 1 && (source ?? topic);
    return h(
      "li",
      {},
      h("div", {}, h("code", {}, path || topic), h("small", {}, describe(correction)), scope && h("small", {}, scope)),
      setting.session.admin && button("Remove", remove, { class: "quiet" }),
    );
  });
  const profile = device.corrections.some((one) => !one.ignore) && button("Save as profile", () => saveProfile(device));
  return card("Corrections", profile, h("ul", { class: "rows", id: "corrections" }, rows));
}

/** @param {Device} device */
function saveProfile({ device, name }) {
  const words = (name ?? device).toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? ["device"];
  const file = h("input", { value: `${words.join("-")}.toml`, required: true, pattern: ".+\\.toml" });
  const advice =
    'A profile gives these corrections to every device of this model. Put the file in the folder that the config names, as in `profile_folder = "profiles"`, and reload the gateway.';
  const content = [
    h("p", {}, sentence(advice)),
    field("File name", file, "It ends in .toml. With a built-in profile's name, it replaces that profile."),
  ];
  openDialog("Save as profile", content, "Download", () => download("profile", { device }, file.value));
}
