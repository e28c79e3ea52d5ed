// What somebody should look at: devices that are not heard, low batteries, open questions, and the gateway's own problems.

import { forget } from "./device-changes.js";
import { address, button, h } from "./dom.js";
import { deviceLink } from "./labels.js";
import { problemNotice } from "./problems.js";
import { amount, counted, number, presence } from "./words.js";

/**
 * @template {Label} T
 * @param {string} title
 * @param {Listing<T>} listing
 * @param {string} all The address that lists them all.
 * @param {(device: T) => import("./dom.js").Child} beside
 */
function section(title, { count, devices }, all, beside) {
  const rows = devices.map((device) =>
    h(
      "li",
      { "data-key": device.device },
      h("div", {}, deviceLink(device)),
      h("div", { class: "buttons" }, beside(device)),
    ),
  );
  return (
    count > 0 &&
    h(
      "section",
      { "data-key": title },
      h("h3", {}, title, " ", h("span", { class: "badge warn" }, number(count))),
      h("ul", { class: "rows" }, rows),
      count > devices.length && h("a", { href: all }, `Show all ${number(count)}`),
    )
  );
}

/**
 * @param {Overview} overview
 * @param {Problem[]} problems
 * @param {Session} session
 * @param {() => unknown} done
 */
export function attention({ offline, silent, low_battery, to_review, withheld }, problems, session, done) {
  /** @param {Label} device */
  const absence = (device) => [
    presence(device),
    session.admin &&
      button("Forget…", () => forget(device, done), {
        class: "quiet",
        "aria-label": `Forget ${device.name ?? device.device}`,
      }),
  ];
  const batteries = address("query", { q: "battery level~ < 20 % or battery low~ = true" });
  const sections = [
    section("Offline", offline, address("devices", { search: "offline" }), absence),
    section("Silent", silent, address("devices", { search: "silent" }), absence),
    section("Low battery", low_battery, batteries, ({ battery_level: level }) =>
      h("b", {}, level === null ? "Low" : amount(Math.round(level), "%")),
    ),
    to_review > 0 &&
      h(
        "section",
        { "data-key": "review" },
        h("h3", {}, "To review ", h("span", { class: "badge warn" }, number(to_review))),
        h(
          "p",
          {},
          withheld > 0
            ? `Readings of ${counted(withheld, "device")} are withheld until a question is answered. `
            : `The gateway had to guess for ${counted(to_review, "device")}. `,
          h("a", { href: address("review") }, "See the questions"),
        ),
      ),
  ].filter(Boolean);
  return [
    problems.map(problemNotice),
    sections.length > 0 && h("div", { class: "attention" }, sections),
    sections.length + problems.length === 0 && h("p", { class: "notice good reassurance" }, "Nothing needs attention."),
  ];
}
