"""Checks each point's place, equipment and unit in real buildings' models, against a traversal of its own.

    pip install rdflib paho-mqtt && pip install --no-deps brickschema==0.8.0
    python3 tests/systems/buildings.py PATH_TO_TILDEMQ MODEL...

A model is Brick in Turtle, or a Haystack export in JSON. A place is expected where there is exactly one,
and none otherwise. Places that lie past the documented limit of 256 branches are counted apart.
Each floor and room must also select its points by its short name: `floor = 1`.
"""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass
from functools import cache, partial
from math import isclose
from pathlib import Path
from typing import Any

from rdflib import RDF, RDFS
from rdflib.term import Node

from models import BRICK, Json, capture, deliveries, inferred, local, objects, run, take_paths
from rig import Rig, main, require

TERMS = "room", "floor", "building", "site", "equipment"
MOST_BRANCHES = 256
# A model's unit: a plausible value, and what that is in each unit that it may be delivered in.
UNITS: dict[str, tuple[float, dict[str, float]]] = {
    "°F": (68, {"°C": 20}), "°C": (20, {}), "%": (40, {}), "%RH": (40, {"%": 40}), "ppm": (600, {}),
    "cfm": (500, {"m³/h": 849.505}), "gal/min": (10, {"m³/h": 2.27125}), "gal": (1000, {"m³": 3.78541}),
    "kW": (2, {"W": 2000}), "kVA": (2, {"VA": 2000}), "kWh": (900, {}), "A": (8, {}), "V": (230, {}),
    "in/wc": (2, {"hPa": 4.98, "inH₂O": 2}), "inH₂O": (2, {"hPa": 4.98}), "inHg": (30, {"hPa": 1015.92}),
    "lx": (300, {}), "lb/h": (100, {"kg/h": 45.3592}), "in": (2, {"mm": 50.8, "m": 0.0508}),
}
QUDT = {"DEG_F": "°F", "DEG_C": "°C", "PERCENT": "%", "PPM": "ppm", "FT3-PER-MIN": "cfm", "KiloW": "kW"}


@dataclass
class Point:
    context: dict[str, str | None]
    unit: str | None
    value: Any = 21
    is_wide: bool = False


def brick(path: str) -> dict[str, Point]:
    graph = inferred(path)

    def is_a(entity: Node, kind: str) -> bool:
        return (entity, RDF.type, BRICK[kind]) in graph

    @cache
    def places(entity: Node, kind: str) -> frozenset[Node | None]:
        """Where an entity is by what holds it, or else by what it serves. None is a place unknown."""
        if is_a(entity, kind):
            return frozenset([entity])
        holders = set(graph.objects(entity, BRICK.hasLocation | BRICK.isPointOf | BRICK.isPartOf))
        served = set(graph.objects(entity, BRICK.feeds))
        if is_a(entity, "Zone"):
            served |= set(graph.objects(entity, BRICK.hasPart))
        if is_a(entity, "Room"):
            # Not by way of its zone's other rooms.
            holders = {larger for holder in holders for larger in
                       (graph.objects(holder, BRICK.isPartOf) if is_a(holder, "Zone") else [holder])}
        held = frozenset(place for holder in holders if None not in places(holder, kind)
                         for place in places(holder, kind))
        return held or frozenset(place for one in served for place in places(one, kind) or [None])

    def equipment(point: Node) -> frozenset[Node | None]:
        """Of a point of both an air handler and its fan, the whole one."""
        owners = set(graph.objects(point, BRICK.isPointOf))
        units = {owner for owner in owners if is_a(owner, "Equipment")} or {
            whole for owner in owners for whole in graph.objects(owner, BRICK.isPartOf)
            if is_a(whole, "Equipment")}
        return frozenset(unit for unit in units
                         if units & set(graph.transitive_objects(unit, BRICK.isPartOf)) == {unit})

    @cache
    def is_wide(entity: Node) -> bool:
        """Whether it, or what it belongs to, feeds more than a search follows."""
        return len(set(graph.objects(entity, BRICK.feeds))) > MOST_BRANCHES or any(
            map(is_wide, graph.objects(entity, BRICK.isPointOf | BRICK.isPartOf | BRICK.hasLocation)))

    def name(found: frozenset[Node | None]) -> str | None:
        only = next(iter(found)) if len(found) == 1 else None
        return str(graph.value(only, RDFS.label) or local(only)) if only else None

    points = {}
    for point in {*graph.subjects(RDF.type, BRICK.Point), *graph.subjects(BRICK.isPointOf)}:
        context = {term: name(places(point, term.title())) for term in TERMS[:-1]}
        context["equipment"] = name(equipment(point))
        unit = graph.value(point, BRICK.hasUnit)
        symbol = QUDT.get(local(unit), local(unit)) if unit else None
        points[local(point)] = Point(context, symbol, is_wide=is_wide(point))
    return dict(sorted(points.items()))


