"""Checks that `site --export brick` passes Brick 1.5's SHACL shapes, and answers as the files it came from.

    pip install rdflib pyshacl paho-mqtt && pip install --no-deps brickschema==0.8.0
    python3 tests/systems/brick_export.py PATH_TO_TILDEMQ [SITE_FILE...]

It exports a capture with no site file, the demo's building, and spreadsheets of its own, or else each
SITE_FILE. The first two need `tildemq-sim`, beside the binary or on the PATH.
"""

import json
import os
import shutil
import subprocess
import time
from collections import Counter
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyshacl
from rdflib import OWL, RDF, RDFS, SH, Graph

from models import (BRICK, above, capture, deliveries, inferred, local, objects, ontology, run, take_paths,
                    write)
from rig import Rig, main, require

ROOT = Path(__file__).resolve().parents[2]
MOST_POINTS = 400
QUERIES = ["*", "room", "floor", "building", "site", "zone", "wing", "equipment", "owner", "area", "ahu",
           "rated temperature", "temperature~", "temperature~ > 22 °C, floor = 2", "power~, room",
           "room = 101, building = North", "co2~, owner = IT", "temperature~ @critical"]
TABLES = ["avg(temperature~) by room", "max(temperature~) by floor", "count(temperature~) by building",
          "sum(power~) by building", "sum(power~)"]
SHEETS = {
    "devices.csv": ["Device,Room,Building,Owner,Tags", "th-01,101,North,IT,critical",
                    "th-02,101,South,Arts,", "th-03,Lab,North,IT,", "th-04,Hall,South,,"],
    "rooms.csv": ["Room,Building,Floor,Wing,Zone,Area (m²),AHU", "101,North,1,East,Z1,20,AHU-1",
                  "101,South,1,West,Z2,35.5,AHU-2", "Lab,North,2,East,Z1,48,AHU-1",
                  "Hall,South,2,West,Z3,120,AHU-2"],
    "ahus.csv": ["AHU,Rated temperature (°C)", "AHU-1,26", "AHU-2,30"],
    "meters.csv": ["Device,Building,Floor,Fed by", "main-meter,North,,", "meter-one,North,1,main-meter",
                   "meter-two,North,2,main-meter"],
    "points.csv": ["Device,Class,Unit,Room,Building", "pt-a,Zone Air Temperature Sensor,°F,101,South",
                   "pt-b,CO2 Sensor,ppm,Lab,North", "pt-c,Electric Power Sensor,kW,Hall,South"],
}
MESSAGES: list[tuple[str, Any]] = [
    *((f"sensors/th-0{n}", {"temperature": 19 + 2 * n, "co2": 500 * n}) for n in range(1, 5)),
    ("meters/main-meter", {"power_w": 900}), ("meters/meter-one", {"power_w": 500}),
    ("meters/meter-two", {"power_w": 300}), ("bms/pt-a", 77), ("bms/pt-b", 800), ("bms/pt-c", 1.5),
    ("home/bedroom/humidity", 45), ("nodes/attic", {"device": "n 7/ü", "room": "Attic", "temp_f": 80}),
]
FAULTY = f"@prefix brick: <{BRICK}> . <urn:p> a brick:Sensor ; brick:isPartOf <urn:e> . <urn:e> a brick:AHU ."


@cache
def taxonomy() -> Graph:
    graph = Graph()
    for relation in RDFS.subClassOf, OWL.deprecated, BRICK.isReplacedBy, BRICK.deprecatedInVersion:
        graph += ontology().triples((None, relation, None))
    return graph


def findings(path: str) -> tuple[list[str], Counter[str]]:
    """Violations, and counts of warnings. It infers by itself: Brick's SHACL rules take pyshacl minutes."""
    brick, graph = ontology(), inferred(path)
    used = {*graph.predicates(), *graph.objects()}
    # No shape objects to a misspelt class or relation.
    violations = [f"{term} is unknown" for term in used
                  if str(term).startswith((BRICK, "https://w3id.org/rec#"))
                  and (term, None, None) not in brick and (None, None, term) not in brick]
    own = {node for node in graph.all_nodes() if (node, None, None) not in brick}
    for term in used - set(graph.objects(None, RDF.type)):
        graph += ((term, RDF.type, wider) for kind in brick.objects(term, RDF.type) for wider in above(kind))
    _, report, _ = pyshacl.validate(graph + taxonomy(), shacl_graph=brick)
    warnings: Counter[str] = Counter()
    for result in report.objects(None, SH.result):
        focus, message = report.value(result, SH.focusNode), str(report.value(result, SH.resultMessage))
        if focus in own and report.value(result, SH.resultSeverity) == SH.Violation:
            violations.append(f"{focus} {report.value(result, SH.resultPath)}: {message[:200]}")
        elif focus in own:
            warnings[local(report.value(result, SH.sourceShape))] += 1
    return sorted(violations), warnings


