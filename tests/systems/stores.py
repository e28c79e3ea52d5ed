"""Checks /metrics/readings, [[export]] and the dashboards against Prometheus, InfluxDB and VictoriaMetrics.

    apt-get install prometheus influxdb victoria-metrics python3-paho-mqtt
    python3 tests/systems/stores.py PATH_TO_TILDEMQ
"""

import json
import re
import subprocess
import time
import tomllib
from collections import Counter
from pathlib import Path

from rig import HOST, Gateway, Process, Publisher, expect, free_port, get, main, poll, require

ROOT = Path(__file__).resolve().parents[2]
START = int(time.time()) * 1000 - 600_000
DAY = 86_400_000


def sample(quantity, value, millis, tags):
    """In a form that both stores can give: VictoriaMetrics keeps milliseconds and about 12 digits."""
    return quantity, tuple(sorted(tag for tag in tags.items() if tag[1])), millis, round(float(value), 6)


class Store(Process):
    def __init__(self, rig, name, health):
        super().__init__(rig, name, ready=lambda: get(self.url + health) is not None)
        self.address = f"{HOST}:{free_port()}"
        self.url = f"http://{self.address}"

    def export(self):
        return f'[[export]]\nname = "{self.name}"\nurl = "{self.url}/write?db=site"\n'


class PromQL(Store):
    dashboard = "prometheus.json"

    def api(self, path, **query):
        return json.loads(get(f"{self.url}/api/v1/{path}", **query))["data"]

    def pattern(self, value):
        return re.sub(r"[$^*{}\[\]+?.()|]", r"\\\\\g<0>", value)

    def options(self, query):
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
        return self.api(f"label/{label}/values", start=START / 1000, **{"match[]": selector})

    def panel(self, target):
        """Each series' labels and latest value."""
        now, query = int(time.time()), target["expr"]
        if target.get("instant"):
            return [(s["metric"], float(s["value"][1])) for s in self.api("query", query=query)["result"]]
        found = self.api("query_range", query=query, start=now - 3600, end=now, step=3600)["result"]
        return [(s["metric"], float(s["values"][-1][1])) for s in found]


