// A query as other programs want it. This uses no DOM, so that tests/systems/snippets.py can run what it writes.

import { filter, withOption } from "./query-text.js";

/** @typedef {{query: string, host: string, port: number, tls: boolean, user: string | null}} Use */

/** @type {Map<string, [advice: string, write: (use: Use) => string]>} */
export const SNIPPETS = new Map([
  ["Filter", ["Subscribe to this with any MQTT client.", ({ query }) => filter(query)]],
  ["Terminal", ["Run it where Mosquitto's clients are installed.", mosquitto]],
  [
    "Node-RED",
    [
      "In Node-RED's menu choose Import, and paste it. For a further query, answer Import copy. A login goes in the broker node's Security tab.",
      nodeRed,
    ],
  ],
  ["Telegraf", ["Add it to telegraf.conf.", telegraf]],
  [
    "Home Assistant",
    [
      "With its MQTT integration on this gateway, make an automation, choose Edit in YAML, and paste it.",
      homeAssistant,
    ],
  ],
]);

/** As the gateway cuts a query: text in any of its quotes, a word, or a sign. */
const TOKEN =
  /"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|“(?:\\.|[^”\\])*”|„(?:\\.|[^“\\])*“|‘(?:\\.|[^’\\])*’|[^\s(),;~@*=!<>"]+|\S/g;

/** Home Assistant refuses a template's output beyond 256 KiB. */
const NOTIFIED_ROWS = 100;

/** JSON's strings are also TOML's and YAML's. */
const string = JSON.stringify;

