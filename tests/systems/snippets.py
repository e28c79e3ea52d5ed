"""Runs the console's snippets in Node-RED, Home Assistant and Telegraf, against a gateway that needs a login.

    python3 tests/systems/snippets.py PATH_TO_TILDEMQ TOOLS

TOOLS/bin has `node`, `node-red`, and a `python` with Home Assistant; `.ci/release snippets` installs them.
Telegraf is in neither Debian nor conda-forge, so it is run only if it is on the PATH.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import tomllib
import urllib.request
from pathlib import Path
from typing import NamedTuple

import paho.mqtt.publish

from rig import HOST, PATIENCE, Gateway, Process, expect, free_port, get, main, poll, require

ROOT = Path(__file__).resolve().parents[2]
USER, PASSWORD = "anna", "correct horse"
SITE = "Device,Room,Floor,Fire zone\nprobe,Lab,2,A\nstat,Lab,2,A\nkiln,Shop,1,B\nwindow,Lab,2,A\n"
MODE, LABEL = 'heat/cool+fan "eco" #1', "{{ x }}; every=1 h by room"
CROWD = [f"crowd/sensor{number:03}" for number in range(150)]

# CROWD is retained, so that a new subscriber gets its matches in one burst.
RETAINED = [(topic, {"co2": 1200}) for topic in CROWD]
STEPS = [
    [("lab/probe", {"temp_f": 86}), ("lab/stat", {"temperature": 28}), ("shop/kiln", {"temperature": 31}),
     ("zigbee2mqtt/window", {"contact": False}), ("hall/unit", {"mode": MODE, "label": LABEL}),
     ("roof/mast", {"wind_speed": "10 m/s"}), ("yard/pump/availability", "offline")],
    # The probe has fired the lab's mean, and the thermostat clears it.
    [("lab/probe", {"temp_f": 77}), ("lab/stat", {"temperature": 20}),
     ("zigbee2mqtt/window", {"contact": True}), ("yard/pump/availability", "online")],
]


class Told(NamedTuple):
    """The latest news of one source, device or group. `who` is None for a group."""
    who: str | None
    values: dict
    state: str | None = None


class Case(NamedTuple):
    query: str
    first: list[Told]
    second: list[Told] | None = None
    by: tuple[str, ...] | None = None
    # Only a report has this.
    units: dict | None = None

    def wanted(self, step):
        return self.second if step and self.second is not None else self.first

    def group(self, told):
        return told.who, *(told.values.get(term) for term in self.by or ())


def mean(room, value, state=None):
    values = {"temperature": value, "room": room} if state else {"room": room, "temperature": value}
    return Told(None, values, state)


CASES = [
    Case("temperature~ > 26 °C, floor = 2",
         [Told("lab/probe", {"temperature": 30, "floor": 2}),
          Told("lab/stat", {"temperature": 28, "floor": 2})]),
    Case(f"mode = {json.dumps(MODE)}", [Told("hall/unit", {"mode": MODE})]),
    Case(f'label = "{LABEL}"', [Told("hall/unit", {"label": LABEL})]),
    Case("wind speed~ > 30 km/h; format=value", [Told("roof/mast", {"wind speed": 36})]),
    Case("contact~ = open", [Told("zigbee2mqtt/window", {"contact": "open"})]),
    Case("co2~ > 1000 ppm", [Told(topic, {"co2": 1200}) for topic in CROWD]),
    Case("temperature~ > 26 °C; on=change",
         [Told("lab/probe", {"temperature": 30}, "fired"), Told("lab/stat", {"temperature": 28}, "fired"),
          Told("shop/kiln", {"temperature": 31}, "fired")],
         [Told("lab/probe", {"temperature": 25}, "cleared"), Told("lab/stat", {"temperature": 20}, "cleared"),
          Told("shop/kiln", {"temperature": 31}, "fired")]),
    Case("offline(*)", [Told("yard/pump", {}, "fired")], [Told("yard/pump", {}, "cleared")]),
    Case("avg(temperature~) by room > 26 °C",
         [mean("Lab", 30, "fired"), mean("Shop", 31, "fired")],
         [mean("Lab", 22.5, "cleared"), mean("Shop", 31, "fired")], by=("room",)),
    Case("count(temperature~ > 26 °C) > 2",
         [Told(None, {"count": 3, "temperature": 31}, "fired")],
         [Told(None, {"count": 2, "temperature": 25}, "cleared")], by=()),
    Case("contact~ = open BY fire zone and 'floor'; on=change",
         [Told(None, {"contact": "open", "fire zone": "A", "floor": 2}, "fired")],
         [Told(None, {"contact": "closed", "fire zone": "A", "floor": 2}, "cleared")],
         by=("fire zone", "floor")),
    Case("avg(temperature~) by room; every=2 s", [mean("Lab", 29), mean("Shop", 31)],
         [mean("Lab", 22.5), mean("Shop", 31)], by=("room",), units={"temperature": "°C"}),
    Case("min(temperature~); every=2 s", [Told(None, {"temperature": 28})], [Told(None, {"temperature": 20})],
         by=(), units={"temperature": "°C"}),
    Case("co2~; every=2 s", [Told(topic, {"co2": 1200}) for topic in CROWD], units={"co2": "ppm"}),
    Case("contact~ = open; every=2 s", [Told("zigbee2mqtt/window", {"contact": "open"})], [], units={}),
    Case("offline(*); every=2 s", [Told("yard/pump", {})], [], units={}),
]


def snippet(kind, query, port, tls=False):
    """The text that the console shows."""
    script = """const [module, kind, use] = process.argv.slice(1);
        const { SNIPPETS } = await import(module);
        process.stdout.write(SNIPPETS.get(kind)[1](JSON.parse(use)));"""
    module = (ROOT / "gateway/console/snippet-text.js").as_uri()
    use = json.dumps({"query": query, "host": HOST, "port": port, "tls": tls, "user": USER})
    return subprocess.check_output(["node", "--input-type=module", "-e", script, module, kind, use],
                                   encoding="utf-8", timeout=PATIENCE)


def json_lines(process):
    """What it has written to its file `output`, but for a last line that is not complete."""
    return [json.loads(line) for line in (process.folder / "output").read_bytes().split(b"\n")[:-1]]


def same(got, wanted):
    require(len(got) == len(wanted) and all(one in got for one in wanted),
            f"expected {len(wanted)}: {wanted[:3]!r}, got {len(got)}: {got[:3]!r}")
    return True


class Site(Gateway):
    def __init__(self, rig):
        config = 'password_file = "passwords"\n[site]\nfiles = ["site.csv"]\n'
        super().__init__(rig, "gateway", config, {"site.csv": SITE, "passwords": ""})
        subprocess.run([self.binary, "user", "add", USER], cwd=self.folder, input=PASSWORD.encode(),
                       capture_output=True, check=True)

    def listen_with_tls(self, names):
        """Adds a listener for each name, with the self-signed certificate NAME.pem. Returns their ports."""
        ports = [free_port() for _ in names]
        listeners = f'[[listener]]\naddress = "{HOST}:{self.port}"\n'
        for name, port in zip(names, ports):
            subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1",
                            "-subj", f"/CN={name}", "-addext", f"subjectAltName=IP:{HOST}",
                            "-keyout", f"{name}.key", "-out", f"{name}.pem"],
                           cwd=self.folder, capture_output=True, check=True)
            listeners += (f'[[listener]]\naddress = "{HOST}:{port}"\n'
                          f'certificate = "{name}.pem"\nkey = "{name}.key"\n')
        with open(self.folder / "tildemq.toml", "a") as config:
            config.write(listeners)
        # `--listen` would replace them.
        self.command = [self.binary, "serve", *self.paths, "--http", self.http]
        return ports

    def publish(self, messages, retain=False):
        packets = [(topic, payload if isinstance(payload, str) else json.dumps(payload), 1, retain)
                   for topic, payload in messages]
        paho.mqtt.publish.multiple(packets, HOST, self.port, auth={"username": USER, "password": PASSWORD})

    def await_subscriptions(self, count):
        poll(lambda: self.metrics()["tildemq_subscriptions"] >= count, f"{count} subscriptions")


class NodeRed(Process):
    """Each flow is on a tab of its own. `sidebar` is sent what the editor's debug sidebar is."""

    SIDEBAR = """const output = require("node:fs").createWriteStream("output");
        const socket = new WebSocket(process.argv[1]);
        socket.onopen = () => (socket.send('{"subscribe": "debug"}'), console.log("listening"));
        socket.onmessage = ({ data }) => {
          for (const one of JSON.parse(data)) output.write(JSON.stringify(one) + "\\n");
        };"""

    def __init__(self, rig, flows, env=None):
        address = f"{HOST}:{free_port()}"
        super().__init__(rig, "Node-RED", ["node-red", "--userDir", ".", "--settings", "./settings.js"],
                         lambda: "Started flows" in self.log(), env)
        self.url, self.flows = f"http://{address}", flows
        settings = {"uiHost": HOST, "uiPort": int(address.split(":")[1]), "flowFile": "flows.json",
                    "credentialSecret": False,
                    "telemetry": {"enabled": False, "updateNotification": False},
                    "externalModules": {"autoInstall": False, "palette": {"allowInstall": False}}}
        (self.folder / "settings.js").write_text(f"module.exports = {json.dumps(settings)};")
        listener = ["node", "-e", self.SIDEBAR, f"ws://{address}/comms"]
        self.sidebar = Process(rig, "sidebar", listener, lambda: "listening" in self.sidebar.log())

    def start(self):
        super().start()
        self.sidebar.start()
        nodes = []
        for tab, flow in enumerate(self.flows):
            nodes.append({"id": f"tab{tab}", "type": "tab"})
            # The editor too gives the nodes new ids and a tab, and sends the login with the broker's.
            for node in json.loads(flow.replace('"tildemq-', f'"{tab}-')):
                login = {"credentials": {"user": USER, "password": PASSWORD}}
                nodes.append(node | (login if node["type"] == "mqtt-broker" else {"z": f"tab{tab}"}))
        post_json(self.url + "/flows", nodes)
        return self

    def payloads(self, tab):
        shown = (line["data"] for line in json_lines(self.sidebar) if line["topic"] == "debug")
        return [json.loads(one["msg"]) for one in shown if one["id"] == f"{tab}-debug"]

    def shows(self, case, wanted):
        payloads = self.payloads(CASES.index(case))
        if case.units is not None:
            require(payloads, "no report has come")
            return same([Told(row.get("device"), row["values"]) for row in payloads[-1]["rows"]], wanted)
        news = (Told(one["source"] if case.by is None else None, one["values"], one.get("state"))
                for one in payloads)
        return same(list({case.group(told): told for told in news}.values()), wanted)