class Prometheus(PromQL):
    def __init__(self, rig):
        super().__init__(rig, "Prometheus", "/-/ready")
        self.command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data",
                        f"--web.listen-address={self.address}"]

    def scrape(self, gateway):
        job = {"job_name": "tildemq", "metrics_path": "/metrics/readings", "scrape_interval": "1s",
               "static_configs": [{"targets": [gateway.http]}]}
        (self.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        return self.start()


class Victoria(PromQL):
    def __init__(self, rig):
        super().__init__(rig, "VictoriaMetrics", "/health")
        self.command = ["victoria-metrics", f"-httpListenAddr={self.address}", "-storageDataPath=data",
                        "-memory.allowedBytes=256MB", "-dedup.minScrapeInterval=1ms",
                        "-search.latencyOffset=1s", "-search.disableCache"]

    def samples(self):
        get(self.url + "/internal/force_flush")
        for line in get(self.url + "/api/v1/export", **{"match[]": '{db="site"}'}).split("\n")[:-1]:
            series = json.loads(line)
            tags = series["metric"] | {"db": ""}
            quantity = tags.pop("__name__").removesuffix("_value")
            for value, millis in zip(series["values"], series["timestamps"]):
                yield sample(quantity, value, millis, tags)


class Influx(Store):
    dashboard = "influxdb.json"

    def __init__(self, rig):
        super().__init__(rig, "InfluxDB", "/ping")
        self.command = ["influxd", "run", "-config", "influx.conf"]
        (self.folder / "influx.conf").write_text(f"""
            reporting-enabled = false
            reporting-disabled = true
            bind-address = "{HOST}:{free_port()}"
            [meta]
            dir = "meta"
            [data]
            dir = "data"
            wal-dir = "wal"
            query-log-enabled = false
            [monitor]
            store-enabled = false
            [http]
            bind-address = "{self.address}"
            log-enabled = false
        """)

    def query(self, text, db="site", epoch="ms"):
        result = json.loads(get(self.url + "/query", b"", db=db, epoch=epoch, q=text))["results"][0]
        require("error" not in result, result.get("error"))
        return result.get("series", [])

    def samples(self, db="site", epoch="ms"):
        for series in self.query("SELECT * FROM /.*/ GROUP BY *", db, epoch):
            expect(series["columns"], ["time", "value"])
            for stamp, value in series["values"]:
                yield sample(series["name"], value, stamp, series["tags"])

    def pattern(self, value):
        return re.sub(r"[\\$^*{}\[\]+?.()|/]", r"\\\g<0>", value)

    def options(self, query):
        return [value for series in self.query(query) for _, value in series["values"]]

    def panel(self, target):
        query = target["query"].replace("$timeFilter", "time >= now() - 1h").replace("$__interval", "1s")
        rows = [(s["tags"], [value for _, value in s["values"] if value is not None])
                for s in self.query(query)]
        # The run may cross an hour, and so have two bars of energy.
        return [(tags, sum(values) if "time(1h)" in query else values[-1]) for tags, values in rows]


def eventually(test):
    return lambda: poll(lambda: test() is not False, "it")


def same(got, wanted):
    got, wanted = Counter(got), Counter(wanted)
    missing, extra = list((wanted - got).elements()), list((got - wanted).elements())
    require(wanted and got == wanted, f"{len(missing)} missing {missing[:3]}, {len(extra)} extra {extra[:3]}")


def lint(gateway, path):
    text = get(gateway.url + path)
    require("\ntildemq_" in text, "it is empty")
    done = subprocess.run(["promtool", "check", "metrics"], input=text.encode(), capture_output=True)
    require(done.returncode == 0, (done.stdout + done.stderr).decode())
    # Older promtools let a repeated series pass.
    series = [line.rpartition(" ")[0] for line in text.split("\n") if line.startswith("tildemq_")]
    same(series, set(series))


HOSTILE = ['say "hi"', "ends in \\", "two\nlines", "a\tb\rc", '"} 1\n# TYPE x counter', "a=b,c d", "Küche 🔥",
           "\\n", "€" * 85]


def odd_readings(rig):
    quantities = tomllib.loads((ROOT / "plugin/data/quantities.toml").read_text(encoding="utf-8"))
    config, payloads = "", {}
    for name, quantity in quantities.items():
        for number, unit in enumerate([quantity.get("unit"), *quantity.get("other_units", [])]):
            topic = f"every/{name}-{number}x"
            config += f'[[matching.field]]\ntopic = "{topic}/state"\npath = "v"\nquantity = "{name}"\n'
            config += f'unit = "{unit}"\n' if unit else ""
            low, high = quantity.get("valid", [0, 100])
            payloads[topic] = True if "kind" in quantity else max(low, min(high, 1))
    gateway = Gateway(rig, "gateway", config).start()
    prometheus = Prometheus(rig).scrape(gateway)
    with Publisher(gateway.port) as publisher:
        for topic, value in payloads.items():
            publisher.publish(topic + "/state", json.dumps({"v": value}))
        for number, text in enumerate(HOSTILE):
            publisher.publish(f'odd/"{number}\\', json.dumps({"room": text, "temperature": 21.5}))

    def scraped(label, devices):
        found = prometheus.api("series", **{"match[]": f'{{device=~"{devices}/.*"}}'})
        return [series.get(label) for series in found]

    rig.check(f"Prometheus scrapes each of {len(quantities)} quantities, in each of its dimensions",
              eventually(lambda: same(scraped("device", "every"), list(payloads))))
    rig.check("Prometheus reads hostile text back", eventually(lambda: same(scraped("room", "odd"), HOSTILE)))
    for path in "/metrics/readings", "/metrics":
        rig.check(f"promtool passes {path} with those", lambda: lint(gateway, path))


SHEET = '''Device,Room,Floor
boiler,Plant room,0
desk_plug,"Bob's ""den"", east=1",2
porch,Stairs A\\B\\,1
'''
OAK = '[site]\nname = "Oak Lane"\nfiles = ["site.csv"]\n'


def reading(quantity, unit, value, millis, device, point, **tags):
    tags |= {"unit": unit, "device": device, "point": point, "site": "Oak Lane"}
    return sample(quantity, value, millis, tags)


def celsius(*arguments, **tags):
    return reading("temperature", "°C", *arguments, **tags)


def vendors():
    """Topics and payloads, each with the samples that it holds. With no time, it is that of arrival."""
    plant = {"room": "Plant room", "floor": "0"}
    den = {"room": 'Bob\'s "den", east=1', "floor": "2", "name": "desk_plug"}
    porch = {"room": "Stairs A%5CB%5C", "floor": "1", "name": "porch"}
    stated = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(START / 1000))
    shelly = "shellyplus1pm-a8032ab12345"
    yield "boiler", {"ts": START, "flow_temp": 60.5, "return_temp": 41.25, "outdoor_temp": -3.5}, [
        celsius(60.5, START, "boiler", "flow_temp", role="supply", **plant),
        celsius(41.25, START, "boiler", "return_temp", role="return", **plant),
        celsius(-3.5, START, "boiler", "outdoor_temp", role="outdoor", **plant)]
    yield "tele/desk_plug/SENSOR", {
        "Time": stated, "AM2301": {"Temperature": 70.3, "Humidity": 45.5}, "TempUnit": "F"}, [
        celsius((70.3 - 32) / 1.8, START, "tele/desk_plug", "AM2301/Temperature", **den),
        reading("humidity", "%", 45.5, START, "tele/desk_plug", "AM2301/Humidity", **den)]
    yield "zigbee2mqtt/porch", {"contact": False, "battery": 87, "voltage": 2995}, [
        reading("contact", "", 1, None, "zigbee2mqtt/porch", "contact", **porch),
        reading("battery_level", "%", 87, None, "zigbee2mqtt/porch", "battery", **porch),
        reading("battery_voltage", "V", 2.995, None, "zigbee2mqtt/porch", "voltage", **porch)]
    yield f"{shelly}/status/switch:0", {
        "id": 0, "apower": 61.2, "aenergy": {"total": 2450.5}, "temperature": {"tC": 50.0, "tF": 122.0}}, [
        reading("power", "W", 61.2, None, shelly, "switch:0/apower"),
        reading("energy", "kWh", 2.4505, None, shelly, "switch:0/aenergy/total"),
        celsius(50, None, shelly, "switch:0/temperature/tC", role="device")]
    yield "shellies/shellyplug-s-7C2561/relay/0/energy", 90000, [
        reading("energy", "kWh", 90000 / 60 / 1000, None, "shellies/shellyplug-s-7C2561", "relay/0/energy")]
    batch = [(START + 60_000 * n + 7, 18.5 + n) for n in range(4)]
    yield "loggers/attic/telemetry", [{"ts": at, "values": {"temperature": t}} for at, t in batch], [
        celsius(t, at, "loggers/attic", "temperature") for at, t in batch]
    yield 'lab/a b,c="d"\\', {"ts": START, "temp_f": 86}, [celsius(30, START, 'lab/a b,c="d"%5C', "temp_f")]
    yield "lab/probe", {"ts": START, "temperature": -127, "humidity": 51.5}, [
        reading("humidity", "%", 51.5, START, "lab/probe", "humidity")]


