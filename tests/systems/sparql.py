"""Checks SPARQL over simulated readings of a Brick model with VAV boxes, such as Soda Hall's.

- `tildemq sparql` answers as rdflib does on the model and the delivered events, with inference by Brick.ttl.
- Standing queries publish the solutions that the endpoint gives afterwards.
- SPARQLWrapper and rdflib's SPARQLStore can use the endpoint.

    pip install rdflib SPARQLWrapper paho-mqtt && pip install --no-deps brickschema==0.8.0
    python3 tests/systems/sparql.py PATH_TO_TILDEMQ MODEL
"""

import csv
import io
import json
import os
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any

import SPARQLWrapper as wrapper
from rdflib import RDF, SOSA, XSD, Dataset, Graph, Literal, Namespace, URIRef
from rdflib.plugins.stores.sparqlstore import SPARQLStore
from rdflib.query import Result

from models import BRICK, capture, deliveries, inferred, local, run, take_paths
from rig import HOST, Gateway, Publisher, Rig, expect, get, main, poll, require

TILDEMQ = Namespace("urn:tildemq:")
PREFIXES = {"brick": BRICK, "sosa": SOSA, "tildemq": TILDEMQ, "quantity": "urn:tildemq:quantity:",
            "rec": "https://w3id.org/rec#", "qudt": "http://qudt.org/schema/qudt/", "xsd": XSD}
ROUNDS = 3
# The range of a point's values, by how one of its classes ends. Other points are on or off.
RANGES = {"Temperature_Setpoint": (20, 24), "Temperature_Sensor": (18, 28), "Flow_Sensor": (100, 900),
          "Pressure_Sensor": (2, 5), "Temperature": (10, 20)}
Rows = list[tuple[Any, ...]]


def read(point: str, value: str) -> str:
    return f"?of_{value} sosa:madeBySensor ?{point} ; sosa:hasSimpleResult ?{value} ."


