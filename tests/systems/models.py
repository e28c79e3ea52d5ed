"""What the checks of site files share: Brick's own ontology, inference by it, and captures."""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from importlib.metadata import distribution
from typing import Any

from rdflib import OWL, RDF, RDFS, Graph, Namespace, URIRef
from rdflib.term import Node

from rig import Rig, require

BRICK = Namespace("https://brickschema.org/schema/Brick#")
Json = dict[str, Any]


def take_paths() -> list[str]:
    """Takes the arguments after the binary, which leaves what `rig.main` expects."""
    paths, sys.argv[2:] = sys.argv[2:], []
    return [os.path.abspath(path) for path in paths]


@cache
def ontology() -> Graph:
    """Brick 1.5, from the files of `pip install --no-deps brickschema==0.8.0`."""
    return Graph().parse(str(distribution("brickschema").locate_file("brickschema/ontologies/1.5/Brick.ttl")))


@cache
def above(term: Node) -> frozenset[Node]:
    """A class or a relation, with all that it implies."""
    brick, found, waiting = ontology(), {term}, [term]
    while waiting:
        at = waiting.pop()
        nearest = {*brick.objects(at, RDFS.subClassOf), *brick.objects(at, RDFS.subPropertyOf)}
        for same in OWL.equivalentClass, OWL.equivalentProperty:
            nearest |= {*brick.objects(at, same), *brick.subjects(same, at)}
        waiting += nearest - found
        found |= nearest
    return frozenset(found)


def inferred(path: str) -> Graph:
    """A model with the classes above its own, and its inverse and wider relations."""
    graph, brick = Graph().parse(path), ontology()
    known, inverses = set(graph), defaultdict(set)
    for one, other in brick.subject_objects(OWL.inverseOf):
        inverses[one].add(other)
        inverses[other].add(one)
    waiting = list(graph)
    while waiting:
        subject, relation, value = waiting.pop()
        implied = [(subject, wider, value) for wider in above(relation)]
        implied += [(value, inverse, subject) for inverse in inverses.get(relation, ())]
        if relation == RDF.type:
            today = URIRef(re.sub(r"/schema/1\.[01][.\d]*/Brick#", "/schema/Brick#", str(value)))
            implied += [(subject, relation, wider) for wider in above(today)]
        new = set(implied) - known
        known |= new
        waiting += new
    graph += known
    return graph


def local(iri: Node) -> str:
    return str(iri).replace("#", "/").rpartition("/")[2]


def write(rig: Rig, name: str, lines: Iterable[str]) -> str:
    (rig.folder / name).write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return str(rig.folder / name)


def capture(rig: Rig, messages: Iterable[tuple[str, Any]], name: str = "capture.jsonl") -> str:
    """Writes topics and their payloads, as JSON, ten milliseconds apart."""
    return write(rig, name, (
        json.dumps({"tst": 1772442000 + at / 100, "topic": topic, "payload": json.dumps(payload)})
        for at, (topic, payload) in enumerate(messages)))


def run(rig: Rig, verb: str, sites: Iterable[str], *arguments: str) -> str:
    """Returns what a command prints. That nothing matches is no error here."""
    command = [rig.binary, verb, *(f"--site={site}" for site in sites), *arguments]
    done = subprocess.run(command, cwd=rig.folder, capture_output=True, encoding="utf-8", timeout=600)
    require(done.returncode == 0 or done.returncode == 1 and verb in ("match", "now"),
            f"{verb} ended with {done.returncode}: {done.stderr[-500:]}")
    return done.stdout


def objects(text: str) -> list[Json]:
    return [json.loads(line) for line in text.split("\n") if line]


def deliveries(rig: Rig, sites: Iterable[str], queries: list[str], heard: str) -> dict[str, list[Json]]:
    found: dict[str, list[Json]] = {query: [] for query in queries}
    for delivery in objects(run(rig, "match", sites, "--json", "--queries",
                                write(rig, "queries.txt", queries), heard)):
        found[queries[delivery["query"] - 1]].append(delivery)
    return found
