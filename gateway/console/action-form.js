// One of a rule's actions, as a form.

import { send } from "./api.js";
import { button, failure, field, h, select, show } from "./dom.js";
import { duration } from "./words.js";

/** @typedef {{parts: import("./dom.js").Child, read: () => Action}} Kind */
/** @typedef {{clears: boolean, isAlarm: boolean, reach: string}} Watched What the rule's query allows, and which devices it would set. */

/** @type {[string, string][]} */
const SETTABLE = [
  ["setpoint~", "thermostats"],
  ["light~", "lights"],
  ["switch~", "switches and plugs"],
  ["fan~", "fans"],
  ["valve~", "valves"],
  ["position~", "blinds"],
];
const PLAIN = { autocapitalize: "none", spellcheck: "false" };
const MOST_MINUTES = 525_600;

/** @param {Action} action */
export function actionText({ publish, webhook, notify, after_seconds, set, to, restore }) {
  if (notify) return `notifies ${notify}${after_seconds ? ` after ${duration(after_seconds)}` : ""}`;
  if (set) return `sets ${new Map(SETTABLE).get(set) ?? set} to ${String(to)}${restore ? " until it ends" : ""}`;
  return publish ? `publishes on ${publish}` : `calls ${webhook?.split("/")[2]}`;
}

/** @param {number | undefined} seconds */
export function minutesInput(seconds, placeholder = "0") {
  const input = h("input", {
    type: "number",
    min: 0,
    max: MOST_MINUTES,
    step: "any",
    value: seconds ? seconds / 60 : "",
    placeholder,
  });
  return { input, seconds: () => Math.round(Number(input.value) * 60) || undefined };
}

/**
 * @param {Action} action
 * @param {string} placeholder
 */
function payloadInput({ payload }, placeholder) {
  const isTable = typeof payload === "object";
  const text = isTable ? JSON.stringify(payload) : String(payload ?? "");
  const input = h("textarea", { rows: 2, placeholder }, text);
  /** A table stays one, since a number in it keeps its type. */
  function read() {
    if (input.value === text) return payload;
    try {
      return isTable ? /** @type {unknown} */ (JSON.parse(input.value)) : input.value || undefined;
    } catch {
      return input.value || undefined;
    }
  }
  return { element: field("Message", input), read };
}

/**
 * @param {Action} action
 * @returns {Kind}
 */
function publishing(action) {
  const topic = h("input", { value: action.publish, required: true, placeholder: "alarms/{{source}}", ...PLAIN });
  const payload = payloadInput(action, "Leave it empty to send the whole match, as JSON");
  const retain = h("input", { type: "checkbox", checked: action.retain });
  return {
    parts: [
      field("Topic", topic),
      payload.element,
      h("label", { class: "check" }, retain, "Keep it for whoever subscribes later"),
    ],
    read: () => ({ publish: topic.value.trim(), payload: payload.read(), retain: retain.checked, qos: action.qos }),
  };
}

/**
 * @param {Action} action
 * @returns {Kind}
 */
function calling(action) {
  const url = h("input", {
    value: action.webhook,
    required: true,
    placeholder: "https://",
    inputmode: "url",
    ...PLAIN,
  });
  const payload = payloadInput(action, "Leave it empty to send the whole match, as JSON");
  const written = Object.entries(action.headers ?? {}).map((header) => header.join(": "));
  const headers = h("textarea", { rows: 1, placeholder: "Authorization: Bearer …" }, written.join("\n"));
  return {
    parts: [field("Address", url), payload.element, field("Headers", headers, "One on each line.")],
    read() {
      const lines = headers.value.split("\n").filter((line) => line.trim());
      const pairs = lines.map((line) => [line.split(":")[0]?.trim(), line.split(":").slice(1).join(":").trim()]);
      return { webhook: url.value.trim(), payload: payload.read(), headers: Object.fromEntries(pairs) };
    },
  };
}

/**
 * @param {Action} action
 * @param {Channels["channels"]} channels
 */
function notifying(action, channels) {
  const names = [...new Set([...channels.map(({ name }) => name), action.notify || []].flat())];
  const channel = select(
    names.map((name) => [name, name]),
    action.notify ?? "",
    { required: true },
  );
  const [after, repeat] = [minutesInput(action.after_seconds), minutesInput(action.repeat_seconds, "Never")];
  const [payload, outcome] = [
    payloadInput(action, "Leave it empty for the place, the value and the time"),
    h("div", { role: "status" }),
  ];
  function test() {
    show(outcome, h("small", {}, "Sending…"));
    send("POST", "channels/test", { name: channel.value }).then(
      () => show(outcome, h("p", { class: "notice good" }, "The test was sent.")),
      (error) => show(outcome, failure(error)),
    );
  }
  const timing = h(
    "div",
    { class: "pair-of-fields" },
    field("Wait first (minutes)", after.input, "Sent only if nobody has acknowledged it by then."),
    field("Repeat every (minutes)", repeat.input, "Until somebody acknowledges it."),
  );
  return {
    timing,
    parts: [
      names.length === 0 && noChannels(),
      h("div", { class: "inline end" }, field("Channel", channel), names.length > 0 && button("Send a test", test)),
      outcome,
      timing,
      payload.element,
    ],
    /** @returns {Action} */
    read() {
      const times = timing.hidden ? {} : { after_seconds: after.seconds(), repeat_seconds: repeat.seconds() };
      return { notify: channel.value, payload: payload.read(), ...times };
    },
  };
}