def haystack(path: str) -> dict[str, Point]:
    records = {row["id"]["val"]: row for row in json.loads(Path(path).read_text(encoding="utf-8"))["rows"]}

    def nearest(record: Json, marker: str) -> str | None:
        # Brick counts a weather station as equipment.
        if marker in record or marker == "equip" and "weatherStation" in record:
            return record["dis"]
        tags = "spaceRef", "equipRef", "siteRef", *(["weatherStationRef"] if "point" in record else [])
        holders = (records[record[tag]["val"]] for tag in tags if tag in record)
        return next(filter(None, (nearest(holder, marker) for holder in holders)), None)

    markers = dict(zip(TERMS, ("room", "floor", "building", "site", "equip")))
    return {key: Point({term: nearest(record, marker) for term, marker in markers.items()},
                       record.get("unit"), {"Bool": True, "Str": "auto"}.get(record["kind"], 21))
            for key, record in records.items() if "point" in record}


def compare(what: str, wanted: dict[str, Any], got: dict[str, Any], excused: Container[str] = ()) -> None:
    """Both map topics to values, and None is no value. The excused may lack theirs, but not have another."""
    tally: dict[str, list[str]] = {
        verdict: [] for verdict in ("right", "rightly none", "missing past the limit", "missing", "wrong")}
    for topic, value in wanted.items():
        if (found := got.get(topic)) == value:
            verdict = "right" if value else "rightly none"
        else:
            verdict = "wrong" if found else "missing past the limit" if topic in excused else "missing"
        tally[verdict].append(f"{topic} has {found!r} for {value!r}")
    print(f"      {what}:", ", ".join(f"{len(topics)} {verdict}" for verdict, topics in tally.items()))
    complaints = tally["wrong"][:4] + tally["missing"][:4]
    require(not complaints, "; ".join(complaints))


def unit_of(point: Point, message: Json) -> str | None:
    """The unit that the site is said to give: the model's if the value was converted from that."""
    reading, = message["readings"]
    if reading.get("unit_from") != "site":
        return None
    sent, converted = UNITS.get(point.unit or "", (point.value, {}))
    value = sent if reading.get("unit") == point.unit else converted.get(reading.get("unit"))
    is_right = value is not None and isclose(reading["value"], value, rel_tol=0.002)
    return point.unit if is_right else f"{reading['value']} {reading.get('unit')} from {sent}"


def selects(rig: Rig, path: str, heard: str, points: dict[str, Point], term: str) -> None:
    wanted = defaultdict(set)
    for topic, point in points.items():
        if place := point.context[term]:
            # What follows the building's name and the word for such a place.
            prefix = re.escape(point.context["building"] or "")
            short = re.sub(rf"(?i)^({prefix}_)?((floor|room|rm)_)?", "", place)
            wanted[f"{term} = {short}"].add(topic)
    found = deliveries(rig, [path], list(wanted), heard)
    got = {query: {delivery["topic"] for delivery in found[query]} for query in wanted}
    wrong = [f"`{query}` lacks {sorted(topics - got[query])[:2]} and adds {sorted(got[query] - topics)[:2]}"
             for query, topics in wanted.items() if got[query] != topics]
    print(f"      {term}s by short name: {len(wanted) - len(wrong)} right, {len(wrong)} wrong")
    require(not wrong, "; ".join(wrong[:4]))


def building(rig: Rig, path: str) -> None:
    model, read = Path(path).name, haystack if path.endswith(".json") else brick
    points = {f"bms/{name}": point for name, point in read(path).items()}
    require(any(point.context["equipment"] for point in points.values()), f"{model} has no equipment")
    heard = capture(rig, ((topic, UNITS.get(point.unit or "", [point.value])[0])
                          for topic, point in points.items()))
    print(f"      {model}: {len(points)} points")
    found = deliveries(rig, [path], list(TERMS), heard)
    for term in TERMS:
        wanted = {topic: point.context[term] for topic, point in points.items()}
        got = {delivery["topic"]: delivery["values"][term] for delivery in found[term]}
        wide = {topic for topic, point in points.items() if point.is_wide and term != "equipment"}
        rig.check(f"{model}: {term}", partial(compare, term, wanted, got, wide))
    messages = objects(run(rig, "inspect", [path], "--json", heard))
    require([message["topic"] for message in messages] == list(points), "inspect has left messages out")
    units = {message["topic"]: unit_of(points[message["topic"]], message) for message in messages}
    stated = {topic: point.unit for topic, point in points.items()}
    rig.check(f"{model}: unit", partial(compare, "unit", stated, units))
    for term in "floor", "room":
        if any(point.context[term] for point in points.values()):
            rig.check(f"{model}: {term} = ...", partial(selects, rig, path, heard, points, term))


if __name__ == "__main__":
    MODELS = take_paths() or sys.exit(__doc__)

    def buildings(rig: Rig) -> None:
        for path in MODELS:
            building(rig, path)

    main(buildings)