def post_json(url, body):
    get(urllib.request.Request(url, headers={"Content-Type": "application/json"}), json.dumps(body).encode())


class HomeAssistant(Process):
    # `hass` itself always adds the frontend, analytics and some fifty other integrations.
    LAUNCHER = """
        import asyncio, json
        from homeassistant import bootstrap, runner
        from homeassistant.components import persistent_notification
        from homeassistant.components.network import util

        bootstrap.DEFAULT_INTEGRATIONS.clear()
        bootstrap.CRITICAL_INTEGRATIONS.clear()
        # It would ask for the route to a public address.
        util.async_get_source_ip = lambda _: "127.0.0.1"

        output = open("output", "w")

        def show(_, notifications):
            for notification in notifications.values():
                print(json.dumps(notification, default=str), file=output, flush=True)

        async def run():
            hass = await bootstrap.async_setup_hass(runner.RuntimeConfig(".", skip_pip=True))
            persistent_notification.async_register_callback(hass, show)
            await hass.async_run()

        asyncio.run(run())
    """

    def __init__(self, rig, port):
        super().__init__(rig, "Home Assistant", ["python", "-c", textwrap.dedent(self.LAUNCHER)])
        config = f"http:\n  server_host: {HOST}\n  server_port: {free_port()}\nautomation:\n"
        for case in CASES:
            config += "  -\n" + textwrap.indent(snippet("Home Assistant", case.query, port), "    ") + "\n"
        (self.folder / "configuration.yaml").write_text(config, encoding="utf-8")
        # MQTT has no YAML. This is the oldest form of what its dialog stores, which each release migrates.
        entry = {"entry_id": "tildemq", "domain": "mqtt", "title": "tildemq", "source": "user", "version": 1,
                 "data": {"broker": HOST, "port": port, "username": USER, "password": PASSWORD,
                          "discovery": False}}
        (self.folder / ".storage").mkdir()
        (self.folder / ".storage/core.config_entries").write_text(
            json.dumps({"version": 1, "key": "core.config_entries", "data": {"entries": [entry]}}))

    def shows(self, case, wanted):
        notifications = {one["notification_id"]: one for one in json_lines(self)}.values()
        got = [one["message"] for one in notifications if one["title"] == case.query]
        if case.units is None:
            return same(got, [self.message(told) for told in wanted])
        rows = "\n".join(self.row(told, case.units) for told in wanted[:100]) or "No rows."
        return same(got, [rows + (f"\n\nAnd {len(wanted) - 100} more." if wanted[100:] else "")])

    @staticmethod
    def message(told):
        heading = (f"**{told.state.capitalize()}** " if told.state else "") + (told.who or "")
        return "\n".join([heading, *(f"- {term}: {value}" for term, value in told.values.items())]).strip()

    @staticmethod
    def row(told, units):
        values = [f"{term}: {value} {units.get(term, '')}".strip() for term, value in told.values.items()]
        return "- " + ", ".join(filter(None, [told.who, *values]))