ZONE = "?p a brick:Zone_Air_Temperature_Sensor ."
WARMTH = f"{ZONE} {read('p', 'v')}"
QUERIES = {
    "a join with the site": f"""SELECT ?room ?v {{ {WARMTH}
        ?p brick:isPointOf/brick:feeds/brick:hasPart ?room FILTER (?v > 26) }}""",
    "the class tree": "SELECT ?p { ?p a brick:Temperature_Sensor }",
    "every Brick class": """SELECT ?class (COUNT(*) AS ?n) { ?e a ?class
        FILTER (STRSTARTS(STR(?class), STR(brick:)) && ?class NOT IN (brick:Entity, brick:Class))
        } GROUP BY ?class""",
    "every relation": """SELECT ?r (COUNT(*) AS ?n) { ?a ?r ?b
        FILTER (STRSTARTS(STR(?r), STR(brick:)) || STRSTARTS(STR(?r), STR(rec:))) } GROUP BY ?r""",
    "inverse relations": "SELECT ?zone ?ahu { ?zone brick:isFedBy ?vav . ?vav brick:isFedBy ?ahu }",
    "a path of any length": "SELECT ?ahu ?fed { ?ahu a brick:AHU . ?ahu brick:feeds+ ?fed }",
    "a path with choices": """SELECT DISTINCT ?floor ?x { { ?floor a brick:Floor }
        ?floor (^brick:hasLocation|brick:hasPart)/brick:isPartOf? ?x }""",
    "aggregates": """SELECT ?floor (AVG(?v) AS ?mean) (MIN(?v) AS ?low) (SUM(?v) AS ?sum) {
        ?o sosa:observedProperty quantity:temperature ; sosa:hasSimpleResult ?v .
        ?e sosa:hasMember ?o ; tildemq:floor ?floor } GROUP BY ?floor""",
    "HAVING": f"SELECT ?p (MAX(?v) AS ?top) {{ {WARMTH} }} GROUP BY ?p HAVING (MAX(?v) - MIN(?v) > 6)",
    "OPTIONAL": """SELECT ?vav ?p { ?vav a brick:VAV
        OPTIONAL { ?vav brick:hasPoint ?p . ?p a brick:Temperature_Setpoint } }""",
    "observations of no quantity": """SELECT ?q ?unit (COUNT(*) AS ?n) { ?o a sosa:Observation
        OPTIONAL { ?o sosa:observedProperty ?q } OPTIONAL { ?o qudt:hasUnit ?unit } } GROUP BY ?q ?unit""",
    "MINUS": f"SELECT ?vav {{ ?vav a brick:VAV MINUS {{ {ZONE} ?p brick:isPointOf ?vav }} }}",
    "NOT EXISTS": f"SELECT ?p {{ {ZONE} FILTER NOT EXISTS {{ {read('p', 'v')} FILTER (?v < 23) }} }}",
    "UNION and VALUES": """SELECT ?x ?class { { VALUES ?class { brick:Fan brick:Alarm } ?x a ?class }
        UNION { ?x a brick:Building } }""",
    "GRAPH": """SELECT ?g ?r ?x { ?o sosa:observedProperty quantity:pressure . ?g sosa:hasMember ?o .
        GRAPH ?g { { ?o ?r ?x } UNION { ?g ?r ?x } UNION { ?x brick:hasPoint ?r } } }""",
    "a range of time": """SELECT ?topic ?t { ?e tildemq:time ?t ; tildemq:topic ?topic FILTER (
        ?t >= "2026-03-02T10:00:05+01:00"^^xsd:dateTime && ?t < "2026-03-02T09:00:07.5Z"^^xsd:dateTime) }""",
    "two times of one point": f"""SELECT ?p ?t (?w - ?v AS ?rise) {{ {WARMTH} ?of_v sosa:resultTime ?t .
        {read('p', 'w')} ?of_w sosa:resultTime ?later FILTER (?later > ?t && ?w - ?v > 7) }}""",
    "a subquery": f"""SELECT ?p ?v {{ {{ SELECT ?p (MAX(?t) AS ?last) {{ {ZONE}
        ?o sosa:madeBySensor ?p ; sosa:resultTime ?t }} GROUP BY ?p }}
        {{ {WARMTH} ?of_v sosa:resultTime ?last }} }}""",
    "ORDER BY and LIMIT": f"SELECT ?p ?v {{ {WARMTH} }} ORDER BY DESC(?v) STR(?p) LIMIT 25 OFFSET 5",
    "texts": """SELECT DISTINCT (UCASE(?room) AS ?name) (STRLEN(?room) AS ?n) {
        ?e tildemq:room ?room FILTER REGEX(?room, "[0-9][a-z]$", "i") }""",
    "ASK, which holds": f"ASK {{ {WARMTH} FILTER (?v > 27) }}",
    "ASK, which does not": f"ASK {{ {WARMTH} FILTER (?v > 28) }}",
    "CONSTRUCT": f"""CONSTRUCT {{ ?vav tildemq:cold ?v }} {{ {WARMTH}
        ?p brick:isPointOf ?vav FILTER (?v < 20) }}""",
}
HOT = f"""{ZONE} {read('p', 'temperature_c')} ?p brick:isPointOf ?vav FILTER (?temperature_c > 24)"""
FEEDER = "?vav brick:isFedBy ?ahu FILTER (?temperature_c > 26)"
# Each has its settings and its query. One that is fed by another has the same as a single query, too.
STANDING = {
    "hot": ("", f"SELECT ?vav ?temperature_c {{ {HOT} }}"),
    "over": ('window = "10 min"', f"""SELECT ?vav ?temperature_c ?setpoint_c {{ {HOT} .
        ?vav brick:hasPoint ?s . ?s a brick:Temperature_Setpoint . {read('s', 'setpoint_c')}
        FILTER (?temperature_c > ?setpoint_c + 3) }}"""),
    "fed": ('topics = ["$sparql/hot"]', f"""SELECT ?ahu ?temperature_c {{ ?e field:vav ?name ;
        sosa:hasMember/sosa:hasSimpleResult ?temperature_c BIND (IRI(?name) AS ?vav) {FEEDER} }}""",
            f"SELECT ?ahu ?temperature_c {{ {HOT} . {FEEDER} }}"),
}


def plain(term: Any) -> Any:
    """A term by its value, since `27` and `27.0` are one double. A text differs from an IRI."""
    if not isinstance(term, Literal):
        return term
    value = term.toPython()
    if isinstance(value, (float, Decimal)):
        value = round(float(value), 6)
    return value if isinstance(value, datetime) else (value, term.datatype)