def conforms(path: str) -> None:
    violations, warnings = findings(path)
    print(f"      {len(violations)} violations; warnings: {dict(warnings) or 'none'}")
    require(not violations, "; ".join(violations[::len(violations) // 4 + 1]))


def answers(rig: Rig, sites: list[str], heard: str) -> dict[str, Counter[str]]:
    found = {query: [[one["line"], one["device"], one["values"]] for one in delivered]
             for query, delivered in deliveries(rig, sites, QUERIES, heard).items()}
    for query in TABLES:
        found[query] = [[row.get("group"), row.get("device"), row["values"]]
                        for table in objects(run(rig, "now", sites, "--json", query, heard))
                        for row in table["rows"]]
    return {query: Counter(json.dumps(row, sort_keys=True, ensure_ascii=False) for row in rows)
            for query, rows in found.items()}


def answers_alike(rig: Rig, sites: list[str], export: str, heard: str, is_complete: bool) -> None:
    wanted, got = answers(rig, sites, heard), answers(rig, [export], heard)
    empty = [query for query in wanted if not wanted[query]]
    print(f"      {sum(map(Counter.total, wanted.values()))} answers to {len(wanted) - len(empty)} queries")
    require(wanted["*"] and (not is_complete or set(empty) <= {"site", "equipment"}),
            f"the files give no answers to {empty}")
    # As documented, a device that no file lists gains the room that its topic names.
    for row in got["room"] - wanted["room"]:
        _, device, values = json.loads(row)
        if str(values["room"]) in device.split("/")[1:]:
            del got["room"][row]
    wrong = [f"`{query}` loses {lost.total()} {list(lost)[:1]} and gains {gained.total()} {list(gained)[:1]}"
             for query in wanted if wanted[query] != got[query]
             for lost, gained in [(wanted[query] - got[query], got[query] - wanted[query])]]
    require(not wrong, "\n        ".join(wrong))


def case(rig: Rig, name: str, sites: list[str], heard: str, is_complete: bool = False) -> None:
    started = time.monotonic()
    export = write(rig, "export.ttl", [run(rig, "site", sites, "--export", "brick", heard)])
    require((None, RDF.type, BRICK.Point) in inferred(export), f"the export of {name} has no points")
    rig.check(f"{name}: conforms", partial(conforms, export))
    rig.check(f"{name}: answers alike", partial(answers_alike, rig, sites, export, heard, is_complete))
    print(f"      {name}: {time.monotonic() - started:.0f} s")


def own_cases(rig: Rig) -> None:
    beside = os.pathsep.join([os.path.dirname(rig.binary), os.environ["PATH"]])
    simulator = shutil.which("tildemq-sim", path=beside)
    require(simulator, "tildemq-sim is neither beside the binary nor on the PATH")
    traffic = subprocess.check_output([str(simulator), "--capture", "--count", "300"], encoding="utf-8")
    heard = capture(rig, MESSAGES)
    case(rig, "spreadsheets", [write(rig, name, lines) for name, lines in SHEETS.items()], heard, True)
    simulated = write(rig, "simulated.jsonl", traffic.splitlines())
    case(rig, "the demo", [str(ROOT / "config/demo-building.csv")], simulated)
    varied = write(rig, "varied.jsonl", (Path(heard).read_text(encoding="utf-8") + traffic).splitlines())
    case(rig, "no site file", [], varied)


def given_case(rig: Rig, site: str) -> None:
    """Publishes on points of the file, under each name that an export with no capture has for them."""
    model = inferred(write(rig, "silent.ttl", [run(rig, "site", [site], "--export", "brick")]))
    names = sorted({
        str(name) for point in model.subjects(RDF.type, BRICK.Point) for relation, name in
        [(RDFS.label, local(point).rpartition(":")[2]), *model.predicate_objects(point)]
        if relation == RDFS.label or str(relation).endswith("_address")})
    names = [name for name in names[::len(names) // MOST_POINTS + 1] if not {"#", "+"} & set(name)]
    case(rig, Path(site).name, [site], capture(rig, (
        (f"bms/{name}", 18 + at % 9) for at, name in enumerate(names))))


if __name__ == "__main__":
    SITES = take_paths()

    def exports(rig: Rig) -> None:
        faulty = write(rig, "faulty.ttl", [FAULTY])
        rig.check("the shapes find a planted fault", lambda: bool(findings(faulty)[0]))
        for site in SITES:
            given_case(rig, site)
        if not SITES:
            own_cases(rig)

    main(exports)