class Telegraf(Process):
    OUTPUT = """[agent]
      flush_interval = "1s"
      omit_hostname = true
    [[outputs.file]]
      files = ["output"]
      data_format = "json"
    """

    def __init__(self, rig, port):
        super().__init__(rig, "Telegraf", ["telegraf", "--config", "telegraf.conf"])
        config = "\n".join([self.OUTPUT, *(snippet("Telegraf", case.query, port) for case in CASES), ""])
        (self.folder / "telegraf.conf").write_text(config.replace("PASSWORD", PASSWORD), encoding="utf-8")

    def shows(self, case, wanted):
        metrics = [one for one in json_lines(self) if one["tags"].get("query") == case.query]
        if case.units is not None and not wanted:
            # An empty report gives no metric.
            return True
        series = {json.dumps(one["tags"], sort_keys=True): one for one in metrics}.values()
        got = [(one["tags"], {key: value for key, value in one["fields"].items() if key != "age"})
               for one in series]
        return same(got, [self.metric(case, told) for told in wanted])

    @staticmethod
    def metric(case, told):
        tags, fields = {"query": case.query}, {"situation": told.state} if told.state else {}
        if told.who:
            tags["source" if case.units is None else "device"] = told.who
        for term, value in told.values.items():
            if term in (case.by or ()):
                tags[term.replace(" ", "_")] = str(value)
            else:
                fields[term.replace(" ", "_")] = value
        return tags, fields