def rows(result: Iterable[Any]) -> Rows:
    return [(row,) if isinstance(row, bool) else tuple(map(plain, row)) for row in result]


def same(got: Rows, wanted: Rows) -> None:
    require(wanted, "nothing is expected, which checks nothing")
    lacks, adds = Counter(wanted) - Counter(got), Counter(got) - Counter(wanted)
    require(not lacks and not adds, f"of {len(wanted)}, it lacks {lacks.total()}, such as {list(lacks)[:4]}, "
                                    f"and adds {adds.total()}, such as {list(adds)[:4]}")


def simulate(site: Graph, points: Iterable[Any]) -> list[tuple[Any, float]]:
    """Values in halves, so that sums are exact and some solutions are alike."""
    chance = random.Random(1)
    ranges = {point: next((RANGES[ending] for ending in RANGES for kind in site.objects(point, RDF.type)
                           if local(kind).endswith(ending)), (0, 1))
              for point in sorted(points)}
    return [(point, chance.randint(low, high) if high == 1 else chance.randint(2 * low, 2 * high) / 2)
            for _ in range(ROUNDS) for point, (low, high) in ranges.items()]


def once(rig: Rig, model: str, site: Graph) -> None:
    readings = simulate(site, {*site.subjects(RDF.type, BRICK.Point), *site.subjects(BRICK.isPointOf)})
    # With no unit, a duct's pressure would be guessed to be in pascals.
    pressures = set(site.subjects(RDF.type, BRICK.Pressure_Sensor))
    heard = capture(rig, ((f"bms/{local(point)}", f"{value} hPa" if point in pressures else value)
                          for point, value in readings))
    pool = ThreadPoolExecutor(2)
    asked = {query: pool.submit(run, rig, "sparql", [model], "--json", query, heard)
             for query in QUERIES.values()}

    def delivered(form: str) -> set[str]:
        """No one plain query matches every point."""
        queries = [f"{term}; format={form}" for term in ("*", "equipment", "floor")]
        return {one["payload"] for each in deliveries(rig, [model], queries, heard).values() for one in each}

    data = Dataset(default_union=True)
    documents = [node for one in delivered("jsonld") for node in json.loads(one)]
    data.parse(data=json.dumps(documents), format="json-ld")
    events = Graph().parse(data="\n".join(delivered("turtle")), format="turtle")
    rig.check("Turtle and JSON-LD have the same events", lambda: same(
        rows(events), rows(data.triples((None, None, None)))))
    rig.check(f"the events have the {len(readings)} readings", lambda: same(
        [(point, float(plain(events.value(observation, SOSA.hasSimpleResult))[0]))
         for observation, point in events.subject_objects(SOSA.madeBySensor)], readings))
    # A Dataset is slow, so only queries for GRAPH get one.
    union = events + site

    def agrees(query: str) -> None:
        answer = asked[query].result()
        got = rows(Graph().parse(data=answer, format="json-ld") if query.startswith("CONSTRUCT")
                   else Result.parse(io.StringIO(answer), format="json"))
        wanted = rows((data if "GRAPH" in query else union).query(query, initNs=PREFIXES))
        same(got, wanted)
        require("ORDER BY" not in query or got == wanted, "the order differs")

    for name, query in QUERIES.items():
        rig.check(f"as rdflib: {name}", partial(agrees, query))


def solutions(answer: Any) -> Rows:
    """The W3C's JSON results, in the form of a standing query's messages."""
    return [tuple(sorted((name, float(term["value"]) if "datatype" in term else term["value"])
                         for name, term in row.items())) for row in answer["results"]["bindings"]]


