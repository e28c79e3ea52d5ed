"""Runs "On a cluster" of docs/sites.md with twenty sites, and kills a RabbitMQ node and then a site.

    /usr/bin/python3 tests/systems/cluster.py FOLDER_WITH_TILDEMQ_AND_TILDEMQ_SIM RABBITMQ_ENV

It needs victoria-metrics on the path, and a conda environment with rabbitmq-server.
"""

import json
import math
import re
import subprocess
import sys
import time
from collections import defaultdict
from datetime import datetime, timezone
from pathlib import Path

import paho.mqtt.client as mqtt

from rabbitmq import PASSWORD, Cluster
from rig import HOST, Gateway, Process, Publisher, expect, free_port, get, main, poll, require

SHARES = {share: [f"{share}{number}" for number in range(10)] for share in ("north", "south")}
ROUNDS = 300
ROUND_SECONDS = 0.1
PANEL = "shellypro3em-a8032a56cbcc"
PANEL_TOPIC = f"{PANEL}/status/emdata:0"
ENERGY = "increase(energy~) by site"
DOWN = "offline(uplink) by site"
ANY_OFFLINE = "offline(*) by site"
# It is about noon there, so no run crosses midnight.
ZONE = f'[matching]\nzone = "Etc/GMT{datetime.now(timezone.utc).hour - 12:+}"\n'


def bridge(cluster, user, prefix):
    addresses = json.dumps([f"mqtt://{HOST}:{port}" for port in cluster.ports.values()])
    return (f'[[bridge]]\nname = "cluster"\naddress = {addresses}\n'
            f'user = "{user}"\npassword = "{PASSWORD}"\nprefix = "{prefix}"\n')


def simulate(*arguments):
    return subprocess.check_output([BINARIES / "tildemq-sim", "--week", *arguments], encoding="utf-8")


def total(gateway, metric):
    values = [value for series, value in gateway.metrics().items() if series.partition("{")[0] == metric]
    require(values, f"{gateway.name} has no {metric}")
    return int(sum(values))


def subscribe(gateway, topic):
    """Returns a list that grows by the time of arrival and the JSON of each message."""
    heard, granted = [], []
    version = [mqtt.CallbackAPIVersion.VERSION1] if hasattr(mqtt, "CallbackAPIVersion") else []
    client = mqtt.Client(*version)
    client.on_subscribe = lambda _client, _data, _id, codes: granted.extend(codes)
    client.on_message = lambda _client, _data, message: heard.append(
        (time.time(), json.loads(message.payload)))
    client.connect(HOST, gateway.port)
    client.subscribe(topic, qos=1)
    client.loop_start()
    poll(lambda: granted == [1], f"the subscription to {topic}")
    return heard


class Centre(Gateway):
    def __init__(self, rig, share, cluster, store):
        super().__init__(rig, share, ZONE + bridge(cluster, share, share) + (
            f'client_id = "centre-{share}"\nin = ["#"]\n[[export]]\nurl = "{store}/write"\n'))
        self.start()
        self.reports = subscribe(self, f"$match/{ENERGY}; every=2 s/#")
        self.alarms = {query: subscribe(self, f"$match/{query}/#") for query in (DOWN, ANY_OFFLINE)}
        self.panels = subscribe(self, f"+/{PANEL_TOPIC}")


class Site(Gateway):
    """An edge gateway with the simulator's school, and a three-phase panel that `main` does not feed."""

    def __init__(self, rig, share, name, seed, cluster):
        # Every site has the same devices, in rooms of its own.
        head, *rows = simulate("--site").splitlines()
        rows = [re.sub(r"^([^,]+),(?=[^,])", rf"\1,{name} ", row) for row in rows]
        sheet = "\n".join([head, *rows, f"{PANEL},{name} Garage,1,,"])
        config = (f'{ZONE}[site]\nname = "{name}"\nfiles = ["site.csv"]\n'
                  f'{bridge(cluster, name, f"{share}/{name}")}out = ["$match/*; format=readings/#"]\n')
        super().__init__(rig, name, config, {"site.csv": sheet})
        self.school = map(json.loads, simulate("--seed", str(seed), "--count", str(ROUNDS)).splitlines())
        self.seed, self.main_kwh, self.panel_kwh = seed, [], []
        self.devices = Publisher(self.start().port)

    def publish(self):
        message = next(self.school)
        now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
        payload = re.sub(r'"2026-03-\d\dT[^"]+"', f'"{now}"', message["payload"])
        self.devices.publish(message["topic"], payload, message["retain"])
        if message["topic"] == "tele/main/SENSOR":
            self.main_kwh.append(json.loads(payload)["ENERGY"]["Total"])

        step = self.seed * len(self.panel_kwh)
        phases = {f"{phase}_total_act_energy": 500_000 + load * step for load, phase in enumerate("abc", 1)}
        self.devices.publish(PANEL_TOPIC, json.dumps({"id": 0, **phases, "total_act": sum(phases.values())}))
        self.panel_kwh.append(sum(phases.values()) / 1000)

    def used(self):
        """Phases, `Today` and the two submeters of `main` must not add to this."""
        return sum(meter[-1] - meter[0] for meter in (self.main_kwh, self.panel_kwh))