def exports(rig):
    influx, victoria = stores = Influx(rig).start(), Victoria(rig).start()
    influx.query("CREATE DATABASE site WITH DURATION 7d")
    config = OAK + influx.export() + victoria.export()
    gateway = Gateway(rig, "gateway", config, {"site.csv": SHEET}).start()
    wanted, refused = [], []

    def metric(name, store):
        return gateway.metrics()[f'tildemq_export_{name}{{export="{store.name}"}}']

    def dropped():
        return {name: count for name, count in gateway.metrics().items() if "_dropped_" in name and count}

    def holds(store):
        # An empty spool first, so that a line too many has arrived as well.
        expect(metric("spool_messages", store), 0)
        got = [(what, tags, None if first <= at <= last else at, value)
               for what, tags, at, value in store.samples()]
        same(got, set(wanted) - set(refused if store is influx else []))

    def check(when):
        for store in stores:
            rig.check(f"{store.name} holds exactly what was published, {when}",
                      eventually(lambda: holds(store)))

    def load(publisher, count):
        for n in range(len(wanted), len(wanted) + count):
            device, value = f"load/probe{n % 20}", 20 + n % 97 / 8
            publisher.publish(device, json.dumps({"ts": START + n, "temperature": value}))
            wanted.append(celsius(value, START + n, device, "temperature"))

    def backfill():
        influx.query("CREATE DATABASE backfill")
        get(influx.url + "/write", gateway.run("history", "--format", "influx", "*").encode(), db="backfill")
        same(influx.samples("backfill", "ns"), influx.samples("site", "ns"))

    first = time.time() * 1000 - 1
    with Publisher(gateway.port) as publisher:
        for topic, payload, samples in vendors():
            publisher.publish(topic, json.dumps(payload))
            wanted += samples
    last = time.time() * 1000 + 1
    check("by several vendors")

    # VictoriaMetrics loses what it has acknowledged if it is killed, so it is stopped in good order.
    for down, up, stop in (influx, victoria, influx.kill), (victoria, influx, victoria.stop):
        stop()
        with Publisher(gateway.port) as publisher:
            load(publisher, 200)
        rig.check(f"{up.name} is written while {down.name} is down", eventually(lambda: holds(up)))
        rig.check(f"the metrics show that {down.name} is down", eventually(
            lambda: expect((metric("connected", down), metric("spool_messages", down)), (0, 200))))
        down.start()
    check("after an outage of each")

    # Only a stop is sure to have written all of the history.
    gateway.stop()
    rig.check("the history backfills an empty database to the same content", backfill)
    gateway.start()

    def kill_under_load():
        # With one store down, the kill finds lines in a spool, and not only in flight.
        victoria.stop()
        with Publisher(gateway.port) as publisher:
            for _ in range(3):
                goal = publisher.acknowledged + 300
                while publisher.acknowledged < goal:
                    require(gateway.running() and publisher.sent < 60_000, "it does not acknowledge")
                    load(publisher, 20 if publisher.sent - publisher.acknowledged < 1000 else 0)
                load(publisher, 200)
                gateway.kill()
                require(publisher.acknowledged < publisher.sent, "it was idle")
                gateway.start()

    rig.check("the gateway is killed three times under load", kill_under_load)
    victoria.start()
    check("after that")

    def refuse(why, millis, payload):
        with Publisher(gateway.port) as publisher:
            load(publisher, 10)
            publisher.publish("lab/sky", json.dumps({"ts": millis} | payload))
            load(publisher, 10)
        rig.check(f"a line that InfluxDB refuses {why} is counted", eventually(
            lambda: expect(dropped(), {'tildemq_dropped_total{reason="rejected"}': len(refused)})))

    # One at a time, since InfluxDB's answer to a batch tells of only one of its reasons.
    refused.append(reading("co2", "ppm", 500, START - 14 * DAY, "lab/sky", "co2"))
    refuse("as beyond its retention", START - 14 * DAY, {"co2": 500})
    get(influx.url + "/write", f"illuminance,device=other value=1i {START}000000".encode(), db="site")
    refused.append(reading("illuminance", "lx", 300.5, START, "lab/sky", "illuminance"))
    refuse("for its field's type", START, {"illuminance": 300.5, "co2": 612})
    influx.query("DROP SERIES WHERE device = 'other'")
    wanted += [*refused, reading("co2", "ppm", 612, START, "lab/sky", "co2")]
    check("but for what it has refused")


