// One of a device's last messages: what it sent, beside what was understood.

import { correctionButtons, save } from "./correction.js";
import { card, empty, h, sentence } from "./dom.js";
import { ago, amount, pair, quantityName } from "./words.js";

/** @type {Record<string, string>} */
const UNIT_SOURCES = {
  assumed: "Guessed unit",
  inferred: "Inferred unit",
  profile: "Unit from profile",
  config: "Corrected",
};
const SURE_FROM = 0.9;

/**
 * @param {DeviceMessage} message
 * @param {Device} device
 * @param {import("./correction.js").Setting} setting
 */
export function messageCard(message, device, setting) {
  const { topic, shares_topic, heard, payload, payload_hex, readings, remarks } = message;
  const source = shares_topic ? message.source : null;
  const rows = readings.map((reading) => {
    const { field: path, name, quantity = null, sent_in: unit, doubt, minor, inverted, value, suspect } = reading;
    const { withheld, role, confidence = 1 } = reading;
    // The overrides file has `?` for a path's `*`.
    const corrections = device.corrections.filter(
      (one) => one.topics?.[0] === topic && one.path === path.replaceAll("*", "?"),
    );
    const stated = (/** @type {string} */ key) =>
      Number(new RegExp(`^${key} = (.+)$`, "m").exec(reading.override)?.[1]) || undefined;
    // Stating a unit would otherwise end the scale that is in effect.
    const scaling = { scale: stated("scale"), offset: stated("offset") };
    const earlier = corrections.find((one) => (one.source ?? null) === source);
    const subject = { scaling, path, name, quantity, unit, doubt, minor, withheld, inverted, role: earlier?.role };
    // One device's correction takes the place of what holds for all on its topic.
    const standing = { ...scaling, ...(earlier ?? corrections.find((one) => !one.source)) };
    /** @type {import("./correction.js").Apply} */
    const apply = (change, isWhole) =>
      save({ ...(isWhole ? {} : standing), topics: [topic], source, path, ...change }, earlier, setting);
    const mark = withheld
      ? "Withheld"
      : suspect
        ? "Suspect"
        : doubt === "unrecognised"
          ? "Unrecognised"
          : UNIT_SOURCES[reading.unit_from ?? ""];
    const isAsSent = suspect || withheld;
    const notes = [
      role && `Role: ${role}`,
      confidence < SURE_FROM && `Confidence: ${Math.round(confidence * 100)}\u00a0%`,
    ];
    const understood = h(
      "div",
      {},
      h(
        "div",
        {},
        pair(
          withheld ? `${name} sent` : quantity ? quantityName(quantity) : name,
          isAsSent ? amount(reading.raw ?? null) : amount(value, reading.unit),
        ),
        mark && h("span", { class: `badge ${minor ? "" : doubt || suspect ? "warn" : "good"}` }, mark),
      ),
      (quantity ?? doubt) &&
        h("small", {}, path && [h("code", {}, path), " · "], sentence(withheld?.why ?? reading.why)),
      notes.some(Boolean) && h("small", {}, notes.filter(Boolean).join(" · ")),
    );
    const element = h(
      "li",
      { "data-key": reading.path },
      understood,
      setting.session.admin && correctionButtons(subject, setting, apply),
    );
    return { element, isMinor: !quantity && (!doubt || minor) };
  });
  const [lesser, major] = [true, false].map((wanted) =>
    rows.filter(({ isMinor }) => isMinor === wanted).map(({ element }) => element),
  );
  const rest =
    !!lesser?.length &&
    h(
      "details",
      { class: "more", open: !major?.length },
      h("summary", {}, `Other fields (${lesser.length})`),
      h("ul", { class: "rows" }, lesser),
    );
  const sent = h(
    "div",
    {},
    h("h3", {}, payload === undefined ? "Sent, in hexadecimal" : "Sent"),
    h("pre", { tabindex: 0 }, payload === undefined ? payload_hex?.replace(/../g, "$& ") : indented(payload)),
  );
  const understood = h(
    "div",
    {},
    h("h3", {}, "Understood"),
    remarks.map((remark) => h("p", { class: "notice" }, sentence(remark))),
    h("ul", { class: "rows fields" }, major),
    rest,
    rows.length + remarks.length === 0 && empty("It holds no field that is read."),
  );
  return h(
    "div",
    { "data-key": JSON.stringify([topic, source]) },
    card(
      h("span", { class: "source" }, topic),
      h("small", {}, source && ["as ", h("code", {}, source), " · "], ago(heard)),
      h("div", { class: "message" }, sent, understood),
    ),
  );
}

/**
 * Only adds white space to JSON. Parsing would round its numbers, and hide its faults.
 * @param {string} text
 */
function indented(text) {
  if (!/^[{[]/.test(text) || text.includes("\n")) return text;
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.max(0, Math.min(depth, 12)))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\}|\[[^[\]{}"]*\]|[{[,:]\s*|[}\]]/g, (token) => {
    const sign = token.trim();
    if (sign === "{" || sign === "[") return ((depth += 1), sign + line());
    if (sign === "}" || sign === "]") return ((depth -= 1), line() + sign);
    return sign === "," ? sign + line() : sign === ":" ? ": " : token;
  });
}