def start_store(rig):
    # With no deduplication, so that duplicates can be counted.
    address = f"{HOST}:{free_port()}"
    command = ["victoria-metrics", f"-httpListenAddr={address}", "-storageDataPath=data",
               "-memory.allowedBytes=256MB"]
    Process(rig, "store", command, lambda: get(f"http://{address}/health")).start()
    return f"http://{address}"


def stored(store):
    """Maps the labels of each series to its samples, as milliseconds and value."""
    get(f"{store}/internal/force_flush")
    series = defaultdict(list)
    for line in get(f"{store}/api/v1/export", **{"match[]": '{device!="tildemq",site!=""}'}).splitlines():
        row = json.loads(line)
        series[frozenset(row["metric"].items())] += zip(row["timestamps"], row["values"])
    return series


def recorded(sites):
    """The same, from the sites' own histories."""
    series = defaultdict(list)
    for site in sites:
        for line in site.run("history", "--format", "influx", "*").splitlines():
            key, field, nanoseconds = line.rsplit(" ", 2)
            quantity, *tags = (re.sub(r"\\(.)", r"\1", part) for part in re.split(r"(?<!\\),", key))
            labels = {"__name__": f"{quantity}_value"} | dict(tag.split("=", 1) for tag in tags)
            sample = int(nanoseconds) // 1_000_000, float(field.removeprefix("value="))
            series[frozenset(labels.items())].append(sample)
    return series


def lacking(these, those):
    """The samples of `these` that `those` lacks. The store keeps about 12 digits."""
    return [(dict(labels), when, value) for labels, samples in these.items() for when, value in samples
            if not any(when == other and math.isclose(value, near) for other, near in those.get(labels, ()))]


def kwh_by_site(reports):
    sums = defaultdict(float)
    for report in reports:
        for row in report["rows"]:
            sums[row["group"]] += row["values"]["energy"] or 0
    return {site: round(kwh, 4) for site, kwh in sums.items()}


def today(gateway):
    lines = gateway.run("history", f"{ENERGY}; every=1 d", "--so-far", "--json").splitlines()
    expect(len(lines), 1)
    return kwh_by_site(map(json.loads, lines))


def eventually(probe, wanted):
    poll(lambda: expect(probe(), wanted) or True, "that")


def publish(sites, rounds):
    """Ends with a round and not with a pause, so that messages are in flight."""
    for _ in range(rounds):
        time.sleep(ROUND_SECONDS)
        for site in sites:
            site.publish()