PLACE = {"site": "Oak (north)", "floor": "7", "room": "Lab 1/2"}
KNOWN = {
    "known/air": {"temperature": 21.5, "cpu_temperature": 48.5, "humidity": 45.5, "co2": 612, "battery": 3,
                  "occupancy": True, "window_open": True},
    "known/boiler": {"flow_temp": 60.5, "return_temp": 41.5, "outdoor_temp": -3.5},
    "known/meter": {"power_w": 600.5, "l1_power_w": 400.5, "l2_power_w": 200},
}
SHOWN = {"Room temperature": [21.5], "Plant and outdoor temperature": [-3.5, 41.5, 60.5], "Humidity": [45.5],
         "CO2": [612], "Power": [200, 400.5, 600.5], "Energy used per hour": [2], "Doors and windows": [1],
         "Occupancy": [1], "Lowest batteries": [3]}


def dashboard(rig, store):
    board = json.loads((ROOT / "config/grafana" / store.dashboard).read_text(encoding="utf-8"))
    variables = {one["name"]: one for one in board["templating"]["list"] if one["type"] == "query"}

    def fill(text, chosen):
        for name, variable in variables.items():
            value = f"({store.pattern(chosen[name])}|other)" if name in chosen else variable["allValue"]
            text = text.replace(f"${name}", value).replace(f"${{{name}:regex}}", value)
        return text

    def series(panel, chosen):
        (target,) = panel["targets"]
        return store.panel(target | {key: fill(target[key], chosen) for key in {"expr", "query"} & {*target}})

    def lists():
        for name, option in (PLACE | {"device": "known/air"}).items():
            require(option in store.options(fill(variables[name]["query"], {})), f"{name} lacks {option}")
        require("nowhere" in store.options(fill(variables["device"]["query"], {})), "All has lost a device")
        same(set(store.options(fill(variables["device"]["query"], PLACE))), list(KNOWN))

    def shows(panel):
        sites = {tags.get("site") for tags, _ in series(panel, {})}
        require("demo" in sites, "it has nothing of the demo")
        values, wanted = sorted(value for _, value in series(panel, PLACE)), SHOWN[panel["title"]]
        # Prometheus extrapolates an increase.
        slack = 0.3 if store.name == "Prometheus" and "Energy" in panel["title"] else 1e-9
        require(len(values) == len(wanted) and all(abs(a / b - 1) < slack for a, b in zip(values, wanted)),
                f"expected {wanted}, got {values}")

    def narrows():
        for name, option in (PLACE | {"device": "known/air"}).items():
            expect([value for _, value in series(board["panels"][0], {name: option})], [21.5])
        require(any(tags["device"] == "nowhere" for tags, _ in series(board["panels"][0], {})),
                "All has lost a device with no place")

    rig.check(f"{store.name}: the variables list what is there", eventually(lists))
    rig.check(f"{store.name}: each variable narrows, and All keeps all", eventually(narrows))
    for panel in board["panels"]:
        rig.check(f"{store.name}: {panel['title']}", eventually(lambda: shows(panel)))