def run_cases(rig, site, program):
    site.start().publish(RETAINED, retain=True)
    program.start()
    site.await_subscriptions(len(CASES))
    for step, messages in enumerate(STEPS):
        site.publish(messages)
        for case in CASES:
            rig.check(f"{program.name}, step {step + 1}: {case.query}",
                      lambda: poll(lambda: program.shows(case, case.wanted(step)), "its output", 15))


def node_red(rig):
    site = Site(rig)
    run_cases(rig, site, NodeRed(rig, [snippet("Node-RED", case.query, site.port) for case in CASES]))


def node_red_with_tls(rig):
    site = Site(rig)
    trusted, unknown = site.listen_with_tls(["trusted", "unknown"])
    site.start().publish(RETAINED[:1], retain=True)
    flows = [snippet("Node-RED", "co2~", port, tls=True) for port in (trusted, unknown)]
    program = NodeRed(rig, flows, {"NODE_EXTRA_CA_CERTS": str(site.folder / "trusted.pem")}).start()
    rig.check("Node-RED takes a trusted certificate",
              lambda: expect(poll(lambda: program.payloads(0), "a match")[0]["values"], {"co2": 1200}))
    refusal = f"Connection failed to broker: mqtts://{HOST}:{unknown}"
    rig.check("Node-RED refuses an unknown certificate",
              lambda: poll(lambda: refusal in program.log(), "its refusal", 15) and not program.payloads(1))


def home_assistant(rig):
    site = Site(rig)
    program = HomeAssistant(rig, site.port)
    run_cases(rig, site, program)
    complaints = re.findall(r"(?:ERROR|WARNING.*(?:automation|template)).*", program.log())
    rig.check("Home Assistant has no complaint", lambda: expect(complaints[:3], []))


def telegraf(rig):
    if shutil.which("telegraf"):
        site = Site(rig)
        return run_cases(rig, site, Telegraf(rig, site.port))
    for case in CASES:
        config = tomllib.loads(snippet("Telegraf", case.query, 1883))
        expect(config["inputs"]["mqtt_consumer"][0]["tags"], {"query": case.query})
    print("--- SKIPPED: Telegraf, since it is not on the PATH. Its snippets are valid TOML", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    os.environ["PATH"] = f"{Path(sys.argv.pop()).resolve() / 'bin'}{os.pathsep}{os.environ['PATH']}"
    main(node_red, node_red_with_tls, home_assistant, telegraf)