export const noChannels = () =>
  h(
    "p",
    { class: "notice" },
    "This gateway has no channel yet, so it cannot send to a phone, a chat or an e-mail address. Channels are added in its config file: see “Notifications” in the manual.",
  );

/** @param {Action} action */
function setting(action) {
  const options = SETTABLE.map(([term, name]) => /** @type {[string, string]} */ ([term, `The ${name}`]));
  const isListed = !action.set || new Map(SETTABLE).has(action.set);
  const what = select([...options, ["", "Something else…"]], isListed ? action.set || "setpoint~" : "");
  const term = h("input", { value: isListed ? "" : action.set, placeholder: "pump~", ...PLAIN });
  const to = h("input", { value: action.to === undefined ? "" : String(action.to), required: true, ...PLAIN });
  const restore = h("input", { type: "checkbox", checked: action.restore });
  const [other, reach] = [field("Its name", term), h("small")];
  const restoring = h("label", { class: "check" }, restore, "Put them back when it ends");
  return {
    restoring,
    reach,
    parts: [
      h("div", { class: "pair-of-fields" }, field("Set", what), field("To", to, "Such as 8 °C, 50 %, off or closed.")),
      other,
      restoring,
      reach,
    ],
    /** @returns {Action} */
    read() {
      [other.hidden, term.required] = [what.value !== "", what.value === ""];
      const value = to.value === String(action.to) ? action.to : to.value.trim();
      return {
        set: what.value || term.value.trim(),
        to: value,
        restore: restore.checked && !restoring.hidden,
        topics: action.topics,
      };
    },
  };
}

/**
 * @param {Action} action
 * @param {Channels["channels"]} channels
 * @param {() => unknown} remove
 */
export function actionForm(action, channels, remove) {
  const kinds = {
    notify: notifying(action, channels),
    set: setting(action),
    publish: publishing(action),
    webhook: calling(action),
  };
  const names = /** @type {(keyof typeof kinds)[]} */ (Object.keys(kinds));
  const first = names.find((name) => action[name] !== undefined) ?? "publish";
  const usual = (/** @type {string} */ name) => (name === "notify" ? "both" : "fired");
  const kind = select(
    [
      ["notify", "Notify somebody"],
      ["set", "Set devices"],
      ["publish", "Publish a message"],
      ["webhook", "Call a webhook"],
    ],
    first,
    { oninput: () => ((on.value = usual(kind.value)), draw()) },
  );
  const on = select(
    [
      ["fired", "When it begins"],
      ["cleared", "When it ends"],
      ["both", "When it begins and ends"],
    ],
    action.on ?? usual(first),
  );
  const details = h("div");
  const chosen = () => kinds[names.find((name) => name === kind.value) ?? first];
  const draw = () => details.replaceChildren(h("div", { class: "stack" }, chosen().parts));
  let clears = true;

  /** @param {Watched} watched */
  function update(watched) {
    ({ clears } = watched);
    const [, ends, both] = on.options;
    if (ends && both) [ends.disabled, both.disabled] = [!clears, !clears || kind.value === "set"];
    // A notification's usual setting is no choice that the user has made.
    if (kind.value === "notify" && action.on === undefined && !on.dataset.isChosen)
      on.value = clears ? "both" : "fired";
    const advice = clears
      ? "Choose when it begins, or when it ends."
      : "What this rule watches never ends. Choose “When it begins”.";
    on.setCustomValidity(on.selectedOptions[0]?.disabled ? advice : "");
    kinds.notify.timing.hidden = !watched.isAlarm || on.value === "cleared";
    kinds.set.restoring.hidden = !clears || on.value === "cleared";
    show(kinds.set.reach, watched.reach, " “Try against history” lists the devices.");
  }

  on.addEventListener("input", () => (on.dataset.isChosen = "yes"));
  draw();
  const head = h("div", { class: "pair-of-fields" }, field("Do this", kind), field("When", on));
  const removing = h("div", {}, button("Remove this action", remove, { class: "quiet" }));
  return {
    element: h("fieldset", { class: "stack", "aria-label": "An action" }, head, details, removing),
    update,
    /** @returns {Action} */
    read: () => ({
      ...chosen().read(),
      on: on.value === (clears ? usual(kind.value) : "fired") ? undefined : on.value,
    }),
  };
}