def failover(rig):
    store = start_store(rig)
    cluster = Cluster(rig, RABBITMQ)
    cluster.add_users(
        {share: ("^$", rf"^{share}\.") for share in SHARES}
        | {name: (rf"^{share}\.{name}\.", "^$") for share, names in SHARES.items() for name in names})
    centres = [Centre(rig, share, cluster, store) for share in SHARES]
    # The cluster drops what nobody has subscribed to.
    poll(lambda: sum(row["source_name"] == "amq.topic" for row in cluster.list("bindings")) == len(centres),
         "the centres to subscribe")
    places = [(share, name) for share, names in SHARES.items() for name in names]
    sites = [Site(rig, *place, seed, cluster) for seed, place in enumerate(places, 1)]
    gateways = centres + sites
    poll(lambda: all(total(each, "tildemq_bridge_connected") for each in gateways), "every bridge")

    queues = {row["name"]: row for row in cluster.list("queues", "name", "type", "leader", "members")}
    queue = queues["mqtt-subscription-centre-northqos1"]
    victim, clients = queue["leader"], cluster.clients(queue["leader"])
    rig.check("the node to kill leads a centre's quorum queue of three members",
              lambda: expect((queue["type"], sorted(queue["members"])), ("quorum", sorted(cluster.nodes))))
    rig.check(f"it has that centre and sites connected ({len(clients)} clients)",
              lambda: "north" in clients and bool(clients - set(SHARES)))

    publish(sites, ROUNDS // 3)
    killed = time.time()
    cluster.nodes[victim].kill()
    publish(sites, ROUNDS - ROUNDS // 3)
    for site in sites:
        site.devices.wait()
    rig.check("every gateway is connected to the other two nodes", lambda: eventually(
        lambda: set().union(*(cluster.clients(name) for name in cluster.nodes if name != victim)),
        {each.name for each in gateways}))

    check_store(rig, store, sites)
    check_energy(rig, centres, sites)
    rig.check("nothing was dropped or set aside", lambda: expect(
        [(each.name, file.name) for each in gateways for file in each.folder.glob("data/rejected-*")]
        + [(each.name, lost) for each in gateways if (lost := total(each, "tildemq_dropped_total"))], []))
    rig.check("the failover has reported no site or device as offline",
              lambda: expect(alarms(centres, DOWN) + alarms(centres, ANY_OFFLINE), []))
    summarise(store, centres, sites, killed)
    check_outage(rig, centres, sites[0])


def check_store(rig, store, sites):
    def panels():
        found = defaultdict(set)
        for labels, samples in stored(store).items():
            labels = dict(labels)
            if labels["device"] == PANEL and labels["point"].endswith("total_act"):
                found[labels["site"], labels.get("room")] |= {round(value, 3) for _, value in samples}
        counts = {site.name: len(found[site.name, f"{site.name} Garage"] & set(site.panel_kwh))
                  for site in sites}
        return {name: count for name, count in counts.items() if count != ROUNDS}

    def differences():
        theirs, ours = recorded(sites), stored(store)
        lost, extra = lacking(theirs, ours), lacking(ours, theirs)
        require(theirs and not lost + extra, f"{len(lost)} lost {lost[:2]}, {len(extra)} extra {extra[:2]}")
        return True

    rig.check(f"the store has all {ROUNDS} published totals of each site's panel, in that site's room",
              lambda: eventually(panels, {}))
    rig.check("the store has every sample of the sites' histories, and no other",
              lambda: poll(differences, "them to agree"))


def check_energy(rig, centres, sites):
    used = {site.name: round(site.used(), 4) for site in sites}
    rig.check("each site's daily energy is what its meters have added, and above 0", lambda: eventually(
        lambda: {name: kwh for site in sites for name, kwh in today(site).items() if kwh > 0}, used))
    for centre in centres:
        share = {name: used[name] for name in SHARES[centre.name]}
        rig.check(f"{centre.name}'s daily energy by site is the same",
                  lambda: eventually(lambda: today(centre), share))
        rig.check(f"{centre.name}'s live reports add up to the same",
                  lambda: eventually(lambda: kwh_by_site(report for _, report in centre.reports), share))


def alarms(centres, query):
    return [(each["state"], each["values"]["site"]) for centre in centres for _, each in centre.alarms[query]]


def check_outage(rig, centres, site):
    fired, cleared = ("fired", site.name), ("cleared", site.name)
    site.kill()
    for query in DOWN, ANY_OFFLINE:
        rig.check(f"killing a site fires `{query}` for it alone",
                  lambda: eventually(lambda: alarms(centres, query), [fired]))
    site.start()
    rig.check(f"restarting it clears `{DOWN}`",
              lambda: eventually(lambda: alarms(centres, DOWN), [fired, cleared]))


def summarise(store, centres, sites, killed):
    series = stored(store).values()
    samples = sum(len(set(each)) for each in series)
    delays = [(arrival, arrival - datetime.fromisoformat(readings["parts"][0]["time"]).timestamp())
              for centre in centres for arrival, readings in centre.panels]
    before = max(delay for arrival, delay in delays if arrival < killed)
    after = max((delay for arrival, delay in delays if arrival >= killed), default=math.inf)
    print(f"      {sum(site.devices.acknowledged for site in sites)} messages, {samples} samples,"
          f" {sum(map(len, series)) - samples} duplicates. The longest delay from a site to its centre was"
          f" {before:.1f} s before the kill, and {after:.1f} s after it", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    BINARIES, RABBITMQ = (Path(argument).resolve() for argument in sys.argv[1:])
    sys.argv[1:] = [str(BINARIES / "tildemq")]
    main(failover)