def demo(rig):
    influx, victoria = Influx(rig).start(), Victoria(rig).start()
    influx.query("CREATE DATABASE site")
    gateway = Gateway(rig, "demo", influx.export() + victoria.export(), verb="demo").start()
    prometheus = Prometheus(rig).scrape(gateway)

    def scraped(query):
        return bool(prometheus.api("query", query=query)["result"])

    with Publisher(gateway.port) as publisher:
        publisher.publish("nowhere", json.dumps({"temperature": 19.5}))
        for topic, payload in KNOWN.items():
            publisher.publish(topic, json.dumps(payload | PLACE))
        for used in 0, 2:
            counters = {"energy_kwh": 5000 + used, "energy_today_kwh": 7 + used}
            publisher.publish("known/meter", json.dumps(counters | PLACE))
            meter = f'tildemq_energy_joules_total{{device="known/meter"}} == {5000 + used} * 3.6e6'
            poll(lambda: scraped(meter), "Prometheus to scrape the meter")
    rig.check("Prometheus finds the demo up", eventually(lambda: scraped("up == 1")))
    rig.check("Prometheus has the demo's rooms", eventually(
        lambda: scraped('tildemq_temperature_celsius{room="Server room", floor="2"} > 26')))
    for path in "/metrics/readings", "/metrics":
        rig.check(f"promtool passes the demo's {path}", lambda: lint(gateway, path))
    for store in prometheus, victoria, influx:
        dashboard(rig, store)


if __name__ == "__main__":
    main(odd_readings, exports, demo)
