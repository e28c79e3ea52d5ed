// One of a rule's actions, as a form.

import { button, field, h, select } from "./dom.js";
import { duration } from "./words.js";

/** @param {Action} action */
export function actionText({ publish, webhook, notify, after_seconds, set, to, restore }) {
  if (notify) return `notifies ${notify}${after_seconds ? ` after ${duration(after_seconds)}` : ""}`;
  if (set) return `sets ${set} to ${String(to)}${restore ? " until it ends" : ""}`;
  return publish ? `publishes on ${publish}` : `calls ${webhook?.split("/")[2]}`;
}

/**
 * The form has no fields for `notify` and `set`, so such an action is kept as it is.
 * @param {Action} action
 * @param {() => unknown} remove
 */
export function actionForm(action, remove) {
  const removing = h("div", {}, button("Remove this action", remove, { class: "quiet" }));
  if (action.notify ?? action.set) {
    const text = h("p", {}, `It ${actionText(action)}.`);
    return {
      element: h("fieldset", { class: "stack", "aria-label": "An action" }, text, removing),
      read: () => action,
    };
  }
  const isTable = typeof action.payload === "object";
  const kind = select(
    [
      ["publish", "Publish a message"],
      ["webhook", "Call a webhook"],
    ],
    action.webhook ? "webhook" : "publish",
    { onchange: draw },
  );
  const on = select(
    [
      ["fired", "When it begins"],
      ["cleared", "When it ends"],
      ["both", "When it begins and ends"],
    ],
    action.on ?? "fired",
  );
  const topic = h("input", {
    value: action.publish,
    placeholder: "alarms/{{source}}",
    autocapitalize: "none",
    spellcheck: "false",
  });
  const url = h("input", {
    value: action.webhook,
    placeholder: "https://",
    inputmode: "url",
    autocapitalize: "none",
    spellcheck: "false",
  });
  const text = isTable ? JSON.stringify(action.payload) : String(action.payload ?? "");
  const payload = h("textarea", { rows: 2, placeholder: "Leave it empty to send the whole match, as JSON" }, text);
  const headers = h(
    "textarea",
    { rows: 1, placeholder: "Authorization: Bearer …" },
    Object.entries(action.headers ?? {})
      .map((header) => header.join(": "))
      .join("\n"),
  );
  const retain = h("input", { type: "checkbox", checked: action.retain });
  const publishing = [
    field("Topic", topic),
    h("label", { class: "check" }, retain, "Keep it for whoever subscribes later"),
  ];
  const calling = [field("Address", url), field("Headers", headers, "One on each line.")];

  function draw() {
    publishing.forEach((part) => (part.hidden = kind.value !== "publish"));
    calling.forEach((part) => (part.hidden = kind.value !== "webhook"));
  }

  /** A table stays one, since a number in it keeps its type. */
  function readPayload() {
    if (payload.value === text) return action.payload;
    try {
      return isTable ? /** @type {unknown} */ (JSON.parse(payload.value)) : payload.value || undefined;
    } catch {
      return payload.value || undefined;
    }
  }

  draw();
  const head = h("div", { class: "pair-of-fields" }, field("Do this", kind), field("When", on));
  return {
    element: h(
      "fieldset",
      { class: "stack", "aria-label": "An action" },
      head,
      publishing[0],
      calling[0],
      field("Message", payload),
      publishing[1],
      calling[1],
      removing,
    ),
    /** @returns {Action} */
    read() {
      const shared = { on: on.value, payload: readPayload() };
      if (kind.value === "publish")
        return { ...shared, publish: topic.value.trim(), retain: retain.checked, qos: action.qos };
      const lines = headers.value.split("\n").filter((line) => line.trim());
      const pairs = lines.map((line) => [line.split(":")[0]?.trim(), line.split(":").slice(1).join(":").trim()]);
      return { ...shared, webhook: url.value.trim(), headers: Object.fromEntries(pairs) };
    },
  };
}
