// What an empty gateway says: how to connect a first device.

import { card, h } from "./dom.js";
import { mosquittoFlags } from "./snippet-text.js";
import { mqttHost } from "./snippets.js";
import { pair } from "./words.js";

/** @param {Session} session */
export function welcome({ mqtt, has_users, user }) {
  if (!mqtt)
    return card(
      "Connect a first device",
      null,
      h("p", {}, "This gateway takes MQTT only over WebSocket. Its config has the address."),
    );
  const host = mqttHost(mqtt);
  const isLocal = mqtt.address !== null && /^(127\.|::1$)/.test(mqtt.address);
  const flags = mosquittoFlags({ ...mqtt, host, user: has_users ? "USER" : null });
  const command = `mosquitto_pub ${flags} -t kitchen/sensor -m '{"temp_c": 21.5, "room": "Kitchen"}'`;
  const settings = [
    pair("Server", host),
    pair("Port", String(mqtt.port)),
    pair("Encryption", mqtt.tls ? "TLS" : "none"),
    pair("Login", has_users ? `a user of this gateway${user ? `, such as ${user}` : ""}` : "none"),
  ];
  return card(
    "Connect a first device",
    h("span", { class: "badge" }, "Waiting for a message"),
    h(
      "div",
      { class: "stack", id: "welcome" },
      h(
        "p",
        {},
        "Enter these in the MQTT settings of a device, or of a hub such as Zigbee2MQTT. It appears here with its first message, and needs no mapping.",
      ),
      h("p", { class: "pairs" }, settings),
      isLocal &&
        h(
          "p",
          { class: "notice" },
          "For now the gateway takes connections only from its own machine. ",
          h("code", {}, "tildemq init"),
          " writes a config with a login that other machines can use.",
        ),
      h("p", {}, "With no device at hand, send a reading from a terminal:"),
      h("pre", { tabindex: 0 }, command),
    ),
  );
}