def standing(rig: Rig, model: str, site: Graph) -> None:
    def points(vav: Any, kind: str) -> list[Any]:
        return sorted(p for p in site.objects(vav, BRICK.hasPoint) if (p, RDF.type, BRICK[kind]) in site)

    boxes = [vav for vav in sorted(site.subjects(RDF.type, BRICK.VAV), key=str)
             if points(vav, "Zone_Air_Temperature_Sensor") and points(vav, "Temperature_Setpoint")
             and (vav, BRICK.isFedBy, None) in site][::10]
    readings = simulate(site, {point for vav in boxes for point in points(vav, "Point")})
    # Every query has a solution for this last one, which shows that it has seen all before it.
    readings.append((points(boxes[0], "Zone_Air_Temperature_Sensor")[0], last := 33.25))
    gateway = Gateway(rig, "gateway", f"[site]\nfiles = [{json.dumps(model)}]\n" + "".join(
        f"[[sparql]]\nname = '{name}'\n{settings}\nquery = '''{query}'''\n"
        for name, (settings, query, *_) in STANDING.items())).start()
    url, told, granted = gateway.url + "/api/sparql", defaultdict(list), []
    with Publisher(gateway.port) as publisher:
        publisher.client.on_subscribe = lambda *_: granted.append(True)
        publisher.client.on_message = lambda _client, _data, message: told[message.topic].append(
            tuple(sorted(json.loads(message.payload).items())))
        publisher.client.subscribe("$sparql/#", qos=1)
        poll(lambda: granted, "the subscription")
        for point, value in readings:
            publisher.publish(f"bms/{local(point)}", json.dumps(value))
        publisher.wait()

        def agrees(topic: str, query: str) -> None:
            poll(lambda: any(("temperature_c", last) in row for row in told[topic]), "the last solution")
            wanted = solutions(json.loads(get(url, query=query, since="1h")))
            poll(lambda: len(told[topic]) >= len(wanted), f"{len(wanted)} solutions", seconds=10)
            same(told[topic], wanted)
            print(f"      {len(wanted)} solutions, {len(set(wanted))} distinct, of {len(readings)} events")

        for name, (*_, query) in STANDING.items():
            rig.check(f"standing as asked: {name}", partial(agrees, f"$sparql/{name}", query))
    clients(rig, url, [(str(point), value) for point, value in dict(readings).items()
                       if (point, RDF.type, BRICK.Zone_Air_Temperature_Sensor) in site])


def clients(rig: Rig, url: str, latest: Rows) -> None:
    os.environ["no_proxy"] = HOST
    select = f"SELECT ?p ?v {{ {WARMTH} }}"
    construct = f"CONSTRUCT {{ ?p sosa:hasSimpleResult ?v }} {{ {WARMTH} }}"
    # By the format that is asked for: the query, and how to read what the client makes of the answer.
    formats: dict[str, tuple[str, Any]] = {
        wrapper.JSON: (select, lambda answer: [(p, v) for (_, p), (_, v) in solutions(answer)]),
        wrapper.XML: (select, lambda answer: Result.parse(io.StringIO(answer.toxml()), format="xml")),
        wrapper.CSV: (select, lambda answer: list(csv.reader(io.StringIO(answer.decode())))[1:]),
        wrapper.TURTLE: (construct, lambda answer: Graph().parse(data=answer).subject_objects()),
        wrapper.RDFXML: (construct, lambda answer: answer.subject_objects()),
        wrapper.JSONLD: (construct, lambda answer: answer.subject_objects()),
    }

    def has_latest(pairs: Iterable[Any]) -> None:
        same([(str(point), float(value)) for point, value in pairs], latest)

    def asks(method: str, encoding: str) -> None:
        for name, (query, pairs) in formats.items():
            client = wrapper.SPARQLWrapper(url, returnFormat=name)
            client.setMethod(method)
            client.setRequestMethod(encoding)
            client.setQuery(query)
            has_latest(pairs(client.queryAndConvert()))

    for method, encoding in ("GET", "urlencoded"), ("POST", "urlencoded"), ("POST", "postdirectly"):
        rig.check(f"SPARQLWrapper: {method}, {encoding}, each format", partial(asks, method, encoding))
    store = SPARQLStore(url)
    rig.check("SPARQLStore: a query", lambda: has_latest(store.query(select)))
    remote = Graph(store, identifier="urn:x-rdflib:default")
    rig.check("SPARQLStore: as a graph", lambda: same(
        [(point, float(str(remote.value(observation, SOSA.hasSimpleResult)))) for point, _ in latest[:3]
         for observation in remote.subjects(SOSA.madeBySensor, URIRef(point))], latest[:3]))
    rig.check("SPARQLStore: ASK", lambda: expect(store.query(QUERIES["ASK, which holds"]).askAnswer, True))


if __name__ == "__main__":
    MODEL, = take_paths() or sys.exit(__doc__)

    def sparql(rig: Rig) -> None:
        site = inferred(MODEL)
        standing(rig, MODEL, site)
        once(rig, MODEL, site)

    main(sparql)