/** @param {string} text */
const shell = (text) => (/^[\w.:-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/** @param {string} query */
const asJson = (query) => filter(withOption(query, "format", null));

/** @param {string} query */
const tokens = (query) => [...(query.match(TOKEN) ?? [])];

/** @param {string} query */
const isReport = (query) => tokens(query).some((token, at, all) => all[at - 1] === ";" && /^every$/i.test(token));

/**
 * The keys of `values` that tell a query's groups apart: none for the whole site, and `null` where each device is one.
 * A group's deliveries name whichever of its devices spoke last, so those cannot pair a clearing with its firing.
 * @param {string} query
 */
function groupKeys(query) {
  const body = before(tokens(query), /^[;@]$/);
  const by = body.findIndex((token) => /^by$/i.test(token));
  if (by < 0) return /^(sum|avg|min|max|count|increase) \(/i.test(body.join(" ")) ? [] : null;
  const clause = before(body.slice(by + 1), /^(for|over|within|[=!<>])$/i);
  if (/^source$/i.test(clause.join(" "))) return null;
  /** @type {string[][]} */
  const terms = [[]];
  for (const token of clause) {
    if (/^(,|and)$/i.test(token)) terms.push([]);
    else if (!/^[~*]$/.test(token)) terms.at(-1)?.push(unquoted(token));
  }
  return terms.filter((words) => words.length > 0).map((words) => words.join(" "));
}

/**
 * @param {string[]} list
 * @param {RegExp} end
 */
function before(list, end) {
  const at = list.findIndex((token) => end.test(token));
  return at < 0 ? list : list.slice(0, at);
}

/** @param {string} token */
function unquoted(token) {
  const text = token.replace(/%2[f3b5]/gi, decodeURIComponent);
  if (!/^["'“„‘]/.test(text)) return text;
  return text.slice(1, -1).replace(new RegExp(`\\\\([\\\\${text.at(-1)}])`, "g"), "$1");
}

/**
 * How Mosquitto's clients reach the gateway.
 * @param {Omit<Use, "query">} use
 */
export function mosquittoFlags({ host, port, tls, user }) {
  const flags = [`-h ${shell(host)} -p ${port}`, tls && "--tls-use-os-certs", user && `-u ${shell(user)} -P PASSWORD`];
  return flags.filter(Boolean).join(" ");
}

/** @param {Use} use */
function mosquitto(use) {
  return `mosquitto_sub ${mosquittoFlags(use)} -v -t ${shell(filter(use.query))}`;
}

/** @param {Use} use */
function nodeRed({ query, host, port, tls }) {
  const nodes = [
    {
      id: "tildemq-in",
      type: "mqtt in",
      name: query,
      topic: asJson(query),
      qos: "1",
      datatype: "json",
      broker: "tildemq-broker",
      x: 200,
      y: 100,
      wires: [["tildemq-debug"]],
    },
    {
      id: "tildemq-debug",
      type: "debug",
      active: true,
      tosidebar: true,
      complete: "payload",
      x: 500,
      y: 100,
      wires: [],
    },
    {
      id: "tildemq-broker",
      type: "mqtt-broker",
      name: "tildemq",
      broker: host,
      port: String(port),
      usetls: tls,
      // Without this, Node-RED sends the password to a server with any certificate.
      verifyservercert: tls,
      autoConnect: true,
      cleansession: true,
    },
  ];
  return `[${nodes.map((node) => string(node)).join(",\n ")}]`;
}

/** @param {Use} use */
function telegraf({ query, host, port, tls, user }) {
  const login = user ? `\n  username = ${string(user)}\n  password = "PASSWORD"` : "";
  // The tag `query` keeps two queries about the same devices from overwriting each other's points.
  return `[[inputs.mqtt_consumer]]
  servers = [${string(`${tls ? "ssl" : "tcp"}://${host.includes(":") ? `[${host}]` : host}:${port}`)}]${login}
  topics = [${string(asJson(query))}]
  topic_tag = ""
  data_format = "json_v2"
  [inputs.mqtt_consumer.tags]
    query = ${string(query.trim())}
  [[inputs.mqtt_consumer.json_v2]]
    measurement_name = "tildemq"
    timestamp_path = "time"
    timestamp_format = "2006-01-02T15:04:05Z07:00"
${isReport(query) ? telegrafRows(groupKeys(query)) : telegrafValues(groupKeys(query))}`;
}

/** @param {string[] | null} keys */
function telegrafValues(keys) {
  const tag = (/** @type {string} */ path) => `    [[inputs.mqtt_consumer.json_v2.tag]]\n      path = "${path}"\n`;
  return `${keys ? "" : tag("source")}    [[inputs.mqtt_consumer.json_v2.field]]
      path = "state"
      rename = "situation"
      optional = true
    [[inputs.mqtt_consumer.json_v2.object]]
      path = "values"${keys?.length ? `\n      tags = ${telegrafKeys(keys)}` : ""}`;
}

/**
 * Telegraf's parser loses a row that ends in an empty object, as `units` or `values` may be. So `age` comes last.
 * @param {string[] | null} keys
 */
function telegrafRows(keys) {
  return `    [[inputs.mqtt_consumer.json_v2.object]]
      path = "rows.#.{${keys ? "" : "device,"}values,age}"
      disable_prepend_keys = true
      tags = ${telegrafKeys(keys?.map((key) => `values_${key}`) ?? ["device"])}`;
}

/** @param {string[]} keys */
const telegrafKeys = (keys) => `[${keys.map((key) => string(key.replaceAll(" ", "_"))).join(", ")}]`;

/** @param {Use} use */
function homeAssistant({ query }) {
  const topic = asJson(query);
  const [group, message] = isReport(query) ? [[], notifiedRows()] : notifiedValues(groupKeys(query));
  // A notification replaces the last one with its id. The topic is a template too.
  return `alias: ${string(query)}
mode: queued
triggers:
  - trigger: mqtt
    topic: ${string(/\{[{%#]/.test(topic) ? `{{ ${string(topic)} }}` : topic)}
actions:
  - action: persistent_notification.create
    data:
      notification_id: >-
        ${["this.entity_id", ...group].map((part) => `{{ ${part} }}`).join("\n        ")}
      title: "{{ this.attributes.friendly_name }}"
      message: |-
        ${message.replaceAll("\n", "\n        ")}`;
}

/**
 * @param {string[] | null} keys
 * @returns {[group: string[], message: string]}
 */
function notifiedValues(keys) {
  const group = keys?.map((key) => `trigger.payload_json['values'].get(${string(key)})`);
  const message = `{% set match = trigger.payload_json -%}
{% if 'state' in match %}**{{ match.state | capitalize }}** {% endif %}${keys ? "" : "{{ match.source }}"}
{% for term, value in match['values'].items() -%}
- {{ term }}: {{ 'unknown' if value is none else value }}
{% endfor %}`;
  return [group ?? ["trigger.payload_json.source"], message];
}

function notifiedRows() {
  return `{% set report = trigger.payload_json -%}
{% for row in report.rows[:${NOTIFIED_ROWS}] -%}
- {{ row.device | default('') }}
{%- for term, value in row['values'].items() -%}
{{ ', ' if 'device' in row or not loop.first }}{{ term }}: {{ 'unknown' if value is none else value }}
{{- ' ' ~ row.units[term] if term in row.units and value is not none }}
{%- endfor %}
{% else %}No rows.
{% endfor %}
{% set more = report.rows[${NOTIFIED_ROWS}:] | length + report.omitted | default(0) -%}
{% if more %}And {{ more }} more. {% endif %}{{ 'This report is partial.' if report.partial | default(false) }}`;
}
